"""Elimination orders, and the tree of tables that each one implies."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pymc_hidden_ising._base.jit import kernel
from pymc_hidden_ising.graphs.min_fill import min_fill_order

MAX_WIDTH = 30  # a separator is a bit mask in an int32, and 2**30 entries fill 8 GB
_PROBE_NODES = 3000

#: Each node's position in a flattened lattice, and that lattice's shape.
Cells = tuple[np.ndarray, tuple[int, ...]]


@dataclass(frozen=True)
class EliminationTree:
    """The structure of variable elimination in one order. Arrays are indexed by step.

    A step's separator is the set of later nodes that its message depends on, written as digits
    with the earliest node the most significant. That node's step is the parent.
    """

    order: np.ndarray  # the node eliminated at each step
    size: np.ndarray  # the number of nodes in the separator
    parent: np.ndarray  # -1 for the last step of a component
    mask: np.ndarray  # the digits of the parent's separator that this message depends on
    later: sparse.csr_array  # the edges to later steps
    edge_mask: np.ndarray  # the digit of each such edge's other end

    @property
    def width(self) -> int:
        return int(self.size.max())

    def message_entries(self, n_states: int) -> float:
        counts = np.bincount(self.size)
        return float(counts @ float(n_states) ** np.arange(len(counts)))


@kernel
def _find_separators(
    indptr: np.ndarray,
    indices: np.ndarray,
    size: np.ndarray,
    parent: np.ndarray,
    mask: np.ndarray,
    edge_mask: np.ndarray,
) -> bool:
    """Fill in the tree, or return False at the first separator above MAX_WIDTH."""
    n = len(size)
    members, start = [0][:0], np.zeros(n + 1, np.int64)
    first_child, sibling = np.full(n, -1), np.full(n, -1)
    seen, bit = np.full(n, -1), np.zeros(n, np.int64)
    for step in range(n):
        for entry in range(indptr[step], indptr[step + 1]):
            seen[indices[entry]] = step
            members.append(indices[entry])
        child = first_child[step]
        while child >= 0:
            for entry in range(start[child] + 1, start[child + 1]):
                if seen[members[entry]] != step:
                    seen[members[entry]] = step
                    members.append(members[entry])
            child = sibling[child]
        begin, end = start[step], len(members)
        if end - begin > MAX_WIDTH:
            return False
        start[step + 1], size[step] = end, end - begin
        for entry in range(begin + 1, end):  # insertion sort
            while entry > begin and members[entry - 1] > members[entry]:
                members[entry - 1], members[entry] = members[entry], members[entry - 1]
                entry -= 1
        for entry in range(begin, end):
            bit[members[entry]] = 1 << (end - 1 - entry)
        for entry in range(indptr[step], indptr[step + 1]):
            edge_mask[entry] = bit[indices[entry]]
        child = first_child[step]
        while child >= 0:
            for entry in range(start[child] + 1, start[child + 1]):
                mask[child] |= bit[members[entry]]
            child = sibling[child]
        parent[step] = members[begin] if end > begin else -1
        if end > begin:
            sibling[step], first_child[parent[step]] = first_child[parent[step]], step
    return True


def _later_edges(matrix: sparse.csr_array, order: np.ndarray) -> sparse.csr_array:
    """The upper triangle of the matrix with its nodes renumbered by step."""
    step = np.empty(len(order), np.int32)
    step[order] = np.arange(len(order), dtype=np.int32)
    rows, columns = np.repeat(step, np.diff(matrix.indptr)), step[matrix.indices]
    upper = rows < columns
    return sparse.csr_array((matrix.data[upper], (rows[upper], columns[upper])), matrix.shape)


def _tree(matrix: sparse.csr_array, order: np.ndarray) -> EliminationTree | None:
    later = _later_edges(matrix, order)
    size, parent, mask = np.zeros((3, len(order)), np.int32)
    edge_mask = np.zeros(later.nnz, np.int32)
    if not _find_separators(later.indptr, later.indices, size, parent, mask, edge_mask):
        return None
    return EliminationTree(order, size, parent, mask, later, edge_mask)


def _sweep_orders(matrix: sparse.csr_array, cells: Cells | None = None) -> Iterator[np.ndarray]:
    """The quick heuristics. Each order is made only if it is asked for."""
    yield np.arange(matrix.shape[0], dtype=np.int32)
    # Breadth-first levels, farthest first: perfect on trees, and diagonal on lattices.
    yield csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True)
    if cells:  # slice by slice along the lattice's longest axis
        positions, shape = cells
        indices = np.unravel_index(positions, shape)
        yield np.lexsort([indices[axis] for axis in np.argsort(shape)]).astype(np.int32)


def _min_fill_tree(matrix: sparse.csr_array) -> EliminationTree | None:
    order = min_fill_order(matrix.indptr, matrix.indices, MAX_WIDTH)
    return _tree(matrix, order) if len(order) == matrix.shape[0] else None


def elimination_tree(
    matrix: sparse.csr_array, n_states: int, cells: Cells | None
) -> EliminationTree | None:
    """The cheapest tree that the heuristics find, or None if all pass MAX_WIDTH."""

    def cheapest(*trees: EliminationTree | None) -> EliminationTree | None:
        return min(filter(None, trees), key=lambda t: t.message_entries(n_states), default=None)

    best = None
    for order in _sweep_orders(matrix, cells):
        best = cheapest(best, _tree(matrix, order))
        if best and best.width <= 1:
            return best
    # Min-fill is the slow heuristic, so it must first prove itself on ever larger neighbourhoods.
    hub, size = int(np.diff(matrix.indptr).argmax()), _PROBE_NODES
    nearest_first = csgraph.breadth_first_order(matrix, hub, True, False)
    while 2 * size < matrix.shape[0] and size < 4 * len(nearest_first) + _PROBE_NODES:
        ball = np.sort(nearest_first[:size])
        probe = _min_fill_tree(matrix[ball][:, ball])
        if probe is None or (best and best.width <= probe.width):
            return best
        size *= 4
    return cheapest(best, _min_fill_tree(matrix))


def sweep_width(matrix: sparse.csr_array) -> int:
    """An upper bound on the treewidth of a graph that is too wide for a tree."""
    return min(_widest_front(matrix, order) for order in _sweep_orders(matrix))


def _widest_front(matrix: sparse.csr_array, order: np.ndarray) -> int:
    """The most nodes that are ever adjacent to the eliminated ones."""
    earlier = _later_edges(matrix, order).tocsc()
    touched = np.flatnonzero(np.diff(earlier.indptr))
    joins = np.bincount(earlier.indices[earlier.indptr[touched]], minlength=len(order))
    return int(np.cumsum(joins - np.bincount(touched, minlength=len(order))).max())
