"""Graphs on points in space, with unit weights. No edge joins two groups."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pymc_hidden_ising._base.checks import as_finite, check_count, check_positive
from pymc_hidden_ising._base.messages import warn
from pymc_hidden_ising.graphs.coupling import Coupling
from pymc_hidden_ising.graphs.matrices import MAX_EDGES, check_size, unit_matrix
from pymc_hidden_ising.graphs.nodes import check_labelled, node_index, show

_SLACK = 1 + 1e-9  # a distance that equals the limit must not be lost to rounding
_PROBES = 1000
_SWAPPED = [("array_col", "array_row"), ("col", "row"), ("column", "row")]


class _Points:
    """Checked coordinates, with their ids and their groups."""

    def __init__(self, points: Any, groups: Any) -> None:
        values = as_finite(points, "points")
        if values.ndim not in (1, 2) or len(values) < 2 or not values.size:
            raise ValueError(f"points must have shape (n, d) with n >= 2, got {values.shape}.")
        n = len(values)
        self.coordinates = values.reshape(n, -1)
        has_ids = isinstance(points, pd.DataFrame | pd.Series)
        self.nodes = node_index(points.index, "The index") if has_ids else pd.RangeIndex(n)
        self.groups, self.group_names = np.zeros(n, int), pd.Index([0])
        if groups is not None:
            if np.shape(groups) != (n,):
                raise ValueError(
                    f"groups must give the group of each of the {n:,} points, as table['slide'] "
                    f"does; got shape {np.shape(groups)}."
                )
            if has_ids:
                check_labelled(groups, self.nodes, "groups")
            self.groups, self.group_names = pd.factorize(pd.Series(groups))
            if self.groups.min() < 0:
                raise ValueError(f"groups is missing at {show(self.nodes[self.groups < 0])}.")

    def repeated(self) -> pd.Index:
        """The points that lie exactly on an earlier one of their group."""
        table = pd.DataFrame(self.coordinates).assign(group=self.groups)
        suspects = table[table.duplicated(0, keep=False)]
        return self.nodes[suspects.index[suspects.duplicated()]]

    def trees(self) -> Iterator[tuple[np.ndarray, Any]]:
        """The members of each group, and their search tree."""
        from scipy.spatial import KDTree

        order = np.argsort(self.groups, kind="stable").astype(np.int32)
        for members in np.split(order, np.cumsum(np.bincount(self.groups))[:-1]):
            yield members, KDTree(self.coordinates[members], balanced_tree=False)

    def coupling(self, edges: list[np.ndarray]) -> Coupling:
        """From arrays of shape (2, edges)."""
        if len(repeated := self.repeated()):
            warn(
                f"The points {show(repeated)} lie exactly on others. If they belong to different "
                "slides or subjects, pass groups=, or edges will join those.",
            )
        first, second = np.hstack(edges)
        matrix = unit_matrix(first, second, len(self.nodes))
        coupling = Coupling._trusted(matrix, self.nodes)
        if self.coordinates.shape[1] == 2:
            places = pd.DataFrame(self.coordinates, self.nodes, ["x", "y"], copy=True)
            coupling._places = places.assign(group=self.group_names[self.groups])
        return coupling._warn_if_empty()

    def within(self, radius: float) -> Coupling:
        trees, n = list(self.trees()), len(self.nodes)
        # A sample refuses a hopeless radius at once, where even counting would take minutes.
        expected = 0.0
        for members, tree in trees:
            probes = tree.data[:: len(members) // _PROBES + 1]
            expected += tree.query_ball_point(probes, radius, return_length=True).mean() * tree.n
        if MAX_EDGES / 5 < expected < 4 * MAX_EDGES:
            expected = sum(tree.count_neighbors(tree, radius) for _, tree in trees)
        if (expected - n) / 2 > MAX_EDGES:
            raise ValueError(
                f"A radius of {radius:g} would give about {(expected - n) / 2:,.0f} edges, past "
                f"the limit of {MAX_EDGES:,}. Use a smaller radius, in the units of the points."
            )
        return self.coupling(
            [members[tree.query_pairs(radius, output_type="ndarray").T] for members, tree in trees]
        )


def within_distance(points: Any, radius: float, *, groups: Any = None) -> Coupling:
    """Join every two points that are at most `radius` apart, by Euclidean distance.

    `points` has shape (n, d) or (n,), and a DataFrame's index gives the node ids. `groups` holds
    each point's slide or subject.
    """
    return _Points(points, groups).within(check_positive(radius, "radius") * _SLACK)


def nearest_neighbors(
    points: Any, k: int, *, max_distance: float | None = None, groups: Any = None
) -> Coupling:
    """Join each point to its k nearest others within `max_distance`, and they to it.

    `points` and `groups` are as for `within_distance`.
    """
    checked, edges = _Points(points, groups), []
    n = len(checked.nodes)
    k = check_count(k, "k", maximum=n - 1)
    check_size(n, n * k)
    limit = np.inf if max_distance is None else check_positive(max_distance, "max_distance")
    for members, tree in checked.trees():
        own = tree.indices.astype(np.int32)  # a cache-friendly order
        found = tree.query(tree.data[own], k + 1, distance_upper_bound=limit * _SLACK)[1]
        # Among coincident points, a point need not come first in its own list, or be in it at all.
        other = found != own[:, None]
        other[other.all(axis=1), -1] = False
        other &= found < tree.n
        edges.append(np.stack([members[own].repeat(other.sum(axis=1)), members[found[other]]]))
    return checked.coupling(edges)


def hexagonal(rows: Any, columns: Any, *, groups: Any = None) -> Coupling:
    """Join the touching spots of a hexagonal array, given Visium's array_row and array_col.

    Along a row, columns go in steps of two. A Series' index gives the node ids, and `groups`
    holds each spot's slide. For the square bins of Visium HD, use `within_distance`.
    """
    down, across = as_finite(rows, "rows"), as_finite(columns, "columns")
    if down.ndim != 1 or down.shape != across.shape:
        raise ValueError(
            f"rows and columns must each have one entry for every spot, got the shapes "
            f"{down.shape} and {across.shape}."
        )
    if (getattr(rows, "name", None), getattr(columns, "name", None)) in _SWAPPED:
        raise ValueError("rows and columns are swapped, which joins other spots. Pass rows first.")
    ids = next((v.index for v in (rows, columns) if isinstance(v, pd.Series)), None)
    centres = np.column_stack([across / 2, -down * np.sqrt(3) / 2])
    spots = _Points(centres if ids is None else pd.DataFrame(centres, ids), groups)
    check_labelled(columns, spots.nodes, "columns")
    parity = (down + across) % 2
    mixed = pd.Series(parity).groupby(spots.groups).nunique().max() > 1
    if mixed or (down % 1).any() or (across % 1).any():
        raise ValueError(
            "rows and columns must be whole numbers whose sum is even at every spot, or odd at "
            "every spot, as Visium's array_row and array_col are. Visium HD's bins form a square "
            "grid: use graphs.within_distance(table[['array_col', 'array_row']], 1). That builder "
            "also takes positions in pixels, with a radius a little above their spacing."
        )
    if len(repeated := spots.repeated()):
        raise ValueError(
            f"The spots {show(repeated)} have the row and column of another. For several slides, "
            "pass groups=."
        )
    return spots.within(1.01)
