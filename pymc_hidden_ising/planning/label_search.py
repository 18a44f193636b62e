"""Finding the labels' best mode, which sweeps alone may never reach under a strong coupling."""

import numpy as np
from scipy.special import entr

from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.planning.prepared import PreparedGraph
from pymc_hidden_ising.samplers.equilibrium import independent_labels, ordered_labels
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.solvers.best_labelling import Cuts

_CHEAP_CUTS = 300_000  # nodes times states
_ORDERING_LOAD = 2.0  # below it, no labels on any graph are ordered


def entropy(target: Target, labels: np.ndarray) -> float:
    """Of each label given all the others, summed.

    Added to a log-weight, it estimates the log-mass of the mode around the labels. Without it, a
    sharp mode would beat a broad one that holds more.
    """
    return float(entr(target.conditionals(labels)).sum())


def is_worth_cutting(graph: PreparedGraph, target: Target) -> bool:
    is_cheap = graph.n_nodes * graph.n_states <= _CHEAP_CUTS or graph.n_states == 2
    return costs.could_trap(graph, target.strengths) or (is_cheap and target.load > _ORDERING_LOAD)


def start_labels(graph: PreparedGraph, target: Target, rng: np.random.Generator) -> np.ndarray:
    """The best of an annealed run, constant labellings and a cut, each after a few sweeps."""
    n_sweeps = int(np.clip(1e8 / costs.sweep_cost(graph), 10, 60))

    def settled(labels: np.ndarray) -> tuple[float, np.ndarray]:
        scores = []
        for count in range(n_sweeps):
            target.sweep(labels, rng, clusters=count % 3 == 0)
            if count >= n_sweeps - max(2, n_sweeps // 4):
                scores.append(target.log_weight(labels) + entropy(target, labels))
        return float(np.mean(scores)), labels

    annealed = independent_labels(target, rng)
    for count, scale in enumerate(np.linspace(0.2, 1, 2 * n_sweeps)):
        target.scaled(scale).sweep(annealed, rng, clusters=count % 3 == 0)
    candidates = [annealed]
    if target.load > _ORDERING_LOAD:
        candidates += ordered_labels(target)[:2]
    if is_worth_cutting(graph, target):
        candidates.append(Cuts(target).best(annealed, max_cycles=2))
    return max(map(settled, candidates), key=lambda found: found[0])[1]
