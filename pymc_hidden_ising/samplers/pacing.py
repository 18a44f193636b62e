"""How often a cluster sweep is worth its cost, judged by counts and never by the clock."""

import numpy as np

from pymc_hidden_ising.samplers.node_terms import class_sizes
from pymc_hidden_ising.samplers.target import Target

_TRIALS = 8
_RAREST = 24  # so that a move which only clusters can make, and which no trial saw, still happens


def cluster_interval(target: Target, labels: np.ndarray, rng: np.random.Generator) -> int:
    """Sweeps of the sites for each sweep of the clusters. Advances the labels.

    Each kernel is scored by its mean squared jump in the class sizes and in the discords, which
    are what the parameters see of the labels, over its cost.
    """
    sweeper = target.sweeper

    def statistics() -> np.ndarray:
        return np.concatenate([class_sizes(labels, sweeper.n_states), sweeper.discords(labels)])

    path = [statistics()]
    for _ in range(_TRIALS):
        for kernel in (target.sites, target.clusters):
            kernel(labels, rng)
            path.append(statistics())
    jumps = np.diff(path, axis=0).reshape(_TRIALS, 2, -1) ** 2
    by_kind = [part.sum(axis=(0, 2)) + 1e-9 for part in np.split(jumps, [sweeper.n_states], axis=2)]
    advantage = min(sites / clusters for sites, clusters in by_kind)
    return int(np.clip((advantage * sweeper.cluster_cost / sweeper.site_cost) ** 1.5, 1, _RAREST))
