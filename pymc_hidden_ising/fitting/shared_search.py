"""Searches that all the chains of a run share, on a large graph whose domains freeze.

There, modes that are far apart differ by a thousandth of a nat at each node, and no chain leaves
its own. Pooling the draws would give equal weight to modes of very unequal mass. So every chain
takes the heaviest that any search found, and how far the searches agreed is reported instead.
"""

import hashlib
from typing import NamedTuple

import numpy as np

from pymc_hidden_ising._base.messages import logger
from pymc_hidden_ising._base.progress import progress
from pymc_hidden_ising.fitting.clustering import overlap
from pymc_hidden_ising.fitting.optimiser import Fit, Optimiser
from pymc_hidden_ising.fitting.search import search
from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.planning.label_search import start_labels
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.structure.state import State

_FEWEST_NODES, _MOST_SEARCHES = 20_000, 3
_TURNS = 40  # since frozen domains creep for a long time
#: The agreement from which two searches have found the same mode.
SAME_MODE = 0.98


class Found(NamedTuple):
    state: State
    modes: list  # as `search` gives them
    #: The share of nodes on which the nearest other search agrees.
    agreement: float = np.nan


def is_frozen(state: State) -> bool:
    model = state.model
    return model.is_local and any(
        (graph := model.owners[row].graph).n_nodes >= _FEWEST_NODES
        and graph.n_states > 2  # for two, a cut finds the best labels
        and not model.owners[row].set.prior_parents
        and costs.could_trap(graph, state.rows[row].strengths)
        for row in model.swept
    )


def _agreement(first: State, second: State, rng: np.random.Generator) -> float:
    """Of the labels' likeliest states, in the row where it is least."""

    def likeliest(state: State, row: int) -> np.ndarray:
        target, labels = state.targets[row], state.labels[row].copy()
        total = np.zeros((target.sweeper.n_states, len(labels)))
        for _ in range(_TURNS // 4):
            target.sites(labels, rng)
            target.conditionals(labels, total)
        return total.argmax(axis=0)

    owners = first.model.owners
    return min(
        overlap(likeliest(first, row), likeliest(second, row), owners[row].graph.n_states)
        for row in first.model.swept
    )


def disagreement(agreement: float) -> str:
    return (
        f"Independent searches ended in different modes, at least {1 - agreement:.0%} of the nodes "
        "away from the heaviest. All draws are from that one, but a heavier one probably exists, "
        "and another random_seed may give other labels."
    )


def best_of_searches(state: State, rng: np.random.Generator) -> Found:
    """It stops once two have found the heaviest so far."""
    optimiser = Optimiser(state.model, [own for own in state.model.sets if own.is_swept], rng)
    results: list[tuple[Fit, list]] = []
    with progress("Comparing searches", _MOST_SEARCHES) as advance:
        agreement = 0.0
        while agreement < SAME_MODE and len(results) < _MOST_SEARCHES:
            start, modes = search(state, rng)
            results.append((optimiser.relax(optimiser.maximise(Fit(start)), _TURNS), modes))
            (best, modes), *others = sorted(results, key=lambda result: -result[0].score)
            agreement = max((_agreement(best.state, o.state, rng) for o, _ in others), default=0.0)
            advance()
    if agreement < SAME_MODE:
        logger.warning(disagreement(agreement))
    return Found(best.state, modes, agreement)


class SharedSearch:
    """Its result depends on the run's seed and the initial state, and not on which chain asks.

    Each chain then finds its own labels, from a random start.
    """

    def __init__(self) -> None:
        self._last: tuple = None, None

    def __call__(self, state: State, rng: np.random.Generator) -> Found:
        seed = getattr(rng.bit_generator.seed_seq, "entropy", 0)
        arrays = [*state.point.values(), *(part for row in state.rows for part in row[:3])]
        key = seed, hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()
        if self._last[0] != key:
            self._last = key, best_of_searches(state, np.random.default_rng(seed))
        found = self._last[1]

        def restart(row: int, labels: np.ndarray, target: Target) -> None:
            labels[:] = start_labels(state.model.owners[row].graph, target, rng)

        return found._replace(state=found.state.updated(state.model.swept, restart))
