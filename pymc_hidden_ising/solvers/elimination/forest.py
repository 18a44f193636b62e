"""Elimination on chains, trees and pairs, where every message is one vector over the states."""

import math

import numpy as np

from pymc_hidden_ising._base.jit import inline
from pymc_hidden_ising.samplers.node_terms import scale_potentials
from pymc_hidden_ising.solvers.elimination.passes import FlatTree
from pymc_hidden_ising.solvers.sum_product import across_edge, edge_factors


@inline
def _two_passes(
    n_states: int, tree: FlatTree, combined: tuple, beliefs: np.ndarray
) -> tuple[float, float]:
    order, parent = tree.order, tree.parent
    weights, strength, _, violated = combined
    log_z, discord, edge, weight, same, other = 0.0, 0.0, 0, 0.0, 1.0, 1.0
    for step in range(len(order)):
        node, total = np.uint32(order[step]), 0.0
        if parent[step] < 0:
            for k in range(n_states):
                total += beliefs[k, node]
            for k in range(n_states):
                beliefs[k, node] /= total
            log_z += math.log(total)
            continue
        if weights[edge] != weight:
            weight = weights[edge]
            same, other = edge_factors(strength, weight)
        edge += 1
        above = np.uint32(order[np.uint32(parent[step])])
        for k in range(n_states):
            beliefs[k, above] *= across_edge(beliefs, node, n_states, k, same, other)
            total += beliefs[k, above]
        if not 1e-20 < total < 1e20:  # rescaling seldom keeps division off the critical path
            for k in range(n_states):
                beliefs[k, above] /= total
            log_z += math.log(total)

    ratios = np.empty((n_states, 1))
    for step in range(len(order) - 1, -1, -1):
        if parent[step] < 0:
            continue
        edge -= 1
        if weights[edge] != weight:
            weight = weights[edge]
            same, other = edge_factors(strength, weight)
        node, above = np.uint32(order[step]), np.uint32(order[np.uint32(parent[step])])
        for k in range(n_states):
            ratios[k, 0] = beliefs[k, above] / across_edge(beliefs, node, n_states, k, same, other)
        bad_same, bad_other, chance = same * (weight <= 0), other * (weight > 0), 0.0
        for k in range(n_states):
            chance += beliefs[k, node] * across_edge(ratios, 0, n_states, k, bad_same, bad_other)
            beliefs[k, node] *= across_edge(ratios, 0, n_states, k, same, other)
        discord += abs(weight) * chance
        if len(violated):
            violated[edge] = chance
    return log_z, discord


@inline
def solve_forest(
    tree: FlatTree, combined: tuple, potentials: np.ndarray, marginals: np.ndarray
) -> tuple[float, float]:
    """log Z and the discord. Each step that has a parent has one edge, which leads to it."""
    log_scale = scale_potentials(potentials, marginals)
    if len(potentials) == 2:
        log_z, discord = _two_passes(2, tree, combined, marginals)
    else:
        log_z, discord = _two_passes(len(potentials), tree, combined, marginals)
    return log_scale + log_z, discord
