"""Turn users' matrices into a validated sparse one and its node ids."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_hidden_ising._base.checks import as_floats
from pymc_hidden_ising.graphs.nodes import are_row_numbers, locate, node_index, respelled, show

MAX_NODES = 100_000_000
MAX_EDGES = 100_000_000


def check_size(n_nodes: int, n_edges: float) -> None:
    if n_nodes > MAX_NODES or n_edges > MAX_EDGES:
        raise ValueError(
            f"A graph of {n_nodes:,} nodes and {n_edges:,.0f} edges is past the limit of "
            f"{MAX_NODES:,} nodes and {MAX_EDGES:,} stored edges. Use a smaller or sparser "
            "graph; graphs.curie_weiss stores no edges."
        )


def symmetric_matrix(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray, n_nodes: int
) -> sparse.csr_array:
    """The matrix of an edge list in which each edge appears once."""
    upper = sparse.csr_array((weights, (first, second)), shape=(n_nodes, n_nodes))
    return upper + upper.T


def unit_matrix(first: np.ndarray, second: np.ndarray, n_nodes: int) -> sparse.csr_array:
    """Unit weights on the given edges, which may repeat."""
    matrix = symmetric_matrix(first, second, np.ones(len(first)), n_nodes)
    matrix.data[:] = 1.0
    return matrix


def reverse_entries(matrix: sparse.csr_array) -> np.ndarray:
    """Where each entry (i, j) of a symmetric matrix finds (j, i)."""
    return np.argsort(matrix.indices, kind="stable")


def is_unnamed(column: Any) -> bool:
    """Whether pandas made up this column's name, or it has none."""
    return str(column).startswith("Unnamed") or not str(column).strip()


def trimmed(table: pd.DataFrame) -> pd.DataFrame:
    """Without the empty rows and the empty, nameless columns that spreadsheets add."""
    empty = table.isna().to_numpy(bool)
    nameless = [isinstance(column, int) or is_unnamed(column) for column in table.columns]
    return table.loc[~empty.all(axis=1), ~(empty.all(axis=0) & np.array(nameless, bool))]


def read_matrix(weights: Any, nodes: Iterable[Any] | None) -> tuple[sparse.csr_array, pd.Index]:
    """Read a dense, sparse or labelled square matrix."""
    index = None if nodes is None else node_index(nodes)
    if hasattr(weights, "adjacency") or hasattr(weights, "neighbors"):
        raise TypeError(
            "weights must be a matrix. For a graph object, use Coupling.from_networkx or "
            "Coupling.from_libpysal."
        )
    if isinstance(weights, pd.DataFrame):
        if weights.shape[0] != weights.shape[1] or weights.index.hasnans:
            kept = trimmed(weights)
            weights = kept if 0 < len(kept) == len(kept.columns) else weights
    elif not sparse.issparse(weights):
        weights = as_floats(weights, "weights")
    if weights.ndim != 2 or weights.shape[0] != weights.shape[1] or weights.shape[0] == 0:
        raise ValueError(
            f"weights must be a non-empty square matrix, got shape {weights.shape}. For a list "
            "of edges use Coupling.from_edgelist. Read a file with index_col=0 if its rows have "
            "ids, and with header=None if its columns have none; and check its separator."
        )
    if index is not None and len(index) != weights.shape[0]:
        raise ValueError(f"nodes has {len(index):,} ids for a matrix of {weights.shape[0]:,} rows.")
    if isinstance(weights, pd.DataFrame):
        weights, index = _read_frame(weights, index)
    check_size(weights.shape[0], (weights != 0).sum() / 2)
    if weights.dtype.kind == "c":
        raise ValueError("weights must be real numbers, got complex ones.")
    index = pd.RangeIndex(weights.shape[0]) if index is None else index
    return _validated(sparse.csr_array(weights, dtype=np.float64, copy=True), index), index


def _read_frame(frame: pd.DataFrame, nodes: pd.Index | None) -> tuple[np.ndarray, pd.Index]:
    """Match rows and columns by label. Unlabelled rows follow the order of the columns."""
    rows, columns = node_index(frame.index, "The index"), node_index(frame.columns, "The header")
    values, positions = as_floats(frame, "weights"), pd.RangeIndex(len(frame))
    if columns.equals(positions) and not are_row_numbers(rows):
        columns = rows
    elif rows.equals(positions) and not are_row_numbers(columns):
        rows = columns
    columns = respelled(columns, rows)  # a file's header is always text
    if not columns.isin(rows).all():
        raise ValueError(
            f"The header ({show(columns)}) and the index ({show(rows)}) must hold the same ids. "
            "If they are in the same order, pass table.to_numpy() and nodes=."
        )
    values = values[:, locate(rows, columns, "the index")]
    if nodes is None or (rows.equals(positions) and not are_row_numbers(nodes)):
        return values, rows if nodes is None else nodes
    order = locate(nodes, respelled(rows, nodes), "nodes")
    return values[np.ix_(order, order)], nodes


def _validated(matrix: sparse.csr_array, nodes: pd.Index) -> sparse.csr_array:
    matrix.check_format()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        entry = np.flatnonzero(~np.isfinite(matrix.data))[0]
        pair = nodes[[matrix.tocoo().row[entry], matrix.indices[entry]]]
        raise ValueError(
            f"weights must be finite, but the weight of ({show(pair)}) is {matrix.data[entry]}. "
            "Write 0 where there is no edge."
        )
    loops = nodes[matrix.diagonal() != 0]
    if len(loops):
        raise ValueError(
            f"The graph has self-loops (a non-zero diagonal) at {show(loops)}. Remove them."
        )
    difference = matrix - matrix.T
    if not difference.nnz:
        return matrix
    excess = (abs(difference) - 1e-10 * abs(matrix)).tocoo()
    if excess.data.max() <= 0:  # symmetric but for rounding
        return (matrix + matrix.T) / 2
    i, j = excess.row[excess.data.argmax()], excess.col[excess.data.argmax()]
    raise ValueError(
        f"The weights are not symmetric: ({show(nodes[[i, j]])}) has {matrix[i, j]:g}, but the "
        f"reverse has {matrix[j, i]:g}. {_symmetry_remedy(matrix)}"
    )


def _symmetry_remedy(matrix: sparse.csr_array) -> str:
    """Advice that keeps the weight of an edge that is given in one direction only."""
    two_way, totals = (matrix != 0).multiply(matrix.T != 0).nnz, matrix.sum(axis=1)
    if two_way == matrix.nnz:
        if np.allclose(totals[totals != 0], 1, atol=1e-3):
            return (
                "They are row-standardised. Use the original or binary weights: "
                "w.transform = 'b' for a libpysal W, graph.transform('b') for a Graph."
            )
        return "Give each edge one weight, such as (A + A.T) / 2 for an array or sparse matrix A."
    formula = "A + A.T - A.T * (A != 0)" if two_way else "A + A.T"
    return (
        f"Add the missing directions, with {formula} for a NumPy or SciPy array A, "
        "graph.to_undirected() for networkx, w.symmetrize() for a libpysal W, or "
        "graph.to_W().symmetrize() for a libpysal Graph."
    )
