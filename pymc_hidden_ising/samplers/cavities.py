"""Kernels on cavities: what the rest of the graph says about each label, over (state, node)."""

import numpy as np

from pymc_hidden_ising._base.jit import exp_nonpositive, kernel, larger, log_positive
from pymc_hidden_ising.samplers.node_terms import column_of

_BATCH = 512


@kernel
def blend(
    running: np.ndarray,
    share: float,
    marginals: np.ndarray,
    potentials: np.ndarray,
    columns: np.ndarray,
) -> np.ndarray:
    """Move `running` by a share toward the marginals over their own factors. Returns its logs."""
    n_states, n_columns = potentials.shape
    logs, own = np.empty(running.shape), np.empty(_BATCH)
    for start in range(0, running.shape[1], _BATCH):
        size = min(_BATCH, running.shape[1] - start)
        for k in range(n_states):
            for i in range(size):
                own[i] = potentials[k, column_of(start + i, columns, n_columns)]
            mean, fresh, out = running[k, start:], marginals[k, start:], logs[k, start:]
            for i in range(size):
                mean[i] += share * (fresh[i] / exp_nonpositive(own[i]) - mean[i])
                out[i] = log_positive(mean[i] + 1e-300)
    return logs


@kernel
def log_mean_factors(weights: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """For each column, the log of the mean of exp(factors) under the weights exp(weights)."""
    n_states, n = weights.shape
    found = np.zeros(n)
    for start in range(0, n, _BATCH):
        size = min(_BATCH, n - start)
        terms, tops, totals = np.empty((n_states, size)), np.empty(size), np.empty(size)
        for sign in (1.0, -1.0):
            tops.fill(-1e300)
            totals.fill(0.0)
            for k in range(n_states):
                first, second = weights[k, start:], factors[k, start:]
                for i in range(size):
                    terms[k, i] = first[i] + second[i] if sign > 0 else first[i]
                    tops[i] = larger(terms[k, i], tops[i])
            for k in range(n_states):
                for i in range(size):
                    totals[i] += exp_nonpositive(terms[k, i] - tops[i])
            out = found[start:]
            for i in range(size):
                value = tops[i] + log_positive(totals[i]) if totals[i] > 0 else totals[i] - np.inf
                out[i] += sign * value
    return found
