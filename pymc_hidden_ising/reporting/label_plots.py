"""Labels and their probabilities, drawn in one picture or in several."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymc_hidden_ising._base.checks import as_floats
from pymc_hidden_ising.graphs.nodes import as_index, show
from pymc_hidden_ising.reporting.layouts import Image, Layout, as_layout
from pymc_hidden_ising.reporting.plots import MAX_PANELS, PLAIN_TEXT

_DEFAULT_SLICES, _DEFAULT_PERIODS = 6, 12


class _Shown(NamedTuple):
    values: pd.Series
    title: str
    states: list | None = None  # if the values number them
    top: float | None = None  # of a scale from certain to uncertain


def _shown(probabilities: Any, state: Any, uncertainty: bool) -> _Shown:
    if not isinstance(probabilities, pd.DataFrame | pd.Series):
        raise TypeError("probabilities must be the result of label_probabilities, or one column.")
    values, index = as_floats(probabilities, "probabilities"), probabilities.index
    if uncertainty and (state is not None or values.ndim == 1):
        raise ValueError("uncertainty=True needs the whole table of probabilities, and no state.")
    if isinstance(probabilities, pd.Series):
        name = probabilities.name
        if probabilities.dtype.kind in "iu":
            states, numbers = np.unique(probabilities, return_inverse=True)
            return _Shown(pd.Series(numbers, index), str(name or "state"), states.tolist())
        title = f"P(state {name})" if isinstance(name, int | np.integer) else str(name or "")
        return _Shown(pd.Series(values, index), title)
    columns = probabilities.columns.tolist()
    if uncertainty:
        errors = pd.Series(1 - values.max(axis=1), index)
        return _Shown(errors, "P(not the likeliest state)", top=1 - 1 / len(columns))
    if state is None and len(columns) > 2:
        return _Shown(pd.Series(values.argmax(axis=1), index), "most probable state", columns)
    state = columns[-1] if state is None else state
    if state not in columns:
        raise ValueError(f"state must be one of {columns}, got {state!r}.")
    return _Shown(probabilities[state], f"P(state {state})")


def _chosen(available: pd.Index, slices: Any, count: int) -> list:
    if slices is None:
        middles = (np.arange(count) + 0.5) * len(available) / count
        return available[np.unique(middles.astype(int))].tolist()
    chosen = list(slices) if pd.api.types.is_list_like(slices) else [slices]
    if not (0 < len(chosen) <= MAX_PANELS and set(chosen) <= set(available)):
        raise ValueError(
            f"slices must name 1 to {MAX_PANELS} of {show(available)}; got {slices!r}."
        )
    return chosen


def _pictures(values: pd.Series, layout: Layout, slices: Any, axis: int) -> dict[str, np.ndarray]:
    """The values of each picture, by its title."""
    index = values.index
    if isinstance(index, pd.MultiIndex) and not as_index(index[:1]).isin(layout.ids).all():
        # The level that names the layout's nodes is drawn, and the other gives the pictures.
        level = int(
            not index.levels[1].isin(layout.ids).all() and index.levels[0].isin(layout.ids).all()
        )
        keys = _chosen(index.get_level_values(level).unique(), slices, _DEFAULT_PERIODS)
        return {str(key): layout.in_order(values.xs(key, level=level)) for key in keys}
    if isinstance(layout, Image) and len(layout.shape) > 2:
        if len(layout.shape) > 3:
            raise ValueError(f"A lattice of shape {layout.shape} has more than three axes to draw.")
        volume = np.moveaxis(layout.in_order(values).reshape(layout.shape), axis, 0)
        filled = np.flatnonzero(~np.isnan(volume).all(axis=(1, 2)))
        available = pd.Index(filled) if slices is None else pd.RangeIndex(len(volume))
        return {f"slice {i}": volume[i] for i in _chosen(available, slices, _DEFAULT_SLICES)}
    if slices is not None:
        raise ValueError("slices= is for a volume or a panel, and this is one picture.")
    return {"": layout.in_order(values)}


def plot_labels(
    probabilities: pd.DataFrame | pd.Series,
    layout: Any,
    *,
    state: Any = None,
    uncertainty: bool = False,
    slices: Any = None,
    axis: int = -1,
    positions: Any = None,
    ax: Any = None,
) -> Any:
    """Draw labels or their probabilities, matched to the layout by node id. Returns the Figure.

    Parameters
    ----------
    probabilities : DataFrame or Series
        From `label_probabilities`, `most_probable_labels` or `discoveries`. If it is indexed by
        (period, area) and the layout holds the areas, each period gets a picture.
    layout : Coupling, image shape, points, networkx graph or GeoDataFrame
        A lattice is drawn as an image, or as slices if it is a volume, and any other coupling as
        a network. Points are two columns, x and y. A table's index must hold the node ids.
    state : optional
        The state whose probability is shown. The default is the second of two states, or else
        each node's most probable state.
    uncertainty : bool
        Show the probability that each node is not in its most probable state.
    slices : optional
        The positions along `axis` of a volume, or the periods of a panel. The default is up to 6
        or 12 that are evenly spaced.
    positions : mapping of node to (x, y), or points, optional
        For a network. The default is a spring layout.
    ax : Axes, or one for each picture
    """
    import matplotlib as mpl
    import matplotlib.pyplot as plt

    shown, layout = _shown(probabilities, state, uncertainty), as_layout(layout, positions)
    pictures, states = _pictures(shown.values, layout, slices, axis), shown.states
    if ax is not None and np.size(ax) != len(pictures):
        raise ValueError(
            f"There are {len(pictures)} pictures. Pass as many axes, or choose slices=."
        )
    style: dict[str, Any] = {"cmap": "RdBu_r", "norm": mpl.colors.Normalize(0, 1)}
    if shown.top:
        style = {"cmap": "magma", "norm": mpl.colors.Normalize(0, shown.top)}
    if states:
        style["cmap"] = mpl.colormaps["viridis"].resampled(len(states))
        style["norm"] = mpl.colors.Normalize(-0.5, len(states) - 0.5)

    with plt.rc_context(PLAIN_TEXT):
        if ax is None:
            n_rows = math.ceil(len(pictures) / (3 if len(pictures) < 10 else 4))
            n_columns = math.ceil(len(pictures) / n_rows)
            size = (3.2 * n_columns + 1, 2.7 * n_rows) if len(pictures) > 1 else None
            ax = plt.subplots(n_rows, n_columns, figsize=size, layout="constrained")[1]
        axes = list(np.ravel(ax))
        for own, (title, values) in zip(axes, pictures.items(), strict=False):
            layout.draw(own, values, style)
            own.set_title(title or own.get_title())
        for own in axes:
            own.set_axis_off()
        place: dict[str, Any] = {"ax": axes, "shrink": 0.7}
        if len(axes) == 1:
            place = {"cax": axes[0].inset_axes((1.02, 0.05, 0.03, 0.9))}
        bar = axes[0].figure.colorbar(mpl.cm.ScalarMappable(**style), label=shown.title, **place)
        if states:
            bar.set_ticks(range(len(states)), labels=list(map(str, states)))
    return axes[0].figure
