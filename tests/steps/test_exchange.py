"""Unknown parameters of the prior on a wide graph, against the exact solver on its narrow twin."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.special import softmax

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.steps.assurance import Assurance, Unassured
from tests.cases import draws_of, posterior_from, sample, state_of, widened
from tests.reference import assert_chain_mean

STRIP = pmhi.graphs.lattice((4, 75))
AXES = list(pmhi.graphs.lattice((4, 75), by_axis=True))
COVARIATE = np.random.default_rng(0).normal(size=300)
PRIOR_SDS = np.array([0.4, 0.3])

#: name: (couplings, K, the truth, the two parameters -> (beta, field, the gap between the means))
CASES = {
    "covariate": (
        STRIP,
        2,
        [-0.5, 0.6],
        lambda p, m: (m.exp(p[0]), p[1] * COVARIATE[:, None] * [0, 1], 2.0),
    ),
    "shares_above_critical": (
        STRIP,
        3,
        [0.3, 0.05],
        lambda p, m: (m.exp(p[0]), p[1] * np.array([0, 1, -1]), 2.0),
    ),
    "two_betas": (AXES, 2, [-0.6, 0.4], lambda p, m: (m.exp(p), np.zeros(2), 2.0)),
    "shared_with_the_components": (
        STRIP,
        2,
        [-0.3, 0.3],
        lambda p, m: (m.exp(p[0]), p[1] * np.array([0, 1]), 2 + p[1]),
    ),
}


def log_z(coupling, beta, field, n_states):
    return pmhi.log_partition(coupling, beta, field, n_states=n_states).log_z


def on_a_grid(log_likelihood, draws):
    """The exact mean and sd, on a grid that reaches well past the draws."""
    axes = draws.mean(axis=0) + np.linspace(-7, 7, 25)[:, None] * draws.std(axis=0)
    grid = np.stack(np.meshgrid(*axes.T), axis=-1).reshape(-1, 2)
    weights = softmax([log_likelihood(p) - ((p / PRIOR_SDS) ** 2).sum() / 2 for p in grid])
    return weights @ grid, np.sqrt(weights @ (grid - weights @ grid) ** 2)


def assert_exact(idata, log_likelihood):
    draws = draws_of(idata, "p")
    mean, sd = on_a_grid(log_likelihood, draws)
    assert_chain_mean(np.c_[(draws - mean) / sd, ((draws - mean) / sd) ** 2], [0, 0, 1, 1])
    assert idata["sample_stats"]["exchange_accept"].mean() > 0.3


@pytest.mark.parametrize("name", CASES)
def test_hidden_labels_give_the_exact_posterior(name, rng):
    narrow, n_states, truth, parts = CASES[name]
    wide = [widened(c) for c in narrow] if isinstance(narrow, list) else widened(narrow)
    beta, field, gap = parts(np.array(truth), np)
    x = rng.normal(
        gap * pmhi.log_partition(narrow, beta, field, n_states=n_states).draw(random_seed=rng)[0]
    )
    with pm.Model():
        beta, field, gap = parts(pm.Normal("p", 0, PRIOR_SDS), pt)
        pmhi.HiddenPotts(
            "x", wide, beta, pm.Normal.dist(gap * np.arange(n_states)), field=field, observed=x
        )
        assert pmhi.plan().prior == "exchange"
        idata = sample(1500, 300, chains=1)

    def log_likelihood(p):
        beta, field, gap = parts(p, np)
        densities = -((x[:, None] - gap * np.arange(n_states)) ** 2) / 2
        return log_z(narrow, beta, field + densities, n_states) - log_z(
            narrow, beta, field, n_states
        )

    assert_exact(idata, log_likelihood)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("share_missing", [0, 0.3])
def test_observed_and_partly_observed_batches_give_the_exact_posterior(share_missing, rng):
    _, _, truth, parts = CASES["covariate"]
    labels = pmhi.log_partition(STRIP, *parts(truth, np)[:2], n_states=2).draw(2, random_seed=rng)
    labels = np.where(rng.random(labels.shape) < share_missing, np.nan, labels)
    pins = np.where(np.isnan(labels[..., None]) | (labels[..., None] == [0, 1]), 0, -np.inf)
    with pm.Model():
        beta, field, _ = parts(pm.Normal("p", 0, PRIOR_SDS), pt)
        pmhi.Potts("z", widened(STRIP), beta, n_states=2, field=field, observed=labels)
        idata = sample(1000, 200, chains=1)

    def log_likelihood(p):
        beta, field, _ = parts(p, np)
        return sum(log_z(STRIP, beta, field + own, 2) for own in pins) - 2 * log_z(
            STRIP, beta, field, 2
        )

    assert_exact(idata, log_likelihood)
    if not share_missing:  # lp is the log-posterior, to within its noise of about a nat
        draws, lp = draws_of(idata, "p")[::10], idata["sample_stats"]["lp"].to_numpy()[0, ::10]
        assert (
            np.std(lp - [log_likelihood(p) - ((p / PRIOR_SDS) ** 2).sum() / 2 for p in draws]) < 2
        )


def test_a_glassy_prior_stops_the_chain_and_names_the_range():
    lattice = pmhi.graphs.lattice((30, 30))
    covariate = np.where(np.arange(900) % 30 < 15, 1.0, -1.0)
    with (
        pm.Model(),
        pytest.raises(ValueError, match=r"assured from beta = 0\.[4-9]\d* to 1\..*Keep beta below"),
    ):
        field = pm.Normal("slope", 0.12, 0.01) * covariate
        pmhi.Ising("z", lattice, pm.Uniform("beta", 1, 2), field=field, observed=covariate)
        sample(10, 100, chains=1)


def test_occasional_failures_are_reported_and_frequent_ones_stop_tuning():
    with pm.Model() as model:
        pmhi.Ising("z", STRIP, 0.3)
    state, assurance, failure = state_of(model), Assurance(), Unassured(0, [1.0], [1.2])
    assert "1 move(s)" in Assurance().record(failure, state, tune=False).message
    for iteration in range(200):
        assurance.record(None if iteration % 15 else failure, state, tune=True)
    with pytest.raises(ValueError, match=r"assured from beta = 0\.[3-5]\d* to 0\.6"):
        assurance.end_tuning(state)


def test_what_exchange_cannot_serve_is_refused_at_definition():
    wide = widened(STRIP)
    with pm.Model() as model:
        for field, message in [
            (0.3 * pmhi.Ising("other", wide, 0.3), "several couplings"),
            (pm.Normal("effects", shape=300), "limit of 100"),
            (pm.Bernoulli("switch", 0.5) * COVARIATE, "'switch' is discrete"),
        ]:
            with pytest.raises(ValueError, match=message):
                pmhi.HiddenIsingNormal("x", wide, 0.3, 1.0, field=field, observed=COVARIATE)
    assert "x_summary" not in model.named_vars


ROUTES = {
    "find_MAP": lambda model: pm.find_MAP(progressbar=False),
    "SMC": lambda model: pm.sample_smc(20, chains=1, cores=1, progressbar=False),
    "ADVI": lambda model: pm.fit(5, progressbar=False),
    "nutpie": lambda model: sample(5, 5, nuts_sampler="nutpie"),
    "Metropolis": lambda model: sample(5, 5, step=pm.Metropolis([model["h"]])),
    "NUTS": lambda model: sample(5, 5, step=pm.NUTS([model["h"]])),
    "log_likelihood": lambda model: pm.compute_log_likelihood(
        posterior_from(h=[[0.1]], x_summary=[[[1.0, 2, 3]]]), progressbar=False
    ),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("hidden", [False, True])
def test_no_route_uses_a_density_without_its_log_z_or_its_labels(route, hidden):
    with pm.Model() as model:
        if hidden:
            pmhi.HiddenIsingNormal("x", widened(STRIP), 0.3, pm.Normal("h"), observed=COVARIATE)
        else:
            pmhi.Ising("x", widened(STRIP), 0.3, field=pm.Normal("h"), observed=np.sign(COVARIATE))
        with pytest.raises(ValueError, match=r"lain pm\.sample|NUTS alone|another step"):
            ROUTES[route](model)
