import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import pymc_hidden_ising as pmhi
from tests.cases import draws_of, sample
from tests.reference import Z, assert_chain_mean

N = 5000
COUPLING = pmhi.graphs.curie_weiss(N)


@pytest.mark.parametrize("truth", [[0.5, -0.3], [0.0, 0.7]])
def test_posterior_variational_fit_and_estimate_agree_at_large_n(truth):
    x = pmhi.simulate(COUPLING, 1.5, truth, random_seed=0).x
    estimate = pmhi.estimate(x, COUPLING, 1.5, method="mean_field")
    with pm.Model():
        pmhi.HiddenIsingNormal("x", COUPLING, 1.5, pm.Normal("theta", 0, 100, shape=2), observed=x)
        fits = sample(1500), pmhi.fit_mean_field(draws=20_000, random_seed=0)
    exact, variational = (
        draws_of(pmhi.align_signs(f, "theta", reference=estimate.theta), "theta") for f in fits
    )
    scores = (exact - estimate.theta) / estimate.se
    assert_chain_mean(np.c_[scores, scores**2], [0, 0, 1, 1], slack=0.05)
    np.testing.assert_allclose(variational.mean(axis=0), estimate.theta, atol=1e-5)
    np.testing.assert_allclose(variational.std(axis=0), estimate.se, rtol=0.05)
    assert abs(fits[1]["mean_field"]["u"].item()) == pytest.approx(abs(estimate.u), abs=1e-5)


def test_sd_and_bound_match_the_exact_posterior_on_a_grid():
    x = pmhi.simulate(COUPLING, 1.3, 0.6, random_seed=1).x
    with pm.Model():
        theta = pm.HalfNormal("theta", 2)
        pm.Deterministic("gap", 2 * theta)
        pmhi.HiddenIsingNormal("x", COUPLING, 1.3, theta, observed=x)
        fit = pmhi.fit_mean_field(draws=4000, random_seed=0)
    grid, prior = np.linspace(0.45, 0.75, 150), pmhi.log_partition(COUPLING, 1.3).log_z
    logp = np.array([pmhi.log_partition(COUPLING, 1.3, t * x).log_z - N * t**2 / 2 for t in grid])
    logp += stats.norm.logpdf(x).sum() - prior + stats.halfnorm.logpdf(grid, scale=2)
    sd = np.sqrt(np.cov(grid, aweights=softmax(logp), ddof=0))
    assert draws_of(fit, "gap").std() == pytest.approx(2 * sd, rel=Z / np.sqrt(4000))
    evidence = logsumexp(logp) + np.log(grid[1] - grid[0])
    assert evidence - 1 < fit["mean_field"]["bound"].item() < evidence


def test_any_emission_and_an_unknown_beta_fit_on_a_dense_random_graph(rng):
    coupling = pmhi.graphs.erdos_renyi(800, 0.3, random_seed=0)
    labels = pmhi.simulate(coupling, 1.3, 1.0, random_seed=rng).labels
    counts = rng.poisson(np.where(labels > 0, 12, 3))
    with pm.Model():
        rates = pm.Normal(
            "rates", 5, 10, shape=2, transform=pm.distributions.transforms.ordered, initval=[2, 9]
        )
        pmhi.HiddenIsing(
            "y", coupling, pm.Uniform("beta", 1, 3), pm.Poisson.dist(rates), observed=counts
        )
        fit = pmhi.fit_mean_field(random_seed=0)
        assert (pmhi.label_probabilities(fit).idxmax(axis=1) == labels).mean() > 0.95
    draws = np.c_[draws_of(fit, "rates"), draws_of(fit, "beta")]
    np.testing.assert_array_less(abs(draws.mean(axis=0) - [3, 12, 1.3]), Z * draws.std(axis=0))
    assert (fit["mean_field"]["label_probabilities"].idxmax("state") == labels).mean() > 0.95


def test_a_graph_where_m_n_is_inconsistent_is_refused():
    with pm.Model(), pytest.raises(ValueError, match="too sparse"):
        pmhi.HiddenIsingNormal(
            "x", pmhi.graphs.chain(50), 0.5, pm.Normal("theta"), observed=np.ones(50)
        )
        pmhi.fit_mean_field()
