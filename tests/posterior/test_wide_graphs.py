"""Answers from sweeps, against the exact solver on a narrow twin of the graph."""

import tracemalloc

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.posterior import label_sources, left_out
from pymc_hidden_ising.results.arviz_hosts import build_results
from tests.cases import draws_of, posterior_from, widened
from tests.reference import Z, assert_chain_mean

STRIP, MU = pmhi.graphs.lattice((5, 60)), np.array([-1.5, 0, 1.5])
BANDS = np.tile(np.arange(60) // 20, 5)


def model_of(coupling, x, beta=0.8):
    with pm.Model() as model:
        components = pm.Normal.dist(pm.Normal("mu", 0, 3, shape=3), pm.Data("sigma", 1.0))
        pmhi.HiddenPotts("x", coupling, beta, components, observed=pm.Data("data", x))
    return model


def exact_marginals(coupling, x, mus, beta=0.8):
    fields = (stats.norm.logpdf(x[:, None], mu) for mu in mus.reshape(-1, 3))
    return np.mean(
        [pmhi.log_partition(coupling, beta, f, n_states=3).marginals for f in fields], axis=0
    )


def assert_close(found, exact):
    """The sweeps give at least 1,000 effective draws of a node's probability."""
    assert abs(found - exact).max() < Z * 0.5 / 1000**0.5


def test_new_data_and_new_graphs_carry_the_parameters_uncertainty(rng):
    mus, other = rng.normal(MU, 0.25, (2, 150, 3)), pmhi.graphs.lattice((4, 100))
    x, new, longer = rng.normal(MU[BANDS]), rng.normal(MU[BANDS[::-1]]), rng.normal(size=400)
    idata = posterior_from(mu=mus)
    with model_of(widened(STRIP), x):
        pmhi.recover_labels(idata, random_seed=0)
        pm.set_data({"data": new})
        exact = exact_marginals(STRIP, new, mus)
        assert_close(pmhi.label_probabilities(idata).to_numpy(), exact)
        pmhi.sample_predictive(
            pmhi.recover_labels(idata, random_seed=0), labels="fitted", random_seed=0
        )
    assert (
        abs((draws_of(idata, "x_labels")[..., None] == range(3)).mean(axis=0) - exact).max()
        < Z * 0.5 / 300**0.5
    )
    assert (
        np.corrcoef(idata["posterior_predictive"]["x"].mean(["chain", "draw"]), exact @ MU)[0, 1]
        > 0.99
    )
    with model_of(widened(other), longer):
        assert_close(
            pmhi.label_probabilities(idata).to_numpy(), exact_marginals(other, longer, mus)
        )
        assert pmhi.recover_labels(idata)["posterior"]["x_labels"].shape == (2, 150, 400)


def test_draws_that_trade_numbers_do_not_throw_the_sweeps(rng):
    x, mus = rng.normal(MU[BANDS]), rng.permuted(np.tile(MU, (2, 100, 1)), axis=2)
    with model_of(widened(STRIP), x, 1.2):
        with pytest.warns(pmhi.ReliabilityWarning, match="align_components"):
            idata = pmhi.recover_labels(posterior_from(mu=mus), random_seed=0)
        exact = exact_marginals(STRIP, x, MU, 1.2)
        assert_close(pmhi.label_probabilities(idata).to_numpy(), exact)
    fitted = np.take_along_axis(draws_of(idata, "mu"), draws_of(idata, "x_labels"), axis=1)
    assert_chain_mean(fitted @ x, exact @ MU @ x)


@pytest.mark.parametrize("as_if_large", [False, True])
def test_leave_one_out_from_sweeps_matches_the_solver_with_light_tails(
    as_if_large, rng, monkeypatch
):
    if as_if_large:  # one sweep at every other draw, and no exact block
        monkeypatch.setattr(label_sources, "_FEW_NODES", 0)
        monkeypatch.setattr(left_out, "_BUDGET", 0)
        monkeypatch.setattr(label_sources, "find_cover", lambda *_: None)
    x, mus, results = rng.normal(MU[BANDS]), rng.normal(MU, 0.1, (2, 250, 3)), []
    for coupling in (STRIP, widened(STRIP)):
        idata = pmhi.compute_conditional_log_likelihood(
            posterior_from(mu=mus), model=model_of(coupling, x)
        )
        results.append(idata["log_likelihood"]["x"].to_numpy().reshape(500, 300))
    assert_chain_mean(np.exp(results[0] - results[1]).mean(axis=1), 1)
    assert (az.loo(idata, pointwise=True).pareto_k > 0.7).sum() <= 3


def test_leave_one_out_on_a_large_graph_follows_draws_that_trade_numbers(rng):
    strip = pmhi.graphs.lattice((5, 420))
    x, mus = rng.normal(MU[np.tile(np.arange(420) // 20 % 3, 5)]), rng.normal(MU, 0.04, (1, 300, 3))
    traded = np.where(np.arange(300)[:, None] // 37 % 2, mus[..., ::-1], mus)
    model, means = model_of(widened(strip), x), []
    for draws in (mus, traded):
        idata = pmhi.compute_conditional_log_likelihood(posterior_from(mu=draws), model=model)
        means.append(np.exp(idata["log_likelihood"]["x"].to_numpy()[0]).mean(axis=0))
    assert_chain_mean(means[1] / means[0], 1)


def test_the_most_probable_labels_are_those_of_the_mean_aligned_potentials(rng, caplog):
    x, mus = rng.normal(MU[BANDS]), rng.normal(MU, 0.1, (2, 20, 3))
    field = stats.norm.logpdf(x[:, None, None, None], mus).mean(axis=(1, 2))
    best = pmhi.log_partition(STRIP, 0.8e6, 1e6 * field, n_states=3).marginals.argmax(axis=1)
    mus[1] = mus[1, :, ::-1]
    narrow, wide = (
        pmhi.most_probable_labels(posterior_from(mu=mus), model=model_of(c, x))
        for c in (STRIP, widened(STRIP))
    )
    np.testing.assert_array_equal(narrow, best)
    assert (wide == best).mean() > 0.97
    assert (narrow.attrs["exact"], wide.attrs["exact"]) == (True, False)


def with_lp(lp, **draws):
    posterior = posterior_from(**draws)["posterior"]["mu"].to_dataset()
    statistics = xr.Dataset(
        {"lp": (("chain", "draw"), np.outer(lp, np.ones(posterior.sizes["draw"])))}
    )
    return build_results({"posterior": posterior, "sample_stats": statistics})


@pytest.mark.filterwarnings("ignore:.* of the draws number the states")
def test_chains_in_different_modes_are_named_with_their_gap(rng):
    modes = np.array([[-6, -5.5, 3], [-6, 0, 6], [6, -6, 0.0]])[:, None].repeat(40, axis=1)
    idata = with_lp([-950.0, -800, -801], mu=modes)
    with model_of(widened(STRIP), rng.normal(4 * MU[BANDS])):
        for answer in (
            pmhi.label_probabilities,
            pmhi.recover_labels,
            pmhi.compute_conditional_log_likelihood,
        ):
            with pytest.warns(
                pmhi.ReliabilityWarning,
                match=r"Chain 1 differs from chain 0, whose lp is lower by 150\.0, at \d+%",
            ):
                answer(idata)
        table = pmhi.compare_chains(idata)
    assert table.columns.tolist() == ["lp", "agreement", 0, 1, 2]
    assert table["agreement"].round(1).tolist()[1:] == [1, 1]
    assert table["agreement"][0] < 0.7
    np.testing.assert_allclose(table.loc[2, [0, 1, 2]], 100, atol=1)


@pytest.mark.filterwarnings("ignore::pymc_hidden_ising.MisfitWarning")
def test_an_empty_or_collapsed_class_is_pointed_out(rng):
    x = rng.normal(4 * MU[BANDS])
    with (
        model_of(STRIP, x),
        pytest.warns(pmhi.ReliabilityWarning, match=r"class \[2\] .* is empty"),
    ):
        pmhi.label_probabilities(posterior_from(mu=[[[-3, 3, 50.0]]]))
    with (
        model_of(STRIP, np.where(BANDS == 1, 0, x)),
        pytest.warns(pmhi.ReliabilityWarning, match="collapsed.*mask="),
    ):
        pmhi.label_probabilities(posterior_from(mu=[[4 * MU]]))


def test_memory_does_not_grow_with_nodes_times_draws(rng):
    lattice, peaks = pmhi.graphs.lattice((150, 150)), []
    with model_of(lattice, rng.normal(np.repeat(MU, 7500))):
        for draws in (40, 40, 2000):
            idata = posterior_from(mu=rng.normal(MU, 0.01, (1, draws, 3)))
            tracemalloc.start()
            pmhi.label_probabilities(idata)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[2] - peaks[1] < 2000 * len(lattice) / 10


def test_results_with_stored_labels_from_the_first_release_still_open(tmp_path, rng):
    """They hold `<name>_labels` and no summary, and their lp is 0."""
    x, mus = rng.normal(MU[BANDS]), rng.normal(MU, 0.1, (2, 50, 3))
    labels = np.broadcast_to(BANDS.astype(np.int8), (2, 50, 300))
    posterior = xr.Dataset(
        {
            "mu": (("chain", "draw", "mu_dim_0"), mus),
            "x_labels": (("chain", "draw", "x_labels_dim_0"), labels),
        }
    )
    statistics = xr.Dataset(
        {name: (("chain", "draw"), np.zeros((2, 50))) for name in ("lp", "labels_changed")}
    )
    build_results({"posterior": posterior, "sample_stats": statistics}).to_netcdf(
        tmp_path / "old.nc"
    )
    idata = az.from_netcdf(tmp_path / "old.nc")
    with model_of(widened(STRIP), x):
        assert_close(pmhi.label_probabilities(idata).to_numpy(), exact_marginals(STRIP, x, mus))
        np.testing.assert_array_equal(
            pmhi.align_components(idata, "mu", by="mu")["posterior"]["x_labels"], labels
        )
