"""`fit_laplace`, against exact marginal posteriors, and where it must warn or refuse."""

import functools

import numpy as np
import pymc as pm
import pytest
from scipy.optimize import minimize

import pymc_hidden_ising as pmhi
from pymc_hidden_ising._base import differences
from tests.cases import draws_of, widened
from tests.reference import Z

STRIP = pmhi.graphs.lattice((6, 150))
TRUTH = {"mu": [-1.0, 1.0], "beta": 0.3, "field": 0.05}


def fit(model=None, **options):
    return pmhi.fit_laplace(model, random_seed=0, progressbar=False, **options)


@functools.cache
def data():
    spins = pmhi.log_partition(STRIP, TRUTH["beta"], TRUTH["field"]).draw(1, random_seed=0)[0]
    return np.random.default_rng(0).normal(spins, 0.8)


def exact_gaussian(unknown):
    """Of mu, log(beta) and the field, each of which has a standard Normal prior."""

    def objective(values):
        (low, high), others = values[:2], dict(zip(unknown, values[2:], strict=True))
        beta, field = np.exp(others.get("beta", np.log(0.3))), others.get("field", 0.05)
        down, up = (-((data() - mean) ** 2) / 2 / 0.8**2 for mean in (low, high))
        given, prior = (pmhi.log_partition(STRIP, beta, field + h) for h in ((up - down) / 2, 0))
        return values @ values / 2 + prior.log_z - given.log_z - (up + down).sum() / 2

    def gradient(values):
        steps = 1e-4 * np.eye(len(values))
        return np.array([objective(values + h) - objective(values - h) for h in steps]) / 2e-4

    mode = minimize(objective, [-1, 1, -1.2, 0.05][: 2 + len(unknown)], jac=gradient).x
    hessian = differences.hessian(gradient, mode, np.full(len(mode), 1e-3))
    return mode, np.sqrt(np.diag(np.linalg.inv(hessian)))


def strip_model(coupling, unknown=(), x=None):
    with pm.Model() as model:
        beta = pm.LogNormal("beta") if "beta" in unknown else 0.3
        field = pm.Normal("field") if "field" in unknown else 0.05
        mu = pm.Normal("mu", shape=2, initval=TRUTH["mu"])
        pm.Deterministic("gap", mu[1] - mu[0])
        x = data() if x is None else x
        pmhi.HiddenIsing("x", coupling, beta, pm.Normal.dist(mu, 0.8), field=field, observed=x)
    return model


@pytest.mark.parametrize("unknown", [(), ("beta",), ("beta", "field")])
@pytest.mark.parametrize("is_wide", [False, True])
def test_the_mode_and_curvature_are_the_marginal_posteriors(unknown, is_wide):
    found = fit(strip_model(widened(STRIP) if is_wide else STRIP, unknown), draws=20_000)
    mu = draws_of(found, "mu")
    others = {"beta": np.log, "field": lambda field: field * np.sign(mu[0, 1])}
    points = np.column_stack([np.sort(mu), *(others[n](draws_of(found, n)) for n in unknown)])
    (mode, sds), error = exact_gaussian(unknown), found["posterior"].attrs["monte_carlo_error"]
    assert error < 0.15 if is_wide else error == 0
    np.testing.assert_array_less(abs(points.mean(axis=0) - mode) / sds, 0.02 + Z * error)
    np.testing.assert_array_less(abs(np.log(points.std(axis=0) / sds)), Z * (0.007 + error))


def test_every_answer_takes_it_and_a_seed_fixes_it():
    with strip_model(widened(STRIP), ("beta",)) as model:
        found = fit(draws=100)
        np.testing.assert_array_equal(draws_of(found, "mu"), draws_of(fit(draws=100), "mu"))
    assert found["posterior"].attrs["approximation"] == "Laplace"
    np.testing.assert_allclose(draws_of(found, "gap"), np.diff(draws_of(found, "mu"))[:, 0])
    exact = pmhi.label_probabilities(found, model=strip_model(STRIP, ("beta",)))
    np.testing.assert_allclose(pmhi.label_probabilities(found, model=model), exact, atol=0.05)
    with model:
        assert (pmhi.most_probable_labels(found) == exact.idxmax(axis=1)).mean() > 0.9
        assert pmhi.compare_chains(found)["agreement"].tolist() == [1]
        pmhi.recover_labels(found, random_seed=0)
        pmhi.compute_conditional_log_likelihood(found)
        pmhi.sample_predictive(found, labels="fitted", random_seed=0)
    assert found["log_likelihood"]["x"].shape == found["posterior_predictive"]["x"].shape
    assert np.corrcoef(draws_of(found, "x_labels").mean(axis=0), exact[1])[0, 1] > 0.98


def test_a_potts_variable_in_a_model_of_ones_own():
    with pm.Model():
        labels, mu = pmhi.Potts("z", widened(STRIP), 0.6, n_states=2), pm.Normal("mu", shape=2)
        pm.Normal("x", mu[labels], 0.8, observed=data())
        found = fit()
        best = pmhi.label_probabilities(found).idxmax(axis=1)
    mode, sds = exact_gaussian(())
    assert (abs(np.sort(draws_of(found, "mu").mean(axis=0)) - mode) < 2 * sds).all()
    assert abs(np.corrcoef(best, data())[0, 1]) > 0.7


@pytest.mark.parametrize("is_wide", [False, True])
def test_it_warns_at_a_bound(is_wide):
    with pm.Model():
        classes = pm.Normal.dist(pm.Normal("mu", [-1, 1]), 0.8)
        beta, coupling = pm.Uniform("beta", 0, 0.15), widened(STRIP) if is_wide else STRIP
        pmhi.HiddenIsing("x", coupling, beta, classes, observed=data())
        with pytest.warns(pmhi.ReliabilityWarning, match=r"\['beta'\] lies at a bound"):
            fit()


def test_it_warns_of_an_empty_class(rng):
    with pm.Model():
        classes = pm.Normal.dist(pm.Normal("mu", [0, 30]))
        pmhi.HiddenPotts("x", widened(STRIP), 0.6, classes, observed=rng.normal(size=900))
        with pytest.warns(pmhi.ReliabilityWarning, match="a class of 'x' is empty"):
            fit()


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda: pm.Poisson("count", 1) / 99, r"\['count'\] are discrete"),
        (lambda: pm.Normal("e", 0, pm.HalfNormal("tau"), shape=20).repeat(45)[:, None], "funnel"),
    ],
    ids=["discrete", "funnel"],
)
def test_it_refuses_what_has_no_mode(extra, message, is_wide):
    with pm.Model():
        classes = pm.Normal.dist(pm.Normal("mu", [-1, 1]) + extra(), 0.8)
        pmhi.HiddenIsing("x", widened(STRIP) if is_wide else STRIP, 0.3, classes, observed=data())
        with pytest.raises(ValueError, match=message):
            fit()


def test_bad_calls():
    with pm.Model():
        pm.Normal("a")
        with pytest.raises(ValueError, match="no Hidden distribution"):
            fit()
    for draws in (0, 10**9, 2.5):
        with pytest.raises((ValueError, TypeError), match="draws"):
            fit(strip_model(STRIP), draws=draws)
