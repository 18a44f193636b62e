"""Default starts, on problems where sweeps alone stay in the wrong mode."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import softmax

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.fitting import shared_search
from pymc_hidden_ising.fitting.clustering import overlap
from pymc_hidden_ising.fitting.prior_fit import rough_log_z
from pymc_hidden_ising.fitting.search import search
from pymc_hidden_ising.fitting.sketch import Sketch
from pymc_hidden_ising.structure.state import State
from tests.cases import draws_of, sample, state_of, widened
from tests.reference import Z, assert_chain_mean, torus_log_z

LATTICE, BANDS = pmhi.graphs.lattice((24, 24)), np.repeat(range(4), [48, 240, 96, 192])


def share_right(idata, truth):
    return (pmhi.label_probabilities(idata).to_numpy().argmax(axis=1) == truth).mean()


@pytest.mark.parametrize("hidden", [True, False])
def test_a_strong_beta_erases_the_stripes_that_the_exact_solver_erases(hidden, rng):
    strip, thetas = pmhi.graphs.lattice((9, 44)), np.linspace(0.2, 1.2, 41)
    x = 0.7 * np.tile(np.repeat([1, -1, 1, -1], [9, 3, 12, 20]), 9) + rng.normal(size=396)
    fits = [pmhi.log_partition(strip, 1.6, theta * x) for theta in thetas]
    weights = softmax([fit.log_z for fit in fits] - (198 + 1 / 8) * thetas**2)
    with pm.Model():
        theta = pm.HalfNormal("theta", 2)
        if hidden:
            pmhi.HiddenIsingNormal("x", widened(strip), 1.6, theta, observed=x)
        else:
            pm.Normal("x", theta * pmhi.Ising("z", widened(strip), 1.6), observed=x)
        idata = sample(600, 200)
        found = pmhi.label_probabilities(idata)[1]
    assert_chain_mean(draws_of(idata, "theta"), weights @ thetas)
    # A border may sit in one of several columns, between which sweeps move slowly.
    assert (abs(found - weights @ [fit.marginals[:, 1] for fit in fits]) > 0.15).mean() < 0.05


def test_communities_that_the_coupling_should_join_are_joined(rng):
    side = np.repeat([0, 1], 80)
    weights = np.where(side[:, None] == side, 0.8, 0.2) / 80 * (1 - np.eye(160))
    x = np.where(side, -0.3, 0.75) + rng.normal(size=160)
    with pm.Model():
        pmhi.HiddenIsingNormal(
            "x", pmhi.Coupling(weights), 3.0, pm.HalfNormal("theta", 2), observed=x
        )
        theta = draws_of(sample(600, 200), "theta")
    # All but half a percent of the labels agree, so theta is nearly a mean under its prior.
    assert_chain_mean(
        theta,
        stats.truncnorm(-x.mean() * 160**0.5, np.inf, x.mean(), 160**-0.5).mean(),
        slack=0.015,
    )


def test_the_classes_are_found_at_any_scale_and_with_missing_data(rng):
    with pm.Model():
        scale, data = pm.Data("scale", 1.0), pm.Data("data", np.zeros(576))
        mu = pm.Normal(
            "mu",
            0,
            30 * scale,
            shape=4,
            transform=pm.distributions.transforms.ordered,
            initval=[0, 1e-9, 2e-9, 3e-9],
        )
        pmhi.HiddenPotts(
            "x",
            LATTICE,
            1.8,
            pm.Normal.dist(mu, pm.HalfNormal("sigma", 5 * scale, shape=4)),
            observed=data,
        )
        for size in (1e-4, 1e5):
            x = size * (20 + 3 * BANDS + rng.normal(size=576))
            pm.set_data({"scale": size, "data": np.where(rng.random(576) < 0.2, np.nan, x)})
            idata = sample(60, 100)
            np.testing.assert_allclose(
                idata["posterior"]["mu"].mean("draw") / size, [[20, 23, 26, 29]] * 2, atol=Z / 6
            )
            assert share_right(idata, BANDS) > 0.95


def test_unequal_priors_get_the_classes_that_suit_them(rng):
    x = rng.normal(np.array([0, 6, 3, 9])[BANDS], np.array([0.3, 1, 1, 0.3])[BANDS])
    with pm.Model():
        mu = pm.Normal("mu", 4, [0.5, 0.5, 10, 10], initval=[4, 4, 4, 4])
        pmhi.HiddenPotts(
            "x", LATTICE, 1.8, pm.Normal.dist(mu, pm.HalfNormal("sigma", shape=4)), observed=x
        )
        means = sample(60, 100)["posterior"]["mu"].mean("draw").to_numpy()
    np.testing.assert_allclose(np.sort(means[:, :2]), [[3, 6]] * 2, atol=Z / 10)


def test_offsets_that_hide_the_classes_do_not_mislead(rng):
    expected = np.where(rng.random(576) < 0.5, 4.0, 80.0)
    counts = rng.poisson(expected * np.array([0.4, 1, 2, 4])[BANDS])
    with pm.Model():
        rates = expected[:, None] * pm.math.exp(pm.Normal("mu", shape=4))
        pmhi.HiddenPotts("y", LATTICE, 1.8, pm.Poisson.dist(rates), observed=counts)
        means = sample(60, 100)["posterior"]["mu"].mean("draw")
    np.testing.assert_allclose(np.sort(means), np.log([[0.4, 1, 2, 4]] * 2), atol=Z / 800**0.5)


def test_slides_that_share_components_are_searched_together(rng):
    truths, centres = [BANDS // 2, 1 + BANDS % 2], np.array([[0, 0], [3, 1], [1, -3.0]])
    with pm.Model():
        mu = pm.Normal("mu", 0, 3, shape=(3, 2))
        for name, truth in zip("ab", truths, strict=True):
            data = centres[truth] + rng.normal(size=(576, 2))
            pmhi.HiddenPotts(
                name, LATTICE, 1.5, [pm.Normal.dist(mu[k]) for k in range(3)], observed=data
            )
        idata = pmhi.align_components(sample(60, 100), "mu", by="mu")
    np.testing.assert_allclose(
        idata["posterior"]["mu"].mean("draw"), [centres[[0, 2, 1]]] * 2, atol=Z / 16
    )


def test_find_starts_serves_a_summed_out_model(rng):
    truth = np.repeat(range(5), 60)
    with pm.Model():
        components = pm.Normal.dist(
            pm.Normal("mu", 0, 500, shape=5), pm.HalfNormal("sigma", 100, shape=5)
        )
        pmhi.HiddenPotts(
            "x",
            pmhi.graphs.chain(300),
            pm.HalfNormal("beta", 5),
            components,
            observed=rng.normal(500 + 50 * truth, 10),
        )
        starts = pmhi.find_starts(chains=2, random_seed=0)
        idata = sample(50, 150, initvals=starts, init="adapt_diag")
    assert [sorted(start) for start in starts] == [["beta", "mu", "sigma"]] * 2
    np.testing.assert_allclose(
        idata["posterior"]["mu"].mean("draw"), [500 + 50 * np.arange(5)] * 2, atol=Z * 10 / 60**0.5
    )


def test_auto_sums_out_where_a_strong_beta_could_trap_sampled_labels():
    for beta, method in (
        (0.3, "sample"),
        (1.5, "exact"),
        (pm.Uniform.dist(0, 0.5), "sample"),
        (pm.Uniform.dist(0, 2), "exact"),
    ):
        with pm.Model() as model:
            beta = beta if isinstance(beta, float) else model.register_rv(beta, "beta")
            pmhi.HiddenIsingNormal(
                "x", pmhi.graphs.lattice((14, 30)), beta, 1.0, observed=np.ones(420)
            )
            assert pmhi.plan().labels == method
            assert ("could trap" in str(pmhi.plan())) == (method == "exact")


def test_the_rough_log_z_does_not_lean_with_beta(rng):
    torus = pmhi.graphs.lattice((24, 24), periodic=True)
    with pm.Model() as model:
        pmhi.Ising("z", torus, pm.Uniform("beta", 0, 2), observed=np.ones(576))
        state = State.initial(pmhi.LabelStep(model.value_vars).compiled, model.initial_point())
    exact = torus_log_z(24, 1.0) - torus.n_edges  # in the canonical form
    errors = np.array([rough_log_z(state, rng) - exact for _ in range(30)])
    assert abs(errors.mean()) < Z * errors.std() / np.sqrt(30) and errors.std() < 5


@pytest.mark.parametrize("n_states", [2, 3])
def test_beta_comes_down_from_far_above_the_critical_value_beside_an_unknown_field(n_states, rng):
    lattice = pmhi.graphs.lattice((90, 90))
    z = pm.draw(pmhi.Potts.dist(lattice, 0.8, n_states=n_states), random_seed=rng)
    with pm.Model() as model:
        beta, field = pm.Uniform("beta", 0, 4), pm.ZeroSumNormal("field", 0.5, shape=n_states)
        pmhi.Potts("z", lattice, beta, n_states=n_states, field=field, observed=z)
    starts = pmhi.LabelStep(model.value_vars, model=model).compiled, model.initial_point()
    found = [search(State.initial(*starts), own)[0].rows[0].strengths for own in rng.spawn(6)]
    np.testing.assert_allclose(found, 0.8, atol=0.2)


def test_labels_that_wait_for_their_search_do_not_inflate_a_shared_scale(rng):
    signs = np.repeat([-1.0, 1], 288)
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", 20)
        for name in "xy":
            theta, data = pm.HalfNormal(f"theta_{name}"), rng.normal(3 * signs)
            pmhi.HiddenIsingNormal(name, LATTICE, 0.3, theta, sigma=sigma, observed=data)
    state = State.initial(
        pmhi.LabelStep(model.value_vars, model=model).compiled, model.initial_point()
    )
    scales = [np.exp(modes[0].fit.state.point["sigma_log__"]) for _, modes in search(state, rng)[1]]
    np.testing.assert_allclose(scales, [1, 1], atol=Z / 1152**0.5)


def test_a_sketch_on_patches_finds_classes_that_differ_only_in_their_spread(rng):
    truth = np.repeat(range(3), [1000, 4000, 5000])
    x = rng.normal(
        np.array([4, 0, 0])[truth, None], np.array([1, 0.3, 1.5])[truth, None], (10_000, 2)
    )
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", 0, 3, shape=(3, 2)), pm.HalfNormal("sigma", shape=3)
        classes = [pm.Normal.dist(mu[k], sigma[k]) for k in range(3)]
        pmhi.HiddenPotts("x", pmhi.graphs.lattice((100, 100)), 1.2, classes, observed=x)
    state = state_of(model)
    sketch = Sketch(state.targets[0], x, rng)
    assert sketch.patches.max() < 5000
    assert overlap(sketch.suggestions()[0], truth, 3) > 0.95
    assert overlap(search(state, rng)[0].labels[0], truth, 3) > 0.99


@pytest.fixture
def frozen(monkeypatch, rng):
    """A model that counts as large."""
    monkeypatch.setattr(shared_search, "_FEWEST_NODES", 0)
    with pm.Model():
        classes = pm.Normal.dist(pm.Normal("mu", 0, 10, shape=4))
        pmhi.HiddenPotts("x", LATTICE, 1.6, classes, observed=rng.normal(4 * BANDS))
        yield


def test_searches_that_agree_are_quiet_and_made_once_for_all_chains(frozen, monkeypatch):
    calls = []
    monkeypatch.setattr(shared_search, "search", lambda *a: calls.append(1) or search(*a))
    idata = sample(40, 40, chains=3, compute_convergence_checks=False)
    assert len(calls) == 2
    assert idata["sample_stats"]["search_agreement"].min() > 0.99
    assert share_right(idata, BANDS) > 0.99


def test_shared_searches_that_disagree_keep_the_heaviest_mode_and_warn(frozen, monkeypatch):
    def mostly_poor(state, rng):
        found, modes = search(state, rng)
        poor = found.at({"mu": np.array([2.0, 8, 12, 12])})
        poor = poor.labelled({0: np.repeat(np.int8(range(4)), [288, 96, 96, 96])})
        calls.append(1)
        return found if len(calls) % 3 == 2 else poor, modes

    calls = []
    monkeypatch.setattr(shared_search, "_TURNS", 4)
    monkeypatch.setattr(shared_search, "search", mostly_poor)
    idata = sample(40, 40, compute_convergence_checks=False)
    with pytest.warns(pmhi.ReliabilityWarning, match="searches ended in different modes"):
        assert share_right(idata, BANDS) > 0.99
    with pytest.warns(pmhi.ReliabilityWarning, match="searches ended in different modes"):
        pmhi.fit_laplace(random_seed=0)
