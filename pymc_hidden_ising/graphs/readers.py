"""Graphs from networkx and libpysal."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import pandas as pd
from scipy import sparse

from pymc_hidden_ising._base.checks import as_floats
from pymc_hidden_ising.graphs.edge_tables import read_edgelist
from pymc_hidden_ising.graphs.nodes import as_numbers, locate, node_index, show


def _check_numbers_rise(ids: pd.Index, option: str) -> None:
    numbers = as_numbers(ids)
    if not numbers.hasnans and not numbers.is_monotonic_increasing:
        raise ValueError(
            f"The graph's numbered nodes are out of order ({show(ids)}), so its rows may not "
            f"match your data. Pass {option}= with every node in the order of your data, such as "
            f"{option}=table.index or {option}=range(n)."
        )


def _merged(edges: list[tuple]) -> list[tuple]:
    """Parallel edges as one, with their total weight. networkx lists them in one direction."""
    totals: Counter = Counter()
    weights = as_floats([edge[2] if edge[2:] else 1.0 for edge in edges], "weights")
    for edge, weight in zip(edges, weights.tolist(), strict=True):
        totals[edge[:2]] += weight
    return [(*ends, total) for ends, total in totals.items()]


def read_networkx(
    graph: Any, nodelist: Iterable[Any] | None, weight: str | None
) -> tuple[sparse.csr_array, pd.Index]:
    if not hasattr(graph, "is_directed"):
        raise TypeError(f"graph must be a networkx graph, got {type(graph).__name__}.")
    index = own = node_index(graph.nodes, "The graph")
    if nodelist is None:
        _check_numbers_rise(own, "nodelist")
    else:
        index = node_index(nodelist, "nodelist")
        locate(own, index, "the graph (list every node in nodelist, or take a subgraph)")
    edges = list(graph.edges() if weight is None else graph.edges(data=weight, default=1.0))
    if graph.is_directed():
        one_way = next((edge for edge in graph.edges() if not graph.has_edge(*edge[::-1])), None)
        if one_way is not None:
            raise ValueError(
                f"The directed graph is not symmetric: {one_way!r} has no reverse edge. "
                "Use graph.to_undirected()."
            )
    return read_edgelist(_merged(edges) if graph.is_multigraph() else edges, index)


def read_libpysal(weights: Any, is_reordered: bool) -> tuple[sparse.csr_array, pd.Index]:
    ids = getattr(weights, "id_order", getattr(weights, "unique_ids", None))
    if ids is None:
        raise TypeError(f"weights must be a libpysal W or Graph, got {type(weights).__name__}.")
    index = node_index(ids, "The graph").rename(None)
    if not is_reordered:
        _check_numbers_rise(index, "nodes")
    return weights.sparse, index
