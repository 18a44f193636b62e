"""Node ids, and checks that users' tables hold them in the coupling's order."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd


def as_index(ids: Iterable[Any]) -> pd.Index:
    """A flat index of its own, in which tuples stay tuples."""
    if isinstance(ids, pd.MultiIndex):  # the name keeps the levels' names, for `as_table_index`
        return ids.to_flat_index().rename(tuple(ids.names))
    if isinstance(ids, pd.Index):
        return ids.copy(deep=True)
    if isinstance(ids, range | np.ndarray | pd.Series):
        return pd.Index(ids, copy=True, tupleize_cols=False)
    return pd.Index(list(ids), tupleize_cols=False)


def as_table_index(nodes: pd.Index) -> pd.Index:
    """pandas gives a table that is keyed by tuples a MultiIndex, and joins only like with like."""
    if nodes.dtype != object:
        return nodes
    lengths = {len(id_) if isinstance(id_, tuple) else 0 for id_ in nodes}
    if len(lengths) > 1 or min(lengths) < 2:
        return nodes
    names = list(nodes.name) if isinstance(nodes.name, tuple) else None
    return pd.MultiIndex.from_tuples(nodes, names=names)


def show(ids: Any, limit: int = 5) -> str:
    """The first few ids, for a message."""
    listed = ", ".join(map(repr, as_index(ids[:limit]).tolist()))
    return listed + (f" and {len(ids) - limit:,} more" if len(ids) > limit else "")


def node_index(ids: Iterable[Any], name: str = "nodes") -> pd.Index:
    """Validate a complete list of node ids."""
    if isinstance(ids, str | set | frozenset) or not isinstance(ids, Iterable):
        raise TypeError(
            f"{name} must list the node ids in the order of your data, "
            f"such as range(n) or a table's id column; got {type(ids).__name__}."
        )
    index = as_index(ids)
    if index.hasnans:
        raise ValueError(f"{name} holds a missing id. Drop empty rows, or give each node an id.")
    if not index.is_unique:
        raise ValueError(
            f"{name} repeats the ids {show(index[index.duplicated()].unique())}. "
            "Give each node one row and its own id."
        )
    if index.dtype == object and index.inferred_type.startswith("mixed"):
        clashes = index[as_text(index).duplicated(keep=False)]
        if len(clashes):
            raise ValueError(
                f"{name} holds ids that differ only in type: {show(clashes)}. "
                "Convert all ids to one type."
            )
    return index


def as_text(ids: pd.Index) -> pd.Index:
    """Ids as text in which 1, 1.0, "1" and " 01" all read the same."""
    return pd.Index([str(id_).strip().removesuffix(".0").lstrip("0") for id_ in ids])


def respelled(ids: pd.Index, like: pd.Index) -> pd.Index:
    """`ids`, with those that differ from one of `like` only in type or spelling replaced by it."""
    if ids.isin(like).all():
        return ids
    known = dict(zip(as_text(like), like, strict=True))
    return as_index(map(known.get, as_text(ids), ids))


def as_numbers(ids: pd.Index) -> pd.Index:
    """Ids as numbers, with NaN for those that do not spell one."""
    return pd.to_numeric(ids if ids.dtype.kind in "iuf" else ids.map(str), errors="coerce")


def are_row_numbers(ids: pd.Index) -> bool:
    """Whether every id spells one of 0..n-1."""
    return bool(as_numbers(ids).isin(np.arange(len(ids))).all())


def _is_shuffled_sequence(ids: pd.Index) -> bool:
    """Whether the ids are dates, or consecutive integers not from 0, and do not rise."""
    if ids.is_monotonic_increasing:
        return False
    if ids.dtype.kind in "iu":
        return bool(ids.min() != 0 and ids.max() - ids.min() == len(ids) - 1)
    return isinstance(ids, pd.DatetimeIndex | pd.PeriodIndex)


def locate(ids: pd.Index, nodes: pd.Index, name: str) -> np.ndarray:
    """The position in `nodes` of each id."""
    positions = nodes.get_indexer(ids)
    unknown = ids[positions < 0].unique()
    if not len(unknown):
        return positions
    lookalikes = nodes[as_text(nodes) == as_text(unknown[:1])[0]]
    if len(lookalikes):
        raise ValueError(
            f"The ids in {name} differ from the nodes only in type or spelling: "
            f"{show(unknown[:1])} against {show(lookalikes[:1])}. "
            "Convert both to one type, for example with .astype(int) or .astype(str)."
        )
    raise ValueError(
        f"Unknown ids in {name}: {show(unknown)}. The nodes are {show(nodes)}. "
        "Use the same ids for both (for a table, .set_index(id_column))."
    )


def check_order(ids: pd.Index, nodes: pd.Index, name: str) -> None:
    """Refuse ids that contradict the order of `nodes`.

    Plain positions 0..n-1 on either side name nothing, so they pass against ids of another
    kind, such as years. They do not pass against the same integers in another order.
    """
    ids = ids.to_flat_index()
    if len(ids) != len(nodes):
        raise ValueError(
            f"{name} has {len(ids):,} entries, but the coupling has {len(nodes):,} nodes. "
            "Give every node one row, with NaN where its value is missing."
        )
    if ids.equals(nodes):
        return
    if nodes.equals(pd.RangeIndex(len(nodes))) and _is_shuffled_sequence(ids):
        raise ValueError(
            f"{name} is out of order ({show(ids)}), as after sorting by another column, and the "
            "coupling has no ids to match it with. Restore the order with table.sort_index(), or "
            "build the coupling with nodes=table.index."
        )
    for plain, named in ((ids, nodes), (nodes, ids)):
        if plain.equals(pd.RangeIndex(len(plain))) and not are_row_numbers(named):
            return
    locate(node_index(ids, name), nodes, name)
    first = np.flatnonzero(ids.astype(object) != nodes.astype(object))[:1]
    raise ValueError(
        f"{name} holds the nodes in another order than the coupling: position {first[0]} is "
        f"{show(ids[first])} there and {show(nodes[first])} in the coupling. Reorder the table "
        "with coupling.align(table), or the graph with coupling.reindex(table.index)."
    )


def align_table(table: Any, nodes: pd.Index, on: Hashable | list | None) -> Any:
    """The table's rows in the order of `nodes`."""
    if not isinstance(table, pd.Series | pd.DataFrame):
        raise TypeError(f"table must be a pandas Series or DataFrame, got {type(table).__name__}.")
    if on is not None:
        keys, columns = on if isinstance(on, list) else [on], getattr(table, "columns", [])
        if not set(keys) <= set(columns):
            raise ValueError(f"on must be among the table's columns {list(columns)}, got {on!r}.")
        table = table.dropna(how="all").set_index(keys)
    name = "the table's index" if on is None else f"the column {on!r}"
    ids = node_index(table.index, name[0].upper() + name[1:])
    positions = locate(ids, nodes, name)
    if len(ids) < len(nodes):
        raise ValueError(
            f"The table has no row for the nodes {show(nodes[~nodes.isin(ids)])}. Give every node "
            "one row, with NaN where its value is missing, as table.reindex(coupling.nodes) does."
        )
    return table.take(np.argsort(positions))


def check_labelled(data: Any, nodes: pd.Index, name: str, axis: int = 0) -> None:
    """Run `check_order` on the node axis of pandas or xarray data. Other data pass."""
    if isinstance(data, pd.Series | pd.DataFrame):
        check_order(data.axes[axis], nodes, f"The index of {name}")
    elif hasattr(data, "indexes") and data.ndim and data.dims[axis] in data.indexes:
        check_order(data.indexes[data.dims[axis]], nodes, f"The index of {name}")


def check_length(shape: tuple[int, ...], n_nodes: int, name: str, axis: int = 0) -> None:
    """Refuse data whose node axis has the wrong length, even where it would broadcast."""
    if len(shape) > axis and shape[axis] == n_nodes:
        return
    if n_nodes in np.cumprod(shape[axis:]):
        remedy = "Flatten an image first, with image.ravel() or image.reshape(-1, n_channels)."
    elif n_nodes in shape:
        remedy = "Transpose it, so that the nodes come first."
    else:
        remedy = (
            "Give every node one row, with NaN where its value is missing; "
            "for a masked image, pass image[mask]."
        )
    raise ValueError(
        f"{name} has shape {shape}, but axis {axis} must have one entry for each of the "
        f"coupling's {n_nodes:,} nodes. {remedy}"
    )
