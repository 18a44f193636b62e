"""Posteriors on really wide graphs that a chain explores only if its moves are the right ones."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.distributions.pymc_internals import step_methods
from tests.cases import draws_of, sample, widened
from tests.reference import assert_chain_mean, torus_log_z

TORUS = pmhi.graphs.lattice((24, 24), periodic=True)


def energy(z):
    return z @ TORUS.to_scipy() @ z / 2


def assert_follows_grid(draws, grid, log_densities):
    """The draws fall below the exact tenth, fifth and so on as often as they should."""
    cumulative = np.cumsum(softmax(log_densities))
    shares = np.array([0.1, 0.3, 0.5, 0.9])
    quantiles = np.interp(shares, cumulative, grid + (grid[1] - grid[0]) / 2)
    assert_chain_mean(draws[:, None] < quantiles, shares, slack=0.03)  # for the table's error


def test_beta_reaches_the_bound_of_its_prior(rng):
    z, grid = rng.choice([-1, 1], 576), (np.arange(300) + 0.5) / 1500
    with pm.Model():
        pmhi.Ising("z", TORUS, pm.Uniform("beta", 0, 1), observed=z)
        draws = draws_of(sample(), "beta")
    assert_follows_grid(draws, grid, [b * energy(z) - torus_log_z(24, b) for b in grid])


def test_a_beta_that_a_wide_and_a_narrow_graph_share():
    chain, grid = pmhi.graphs.chain(500), np.linspace(0.05, 0.42, 150)
    z, y = (
        pmhi.simulate(TORUS, 0.2, 1, random_seed=0).labels,
        pmhi.simulate(chain, 0.6, 1, random_seed=0).x,
    )
    with pm.Model():
        beta = pm.Uniform("beta", 0, 1)
        pmhi.Ising("z", TORUS, beta, observed=z)
        pm.Normal("y", pmhi.Ising("regime", chain, beta), observed=y)
        assert [pmhi.plan(var_name=name).prior for name in ("z", "regime")] == ["table", "solver"]
        draws = draws_of(sample(compute_convergence_checks=False), "beta")
    of_chain = [pmhi.log_partition(chain, b, y).log_z - 499 * np.log(np.cosh(b)) for b in grid]
    assert_follows_grid(
        draws, grid, of_chain + grid * energy(z) - [torus_log_z(24, b) for b in grid]
    )


def test_the_plan_says_exchange_wherever_the_step_makes_that_move(rng):
    with pm.Model() as model:
        for name in "ab":
            pmhi.Ising(
                name, TORUS, pm.Uniform(f"beta_{name}", 0, 0.3), observed=rng.choice([-1, 1], 576)
            )
        assert {pmhi.plan(var_name=name).prior for name in "ab"} == {"exchange"}
        assert "exchange_accept" in pmhi.LabelStep(model.value_vars).stats_dtypes_shapes


@pytest.mark.parametrize(("shift", "has_patch"), [(0.45, False), (0.8, True)])
def test_the_mode_with_the_mass_wins_among_thirty_features(shift, has_patch):
    patch = np.zeros((24, 24), bool)
    patch[8:14, 8:14] = True
    x = np.random.default_rng(0).normal(size=(576, 30)) + shift * patch.reshape(-1, 1)

    def evidence(rows):  # with the class's mean integrated out
        precision = len(rows) + 1 / 100
        return (rows.sum(axis=0) ** 2 / precision - np.log(100 * precision)).sum() / 2

    odds = evidence(x[patch.ravel()]) + evidence(x[~patch.ravel()]) - evidence(x) - 1.2 * 24
    assert (odds > 0) == has_patch and abs(odds) > 10
    with pm.Model():
        mu = pm.Normal("mu", 0, 10, shape=(2, 30))
        classes = [pm.Normal.dist(mu[k], 1) for k in range(2)]
        pmhi.HiddenPotts("x", pmhi.graphs.lattice((24, 24)), 1.2, classes, observed=x)
        sizes = sample(100, 100)["posterior"]["x_summary"][..., -1]
    np.testing.assert_allclose(sizes.mean("draw"), 36 * has_patch, atol=3)


def test_chains_leap_between_two_modes_in_proportion_to_their_mass(rng):
    """One free class can take the high band or the low one, which fit nearly alike."""
    strip, band = pmhi.graphs.lattice((4, 60)), rng.normal(3, 1, (4, 20))
    x, grid = np.hstack([band, rng.normal(size=(4, 20)), -band]).ravel(), np.linspace(-4, 4, 321)
    fields = (stats.norm.logpdf(x[:, None], [0, mu]) for mu in grid)
    scores = [pmhi.log_partition(strip, 1.0, f, n_states=2).log_z for f in fields]
    scores += stats.norm.logpdf(grid, 1, 3)
    high = np.exp(logsumexp(scores[grid > 0]) - logsumexp(scores))
    assert 0.1 < high < 0.9 and scores[160] < scores.max() - 50
    with pm.Model():
        classes = [pm.Normal.dist(0, 1), pm.Normal.dist(pm.Normal("mu", 1, 3), 1)]
        pmhi.HiddenPotts("x", widened(strip), 1.0, classes, observed=x)
        assert_chain_mean(draws_of(sample(600), "mu") > 0, high)


def test_an_ordered_pair_with_an_empty_class_visits_both_placements(rng):
    """All labels agree, so one entry is the data's mean and the other follows its prior."""
    x, ordered = rng.normal(1, 1, 576), pm.distributions.transforms.ordered
    with pm.Model():
        mu = pm.Normal("mu", 0, 3, shape=2, transform=ordered, initval=[-1, 1])
        pmhi.HiddenPotts("x", TORUS, 12.0, pm.Normal.dist(mu), observed=x)
        draws = draws_of(sample(500, 400, compute_convergence_checks=False), "mu")
    empty = draws.sum(axis=1) - x.mean()
    assert_chain_mean(empty[:, None] < [-4, 0, 4], stats.norm.cdf([-4, 0, 4], 0, 3), slack=0.01)


def test_a_set_that_shares_only_an_intercept_does_not_keep_chains_from_one_numbering(rng):
    chain, signs = pmhi.graphs.chain(100), np.repeat([-1.0, 1], 288)
    with pm.Model():
        mu, shift = pm.Normal("mu", 0, 3, shape=2), pm.Normal("shift")
        x, y = rng.normal(3 * signs), rng.normal(3 * signs[238:338])
        pmhi.HiddenPotts("x", TORUS, 0.6, pm.Normal.dist(shift + mu), observed=x)
        pmhi.HiddenPotts("y", chain, 0.6, pm.Normal.dist(shift + np.array([3, -3])), observed=y)
        idata = sample(20, 20, chains=6, compute_convergence_checks=False)
    assert np.ptp(idata["posterior"]["mu"].mean("draw").to_numpy(), axis=0).max() < 0.5


def test_numberings_that_a_weak_field_tells_apart_are_visited_in_proportion(rng):
    """The data fix the labels, so only the field weighs one numbering against the other."""
    signs = np.repeat([-1.0, 1], [240, 336])
    with pm.Model():
        theta, x = pm.Normal("theta", 0, 10), rng.normal(8 * signs)
        pmhi.HiddenIsingNormal("x", TORUS, 0.3, theta, field=0.005, observed=x)
        draws = draws_of(sample(500, 300, compute_convergence_checks=False), "theta")
    assert_chain_mean(draws > 0, expit(2 * 0.005 * signs.sum()))


def test_chains_start_apart_and_share_one_numbering(rng):
    centres = rng.normal(0, 2, (5, 4))
    x = rng.normal(centres[np.arange(576) // 116])
    with pm.Model():
        mu = pm.Normal("mu", 0, 5, shape=(5, 4))
        pmhi.HiddenPotts("x", TORUS, 1.0, [pm.Normal.dist(mu[k]) for k in range(5)], observed=x)
        idata = sample(
            30, 30, chains=4, discard_tuned_samples=False, compute_convergence_checks=False
        )
    means = idata["posterior"]["mu"].mean("draw").to_numpy()
    assert abs(means - means[0]).max() < 0.3
    assert len(np.unique(idata["warmup_posterior"]["mu"][:, 0, 0, 0])) == 4


def test_every_chain_tunes_beside_a_step_chosen_by_hand():
    x = pmhi.simulate(TORUS, 0.3, 1.5, random_seed=1).x
    with pm.Model():
        z, a = pmhi.Ising("z", TORUS, 0.3), pm.Normal("a")
        pm.Normal("x", a + z * pm.HalfNormal("theta", 2), pm.HalfNormal("s"), observed=x)
        idata = sample(200, step=pm.Slice([a]), target_accept=0.7, compute_convergence_checks=False)
    assert idata["sample_stats"]["acceptance_rate"].mean("draw").max() < 0.9


class Guest(pm.Slice):
    """As BART's step: only it knows its variable's prior, and it reports statistics."""

    stats_dtypes_shapes = {"guest_tunes": (bool, [])}  # noqa: RUF012

    @staticmethod
    def competence(var, has_grad=False):
        return 3 * (var.name == "own")

    def step(self, point):
        return point | {"own": np.array(0.25)}, [{"guest_tunes": self.tune}]


@pytest.fixture
def guest():
    step_methods().append(Guest)
    yield
    step_methods().remove(Guest)


def test_another_librarys_step_keeps_its_variable_and_its_statistics(guest, rng):
    with pm.Model():
        classes = pm.Normal.dist(pm.Flat("own") + np.array([-1, 1]), pm.HalfNormal("sigma"))
        pmhi.HiddenIsing("x", TORUS, 0.3, classes, observed=rng.normal(size=576))
        idata = sample(10, 10, discard_tuned_samples=False, compute_convergence_checks=False)
    assert (idata["posterior"]["own"] == 0.25).all()
    assert idata["warmup_sample_stats"]["guest_tunes"].all()
    assert not idata["sample_stats"]["guest_tunes"].any()


def test_another_librarys_variable_is_refused_behind_a_simulated_log_z(guest, rng):
    with pm.Model(), pytest.raises(ValueError, match=r"'own' needs the step Guest.*components"):
        pmhi.HiddenIsingNormal(
            "x", TORUS, 0.3, 1.0, field=pm.Flat("own"), observed=rng.normal(size=576)
        )
        sample(10, 10)
