import itertools

import networkx as nx
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from pymc_hidden_ising import Coupling, ReliabilityWarning, graphs
from tests.reference import Z


@pytest.mark.parametrize("shape", [(5,), (1, 4), (2, 2), (3, 4), (3, 2, 4)])
@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("masked", [False, True])
def test_lattice_joins_cells_at_distance_one(shape, diagonal, periodic, masked, rng):
    mask = rng.random(shape) < 0.8 if masked else np.ones(shape, bool)
    gaps = abs(np.argwhere(mask)[:, None] - np.argwhere(mask))
    gaps = np.minimum(gaps, shape - gaps) if periodic else gaps
    expected = (gaps.max(axis=-1) if diagonal else gaps.sum(axis=-1)) == 1
    built = graphs.lattice(
        shape, mask=mask if masked else None, diagonal=diagonal, periodic=periodic
    )
    np.testing.assert_array_equal(built.to_scipy().toarray(), expected)
    np.testing.assert_array_equal(built.nodes, np.flatnonzero(mask))


def test_fixed_families_have_the_weights_of_their_definitions():
    np.testing.assert_array_equal(graphs.curie_weiss(4).to_scipy().toarray(), (1 - np.eye(4)) / 4)
    assert nx.utils.edges_equal(graphs.chain(4).to_networkx().edges, [(0, 1), (1, 2), (2, 3)])
    assert nx.utils.edges_equal(graphs.pairs(4).to_networkx().edges, [(0, 1), (2, 3)])


@pytest.mark.parametrize(
    "build",
    [
        lambda seed: graphs.erdos_renyi(60, 0.3, random_seed=seed),
        lambda seed: graphs.random_regular(60, 7, random_seed=seed),
        lambda seed: graphs.random_regular(60, 55, random_seed=seed),
        lambda seed: graphs.stochastic_block([20, 40], [[0.5, 0.1], [0.1, 0.3]], random_seed=seed),
    ],
)
def test_random_families_are_seeded_and_have_mean_row_sum_one(build):
    assert build(1) == build(1) != build(2)
    assert build(1).to_scipy().sum() == pytest.approx(60)


def test_blocks_have_their_edge_probabilities():
    chances, sizes = np.array([[0.5, 0.1, 0], [0.1, 0.3, 0.7], [0, 0.7, 1]]), [60, 90, 50]
    edges = graphs.stochastic_block(sizes, chances, random_seed=0).to_scipy().toarray() > 0
    block = np.repeat(range(3), sizes)
    for a, b in np.ndindex(3, 3):
        pairs = edges[np.triu(np.outer(block == min(a, b), block == max(a, b)), 1)]
        p = chances[a, b]
        assert abs(pairs.mean() - p) <= Z * np.sqrt(p * (1 - p) / len(pairs))


def test_nearest_neighbors_is_the_symmetrised_brute_force_graph(rng):
    points = rng.normal(size=(30, 2))
    ranks = cdist(points, points).argsort(axis=1).argsort(axis=1)
    near = (ranks > 0) & (ranks <= 3)
    np.testing.assert_array_equal(
        graphs.nearest_neighbors(points, 3).to_scipy().toarray(), near | near.T
    )
    with pytest.warns(ReliabilityWarning, match="groups="):
        assert graphs.nearest_neighbors(np.zeros((9, 2)), 2).to_scipy().sum(axis=1).min() >= 2


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: graphs.lattice((10**5, 10**5)), "limit"),
        (lambda: graphs.erdos_renyi(10**6, 0.5), "limit"),
        (lambda: graphs.erdos_renyi(10, 1.5), "between 0 and 1"),
        (lambda: graphs.lattice((2, 2), mask=np.ones((3, 3))), "shape"),
        (lambda: graphs.lattice((2, 2), mask=[[1, -1], [2, 0]]), "boolean"),
        (lambda: graphs.curie_weiss(0), "at least 1"),
        (lambda: graphs.chain(2.5), "integer"),
        (lambda: graphs.pairs(3), "even"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_a_lattice_by_axis_splits_its_edges(rng):
    mask = rng.random((4, 5, 3)) < 0.8
    parts, cells = graphs.lattice(mask.shape, mask=mask, by_axis=True), np.argwhere(mask)
    for step, part in zip(np.eye(3), parts, strict=True):
        np.testing.assert_array_equal(
            part.to_scipy().toarray(), (abs(cells[:, None] - cells) == step).all(axis=-1)
        )
        assert part.grid_shape == mask.shape


def test_many_short_axes_need_no_padding():
    assert graphs.lattice((2,) * 16).n_edges == 16 * 2**15
    assert graphs.lattice((1,) * 30 + (5,), diagonal=True).n_edges == 4


def test_a_product_is_the_cartesian_one_in_a_major_order():
    years, areas = (
        graphs.chain([1990, 2000, 2010]),
        Coupling.from_edgelist([("a", "b", 2.0)], nodes=list("abc")),
    )
    time, space = graphs.product(years, areas)
    assert (
        time.nodes.tolist() == space.nodes.tolist() == list(itertools.product(years.nodes, "abc"))
    )
    np.testing.assert_array_equal(
        time.to_scipy().toarray(), np.kron(years.to_scipy().toarray(), np.eye(3))
    )
    np.testing.assert_array_equal(
        space.to_scipy().toarray(), np.kron(np.eye(3), areas.to_scipy().toarray())
    )


def test_reweighted_keeps_the_ids_and_the_grid_and_drops_zeros():
    lattice, values = (
        graphs.lattice((2, 3), mask=[[1, 1, 0], [1, 1, 1]]),
        np.array([0, 1, 0, 3, 7.0]),
    )
    found = lattice.reweighted(lambda i, j: abs(values[i] - values[j]))
    expected = lattice.to_scipy().toarray() * abs(values[:, None] - values)
    np.testing.assert_array_equal(found.to_scipy().toarray(), expected)
    assert (found.n_edges, found.grid_shape, found.nodes.tolist()) == (4, (2, 3), [0, 1, 3, 4, 5])
    with pytest.raises(ValueError, match="one weight for each"):
        lattice.reweighted(lambda i, j: np.ones((len(i), 3)))
