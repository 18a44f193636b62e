"""Graphs from networkx and libpysal."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from scipy import sparse

from pymc_hidden_ising._base.checks import as_floats
from pymc_hidden_ising.graphs.nodes import as_index, as_numbers, locate, node_index, show


def _check_numbers_rise(ids: pd.Index, option: str) -> None:
    numbers = as_numbers(ids)
    if not numbers.hasnans and not numbers.is_monotonic_increasing:
        raise ValueError(
            f"The graph's numbered nodes are out of order ({show(ids)}), so its rows may not "
            f"match your data. Pass {option}= with every node in the order of your data, such as "
            f"{option}=table.index or {option}=range(n)."
        )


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
    edges = list(graph.edges(data=weight, default=1.0))
    ends = [locate(as_index(edge[end] for edge in edges), index, "the graph") for end in (0, 1)]
    weights = as_floats([edge[2] for edge in edges], "weights")
    matrix = sparse.csr_array((weights, ends), shape=(len(index),) * 2)  # parallel edges add up
    return matrix if graph.is_directed() else matrix + matrix.T, index


def read_libpysal(weights: Any, is_reordered: bool) -> tuple[sparse.csr_array, pd.Index]:
    ids = getattr(weights, "id_order", getattr(weights, "unique_ids", None))
    if ids is None:
        raise TypeError(f"weights must be a libpysal W or Graph, got {type(weights).__name__}.")
    index = node_index(ids, "The graph").rename(None)
    if not is_reordered:
        _check_numbers_rise(index, "nodes")
    return weights.sparse, index
