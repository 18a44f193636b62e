"""A model's renumberings are found, and a chain that keeps to one share counts each mode once."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import softmax

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.fitting.search import search
from pymc_hidden_ising.fitting.symmetry import Share, symmetries
from pymc_hidden_ising.structure.state import State
from tests.cases import draws_of, sample, widened
from tests.reference import assert_chain_mean

STRIP = pmhi.graphs.lattice((4, 30))
WIDE, X = widened(STRIP), np.random.default_rng(0).normal(np.arange(120) % 30 // 10 * 4 - 4.0)
ONE_KNOWN = np.where(np.arange(120) == 0, 0, np.nan)


def potts(centres=0.0, **options):
    mu, sigma = pm.Normal("mu", centres, 5, shape=3), pm.HalfNormal("sigma", shape=3)
    pmhi.HiddenPotts("x", WIDE, 1.0, pm.Normal.dist(mu, sigma), observed=X, **options)


def ising(field):
    theta, sigma = pm.Normal("theta", 0, 3), pm.HalfNormal("sigma")
    pmhi.HiddenIsingNormal("x", WIDE, 0.3, theta, sigma=sigma, field=field, observed=X)


def read_elsewhere(factor):
    potts()
    pm.Normal("other", factor * pm.modelcontext(None)["mu"][0], observed=1.0)


def capped():
    potts()
    pm.Potential("cap", pm.math.switch(pm.modelcontext(None)["mu"][0] > 20, -np.inf, 0))


#: name: (a model, its number of renumberings)
MODELS = {
    "exchangeable": (potts, 6),
    "one prior apart": (lambda: potts(np.array([0, 0, 0.1])), 2),
    "a known label": (lambda: potts(labels=ONE_KNOWN), 2),
    "other data, by a slope that starts at 0": (lambda: read_elsewhere(pm.Normal("slope")), 2),
    "other data, by a switch": (lambda: read_elsewhere(pm.Bernoulli("switch", 0.1)), 1),
    "a far bound on one state": (capped, 1),
    "a sign": (lambda: ising(0.0), 2),
    "a sign with its field": (lambda: ising(pm.Normal("h", 0, 0.1)), 2),
    "a fixed field": (lambda: ising(0.01), 1),
}


@pytest.mark.parametrize("name", MODELS)
def test_each_point_has_exactly_one_renumbering_in_the_share(name, rng):
    build, count = MODELS[name]
    with pm.Model() as model:
        build()
        step = pmhi.LabelStep(model.value_vars, compile_kwargs={"mode": "FAST_COMPILE"})
    state, [(optimiser, modes)] = search(State.initial(step.compiled, model.initial_point()), rng)
    matrices = symmetries(optimiser, modes[0])
    assert len(matrices) == count
    share = Share.around(optimiser.variables, matrices, modes)
    for values in rng.normal(0, 3, (20, len(modes[0].centre))):
        images = [state.with_values(optimiser.variables, m @ values) for m in matrices]
        assert sum(image in share for image in images) == 1


def test_a_mode_whose_classes_overlap_is_not_counted_twice(rng):
    """Either one class holds two outliers, or the two classes hardly differ."""
    x, grid = rng.normal(size=120), np.arange(-7, 7, 0.08)
    x[[45, 46]] = 3.3
    low, high = (a[np.triu_indices(len(grid), 1)] for a in np.meshgrid(grid, grid, indexing="ij"))
    pairs = np.c_[low, high][np.minimum(abs(low - x.mean()), abs(high - x.mean())) < 0.5]
    fields = (-((x[:, None] - mu) ** 2) / 2 for mu in pairs)
    scores = [pmhi.log_partition(STRIP, 1.5, field, n_states=2).log_z for field in fields]
    apart = softmax(scores + stats.norm.logpdf(pairs, 0, 2).sum(axis=1)) @ (pairs[:, 1] > 1.5)
    assert 0.2 < apart < 0.8
    with pm.Model():
        classes = pm.Normal.dist(pm.Normal("mu", 0, 2, shape=2))
        pmhi.HiddenPotts("x", WIDE, 1.5, classes, observed=x)
        mu = draws_of(sample(1500, 500, compute_convergence_checks=False), "mu")
    assert_chain_mean(mu.max(axis=1) > 1.5, apart, slack=0.01)


def test_a_full_class_keeps_its_number_whichever_side_the_others_lie_on(rng):
    x = rng.normal(size=120)
    x[[10, 75]] = -4.5, 5
    with pm.Model():
        classes = pm.Normal.dist(pm.Normal("mu", 0, 2, shape=3))
        pmhi.HiddenPotts("x", WIDE, 2.0, classes, observed=x)
        mu = draws_of(sample(300, 300, chains=4, compute_convergence_checks=False), "mu")
    assert (abs(mu - x.mean()) < 0.4).mean(axis=0).max() > 0.9
