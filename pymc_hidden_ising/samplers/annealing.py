"""Carrying labels from one law to another through a chain of laws between them."""

from typing import Any

import numpy as np

from pymc_hidden_ising.samplers.node_terms import total_at
from pymc_hidden_ising.samplers.target import Target


def anneal(
    labels: np.ndarray,
    start: Target,
    end: Target,
    n_levels: int,
    interval: int,
    reverse: bool,
    rng: np.random.Generator,
) -> float:
    """Sweep once at each of `n_levels` laws. Returns how much the sweeps raised the log-weight.

    log weight_end(last labels) - log weight_start(first labels) - that "heat" is the log of an
    unbiased estimate of Z_end / Z_start (Neal, 2001). Clusters are swept at every `interval`th
    level, or never for 0. With `reverse`, the run is the time reversal of one from `end`.
    """
    sweeper, first = start.sweeper, start.log_weight(labels)
    if not np.isfinite(first + end.log_weight(labels)):
        return np.inf
    # A state that either end rules out is ruled out on the way.
    possible = np.isfinite(start.potentials + end.potentials)
    base, rise = np.where(possible, start.potentials, -np.inf), end.strengths - start.strengths
    slopes = np.subtract(end.potentials, start.potentials, out=np.zeros(base.shape), where=possible)

    def slope() -> float:
        return total_at(slopes, start.columns, labels) - rise @ sweeper.discords(labels)

    work = slope()
    for level in range(1, n_levels + 1):
        share = level / (n_levels + 1)
        law = Target(sweeper, start.strengths + share * rise, base + share * slopes, start.columns)
        number = n_levels + 1 - level if reverse else level
        law.sweep(labels, rng, interval > 0 and (number - 1) % interval == 0, reverse)
        work += slope()
    return end.log_weight(labels) - first - work / (n_levels + 1)


def annealed_ratio(labels: np.ndarray, start: Target, end: Target, *schedule: Any) -> float:
    """The log of an unbiased estimate of Z_end / Z_start. `schedule` is as for `anneal`."""
    first, heat = start.log_weight(labels), anneal(labels, start, end, *schedule)
    return end.log_weight(labels) - first - heat
