"""Carrying labels from one law to another through a chain of laws between them."""

import numpy as np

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
    level. With `reverse`, the run is the time reversal of one from `end` to `start`.
    """
    sweeper, heat = start.sweeper, 0.0

    def log_weights() -> np.ndarray:
        discords = sweeper.discords(labels)
        return np.array([law.node_total(labels) - law.strengths @ discords for law in (start, end)])

    before = log_weights()
    if not np.isfinite(before).all():
        return np.inf
    for level in range(1, n_levels + 1):
        share = level / (n_levels + 1)
        law = Target(
            sweeper,
            (1 - share) * start.strengths + share * end.strengths,
            (1 - share) * start.potentials + share * end.potentials,
            start.columns,
        )
        number = n_levels + 1 - level if reverse else level
        law.sweep(labels, rng, (number - 1) % interval == 0, reverse)
        after = log_weights()
        heat += (1 - share) * (after[0] - before[0]) + share * (after[1] - before[1])
        before = after
    return heat
