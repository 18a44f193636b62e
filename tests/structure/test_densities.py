"""The shortcuts to each node's log-density in each state, against SciPy."""

import numpy as np
import pymc as pm
import pytest
from scipy import sparse, stats

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.steps.moves import Tuning
from tests.cases import initial_point, log_joint, state_of

N, D = 1500, 5
P, SCALES = np.array([0.7, 1.4, 2.5]), np.linspace(0.5, 3, D)


def negative_binomial(y, mu, alpha):
    return stats.nbinom.logpmf(y, alpha, alpha / (alpha + mu))


#: name: (a component of a mean, the log-density of counts under that mean)
FAMILIES = {
    "poisson": (pm.Poisson.dist, stats.poisson.logpmf),
    "negative_binomial": (
        lambda mu: pm.NegativeBinomial.dist(mu=mu, alpha=SCALES),
        lambda y, mu: negative_binomial(y, mu, SCALES),
    ),
    "zero_inflated": (
        lambda mu: pm.ZeroInflatedNegativeBinomial.dist(0.8, mu=mu, alpha=2),
        lambda y, mu: np.logaddexp(
            np.log(0.8) + negative_binomial(y, mu, 2), np.where(y == 0, np.log(0.2), -np.inf)
        ),
    ),
    "binomial": (
        lambda mu: pm.Binomial.dist(500, mu / (mu + 400)),
        lambda y, mu: stats.binom.logpmf(y, 500, mu / (mu + 400)),
    ),
    "beta_binomial": (
        lambda mu: pm.BetaBinomial.dist(n=np.full(D, 500), alpha=mu, beta=np.full(D, 400.0)),
        lambda y, mu: stats.betabinom.logpmf(y, 500, mu, 400),
    ),
}


def model_of(component, data):
    with pm.modelcontext(None) as model:
        p = pm.Flat("p", shape=3, initval=P)
        components = [component(p[k]) for k in range(3)]
        pmhi.HiddenPotts("x", pmhi.graphs.chain(N), 0.0, components, solver="sample", observed=data)
    return model


def counts_and_sizes(rng):
    sizes = rng.lognormal(0, 0.5, (N, 1))
    return rng.poisson(sizes * SCALES * rng.gamma(2, size=(N, D))), sizes


def check(state, densities, rng):
    """`densities` maps a state's parameter to each node's log-density."""
    p, labels = state.point["p"], rng.integers(3, size=N)
    np.testing.assert_allclose(state.rows[0].likelihood, [*map(densities, p)], 1e-7, 2e-6)

    def exact(p):
        return sum(densities(own)[labels == k].sum() for k, own in enumerate(p))

    assert log_joint(state, labels) == pytest.approx(exact(p), rel=1e-8)
    if state.rows[0].excess is None:
        slopes = [(exact(p + h) - exact(p - h)) / 2 / h.sum() for h in np.diag(1e-4 * p)]
        np.testing.assert_allclose(state.model.value_and_gradient([p])[1], slopes, 1e-4, 1e-3)


def kind(state):
    return type(state.model.sets[0].densities).__name__


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("missing", [False, True])
def test_counts_with_offsets_near_and_far_from_the_initial_point(family, missing, rng):
    (component, logpmf), (counts, sizes) = FAMILIES[family], counts_and_sizes(rng)
    absent = missing & (rng.random(counts.shape) < 0.2)
    with pm.Model():
        model = model_of(lambda p: component(sizes * SCALES * p), np.where(absent, np.nan, counts))
    state = state_of(model, initial_point(model))
    assert kind(state) == ("Densities" if family == "beta_binomial" else "Offsets")
    for p in (P, P**3, P * [1e-3, 1, 300]):
        check(
            state.at({"p": p}),
            lambda own: np.where(absent, 0, logpmf(counts, sizes * SCALES * own)).sum(axis=1),
            rng,
        )


def test_sparse_counts_and_new_data(rng):
    counts, sizes = counts_and_sizes(rng)
    with pm.Model():
        offsets = pm.Data("sizes", sizes[:, 0])[:, None]
        model = model_of(lambda p: pm.Poisson.dist(offsets * SCALES * p), sparse.csr_array(counts))
    state = state_of(model)
    pm.set_data({"sizes": (sizes := 2 * sizes[::-1])[:, 0]}, model=model)
    state = state.initial(state.model, state.point)
    assert kind(state) == "Offsets"
    check(state, lambda p: stats.poisson.logpmf(counts, sizes * SCALES * p).sum(axis=1), rng)


def test_where_the_polynomials_fail_the_true_densities_decide(rng):
    """A kink in the offset, which lies outside the data at the initial point."""
    counts, sizes = counts_and_sizes(rng)
    with pm.Model():
        model = model_of(lambda p: pm.Poisson.dist(pm.math.minimum(sizes * p, 50) * SCALES), counts)
    near = state_of(model).labelled({0: np.full(N, 2, np.int8)})
    far = near.at({"p": np.array([1.0, 2.0, 40.0])})
    assert kind(near) == "Offsets"
    assert near.excess() == 0 != far.excess()
    check(
        far, lambda p: stats.poisson.logpmf(counts, np.minimum(sizes * p, 50) * SCALES).sum(1), rng
    )
    low, high = sorted([near, far], key=lambda state: state.excess())
    chance = np.exp(low.excess() - high.excess())
    kept = sum(Tuning().keeps(high, low, rng) for _ in range(400))
    assert stats.binomtest(kept, 400, chance).pvalue > 1e-4
    assert Tuning().keeps(low, high, rng)


def test_two_unrelated_offsets_get_no_shortcut(rng):
    (counts, sizes), background = counts_and_sizes(rng), rng.random((N, 1))
    with pm.Model():
        model = model_of(lambda p: pm.Poisson.dist(sizes * SCALES * p + background), counts)
    state = state_of(model)
    assert kind(state) == "Densities"
    check(
        state, lambda p: stats.poisson.logpmf(counts, sizes * SCALES * p + background).sum(1), rng
    )


COV = np.eye(D) + 0.4
QUADRATIC = {
    "features": (
        lambda m, p: pm.Normal.dist(m + p * SCALES, p),
        lambda x, p: np.nansum(stats.norm.logpdf(x, p * SCALES, p), axis=1),
    ),
    "one_covariance": (
        lambda m, p: pm.MvNormal.dist(m + p * SCALES, COV),
        lambda x, p: np.nan_to_num(stats.multivariate_normal.logpdf(x, p * SCALES, COV)),
    ),
    "own_covariances": (
        lambda m, p: pm.MvNormal.dist(m + SCALES, p * COV),
        lambda x, p: np.nan_to_num(stats.multivariate_normal.logpdf(x, SCALES, p * COV)),
    ),
}


@pytest.mark.parametrize("name", QUADRATIC)
@pytest.mark.parametrize("centre", [0.0, 1e6])
def test_quadratic_densities_with_missing_data_and_a_very_narrow_class(name, centre, rng):
    (component, logpdf), data = QUADRATIC[name], centre + rng.normal(size=(N, D))
    data[3::5, 1] = np.nan if name == "features" else centre
    data[::7] = np.nan
    with pm.Model():
        state = state_of(model_of(lambda p: component(centre, p), data))
    assert kind(state) == "Quadratic"
    check(state, lambda p: logpdf(data - centre, p), rng)
    narrow = state.at({"p": P * [1e-5, 1, 1]}).rows[0].likelihood
    np.testing.assert_allclose(narrow[0], logpdf(data - centre, 1e-5 * P[0]), 1e-6, 1e-6)
