"""A prior that is nearly all positive passes, unless the data want its negative part."""

import numpy as np
import pymc as pm
import pytest

import pymc_hidden_ising as pmhi
from tests.cases import draws_of, sample

GRID = pmhi.graphs.lattice((20, 20), periodic=True)
CHEQUERED = np.indices((20, 20)).sum(axis=0).ravel() % 2 * 2 - 1
NOISE = np.random.default_rng(0).normal(size=400)


def sampled_beta(prior, x, coupling=GRID):
    with pm.Model():
        pmhi.HiddenIsingNormal("x", coupling, prior(), 1.5, observed=x)
        return draws_of(sample(100, 100, compute_convergence_checks=False), "beta")


def normal():
    return pm.Normal("beta", 0.3, 0.1)


def test_data_that_want_a_negative_beta_are_refused_and_the_remedy_works():
    with pytest.raises(ValueError, match=r"reaches 0.*negative weights"):
        sampled_beta(normal, x := 1.5 * CHEQUERED + NOISE)
    assert sampled_beta(normal, x, GRID.reweighted(lambda i, j: -1)).mean() > 0.4


@pytest.mark.parametrize("options", [{}, {"default_transform": None}])
def test_a_prior_that_ends_at_zero_lets_beta_pile_up_there(options):
    x = 1.5 * CHEQUERED + NOISE
    assert sampled_beta(lambda: pm.HalfNormal("beta", 0.3, **options), x).mean() < 0.02
