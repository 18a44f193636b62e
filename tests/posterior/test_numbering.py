"""One numbering of the states, which respects the model."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_hidden_ising as pmhi
from tests.cases import draws_of, posterior_from

CHAIN, Z = pmhi.graphs.chain(200), np.tile(np.repeat([1, -1], 25), 4)
X = -1.5 * Z + np.random.default_rng(0).normal(size=200)
KNOWN = np.where(np.isin(range(200), [3, 31]), Z, np.nan)
MIRROR = np.array([1, -1])[:, None]


def mirrored(values):
    """Draws over (chain, draw, state, ...), with the second chain's states in reverse."""
    return np.stack([values[0], values[1, :, ::-1]])


def pinned_model(how):
    with pm.Model() as model:
        mu, field = pm.Normal("mu", 0, 2, shape=2), 20 * np.nan_to_num(KNOWN)
        if how == "observed":
            with pytest.warns(pm.exceptions.ImputationWarning):
                z = pmhi.Ising("z", CHAIN, 0.8, observed=KNOWN)
            pm.Normal("x", mu[(z + 1) // 2], observed=X)
            return model
        pins = {"labels": KNOWN} if how == "labels" else {"field": field}
        if how == "random field":
            pins["field"] = field + pm.Normal("h")
        pmhi.HiddenIsing("x", CHAIN, 0.8, pm.Normal.dist(mu), observed=X, **pins)
    return model


@pytest.mark.parametrize("how", ["labels", "field", "random field", "observed"])
def test_nothing_renumbers_a_pinned_state(how):
    mu = np.tile([1.5, -1.5], (2, 40, 1))
    idata = posterior_from(mu=mu, h=np.zeros((2, 40)))
    exact = pmhi.log_partition(CHAIN, 0.8, 20 * np.nan_to_num(KNOWN) - 1.5 * X).marginals
    with pinned_model(how):
        np.testing.assert_allclose(pmhi.label_probabilities(idata), exact, atol=1e-9)
        assert (pmhi.most_probable_labels(idata) == Z).mean() > 0.9
        pmhi.recover_labels(idata, random_seed=0)
        np.testing.assert_array_equal(pmhi.align_components(idata)["posterior"]["mu"], mu)
        with pytest.warns(pmhi.ReliabilityWarning, match="pin some states"):
            aligned = pmhi.align_components(idata, by="mu")
        np.testing.assert_array_equal(aligned["posterior"]["mu"], mu)


def test_a_chain_that_mirrors_pinned_states_is_in_another_mode():
    idata = posterior_from(mu=mirrored(np.tile([1.5, -1.5], (2, 40, 1))))
    with pinned_model("labels"):
        assert pmhi.compare_chains(idata)["agreement"][1] < 0.1
        for answer in (pmhi.label_probabilities, pmhi.compute_conditional_log_likelihood):
            with pytest.warns(pmhi.ReliabilityWarning, match="disagree"):
                answer(idata)


def test_the_states_that_are_not_pinned_are_still_matched(rng):
    truth, mu = np.repeat([0, 1, 2], 30), np.tile([6.0, 0, -6], (2, 10, 1))
    mu[1] = mu[1][:, [0, 2, 1]]
    with pm.Model():
        classes, x = pm.Normal.dist(pm.Normal("mu", 0, 5, shape=3)), rng.normal(6 - 6 * truth, 0.5)
        pmhi.HiddenPotts("x", pmhi.graphs.chain(90), 1, classes, labels={0: 0}, observed=x)
        found = pmhi.label_probabilities(posterior_from(mu=mu)).idxmax(axis=1)
    np.testing.assert_array_equal(found, np.array([0, 2, 1])[truth])


@pytest.mark.parametrize(
    ("prior", "plus"),
    [({"mu": [1, -1]}, -1.5), ({"mu": [-1, 1]}, 1.5), ({"mu": -1.5, "sigma": [3, 0.2]}, -1.5)],
)
def test_chains_that_traded_places_take_the_numbering_of_the_priors(prior, plus, rng):
    idata = posterior_from(mu=mirrored(rng.normal([-1.5, 1.5], 0.01, (2, 20, 2))))
    with pm.Model():
        classes = pm.Normal.dist(pm.Normal("mu", **prior, shape=2))
        pmhi.HiddenIsing("x", CHAIN, 0.8, classes, observed=X)
        exact = pmhi.log_partition(CHAIN, 0.8, plus * X).marginals
        np.testing.assert_allclose(pmhi.label_probabilities(idata), exact, atol=0.02)
        np.testing.assert_allclose(draws_of(pmhi.align_components(idata), "mu")[:, 1], plus, 0.1)


def test_other_data_on_a_state_keep_its_number():
    with pm.Model():
        mu = pm.Normal("mu", 0, 2, shape=2)
        pm.Normal("controls", mu[0], observed=np.full(10, 1.5))
        pmhi.HiddenIsing("x", CHAIN, 0.8, pm.Normal.dist(mu), observed=X)
        found = pmhi.label_probabilities(posterior_from(mu=[[[1.5, -1.5]]]))
    np.testing.assert_allclose(found, pmhi.log_partition(CHAIN, 0.8, -1.5 * X).marginals)


def test_stuck_labels_are_not_mirrored_when_the_data_tell_the_states_apart():
    with pm.Model():
        z = pmhi.Ising("z", CHAIN, 1.5)
        pm.Normal("y", z[1:] + z[:-1], observed=np.full(199, 2.0))
        with pytest.warns(pmhi.ReliabilityWarning, match="disagree"):
            pmhi.label_probabilities(
                posterior_from(z=MIRROR[..., None] * np.ones((2, 5, 200), int))
            )


def test_recovered_labels_say_when_their_numbering_differs_and_the_remedy_works(rng):
    idata = posterior_from(theta=rng.normal(-1.5, 0.05, (2, 50)))
    with pm.Model():
        pmhi.HiddenIsingNormal("x", CHAIN, 0.8, pm.Normal("theta", 0, 3), observed=X)
        with pytest.warns(pmhi.ReliabilityWarning, match=r"100% .*align_components\(idata\)"):
            pmhi.recover_labels(idata, random_seed=0)
        high, aligned = pmhi.label_probabilities(idata), pmhi.align_components(idata)
        np.testing.assert_array_equal(draws_of(aligned, "x_labels"), -draws_of(idata, "x_labels"))
        pd.testing.assert_frame_equal(pmhi.label_probabilities(aligned), high)
        labels = draws_of(pmhi.recover_labels(aligned, random_seed=0), "x_labels")
    assert np.corrcoef(high[1], labels.mean(axis=0))[0, 1] > 0.95


@pytest.mark.parametrize("by", [None, "mu"])
def test_every_variable_of_a_state_moves_with_it(by, rng):
    def near(*values):
        return rng.normal(values, 0.02, (2, 10, *np.shape(values)))

    by_state = {"centre": near(-1, 1), "mu": near(-2, 2), "slopes": near([1, 2], [3, 4])}
    by_state["sd"], shared = near(0.5, 1.5), {"beta": near(0.2, 0.4), "h": near(0.7)[..., 0]}

    def results(by_state, sign):
        draws = by_state | {"slopes": by_state["slopes"].swapaxes(2, 3)}
        sd, gap = draws.pop("sd"), np.diff(draws["mu"])[..., 0]
        draws |= {"sd0": sd[..., 0], "sd1": sd[..., 1], "gap": gap}
        return posterior_from(**draws, beta=shared["beta"], h=sign * shared["h"])

    with pm.Model():
        mu = pm.Normal("mu", pm.Normal("centre", shape=2))
        pm.Deterministic("gap", mu[1] - mu[0])
        means = mu + 0.01 * rng.normal(size=(200, 2)) @ pm.Normal("slopes", shape=(2, 2))
        classes = [pm.Normal.dist(means[:, k], pm.HalfNormal(f"sd{k}")) for k in range(2)]
        couplings, beta = [CHAIN, pmhi.graphs.pairs(200)], pm.HalfNormal("beta", shape=2)
        pmhi.HiddenIsing("x", couplings, beta, classes, field=pm.Normal("h"), observed=X)
        given = results({name: mirrored(draws) for name, draws in by_state.items()}, MIRROR)
        before = given["posterior"].copy(deep=True)
        aligned = pmhi.align_components(given, by=by)
    for name, draws in results(by_state, 1)["posterior"].items():
        np.testing.assert_allclose(aligned["posterior"][name], draws, err_msg=name)
    assert given["posterior"].identical(before)


def test_states_beside_a_fixed_one_are_aligned():
    mu = np.tile([3.0, 6.0], (2, 5, 1))
    with pm.Model():
        means = pm.math.concatenate([[0.0], pm.Normal("mu", 0, 5, shape=2)])
        pmhi.HiddenPotts("x", CHAIN, 0.8, pm.Normal.dist(means, shape=3), observed=X)
        aligned = pmhi.align_components(posterior_from(mu=mirrored(mu)))
    np.testing.assert_array_equal(aligned["posterior"]["mu"], mu)


def test_flipping_theta_flips_a_random_field_and_no_scale(rng):
    theta, h, scale = rng.normal([1.5, 0.4, 1], 0.05, (2, 10, 3)).transpose(2, 0, 1)
    with pm.Model():
        size = pm.HalfNormal("scale") * pm.Normal("theta")
        pmhi.HiddenIsingNormal("x", CHAIN, 0.8, size, field=pm.Normal("h"), observed=X)
        idata = posterior_from(theta=MIRROR * theta, h=MIRROR * h, scale=scale)
        for aligned in (pmhi.align_signs(idata, "theta"), pmhi.align_components(idata)):
            for name, draws in {"theta": theta, "h": h, "scale": scale}.items():
                np.testing.assert_array_equal(aligned["posterior"][name], draws)


def test_a_sort_that_would_change_the_fit_is_refused():
    idata = posterior_from(mu=mirrored(np.tile([-1.5, 1.5], (2, 5, 1))))
    with pm.Model():
        classes = pm.Normal.dist(pm.Normal("mu", shape=2), [1, 2])
        pmhi.HiddenIsing("x", CHAIN, 0.8, classes, observed=X)
        with pytest.raises(ValueError, match="fixed parameter"):
            pmhi.align_components(idata, by="mu")
        pmhi.align_components(idata.sel(chain=[0]), by="mu")


def test_without_a_model_a_variable_that_may_be_left_behind_is_named():
    mu, sigma = (mirrored(np.tile(pair, (2, 5, 1))) for pair in ([-2.0, 2], [0.5, 1.5]))
    idata = posterior_from(mu=mu, sigma=sigma)
    with pytest.warns(pmhi.ReliabilityWarning, match="sigma.*model="):
        pmhi.align_components(idata, by="mu")
    assert (draws_of(pmhi.align_components(idata, "sigma", by="mu"), "sigma") == [0.5, 1.5]).all()
    with pytest.raises(TypeError, match="model="):
        pmhi.align_components(idata)


def test_mixtures_as_components_are_aligned():
    m = np.tile([[-2, -1.0], [1, 2]], (2, 5, 1, 1))
    with pm.Model():
        means = pm.Normal("m", 0, 2, shape=(2, 2))
        classes = [pm.NormalMixture.dist([0.3, 0.7], means[k], 1.0) for k in range(2)]
        pmhi.HiddenIsing("x", CHAIN, 0.8, classes, observed=X)
        idata = posterior_from(m=mirrored(m))
        found, aligned = pmhi.label_probabilities(idata), pmhi.align_components(idata)
    densities = stats.norm.pdf(X[:, None, None], m[0, 0]) @ [0.3, 0.7]
    exact = pmhi.log_partition(CHAIN, 0.8, np.log(densities) @ [-0.5, 0.5]).marginals
    np.testing.assert_allclose(found, exact)
    np.testing.assert_array_equal(aligned["posterior"]["m"], m)


def test_a_probability_in_the_field_is_mirrored():
    idata = posterior_from(
        theta=MIRROR * np.full((2, 5), 1.5), p=0.5 + MIRROR * np.full((2, 5), 0.25)
    )
    with pm.Model():
        field = pm.math.logit(pm.Beta("p", 2, 2)) / 2
        pmhi.HiddenIsingNormal("x", CHAIN, 0.8, pm.Normal("theta"), field=field, observed=X)
        np.testing.assert_array_equal(draws_of(pmhi.align_components(idata), "p"), 0.75)


@pytest.mark.parametrize("listed", ["a", "b"])
def test_of_two_factors_only_the_listed_one_changes_sign(listed):
    idata = posterior_from(a=MIRROR * np.ones((2, 5)), b=MIRROR * np.ones((2, 5)))
    with pm.Model():
        pmhi.HiddenIsingNormal("x", CHAIN, 0.8, pm.Normal("a") * pm.Normal("b"), observed=X)
        aligned = pmhi.align_signs(idata, listed)
    assert (draws_of(aligned, listed) == 1).all()
    np.testing.assert_array_equal(
        aligned["posterior"]["a"] * aligned["posterior"]["b"], MIRROR * np.ones(5)
    )


def test_a_variable_that_only_reads_the_states_is_named_until_it_is_listed():
    mu = mirrored(np.tile([-1.5, 1.5], (2, 5, 1)))
    with pm.Model():
        means = pm.Normal("mu", shape=2)
        pm.Normal("next", means)
        pmhi.HiddenIsing("x", CHAIN, 0.8, pm.Normal.dist(means), observed=X)
        with pytest.warns(pmhi.ReliabilityWarning, match="next.*var_names"):
            pmhi.align_components(idata := posterior_from(mu=mu, next=mu))
        assert (draws_of(pmhi.align_components(idata, "next"), "next") == [-1.5, 1.5]).all()


def test_labels_that_are_stuck_in_mirror_images_are_aligned_alone():
    with pm.Model():
        z = pmhi.Ising("z", CHAIN, 1.5)
        pm.Normal("y", z[1:] + z[:-1], pm.HalfNormal("sd"), observed=np.zeros(199))
        idata = posterior_from(z=MIRROR[..., None] * np.tile(Z, (2, 5, 1)), sd=np.ones((2, 5)))
        assert (draws_of(pmhi.recover_labels(pmhi.align_components(idata)), "z") == Z).all()


@pytest.mark.parametrize("is_hidden", [True, False])
def test_a_set_that_shares_only_a_scale_is_numbered_apart(is_hidden):
    x, chain = np.repeat([-3.0, 3], 10) + np.linspace(0, 0.2, 20), pmhi.graphs.chain(20)
    with pm.Model():
        mu, sigma = pm.Normal("mu", 0, 3, shape=2), pm.HalfNormal("sigma")
        if is_hidden:
            pmhi.HiddenIsing("z", chain, 0.3, pm.Normal.dist(mu, sigma), observed=x)
        else:
            pm.Normal("x", mu[(pmhi.Ising("z", chain, 0.3) + 1) // 2], sigma, observed=x)
        pmhi.HiddenIsingNormal("y", chain, 0.3, 30.0, sigma=sigma, observed=10 * x)
        idata = posterior_from(mu=[[[-3.0, 3]], [[3, -3]]], sigma=[[1.0], [1]])
        for name in "zy":
            found = pmhi.label_probabilities(idata, var_name=name)[1]
            np.testing.assert_allclose(found, x > 0, atol=1e-3)
