import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import pymc_hidden_ising as pmhi
from pymc_hidden_ising import graphs
from pymc_hidden_ising.estimators.posterior_mean import summarise_posterior
from pymc_hidden_ising.estimators.sample import Sample
from tests.reference import Z


def study(coupling, betas, theta, methods, replicates, **options):
    return pmhi.efficiency_study(
        coupling,
        betas,
        theta,
        methods=methods,
        replicates=replicates,
        random_seed=0,
        progressbar=False,
        **options,
    )


def assert_meets_limits(found):
    """Within Monte Carlo error, and the few percent by which a finite n differs from the limit."""
    limit = found["limiting_variance"]
    assert (
        abs(found["scaled_variance"] - limit) < Z * found["scaled_variance_mcse"] + 0.03 * limit
    ).all()
    assert (abs(found["bias"]) < Z * found["bias_mcse"]).all()
    assert (
        abs(found["coverage"] - 0.95) < Z * np.sqrt(0.95 * 0.05 / found.attrs["replicates"])
    ).all()
    assert not found["n_failed"].any()


@pytest.mark.parametrize(
    "build",
    [
        lambda: graphs.curie_weiss(2000),
        lambda: graphs.erdos_renyi(2000, 0.2, random_seed=0).normalized("max"),
        lambda: graphs.stochastic_block([500, 500], [[0.4, 0.2], [0.2, 0.4]], random_seed=0),
    ],
)
def test_variances_match_their_limits_without_bias_on_both_sides_of_one(build):
    assert_meets_limits(study(build(), [0.5, 1.6], [0.7, 0.2], ["iid", "mean_field", "amle"], 600))


def test_the_exact_mle_beats_iid_on_pairs():
    found = study(graphs.pairs(2000), [2.0], 0.5, ["iid", "mle"], 1000).isel(beta=0)
    assert_meets_limits(found)
    assert found["scaled_variance"].sel(estimator="mle") < 0.85 * found["scaled_variance"].sel(
        estimator="iid"
    )


def test_the_posterior_mean_is_efficient_and_is_the_exact_one(rng):
    coupling = graphs.curie_weiss(500)
    assert_meets_limits(study(coupling, [1.5], 0.8, ["posterior"], 100))
    x, grid = pmhi.simulate(coupling, 1.2, 0.6, random_seed=0).x, np.linspace(0.2, 1, 200)
    logp = np.array(
        [pmhi.log_partition(coupling, 1.2, t * x).log_z - (500 + 0.01) * t**2 / 2 for t in grid]
    )
    means = [
        abs(summarise_posterior(Sample.of(x, 1.0), coupling, 1.2, rng).theta.item())
        for _ in range(20)
    ]
    exact = np.average(grid, weights=np.exp(logp - logp.max()))
    assert abs(np.mean(means) - exact) < Z * np.std(means, ddof=1) / np.sqrt(20)


def test_failed_fits_are_counted_and_reported():
    def fragile(x, coupling, beta):
        if x[0] > 0:
            raise RuntimeError("broke")
        return abs(x).mean()

    def failed(x, coupling, beta):
        seen.append(x[0] > 0)
        return 1.0

    seen = []
    with pytest.warns(pmhi.ReliabilityWarning, match="fits failed.*fragile: RuntimeError: broke"):
        found = study(graphs.curie_weiss(50), [0.5], 1.0, [fragile, failed], 40)
    assert found["n_failed"].to_numpy().tolist() == [[sum(seen), 0]]


def test_results_do_not_depend_on_the_executor_even_if_a_dask_worker_dies(tmp_path):
    marker, home = tmp_path / "died", os.getpid()

    def deadly(x, coupling, beta):
        if beta > 1 and os.getpid() != home and not marker.exists():
            marker.touch()
            os._exit(1)
        return abs(x).mean()

    arguments = (graphs.curie_weiss(2000), [0.5, 1.5], 1.0, ["mean_field", deadly], 300)
    alone = study(*arguments)
    with ThreadPoolExecutor(2) as threads:
        xr.testing.assert_identical(study(*arguments, executor=threads), alone)
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        xr.testing.assert_identical(study(*arguments, executor=client.get_executor()), alone)
    assert marker.exists()


def test_the_plot_draws_points_over_limits():
    found = study(graphs.curie_weiss(200), [1.5, 0.5], 1.0, ["iid", "mean_field"], 20)
    heights = [line.get_ydata().tolist() for line in pmhi.plot_efficiency(found).axes[0].lines]
    for name in ("limiting_variance", "scaled_variance"):
        assert found[name].sel(estimator="mean_field").sortby("beta").to_numpy().tolist() in heights


def test_an_invalid_method_is_refused_before_any_work():
    with pytest.raises(ValueError, match="too sparse"):
        study(graphs.chain(100), [0.5], 1.0, ["mean_field"], 10)


def test_the_legend_lies_above_the_results():
    found = study(graphs.curie_weiss(200), [0.5, 1.5], 1.0, ["iid", "amle", "mle", "auto"], 10)
    figure = pmhi.plot_efficiency(found)
    figure.canvas.draw()
    ax = figure.axes[0]
    top = float((found["scaled_variance"] + 2 * found["scaled_variance_mcse"]).max())
    assert ax.transData.transform((1, top))[1] < ax.get_legend().get_window_extent().y0
