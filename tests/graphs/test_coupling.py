import io
import pickle
import re

import libpysal
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import pymc_hidden_ising as pmhi
from pymc_hidden_ising import Coupling
from tests.cases import signed_graph

MATRIX = np.array([[0, 2, 0, 0], [2, 0, -1, 0], [0, -1, 0, 0], [0, 0, 0, 0.0]])
IDS = ["a", "b", "c", "island"]
EDGES = [("a", "b", 2), ("c", "b", -1)]


@pytest.mark.parametrize(
    "build",
    [
        lambda: Coupling(MATRIX.tolist(), nodes=IDS),
        lambda: Coupling(np.asfortranarray(MATRIX).astype(np.float32), nodes=np.array(IDS)),
        lambda: Coupling(sparse.coo_matrix(MATRIX.astype(int)), nodes=pd.Series(IDS)),
        lambda: Coupling(pd.DataFrame(MATRIX, IDS, IDS)[IDS[::-1]]),
        lambda: Coupling(pd.DataFrame(MATRIX, columns=IDS)),
        lambda: Coupling(pd.DataFrame(MATRIX, IDS, IDS).iloc[::-1], nodes=IDS),
        lambda: Coupling.from_edgelist(EDGES, nodes=IDS),
        lambda: Coupling.from_edgelist([*EDGES, ("b", "a", 2), ("island", "island", 0)], nodes=IDS),
        lambda: Coupling.from_edgelist(pd.DataFrame(EDGES), nodes=IDS),
        lambda: Coupling.from_edgelist(
            pd.read_csv(io.StringIO("Weight,from,to,\n2,a,b,\n,,,\n-1,c,b,")), nodes=IDS
        ),
        lambda: Coupling.from_networkx(nx.from_pandas_adjacency(pd.DataFrame(MATRIX, IDS, IDS))),
        lambda: Coupling.from_networkx(
            nx.DiGraph(nx.Graph([(a, b, {"weight": w}) for a, b, w in EDGES])), nodelist=IDS
        ),
    ],
)
def test_every_input_form_gives_the_same_coupling(build):
    coupling = build()
    np.testing.assert_array_equal(coupling.to_scipy().toarray(), MATRIX)
    assert coupling.nodes.tolist() == IDS
    assert coupling == Coupling(MATRIX, nodes=IDS)
    assert hash(coupling) == hash(Coupling(MATRIX, nodes=IDS))


@pytest.mark.parametrize("kind", ["W", "Graph"])
def test_libpysal_keeps_ids_order_and_islands(kind):
    neighbours = {"z": ["b"], "b": ["z", "a"], "lone": [], "a": ["b"]}
    if kind == "W":
        weights = libpysal.weights.W(neighbours, id_order=list(neighbours), silence_warnings=True)
    else:
        weights = libpysal.graph.Graph.from_dicts(neighbours)
    expected = Coupling.from_edgelist([("z", "b"), ("a", "b")], nodes=list(neighbours))
    assert Coupling.from_libpysal(weights) == expected


def test_row_standardised_libpysal_weights_are_refused():
    weights = libpysal.weights.lat2W(3, 3)
    weights.transform = "r"
    with pytest.raises(ValueError, match="row-standardised"):
        Coupling.from_libpysal(weights)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Coupling([[0, 1], [2, 0]]), "not symmetric"),
        (lambda: Coupling([[0, np.nan], [np.nan, 0]]), "finite"),
        (lambda: Coupling(np.ones((2, 3))), "square"),
        (lambda: Coupling(np.ones((2, 2))), "self-loops"),
        (lambda: Coupling([["", "x"], ["x", ""]]), "real numbers"),
        (lambda: Coupling(MATRIX, nodes="abcd"), "must list"),
        (lambda: Coupling(MATRIX, nodes=[1, 2]), "2 ids"),
        (lambda: Coupling(MATRIX, nodes=[1, 2, 2, 3]), "repeats"),
        (lambda: Coupling(MATRIX, nodes=[1, "1", 2, 3]), "only in type"),
        (lambda: Coupling(pd.DataFrame(MATRIX, IDS, list("wxyz"))), "same ids.*to_numpy"),
        (lambda: Coupling(nx.path_graph(3)), "from_networkx"),
        (lambda: Coupling.from_edgelist([("0", "1")], nodes=range(2)), "only in type"),
        (lambda: Coupling.from_edgelist([(0, 5)], nodes=range(2)), "Unknown ids.*5"),
        (lambda: Coupling.from_edgelist([(0, 0)], nodes=range(2)), "self-loops"),
        (lambda: Coupling.from_edgelist([(0, 1, 1), (1, 0, 2)], nodes=range(2)), "conflicting"),
        (lambda: Coupling.from_edgelist([(0, 1, np.inf)], nodes=range(2)), "finite"),
        (lambda: Coupling.from_edgelist([(0, 1, 1), (1, 2)], nodes=range(3)), "missing"),
        (
            lambda: Coupling.from_edgelist(pd.DataFrame([(1, 2)]).reset_index(), nodes=range(3)),
            "row numbers",
        ),
        (lambda: Coupling.from_networkx(nx.Graph([(0, 2), (2, 1)])), "nodelist"),
        (lambda: Coupling.from_networkx(nx.parse_edgelist(["0 17", "0 1"])), "nodelist"),
        (lambda: Coupling.from_networkx(nx.DiGraph([(0, 1)])), "not symmetric"),
        (lambda: Coupling.from_networkx(nx.path_graph(3), nodelist=[0, 1]), "Unknown ids"),
        (lambda: Coupling(MATRIX).reindex([0, 1, 2]), "leaves out 3"),
        (lambda: Coupling(MATRIX).normalized("sum"), "'mean', 'max'"),
        (lambda: pmhi.graphs.curie_weiss(10**6).to_scipy(), "limit"),
    ],
)
def test_bad_graphs_get_an_error_that_names_the_cause(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_a_graph_without_edges_is_pointed_out():
    with pytest.warns(pmhi.ReliabilityWarning, match="no edges"):
        assert Coupling.from_edgelist([], nodes=range(3)).n_edges == 0


def test_a_coupling_shares_no_memory_with_its_input_or_output():
    matrix = sparse.csr_array(MATRIX)
    coupling = Coupling(matrix)
    matrix.data[:] = 7
    coupling.to_scipy().data[:] = 7
    np.testing.assert_array_equal(coupling.to_scipy().toarray(), MATRIX)


def test_an_equal_weight_complete_graph_is_recognised():
    assert Coupling((1 - np.eye(5)) / 5) == pmhi.graphs.curie_weiss(5)
    assert Coupling.from_networkx(nx.complete_graph(5)).complete_weight == 1


def test_normalized_sets_the_mean_or_largest_row_sum_to_one():
    star = Coupling.from_networkx(nx.star_graph(4))
    assert star.normalized().to_scipy().sum(axis=1).mean() == pytest.approx(1)
    assert star.normalized("max").to_scipy().sum(axis=1).max() == pytest.approx(1)
    assert repr(star) == "Coupling(5 nodes, 4 edges, mean row sum 1.6)"


@given(st.permutations([(0, 1), "b", 3, 4.5, frozenset([2]), None.__class__]), st.integers(0, 99))
def test_ids_of_any_hashable_type_survive_round_trips(ids, seed):
    coupling = Coupling(signed_graph(6, seed).to_scipy(), nodes=ids)
    assert coupling.nodes.tolist() == ids
    assert pickle.loads(pickle.dumps(coupling)) == coupling
    assert Coupling.from_networkx(coupling.to_networkx()) == coupling
    reversed_ = coupling.reindex(ids[::-1])
    assert (reversed_.to_scipy().toarray() == coupling.to_scipy().toarray()[::-1, ::-1]).all()


@pytest.mark.parametrize("ids", [[0, 1, 2, 3], [7, 3, 9, 1], ["01", "02", "10", "04"], IDS])
@pytest.mark.parametrize("padding", ["", ","])
def test_a_matrix_survives_a_csv_file(ids, padding):
    text = pd.DataFrame(MATRIX, ids, ids).iloc[:, ::-1].to_csv(lineterminator=padding + "\n")
    table = pd.read_csv(io.StringIO(text + ",,,,\n" * len(padding)), index_col=0)
    np.testing.assert_array_equal(Coupling(table).to_scipy().toarray(), MATRIX)
    assert Coupling(table, nodes=ids[::-1]) == Coupling(MATRIX, nodes=ids).reindex(ids[::-1])


def test_the_remedies_for_a_misread_matrix_file_work():
    labelled = pd.DataFrame(MATRIX, IDS, IDS).to_csv()
    bare = pd.DataFrame(MATRIX).to_csv(header=False, index=False)
    for text, name, value in [(labelled, "index_col", 0), (bare, "header", None)]:
        with pytest.raises(ValueError, match=f"{name}={value}"):
            Coupling(pd.read_csv(io.StringIO(text)))
        table = pd.read_csv(io.StringIO(text), **{name: value})
        assert Coupling(table).digest == Coupling(MATRIX).digest
    table = pd.DataFrame(MATRIX, IDS, ["V1", "V2", "V3", "V4"])
    assert Coupling(table.to_numpy(), nodes=table.index) == Coupling(MATRIX, nodes=IDS)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "given",
    [
        np.triu(MATRIX),
        np.tril(MATRIX),
        MATRIX * (np.arange(4) < 2)[:, None],
        1.5 * np.triu(MATRIX) + 0.5 * np.tril(MATRIX),
    ],
)
def test_the_formula_for_an_asymmetric_matrix_keeps_its_weights(given, form):
    with pytest.raises(ValueError, match="not symmetric") as error:
        Coupling(form(given))
    formula = re.search(r"(?:with|such as) (.*?) for an? ", str(error.value))[1]
    assert Coupling(eval(formula, {"A": form(given)})) == Coupling(MATRIX)


def test_the_remedies_for_directed_and_standardised_graphs_work():
    graph = nx.DiGraph([(0, 1, {"weight": 3})])
    with pytest.raises(ValueError, match=r"graph\.to_undirected\(\)"):
        Coupling.from_networkx(graph)
    assert Coupling.from_networkx(graph.to_undirected()).complete_weight == 3
    weights = libpysal.weights.lat2W(3, 3)
    weights.transform = "r"
    weights.transform = "b"
    assert Coupling.from_libpysal(weights) == pmhi.graphs.lattice((3, 3))
