"""The stored weights of a coupling, and what follows from them alone."""

import hashlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_hidden_ising.graphs.elimination_tree import (
    MAX_WIDTH,
    EliminationTree,
    elimination_tree,
    sweep_width,
)
from pymc_hidden_ising.graphs.matrices import check_size


class Weights:
    """A sparse matrix, or the one weight of a complete graph, with the ids of its nodes."""

    _nodes: pd.Index
    _weights: sparse.csr_array | float
    _grid_shape: tuple[int, ...] | None

    def _store(
        self,
        weights: sparse.csr_array | float,
        nodes: pd.Index,
        grid_shape: tuple[int, ...] | None = None,
    ) -> None:
        n = len(nodes)
        if not isinstance(weights, float):
            weights.sum_duplicates()
            if n > 1 and weights.nnz == n * (n - 1) and np.ptp(weights.data) == 0:
                weights = float(weights.data[0])
            else:
                indices, indptr = weights.indices.astype(np.int32), weights.indptr.astype(np.int32)
                weights = sparse.csr_array((weights.data, indices, indptr), shape=(n, n))
        elif n == 1:
            weights = sparse.csr_array((1, 1))
        self._weights, self._nodes, self._grid_shape = weights, nodes, grid_shape

    @property
    def nodes(self) -> pd.Index:
        """The node ids, in the order that data must follow."""
        return self._nodes.view()

    @property
    def n_edges(self) -> int:
        """The number of edges, each counted once."""
        if isinstance(self._weights, float):
            return len(self) * (len(self) - 1) // 2
        return self._weights.nnz // 2

    @property
    def complete_weight(self) -> float | None:
        """The common weight if this is an equal-weight complete graph, otherwise None."""
        return self._weights if isinstance(self._weights, float) else None

    @property
    def grid_shape(self) -> tuple[int, ...] | None:
        """The shape of a coupling from `graphs.lattice`, otherwise None."""
        return self._grid_shape

    @cached_property
    def weight_totals(self) -> tuple[float, float]:
        """The total weight of the attracting edges, and the total size of the repelling ones."""
        if isinstance(self._weights, float):
            total = self._weights * self.n_edges
            return max(total, 0.0), max(-total, 0.0)
        data = self._weights.data
        return float(data[data > 0].sum() / 2), float(abs(data[data < 0].sum()) / 2)

    @property
    def mean_row_sum(self) -> float:
        """sum(A) / n."""
        attracting, repelling = self.weight_totals
        return 2 * (attracting - repelling) / len(self)

    @cached_property
    def max_row_sum(self) -> float:
        """The largest row sum of |A|."""
        if isinstance(self._weights, float):
            return abs(self._weights) * (len(self) - 1)
        return float(abs(self._weights).sum(axis=1).max())

    def effective_beta(self, beta: float) -> float:
        """beta · sum(A) / (n - 1): the beta of the Curie-Weiss model with the same total weight."""
        if isinstance(self._weights, float):
            scale = self._weights * len(self)
        else:
            scale = self.mean_row_sum * len(self) / max(len(self) - 1, 1)
        return beta if abs(scale - 1) < 1e-14 else beta * scale  # rounding must not cross beta = 1

    def to_scipy(self) -> sparse.csr_array:
        """A copy of the weights as a sparse matrix."""
        return self._matrix().copy()

    def _matrix(self) -> sparse.csr_array:
        """The stored matrix itself, which nobody may change."""
        if not isinstance(self._weights, float):
            return self._weights
        check_size(len(self), self.n_edges)
        return sparse.csr_array(~np.eye(len(self), dtype=bool)) * self._weights

    @cached_property
    def digest(self) -> str:
        """A hash of the weights that is the same in every process."""
        digest = hashlib.sha256(str(len(self)).encode())
        if isinstance(self._weights, float):
            digest.update(self._weights.hex().encode())
        else:
            for array in (self._weights.indptr, self._weights.indices, self._weights.data):
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def __len__(self) -> int:
        return len(self._nodes)


def joint_pattern(parts: Sequence[Weights]) -> sparse.csr_array:
    """A matrix with an entry wherever any part has one. It may be the part's own."""
    if len(parts) == 1:
        return parts[0]._matrix()
    pattern = sum((abs(part._matrix()) for part in parts[1:]), abs(parts[0]._matrix()))
    pattern.sum_duplicates()
    return pattern


def weights_at(parts: Sequence[Weights], rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each part's weight on each of these edges, of shape (parts, edges)."""
    if not len(rows):
        return np.zeros((len(parts), 0))
    return np.stack([part._matrix()[rows, columns] for part in parts])


def joint_entries(parts: Sequence[Weights]) -> tuple[sparse.csr_array, np.ndarray]:
    """The joint pattern, and each part's weights on its entries, of shape (parts, entries)."""
    pattern = joint_pattern(parts)
    if len(parts) == 1:
        return pattern, pattern.data[None]
    return pattern, weights_at(parts, *pattern.tocoo().coords)


def joint_tree(parts: Sequence[Weights], n_states: int) -> EliminationTree | None:
    """The elimination tree of all the parts' edges together, or None if they are too wide."""
    first = parts[0]
    if max(part.n_edges for part in parts) > MAX_WIDTH * len(first):  # too many for any order
        return None
    cells = (first.nodes.to_numpy(), first.grid_shape) if first.grid_shape else None
    return elimination_tree(joint_pattern(parts), n_states, cells)


def joint_width(parts: Sequence[Weights], tree: EliminationTree | None) -> int:
    """The width of the best order found, given `joint_tree`: an upper bound on the treewidth."""
    if any(part.complete_weight is not None for part in parts):
        return len(parts[0]) - 1
    return tree.width if tree else sweep_width(joint_pattern(parts))
