"""Every table of the data given the labels, against SciPy's densities."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_hidden_ising as pmhi
from tests.cases import initial_point, log_joint, state_of

N, RNG = 240, np.random.default_rng(0)
REAL, VECTORS, COUNTS = RNG.gamma(3, size=N), RNG.normal(size=(N, 3)), RNG.poisson(2, N)
OFFSETS, COVARIATES, COV = RNG.uniform(1, 2, N), RNG.normal(size=(N, 2)), np.eye(3) + 0.4
P = np.array([0.7, 1.4, 2.5])

#: name: (table, data, a state's component, its log-density at each node)
CASES = {
    "normal": (
        "Moments",
        REAL,
        lambda p: pm.Normal.dist(p, p / 2),
        lambda x, p: stats.norm.logpdf(x, p, p / 2),
    ),
    "far_from_zero": (
        "Moments",
        1e7 + REAL,
        lambda p: pm.Normal.dist(1e7 + p),
        lambda x, p: stats.norm.logpdf(x, 1e7 + p),
    ),
    "features": (
        "Moments",
        VECTORS,
        lambda p: pm.Normal.dist(p * P, P),
        lambda x, p: stats.norm.logpdf(x, p * P, P),
    ),
    "one_covariance": (
        "Moments",
        VECTORS,
        lambda p: pm.MvNormal.dist(p * P, COV),
        lambda x, p: stats.multivariate_normal.logpdf(x, p * P, COV),
    ),
    "own_covariances": (
        "Moments",
        VECTORS,
        lambda p: pm.MvNormal.dist(P, p * COV),
        lambda x, p: stats.multivariate_normal.logpdf(x, P, p * COV),
    ),
    "counts": ("DistinctValues", COUNTS, lambda p: pm.Poisson.dist(p), stats.poisson.logpmf),
    "zero_inflated": (
        "DistinctValues",
        COUNTS,
        lambda p: pm.ZeroInflatedPoisson.dist(0.8, p),
        lambda x, p: np.log(0.8 * stats.poisson.pmf(x, p) + 0.2 * (x == 0)),
    ),
    "gamma": ("Blocks", REAL, lambda p: pm.Gamma.dist(p, 1), stats.gamma.logpdf),
    "truncated": (
        "Blocks",
        REAL,
        lambda p: pm.TruncatedNormal.dist(p, 1, lower=0, upper=30),
        lambda x, p: stats.truncnorm.logpdf(x, -p, np.inf, p),
    ),
    "student": (
        "Blocks",
        VECTORS,
        lambda p: pm.MvStudentT.dist(4, mu=p * P, scale=p * COV),
        lambda x, p: stats.multivariate_t.logpdf(x, p * P, p * COV, 4),
    ),
    "offsets": (
        "Blocks",
        COUNTS,
        lambda p: pm.Poisson.dist(OFFSETS * p),
        lambda x, p: stats.poisson.logpmf(x, OFFSETS * p),
    ),
    "regression": (
        "Blocks",
        REAL,
        lambda p: pm.Normal.dist(COVARIATES @ (p * P[:2]), p),
        lambda x, p: stats.norm.logpdf(x, COVARIATES @ (p * P[:2]), p),
    ),
    "censored_by_node": (
        "EveryNode",
        REAL,
        lambda p: pm.Censored.dist(pm.Normal.dist(p * OFFSETS), -9, 99),
        lambda x, p: stats.norm.logpdf(x, p * OFFSETS),
    ),
}


def check(model, table, densities, rng):
    """`densities` maps the parameters to an array over (state, label)."""
    state = state_of(model, initial_point(model) | {"p": P})
    assert type(state.model.sets[0].table).__name__ == table
    rows = [row.by_node(len(state.labels[0])).likelihood for row in state.rows]
    np.testing.assert_allclose(np.hstack(rows), densities(P), atol=1e-7)
    for states in (
        rng.integers(3, size=N),
        np.where(np.arange(N) < 2, 0, 2),
    ):  # a tiny class, and an empty one

        def exact(p, states=states):
            return densities(p)[states, np.arange(N)].sum()

        assert log_joint(state, states) == pytest.approx(exact(P))
        slopes = [(exact(P + h) - exact(P - h)) / 2e-3 for h in 1e-3 * np.eye(3)]
        np.testing.assert_allclose(
            state.model.value_and_gradient([P])[1], slopes, rtol=1e-3, atol=1e-3
        )


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("missing", [False, True])
def test_each_table_gives_the_density_and_gradient_of_all_the_data(name, missing, rng):
    table, data, component, logpdf = CASES[name]
    absent = np.zeros(data.shape, bool)
    absent[::7] = missing
    if name == "features":
        absent[3::5, 1] = missing

    def densities(p):
        terms = [logpdf(data, own) for own in p]
        return np.array(
            [
                np.where(absent if t.ndim == data.ndim else absent[:, 0], 0, t)
                .reshape(N, -1)
                .sum(axis=1)
                for t in terms
            ]
        )

    with pm.Model() as model:
        p = pm.Flat("p", shape=3, initval=P)
        components = [component(p[k]) for k in range(3)]
        pmhi.HiddenPotts(
            "x",
            pmhi.graphs.chain(N),
            0.0,
            components,
            solver="sample",
            observed=np.where(absent, np.nan, data),
        )
    check(model, table, densities, rng)


@pytest.mark.parametrize(("varying", "table"), [(False, "DistinctValues"), (True, "Blocks")])
def test_batch_rows_share_one_table(varying, table, rng):
    scale = np.array([[1.0], [2.0]]) if varying else np.ones((1, 1))
    with pm.Model() as model:
        components = pm.Poisson.dist(scale[..., None] * pm.Flat("p", shape=3, initval=P))
        pmhi.HiddenPotts(
            "x",
            pmhi.graphs.chain(N // 2),
            0.0,
            components,
            solver="sample",
            size=2,
            observed=COUNTS.reshape(2, -1),
        )
    check(
        model,
        table,
        lambda p: np.array(
            [stats.poisson.logpmf(COUNTS.reshape(2, -1), scale * own).ravel() for own in p]
        ),
        rng,
    )
