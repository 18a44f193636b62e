"""A summed-out fit in a mode of negligible mass."""

import numpy as np
import pymc as pm
import pytest

import pymc_hidden_ising as pmhi
from tests.cases import sample

TRUTH = np.repeat([0, 1, 2], 60)


def test_chains_that_share_a_poor_mode_get_a_remedy_that_works(rng):
    with pm.Model():
        classes = pm.Normal.dist(pm.Normal("mu", 0, 30, shape=3), 1)
        x = pm.Data("data", rng.normal(np.array([-20, 14, 22])[TRUTH]))
        pmhi.HiddenPotts("x", pmhi.graphs.chain(180), 1.0, classes, observed=x)
        stuck = sample(50, 100, initvals={"mu": np.array([-20.5, -19.5, 18])}, init="adapt_diag")
        with pytest.warns(pmhi.ReliabilityWarning) as caught:
            pmhi.label_probabilities(stuck)
        assert any(
            "negligible mass" in str(w.message) and "find_starts" in str(w.message) for w in caught
        )

        starts = pmhi.find_starts(chains=2, random_seed=0)
        idata = sample(50, 100, initvals=starts, init="adapt_diag")
        assert (pmhi.label_probabilities(idata).idxmax(axis=1) == TRUTH).all()
        pm.set_data({"data": rng.normal(np.array([-20, 11, 25])[TRUTH])})
        pmhi.label_probabilities(idata)  # for new data, the fit need not be at a mode
