import io

import libpysal
import networkx as nx
import pandas as pd
import pymc as pm
import pytest

from pymc_hidden_ising import Coupling

NODES = range(1, 6)
PLAIN = Coupling.from_edgelist([(2, 5), (3, 5), (4, 1)], nodes=NODES)
WEIGHTED = Coupling.from_edgelist([(2, 5, 7), (3, 5, 8), (4, 1, 9)], nodes=NODES)


def read(text, **options):
    return Coupling.from_edgelist(pd.read_csv(io.StringIO(text)), nodes=NODES, **options)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("p,q\n2,5\n3,5\n4,1", {}, PLAIN),
        ("p,q, Weight\n2,5,7\n3,5,8\n4,1,9", {}, WEIGHTED),
        ("p,km,q\n2,7,5\n3,8,5\n4,9,1", {"weight": "km"}, WEIGHTED),
        ("id,p,q,km\n1,2,5,7\n2,3,5,8\n3,4,1,9", {"source": "p", "target": "q"}, PLAIN),
        ("id,From,To,weight\n1,2,5,7\n2,3,5,8\n3,4,1,9", {}, WEIGHTED),
        (",p,q\n0,2,5\n1,3,5\n4,4,1", {}, PLAIN),
        (",p,q,weight,\n0,2,5,7,\n1,3,5,8,\n2,4,1,9,", {}, WEIGHTED),
        (",0,1,2\n0,2,5,7\n1,3,5,8\n2,4,1,9", {}, WEIGHTED),
        ("p,q, \n2,5,\n3,5,\n4,1,", {}, PLAIN),
        ("1,2\n2,5\n3,5\n4,1", {"source": "1", "target": "2"}, PLAIN),
    ],
)
def test_columns_take_only_the_roles_that_they_are_given(text, options, expected):
    assert read(text, **options) == expected


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("source,target,year\n2,5,2020", {}, "'source', 'target', 'year'"),
        ("edge_id,p,q\n1,2,5", {}, "'edge_id', 'p', 'q'"),
        ("2,5\n3,5\n4,1", {}, "header=None"),
        ("2,5,0.5\n3,5,1", {}, "header=None"),
        ("p;q\n2;5", {}, "separator"),
        ("p,q\n2,5", {"source": "p"}, "both source= and target="),
        ("p,q\n2,5", {"weight": "km"}, "columns 'p', 'q'"),
    ],
)
def test_an_ambiguous_table_gets_an_error_that_names_its_columns(text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


def test_a_first_edge_between_named_nodes_is_not_lost_to_the_header():
    with pytest.raises(ValueError, match="header=None"):
        Coupling.from_edgelist(pd.read_csv(io.StringIO("x,y\ny,z")), nodes=list("xyz"))


def test_parallel_edges_add_up():
    graph = nx.MultiGraph([(0, 1), (1, 0), (1, 2, {"weight": 2}), (2, 1, {"weight": 0.5})])
    for form in (graph, graph.to_directed()):
        assert Coupling.from_networkx(form) == Coupling.from_edgelist(
            [(0, 1, 2), (1, 2, 2.5)], nodes=range(3)
        )
    assert Coupling.from_networkx(graph, weight=None).to_scipy()[1, 2] == 2


def test_numbered_ids_that_libpysal_reordered_need_their_order():
    graph = libpysal.graph.Graph.build_block_contiguity(pd.Series([1, 2, 1, 2]))
    with pytest.raises(ValueError, match=r"out of order.*nodes=table\.index"):
        Coupling.from_libpysal(graph)
    expected = Coupling.from_edgelist([(0, 2), (1, 3)], nodes=range(4))
    assert Coupling.from_libpysal(graph, nodes=range(4)) == expected


def test_the_remedy_for_an_asymmetric_graph_works():
    graph = libpysal.graph.Graph.from_dicts({0: [1], 1: [2], 2: [1]})
    with pytest.raises(ValueError, match=r"graph\.to_W\(\)\.symmetrize\(\)"):
        Coupling.from_libpysal(graph)
    assert Coupling.from_libpysal(graph.to_W().symmetrize()).n_edges == 2


def test_random_weights_point_to_several_couplings():
    weight = pm.HalfNormal.dist()
    for build in (
        lambda: Coupling(weight * PLAIN.to_scipy().toarray()),
        lambda: Coupling([[0, weight], [weight, 0]]),
        lambda: Coupling.from_edgelist([(0, 1, weight)], nodes=range(2)),
        lambda: PLAIN.reweighted(lambda i, j: weight * i),
    ):
        with pytest.raises(TypeError, match="list of couplings"):
            build()


def test_align_puts_a_table_in_node_order_and_names_any_mismatch():
    table = pd.DataFrame({"id": [3, 1, 2, 5, 4], "value": [30, 10, 20, 50, 40]})
    for aligned in (PLAIN.align(table, on="id"), PLAIN.align(table.set_index("id"))):
        assert (aligned.index.tolist(), aligned["value"].tolist()) == (
            [1, 2, 3, 4, 5],
            [10, 20, 30, 40, 50],
        )
    assert table["id"].tolist() == [3, 1, 2, 5, 4]
    for bad, message in [
        (table[1:], "no row for the nodes 3"),
        (table.assign(id=[3, 1, 2, 5, 9]), "Unknown ids.*9"),
        (table.assign(id=[3, 1, 2, 5, 5]), "repeats the ids 5"),
        (table.astype(str), "only in type"),
        (table.drop(columns="id"), "among the table's columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            PLAIN.align(bad, on="id")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2,5,\n3,5,\n4,1,", PLAIN),
        ("2,5,7,\n3,5,8,\n4,1,9,", WEIGHTED),
        (",2,5,7\n,3,5,8\n,4,1,9", WEIGHTED),
    ],
)
def test_a_file_without_a_header_may_have_empty_columns(text, expected):
    with pytest.raises(ValueError, match="header=None"):
        read(text)
    table = pd.read_csv(io.StringIO(text), header=None)
    assert Coupling.from_edgelist(table, nodes=NODES) == expected


def test_an_empty_weight_column_is_named_and_can_be_dropped():
    table = pd.read_csv(io.StringIO("p,q,weight\n2,5,\n3,5,\n4,1,"))
    with pytest.raises(ValueError, match=r"'weight' of edges is missing in every row.*drop"):
        Coupling.from_edgelist(table, nodes=NODES)
    assert Coupling.from_edgelist(table.drop(columns="weight"), nodes=NODES) == PLAIN
