"""Every solver and every sampler against one enumeration, with one coupling and with three."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.planning.label_draws import best_labels
from pymc_hidden_ising.planning.prepared import prepare
from pymc_hidden_ising.samplers.annealing import anneal
from pymc_hidden_ising.samplers.equilibrium import draw_by_sweeps
from tests.cases import SMALL_GRAPHS, SMALL_LISTS, signed_graph, target_of
from tests.reference import assert_chain_mean, assert_follows, enumerate_labels

GRAPHS = SMALL_GRAPHS | SMALL_LISTS
each_graph = pytest.mark.parametrize("coupling", GRAPHS.values(), ids=list(GRAPHS))


def size_and_beta(coupling, beta):
    """The number of nodes; and for three couplings, three betas, of which two cancel."""
    if isinstance(coupling, list):
        return len(coupling[0]), beta * np.array([0.5, 0.8, 0.5])
    return len(coupling), beta


def assert_matches(found, exact):
    assert found.log_z == pytest.approx(exact.log_z, rel=1e-11, abs=1e-11)
    assert found.mean_energy == pytest.approx(exact.mean_energy, rel=1e-8, abs=1e-9)
    np.testing.assert_allclose(found.marginals, exact.marginals, atol=1e-10)


def random_field(rng, n, n_states, scale=0.7):
    return scale * rng.normal(size=n if n_states is None else (n, n_states))


@each_graph
@pytest.mark.parametrize("n_states", [None, 2, 3])
@pytest.mark.parametrize("beta", [0, 0.6, 3, 1000])
def test_exact_solvers_match_enumeration(coupling, n_states, beta, rng):
    n, beta = size_and_beta(coupling, beta)
    field = random_field(rng, n, n_states)
    if n_states:
        field[0, 0] = field[3, 1] = -np.inf
    found = pmhi.log_partition(coupling, beta, field, n_states=n_states)
    exact = enumerate_labels(coupling, beta, field, n_states)
    assert_matches(found, exact)
    draws = found.draw(20_000, random_seed=rng)
    assert_follows(draws if n_states else draws > 0, exact)


@given(
    n=st.integers(2, 12),
    seed=st.integers(0, 10**6),
    density=st.floats(0.1, 1),
    beta=st.sampled_from([1e-9, 0.3, 2, 20, 60, 400]),
    scale=st.sampled_from([0, 1, 30, 500]),
    n_states=st.sampled_from([None, 3, 7, 21]),
)
def test_elimination_is_exact_on_random_graphs(n, seed, density, beta, scale, n_states):
    n = min(n, {None: 12, 3: 8, 7: 5, 21: 3}[n_states])
    coupling = signed_graph(n, seed, density)
    field = random_field(np.random.default_rng(seed), n, n_states, scale)
    found = pmhi.log_partition(coupling, beta, field, n_states=n_states)
    assert_matches(found, enumerate_labels(coupling, beta, field, n_states))


@given(
    n=st.integers(1, 11),
    seed=st.integers(0, 10**6),
    beta=st.sampled_from([0, 1e-12, 0.5, 1, 2.5, 30, 1000]),
    scale=st.sampled_from([0, 0.1, 2, 30, 500]),
)
def test_quadrature_is_exact_for_random_fields(n, seed, beta, scale):
    coupling, field = (
        pmhi.graphs.curie_weiss(n),
        random_field(np.random.default_rng(seed), n, None, scale),
    )
    assert_matches(
        pmhi.log_partition(coupling, beta, field), enumerate_labels(coupling, beta, field)
    )


@pytest.mark.parametrize("name", ["chain", "pairs", "forest"])
@pytest.mark.parametrize("n_states", [None, 3])
@pytest.mark.parametrize("beta", [0.9, 4])
def test_bethe_is_exact_on_forests(name, n_states, beta, rng):
    (n, beta), coupling = size_and_beta(GRAPHS[name], beta), GRAPHS[name]
    field = random_field(rng, n, n_states)
    found = pmhi.log_partition(coupling, beta, field, n_states=n_states, solver="bethe")
    assert_matches(found, enumerate_labels(coupling, beta, field, n_states))


@pytest.mark.parametrize("name", ["curie_weiss", "all_complete"])
@pytest.mark.parametrize("beta", [0.6, 3])
def test_mean_field_is_the_best_lower_bound_of_its_kind(name, beta, rng):
    (n, betas), coupling = size_and_beta(GRAPHS[name], beta), GRAPHS[name]
    weights = np.array(
        [c.complete_weight for c in (coupling if name in SMALL_LISTS else [coupling])]
    )
    pull, field = np.sum(betas * weights), random_field(rng, n, None)

    def bound(y):
        return np.logaddexp(field + y, -field - y).sum() - y**2 / (2 * pull) - pull * n / 2

    sides = [(0, 2 * pull * n), (-2 * pull * n, 0)]
    y = max(
        (minimize_scalar(lambda y: -bound(y), bounds=s, options={"xatol": 1e-10}).x for s in sides),
        key=bound,
    )
    found, spins = (
        pmhi.log_partition(coupling, betas, field, solver="mean_field"),
        np.tanh(field + y),
    )
    assert found.log_z == pytest.approx(bound(y))
    assert found.log_z < enumerate_labels(coupling, betas, field).log_z
    np.testing.assert_allclose(found.marginals @ [-1, 1], spins, atol=1e-6)
    np.testing.assert_allclose(
        found.mean_energy, weights.squeeze() * (spins.sum() ** 2 - n) / 2, atol=1e-5
    )


KERNELS = {
    "sites": lambda target, labels, rng: target.sites(labels, rng),
    "clusters": lambda target, labels, rng: target.clusters(labels, rng),
    "reversed_sweep": lambda target, labels, rng: target.sweep(labels, rng, reverse=True),
}


@each_graph
@pytest.mark.parametrize("n_states", [2, 3, 4])
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("beta", [0.02, 1.0])
def test_each_kernel_leaves_the_exact_law_unchanged(coupling, n_states, kernel, beta, rng):
    n, beta = size_and_beta(coupling, beta)
    field = random_field(rng, n, n_states)
    field[0, 2:] = -np.inf
    exact, target = (
        enumerate_labels(coupling, beta, field, n_states),
        target_of(coupling, beta, field.T),
    )
    before = rng.choice(exact.states, 4000, p=exact.probabilities).astype(np.int8)
    after = before.copy()
    for labels in after:
        KERNELS[kernel](target, labels, rng)
    assert_follows(after, exact)
    assert (after != before).any(axis=1).mean() > 0.2


@each_graph
@pytest.mark.parametrize(("beta", "scale"), [(0.3, 0.2), (0.9, 3.0), (2.0, 0.2)])
def test_sweeps_converge_at_weak_and_strong_coupling_and_data(coupling, beta, scale, rng):
    n, beta = size_and_beta(coupling, beta)
    field = random_field(rng, n, 3, scale)
    labels, target, chain = np.zeros(n, np.int8), target_of(coupling, beta, field.T), []
    for _ in range(4000):
        target.sweep(labels, rng)
        chain.append(labels[:, None] == range(3))
    assert_chain_mean(chain[100:], enumerate_labels(coupling, beta, field, 3).marginals)


@each_graph
def test_conditionals_and_weights_match_enumeration(coupling, rng):
    n, beta = size_and_beta(coupling, 0.8)
    table, columns = random_field(rng, 2, 3).T, rng.integers(2, size=n, dtype=np.uint32)
    exact, target = (
        enumerate_labels(coupling, beta, table.T[columns], 3),
        prepare(coupling, 3).target(beta, table, columns),
    )
    states = exact.states.astype(np.int8)
    mean = sum(
        chance * target.conditionals(z)
        for chance, z in zip(exact.probabilities, states, strict=True)
    )
    np.testing.assert_allclose(mean.T, exact.marginals)
    assert np.ptp([target.log_weight(z) for z in states] - np.log(exact.probabilities)) < 1e-9


@each_graph
@pytest.mark.parametrize("reverse", [False, True])
def test_annealing_estimates_a_ratio_of_normalising_constants(coupling, reverse, rng):
    laws = [
        (size_and_beta(coupling, b)[1], random_field(rng, size_and_beta(coupling, b)[0], 2, 0.3))
        for b in (0.3, 0.6)
    ]
    start, end = (target_of(coupling, beta, field.T) for beta, field in laws)
    exact, ratios = enumerate_labels(coupling, *laws[0], 2), []
    for labels in rng.choice(exact.states, 1000, p=exact.probabilities).astype(np.int8):
        first = start.log_weight(labels)
        heat = anneal(labels, start, end, 3, 2, reverse, rng)
        ratios.append(np.exp(end.log_weight(labels) - first - heat))
    totals = [
        sum(np.exp(law.log_weight(z)) for z in exact.states.astype(np.int8)) for law in (start, end)
    ]
    assert_chain_mean(np.array(ratios) * totals[0] / totals[1], 1)


@each_graph
@pytest.mark.parametrize("n_states", [2, 3])
@pytest.mark.parametrize("beta", [0, 0.5, 2])
def test_the_best_labelling_matches_enumeration(coupling, n_states, beta, rng):
    n, beta = size_and_beta(coupling, beta)
    field = random_field(rng, n, n_states)
    field[2, 0] = -np.inf
    exact, graph = enumerate_labels(coupling, beta, field, n_states), prepare(coupling, n_states)
    found, is_exact = best_labels(graph, graph.target(beta, field.T), np.ones(n, np.int8))
    assert is_exact
    np.testing.assert_array_equal(found, exact.states[exact.probabilities.argmax()])


@pytest.mark.parametrize("name", ["eight_neighbours", "curie_weiss"])
def test_forward_draws_by_sweeps_follow_the_exact_law(name, rng):
    draws = draw_by_sweeps(target_of(SMALL_GRAPHS[name], 0.9, np.zeros((2, 6))), rng, 1500)
    assert_follows(draws, enumerate_labels(SMALL_GRAPHS[name], 0.45))


@pytest.mark.parametrize("coupling", SMALL_GRAPHS.values(), ids=list(SMALL_GRAPHS))
def test_two_state_potts_at_twice_beta_is_ising(coupling, rng):
    field = rng.normal(size=len(coupling))
    ising = pmhi.log_partition(coupling, 0.4, field)
    potts = pmhi.log_partition(coupling, 0.8, np.outer(field, [-1, 1]), n_states=2)
    np.testing.assert_allclose(ising.marginals, potts.marginals)
    assert potts.log_z - ising.log_z == pytest.approx(0.4 * coupling.to_scipy().sum() / 2)


@each_graph
@pytest.mark.parametrize("solver", ["exact", "bethe"])
def test_a_node_with_no_possible_state_makes_z_zero_and_nan_stays_nan(coupling, solver):
    (n, beta), prepared = size_and_beta(coupling, 0.5), prepare(coupling, 2).solver(solver)
    for value in (-np.inf, np.nan):
        potentials = np.zeros((2, n))
        potentials[:, 1] = value
        np.testing.assert_equal(prepared.solve(beta, potentials).log_z, value)
