"""Priors, solvers and sizes that would give a wrong answer or none, and data that are sparse."""

import numpy as np
import pymc as pm
import pymc.dims
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from pymc.distributions.shape_utils import change_dist_size
from scipy import sparse, stats

import pymc_hidden_ising as pmhi
from tests.cases import model_logp, posterior_from
from tests.reference import enumerate_labels, log_likelihood

CHAIN, LATTICE = pmhi.graphs.chain(6), pmhi.graphs.lattice((3, 3))
COUNTS = np.random.default_rng(0).poisson(0.6, (6, 3))


def by_logp(dist):
    return pm.CustomDist("b", logp=lambda value: pm.logp(dist, value), initval=0.5)


def by_potential():
    beta = pm.Flat("b", initval=0.5)
    pm.Potential("prior", pm.logp(pm.Gamma.dist(2, 4), beta))
    return beta


NEGATIVE = {
    "normal": lambda: pm.Normal("b", 0.1, 1),
    "tail": lambda: pm.Normal("b", 0.3, 0.1),
    "far_tail": lambda: pm.Normal("b", 100, 0.1),
    "sliver": lambda: pm.Uniform("b", -0.001, 1),
    "regression": lambda: pm.HalfNormal("a") + pm.Normal("b", 0, 0.01) * 0.5,
    "discrete": lambda: 0.1 * pm.DiscreteUniform("b", -1, 5),
    "failing_draws": lambda: pm.Normal("b", 1, pm.Normal("a", 1, 1)),
    "uniform": lambda: pm.Uniform("b", -0.1, 1),
    "flat": lambda: 2 + pm.Flat("b"),
    "shifted": lambda: pm.Deterministic("d", pm.HalfNormal("b") - 0.2),
    "hierarchical": lambda: pm.Normal("b", pm.HalfFlat("m"), 1),
    "one_entry": lambda: pm.Normal("b", [5, 0], 1),
    "ordered": lambda: pm.Normal("b", shape=2, transform=transforms.ordered, initval=[1, 2]),
    "custom": lambda: by_logp(pm.Normal.dist(0.2, 1)),
    "dims": lambda: pymc.dims.Flat("b"),
    "data": lambda: pm.Data("b", -0.2),
}
POSITIVE = {
    "half_normal": lambda: pm.HalfNormal("b"),
    "truncated": lambda: pm.TruncatedNormal("b", 0.1, 1, lower=0),
    "untransformed": lambda: pm.HalfNormal("b", default_transform=None),
    "on_a_grid": lambda: pt.constant([0.1, 0.3])[pm.Bernoulli("b", 0.5)],
    "difference": lambda: pt.diff(
        pm.Flat("b", shape=2, transform=transforms.ordered, initval=[0, 1])
    ),
    "half_flat": lambda: pm.HalfFlat("b", default_transform=None),
    "exp": lambda: pt.exp(pm.Flat("b")),
    "transformed": lambda: pm.Normal("b", transform=transforms.log, initval=1),
    "interval": lambda: pm.Flat("b", transform=transforms.Interval(0, 1), initval=0.5),
    "custom": lambda: by_logp(pm.Gamma.dist(2, 4)),
    "potential": by_potential,
    "observed": lambda: pm.Normal("o", observed=0.4) * pm.Beta("b", 1, 1),
    "labels": lambda: 0.2 + 0.1 * pmhi.Ising("b", CHAIN, 0.1)[0],
    "failing_draws": lambda: pm.Gamma("b", pm.Normal("a", 1, 1), 1),
    "dims": lambda: pymc.dims.HalfFlat("b"),
    "placeholder": pt.dscalar,
}


@pytest.mark.parametrize("name", NEGATIVE)
def test_a_beta_that_reaches_below_zero_is_refused(name):
    with pm.Model(), pytest.raises(ValueError, match=r"negative.*negative weights"):
        pmhi.HiddenIsingNormal("x", CHAIN, NEGATIVE[name](), 1.0)


@pytest.mark.parametrize("name", POSITIVE)
def test_a_positive_beta_may_be_written_in_any_way(name):
    with pm.Model():
        pmhi.Ising("z", CHAIN, POSITIVE[name]())


def test_an_improper_prior_on_beta_is_pointed_out(caplog):
    caplog.set_level("WARNING", "pymc")
    with pm.Model():
        pmhi.Ising("proper", CHAIN, pm.HalfNormal("a"))
        assert not caplog.text
        pmhi.Ising("improper", CHAIN, pm.HalfFlat("b"))
    assert "improper posterior" in caplog.text


def test_negative_weights_stand_for_a_negative_beta():
    z = np.array([1, -1, -1, 1, -1, 1])
    with pm.Model() as model:
        pmhi.Ising("z", CHAIN.reweighted(lambda i, j: -1), 0.35, observed=z)
    expected = -0.35 * z[1:] @ z[:-1] - np.log(2) - 5 * np.log(2 * np.cosh(0.35))
    assert model_logp(model) == pytest.approx(expected)


@pytest.mark.parametrize("solver", ["bethe", "auto"])
def test_bethe_infers_neither_beta_nor_a_field_where_loops_matter(solver):
    ends = pmhi.Coupling.from_edgelist([(0, 5)], nodes=range(6))
    with pm.Model():
        beta, field = pm.HalfNormal("beta"), pm.Normal("field")
        for number, (coupling, given, options, unknown) in enumerate(
            [
                (LATTICE, beta, {}, "beta"),
                ([CHAIN, ends], [beta, 0.3], {}, "beta"),
                (LATTICE, 0.3, {"field": field}, "field"),
                (LATTICE, 0.3, {}, None),
                (LATTICE, 0.1, {"field": field}, None),
                (CHAIN, beta, {"field": field}, None),
            ]
        ):
            if unknown and solver == "bethe":
                with pytest.raises(ValueError, match=f"unknown {unknown}.*solver='auto'"):
                    pmhi.Ising(f"z{number}", coupling, given, solver=solver, **options)
            else:
                pmhi.Ising(f"z{number}", coupling, given, solver=solver, **options)


def test_bethes_response_to_a_field_is_right_wherever_it_is_allowed():
    torus, strongest = pmhi.graphs.lattice((6, 6), periodic=True), np.arctanh(0.5 / 3) - 1e-9
    with pm.Model():
        pmhi.Ising("z", torus, strongest, field=pm.Normal("h"), solver="bethe")
    bethe, exact = (
        pmhi.log_partition(torus, strongest, 0.01, solver=solver).marginals[0] @ [-1, 1]
        for solver in ("bethe", "exact")
    )
    assert bethe == pytest.approx(exact, rel=0.015)


@pytest.mark.parametrize(
    ("kind", "arguments", "options"),
    [
        (pmhi.Ising, (), {}),
        (pmhi.Potts, (), {"n_states": 3}),
        (pmhi.HiddenIsing, (pm.Normal.dist([0, 1]),), {}),
        (pmhi.HiddenPotts, (pm.Normal.dist([0, 1, 2]),), {}),
        (pmhi.HiddenIsingNormal, (1.0,), {}),
    ],
)
def test_a_batch_past_the_limit_is_refused_however_it_is_asked_for(kind, arguments, options):
    def build(*name, **size):
        return (kind if name else kind.dist)(*name, CHAIN, 0.3, *arguments, **options, **size)

    shape = {"shape": (10**8, 6), "size": 10**8 if arguments else None}  # else nodes come first
    for attempt in (
        lambda: build(size=10**8),
        lambda: build(size=(10**4, 10**4)),
        lambda: build(**shape),
        lambda: build("x", size=10**8),
        lambda: build("x", **shape),
        lambda: change_dist_size(build(), 10**8),
        lambda: change_dist_size(build(size=10**4), 10**4, expand=True),
    ):
        with pm.Model() as model, pytest.raises(ValueError, match=r"at most.*smaller batches"):
            attempt()
        assert not model.named_vars
    assert build(size=10**4).type.shape == (10**4, 6)


@pytest.mark.parametrize("solver", ["exact", "sample"])
@pytest.mark.parametrize(
    "container",
    [sparse.csr_matrix, sparse.coo_array, lambda a: pm.Data("d", sparse.csr_matrix(1.0 * a))],
)
def test_sparse_counts_are_read_with_their_zeros(container, solver):
    rates = np.array([0.3, 1.0])
    densities = stats.poisson.logpmf(COUNTS[..., None], rates).sum(axis=1)
    with pm.Model() as model:
        components = pm.Poisson.dist(rates * pm.Flat("scale", initval=1))
        pmhi.HiddenIsing("y", CHAIN, 0.3, components, solver=solver, observed=container(COUNTS))
        found = pmhi.label_probabilities(posterior_from(scale=[[1.0]]))
    np.testing.assert_allclose(found, enumerate_labels(CHAIN, 0.3, 0, None, densities).marginals)
    if solver == "exact":
        assert model_logp(model, {"scale": 1.0}) == pytest.approx(
            log_likelihood(CHAIN, 0.3, densities)
        )


def test_other_arguments_may_be_sparse_unless_that_is_ambiguous_or_huge():
    found, expected = (
        pmhi.log_partition(CHAIN, 0.3, field, n_states=3).log_z
        for field in (sparse.csr_array(COUNTS), COUNTS)
    )
    assert found == expected
    with pytest.raises(TypeError, match="dict from node id"):
        pmhi.HiddenIsingNormal.dist(CHAIN, 0.3, 1.0, labels=sparse.coo_array(np.ones(6)))
    with pm.Model(), pytest.raises(ValueError, match="fewer columns"):
        pmhi.HiddenIsingNormal("x", CHAIN, 0.3, 1.0, observed=sparse.coo_array((6, 10**9)))


@pytest.mark.parametrize("family", [pm.Poisson, pm.HalfNormal])
def test_a_missing_offset_is_named_and_any_number_may_fill_it(family):
    offsets, y = np.array([1, 2, np.nan, 3, 1, 1]), np.array([1, 4, np.nan, 0, 2, 1])

    def log_density(offsets):
        with pm.Model() as model:
            classes = family.dist(offsets[:, None] * pm.Gamma("rates", 2, 1, shape=2))
            pmhi.HiddenIsing("y", CHAIN, 0.3, classes, observed=y)
        return model_logp(model, {"rates_log__": np.array([0, 1.0])})

    with pytest.raises(ValueError, match=r"holds NaN, first at \[2, 0\].*any will do"):
        log_density(offsets)
    one, other = (log_density(np.nan_to_num(offsets, nan=fill)) for fill in (1, 50))
    assert np.isfinite(one) and one == pytest.approx(other)
