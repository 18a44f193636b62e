"""The rest of PyMC, on a model small enough for its posterior to be computed on a grid."""

import pickle

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import stats

import pymc_hidden_ising as pmhi
from tests.cases import draws_of, model_logp, posterior_from, sample, signed_graph
from tests.reference import Z, assert_chain_mean, log_likelihood

GRAPH = pmhi.Coupling(pmhi.graphs.lattice((2, 4)).to_scipy(), nodes=list("abcdefgh"))
X = np.array([1.9, 0.7, -0.4, -1.6, 1.2, 2.2, -1.1, -0.9])


def exact_logp(theta, beta=0.4, x=X):
    densities = stats.norm.logpdf(x[:, None], [-theta, theta])
    return stats.norm.logpdf(theta, 1, 0.3) + log_likelihood(GRAPH, beta, densities)


GRID = np.linspace(-0.5, 2.5, 301)
LOGP = np.array([exact_logp(theta) for theta in GRID])
MEAN = np.average(GRID, weights=np.exp(LOGP))
SD = np.average((GRID - MEAN) ** 2, weights=np.exp(LOGP)) ** 0.5


def build(solver="exact", observed=X):
    with pm.Model() as model:
        theta = pm.Normal("theta", 1, 0.3)
        pmhi.HiddenIsingNormal("x", GRAPH, 0.4, theta, solver=solver, observed=observed)
    return model


def assert_exact_posterior(idata):
    theta = draws_of(idata, "theta")
    assert_chain_mean(np.c_[theta, (theta - MEAN) ** 2], [MEAN, SD**2])


@pytest.mark.parametrize("sampler", ["pymc", "nutpie", "numpyro"])
def test_each_nuts_sampler_finds_the_exact_posterior(sampler):
    options = {"chains": 1} if sampler == "numpyro" else {}
    assert_exact_posterior(sample(model=build(), nuts_sampler=sampler, **options))


@pytest.mark.parametrize("solver", ["exact", "sample"])
def test_fork_spawn_and_one_core_give_the_same_draws_from_the_same_seed(solver):
    runs = [
        sample(500, model=build(solver), **options)
        for options in ({}, {"cores": 2, "mp_ctx": "fork"}, {"cores": 2, "mp_ctx": "spawn"})
    ]
    assert_exact_posterior(runs[0])
    for run in runs[1:]:
        np.testing.assert_allclose(draws_of(run, "theta"), draws_of(runs[0], "theta"))


def test_map_advi_and_smc_find_the_exact_posterior():
    with build():
        assert pm.find_MAP(progressbar=False)["theta"] == pytest.approx(
            GRID[LOGP.argmax()], abs=0.01
        )
        fit = pm.fit(
            8000, random_seed=1, progressbar=False, obj_optimizer=pm.adam(learning_rate=0.003)
        )
        smc = pm.sample_smc(
            1000,
            chains=1,
            cores=1,
            random_seed=1,
            progressbar=False,
            compute_convergence_checks=False,
        )
    assert fit.mean.eval().item() == pytest.approx(MEAN, abs=SD / 3)
    assert fit.std.eval().item() == pytest.approx(SD, rel=0.2)
    assert_chain_mean(
        np.random.default_rng(0).permutation(draws_of(smc, "theta")), MEAN, slack=SD / 20
    )


def test_bethe_allows_map_with_a_random_field_on_a_wide_graph():
    wide = pmhi.graphs.lattice((40, 40))
    labels = pm.draw(pmhi.Ising.dist(wide, 0.15, field=0.2), random_seed=0, mode="FAST_COMPILE")
    x = np.random.default_rng(0).normal(2.0 * labels)
    with pm.Model():
        theta, field = pm.HalfNormal("theta", 3), pm.Normal("h")
        pmhi.HiddenIsingNormal("x", wide, 0.15, theta, field=field, solver="bethe", observed=x)
        found = pm.find_MAP(progressbar=False)
    np.testing.assert_allclose([found["theta"], found["h"]], [2, 0.2], atol=Z / 40)


def test_a_compiled_bethe_density_reports_non_convergence():
    beta = pytensor.shared(3.0)
    dist = pmhi.HiddenIsingNormal.dist(signed_graph(30, 0), beta, 1.0, solver="bethe")
    with pytest.warns(pmhi.ReliabilityWarning, match="did not converge"):
        pm.logp(dist, np.linspace(-1, 1, 30)).eval()


def test_set_data_changes_the_data_beta_and_the_missing_values():
    with pm.Model() as model:
        theta = pm.Normal("theta", 1, 0.3)
        pmhi.HiddenIsingNormal("x", GRAPH, pm.Data("beta", 0.4), theta, observed=pm.Data("data", X))
        logp = model.compile_logp()
        assert logp({"theta": 0.8}) == pytest.approx(exact_logp(0.8))
        pm.set_data({"beta": 0.9, "data": X[::-1] + 1})
        assert logp({"theta": 0.8}) == pytest.approx(exact_logp(0.8, 0.9, X[::-1] + 1))
        pm.set_data({"data": np.full(8, np.nan)})
        assert logp({"theta": 0.8}) == pytest.approx(stats.norm.logpdf(0.8, 1, 0.3))
        pm.set_data({"data": np.ma.masked_all(8)})
        assert model_logp(model, {"theta": 0.8}) == pytest.approx(stats.norm.logpdf(0.8, 1, 0.3))
        pm.set_data({"data": np.ones(1)})
        with pytest.raises((AssertionError, ValueError)):
            logp({"theta": 0.8})
        with pytest.raises(ValueError, match="8 nodes"):
            model.logp()


@pytest.mark.parametrize("solver", ["exact", "sample"])
def test_do_and_observe_turn_a_generative_model_into_a_fitted_one(solver):
    generative = build(solver, observed=None)
    with pm.do(generative, {"theta": 50.0}):
        prior = pm.sample_prior_predictive(200, random_seed=0)["prior"]
    spins = np.sign(prior["x"].to_numpy()[0])
    assert_chain_mean(
        np.einsum("si,ij,sj->s", spins, GRAPH.to_scipy().toarray(), spins) / 2,
        pmhi.log_partition(GRAPH, 0.4).mean_energy,
    )
    if solver == "sample":
        sizes = np.sort([(spins == spin).sum(axis=1) for spin in (-1, 1)], axis=0)[::-1].T
        agreement = (
            1 + np.einsum("si,ij,sj->s", spins, GRAPH.to_scipy().toarray(), spins) / 20
        ) / 2
        np.testing.assert_allclose(prior["x_summary"][0], np.c_[agreement, sizes])
    assert_exact_posterior(sample(500, model=pm.observe(generative, {"x": X})))


@pytest.mark.parametrize("solver", ["exact", "sample"])
def test_models_print_draw_and_pickle(solver):
    model = build(solver)
    assert "theta -> x" in pm.model_to_graphviz(model).source
    assert "HiddenIsing" in model.str_repr()
    idata, copy = posterior_from(theta=[[0.8]]), pickle.loads(cloudpickle.dumps(model))
    assert pmhi.label_probabilities(idata, model=copy).equals(
        pmhi.label_probabilities(idata, model=model)
    )


@pytest.mark.parametrize("solver", ["exact", "sample"])
def test_float32_models_sample(solver):
    with pytensor.config.change_flags(floatX="float32"):
        idata = sample(500, model=build(solver))
    assert idata["posterior"]["theta"].dtype == np.float32
    assert_exact_posterior(idata)


def test_two_hidden_fields_in_one_model_add_their_likelihoods():
    with build("sample") as model:
        pmhi.HiddenIsingNormal("y", GRAPH, 0.1, model["theta"], observed=X[::-1])
        idata = sample()
        assert pmhi.label_probabilities(idata, var_name="y").loc["c", 1] > 0.9
        with pytest.raises(ValueError, match="var_name"):
            pmhi.label_probabilities(idata)
    both = LOGP + [exact_logp(t, 0.1, X[::-1]) - stats.norm.logpdf(t, 1, 0.3) for t in GRID]
    assert_chain_mean(draws_of(idata, "theta"), np.average(GRID, weights=np.exp(both)))


def test_results_survive_netcdf(tmp_path):
    with build(observed=np.where(X > 2, np.nan, X)):
        idata = pmhi.compute_conditional_log_likelihood(pmhi.recover_labels(sample(100, 100)))
        pm.sample_posterior_predictive(idata, extend_inferencedata=True, progressbar=False)
        assert np.isfinite(idata["posterior_predictive"]["x"]).all()
        idata.to_netcdf(tmp_path / "fit.nc")
        loaded = az.from_netcdf(tmp_path / "fit.nc")
        assert pmhi.label_probabilities(loaded).equals(pmhi.label_probabilities(idata))
    assert loaded["posterior"]["x_labels"].equals(idata["posterior"]["x_labels"])
    assert loaded["posterior"]["x_node"].to_numpy().tolist() == list("abcdefgh")


def test_ctrl_c_keeps_the_draws_so_far():
    def interrupt(trace, draw):
        if draw.draw_idx == 150:
            raise KeyboardInterrupt

    idata = sample(10**5, 100, model=build("sample"), chains=1, callback=interrupt)
    assert 50 <= idata["posterior"]["x_summary"].sizes["draw"] <= 52
