"""Each move of many labels keeps their exact law, and does not once it is broken."""

import numpy as np
import pytest
from scipy.special import softmax

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.planning.blocks import Block, Flip
from pymc_hidden_ising.planning.prepared import PreparedGraph
from pymc_hidden_ising.samplers import annealing
from tests.cases import SMALL_GRAPHS, SMALL_LISTS
from tests.reference import Z, assert_follows, enumerate_labels

CASES = {name: [SMALL_GRAPHS[name]] for name in ("signed", "eight_neighbours", "curie_weiss")}
CASES |= {name: SMALL_LISTS[name] for name in ("cancelling", "complete_and_sparse")}
NODES, COUNT = np.array([0, 1, 3, 4]), 4000


def laws_of(name, rng, beta=0.9):
    """The graph, with a third of its edges taken for faint so that bonds matter; and its law."""
    couplings, field = CASES[name], rng.normal(0, 0.6, (6, 3))
    graph, betas = PreparedGraph(tuple(couplings), 3), np.full(len(couplings), beta)
    rows, columns = graph.sweeper.matrix.tocoo().coords
    graph.sweeper.is_faint = (rows + columns) % 3 == 0
    return graph, graph.target(betas, field.T), enumerate_labels(couplings, betas, field, 3)


def exact_draws(exact, rng, count=COUNT):
    return rng.choice(exact.states, count, p=exact.probabilities).astype(np.int8)


def moved_draws(move, target, exact, rng):
    before = exact_draws(exact, rng)
    after = before.copy()
    for labels in after:
        move(labels, target, rng)
    assert (after != before).any(axis=1).mean() > 0.1
    return after


@pytest.mark.parametrize("name", CASES)
def test_a_block_keeps_the_law_and_gives_its_marginals(name, rng):
    graph, target, exact = laws_of(name, rng)
    assert_follows(moved_draws(block := Block(graph, NODES), target, exact, rng), exact)
    found = [block.marginals(z, target, rng) for z in exact_draws(exact, rng, 1000)]
    error = np.std(found, axis=0) / 1000**0.5
    assert (abs(np.mean(found, axis=0) - exact.marginals[NODES].T) < Z * error).all()


@pytest.mark.parametrize("name", ["signed", "complete_and_sparse"])
def test_a_flip_keeps_the_law(name, rng):
    graph, target, exact = laws_of(name, rng)
    assert_follows(moved_draws(Flip(Block(graph, NODES), [0, 2]), target, exact, rng), exact)


@pytest.mark.parametrize("fault", ["bonds", "heat"])
def test_a_broken_move_is_caught(fault, rng, monkeypatch):
    graph, target, exact = laws_of("eight_neighbours", rng)
    move, anneal = Block(graph, NODES), annealing.anneal
    if fault == "bonds":
        monkeypatch.setattr(Block, "_bond_rates", lambda self, *_: np.zeros(len(self._faint[0])))
    else:
        move = Flip(move, [0, 2])
        monkeypatch.setattr(annealing, "anneal", lambda *arguments: 0 * anneal(*arguments))
    after = moved_draws(move, target, exact, rng)
    with pytest.raises(AssertionError):
        assert_follows(after, exact)


@pytest.mark.parametrize("name", ["signed", "complete_and_sparse"])
def test_carrying_labels_to_another_law_estimates_the_ratio_of_the_normalisers(name, rng):
    graph, start, exact = laws_of(name, rng, 0.9)
    end = graph.target(0.7 * start.strengths, start.potentials + rng.normal(0, 0.3, (3, 6)))
    block, ratios = Block(graph, NODES), []
    for labels in exact_draws(exact, rng, 2000):
        first = start.log_weight(labels)
        ratios.append(block.carry(labels, start, end, rng) + end.log_weight(labels) - first)
    states = exact.states.astype(np.int8)
    totals = [sum(np.exp(law.log_weight(z)) for z in states) for law in (start, end)]
    ratios = np.exp(ratios)
    assert ratios.mean() == pytest.approx(totals[1] / totals[0], abs=Z * ratios.std() / 2000**0.5)


def test_copies_of_nodes_are_conditioned_apart(rng):
    coupling, field = pmhi.graphs.chain(5), rng.normal(size=(5, 2))
    graph, labels = PreparedGraph((coupling,), 2), np.array([0, 1, 1, 0, 1], np.int8)
    block = Block(graph, np.array([1, 2, 2, 3]), np.array([0, 0, 1, 1]))
    found, exact = block.marginals(labels, graph.target(1.0, field.T), rng), []
    for nodes in ([1, 2], [2, 3]):
        law, rest = enumerate_labels(coupling, 1.0, field, 2), np.setdiff1d(range(5), nodes)
        fits = (law.states[:, rest] == labels[rest]).all(axis=1)
        exact.append(softmax(np.log(law.probabilities[fits])) @ law.states[fits][:, nodes])
    np.testing.assert_allclose(found[1], np.concatenate(exact))
