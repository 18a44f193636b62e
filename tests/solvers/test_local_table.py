"""The table that chains use, by how far its errors move exact posteriors of beta."""

import numpy as np
import pymc as pm
import pytest
from scipy import sparse
from scipy.special import softmax

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.planning.prepared import prepare
from pymc_hidden_ising.solvers import knots as simulation
from pymc_hidden_ising.solvers.knots import StuckError
from pymc_hidden_ising.solvers.local_table import LocalTable
from pymc_hidden_ising.solvers.uniformity import changes_phase_at_once
from tests.cases import draws_of, sample, target_of
from tests.reference import Z, assert_chain_mean, curie_weiss_potts_log_z, torus_log_z

SHIFT = 0.04  # the standard error that the table aims at, in sds


def knots_of(coupling, n_states=2):
    return prepare(coupling, n_states).knots([1.0], np.zeros((n_states, 1)))


def shift_in_sds(knots, exact, centre, sd=None):
    """Of a Gaussian posterior's mean. Without an `sd`, it has that of observed labels."""
    h, rng = 1e-3, np.random.default_rng(0)
    variance = (exact(centre + h) + exact(centre - h) - 2 * exact(centre)) / h**2
    sd = sd or min(max(variance, 1e-6) ** -0.5, centre / 5)
    table = LocalTable(knots, LocalTable(knots, {}).refined_for(rng.normal(centre, sd, 600)))
    table.simulate()
    grid = np.linspace(-4, 4, 41)
    errors = [table.change(centre, t) - exact(t) for t in centre + sd * grid]
    return softmax(-(grid**2) / 2 - errors) @ grid


def on_a_torus(strength):
    return torus_log_z(40, strength / 2) - strength * 1600


def test_observed_labels_on_a_torus():
    knots = knots_of(pmhi.graphs.lattice((40, 40), periodic=True))
    strengths = (0.1, 0.3, 0.5, 0.7, 0.8, 0.8814, 1.0, 1.2, 1.4, 2.0)
    shifts = np.array([shift_in_sds(knots, on_a_torus, strength) for strength in strengths])
    assert abs(shifts).max() < 0.1


def test_a_wide_posterior_gets_a_finer_table():
    knots = knots_of(pmhi.graphs.lattice((40, 40), periodic=True))
    assert abs(shift_in_sds(knots, on_a_torus, 0.6, sd=0.12)) < Z * 0.07


@pytest.mark.parametrize("sign", [1, -1])
def test_class_shares_and_repulsion(sign):
    graph = prepare(pmhi.Coupling(sign * pmhi.graphs.lattice((4, 30)).to_scipy()), 3)
    potentials = np.array([[0.0], [0.1], [-0.2]]) + np.zeros(120)
    knots = graph.knots([1.0], potentials)
    for strength in (0.3, 0.8, 1.5):
        shift = shift_in_sds(knots, lambda s: graph.exact.solve(s, potentials).log_z, strength)
        assert abs(shift) < Z * SHIFT


def test_it_is_one_function_and_simulates_only_what_is_asked():
    first, second = (LocalTable(knots_of(pmhi.graphs.lattice((24, 24))), {}) for _ in range(2))
    local = first.change(1.3, 1.4)
    assert min(first.knots._runs) >= 1
    second.change(0.9, 2.5)
    second.knots.at(1.5, 0.02)
    assert second.change(1.3, 1.4) == local


@pytest.mark.parametrize("centre", [3.25, 3.3, 3.35])
def test_across_a_first_order_transition(centre):
    knots = knots_of(pmhi.graphs.curie_weiss(600), 4)
    assert not knots.at(3.3, 0.3)
    shift = shift_in_sds(knots, lambda t: curie_weiss_potts_log_z(600, t), centre, sd=0.03)
    assert abs(shift) < Z * SHIFT


def two_of(coupling, link=0.0):
    matrix = sparse.block_diag([coupling.to_scipy()] * 2, "lil")
    matrix[0, -1] = matrix[-1, 0] = link
    return pmhi.Coupling(matrix)


def test_a_transition_that_parts_of_the_graph_make_apart_is_not_assured():
    table = LocalTable(knots_of(two_of(pmhi.graphs.curie_weiss(300)), 8), {})
    with pytest.raises(StuckError):
        table.change(4.0, 5.0)


def test_only_one_piece_of_one_material_changes_phase_at_once():
    square, cube = pmhi.graphs.lattice((40, 40)), pmhi.graphs.lattice((16, 16, 16))
    halves = square.reweighted(lambda i, j: np.where(np.minimum(i, j) < 800, 1.0, 1.5))
    others = [two_of(square), two_of(square, 1.0), halves, pmhi.graphs.lattice((8, 400))]
    found = [
        changes_phase_at_once(target_of(coupling, 1.0, np.zeros((5, 1))))
        for coupling in (square, cube, *others)
    ]
    assert found == [True] * 2 + [False] * 4


def test_a_posterior_that_straddles_a_first_order_transition():
    labels, betas = np.repeat(range(4), [330, 90, 90, 90]), np.linspace(2.9, 3.7, 321)
    discord = (600**2 - np.square(np.bincount(labels)).sum()) / 2 / 600
    weights = softmax([-beta * discord - curie_weiss_potts_log_z(600, beta) for beta in betas])
    mean = weights @ betas
    with pm.Model():
        beta = pm.Uniform("beta", 0, 6)
        pmhi.Potts("z", pmhi.graphs.curie_weiss(600), beta, n_states=4, observed=labels)
        idata = sample(1500, 500, compute_convergence_checks=False)
    assert not idata["sample_stats"]["unassured"].any()
    sd = np.sqrt(weights @ (betas - mean) ** 2)
    assert_chain_mean(draws_of(idata, "beta"), mean, slack=Z * SHIFT * sd)
    assert_chain_mean((draws_of(idata, "beta") - mean) ** 2, sd**2, slack=0.1 * sd**2)


def test_chains_that_are_slow_to_meet_get_longer(monkeypatch):
    monkeypatch.setattr(simulation, "_MEETING_TIME", 2)
    torus, betas = pmhi.graphs.lattice((40, 40), periodic=True), np.linspace(0.6, 1, 201)
    labels = np.tile(np.repeat([0, 1], 2), 400)
    with pytest.raises(StuckError):
        LocalTable(knots_of(torus), {}).change(0.75, 0.85)
    weights = softmax([-800 * beta - on_a_torus(beta) for beta in betas])
    with pm.Model():
        pmhi.Potts("z", torus, pm.Uniform("beta", 0, 2), n_states=2, observed=labels)
        draws = draws_of(sample(500, compute_convergence_checks=False), "beta")
    assert_chain_mean(draws, weights @ betas, slack=Z * SHIFT * draws.std())
