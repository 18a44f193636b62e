"""Evidence that sweeps have reached equilibrium: chains from opposite starts must meet."""

from collections.abc import Sequence

import numpy as np

from pymc_hidden_ising.samplers.discord import edge_discord
from pymc_hidden_ising.samplers.node_terms import class_sizes
from pymc_hidden_ising.samplers.target import Target

Generator = np.random.Generator

MAX_MEETING_TIME = 1000  # a critical 1000 × 1000 lattice meets well before this
_MAX_ORDERED_STARTS = 4


def independent_labels(target: Target, rng: Generator) -> np.ndarray:
    """A draw that ignores the graph."""
    labels = np.zeros(target.sweeper.n_nodes, np.int8)
    target.scaled(0.0).sites(labels, rng)
    return labels


def ordered_labels(target: Target, count: int = _MAX_ORDERED_STARTS) -> list[np.ndarray]:
    """Labellings as ordered as the potentials allow, around each of the likeliest states."""
    sweeper, potentials = target.sweeper, target.per_node()
    ground = sweeper.ground_state
    ground = np.zeros(sweeper.n_nodes, np.int8) if ground is None else ground
    possible = np.isfinite(potentials)
    totals = np.where(possible, potentials, 0).sum(axis=1) - 1e3 * (~possible).sum(axis=1)
    starts = []
    for state in np.argsort(-totals, kind="stable")[:count]:
        labels = (ground + state) % sweeper.n_states
        ruled_out = ~np.take_along_axis(possible, labels[None], 0)[0]
        labels[ruled_out] = potentials[:, ruled_out].argmax(axis=0)
        starts.append(labels.astype(np.int8))
    return starts


def opposite_starts(target: Target, rng: Generator) -> list[np.ndarray]:
    return [
        independent_labels(target, rng),
        *ordered_labels(target)[: 1 if target.is_flat else None],
    ]


def assured_share(target: Target) -> float:
    """Roughly the largest share of these strengths at which opposite starts meet with ease."""
    rng, low, high = np.random.default_rng(0), 0.0, 1.0
    for attempt in range(6):
        weaker = target.scaled(middle := (low + high) / 2 if attempt else high)
        time = meeting_time(weaker, opposite_starts(weaker, rng), rng, MAX_MEETING_TIME // 8)
        low, high = (low, middle) if time is None else (middle, high)
    return low


def meeting_time(
    target: Target, chains: Sequence[np.ndarray], rng: Generator, limit: int = MAX_MEETING_TIME
) -> int | None:
    """Sweep the chains until each has met the first. Returns the time, or None past `limit`.

    Two chains meet when the order of their discords, class sizes and total potentials has each
    changed. That could be chance, or two stuck chains that age alike. So they must then meet again,
    and the first must also forget where it was: the other must come to resemble that labelling,
    edge by edge, as closely.
    """
    sweeper, time = target.sweeper, 0
    memory: list[tuple] = []

    def statistics(labels: np.ndarray) -> list[float]:
        found = sweeper.discords(labels).tolist()
        if not target.is_flat:
            found += [*class_sizes(labels, sweeper.n_states).tolist(), target.node_total(labels)]
        return [*found, sum(edge_discord(*edges, labels) for edges in memory)]

    def order() -> np.ndarray:
        found = np.array([statistics(labels) for labels in chains])
        return np.sign(found[1:] - found[0])

    for _ in range(2):
        unchanged = order()
        while True:
            if (time := time + 1) > limit:
                return None
            for labels in chains:
                target.sweep(labels, rng)
            unchanged[order() != unchanged] = 0
            if not unchanged.any():
                break
        memory = memory or [
            (a, b, np.where(chains[0][a] == chains[0][b], 1.0, -1.0))
            for a, b, _ in sweeper.edge_blocks
        ]
    return time


def draw_by_sweeps(target: Target, rng: Generator, size: int = 1) -> np.ndarray | None:
    """Draws of shape (size, n), or None if opposite starts do not meet.

    Before each draw, the chain runs as long as they took to meet, and ten sweeps more.
    """
    chains = opposite_starts(target, rng)
    time = meeting_time(target, chains, rng)
    if time is None:
        return None
    draws = np.empty((size, target.sweeper.n_nodes), np.int8)
    for draw in draws:
        for _ in range(time + 10):
            target.sweep(chains[0], rng)
        draw[:] = chains[0]
    return draws


def why_not_assured(target: Target) -> str:
    """The likely cause when chains do not meet, and what to change."""
    potentials = target.potentials
    if target.sweeper.is_frustrated:
        return (
            "The weights are frustrated, or repel with more than two states. Use a smaller beta, "
            "or a graph that is narrow enough to sum out."
        )
    if (potentials != potentials[:, :1]).any():
        return (
            "A field that varies by node makes the prior glassy above the critical beta. Keep "
            "beta below that range, as with a Uniform prior, or move the covariates from the field "
            "into the components."
        )
    return (
        "That is the sign of a first-order transition. Fix beta, or give it a prior that keeps "
        "it to one side of that range."
    )
