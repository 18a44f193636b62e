"""Pieces of sum-product message passing that several solvers share."""

import math

import numpy as np

from pymc_hidden_ising._base.jit import inline


@inline
def combine(weights: np.ndarray, strengths: np.ndarray) -> tuple:
    """Several couplings, with weights of shape (couplings, edges), as one.

    Returns its weights, its strength, the log-factor that edges of opposite sign share in every
    labelling, and room for each edge's chance of being violated. One coupling needs no room.
    """
    if len(strengths) == 1:
        return weights[0], strengths[0], 0.0, np.empty(0)
    combined, shared = np.zeros(weights.shape[1]), 0.0
    for edge in range(len(combined)):
        attracting = repelling = 0.0
        for c in range(len(strengths)):
            attracting += strengths[c] * max(weights[c, edge], 0.0)
            repelling += strengths[c] * max(-weights[c, edge], 0.0)
        combined[edge] = attracting - repelling
        shared -= min(attracting, repelling)
    return combined, 1.0, shared, np.zeros(len(combined))


@inline
def split_discord(
    weights: np.ndarray, combined: np.ndarray, violated: np.ndarray, total: float, out: np.ndarray
) -> None:
    """Each coupling's mean discord, from what a solver found for their `combine`d weights."""
    for c in range(len(out)):
        own = total if len(out) == 1 else 0.0
        for edge in range(len(violated)):
            same_sign = (weights[c, edge] > 0) == (combined[edge] > 0)
            own += abs(weights[c, edge]) * (violated[edge] if same_sign else 1 - violated[edge])
        out[c] = own


@inline
def edge_factors(strength: float, weight: float) -> tuple[float, float]:
    """An edge's factor when its ends agree, and when they differ."""
    violated = math.exp(-strength * abs(weight))
    return (1.0, violated) if weight > 0 else (violated, 1.0)


@inline
def across_edge(
    beliefs: np.ndarray, column: int, n_states: int, state: int, same: float, other: float
) -> float:
    """Σ_k factor(state, k) · beliefs[k, column], with no subtraction that could cancel."""
    total = 0.0
    for k in range(n_states):
        total += (same if k == state else other) * beliefs[k, column]
    return total
