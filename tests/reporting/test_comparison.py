import arviz as az
import geopandas
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from shapely import box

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


def probabilities(index):
    high = np.linspace(0.1, 0.9, len(index))
    return pd.DataFrame({-1: 1 - high, 1: high}, index)


def test_a_masked_lattice_is_drawn_in_place():
    mask = np.array([[1, 0, 1], [1, 1, 0]], bool)
    lattice = pmhi.graphs.lattice((2, 3), mask=mask)
    table = probabilities(lattice.nodes)
    image = pmhi.plot_labels(table.iloc[::-1], lattice).axes[0].images[0].get_array()
    np.testing.assert_array_equal(image.mask, ~mask)
    np.testing.assert_array_equal(image[mask], table[1])


def test_networks_and_maps_are_matched_by_id():
    table = probabilities(list("abc"))
    axes = pmhi.plot_labels(table, nx.path_graph("cab")).axes[0]
    np.testing.assert_array_equal(axes.collections[-1].get_array(), table[1][list("cab")])
    areas = geopandas.GeoDataFrame(
        geometry=[box(i, 0, i + 1, 1) for i in range(3)], index=list("bca")
    )
    axes = pmhi.plot_labels(table, areas, state=-1).axes[0]
    np.testing.assert_array_equal(axes.collections[0].get_array(), table[-1][list("bca")])
    with pytest.raises(ValueError, match="set_index"):
        pmhi.plot_labels(table, areas.reset_index())


def test_a_volume_is_drawn_in_slices():
    volume = pmhi.graphs.lattice((3, 4, 9), by_axis=True)
    table = probabilities(volume[0].nodes)
    assert sum(bool(axes.images) for axes in pmhi.plot_labels(table, volume).axes) == 6
    axes = pmhi.plot_labels(table, volume, slices=2, axis=0).axes[0]
    np.testing.assert_array_equal(
        axes.images[0].get_array(), table[1].to_numpy().reshape(3, 4, 9)[2]
    )
    with pytest.raises(ValueError, match="slices must name"):
        pmhi.plot_labels(table, volume, slices=[9])


def test_a_panel_on_points_gets_a_picture_for_each_period():
    table = probabilities(pd.MultiIndex.from_product([["$1990", "$2000$"], list("abc")]))
    points = pd.DataFrame({"x": [0, 1, 2], "y": 0}, list("cab"))
    figure = pmhi.plot_labels(table, points, uncertainty=True)
    for axes, period in zip(figure.axes, table.index.levels[0], strict=False):
        assert (axes.get_title(), axes.title.get_parse_math()) == (period, False)
        np.testing.assert_allclose(
            axes.collections[0].get_array(), table.loc[period].min(axis=1)[list("cab")]
        )


def test_a_labelling_is_drawn_with_a_colour_for_each_state():
    image = pmhi.plot_labels(pd.Series([-1, 1, 1, -1]), (2, 2)).axes[0].images[0]
    assert (image.get_array().tolist(), image.cmap.N) == ([[0, 1], [1, 0]], 2)
