"""NUTS's integrator is exact on its own Gaussian, and keeps any other density."""

import numpy as np
import pymc as pm
import pytest
from pymc.blocking import DictToArrayBijection
from pymc.step_methods.hmc.quadpotential import QuadPotentialFull
from scipy import stats

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.steps.integrator import TurningIntegrator
from tests.cases import draws_of, sample
from tests.reference import assert_chain_mean

COV = np.array([[2.0, 0.9], [0.9, 0.5]])


@pytest.mark.parametrize("is_gaussian", [True, False])
def test_it_is_reversible_and_keeps_the_energy_of_its_gaussian(is_gaussian, rng):
    with pm.Model() as model:
        pm.MvStudentT("a", nu=1e9 if is_gaussian else 3, mu=[3, -1], scale=COV)
    function = model.logp_dlogp_function(ravel_inputs=True, mode="FAST_COMPILE")
    function.set_extra_values({})
    integrator = TurningIntegrator(QuadPotentialFull(COV), function)
    start = DictToArrayBijection.map({"a": np.array([2.0, -1.5])})
    first = state = integrator.compute_state(start, rng.normal(size=2))
    for _ in range(3):
        state = integrator.step(1.3, state)
    assert (abs(state.energy - first.energy) < 1e-4) == is_gaussian
    for _ in range(3):
        state = integrator.step(-1.3, state)
    np.testing.assert_allclose([state.q.data, state.p], [first.q.data, first.p], atol=1e-8)


def beside_labels():
    x = np.repeat([-1.0, 1.0], 3)
    classes = pm.Normal.dist([-1, 1])
    pmhi.HiddenIsing("x", pmhi.graphs.chain(6), 0.3, classes, observed=x, solver="sample")


def test_a_skewed_density_is_kept():
    with pm.Model():
        beside_labels()
        pm.Gamma("a", 1.5, 1, shape=3)
        draws = draws_of(sample(2000, compute_convergence_checks=False), "a")
    for level in (0.05, 0.5, 0.95):
        assert_chain_mean((draws < stats.gamma.ppf(level, 1.5)).mean(axis=1), level)


def test_a_curved_ridge_is_explored():
    """The data fix a scale times each effect, so the scale keeps a closed form."""
    y, logs = np.linspace(-1.5, 1.5, 6), np.linspace(-3, 3, 601)
    sds = np.hypot(np.exp(logs), 0.15)
    weights = stats.norm.pdf(logs) * stats.norm.pdf(y[:, None], 0, sds).prod(axis=0)
    with pm.Model():
        beside_labels()
        effects = pm.math.exp(pm.Normal("log_scale")) * pm.Normal("effects", shape=6)
        pm.Normal("y", effects, 0.15, observed=y)
        draws = draws_of(sample(600, 400, compute_convergence_checks=False), "log_scale")
    assert_chain_mean(draws, weights @ logs / weights.sum())
