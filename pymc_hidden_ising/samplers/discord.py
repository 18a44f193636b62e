"""A labelling's discord. The formulas serve Numba, NumPy, PyTensor and JAX alike."""

from typing import Any

import numpy as np

from pymc_hidden_ising._base.jit import inline, kernel


@inline
def is_violated(label_a: Any, label_b: Any, weight: Any) -> Any:
    return (label_a == label_b) != (weight > 0)


@kernel
def edge_discord(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray, labels: np.ndarray
) -> float:
    """The total |weight| of the violated edges."""
    total = 0.0
    for edge in range(len(first)):
        weight = weights[edge]
        total += abs(weight) * is_violated(labels[first[edge]], labels[second[edge]], weight)
    return total


def complete_discord(sizes: Any, n_nodes: int, weight: float) -> Any:
    """The same for a complete graph, from the size of each class on the last axis."""
    agreeing = (sizes * (sizes - 1)).sum(axis=-1) // 2
    return np.float64(weight) * (n_nodes * (n_nodes - 1) // 2 * (weight > 0) - agreeing)
