"""The coupling matrix A."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_hidden_ising._base.checks import as_finite, check_choice
from pymc_hidden_ising._base.messages import warn
from pymc_hidden_ising.graphs import diagnostics, edge_tables, matrices, readers
from pymc_hidden_ising.graphs.nodes import align_table, check_order, locate, node_index, show
from pymc_hidden_ising.graphs.weights import Weights

if TYPE_CHECKING:
    import networkx as nx


class Coupling(Weights):
    """A symmetric weight matrix with an empty diagonal, and the ids of its nodes.

    A coupling is immutable, picklable and equal by content. Weights are used as given and may
    be negative. A complete graph with equal weights is stored as that one weight.

    Parameters
    ----------
    weights : array, scipy sparse matrix or DataFrame
        Square and symmetric. A DataFrame's rows and columns are matched by label.
    nodes : sequence of hashable ids, optional
        The id of each row. Defaults to a DataFrame's index, or to 0..n-1.
    """

    #: Where to draw each node, by id: the columns x, y and group. The point builders set it.
    _places: pd.DataFrame | None = None

    def __init__(self, weights: Any, *, nodes: Iterable[Any] | None = None) -> None:
        self._store(*matrices.read_matrix(weights, nodes))
        self._warn_if_empty()

    def _warn_if_empty(self) -> Coupling:
        if len(self) > 1 and not self.n_edges:
            warn("The graph has no edges, so its labels are independent and beta has no effect.")
        return self

    @classmethod
    def _trusted(
        cls,
        weights: sparse.csr_array | float,
        nodes: pd.Index,
        grid_shape: tuple[int, ...] | None = None,
    ) -> Coupling:
        """Wrap valid weights, or the one weight of a complete graph, without checks."""
        coupling = cls.__new__(cls)
        coupling._store(weights, nodes, grid_shape)
        return coupling

    def _with(self, weights: sparse.csr_array | float, nodes: pd.Index) -> Coupling:
        """Other weights or another order, in the same grid or places."""
        coupling = self._trusted(weights, nodes, self._grid_shape)
        coupling._places = self._places
        return coupling

    @classmethod
    def from_edgelist(
        cls,
        edges: Any,
        *,
        nodes: Iterable[Any],
        source: Hashable | None = None,
        target: Hashable | None = None,
        weight: Hashable | None = None,
    ) -> Coupling:
        """Build from rows `(a, b)` or `(a, b, weight)` in a list, array or DataFrame.

        `nodes` lists every id in the order of your data, including those without edges.
        An edge that is listed twice, in either direction, counts once.

        `source`, `target` and `weight` name a table's columns. A named column is the weight only
        if it is called "weight" or passed as `weight`. Once both ends are named, any other
        columns are ignored.
        """
        index = node_index(nodes)
        table = edge_tables.chosen_columns(edges, index, source, target, weight)
        return cls(edge_tables.edge_matrix(table, index), nodes=index)

    @classmethod
    def from_networkx(
        cls, graph: Any, *, nodelist: Iterable[Any] | None = None, weight: str | None = "weight"
    ) -> Coupling:
        """Build from a networkx graph.

        `nodelist` gives the order of your data; ids in it that the graph lacks become islands.
        Edges without the `weight` attribute, or all if it is None, have weight 1.
        Parallel edges add up.
        """
        matrix, index = readers.read_networkx(graph, nodelist, weight)
        return cls(matrix, nodes=index)

    @classmethod
    def from_libpysal(cls, weights: Any, *, nodes: Iterable[Any] | None = None) -> Coupling:
        """Build from a libpysal `W` or `Graph`, keeping its ids and its islands.

        `nodes` gives the order of your data. The default is libpysal's own order.
        """
        matrix, ids = readers.read_libpysal(weights, is_reordered=nodes is not None)
        coupling = cls(matrix, nodes=ids)
        return coupling if nodes is None else coupling.reindex(nodes)

    def _edges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The two ends and the weight of each edge, once."""
        entries = self._matrix().tocoo(copy=False)
        upper = entries.row < entries.col
        return entries.row[upper], entries.col[upper], entries.data[upper]

    def to_networkx(self) -> nx.Graph:
        """An undirected graph on the node ids, with a `weight` on each edge."""
        import networkx as nx

        first, second, weights = self._edges()
        graph = nx.Graph()
        graph.add_nodes_from(self._nodes)
        graph.add_weighted_edges_from(
            zip(self._nodes[first], self._nodes[second], weights.tolist(), strict=True)
        )
        return graph

    def reindex(self, nodes: Iterable[Any]) -> Coupling:
        """The same graph with its nodes in another order. Every node must be listed."""
        index = node_index(nodes)
        order = locate(index, self._nodes, "nodes")
        if len(index) < len(self):
            raise ValueError(
                f"nodes leaves out {show(self._nodes[~self._nodes.isin(index)])}. Dropping a "
                "node would cut its edges; keep it, and give it NaN in the data."
            )
        if self._grid_shape:  # its ids index the cells, which 3.0 cannot do for 3
            index = index.astype(self._nodes.dtype)
        return self._with(self.complete_weight or self._matrix()[order][:, order], index)

    def align(self, table: Any, on: Hashable | list | None = None) -> Any:
        """A copy of a Series or DataFrame with one row for each node, in the nodes' order.

        Rows are matched by the table's index, or by the column or columns `on`, which then become
        its index. Missing, unknown and repeated ids are errors that name them.
        """
        return align_table(table, self._nodes, on)

    def reweighted(self, function: Callable[[np.ndarray, np.ndarray], Any]) -> Coupling:
        """The same nodes and grid, with each edge's weight replaced by `function(i, j)`.

        `i` and `j` are arrays of positions in `nodes`, with each edge once and i < j. An edge
        whose new weight is 0 is dropped.
        """
        first, second, _ = self._edges()
        weights = as_finite(function(first.astype(np.intp), second.astype(np.intp)), "weights")
        if weights.shape not in ((), first.shape):
            raise ValueError(
                f"function must return one weight for each of the {len(first):,} edges, got shape "
                f"{weights.shape}. Reduce over channels, as in ((x[i] - x[j]) ** 2).sum(axis=1)."
            )
        weights = np.broadcast_to(weights, first.shape)
        matrix = matrices.symmetric_matrix(first, second, weights, len(self))
        return self._with(matrix, self._nodes)._warn_if_empty()

    def normalized(self, by: str = "mean") -> Coupling:
        """Rescale so that the "mean" row sum, or the "max" one as in the paper's (5), is 1.

        Row sums are those of |A|, so that signed weights cannot cancel.
        """
        check_choice(by, "by", ("mean", "max"))
        if not self.n_edges:
            raise ValueError("A graph with no edges cannot be normalised.")
        scale = self.max_row_sum if by == "max" else 2 * sum(self.weight_totals) / len(self)
        return self._with(self._weights / scale, self._nodes)

    def diagnose(self) -> diagnostics.Diagnosis:
        """Measure the graph, and say which of the paper's estimators are valid on it."""
        return diagnostics.diagnose(self)

    @cached_property
    def _mean_field_problems(self) -> tuple[str, ...]:
        return diagnostics.conditions(self)[1]

    @cached_property
    def _prepared(self) -> dict:
        """What has been prepared for this coupling. It lives as long as the coupling does."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_prepared"}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Coupling):
            return NotImplemented
        return self.digest == other.digest and self._nodes.equals(other._nodes)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return (
            f"Coupling({len(self):,} nodes, {self.n_edges:,} edges, "
            f"mean row sum {self.mean_row_sum:.4g})"
        )


Couplings: TypeAlias = Coupling | Sequence[Coupling]


def check_coupling(coupling: Any) -> Coupling:
    if not isinstance(coupling, Coupling):
        raise TypeError(
            f"coupling must be a Coupling, got {type(coupling).__name__}. Build one with "
            "Coupling(matrix), Coupling.from_networkx, .from_edgelist, .from_libpysal or "
            "pmhi.graphs."
        )
    return coupling


def check_couplings(couplings: Any) -> tuple[Coupling, ...]:
    """One coupling, or a list of them on the same nodes."""
    if not is_list(couplings):
        return (check_coupling(couplings),)
    if not couplings:
        raise ValueError("The list of couplings is empty. Pass at least one.")
    first, *others = map(check_coupling, couplings)
    for number, other in enumerate(others, start=1):
        check_order(other.nodes, first.nodes, f"Coupling {number} of the list")
    return first, *others


def is_list(couplings: Couplings) -> bool:
    """Whether beta has a last axis that runs over the couplings."""
    return isinstance(couplings, list | tuple)
