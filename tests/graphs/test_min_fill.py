import itertools

import networkx as nx
import pytest

from pymc_hidden_ising.graphs.min_fill import min_fill_order


def plain_min_fill(graph):
    def score(node):
        pairs = itertools.combinations(graph[node], 2)
        return sum(not graph.has_edge(*pair) for pair in pairs), graph.degree[node], node

    scores = {node: score(node) for node in graph}
    while scores:
        node = min(scores.values())[-1]
        around = list(graph[node])
        graph.add_edges_from(itertools.combinations(around, 2))
        graph.remove_node(node)
        del scores[node]
        scores |= {other: score(other) for other in around}
        yield node


@pytest.mark.parametrize("graph", [nx.grid_2d_graph(8, 30), nx.gnm_random_graph(80, 160, seed=0)])
def test_the_compiled_order_is_the_plain_one(graph):
    graph = nx.convert_node_labels_to_integers(graph)
    matrix = nx.to_scipy_sparse_array(graph, range(len(graph)))
    order = min_fill_order(matrix.indptr, matrix.indices, 25)
    assert order.tolist() == list(plain_min_fill(graph))
