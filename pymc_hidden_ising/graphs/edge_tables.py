"""Tables of edges: which columns hold the ends, and which the weight."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_hidden_ising._base.checks import as_floats
from pymc_hidden_ising.graphs.matrices import check_size, is_unnamed, symmetric_matrix, trimmed
from pymc_hidden_ising.graphs.nodes import as_index, as_numbers, as_text, locate, show

_END_NAMES = [("source", "target"), ("from", "to"), ("focal", "neighbor")]


def edge_matrix(table: pd.DataFrame, index: pd.Index) -> sparse.csr_array:
    """From rows (a, b) or (a, b, weight). An edge that is listed twice counts once."""
    check_size(len(index), len(table) / 2)
    blank = table.isna().to_numpy()
    if blank.any():
        row, column = np.argwhere(blank)[0]
        where = "every row" if blank[:, column].all() else f"row {row}"
        raise ValueError(
            f"The column {table.columns[column]!r} of edges is missing in {where}. Give every edge "
            "two ends, and give every edge a weight or drop that column."
        )
    a, b = (locate(as_index(table.iloc[:, column]), index, "edges") for column in (0, 1))
    weights = as_floats(table.iloc[:, 2], "weights") if table.shape[1] == 3 else np.ones(len(a))
    low, high = np.minimum(a, b), np.maximum(a, b)
    _, kept, edge = np.unique(low * len(index) + high, return_index=True, return_inverse=True)
    conflicts = np.flatnonzero(~np.isclose(weights, weights[kept][edge], rtol=1e-10, atol=0))
    if len(conflicts):
        row = conflicts[0]
        raise ValueError(
            f"The edge ({show(index[[low[row], high[row]]])}) has conflicting weights "
            f"{weights[kept][edge[row]]:g} and {weights[row]:g}. Give each edge one weight; "
            "row-standardised weights are not symmetric and cannot be used."
        )
    return symmetric_matrix(low[kept], high[kept], weights[kept], len(index))


def _as_table(edges: Any) -> pd.DataFrame:
    if isinstance(edges, str | bytes) or not isinstance(edges, Iterable):
        raise TypeError("edges must hold rows (a, b) or (a, b, weight). Read a file first.")
    if not isinstance(edges, np.ndarray | pd.DataFrame | dict):
        edges = list(edges)
        if {2, 3} <= {len(row) for row in edges if isinstance(row, tuple | list)}:
            edges = [(*row, None)[:3] for row in edges]  # which is reported as a missing weight
    table = pd.DataFrame(edges)
    kept = trimmed(table)
    is_numbered = table.columns.equals(pd.RangeIndex(table.shape[1]))
    return kept.set_axis(range(kept.shape[1]), axis=1) if is_numbered else kept


def chosen_columns(
    edges: Any,
    nodes: pd.Index,
    source: Hashable | None,
    target: Hashable | None,
    weight: Hashable | None,
) -> pd.DataFrame:
    """The two ends and any weight, in that order."""
    table = _as_table(edges)
    columns = table.columns
    if not len(columns):
        return pd.DataFrame(columns=[0, 1])
    given = [name for name in (source, target, weight) if name is not None]
    if (source is None) != (target is None) or len(set(given)) < len(given):
        raise ValueError("Pass both source= and target=, and a different column for each role.")
    if not columns.is_unique or not set(given) <= set(columns):
        raise ValueError(
            f"edges has the columns {show(columns, 10)}. Their names must differ, and include any "
            f"that are passed as source=, target= or weight=: {given}."
        )
    plain = {str(column).strip().lower(): column for column in columns if column not in given}
    weight = plain.get("weight", plain.get("weights")) if weight is None else weight
    weights = [] if weight is None else [weight]
    if source is not None:
        return table[[source, target, *weights]]
    ends = [column for column in columns if column not in weights]
    if len(ends) > 2 and is_unnamed(ends[0]) and table[ends[0]].is_unique:
        del ends[0]  # the index that to_csv saves, so the file surely has a header
    elif not columns.equals(pd.RangeIndex(len(columns))):
        _check_header(pd.Index(ends[:2]), nodes)
    if not weights and list(map(str, ends)) == ["0", "1", "2"]:
        return table[ends]
    for pair in _END_NAMES if weights else ():
        ends = [plain[name] for name in pair] if set(pair) <= set(plain) else ends
    if len(ends) != 2 or is_unnamed(ends[0]) or ends[0] == "index":
        raise ValueError(
            f"Cannot tell the ends and the weight among the columns {show(columns, 10)}. Name "
            "them with source=, target= and, if there is one, weight=; the others, such as row "
            "numbers, are then ignored. If these are not the file's columns, check its "
            "separator and header."
        )
    return table[[*ends, *weights]]


def _check_header(names: pd.Index, nodes: pd.Index) -> None:
    # Turning a million numbers into text takes a second, and only a number could match one.
    if nodes.dtype.kind in "iuf":
        is_node = as_numbers(names).isin(nodes)
    else:
        is_node = as_text(names).isin(as_text(nodes))
    if len(names) == 2 and is_node.all():
        raise ValueError(
            f"The columns are named {show(names)}, which are node ids, so the first edge may have "
            "been read as a header. Read the file with header=None; or, if these are the "
            "columns' names, pass them as source= and target=."
        )
