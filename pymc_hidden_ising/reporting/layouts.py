"""What labels can be drawn on: images, points, networks and maps. Values are matched by id."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pymc_hidden_ising._base.checks import as_finite
from pymc_hidden_ising.graphs import Coupling
from pymc_hidden_ising.graphs.nodes import as_index, locate, node_index

MAX_NETWORK_EDGES = 200_000
_MAX_LAYOUT_NODES = 3000  # a spring layout takes quadratic time
_LARGEST_DOT = 120  # in points squared
_OUTLINE = {"edgecolors": "0.3", "linewidths": 0.3}


class Layout(ABC):
    ids: pd.Index
    name: str

    def in_order(self, values: pd.Series) -> np.ndarray:
        """The values by id, with NaN for any of `ids` that has none."""
        ordered, index = np.full(len(self.ids), np.nan), as_index(values.index)
        shown = index.isin(self.ids)
        if shown.sum() == len(self.ids):  # a part of the map
            values, index = values[shown], index[shown]
        ordered[locate(index, self.ids, f"probabilities (matched against {self.name})")] = values
        return ordered

    def check_background(self, shape: tuple[int, ...]) -> None:
        raise ValueError("background= is for a lattice or points. For a map, draw it on ax= first.")

    @abstractmethod
    def draw(self, ax: Any, values: np.ndarray, style: dict) -> None: ...


class Image(Layout):
    name = "the lattice's cells"

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.ids = shape, pd.RangeIndex(int(np.prod(shape)))

    def check_background(self, shape: tuple[int, ...]) -> None:
        if len(self.shape) < 2 or shape not in (self.shape, (*self.shape, 3), (*self.shape, 4)):
            raise ValueError(
                f"background must be an image of the lattice's shape {self.shape}, with a last "
                f"axis for any colours; got {shape}."
            )

    def draw(self, ax: Any, values: np.ndarray, style: dict) -> None:
        """A slice of a volume comes with its own shape."""
        cells = np.atleast_2d(values if values.ndim > 1 else values.reshape(self.shape))
        aspect = "equal" if len(self.shape) > 1 else "auto"
        ax.imshow(cells, interpolation="nearest", aspect=aspect, **style)


class Points(Layout):
    """Points, which may fall into groups, or be joined by lines between pairs of positions."""

    name = "the points' ids"

    def __init__(self, points: Any, groups: Any = None, edges: Any = ()) -> None:
        self.xy, self.groups, self._edges = as_finite(points, "The points"), groups, edges
        if self.xy.ndim != 2 or self.xy.shape[1] != 2:
            raise ValueError(f"The points need two columns, x and y; got shape {self.xy.shape}.")
        self.ids = node_index(getattr(points, "index", range(len(self.xy))), self.name)
        self._has_ids = isinstance(points, pd.DataFrame)

    def in_order(self, values: pd.Series) -> np.ndarray:
        if not self._has_ids and len(values) == len(self.ids):  # a plain array follows the nodes
            return values.to_numpy(float)
        return super().in_order(values)

    def check_background(self, shape: tuple[int, ...]) -> None:
        is_image = len(shape) >= 2 and shape[2:] in ((), (3,), (4,))
        if not is_image or (self.xy < -0.5).any() or (self.xy > shape[1::-1]).any():
            raise ValueError(
                f"background, of shape {shape}, must be an image that holds every point. Pass the "
                "nodes' pixel coordinates as the layout: its column as x, and its row as y."
            )

    def draw(self, ax: Any, values: np.ndarray, style: dict) -> None:
        from matplotlib.collections import LineCollection

        shown = self.xy if self.groups is None else self.xy[~np.isnan(values)]
        spans = np.ptp(shown, axis=0)
        # A dot fills its node's share of the picture, once that is scaled to fit the axes.
        extent = ax.images[-1].get_size()[::-1] if ax.images else spans
        zoom = 72 / ax.figure.dpi / ((extent / ax.bbox.size).max() or 1)
        share = zoom**2 * max(spans.prod(), spans.max() ** 2 / len(shown)) / len(shown)
        size = np.clip(0.9 * share or _LARGEST_DOT, 0.2, _LARGEST_DOT)
        style = style | {"linewidths": 0}
        if len(self._edges):
            lines = self.xy[self._edges]
            ax.add_collection(LineCollection(lines, colors="0.75", linewidths=0.5, zorder=1))
            size, style = min(size, max(4, 8000 / len(shown))), style | _OUTLINE
        ax.scatter(*self.xy.T, size, values, zorder=2, **style)
        ax.set_aspect("equal")


def _network(graph: Any, positions: Any) -> Points:
    import networkx as nx

    ids = node_index(graph.nodes, "The graph")
    if positions is None:
        if len(graph) > _MAX_LAYOUT_NODES:
            raise ValueError(f"{len(graph):,} nodes are too many to lay out. Pass positions=.")
        positions = nx.spring_layout(graph, weight=None, seed=0)
    if isinstance(positions, Mapping):
        positions = pd.DataFrame(list(positions.values()), as_index(positions))
    if isinstance(positions, pd.DataFrame):
        positions = positions.to_numpy()[locate(ids, as_index(positions.index), "the graph")]
    edges = ids.get_indexer(as_index(end for edge in graph.edges() for end in edge))
    return Points(pd.DataFrame(positions, ids), edges=edges.reshape(-1, 2))


class Map(Layout):
    name = "the GeoDataFrame's index"

    def __init__(self, frame: Any) -> None:
        self._frame, self.ids = frame, node_index(frame.index, self.name)

    def draw(self, ax: Any, values: np.ndarray, style: dict) -> None:
        border = {"edgecolor": "0.4", "linewidth": min(0.3, 100 / len(self.ids))}
        self._frame.plot(column=values, ax=ax, missing_kwds={"color": "0.9"}, **border, **style)


def as_layout(layout: Any, positions: Any) -> Layout:
    if isinstance(layout, tuple | list) and layout and isinstance(layout[0], Coupling):
        layout = layout[0]
    if isinstance(layout, Coupling):
        if layout.grid_shape:
            return Image(layout.grid_shape)
        if (places := layout._places) is not None and positions is None:
            return Points(
                places[["x", "y"]], places["group"] if places["group"].nunique() > 1 else None
            )
        if layout.n_edges > MAX_NETWORK_EDGES:
            raise ValueError(
                f"{layout.n_edges:,} edges are too many to draw as a network. Pass the nodes' "
                "coordinates as the layout."
            )
        layout = layout.to_networkx()
    if isinstance(layout, tuple | list) and np.ndim(layout) == 1:
        return Image(tuple(layout))
    if hasattr(layout, "geometry"):
        return Map(layout)
    if isinstance(layout, pd.DataFrame | np.ndarray):
        return Points(layout)
    if hasattr(layout, "edges"):
        return _network(layout, positions)
    raise TypeError(
        "layout must be a Coupling, an image shape, points, a networkx graph or a GeoDataFrame; "
        f"got {type(layout).__name__}."
    )
