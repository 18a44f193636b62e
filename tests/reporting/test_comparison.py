import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.colors import to_hex

import pymc_hidden_ising as pmhi
from tests.cases import posterior_from

COUPLING = pmhi.graphs.curie_weiss(2000)
X = pmhi.simulate(COUPLING, 1.5, [0.0, 0.8], random_seed=0).x
ESTIMATES = [pmhi.estimate(X, COUPLING, 1.5, method=method) for method in ("iid", "mean_field")]
THETA = np.random.default_rng(0).normal([0.0, 0.8], 0.03, (2, 500, 2))


def mirrored():
    return posterior_from(theta=THETA * np.array([1, -1])[:, None, None])


def test_the_table_aligns_signs_and_uses_one_interval_probability():
    table = pmhi.compare_estimates(mirrored(), ESTIMATES, truth=[0, 0.8], ci_prob=0.8)
    assert table.columns[:5].tolist() == ["mean", "sd", "eti80_lb", "eti80_ub", "bound_sd"]
    assert table.loc["theta[1]"].index.tolist() == ["posterior", "iid", "mean_field"]
    posterior = table.xs("posterior", level="method")
    np.testing.assert_allclose(posterior["mean"], THETA.mean(axis=(0, 1)))
    np.testing.assert_allclose(posterior["eti80_lb"], np.quantile(THETA, 0.1, axis=(0, 1)))
    assert (posterior["r_hat"] < 1.02).all()
    assert (table.loc["theta[1]", "mean"] > 0.7).all()
    iid = table.xs("iid", level="method")
    np.testing.assert_allclose(iid["eti80_ub"] - iid["mean"], 1.2815516 * ESTIMATES[0].se)
    bound = np.diag(np.linalg.inv(pmhi.theory.information([0, 0.8], 1.5))) / 2000
    np.testing.assert_allclose(iid["bound_sd"], np.sqrt(bound))


def test_estimates_survive_netcdf(tmp_path):
    idata = pmhi.add_estimates(pmhi.add_estimates(mirrored(), ESTIMATES[0]), ESTIMATES[1:])
    idata.to_netcdf(tmp_path / "fit.nc")
    group = az.from_netcdf(tmp_path / "fit.nc")["estimates"]
    np.testing.assert_array_equal(group["theta"].sel(estimator="iid"), ESTIMATES[0].theta)
    np.testing.assert_array_equal(group["theta_cov"].sel(estimator="mean_field"), ESTIMATES[1].cov)


def test_the_plot_shows_each_estimate_and_keeps_names_as_text():
    name = r"cost $\oops$"
    figure = pmhi.plot_comparison(mirrored(), {name: ESTIMATES[1]}, truth=[0, 0.8])
    figure.canvas.draw()
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [
        "posterior",
        name,
        "efficiency bound",
        "truth",
    ]
    drawn = np.concatenate([np.ravel(line.get_xdata()) for line in figure.axes[1].lines])
    assert np.isclose(drawn, abs(ESTIMATES[1].theta[1])).any()
    assert figure.axes[1].get_xlim()[0] > 0.5


def test_mismatched_estimates_are_refused():
    with pytest.raises(ValueError, match="shape"):
        pmhi.compare_estimates(posterior_from(theta=THETA[..., 0]), ESTIMATES)
    with pytest.raises(ValueError, match="repeat"):
        pmhi.compare_estimates(mirrored(), ESTIMATES * 2)


def test_stored_estimates_give_the_same_table_and_can_be_plotted(tmp_path):
    estimates = {"z": ESTIMATES[0], "a": ESTIMATES[1]}
    idata = posterior_from(theta=THETA, other=THETA[..., 1])
    pmhi.add_estimates(idata, {"z": ESTIMATES[1]})
    pmhi.add_estimates(idata, pmhi.estimate(X[:, 1]), var_name="other")
    pmhi.add_estimates(idata, estimates).to_netcdf(tmp_path / "fit.nc")
    stored = az.from_netcdf(tmp_path / "fit.nc")["estimates"]
    for truth in (None, [0, -0.8]):
        tables = (pmhi.compare_estimates(idata, e, truth=truth) for e in (stored, estimates))
        pd.testing.assert_frame_equal(*tables)
    other = pmhi.compare_estimates(idata, stored, var_name="other").loc["other"]
    assert other.index.tolist() == ["posterior", "iid"]
    assert len(pmhi.plot_comparison(idata, stored).axes) == 2
    with pytest.raises(ValueError, match="No estimates"):
        pmhi.compare_estimates(idata, idata["posterior"])


def test_a_replaced_estimate_leaves_nothing_behind():
    idata = pmhi.add_estimates(pmhi.add_estimates(mirrored(), ESTIMATES[0]), pmhi.estimate(X))
    assert pmhi.compare_estimates(idata, idata["estimates"])["bound_sd"].isna().all()


def test_a_group_without_its_design_is_compared_too():
    group = pmhi.add_estimates(mirrored(), ESTIMATES)["estimates"]
    old = xr.Dataset(
        {f"theta{end}": group[f"theta{end}"] for end in ("", "_se", "_cov", "_u", "_converged")}
    )
    tables = (pmhi.compare_estimates(mirrored(), e) for e in (old, ESTIMATES))
    pd.testing.assert_frame_equal(*tables)
    pmhi.plot_comparison(mirrored(), old.assign(theta_se=old["theta_se"] * np.inf)).canvas.draw()


def test_each_legend_entry_has_the_colour_of_its_interval():
    figure = pmhi.plot_comparison(mirrored(), ESTIMATES, ci_prob=0.95)
    table = pmhi.compare_estimates(mirrored(), ESTIMATES, ci_prob=0.95).loc["theta[1]"]
    expected = {name: [row.eti95_lb, row.eti95_ub] for name, row in table.iterrows()}
    centre, bound = table.loc["posterior", ["mean", "bound_sd"]]
    expected["efficiency bound"] = centre + 1.959964 * bound * np.array([-1, 1])
    figure.canvas.draw()
    legend, (density, *lines) = figure.legends[0], figure.axes[1].lines
    by_colour = {to_hex(line.get_color()): line.get_xdata()[::2] for line in lines}
    for text, handle in zip(legend.get_texts(), legend.legend_handles, strict=True):
        np.testing.assert_allclose(
            by_colour[to_hex(handle.get_color())], expected.pop(text.get_text())
        )
    assert not expected
    assert to_hex(density.get_color()) == to_hex(legend.legend_handles[0].get_color())
    box = legend.get_window_extent()
    assert figure.axes[1].bbox.x1 < box.x0 < box.x1 <= figure.bbox.x1
