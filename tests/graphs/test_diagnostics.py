import networkx as nx
import numpy as np
import pytest

from pymc_hidden_ising import Coupling, graphs


def test_quantities_match_their_definitions():
    coupling = graphs.erdos_renyi(300, 0.3, random_seed=0)
    matrix, found = coupling.to_scipy().toarray(), coupling.normalized("max").diagnose()
    second, first = np.linalg.eigvalsh(matrix)[-2:]
    assert found.alpha == pytest.approx((matrix**2).sum(axis=1).max())
    assert found.irregularity == pytest.approx(((matrix.sum(axis=1) - 1) ** 2).sum() / 300**0.5)
    assert found.eigenvalue_ratio == pytest.approx(second / first, abs=1e-3)


def test_components_islands_and_width_are_reported():
    found = Coupling.from_edgelist(map(tuple, ["ab", "bc", "ca"]), nodes=list("abcde")).diagnose()
    assert (found.n_components, found.islands.tolist(), found.width) == (3, ["d", "e"], 2)


@pytest.mark.parametrize(
    ("shape", "width"), [((50,), 1), ((20, 20), 20), ((12, 100), 12), ((70, 70), 70)]
)
def test_lattices_get_their_treewidth(shape, width):
    assert graphs.lattice(shape).diagnose().width == width


def test_a_large_shuffled_graph_of_low_treewidth_is_found_to_be_narrow(rng):
    graph = nx.random_labeled_tree(10_000, seed=0)
    graph.add_edges_from([tuple(graph[v]) for v in graph if graph.degree[v] == 2][::2])
    assert Coupling.from_networkx(graph, nodelist=rng.permutation(10_000)).diagnose().width <= 3


@pytest.mark.parametrize(
    "build",
    [
        lambda: graphs.curie_weiss(100),
        lambda: graphs.erdos_renyi(500, 0.3, random_seed=0),
        lambda: graphs.random_regular(1000, 100, random_seed=0),
        lambda: graphs.stochastic_block([300, 300], [[0.4, 0.2], [0.2, 0.4]], random_seed=0),
    ],
)
def test_dense_regular_connected_graphs_pass(build):
    assert build().diagnose().mean_field_valid
    assert "all valid" in str(build().diagnose())


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: graphs.lattice((30, 30)), "too sparse"),
        (lambda: Coupling.from_networkx(nx.star_graph(300)), "row sums vary"),
        (lambda: Coupling.from_networkx(nx.barabasi_albert_graph(600, 80, 0)), "row sums vary"),
        (
            lambda: graphs.stochastic_block([300, 300], [[0.6, 0.01], [0.01, 0.6]], random_seed=0),
            "poorly connected",
        ),
        (lambda: Coupling(np.kron(np.eye(2), 1 - np.eye(200))), "poorly connected"),
        (lambda: Coupling(np.eye(9) - 1), "negative"),
    ],
)
def test_other_graphs_fail_with_their_reason(build, reason):
    found = build().diagnose()
    assert not found.mean_field_valid
    assert reason in found.verdict


def test_the_width_does_not_depend_on_an_equal_coupling_that_came_first():
    lattice = graphs.lattice((40, 12), diagonal=True).reindex(
        np.random.default_rng(0).permutation(480)
    )
    Coupling(lattice.to_scipy(), nodes=lattice.nodes).diagnose()
    assert lattice.diagnose().width == 13


@pytest.mark.parametrize("dtype", [float, object])
def test_a_lattice_that_is_reordered_by_ids_of_another_type_keeps_its_cells(dtype, rng):
    order = rng.permutation(25)
    lattice = graphs.lattice((5, 5)).reindex(order.astype(dtype))
    assert lattice.nodes.tolist() == order.tolist()
    assert lattice.diagnose().width == 5
