"""The disease map's known answers, on libpysal's copy of the data."""

import itertools

import arviz as az
import geopandas
import libpysal
import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import softmax

import pymc_hidden_ising as pmhi
from tests.cases import draws_of, sample
from tests.reference import assert_chain_mean

COUNTIES = geopandas.read_file(libpysal.examples.get_path("sids2.shp")).set_index("NAME")
COUPLING = pmhi.Coupling.from_libpysal(libpysal.graph.Graph.build_contiguity(COUNTIES, rook=True))
EXPECTED = (COUNTIES.BIR74 * COUNTIES.SID74.sum() / COUNTIES.BIR74.sum()).to_numpy()


@pytest.fixture(scope="module")
def on_a_grid():
    """The posterior means of (beta, mu) and each county's probability, free of sampling error."""
    betas = (np.arange(30) + 0.5) * 0.025
    grid = np.array(
        list(itertools.product(betas, np.arange(-0.9, 0.1, 0.05), np.arange(0.1, 1.2, 0.05)))
    )
    prior = {beta: pmhi.log_partition(COUPLING, 2 * beta, n_states=2).log_z for beta in betas}
    logp, high = [], []
    for beta, *mu in grid:
        densities = stats.poisson.logpmf(
            COUNTIES.SID74.to_numpy()[:, None], np.outer(EXPECTED, np.exp(mu))
        )
        given = pmhi.log_partition(COUPLING, 2 * beta, densities, n_states=2)
        logp.append(given.log_z - prior[beta] - np.dot(mu, mu) / 2)
        high.append(given.marginals[:, 1])
    return softmax(logp) @ grid, softmax(logp) @ high


def test_quadrature_gives_the_known_posterior_and_hot_spots(on_a_grid):
    means, high = on_a_grid
    np.testing.assert_allclose(means, [0.298, -0.292, 0.427], atol=0.002)
    # The 21st county sits on the threshold: importance sampling put their rate at 0.0497.
    assert np.sort(1 - high)[:21].mean() == pytest.approx(0.05, abs=5e-4)
    assert [pmhi.discoveries(high, fdr=level).sum() for level in (0.049, 0.051)] == [20, 21]


@pytest.mark.parametrize("solver", ["exact", "sample"])
def test_both_solvers_reach_that_posterior_and_its_elpd(solver, on_a_grid):
    with pm.Model():
        beta = pm.Uniform("beta", 0, 0.75)
        mu = pm.Normal(
            "mu", shape=2, transform=pm.distributions.transforms.ordered, initval=[-0.5, 0.5]
        )
        components = pm.Poisson.dist(EXPECTED[:, None] * pm.math.exp(mu))
        pmhi.HiddenIsing("y", COUPLING, beta, components, solver=solver, observed=COUNTIES.SID74)
        idata = pmhi.compute_conditional_log_likelihood(
            sample(4000 if solver == "sample" else 1500)
        )
        high = pmhi.label_probabilities(idata)[1]
    assert_chain_mean(np.c_[draws_of(idata, "beta"), draws_of(idata, "mu")], on_a_grid[0])
    np.testing.assert_allclose(high, on_a_grid[1], atol=0.03)
    assert az.loo(idata, pointwise=True).pareto_k.size == 100
    terms = idata["log_likelihood"]["y"]
    assert -np.log(np.exp(-terms).mean(["chain", "draw"])).sum() == pytest.approx(-232.0, abs=1.0)
