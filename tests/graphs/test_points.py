import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from pymc_hidden_ising import ReliabilityWarning, graphs


def distances_within(points, groups):
    distances = np.where(groups[:, None] == groups, cdist(points, points), np.inf)
    np.fill_diagonal(distances, np.inf)
    return distances


@given(seed=st.integers(0, 10**6), n_groups=st.integers(1, 8), k=st.integers(1, 6))
def test_point_graphs_match_brute_force_within_each_group(seed, n_groups, k):
    rng = np.random.default_rng(seed)
    points, groups = rng.random((40, 2)), rng.choice(list("abcdefgh")[:n_groups], 40)
    distances = distances_within(points, groups)
    near = graphs.within_distance(points, 0.4, groups=groups).to_scipy().toarray()
    np.testing.assert_array_equal(near, distances <= 0.4)
    chosen = (distances.argsort(axis=1).argsort(axis=1) < k) & (distances <= 0.5)
    found = graphs.nearest_neighbors(points, k, max_distance=0.5, groups=groups)
    np.testing.assert_array_equal(found.to_scipy().toarray(), chosen | chosen.T)


def test_a_distance_that_equals_the_radius_counts():
    points = 0.1 * np.argwhere(np.ones((7, 9)))
    assert graphs.within_distance(points, 0.1).digest == graphs.lattice((7, 9)).digest


def test_hexagonal_joins_touching_spots_on_each_slide_and_keeps_the_ids():
    row, column = np.tile(np.argwhere(np.indices((6, 12)).sum(axis=0) % 2 == 0), (2, 1)).T
    spots = pd.DataFrame({"row": row, "column": column, "slide": np.repeat([0, 1], 36)}).rename(
        "s{}".format
    )
    gaps = {(0, 2), (1, 1)}
    touching = [
        [(abs(a - b), abs(c - d)) in gaps for b, d in zip(row, column, strict=True)]
        for a, c in zip(row, column, strict=True)
    ]
    found = graphs.hexagonal(spots.row, spots.column, groups=spots.slide)
    np.testing.assert_array_equal(
        found.to_scipy().toarray(), touching * np.kron(np.eye(2), np.ones((36, 36)))
    )
    assert found.nodes.equals(spots.index)
    with pytest.raises(ValueError, match="groups="):
        graphs.hexagonal(spots.row, spots.column)
    with pytest.raises(ValueError, match="array_row"):
        graphs.hexagonal(*np.argwhere(np.ones((4, 4))).T)


def test_doubtful_graphs_warn():
    slide = np.argwhere(np.ones((4, 4)))
    with pytest.warns(ReliabilityWarning, match="groups="):
        graphs.within_distance(np.vstack([slide, slide]), 1)
    with pytest.warns(ReliabilityWarning, match="no edges"):
        graphs.within_distance(slide, 0.5)
    with pytest.warns(ReliabilityWarning, match="no edges"):
        graphs.lattice((4, 4), mask=np.eye(4))


@pytest.mark.parametrize(
    ("groups", "message"), [([0, 1], "each of the 3"), (["a", None, "a"], "missing at 1")]
)
def test_bad_groups_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        graphs.nearest_neighbors([0.0, 1, 2], 1, groups=groups)


def test_a_radius_that_gives_too_many_edges_is_refused(rng):
    with pytest.raises(ValueError, match="past the limit"):
        graphs.within_distance(rng.random((200_000, 2)), 0.5)


def test_a_square_grid_is_sent_to_a_builder_that_gives_the_lattice():
    table = pd.DataFrame(np.argwhere(np.ones((4, 5))), columns=["array_row", "array_col"])
    with pytest.raises(ValueError, match="Visium HD") as error:
        graphs.hexagonal(table.array_row, table.array_col)
    remedy = re.search(r"use (graphs.*?1\))", str(error.value))[1]
    assert eval(remedy, {"graphs": graphs, "table": table}) == graphs.lattice((4, 5))


def test_swapped_rows_and_columns_are_refused():
    table = pd.DataFrame({"array_row": [0, 0, 1], "array_col": [0, 2, 1]})
    with pytest.raises(ValueError, match="swapped"):
        graphs.hexagonal(table.array_col, table.array_row)
    assert graphs.hexagonal(table.array_row, table.array_col).n_edges == 3
