"""What a table or a column of labels shows, and in which colours."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymc_hidden_ising._base.checks import MAX_STATES, as_floats
from pymc_hidden_ising.graphs.nodes import show

_ROUNDING = 0.005  # of a probability that was saved with two decimals


class Shown(NamedTuple):
    values: pd.Series
    title: str
    cmap: Any = "RdBu_r"
    limits: tuple[float, float] = (0, 1)
    classes: list[str] | None = None  # their names, if the values number them


def _named(states: list, names: Any) -> list[str]:
    if names is None or isinstance(names, Mapping):
        return [str((names or {}).get(state, state)) for state in states]
    if isinstance(names, str) or len(names) != len(states):
        raise ValueError(f"names must list one name for each of {states}, or map states to names.")
    return list(map(str, names))


def _classes(labels: pd.Series, title: str, names: Any) -> Shown:
    from matplotlib import colormaps, colors

    is_flag, found = pd.api.types.is_bool_dtype(labels), pd.Categorical(labels)
    if is_flag:
        found = pd.Categorical(labels, [False, True])
    elif labels.dtype.kind in "iuf":
        # States that no node has keep their place among the names and the colours.
        states = found.categories.astype(int).tolist()
        if names is not None and not isinstance(names, Mapping):
            states = list(range(len(names))) if set(states) <= set(range(len(names))) else states
        elif states and states[0] == 0 and states[-1] < MAX_STATES:
            states = list(range(states[-1] + 1))
        found = pd.Categorical(labels, [-1, 1] if states == [-1] else states)
    count = len(found.categories)
    if not 0 < count <= MAX_STATES:
        raise ValueError(f"{title!r} has {count:,} classes, and 1 to {MAX_STATES} can be drawn.")
    paired = colormaps["tab20"](np.r_[0:20:2, 1:20:2])  # ten strong colours, then their pale twins
    palette = paired[:count] if count <= 20 else colormaps["turbo"](np.arange(count) * 0.382 % 1)
    if found.ordered:
        palette = colormaps["viridis"](np.linspace(0, 1, count))
    cmap = colors.ListedColormap(["0.85", "tab:red"] if is_flag else palette)
    numbers = pd.Series(found.codes, labels.index).where(found.codes >= 0)
    return Shown(numbers, title, cmap, (-0.5, count - 0.5), _named(list(found.categories), names))


def _column(column: pd.Series, names: Any) -> Shown:
    name, column = column.name, column.infer_objects()
    if column.dtype.kind not in "iuf":
        return _classes(column, str(name or "state"), names)
    values = pd.Series(as_floats(column, "probabilities"), column.index)
    known = values.dropna()
    is_probability = column.dtype.kind == "f" and known.between(-_ROUNDING, 1 + _ROUNDING).all()
    could_be_labels = (known % 1 == 0).all() and known.nunique() <= MAX_STATES
    if could_be_labels and (names is not None or not is_probability):
        return _classes(values, str(name or "state"), names)
    if not is_probability:
        return Shown(values, str(name or ""), "viridis", (values.min(), values.max()))
    if names is not None:
        raise ValueError("names= is for labels or a whole table. Pass the table, with state=.")
    return Shown(
        values, f"P(state {name})" if isinstance(name, int | np.integer) else str(name or "")
    )


def _probabilities(table: pd.DataFrame) -> np.ndarray:
    numbers = table.apply(pd.to_numeric, errors="coerce")
    values = as_floats(numbers, "probabilities")
    wrong = (abs(values - 0.5) > 0.5 + _ROUNDING) | (numbers.isna() & table.notna()).to_numpy()
    if wrong.any() or (values.sum(axis=1) > 1 + _ROUNDING * values.shape[1]).any():
        columns = table.columns[wrong.any(axis=0)] if wrong.any() else table.columns
        raise ValueError(
            f"The column(s) {show(columns)} do not hold the probabilities of states. Read a saved "
            "table with index_col=0, so that its ids are its index; or pass one column of labels."
        )
    return values


def what_to_show(table: Any, state: Any, uncertainty: bool, names: Any) -> Shown:
    if not isinstance(table, pd.DataFrame | pd.Series):
        raise TypeError("probabilities must be the result of label_probabilities, or one column.")
    is_column = table.ndim == 1 or table.shape[1] == 1
    if uncertainty and (state is not None or is_column):
        raise ValueError("uncertainty=True needs the whole table of probabilities, and no state.")
    if is_column:
        return _column(table if table.ndim == 1 else table.iloc[:, 0], names)
    values, states = _probabilities(table), table.columns.tolist()
    titles, top = _named(states, names), pd.Series(values.max(axis=1), table.index)
    if uncertainty:
        return Shown(1 - top, "P(not the likeliest state)", "magma", (0, 1 - 1 / len(states)))
    if state is None and len(states) > 2:
        best = pd.Series(values.argmax(axis=1), table.index).where(top.notna())
        return _classes(best, "most probable state", titles)
    choices = [*map(str, states), *titles]  # a saved table's columns are text
    if state is not None and str(state) not in choices:
        raise ValueError(f"state must be one of {states} or of their names, got {state!r}.")
    column = -1 if state is None else choices.index(str(state)) % len(states)
    title = f"P({'state ' * (names is None)}{titles[column]})"
    return Shown(pd.Series(values[:, column], table.index), title)
