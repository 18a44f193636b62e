"""Kernels on potentials of shape (K, m).

Nodes that have the same potentials may share a column. `columns` then holds each node's; if it is
empty, there is one column for each node, or one for them all.
"""

import numpy as np

from pymc_hidden_ising._base.jit import exp_nonpositive, inline, kernel, larger

NO_COLUMNS = np.empty(0, np.uint32)


@inline
def column_of(node: int, columns: np.ndarray, n_columns: int) -> int:
    return columns[node] if len(columns) else np.uint32(node * (n_columns > 1))  # type: ignore[return-value]


@inline
def scale_potentials(potentials: np.ndarray, out: np.ndarray) -> float:
    """Write exp(potentials), with each node's largest at 1. Returns the log of the scale."""
    n_states, n = potentials.shape
    top, log_scale = np.empty(512), 0.0
    for start in range(0, n, 512):
        count = min(512, n - start)
        for k in range(n_states):
            row = potentials[k, start : start + count]
            for i in range(count):
                top[i] = row[i] if k == 0 else larger(row[i], top[i])
        for k in range(n_states):
            row, scaled = potentials[k, start : start + count], out[k, start : start + count]
            for i in range(count):
                scaled[i] = exp_nonpositive(row[i] - top[i])
                log_scale += top[i] / n_states + 0.0 * scaled[i]  # the second term carries NaN
    return log_scale


@kernel
def factors_of(potentials: np.ndarray) -> tuple[np.ndarray, float]:
    """`scale_potentials`. The log-scale is not finite if the potentials define no distribution."""
    factors = np.empty(potentials.shape)
    return factors, scale_potentials(potentials, factors)


@kernel
def total_at(potentials: np.ndarray, columns: np.ndarray, labels: np.ndarray) -> float:
    """The sum of each node's potential in its own state."""
    total = 0.0
    for node in range(len(labels)):
        total += potentials[np.uint8(labels[node]), column_of(node, columns, potentials.shape[1])]
    return total


@kernel
def tally(labels: np.ndarray, columns: np.ndarray, n_states: int, n_columns: int) -> np.ndarray:
    """How many nodes of each state each column has."""
    counts = np.zeros((n_states, n_columns), np.int64)
    for node in range(len(labels)):
        counts[np.uint8(labels[node]), column_of(node, columns, n_columns)] += 1
    return counts


def class_sizes(labels: np.ndarray, n_states: int) -> np.ndarray:
    if n_states > 4:
        return tally(labels, NO_COLUMNS, n_states, 1)[:, 0]
    sizes = [np.count_nonzero(labels == state) for state in range(1, n_states)]  # this vectorises
    return np.array([labels.size - sum(sizes), *sizes])
