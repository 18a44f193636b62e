"""Labels and their probabilities, drawn in one picture or in several."""

import math
from typing import Any

import numpy as np
import pandas as pd

from pymc_hidden_ising.graphs.nodes import as_index, show
from pymc_hidden_ising.reporting.colouring import Shown, what_to_show
from pymc_hidden_ising.reporting.layouts import Image, Layout, Points, as_layout
from pymc_hidden_ising.reporting.plots import MAX_PANELS, PLAIN_TEXT

_DEFAULT_SLICES, _DEFAULT_PERIODS = 6, 12
_OPACITY = 0.55  # over a background, so that both can be read
_MAX_TICKS = 20  # more names than this overlap on a colour bar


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


def _pictures(
    values: pd.Series, layout: Layout, slices: Any, axis: int, background: Any
) -> dict[str, tuple[np.ndarray, Any]]:
    """The values and the background of each picture, by its title."""
    index = values.index
    if isinstance(index, pd.MultiIndex) and not as_index(index[:1]).isin(layout.ids).all():
        # The level that names the layout's nodes is drawn, and the other gives the pictures.
        first, second = (level.isin(layout.ids).all() for level in index.levels[:2])
        level = int(first and not second)
        keys = _chosen(index.get_level_values(level).unique(), slices, _DEFAULT_PERIODS)
        return {str(k): (layout.in_order(values.xs(k, level=level)), background) for k in keys}
    ordered = layout.in_order(values)
    if isinstance(layout, Points) and (groups := layout.groups) is not None:
        keys = _chosen(pd.Index(groups[~np.isnan(ordered)].unique()), slices, _DEFAULT_PERIODS)
        return {str(key): (np.where(groups == key, ordered, np.nan), background) for key in keys}
    if isinstance(layout, Image) and len(layout.shape) > 2:
        if len(layout.shape) > 3:
            raise ValueError(f"A lattice of shape {layout.shape} has more than three axes to draw.")
        volume = np.moveaxis(ordered.reshape(layout.shape), axis, 0)
        filled = np.flatnonzero(~np.isnan(volume).all(axis=(1, 2)))
        available = pd.Index(filled) if slices is None else pd.RangeIndex(len(volume))
        return {
            f"slice {i}": (volume[i], None if background is None else background.take(i, axis % 3))
            for i in _chosen(available, slices, _DEFAULT_SLICES)
        }
    if slices is not None:
        raise ValueError("slices= is for a volume, a panel or groups, and this is one picture.")
    return {"": (ordered, background)}


def _add_colour_bar(axes: list, shown: Shown, scale: Any) -> None:
    """Beside the pictures, in room taken from them: enough for the longest name."""
    figure, names = axes[0].figure, shown.classes or ["0.00"]
    width = np.ptp([own.bbox.intervalx for own in axes]) / figure.dpi
    inches = 0.6 + 0.09 * max(map(len, names))  # the bar with its title, and each letter
    room = min(inches / width, 0.7)
    bar = figure.colorbar(scale, ax=axes, label=shown.title, fraction=room, shrink=0.8, pad=0.03)
    if shown.classes:
        step = math.ceil(len(names) / _MAX_TICKS)
        bar.set_ticks(range(0, len(names), step), labels=names[::step])


def plot_labels(
    probabilities: pd.DataFrame | pd.Series,
    layout: Any,
    *,
    names: Any = None,
    background: Any = None,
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
        From `label_probabilities`, `most_probable_labels` or `discoveries`, or any column of
        classes. If it is indexed by (period, area) and the layout holds the areas, each period
        gets a picture.
    layout : Coupling, image shape, points, networkx graph or GeoDataFrame
        A lattice is drawn as an image, or as slices if it is a volume. A coupling built from
        points in the plane is drawn on them, with a picture for each group, and any other as a
        network. Points are two columns, x and y. A table's index must hold the node ids.
    names : list or dict, optional
        The states' names, in their order or by state.
    background : array, optional
        A grey or RGB image to draw on. It has a lattice's shape, or points are its pixel
        coordinates (column, row).
    state : optional
        The state whose probability is shown. The default is the second of two states, or else
        each node's most probable state.
    uncertainty : bool
        Show the probability that each node is not in its most probable state.
    slices : optional
        The positions along `axis` of a volume, the periods of a panel, or groups. The default is
        up to 6 or 12 that are evenly spaced.
    positions : mapping of node to (x, y), or points, optional
        For a network. The default is a spring layout.
    ax : Axes, or one for each picture
    """
    import matplotlib as mpl
    import matplotlib.pyplot as plt

    shown = what_to_show(probabilities, state, uncertainty, names)
    layout = as_layout(layout, positions)
    scale = mpl.cm.ScalarMappable(mpl.colors.Normalize(*shown.limits), shown.cmap)
    style = {"cmap": scale.cmap, "norm": scale.norm}
    if background is not None:
        background, style["alpha"] = np.asarray(background), _OPACITY
        layout.check_background(background.shape)
    pictures = _pictures(shown.values, layout, slices, axis, background)
    if ax is not None and np.size(ax) != len(pictures):
        raise ValueError(f"Pass one axes for each of the {len(pictures)} pictures, or use slices=.")
    with plt.rc_context(PLAIN_TEXT):
        if ax is None:
            n_rows = math.ceil(len(pictures) / (3 if len(pictures) < 10 else 4))
            n_columns = math.ceil(len(pictures) / n_rows)
            size = (3.2 * n_columns + 1, 2.7 * n_rows) if len(pictures) > 1 else None
            ax = plt.subplots(n_rows, n_columns, figsize=size, layout="compressed")[1]
        axes = list(np.ravel(ax))
        _add_colour_bar(axes, shown, scale)
        for own, (title, (values, image)) in zip(axes, pictures.items(), strict=False):
            if image is not None:
                own.imshow(image, cmap="gray")
            layout.draw(own, values, style)
            own.set_title(title or own.get_title())
        for own in axes:
            own.set_axis_off()
    return axes[0].figure
