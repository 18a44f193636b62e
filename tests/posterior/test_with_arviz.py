"""ArviZ's functions that the manual calls right, against refits by enumeration on a grid."""

from functools import cache
from types import SimpleNamespace

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from scipy.special import expit, logsumexp, rel_entr, softmax

import pymc_hidden_ising as pmhi
from tests.cases import posterior_from
from tests.reference import Z, enumerate_labels

pytestmark = pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")  # inside ArviZ
IS_OLD = az.__version__ < "1"
arviz_1 = pytest.mark.skipif(IS_OLD, reason="this came with ArviZ 1")

X = np.array([1.4, 0.6, 1.9, -0.4, 1.1, -0.9, -1.7, -0.2, -1.3, -0.8])
CHAIN, PRIOR, COUNT = pmhi.graphs.chain(len(X)), stats.norm(1, 0.25), 4000
THETAS = np.linspace(0.01, 2.2, 220)
MEANS = np.outer(THETAS, [-1, 1])
# The error of a weighted mean of values whose sd is 1, if half the draws are effective.
ERROR = Z * (2 / COUNT) ** 0.5


@cache
def refits(beta=1.0, is_binary=False):
    """The posterior of theta, and for each node left out that of theta and the node's state."""
    x = X[:, None, None]
    own = stats.bernoulli.logpmf(x > 0, expit(MEANS)) if is_binary else stats.norm.logpdf(x, MEANS)
    law = enumerate_labels(CHAIN, beta)
    factors = own[range(len(X)), :, law.states]  # over (labelling, node, theta)
    joint = np.log(law.probabilities)[:, None] + PRIOR.logpdf(THETAS) + factors.sum(axis=1)
    without = softmax(joint[:, None] - factors, axis=(0, 2))
    left_out = np.einsum("sit,sik->itk", without, np.eye(2)[law.states])
    return SimpleNamespace(
        posterior=softmax(logsumexp(joint, axis=0)),
        left_out=left_out,
        elpd=np.log((left_out * np.exp(own)).sum(axis=(1, 2))),
        mean=(left_out * (expit(MEANS) if is_binary else MEANS)).sum(axis=(1, 2)),
    )


def predictive_cdf(values):
    """Of each node given the others, at values over (..., node)."""
    return (refits().left_out * stats.norm.cdf(values[..., None, None], MEANS)).sum(axis=(-2, -1))


@cache
def fitted(beta=1.0, is_binary=False, solver="exact"):
    """The draws are the posterior's quantiles, so what reads only them has next to no error."""
    levels = np.random.default_rng(0).permutation(COUNT).reshape(2, -1) + 0.5
    edges = THETAS + (THETAS[1] - THETAS[0]) / 2
    draws = np.interp(levels / COUNT, refits(beta, is_binary).posterior.cumsum(), edges)
    summary = {"x_summary": np.zeros((*draws.shape, 3))} if solver == "sample" else {}
    idata, x = posterior_from(theta=draws, **summary), (X > 0) * 1 if is_binary else X
    idata["observed_data"] = xr.Dataset({"x": ("x_dim_0", x)}, {"x_dim_0": range(len(x))})
    with pm.Model():
        means = pm.Normal("theta", *PRIOR.args) * np.array([-1, 1])
        classes = pm.Bernoulli.dist(logit_p=means) if is_binary else pm.Normal.dist(means)
        pmhi.HiddenIsing("x", CHAIN, beta, classes, solver=solver, observed=x)
        pmhi.compute_conditional_log_likelihood(idata)
        pmhi.sample_predictive(idata, labels="left_out", random_seed=0)
        pm.stats.compute_log_prior(idata, progressbar=False)
    return idata


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # inside ArviZ 0
def test_loo_and_compare_match_refits():
    loo = az.loo(fitted(), pointwise=True)
    np.testing.assert_allclose(loo.loo_i if IS_OLD else loo.elpd_i, refits().elpd, atol=0.01)
    table = az.compare({"apart": fitted(0.0), "chain": fitted()})
    gap = refits().elpd.sum() - refits(0.0).elpd.sum()
    assert table.index.tolist() == ["chain", "apart"]
    assert abs(table.loc["apart", "elpd_diff"]) == pytest.approx(gap, abs=0.1)  # it is rounded


@pytest.mark.skipif(not IS_OLD, reason="ArviZ 1 has no waic")
def test_waic_is_close_to_refits():
    found = az.waic(fitted(), pointwise=True).waic_i
    np.testing.assert_allclose(found, refits().elpd, atol=0.01)


@arviz_1
def test_loo_of_one_node_or_of_a_subsample_matches_refits():
    assert az.loo_i(3, fitted()).elpd == pytest.approx(refits().elpd[3], abs=0.01)
    found = az.loo_subsample(fitted(), observations=5, pointwise=True)
    chosen = np.isfinite(found.elpd_i.to_numpy())
    np.testing.assert_allclose(found.elpd_i[chosen], refits().elpd[chosen], atol=0.01)
    assert found.elpd == pytest.approx(refits().elpd.sum(), abs=Z * found.subsampling_se)


@arviz_1
def test_left_out_expectations_and_scores_match_refits():
    idata, exact, values = fitted(), refits(), np.linspace(-7, 7, 561)[:, None]
    found, _ = az.loo_expectations(idata, var_name="x")
    np.testing.assert_allclose(found, exact.mean, atol=1.5 * ERROR)
    crps = np.trapezoid((predictive_cdf(values) - (values > X)) ** 2, values, axis=0)
    np.testing.assert_allclose(-az.loo_score(idata, pointwise=True).pointwise, crps, atol=ERROR)
    weights = np.random.default_rng(0).dirichlet(np.ones(len(X)), COUNT)
    residual, total = (weights @ v**2 - (weights @ v) ** 2 for v in (X - exact.mean, X))
    found = az.loo_r2(idata, "x", summary=False)
    assert np.median(found) == pytest.approx(np.median(1 - residual / total), abs=ERROR / 2)


@arviz_1
def test_influence_on_the_posterior_matches_refits():
    exact = refits()
    shifts = abs((exact.left_out.sum(axis=2) - exact.posterior) @ THETAS)
    found, _ = az.loo_influence(fitted(), group="posterior", standardize=False)
    np.testing.assert_allclose(found["theta"], shifts, atol=0.02 * shifts.max())


def jensen_shannon(first, second):
    """The cumulative distance of Kallioinen et al., from the chances of evenly spaced values."""
    p, q = first.cumsum(), second.cumsum()
    divergence = rel_entr(p, (p + q) / 2) + rel_entr(q, (p + q) / 2)
    return np.sqrt(divergence.sum() / np.log(2) / (p + q).sum())


@arviz_1
@pytest.mark.parametrize("solver", ["exact", "sample"])
def test_sensitivity_to_the_prior_matches_refits(solver):
    idata, slopes = fitted(solver=solver), []
    draws = idata["posterior"]["theta"].to_numpy()
    spanned = (draws.min() <= THETAS) & (draws.max() >= THETAS)
    base = refits().posterior[spanned] / refits().posterior[spanned].sum()
    for power in (0.8, 1.25):
        scaled = softmax(np.log(base) + (power - 1) * PRIOR.logpdf(THETAS[spanned]))
        distance = max(jensen_shannon(base[::step], scaled[::step]) for step in (1, -1))
        slopes.append(distance / abs(np.log2(power)))
    found = az.psense(idata, "theta", group="prior", alphas=(0.8, 1.25))["theta"]
    assert found.item() == pytest.approx(np.mean(slopes), rel=0.03)


def drawn(plots, visual, name="x"):
    artist = plots.get_viz(visual, name)
    return artist.get_xydata() if hasattr(artist, "get_xydata") else artist.get_offsets()


@arviz_1
def test_plots_of_left_out_draws_show_what_refits_give():
    idata = fitted()
    points = drawn(az.plot_loo_interval(idata, point_estimate="median"), "prediction_markers")
    np.testing.assert_allclose(predictive_cdf(points[:, 1]), 0.5, atol=ERROR / 2)
    levels, excess = drawn(az.plot_loo_pit(idata), "ecdf_lines").T
    for sign in (-1, 1):  # the curve lies between those of the exact values, moved either way
        exact = (predictive_cdf(X)[:, None] <= levels + sign * ERROR / 2).mean(axis=0)
        assert (sign * (exact - levels - excess) > -1e-9).all()
    points = drawn(az.plot_loo_pava(fitted(is_binary=True)), "lines")
    np.testing.assert_allclose(points[:, 0], np.sort(refits(is_binary=True).mean), atol=ERROR / 2)


@arviz_1
def test_the_plot_of_pareto_k_has_a_low_value_for_each_node():
    points = drawn(az.plot_khat(az.loo(fitted(), pointwise=True)), "khat", "pareto_k")
    assert len(points) == len(X)
    assert (points[:, 1] < 0.7).all()
