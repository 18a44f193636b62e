"""Left-out draws, forecasts, and sets of labels that share data."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp, softmax

import pymc_hidden_ising as pmhi
from tests.cases import SMALL_GRAPHS, draws_of, posterior_from
from tests.reference import Z, assert_chain_mean, enumerate_labels

GRAPH, MU = SMALL_GRAPHS["lattice"], np.array([-1.0, 0.2, 1.5])
Y = np.array([1.2, -0.3, 0.4, 2.0, -1.5, 0.1])


def predicted(idata, name):
    return np.concatenate(idata["posterior_predictive"][name].to_numpy())


@pytest.mark.parametrize("kind", ["exact", "sample", "known", "indexed"])
def test_left_out_draws_follow_the_other_data(kind):
    index = np.array([0, 0, 3, 3, 3, 1]) if kind == "indexed" else np.arange(6)
    factors, field = np.zeros((6, 6, 3)), np.zeros((6, 3))
    factors[range(6), index] = stats.norm.logpdf(Y[:, None], MU, 0.5)
    options = {"labels": {1: 2}} if kind == "known" else {"solver": kind}
    field[1, :2] = -np.inf if kind == "known" else 0
    with pm.Model():
        mu = pm.Flat("mu", shape=3)
        if kind == "indexed":
            pm.Normal("y", mu[pmhi.Potts("z", GRAPH, 0.9, n_states=3)[index]], 0.5, observed=Y)
        else:
            pmhi.HiddenPotts("y", GRAPH, 0.9, pm.Normal.dist(mu, 0.5), observed=Y, **options)
        idata = posterior_from(mu=np.tile(MU, (1, 1500, 1)))
        draws = predicted(pmhi.sample_predictive(idata, labels="left_out", random_seed=0), "y")
    laws = [
        enumerate_labels(GRAPH, 0.9, field, 3, np.delete(factors, j, 0).sum(0)) for j in range(6)
    ]
    chances = np.array([law.marginals[i] for law, i in zip(laws, index, strict=True)])
    assert_chain_mean(draws, chances @ MU)
    assert_chain_mean(draws**2, chances @ MU**2 + 0.25)


def test_one_observation_that_sums_over_the_labels_cannot_be_left_out():
    with pm.Model():
        means = pm.Flat("mu", shape=3)[pmhi.Potts("z", GRAPH, 0.9, n_states=3)]
        pm.CustomDist(
            "y", means, logp=lambda y, mu: -abs(y - mu).sum(), signature="(n)->(n)", observed=Y
        )
        idata = posterior_from(mu=[[MU]])
        exact = enumerate_labels(GRAPH, 0.9, 0, 3, -abs(Y[:, None] - MU))
        np.testing.assert_allclose(pmhi.label_probabilities(idata), exact.marginals)
        with pytest.raises(ValueError, match="at most one of the labels"):
            pmhi.compute_conditional_log_likelihood(idata)
        with pytest.raises(ValueError, match="at most one of the labels"):
            pmhi.sample_predictive(idata, labels="left_out")


def test_an_observed_label_is_drawn_given_its_neighbours():
    labels = np.array([1, 1, -1, -1, 1, 1])
    with pm.Model():
        pmhi.Ising("z", GRAPH, pm.HalfNormal("beta"), observed=labels)
        idata = posterior_from(beta=np.full((1, 1000), 0.4))
        pmhi.sample_predictive(idata, labels="left_out", random_seed=0)
    assert_chain_mean(predicted(idata, "z"), np.tanh(0.4 * GRAPH.to_scipy() @ labels))


@pytest.mark.skipif(az.__version__ < "1", reason="most of these came with ArviZ 1")
@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")  # inside ArviZ
def test_arviz_checks_of_left_out_draws_are_right(rng):
    chain = pmhi.graphs.chain(300)
    x = pmhi.simulate(chain, 1.0, 1.0, random_seed=rng).x
    x[7] = np.nan
    idata = posterior_from(theta=rng.normal(1, 1e-3, (2, 400)))
    idata["observed_data"] = xr.Dataset({"x": ("x_dim_0", x)}, {"x_dim_0": range(300)})
    with pm.Model():
        pmhi.HiddenIsingNormal("x", chain, 1.0, pm.HalfNormal("theta"), observed=x)
        pmhi.compute_conditional_log_likelihood(idata)
        pmhi.sample_predictive(idata, labels="left_out", random_seed=0)
    idata = idata.sel(x_dim_0=idata["log_likelihood"]["x_dim_0"])
    seen, field = np.flatnonzero(~np.isnan(x)), np.nan_to_num(x)
    chances = softmax(
        np.log(pmhi.log_partition(chain, 1.0, field).marginals) - np.outer(field, [-1, 1]), axis=1
    )[seen]
    pit = (chances * stats.norm.cdf(x[seen, None], [-1, 1])).sum(axis=1)
    assert abs(az.loo_pit(idata)["x"] - pit).max() < Z * 0.5 / 800**0.5
    rmse = np.sqrt(np.mean((x[seen] - chances @ [-1, 1]) ** 2))
    found = az.loo_metrics(idata, round_to="none").mean
    assert found == pytest.approx(rmse, abs=Z * (2 / 800 / 300) ** 0.5 + 1 / 800)


def two_sets(rng, y, sigma, count=1500):
    """A model, exact joint draws, and each pair of labellings' prior and factors."""
    chain = pmhi.graphs.chain(len(y))
    with pm.Model() as model:
        a, b = pmhi.Ising("a", chain, 0.2), pmhi.Ising("b", chain, 0.4, field=0.3)
        pm.Normal("y", a + b, sigma, observed=y)
    first, second = enumerate_labels(chain, 0.2), enumerate_labels(chain, 0.4, 0.3)
    spins = 2 * first.states - 1
    prior = np.log(np.outer(first.probabilities, second.probabilities)).ravel()
    sums = (spins[:, None] + spins).reshape(len(prior), -1)
    factors = stats.norm.logpdf(y, sums, sigma)
    pairs = rng.choice(len(prior), (1, count), p=softmax(prior + factors.sum(axis=1)))
    idata = posterior_from(a=spins[pairs // len(spins)], b=spins[pairs % len(spins)])
    return model, idata, prior, factors, sums


def test_sets_that_share_data_are_redrawn_jointly(rng):
    model, idata, prior, factors, sums = two_sets(rng, np.array([0, 0.3, -0.2, 0]), 1.0)
    squares, stored = softmax(prior + factors.sum(axis=1)) @ sums**2, draws_of(idata, "a").copy()
    pmhi.sample_predictive(idata, labels="fitted", model=model, random_seed=0)
    assert_chain_mean(predicted(idata, "y") ** 2, squares + 1)
    np.testing.assert_array_equal(draws_of(idata, "a"), stored)
    found = pmhi.label_probabilities(idata, model=model, var_name="a")[1]
    np.testing.assert_allclose(found, (stored > 0).mean(axis=0), atol=Z * 0.5 / 1500**0.5)
    pmhi.recover_labels(idata, model=model, random_seed=0)
    assert_chain_mean((draws_of(idata, "a") + draws_of(idata, "b")) ** 2, squares)


def test_an_observation_is_left_out_of_every_set_that_it_reads(rng):
    """The data are so sharp that no draw shows what the second set would be without them."""
    model, idata, prior, factors, sums = two_sets(rng, np.array([2, 0, -2, 2.1]), 0.2, 800)
    joint = prior + factors.sum(axis=1)
    without = joint[:, None] - factors
    pmhi.compute_conditional_log_likelihood(idata, model=model)
    pmhi.sample_predictive(idata, labels="left_out", model=model, random_seed=0)
    ratios = np.exp(logsumexp(joint) - logsumexp(without, 0) - idata["log_likelihood"]["y"][0].data)
    assert_chain_mean(ratios, 1)
    assert_chain_mean(ratios * predicted(idata, "y"), (softmax(without, 0) * sums).sum(axis=0))


@pytest.mark.parametrize("labels", ["new", "fitted", "left_out"])
def test_a_forecast_from_missing_lags_is_refused_and_works_one_step_at_a_time(labels):
    def forecast(lags):
        y = np.r_[1, 2, 0, np.full(len(lags) - 3, np.nan)]
        with pm.Model():
            lagged = pm.Normal.dist(np.array([1, 2]) + pm.Flat("phi") * np.array(lags)[:, None])
            pmhi.HiddenIsing("y", pmhi.graphs.chain(len(y)), 1.0, lagged, observed=y)
            idata = posterior_from(phi=[[0.1]])
            return predicted(pmhi.sample_predictive(idata, labels=labels, random_seed=0), "y")[0]

    with pytest.raises(ValueError, match=r"missing values.*one step at a time"):
        forecast([0, 1, 2, 0, np.nan])
    assert np.isfinite(forecast([0, 1, 2, 0, forecast([0, 1, 2, 0])[-1]])).all()
