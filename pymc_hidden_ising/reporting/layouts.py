"""What labels can be drawn on: images, points, networks and maps. Values are matched by id."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd

from pymc_hidden_ising._base.checks import as_finite
from pymc_hidden_ising.graphs import Coupling
from pymc_hidden_ising.graphs.nodes import as_index, locate, node_index

MAX_NETWORK_EDGES = 200_000
_MAX_LAYOUT_NODES = 3000  # a spring layout takes quadratic time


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

    @abstractmethod
    def draw(self, ax: Any, values: np.ndarray, style: dict) -> None: ...


class Image(Layout):
    name = "the lattice's cells"

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.ids = shape, pd.RangeIndex(int(np.prod(shape)))

    def draw(self, ax: Any, values: np.ndarray, style: dict) -> None:
        """A slice of a volume comes with its own shape."""
        cells = np.atleast_2d(values if values.ndim > 1 else values.reshape(self.shape))
        aspect = "equal" if len(self.shape) > 1 else "auto"
        ax.imshow(cells, interpolation="nearest", aspect=aspect, **style)


class Points(Layout):
    name = "the points' index"

    def __init__(self, points: Any) -> None:
        self.xy = as_finite(points, "The points")
        if self.xy.ndim != 2 or self.xy.shape[1] != 2:
            raise ValueError(
                f"The points must have two columns, x and y; got shape {self.xy.shape}."
            )
        self.ids = node_index(getattr(points, "index", range(len(self.xy))), self.name)
        self._has_ids = isinstance(points, pd.DataFrame)

    def in_order(self, values: pd.Series) -> np.ndarray:
        if not self._has_ids and len(values) == len(self.ids):  # a plain array follows the nodes
            return values.to_numpy(float)
        return super().in_order(values)

    def draw(self, ax: Any, values: np.ndarray, style: dict) -> None:
        area = ax.bbox.width * ax.bbox.height * (72 / ax.figure.dpi) ** 2
        size = np.clip(0.7 * area / len(self.xy), 0.2, 120)
        ax.scatter(*self.xy.T, size, values, linewidths=0, **style)
        ax.set_aspect("equal")


class Network(Layout):
    name = "the graph's nodes"

    def __init__(self, graph: Any, positions: Any) -> None:
        import networkx as nx

        self.ids = node_index(graph.nodes, self.name)
        if positions is None:
            if len(graph) > _MAX_LAYOUT_NODES:
                raise ValueError(f"{len(graph):,} nodes are too many to lay out. Pass positions=.")
            positions = nx.spring_layout(graph, weight=None, seed=0)
        elif isinstance(positions, pd.DataFrame | np.ndarray):
            ids = getattr(positions, "index", self.ids)
            positions = dict(zip(ids, Points(positions).xy, strict=True))
        self._lines = [(positions[a], positions[b]) for a, b in graph.edges()]
        self._xy = np.array([positions[node] for node in graph.nodes])

    def draw(self, ax: Any, values: np.ndarray, style: dict) -> None:
        from matplotlib.collections import LineCollection

        ax.add_collection(LineCollection(self._lines, colors="0.75", linewidths=0.5, zorder=1))
        size = np.clip(8000 / len(self.ids), 4, 120)
        ax.scatter(*self._xy.T, size, values, edgecolors="0.3", linewidths=0.3, zorder=2, **style)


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
        return Network(layout, positions)
    raise TypeError(
        "layout must be a Coupling, an image shape, points, a networkx graph or a GeoDataFrame; "
        f"got {type(layout).__name__}."
    )
