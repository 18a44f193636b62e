import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import norm

import pymc_hidden_ising as pmhi
from pymc_hidden_ising import graphs, theory
from tests.cases import SMALL_GRAPHS
from tests.reference import Z, log_likelihood

ignore_misfit = pytest.mark.filterwarnings("ignore::pymc_hidden_ising.ReliabilityWarning")


@ignore_misfit
@pytest.mark.parametrize("method", ["iid", "mean_field", "amle"])
@given(
    seed=st.integers(0, 10**6),
    n=st.sampled_from([5, 30, 200]),
    size=st.sampled_from([0, 0.2, 0.6, 2]),
    beta=st.sampled_from([0.5, 1, 1.1, 1.5, 4]),
    true_beta=st.sampled_from([0, 1, 2]),
)
def test_estimates_are_global_minima(method, seed, n, size, beta, true_beta):
    rng, coupling = np.random.default_rng(seed), graphs.curie_weiss(n)
    x = pmhi.simulate(coupling, true_beta, [size, 0], random_seed=rng).x
    fixed = {"iid": 0, "amle": theory.magnetization(beta)}.get(method)

    def objective(p):
        field = beta * (p[0] if fixed is None else fixed) + x @ p[1:]
        penalty = beta * (p[0] if fixed is None else fixed) ** 2 / 2
        return p[1:] @ p[1:] / 2 + penalty - np.mean(np.logaddexp(field, -field) - np.log(2))

    found = pmhi.estimate(x, coupling, beta, method=method)
    rival = min(minimize(objective, start).fun for start in rng.uniform(-1.5, 1.5, (8, 3)))
    assert found.converged
    assert theory.mean_field_objective(found.u, found.theta, x, beta) <= rival + 1e-9


@ignore_misfit
@pytest.mark.parametrize("name", ["lattice", "signed", "curie_weiss"])
def test_the_mle_maximises_the_enumerated_likelihood(name, rng):
    coupling = SMALL_GRAPHS[name]
    x = pmhi.simulate(coupling, 0.7, 2.4, sigma=2, random_seed=rng).x

    def exact(theta):
        return log_likelihood(coupling, 0.7, norm.logpdf(x[:, None], [-theta, theta], 2))

    found, h = pmhi.estimate(x, coupling, 0.7, method="mle", sigma=2), 1e-3
    assert exact(found.theta) >= max(map(exact, np.linspace(0, 6, 200)))
    curvature = (2 * exact(found.theta) - exact(found.theta + h) - exact(found.theta - h)) / h**2
    assert found.se == pytest.approx(curvature**-0.5, rel=1e-4)


def test_standard_errors_come_from_the_information_and_scale_with_sigma():
    coupling = graphs.curie_weiss(3000)
    x = pmhi.simulate(coupling, 1.5, [-0.6, 0.4], random_seed=0).x
    for method, beta in (("iid", 0), ("mean_field", 1.5)):
        found = pmhi.estimate(x, coupling, 1.5, method=method)
        np.testing.assert_allclose(
            np.linalg.inv(found.cov), 3000 * theory.information(found.theta, beta)
        )
        np.testing.assert_array_less(abs(found.theta - [0.6, -0.4]), Z * found.se)
        scaled = pmhi.estimate(pd.DataFrame(5 * x), coupling, 1.5, method=method, sigma=5)
        np.testing.assert_allclose(
            scaled.conf_int(0.9),
            5 * (found.theta[:, None] + np.outer(found.se, norm.interval(0.9))),
        )


@pytest.mark.parametrize(
    ("coupling", "beta", "method"),
    [
        (graphs.curie_weiss(500), 1.5, "mean_field"),
        (graphs.curie_weiss(500), 1.0, "iid"),
        (graphs.chain(500), 0.5, "mle"),
        (graphs.lattice((40, 40)), 0.3, "iid"),
    ],
)
def test_auto_takes_the_most_efficient_valid_method(coupling, beta, method):
    x = pmhi.simulate(coupling, beta, 1.0, random_seed=0).x
    assert pmhi.estimate(x, coupling, beta).method == method
    assert pmhi.estimate(x).method == "iid"


@pytest.mark.parametrize(
    ("distort", "message"),
    [
        (lambda x: 2 * x, "noise has sd"),
        (lambda x: x / 3, "noise has sd"),
        (lambda x: x + np.array([0, 3]), "midpoint"),
        (lambda x: x - x.mean(axis=0), "midpoint"),
        (lambda x: np.random.default_rng(0).normal(size=x.shape), "cannot be told from 0"),
    ],
)
def test_data_that_contradict_the_model_are_reported(distort, message):
    coupling = graphs.curie_weiss(4000)
    x = distort(pmhi.simulate(coupling, 1.5, [1.0, 0], random_seed=0).x)
    with pytest.warns(pmhi.ReliabilityWarning, match=message):
        assert pmhi.estimate(x, coupling, 1.5).problems


@ignore_misfit
@pytest.mark.parametrize(("n", "d"), [(100, 1), (300, 20), (5000, 3)])
@pytest.mark.parametrize("beta", [0, 1, 1.05, 2])
def test_data_from_the_model_are_not_reported(n, d, beta, rng):
    coupling = graphs.curie_weiss(n)
    for _ in range(30):
        x = pmhi.simulate(coupling, beta, np.full(d, 1.8 / d**0.5), random_seed=rng).x
        problems = pmhi.estimate(x, coupling, beta).problems
        assert all("false-alarm rate" in problem for problem in problems)  # which has its own test


@pytest.mark.parametrize(
    ("arguments", "method", "message"),
    [
        (([1.0, np.nan],), "iid", "row 1"),
        (([1.0, 2.0],), "mean_field", "needs a coupling"),
        (([1.0, 2.0], graphs.chain(3), 1), "iid", "3 nodes"),
        (([1.0, 2.0], graphs.chain(2)), "iid", "both coupling and beta"),
        ((pd.Series([1.0, 2.0], [1, 0]), graphs.chain(2), 1), "iid", "another order"),
        ((np.ones(25), graphs.lattice((5, 5)), 1), "amle", "too sparse.*'mle'"),
        ((np.ones(1600), graphs.lattice((40, 40)), 1), "mle", "too wide"),
        (([1.0, 2.0],), "em", "'auto', 'iid'"),
    ],
)
def test_bad_input_gets_an_error_that_names_the_cause(arguments, method, message):
    with pytest.raises(ValueError, match=message):
        pmhi.estimate(*arguments, method=method)
