"""What `pm.sample()` would get wrong is refused before the first draw, and each remedy works."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_hidden_ising as pmhi
from tests.cases import SMALL_GRAPHS, draws_of, posterior_from, sample
from tests.reference import assert_chain_mean

GRAPH, X = SMALL_GRAPHS["lattice"], np.array([1.2, -0.3, 0.4, 2.0, -1.5, 0.1])
QUICK = {"compile_kwargs": {"mode": "FAST_COMPILE"}}
pytestmark = pytest.mark.filterwarnings("ignore:Passing `log_likelihood`")


def sampled_model():
    with pm.Model() as model:
        theta = pm.HalfNormal("theta")
        pmhi.HiddenIsingNormal("x", GRAPH, 0.3, theta, solver="sample", observed=X)
    return model


def never(**_):
    pytest.fail("A draw was made.")


@pytest.mark.parametrize(
    "term",
    [
        lambda s: pm.Potential("term", -s[0]),
        lambda s: pm.Normal("term", pm.Deterministic("d", s[0]), observed=0.8),
        lambda s: pm.Uniform("term", 0, 1 + s[1]),
        lambda s: pmhi.Ising("term", GRAPH, 0.3, field=s[0]),
    ],
)
def test_a_term_that_reads_the_summary_is_refused(term):
    with sampled_model() as model:
        term(model["x_summary"])
        with pytest.raises(ValueError, match=r"'x_summary'.*'term' reads"):
            sample(callback=never)


def test_an_observed_summary_is_refused():
    with pytest.raises(ValueError, match=r"'x_summary'.*observed"):
        sample(model=pm.observe(sampled_model(), {"x_summary": [1.0, 6, 0]}), callback=never)


def test_a_term_may_read_labels_that_are_a_variable():
    with pm.Model():
        pm.Potential("term", 0.5 * pmhi.Ising("z", GRAPH, 0.0).sum())
        assert_chain_mean(draws_of(sample(300, 10, **QUICK), "z"), np.full(6, np.tanh(0.5)))


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize("asked", [True, ["x"]])
def test_a_log_likelihood_that_would_fail_is_refused_first(asked, by_hand):
    with sampled_model() as model:
        step = pmhi.LabelStep(model.free_RVs, **QUICK) if by_hand else None
        with pytest.raises(ValueError, match="log_likelihood of 'x'"):
            sample(step=step, idata_kwargs={"log_likelihood": asked}, callback=never)


def test_a_sampled_model_gives_every_density_that_needs_no_sum():
    with sampled_model() as model:
        pm.Normal("y", model["theta"], observed=0.5)
        pm.Deterministic("agreement", model["x_summary"][0])
        idata = sample(10, 10, idata_kwargs={"log_likelihood": ["y"]}, **QUICK)
        pm.stats.compute_log_prior(idata, progressbar=False, **QUICK)
        posterior, theta = idata["posterior"], idata["posterior"]["theta"]
        np.testing.assert_allclose(idata["log_likelihood"]["y"], stats.norm.logpdf(0.5, theta))
        del idata["log_likelihood"]
        assert pmhi.compute_conditional_log_likelihood(idata)["log_likelihood"]["x"].shape[-1] == 6
    np.testing.assert_allclose(idata["log_prior"]["theta"], stats.halfnorm.logpdf(theta))
    assert not idata["log_prior"]["x_summary"].any()
    np.testing.assert_array_equal(posterior["agreement"], posterior["x_summary"][..., 0])


def test_a_prior_without_a_log_z_can_be_left_out_of_the_log_prior():
    idata = posterior_from(z=np.ones((1, 1, 2500), int), h=[[0.05]])
    with pm.Model():
        pmhi.Ising("z", pmhi.graphs.lattice((50, 50)), 0.2, field=pm.Normal("h", 0, 0.1))
        with pytest.raises(ValueError, match="out of var_names"):
            pm.stats.compute_log_prior(idata, progressbar=False, **QUICK)
        pm.stats.compute_log_prior(idata, var_names=["h"], progressbar=False, **QUICK)
    np.testing.assert_allclose(idata["log_prior"]["h"], stats.norm.logpdf(0.05, 0, 0.1))
