"""Data that change after definition, known labels, and the rest of PyMC's conventions."""

import inspect

import jax
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims
import pytest
from pymc.sampling.jax import get_jaxified_logp
from pymc.testing import Domain, assert_support_point_is_expected, check_logp
from scipy import stats

import pymc_hidden_ising as pmhi
from tests.cases import SMALL_GRAPHS, draws_of, model_logp, posterior_from, sample
from tests.reference import assert_chain_mean, enumerate_labels, log_likelihood

GRAPH, X = SMALL_GRAPHS["lattice"], np.array([1.2, -0.3, 0.4, 2.0, -1.5, 0.1])
each_solver = pytest.mark.parametrize("solver", ["exact", "sample"])


@each_solver
@pytest.mark.parametrize(
    ("new", "message"), [(X, "whole number"), (np.full(6, np.inf), "infinite")]
)
def test_data_that_arrive_later_are_checked_too(solver, new, message):
    with pm.Model() as model:
        rates = pm.HalfNormal("rates", shape=2)
        pmhi.HiddenIsing(
            "x",
            GRAPH,
            0.3,
            pm.Poisson.dist(rates),
            solver=solver,
            observed=pm.Data("d", np.ones(6)),
        )
        pm.set_data({"d": abs(new)})
        with pytest.raises(ValueError, match=message):
            pmhi.label_probabilities(posterior_from(rates=[[[1, 2.0]]]))
        if solver == "sample":
            with pytest.raises(ValueError, match=message):
                sample(5, 5)
        elif new is X:
            assert model_logp(model, {"rates_log__": np.zeros(2)}) == -np.inf


@pytest.mark.parametrize("mode", [None, "FAST_COMPILE"])
def test_a_compiled_density_sums_out_entries_that_are_masked_later(mode):
    with pm.Model() as model:
        pmhi.HiddenIsing("x", GRAPH, 0.3, pm.Normal.dist([-1, 1]), observed=pm.Data("d", X))
        logp = model.compile_logp(mode=mode)
        pm.set_data({"d": np.ma.masked_equal(np.where(X > 1, -999, X), -999)})
    densities = stats.norm.logpdf(X[:, None], [-1, 1]) * (X <= 1)[:, None]
    assert logp({}) == pytest.approx(log_likelihood(GRAPH, 0.3, densities))


def test_data_are_not_cast_to_a_components_small_dtype():
    counts = np.array([0, 255, 256, 512, 65536, 3])
    with pm.Model() as model:
        pmhi.HiddenIsing(
            "y", GRAPH, 0.3, [pm.DiracDelta.dist(0), pm.Geometric.dist(0.01)], observed=counts
        )
    densities = np.c_[np.where(counts, -np.inf, 0), stats.geom.logpmf(counts, 0.01)]
    assert model_logp(model) == pytest.approx(log_likelihood(GRAPH, 0.3, densities), rel=1e-6)


def test_jax_gets_the_exact_second_derivatives():
    with pm.Model() as model:
        p = pm.Flat("p", shape=2)
        pmhi.HiddenIsingNormal("x", GRAPH, abs(p[0]), p[1], observed=X)
    logp, point, steps = get_jaxified_logp(model), np.array([0.4, 0.8]), 1e-3 * np.eye(2)

    def exact(p):
        return log_likelihood(GRAPH, p[0], stats.norm.logpdf(X[:, None], [-p[1], p[1]]))

    expected = [
        [
            sum(s * t * exact(point + s * a + t * b) for s in (1, -1) for t in (1, -1)) / 4e-6
            for a in steps
        ]
        for b in steps
    ]
    np.testing.assert_allclose(jax.hessian(lambda p: logp([p]))(point), expected, rtol=1e-4)


@each_solver
def test_parameters_and_data_may_come_from_pymc_dims(solver):
    with pm.Model(coords={"state": range(2), "node": range(6)}):
        mu, beta = pymc.dims.Normal("mu", 0, 1, dims="state"), pymc.dims.HalfNormal("beta", 0.3)
        data = pymc.dims.Data("data", 3 * X, dims="node")
        pmhi.HiddenIsing(
            "x",
            GRAPH,
            beta,
            pm.Normal.dist(mu.values + np.array([-4, 4])),
            solver=solver,
            observed=data,
        )
        idata = pmhi.compute_conditional_log_likelihood(pmhi.recover_labels(sample(50, 50)))
        pmhi.sample_predictive(idata, labels="fitted")
        assert pmhi.label_probabilities(idata)[1][[4, 3]].round(2).tolist() == [0, 1]


def test_pymcs_keywords_work_or_are_refused_by_name():
    with pm.Model():
        pmhi.Ising("z", GRAPH, 0.3, default_transform=None, transform=None, total_size=None)
        for keyword in ("default_transform", "transform", "total_size", "rng", "obsreved"):
            with pytest.raises((ValueError, TypeError), match=f"{keyword}="):
                pmhi.HiddenIsingNormal("x", GRAPH, 0.3, 1.0, **{keyword: 5})


def test_each_distribution_has_an_rv_type():
    components = pm.Normal.dist([-1, 1])
    built = {
        pmhi.Ising: pmhi.Ising.dist(GRAPH, 0.3),
        pmhi.Potts: pmhi.Potts.dist(GRAPH, 0.3, n_states=2),
        pmhi.HiddenIsing: pmhi.HiddenIsing.dist(GRAPH, 0.3, components),
        pmhi.HiddenPotts: pmhi.HiddenPotts.dist(GRAPH, 0.3, components),
    }
    for kind, rv in built.items():
        assert [other for other in built if isinstance(rv.owner.op, other)] == [kind]
    assert isinstance(pmhi.HiddenIsingNormal.dist(GRAPH, 0.3, 1.0).owner.op, pmhi.HiddenIsingNormal)


@pytest.mark.parametrize("hidden", [False, True])
def test_pymcs_own_check_of_a_density_passes(hidden):
    def reference(value, beta):
        if hidden:
            return log_likelihood(GRAPH, beta, stats.norm.logpdf(value[:, None], [-1, 1]))
        return np.log(
            enumerate_labels(GRAPH, beta).probabilities[(value > 0) @ 2 ** np.arange(6)[::-1]]
        )

    class OnTheGraph(pmhi.HiddenIsingNormal if hidden else pmhi.Ising):
        @classmethod
        def dist(cls, beta):
            return super().dist(GRAPH, beta, *[1.0] * hidden)

    values = [X, -(X**2)] if hidden else [np.sign(X).astype(int), np.ones(6, int)]
    betas = Domain([0, 0.1, 0.9, 2.1, np.inf])
    check_logp(
        OnTheGraph,
        Domain(values, edges=(None, None), shape=(6,), dtype=values[0].dtype.name),
        {"beta": betas},
        reference,
    )


@pytest.mark.parametrize("size", [None, (2,)])
def test_pymcs_own_check_of_a_support_point_passes(size):
    field, shape = np.where(np.eye(3)[[0, 1, 2, 2, 1, 0]], 0, -np.inf), (*(size or ()), 6)
    with pm.Model() as model:
        pmhi.Potts("x", GRAPH, 0.5, n_states=3, field=field, size=size)
    assert_support_point_is_expected(model, np.broadcast_to([0, 1, 2, 2, 1, 0], shape))
    with pm.Model() as model:
        pmhi.HiddenPotts("x", GRAPH, 0.5, pm.Normal.dist([5, 6, 7]), field=field, size=size)
    assert_support_point_is_expected(model, np.broadcast_to([5, 6, 7, 7, 6, 5], shape))


KNOWN = np.array([np.nan, 1, np.nan, -1, -1, np.nan])
PINS = np.where(np.isnan(KNOWN)[:, None] | (KNOWN[:, None] == [-1, 1]), 0, -np.inf)


@each_solver
def test_known_labels_are_data_and_leave_the_prior_alone(solver):
    densities, grid = stats.norm.logpdf(X[:, None], [-1, 1]), np.linspace(0.005, 0.995, 100)
    with pm.Model():
        pmhi.HiddenIsingNormal(
            "x", GRAPH, pm.Uniform("beta"), 1.0, labels=KNOWN, solver=solver, observed=X
        )
        weights = np.exp([log_likelihood(GRAPH, beta, densities + PINS) for beta in grid])
        assert_chain_mean(draws_of(sample(), "beta"), np.average(grid, weights=weights))
        idata = pmhi.compute_conditional_log_likelihood(posterior_from(beta=[[0.4]]))
        exact = enumerate_labels(GRAPH, 0.4, log_densities=densities + PINS)
        np.testing.assert_allclose(pmhi.label_probabilities(idata), exact.marginals)
    without = [
        enumerate_labels(GRAPH, 0.4, 0, None, PINS + densities * (1 - e[:, None])).log_z
        for e in np.eye(6)
    ]
    np.testing.assert_allclose(idata["log_likelihood"]["x"][0, 0], exact.log_z - np.array(without))


@pytest.mark.parametrize(("name", "solver"), [("chain", "bethe"), ("curie_weiss", "mean_field")])
def test_known_labels_hold_under_the_approximations(name, solver):
    with pm.Model() as model:
        pmhi.HiddenIsingNormal(
            "x",
            SMALL_GRAPHS[name],
            0.4,
            pm.HalfNormal("t"),
            labels=KNOWN,
            solver=solver,
            observed=X,
        )
        found = pmhi.label_probabilities(posterior_from(t=[[1.0]]))
    densities = stats.norm.logpdf(X[:, None], [-1, 1]) + PINS
    np.testing.assert_allclose(
        found, enumerate_labels(SMALL_GRAPHS[name], 0.4, 0, None, densities).marginals, atol=0.04
    )
    assert np.isfinite(model_logp(model, {"t_log__": 0.0}))


def test_bad_known_labels_are_refused():

    for labels, message in [
        (KNOWN[:5], "6 nodes"),
        (KNOWN * 0, r"2 \* z - 1"),
        (pd.Series(KNOWN)[::-1], "another order"),
    ]:
        with pm.Model(), pytest.raises(ValueError, match=message):
            pmhi.HiddenIsingNormal("x", GRAPH, 0.4, 1.0, labels=labels, observed=X)
    with pm.Model(), pytest.raises(ValueError, match="impossible at the nodes 4"):
        pmhi.HiddenIsing(
            "x", GRAPH, 0.4, [pm.Uniform.dist(-1, 3), pm.Normal.dist()], labels=KNOWN, observed=X
        )


def test_the_graph_of_a_gradient_does_not_grow_with_the_states():
    sizes = []
    for n_states in (5, 127):
        with pm.Model() as model:
            mu = pm.Normal("mu", shape=n_states)
            pmhi.HiddenPotts(
                "x", SMALL_GRAPHS["chain"], 0.3, [pm.Normal.dist(2 * m) for m in mu], observed=X
            )
        sizes.append(len(model.compile_dlogp(mode="FAST_COMPILE").f.maker.fgraph.apply_nodes))
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize(
    ("kind", "others"),
    [
        (pmhi.Ising, {}),
        (pmhi.Potts, {"n_states": 3}),
        (pmhi.HiddenIsing, {"comp_dists": pm.Normal.dist([0, 1])}),
        (pmhi.HiddenPotts, {"comp_dists": pm.Normal.dist([0, 1, 2])}),
        (pmhi.HiddenIsingNormal, {"theta": 1.0}),
    ],
)
def test_a_missing_name_model_or_argument_is_explained(kind, others):
    remedies = rf"^{kind.__name__} takes a name first.*{kind.__name__}\.dist"
    with pytest.raises(TypeError, match=remedies):
        kind("x", GRAPH, 0.3, **others)
    with pm.Model():
        with pytest.raises(TypeError, match=remedies):
            kind(GRAPH, 0.3, **others)
        with pytest.raises(TypeError, match=remedies):
            kind(coupling=GRAPH, beta=0.3, **others)
        with pytest.raises(TypeError, match=f"^{kind.__name__}: missing.*'beta'"):
            kind("x", GRAPH, **others)
        named = kind(name="x", coupling=GRAPH, beta=0.3, **others)
    assert named.type.shape == kind.dist(GRAPH, 0.3, **others).type.shape == (6,)
    assert list(inspect.signature(kind).parameters)[:3] == ["name", "coupling", "beta"]
