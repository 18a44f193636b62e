import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.planning.label_draws import best_labels
from pymc_hidden_ising.planning.prepared import prepare
from pymc_hidden_ising.solvers.best_labelling import Cuts
from tests.cases import signed_graph, target_of
from tests.reference import enumerate_labels


@given(seed=st.integers(0, 10**6), strength=st.sampled_from([0.1, 0.5, 1, 3]))
def test_the_cut_matches_networkx_on_random_weighted_graphs(seed, strength):
    rng = np.random.default_rng(seed)
    coupling = pmhi.graphs.nearest_neighbors(rng.random((80, 2)), 3).reweighted(
        lambda i, j: rng.integers(1, 9, len(i)) / 8
    )
    gains, flow = rng.integers(-16, 17, 80) / 8, nx.DiGraph()
    for a, b, weight in coupling.to_networkx().to_directed().edges(data="weight"):
        flow.add_edge(a, b, capacity=round(80 * strength * weight))
    for node, gain in enumerate(gains):
        flow.add_edge(
            *(("source", node) if gain > 0 else (node, "sink")), capacity=round(80 * abs(gain))
        )
    target = target_of(coupling, strength, np.stack([np.zeros(80), gains]))
    best = gains[gains > 0].sum() - nx.maximum_flow_value(flow, "source", "sink") / 80
    assert target.log_weight(Cuts(target).best(np.zeros(80, np.int8))) == pytest.approx(best)


@given(seed=st.integers(0, 10**6), pull=st.sampled_from([0.3, 1.5, 4]))
def test_a_complete_graph_beside_a_sparse_one_is_cut_exactly(seed, pull):
    couplings, field = (
        [pmhi.graphs.curie_weiss(10), pmhi.graphs.chain(10)],
        np.random.default_rng(seed).normal(size=(10, 2)),
    )
    exact = enumerate_labels(couplings, [pull, 0.3], field, 2)
    found = Cuts(target_of(couplings, [pull, 0.3], field.T)).best(np.zeros(10, np.int8))
    np.testing.assert_array_equal(found, exact.states[exact.probabilities.argmax()])


@pytest.mark.parametrize("coupling", [pmhi.graphs.lattice((3, 4)), signed_graph(12, 0, 0.3)])
def test_expansions_reach_a_local_optimum(coupling, rng):
    target = target_of(coupling, 0.8, rng.normal(size=(4, 12)))
    found = Cuts(target).best(np.zeros(12, np.int8))
    subsets = (
        enumerate_labels(coupling, 0).states > 0
        if target.sweeper.is_attracting
        else np.eye(12, dtype=bool)
    )
    moves = [
        np.where(subset, state, found).astype(np.int8) for subset in subsets for state in range(4)
    ]
    assert max(map(target.log_weight, moves)) <= target.log_weight(found) + 1e-9


def test_only_a_proved_optimum_is_called_exact(rng):
    wide = pmhi.graphs.lattice((30, 30))
    for n_states, expected in ((2, True), (3, False)):
        graph = prepare(wide, n_states)
        target = graph.target(1.0, rng.normal(size=(n_states, 900)))
        assert best_labels(graph, target, np.zeros(900, np.int8))[1] is expected
