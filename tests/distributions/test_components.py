"""Components that are bounded, built from others or custom, against SciPy's densities."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from scipy import stats

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.structure.class_tables import class_table
from pymc_hidden_ising.structure.densities import Densities
from pymc_hidden_ising.structure.hidden_data import HiddenData
from pymc_hidden_ising.structure.label_sets import label_sets
from tests.cases import model_logp, posterior_from, sample
from tests.reference import enumerate_labels, log_likelihood

GRAPH, P = pmhi.graphs.chain(12), np.array([0.8, 2.1])
REAL = np.tile([0.0, 1.3, 3.0], 4)  # so few values that each is evaluated once, where that is right
SPREAD, COUNTS = np.linspace(0.1, 2.9, 12), np.tile([0, 1, 3], 4)
OFFSETS = np.linspace(1, 2, 12)
REWRITTEN = Mode("py", "fast_run").excluding("fusion", "inplace")
normal, poisson = stats.norm, stats.poisson


def censored(x, p, upper=3):
    inside = np.where(x == upper, normal.logsf(x, p), normal.logpdf(x, p))
    return np.where(x == 0, normal.logcdf(0, p), inside)


def from_zero(x, p):
    return normal.logpdf(x, p) - normal.logsf(0, p)


def with_offsets(value, rate):
    return pm.logp(pm.Poisson.dist(rate * OFFSETS), value)


def each(family):
    return lambda p: [family(p[0]), family(p[1])]


#: name: (data, comp_dists, a state's log-density at each node, or one for each state)
CASES = {
    "truncated": (SPREAD, each(lambda p: pm.TruncatedNormal.dist(p, 1, lower=0)), from_zero),
    "truncated_batch": (REAL, lambda p: pm.TruncatedNormal.dist(p, 1, lower=0), from_zero),
    "truncated_by_node": (
        SPREAD,
        each(lambda p: pm.TruncatedNormal.dist(p * OFFSETS, 1, lower=0, upper=np.full(12, np.inf))),
        lambda x, p: from_zero(x, p * OFFSETS),
    ),
    "opposite_bounds": (
        SPREAD,
        lambda p: pm.TruncatedNormal.dist(p, 1, lower=[-np.inf, 0], upper=[2, np.inf]),
        [lambda x, p: stats.truncnorm.logpdf(x, -np.inf, 2 - p, p), from_zero],
    ),
    "truncated_other": (
        SPREAD,
        lambda p: pm.Truncated.dist(pm.Logistic.dist(p, 1), lower=0),
        lambda x, p: stats.logistic.logpdf(x, p) - stats.logistic.logsf(0, p),
    ),
    "censored": (REAL, lambda p: pm.Censored.dist(pm.Normal.dist(p), 0, 3), censored),
    "censored_below": (
        REAL,
        each(lambda p: pm.Censored.dist(pm.Normal.dist(p * OFFSETS), 0, None)),
        lambda x, p: censored(x, p * OFFSETS, np.inf),
    ),
    "censored_counts": (
        COUNTS,
        each(lambda p: pm.Censored.dist(pm.Poisson.dist(p), None, 3)),
        lambda x, p: np.where(x == 3, poisson.logsf(2, p), poisson.logpmf(x, p)),
    ),
    "mixture": (
        REAL,
        each(
            lambda p: pm.Mixture.dist(
                [0.3, 0.7], [pm.Normal.dist(), pm.TruncatedNormal.dist(p, 1, lower=0)]
            )
        ),
        lambda x, p: np.log(0.3 * normal.pdf(x) + 0.7 * np.exp(from_zero(x, p))),
    ),
    "mixture_batch": (
        REAL,
        lambda p: pm.NormalMixture.dist([0.3, 0.7], p[:, None] * np.array([1, 2]), [1, 0.5]),
        lambda x, p: np.log(0.3 * normal.pdf(x, p) + 0.7 * normal.pdf(x, 2 * p, 0.5)),
    ),
    "zero_inflated": (
        COUNTS,
        lambda p: pm.ZeroInflatedPoisson.dist(0.8, p * OFFSETS[:, None]),
        lambda x, p: np.log(0.8 * poisson.pmf(x, p * OFFSETS) + 0.2 * (x == 0)),
    ),
    "hurdle_counts": (
        COUNTS,
        lambda p: pm.HurdlePoisson.dist(0.8, p),
        lambda x, p: np.log(np.where(x == 0, 0.2, 0.8 * poisson.pmf(x, p) / poisson.sf(0, p))),
    ),
    "hurdle": (
        REAL,
        each(lambda p: pm.HurdleLogNormal.dist(0.8, p, 1)),
        lambda x, p: np.log(np.where(x == 0, 0.2, 0.8 * stats.lognorm.pdf(x, 1, 0, np.exp(p)))),
    ),
    "closed_offsets": (
        COUNTS,
        each(lambda p: pm.CustomDist.dist(p, logp=with_offsets, dtype="int64")),
        lambda x, p: poisson.logpmf(x, p * OFFSETS),
    ),
    "closed_offsets_batch": (
        COUNTS,
        lambda p: pm.CustomDist.dist(p, logp=with_offsets, dtype="int64"),
        lambda x, p: poisson.logpmf(x, p * OFFSETS),
    ),
    "derived": (
        REAL,
        each(
            lambda p: pm.CustomDist.dist(p, dist=lambda m, size: 2 * pm.Normal.dist(m, size=size))
        ),
        lambda x, p: normal.logpdf(x, 2 * p, 2),
    ),
    "derived_with_offsets": (
        REAL,
        each(
            lambda p: pm.CustomDist.dist(
                p, dist=lambda m, size: pm.Normal.dist(m, size=size) + OFFSETS, size=12
            )
        ),
        lambda x, p: normal.logpdf(x, p + OFFSETS),
    ),
}


def slopes(function):
    return [(function(P + h) - function(P - h)) / 2e-5 for h in 1e-5 * np.eye(2)]


@pytest.mark.filterwarnings("ignore:Scan return signature")  # from Truncated, on PyMC 5
@pytest.mark.parametrize("solver", ["exact", "sample"])
@pytest.mark.parametrize("name", CASES)
def test_density_gradient_and_answers_match_scipy(name, solver):
    data, comp_dists, logpdf = CASES[name]
    present, states = np.arange(12) != 4, (np.arange(12) % 5 > 1) | (data > 2)

    def densities(p):
        pairs = zip(logpdf if isinstance(logpdf, list) else [logpdf] * 2, p, strict=True)
        return np.transpose([np.where(present, f(data, own), 0) for f, own in pairs])

    def exact(p):
        if solver == "exact":
            return log_likelihood(GRAPH, 0.4, densities(p))
        return densities(p)[np.arange(12), states.astype(int)].sum()

    with pm.Model() as model:
        components, observed = (
            comp_dists(pm.Flat("p", shape=2, initval=P)),
            np.where(present, data, np.nan),
        )
        pmhi.HiddenIsing("x", GRAPH, 0.4, components, solver=solver, observed=observed)
    logp, p = model.logp(), model.value_vars[0]
    gradient = pt.grad(logp, p)  # pm.sample() asks for it, even if the labels are sampled
    if solver == "sample":
        table = class_table(Densities(HiddenData(*label_sets(model))), reads_other_labels=False)
        table.update(states.astype(np.int8))
        logp, gradient = table.logp, pt.grad(table.logp, p)
    found = pm.pytensorf.compile([p], [logp, gradient], mode=REWRITTEN)(P)
    assert found[0] == pytest.approx(exact(P))
    np.testing.assert_allclose(found[1], slopes(exact), atol=1e-5)
    np.testing.assert_allclose(
        pmhi.label_probabilities(posterior_from(p=[[P]]), model=model),
        enumerate_labels(GRAPH, 0.4, log_densities=densities(P)).marginals,
        atol=1e-7,
    )


@pytest.mark.parametrize("name", ["censored", "closed_offsets"])
def test_sampled_labels_run_from_end_to_end(name):
    data, comp_dists, _ = CASES[name]
    with pm.Model():
        components = comp_dists(pm.Gamma("p", 50, 50 / P))
        pmhi.HiddenIsing("x", GRAPH, 0.4, components, solver="sample", observed=data)
        idata = sample(20, 50, chains=1, compile_kwargs={"mode": REWRITTEN})
        terms = pmhi.compute_conditional_log_likelihood(idata)["log_likelihood"]["x"]
    assert np.isfinite(terms).all() and np.ptp(idata["posterior"]["p"].to_numpy(), axis=1).all()


@pytest.mark.parametrize("solver", ["exact", "sample"])
@pytest.mark.parametrize("how", ["logp", "dist", "also_passed", "nested"])
def test_a_function_that_closes_over_a_variable_is_refused(how, solver):
    with pm.Model():
        sigma = pm.HalfNormal("sigma")
        function = {"logp": lambda value, mu: pm.logp(pm.Normal.dist(mu, sigma), value)}
        if how == "dist":
            function = {"dist": lambda mu, size: pm.Normal.dist(mu, sigma, size=size)}
        custom = pm.CustomDist.dist(sigma if how == "also_passed" else 1.0, **function)
        if how == "nested":
            custom = pm.Mixture.dist([0.5, 0.5], [custom, pm.Normal.dist()])
        with pytest.raises(ValueError, match="random variable 'sigma'"):
            pmhi.HiddenIsing("x", GRAPH, 0.4, [pm.Normal.dist(), custom], solver=solver)


def test_the_variable_may_be_passed_as_a_parameter():
    def logp(value, mu, sigma):
        return pm.logp(pm.Normal.dist(mu, sigma), value)

    with pm.Model() as model:
        components = pm.CustomDist.dist(P, pm.Flat("sigma", initval=1), logp=logp)
        pmhi.HiddenIsing("x", GRAPH, 0.4, components, observed=REAL)
    expected = log_likelihood(GRAPH, 0.4, normal.logpdf(REAL[:, None], P, 1.5))
    assert model_logp(model, {"sigma": 1.5}) == pytest.approx(expected)


@pytest.mark.parametrize(
    "logp", [lambda x, p: -((x - p) ** 2).sum(), lambda x, p: -((x - p * OFFSETS[:, None]) ** 2)]
)
def test_a_logp_of_the_wrong_shape_is_refused(logp):
    with pytest.raises(ValueError, match="one term for each value"):
        pmhi.HiddenIsing.dist(GRAPH, 0.4, pm.CustomDist.dist(P, logp=logp))


@pytest.mark.parametrize("kind", [pmhi.HiddenIsing, pmhi.HiddenPotts])
@pytest.mark.parametrize("n", [12, 200])
def test_components_with_the_state_first_are_told_to_be_a_list(kind, n):
    mu, chain = np.outer(P, np.linspace(1, 2, n)), pmhi.graphs.chain(n)
    with pm.Model() as model:
        with pytest.raises(ValueError, match="Pass a list") as error:
            kind("x", chain, 0.0, pm.Normal.dist(mu), observed=np.ones(n))
        assert "HiddenPotts" not in str(error.value)
        kind("x", chain, 0.0, [pm.Normal.dist(mu[0]), pm.Normal.dist(mu[1])], observed=np.ones(n))
    assert model_logp(model) == pytest.approx(np.log(normal.pdf(1, mu).mean(axis=0)).sum())
