import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp

import pymc_hidden_ising as pmhi
from tests.cases import SMALL_GRAPHS, log_joint, model_logp, state_of, value_of
from tests.reference import assert_follows, enumerate_labels, log_likelihood

GRAPH = SMALL_GRAPHS["triangles_and_island"]
RNG = np.random.default_rng(0)
X, COUNTS, OFFSETS = RNG.normal(size=(6, 2)), np.array([0, 3, 1, 0, 7, 2]), RNG.uniform(1, 2, 6)
MEANS, COV = np.array([[-1, 0.5], [1, 0.2]]), np.array([[1, 0.4], [0.4, 2]])

#: name: (components, data, log-densities of shape (n, K) or (n, d, K))
EMISSIONS = {
    "poisson_offsets": (
        lambda: [pm.Poisson.dist(OFFSETS * rate) for rate in (1, 3)],
        COUNTS,
        stats.poisson.logpmf(COUNTS[:, None], np.outer(OFFSETS, [1, 3])),
    ),
    "one_batched": (
        lambda: pm.Poisson.dist(np.outer(OFFSETS, [1, 3])),
        COUNTS,
        stats.poisson.logpmf(COUNTS[:, None], np.outer(OFFSETS, [1, 3])),
    ),
    "features": (
        lambda: [pm.Normal.dist(mean, 2) for mean in MEANS],
        X,
        stats.norm.logpdf(X[..., None], MEANS.T, 2),
    ),
    "mv_normal": (
        lambda: pm.MvNormal.dist(MEANS, COV),
        X,
        np.stack([stats.multivariate_normal.logpdf(X, mean, COV) for mean in MEANS], axis=1),
    ),
    "impossible_state": (
        lambda: [pm.DiracDelta.dist(0), pm.Poisson.dist(2)],
        COUNTS,
        np.stack([np.where(COUNTS, -np.inf, 0), stats.poisson.logpmf(COUNTS, 2)], axis=1),
    ),
    "symbolic": (
        lambda: pm.Weibull.dist([1.0, 2.0], 2.0),
        OFFSETS,
        stats.weibull_min.logpdf(OFFSETS[:, None], [1, 2], scale=2),
    ),
}


def per_node(log_densities):
    return log_densities.reshape(6, -1, 2).sum(axis=1)


@pytest.mark.parametrize("emission", EMISSIONS)
@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("solver", ["exact", "sample"])
def test_the_likelihood_matches_enumeration(emission, missing, solver):
    components, data, log_densities = EMISSIONS[emission]
    if missing:
        data, log_densities = data.astype(float), log_densities.copy()
        where = (2, 1) if emission == "features" else 2
        data[where], log_densities[where], data[4], log_densities[4] = np.nan, 0, np.nan, 0
    with pm.Model() as model:
        pmhi.HiddenIsing("x", GRAPH, 0.6, components(), field=0.2, solver=solver, observed=data)
    if solver == "exact":
        assert not model.free_RVs
        found = model_logp(model)
    else:
        assert [rv.name for rv in model.free_RVs] == ["x_summary"]
        state = state_of(model)
        found = logsumexp(
            [log_joint(state, states) for states in itertools.product([0, 1], repeat=6)]
        )
        found -= np.log(
            sum(
                np.exp(state.prior(0).log_weight(z))
                for z in enumerate_labels(GRAPH, 0).states.astype(np.int8)
            )
        )
    assert found == pytest.approx(log_likelihood(GRAPH, 0.6, per_node(log_densities), 0.2))


def test_a_discrete_likelihood_sums_to_one_and_matches_its_draws():
    coupling, chances = pmhi.graphs.lattice((2, 2)), [0.1, 0.5, 0.8]
    dist = pmhi.HiddenPotts.dist(coupling, 1.2, pm.Bernoulli.dist(chances), field=[0.3, 0, -0.2])
    data_sets = np.array(list(itertools.product([0, 1], repeat=4)))
    likelihoods = np.exp(value_of(pm.logp(dist, data_sets)))
    assert likelihoods.sum() == pytest.approx(1)
    many = pm.distributions.shape_utils.change_dist_size(dist, (5000,))
    exact = enumerate_labels(coupling, 0)._replace(probabilities=likelihoods)
    assert_follows(pm.draw(many, random_seed=0), exact)


@pytest.mark.parametrize(
    ("theta", "sigma", "data"),
    [
        (0.7, 1.3, X[:, 0]),
        ([0.7], 1.3, X[:, :1]),
        ([0.7, -0.2], 1.3, X),
        ([0.7, -0.2], [1.3, 0.5], np.where(X > 0.5, np.nan, X)),
        ([0.7, -0.2], OFFSETS[:, None], X),
        (0.7, OFFSETS, X[:, 0]),
    ],
)
def test_the_papers_model_matches_enumeration(theta, sigma, data):
    with pm.Model() as model:
        pmhi.HiddenIsingNormal("x", GRAPH, 0.6, theta, sigma=sigma, observed=data)
    densities = np.stack([stats.norm.logpdf(data, s * np.array(theta), sigma) for s in (-1, 1)], -1)
    assert model_logp(model) == pytest.approx(
        log_likelihood(GRAPH, 0.6, per_node(np.nan_to_num(densities)))
    )


@pytest.mark.parametrize(
    ("name", "solver"), [("curie_weiss", "exact"), ("signed", "exact"), ("chain", "bethe")]
)
def test_compiled_gradients_and_hessians_match_enumeration(name, solver):
    coupling, data = SMALL_GRAPHS[name], np.where(COUNTS == 1, np.nan, COUNTS)
    with pm.Model() as model:
        p = pm.Flat("p", shape=4)
        components = [pm.Poisson.dist(pt.exp(p[k])) for k in (0, 1)]
        pmhi.HiddenIsing(
            "x", coupling, abs(p[2]), components, field=p[3] * OFFSETS, solver=solver, observed=data
        )

    def exact(p):
        densities = np.nan_to_num(stats.poisson.logpmf(data[:, None], np.exp(p[:2])))
        return log_likelihood(coupling, p[2], densities, p[3] * OFFSETS)

    def slopes(function, p, h):
        return np.array([function(p + step) - function(p - step) for step in h * np.eye(4)]) / (
            2 * h
        )

    point = np.array([-0.3, 1.1, 0.7, 0.2])
    np.testing.assert_allclose(
        model.compile_dlogp()({"p": point}), slopes(exact, point, 1e-5), atol=1e-7
    )
    mode = None if name == "signed" else "FAST_COMPILE"
    hessian = model.compile_fn(model.d2logp(negate_output=False), mode=mode)({"p": point})
    np.testing.assert_allclose(
        hessian, slopes(lambda q: slopes(exact, q, 3e-4), point, 3e-4), rtol=1e-5, atol=1e-5
    )


def test_an_impossible_state_leaves_the_gradient_finite():
    data = np.array([-1.0, 2.0, 0.5, -0.2, 3.0, 1.0])
    with pm.Model() as model:
        p = pm.Flat("p")
        pmhi.HiddenIsing(
            "x", GRAPH, 0.5, [pm.Normal.dist(), pm.LogNormal.dist(p, 1)], observed=data
        )

    def exact(p):
        densities = [stats.norm.logpdf(data), stats.lognorm.logpdf(data, 1, scale=np.exp(p))]
        return log_likelihood(GRAPH, 0.5, np.stack(densities, axis=1))

    assert model.compile_dlogp()({"p": 0.3}) == pytest.approx(
        (exact(0.30001) - exact(0.29999)) / 2e-5
    )


def test_an_invalid_parameter_of_one_component_makes_the_whole_likelihood_zero():
    with pm.Model() as model:
        components = [pm.Normal.dist(0, 1), pm.Normal.dist(1, pm.Flat("sigma", initval=1))]
        pmhi.HiddenIsing("x", GRAPH, 0.5, components, observed=X[:, 0])
    assert model_logp(model, {"sigma": -1.0}) == -np.inf


def test_the_mean_field_density_is_m_n_plus_the_exact_constants(rng):
    n, theta = 300, np.array([0.5, -0.3])
    coupling = pmhi.graphs.curie_weiss(n)
    x = pmhi.simulate(coupling, 1.5, theta, random_seed=rng).x
    lowest = min(
        pmhi.theory.mean_field_objective(u, theta, x, 1.5) for u in np.linspace(-1, 1, 4001)
    )
    constants = (
        stats.norm.logpdf(x).sum() + n * np.log(2) - 0.75 - pmhi.log_partition(coupling, 1.5).log_z
    )
    found = value_of(
        pm.logp(pmhi.HiddenIsingNormal.dist(coupling, 1.5, theta, solver="mean_field"), x)
    )
    assert found == pytest.approx(constants - n * lowest, abs=1e-4)


def test_batched_parameters_give_one_likelihood_each():
    thetas, betas = np.array([[0.7, -0.2], [0.1, 1.0], [2, 0]]), np.array([0.2, 0.5, 0.9])
    dist = pmhi.HiddenIsingNormal.dist(GRAPH, betas, thetas)
    data = pm.draw(dist, random_seed=0, mode="FAST_COMPILE")
    assert data.shape == (3, 6, 2)
    expected = [
        log_likelihood(
            GRAPH, beta, per_node(stats.norm.logpdf(x[..., None], np.outer(theta, [-1, 1])))
        )
        for x, theta, beta in zip(data, thetas, betas, strict=True)
    ]
    np.testing.assert_allclose(pm.logp(dist, data).eval(), expected)


def test_untidy_data_give_the_same_likelihood():
    clean = np.where(COUNTS == 1, np.nan, COUNTS)
    frozen = clean.copy()
    frozen.flags.writeable = False
    forms = [
        clean.astype(np.float32),
        frozen,
        np.repeat(clean, 2)[::2],
        [0, 3, None, 0, 7, 2],
        np.ma.masked_equal(COUNTS, 1),
        pd.Series([0, 3, pd.NA, 0, 7, 2], dtype="Int64"),
        pd.Series(clean, index=range(1990, 1996)),
        xr.DataArray(clean),
    ]
    found = []
    for form in [clean, *forms]:
        with pm.Model() as model:
            pmhi.HiddenIsing("x", GRAPH, 0.6, pm.Poisson.dist([1, 3]), observed=form)
        found.append(float(model_logp(model)))
    assert len(set(found)) == 1


NAMED = pmhi.Coupling(GRAPH.to_scipy(), nodes=list("abcdef"))


@pytest.mark.parametrize(
    ("coupling", "options", "message"),
    [
        (GRAPH, {"observed": [1]}, "6 nodes"),
        (GRAPH, {"observed": pd.Series(COUNTS, range(1, 7)).sort_values()}, "sort_index"),
        (GRAPH, {"observed": COUNTS.reshape(2, 3)}, "Flatten"),
        (GRAPH, {"observed": np.ones((2, 6))}, "Transpose"),
        (GRAPH, {"observed": COUNTS + 0.5}, "whole number"),
        (GRAPH, {"observed": [0, 1, np.inf, 0, 0, 0]}, "infinite"),
        (GRAPH, {"observed": pd.Series(COUNTS).sort_values()}, r"coupling.align"),
        (GRAPH, {"observed": pd.Series(COUNTS, list("012345"))}, "only in type"),
        (NAMED, {"observed": pd.Series(COUNTS, list("abcdfe"))}, "another order"),
        (NAMED, {"observed": pd.Series(COUNTS, list("abcdez"))}, "Unknown ids.*'z'"),
        (NAMED, {"observed": pd.Series(COUNTS, list("abcdee"))}, "repeats"),
        (NAMED, {"observed": xr.DataArray(COUNTS, {"node": list("bacdef")})}, "another order"),
        (NAMED, {"observed": COUNTS, "dims": "backwards"}, "coord 'backwards'.*another order"),
        (
            NAMED,
            {"observed": [0, 1, -1, 0, 0, 0], "solver": "sample"},
            "impossible at the nodes 'c'",
        ),
        (pmhi.graphs.lattice((50, 50)), {"solver": "exact"}, "width 50"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_model_unchanged(coupling, options, message):
    with pm.Model(coords={"backwards": list("fedcba")}) as model:
        rates = pm.HalfNormal("rates", shape=2)
        with pytest.raises(ValueError, match=message):
            pmhi.HiddenIsing("x", coupling, 0.5, pm.Poisson.dist(rates), **options)
    assert (list(model.named_vars), list(model.coords)) == (["rates"], ["backwards"])


def test_bad_components_are_refused():
    with pm.Model():
        for components, data, message in [
            ([pm.Normal("a"), pm.Normal("b")], X, "registered"),
            ([1.0, 2.0], X, r"\.dist\(\)"),
            (pm.Normal.dist([0, 1, 2]), X, "HiddenPotts"),
            ([pm.Normal.dist(), pm.Poisson.dist(1)], X, "discrete and continuous"),
            ([pm.Normal.dist(OFFSETS)] * 2, X, r"\(n, 1\)"),
            (pm.MvNormal.dist(MEANS, COV), np.where(X > 0.5, np.nan, X), "part of the vector"),
        ]:
            with pytest.raises((ValueError, TypeError), match=message):
                pmhi.HiddenIsing("x", GRAPH, 0.5, components, observed=data)
        with pytest.raises(ValueError, match="one coordinate for each column"):
            pmhi.HiddenIsingNormal("x", GRAPH, 0.5, 1.0, observed=X)


def test_auto_sums_out_narrow_graphs_samples_wide_ones_and_says_so(caplog):
    caplog.set_level("INFO", "pymc")
    with pm.Model() as model:
        for name, shape in (("narrow", (4, 30)), ("costly", (20, 20)), ("wide", (50, 50))):
            pmhi.HiddenIsingNormal(
                name, pmhi.graphs.lattice(shape), 0.3, 1.0, observed=np.ones(np.prod(shape))
            )
    assert [rv.name for rv in model.free_RVs] == ["costly_summary", "wide_summary"]
    assert "narrow: using solver='exact'" in caplog.text
    assert "too wide" in caplog.text


def test_a_density_that_cannot_be_exact_is_refused():
    dist = pmhi.HiddenIsingNormal.dist(pmhi.graphs.lattice((50, 50)), 0.3, 1.0)
    assert pm.draw(dist, mode="FAST_COMPILE").shape == (2500,)
    with pytest.raises(ValueError, match="too wide"):
        pm.logp(dist, np.zeros(2500))


@pytest.mark.parametrize("container", [dict, pd.Series])
def test_known_labels_may_be_given_by_id(container):
    coupling, x = pmhi.graphs.chain(list("abcd")), np.arange(4.0)

    def logp(labels):
        classes = pm.Normal.dist([0.0, 2.0])
        return value_of(pm.logp(pmhi.HiddenPotts.dist(coupling, 0.5, classes, labels=labels), x))

    assert logp(container({"d": 0, "b": 1})) == logp([np.nan, 1, np.nan, 0]) != logp(None)
    with pytest.raises(ValueError, match="Unknown ids in labels: 'e'"):
        logp(container({"e": 0}))
