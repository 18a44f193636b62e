import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pymc_hidden_ising as pmhi
from tests.cases import SMALL_GRAPHS, draws_of, posterior_from, sample
from tests.reference import Z, assert_chain_mean, assert_follows, enumerate_labels, log_likelihood

IDS = [("row", 0), ("row", 1), "c", 4, 2.5, "island"]
GRAPH = pmhi.Coupling(SMALL_GRAPHS["triangles_and_island"].to_scipy(), nodes=IDS)
X, MU = np.array([1.2, -0.3, np.nan, 2.0, -1.5, 0.1]), np.array([-1.0, 0.2, 1.5])
DENSITIES = np.nan_to_num(stats.norm.logpdf(X[:, None], MU))
EXACT = enumerate_labels(GRAPH, 0.7, n_states=3, log_densities=DENSITIES)
each_solver = pytest.mark.parametrize("solver", ["exact", "sample"])


def fitted(solver, rng, draws=2000, coupling=GRAPH, x=X):
    """A model, and exact posterior draws at fixed parameters."""
    with pm.Model() as model:
        mu = pm.Normal("mu", shape=3, transform=pm.distributions.transforms.ordered, initval=MU)
        pmhi.HiddenPotts("x", coupling, 0.7, pm.Normal.dist(mu), solver=solver, observed=x)
    variables = {"mu": np.broadcast_to(MU, (2, draws // 2, 3))}
    if solver == "sample":
        variables["x_labels"] = rng.choice(
            EXACT.states, (2, draws // 2), p=EXACT.probabilities
        ).astype(np.int8)
    return model, posterior_from(**variables)


@each_solver
def test_probabilities_and_recovered_labels_match_enumeration(solver, rng):
    model, idata = fitted(solver, rng)
    found = pmhi.label_probabilities(idata, model=model)
    assert (found.index.tolist(), found.columns.tolist()) == (IDS, [0, 1, 2])
    np.testing.assert_allclose(
        found, EXACT.marginals, atol=1e-12 if solver == "exact" else Z * 0.5 / 2000**0.5
    )
    pmhi.recover_labels(idata, model=model, random_seed=0)
    assert_follows(draws_of(idata, "x_labels"), EXACT)


@each_solver
def test_leave_one_out_densities_match_enumeration(solver, rng):
    model, idata = fitted(solver, rng)
    found = pmhi.compute_conditional_log_likelihood(idata, model=model)["log_likelihood"]["x"]
    assert found["x_node"].to_numpy().tolist() == IDS[:2] + IDS[3:]
    without = [DENSITIES * (np.arange(6) != i)[:, None] for i in (0, 1, 3, 4, 5)]
    expected = np.array(
        [EXACT.log_z - enumerate_labels(GRAPH, 0.7, 0, 3, d).log_z for d in without]
    )
    assert_chain_mean(np.exp(expected - found.to_numpy().reshape(-1, 5)), 1)


@pytest.mark.parametrize("name", ["signed", "curie_weiss", "chain"])
@pytest.mark.parametrize("beta", [0.5, 4, 300])
def test_leave_one_out_survives_impossible_and_underflowing_states(name, beta):
    coupling, x = SMALL_GRAPHS[name], np.array([0.2, -45.0, 0.5, 60.0, 0.9, 0.1])
    with pm.Model():
        components = [pm.Uniform.dist(0, 1), pm.Normal.dist(pm.Flat("mu"))]
        pmhi.HiddenIsing("x", coupling, beta, components, observed=x)
        idata = pmhi.compute_conditional_log_likelihood(posterior_from(mu=[[0.0]]))
    densities = np.stack([stats.uniform.logpdf(x), stats.norm.logpdf(x)], axis=1)
    expected = [
        log_likelihood(coupling, beta, densities)
        - log_likelihood(coupling, beta, np.where(np.eye(6)[i][:, None], 0, densities))
        for i in range(6)
    ]
    np.testing.assert_allclose(idata["log_likelihood"]["x"][0, 0], expected, rtol=1e-8, atol=1e-9)


def test_users_own_label_models_get_the_same_answers(rng):
    x = np.nan_to_num(X)
    exact = enumerate_labels(GRAPH, 0.7, 0, 3, stats.norm.logpdf(x[:, None], MU))
    labels, results = rng.choice(exact.states, (1, 50), p=exact.probabilities), []
    for own in (False, True):
        with pm.Model():
            mu = pm.Normal("mu", shape=3)
            if own:
                pm.Normal("x", mu[pmhi.Potts("x_labels", GRAPH, 0.7, n_states=3)], observed=x)
            else:
                pmhi.HiddenPotts("x", GRAPH, 0.7, pm.Normal.dist(mu), solver="sample", observed=x)
            idata = posterior_from(mu=np.broadcast_to(MU, (1, 50, 3)), x_labels=labels)
            terms = pmhi.compute_conditional_log_likelihood(idata)["log_likelihood"]["x"]
            results.append([pmhi.label_probabilities(idata).to_numpy(), terms.to_numpy()])
    for hidden, own in zip(*results, strict=True):
        np.testing.assert_allclose(hidden, own)


def test_observed_labels_and_independent_data_get_their_pointwise_densities():
    labels, exact = np.array([1, 1, -1, -1, 1, -1]), enumerate_labels(GRAPH, 0.7)
    with pm.Model():
        beta = pm.HalfNormal("beta")
        pmhi.Ising("z", GRAPH, beta, observed=labels)
        pm.Normal("y", beta, observed=MU)
        found = pmhi.compute_conditional_log_likelihood(posterior_from(beta=[[0.7]]))[
            "log_likelihood"
        ]
    code = int((labels > 0) @ 2 ** np.arange(5, -1, -1))
    flipped = exact.probabilities[code ^ 2 ** np.arange(5, -1, -1)]
    np.testing.assert_allclose(found["z"][0, 0], -np.log1p(flipped / exact.probabilities[code]))
    np.testing.assert_allclose(found["y"][0, 0], stats.norm.logpdf(MU, 0.7))


@given(st.permutations(range(6)))
def test_answers_do_not_depend_on_the_order_of_the_nodes(order):
    model, idata = fitted("exact", None, 2, GRAPH.reindex([IDS[i] for i in order]), X[order])
    np.testing.assert_allclose(pmhi.label_probabilities(idata, model=model), EXACT.marginals[order])


@each_solver
def test_predictive_draws_use_new_or_fitted_labels_and_fill_missing_values(solver, rng):
    model, idata = fitted(solver, rng)
    for labels, law in (("fitted", EXACT), ("new", enumerate_labels(GRAPH, 0.7, n_states=3))):
        pmhi.sample_predictive(idata, labels=labels, model=model, random_seed=0)
        draws = idata["posterior_predictive"]["x"].to_numpy().reshape(-1, 6)
        assert_chain_mean(draws, law.marginals @ MU)
        means = MU[law.states]
        assert_chain_mean(
            draws[:, 0] * draws[:, 1], law.probabilities @ (means[:, 0] * means[:, 1])
        )


@each_solver
def test_mirrored_chains_are_aligned_not_averaged(solver, rng):
    coupling = pmhi.graphs.chain(60)
    data = pmhi.simulate(coupling, 0.5, [1.5, -1], random_seed=rng)
    signs = np.array([-1, 1])[:, None, None]
    theta = rng.normal([1.5, -1], 0.1, (2, 50, 2))
    labels = np.broadcast_to(data.labels, (2, 50, 60)).astype(np.int8)
    one_sided, mirrored = (posterior_from(theta=s * theta, x_labels=s * labels) for s in (1, signs))
    with pm.Model():
        pmhi.HiddenIsingNormal(
            "x", coupling, 0.5, pm.Flat("theta", shape=2), solver=solver, observed=data.x
        )
        pd.testing.assert_frame_equal(
            pmhi.label_probabilities(mirrored), pmhi.label_probabilities(one_sided)
        )
    aligned = pmhi.align_signs(mirrored, "theta")
    np.testing.assert_array_equal(aligned["posterior"]["theta"], theta)
    np.testing.assert_array_equal(aligned["posterior"]["x_labels"], labels)
    np.testing.assert_array_equal(mirrored["posterior"]["theta"], signs * theta)


def test_permuted_chains_are_aligned_not_averaged(rng):
    model, idata = fitted("sample", rng, 200)
    mu, labels = (idata["posterior"][name].to_numpy().copy() for name in ("mu", "x_labels"))
    mu[0], labels[0] = mu[0][:, [2, 0, 1]], np.array([1, 2, 0])[labels[0]]
    permuted = posterior_from(mu=mu, x_labels=labels)
    pd.testing.assert_frame_equal(
        pmhi.label_probabilities(permuted, model=model),
        pmhi.label_probabilities(idata, model=model),
    )
    aligned = pmhi.align_components(permuted, ["mu"], by="mu")
    for name in ("mu", "x_labels"):
        np.testing.assert_array_equal(aligned["posterior"][name], idata["posterior"][name])


def test_a_component_that_wanders_past_a_fixed_one_is_not_renumbered(rng):
    mus, x = rng.normal(0, 0.7, 60), np.nan_to_num(X)
    with pm.Model():
        pmhi.HiddenIsing(
            "x", GRAPH, 0.3, [pm.Normal.dist(), pm.Normal.dist(pm.Flat("mu"))], observed=x
        )
        found = pmhi.label_probabilities(posterior_from(mu=[mus]))
    expected = [
        enumerate_labels(GRAPH, 0.3, 0, None, stats.norm.logpdf(x[:, None], [0, mu])).marginals
        for mu in mus
    ]
    np.testing.assert_allclose(found, np.mean(expected, axis=0))


def test_a_field_that_changes_sign_is_real_uncertainty(rng):
    fields, x = rng.normal(0.3, 2, 80), np.nan_to_num(X)
    with pm.Model():
        pmhi.HiddenIsingNormal("x", GRAPH, 0.3, 0.3, field=pm.Flat("h"), observed=x)
        found = pmhi.label_probabilities(posterior_from(h=[fields]))
    expected = [enumerate_labels(GRAPH, 0.3, h + 0.3 * x).marginals for h in fields]
    np.testing.assert_allclose(found, np.mean(expected, axis=0))


def test_labels_that_flip_together_are_real_uncertainty_but_stuck_chains_are_aligned(rng):
    flipping = np.repeat(rng.choice([-1, 1], (2, 500, 1), p=[0.4, 0.6]), 6, axis=2)
    stuck = np.broadcast_to(np.array([1, -1])[:, None, None] * [1, 1, 1, -1, -1, 1], (2, 500, 6))
    with pm.Model():
        z = pmhi.Ising("z", GRAPH, 1.5)
        pm.Normal("y", z[1:] + z[:-1], 4, observed=np.zeros(5))
        found = [pmhi.label_probabilities(posterior_from(z=z))[1] for z in (flipping, stuck)]
    np.testing.assert_allclose(found[0], (flipping > 0).mean())
    np.testing.assert_allclose(found[1], stuck[0, 0] > 0)


def test_the_model_shows_which_labels_go_with_a_parameter(rng):
    signs, labels = np.array([1, -1])[:, None], rng.choice([-1, 1], (2, 3, 6))
    with pm.Model() as model:
        pm.Normal("y", pmhi.Ising("z", GRAPH, 0.3) * pm.Flat("theta"), observed=np.ones(6))
        pmhi.HiddenIsingNormal("b", GRAPH, 0.3, 1.0, solver="sample", observed=X)
    idata = posterior_from(theta=signs * np.ones(3), z=signs[..., None] * labels, b_labels=labels)
    aligned = pmhi.align_signs(idata, "theta", model=model)["posterior"]
    np.testing.assert_array_equal(aligned["z"], labels)
    np.testing.assert_array_equal(aligned["b_labels"], labels)


def test_tuple_ids_sample_under_nutpie_and_join_to_their_table():
    grid = nx.grid_2d_graph(2, 3)
    x = pd.Series(dict(zip(grid, np.nan_to_num(X), strict=True)), name="x")
    with pm.Model():
        pmhi.HiddenIsingNormal(
            "x", pmhi.Coupling.from_networkx(grid), 0.3, pm.HalfNormal("t"), observed=x
        )
        idata = pmhi.recover_labels(sample(50, 50, nuts_sampler="nutpie"))
        assert x.to_frame().join(pmhi.label_probabilities(idata)).notna().all(axis=None)
    assert idata["posterior"]["x_node"].to_numpy().tolist() == list(grid)


def test_signs_align_when_the_first_coordinate_is_zero(rng):
    theta = rng.normal([0, 0.8], 0.05, (2, 200, 2))
    flipped = posterior_from(theta=theta * rng.choice([-1, 1], (2, 200, 1)))
    np.testing.assert_array_equal(pmhi.align_signs(flipped, ["theta"])["posterior"]["theta"], theta)
    np.testing.assert_array_equal(
        pmhi.align_signs(flipped, "theta", reference=[0, -1])["posterior"]["theta"], -theta
    )


@given(st.lists(st.sampled_from([0, 0.5, 0.8, 0.9, 0.97, 1]), min_size=1, max_size=12))
def test_discoveries_are_the_largest_threshold_set_within_the_rate(values):
    values = pd.Series(values, index=range(100, 100 + len(values)))
    sets = [values >= t for t in values if (1 - values[values >= t]).mean() <= 0.1 + 1e-12]
    expected = max(sets, key=sum, default=values > 1)
    pd.testing.assert_series_equal(pmhi.discoveries(values, fdr=0.1), expected, check_names=False)


def test_mismatched_results_get_a_clear_error(rng):
    model, idata = fitted("exact", rng, 2)
    with pytest.raises(ValueError, match="no variable 'mu'"):
        pmhi.label_probabilities(posterior_from(other=[[1.0]]), model=model)
    with pytest.raises(ValueError, match="model that produced"):
        pmhi.label_probabilities(posterior_from(mu=np.ones((1, 1, 5))), model=model)
    with pytest.raises(ValueError, match="one state's column"):
        pmhi.discoveries(pmhi.label_probabilities(idata, model=model))


@pytest.mark.parametrize("index", [[5, 4, 3, 2, 1, 0], [0, 0, 3, 3, 3, 1], [2, 4]])
def test_leave_one_out_terms_follow_rows_that_index_the_labels(index):
    y = np.array([1.2, -0.3, 0.4, 2.0, -1.5, 0.1])[: len(index)]
    rows = np.zeros((len(index), 6, 3))
    rows[range(len(index)), index] = np.c_[
        stats.norm.logpdf(y[:, None], MU[:2]), stats.truncnorm.logpdf(y, -MU[2], 50, MU[2])
    ]
    with pm.Model():
        z = pmhi.Potts("z", GRAPH, 0.7, n_states=3)[np.array(index)]

        lower = pm.math.switch(z < 2, -np.inf, 0)  # so that some rows rule a state out
        pm.TruncatedNormal("y", pm.Flat("mu", shape=3)[z], 1, lower=lower, upper=50, observed=y)
        found = pmhi.compute_conditional_log_likelihood(posterior_from(mu=[[MU]]))[
            "log_likelihood"
        ]["y"]
    log_z = [
        enumerate_labels(GRAPH, 0.7, 0, 3, np.delete(rows, out, 0).sum(axis=0)).log_z
        for out in [[], *range(len(y))]
    ]
    np.testing.assert_allclose(found[0, 0], log_z[0] - np.array(log_z[1:]))


def test_partly_observed_labels_get_terms_and_predictions():
    labels, x = np.array([2, np.nan, 0, np.nan, 0, np.nan]), np.nan_to_num(X)
    densities, pins = (
        stats.norm.logpdf(x[:, None], MU),
        np.where(np.isnan(labels)[:, None] | (labels[:, None] == range(3)), 0, -np.inf),
    )
    with pm.Model():
        with pytest.warns(pm.exceptions.ImputationWarning):
            z = pmhi.Potts("z", GRAPH, 0.7, n_states=3, observed=labels)
        pm.Normal("x", pm.Flat("mu", shape=3)[z], observed=x)
        idata = pmhi.compute_conditional_log_likelihood(
            posterior_from(mu=np.broadcast_to(MU, (1, 1000, 3)))
        )
        exact = enumerate_labels(GRAPH, 0.7, pins, 3, densities)
        for kind, law in (("fitted", exact), ("new", enumerate_labels(GRAPH, 0.7, n_states=3))):
            drawn = pmhi.sample_predictive(idata, labels=kind, random_seed=0)[
                "posterior_predictive"
            ]
            assert_follows(drawn["z"][0].to_numpy(), law)
            assert_chain_mean((drawn["x"][0].to_numpy() - MU[drawn["z"][0]]) ** 2, 1)

    def without(factors, node):
        return np.where(np.eye(6)[node][:, None], 0, factors)

    of_labels = [
        exact.log_z - enumerate_labels(GRAPH, 0.7, without(pins, i), 3, densities).log_z
        for i in (0, 2, 4)
    ]
    of_data = [
        exact.log_z - enumerate_labels(GRAPH, 0.7, pins, 3, without(densities, i)).log_z
        for i in range(6)
    ]
    np.testing.assert_allclose(idata["log_likelihood"]["z_observed"][0, 0], of_labels)
    np.testing.assert_allclose(idata["log_likelihood"]["x"][0, 0], of_data)


def test_fully_observed_labels_have_replicates():
    with pm.Model():
        pmhi.Ising("z", GRAPH, pm.HalfNormal("beta"), observed=np.ones(6))
        idata = pmhi.sample_predictive(
            posterior_from(beta=np.full((1, 1000), 0.4)), labels="new", random_seed=0
        )
    assert_follows(
        idata["posterior_predictive"]["z"][0].to_numpy() > 0, enumerate_labels(GRAPH, 0.4)
    )


@pytest.mark.parametrize("chains", [[[1, 0], [0, 1]], [[1, 0], [1, 0]]])
def test_plus_one_is_the_high_rate_whatever_the_offsets(chains):
    high = np.arange(40) < 20
    expected = np.where(high, 10.0, 100.0)
    idata = posterior_from(mu=np.array(chains, float)[:, None].repeat(5, axis=1))
    with pm.Model():
        rates = expected[:, None] * pm.math.exp(pm.Normal("mu", shape=2))
        pmhi.HiddenIsing(
            "y",
            pmhi.graphs.chain(40),
            0.3,
            pm.Poisson.dist(rates),
            observed=np.where(high, 27, 100),
        )
        np.testing.assert_allclose(pmhi.label_probabilities(idata)[1], high, atol=1e-3)


@pytest.mark.parametrize("reason", ["prior", "field", "aligned"])
def test_a_numbering_that_the_model_or_the_user_chose_is_kept(reason):
    idata, x = posterior_from(theta=np.full((1, 3), -2.0)), np.full(6, 2.0)
    if reason == "aligned":
        idata = pmhi.align_signs(idata, "theta", reference=-1)
    with pm.Model():
        theta = pm.Normal("theta", -2 * (reason == "prior"))
        pmhi.HiddenIsingNormal("x", GRAPH, 0.3, theta, field=0.5 * (reason == "field"), observed=x)
        assert (pmhi.label_probabilities(idata)[-1] > 0.99).all()


@pytest.mark.filterwarnings("ignore:The class .* is empty")
def test_sets_that_share_components_share_their_numbers_even_if_one_lacks_classes(rng):
    centres, truths = (
        np.array([[0, 0.0], [5, 4], [5, -4]]),
        {"a": np.repeat([0, 1, 2], 10), "b": np.full(30, 1)},
    )
    mus = rng.normal(centres, 0.1, (2, 30, 3, 2))
    mus[1] = mus[1][:, [1, 2, 0]]
    with pm.Model():
        mu = pm.Normal("mu", shape=(3, 2))
        for name, truth in truths.items():
            pmhi.HiddenPotts(
                name,
                pmhi.graphs.chain(30),
                1.0,
                [pm.Normal.dist(m) for m in (mu[0], mu[1], mu[2])],
                observed=rng.normal(centres[truth], 0.1),
            )
        a, b = (
            pmhi.label_probabilities(posterior_from(mu=mus), var_name=name).idxmax(axis=1)
            for name in "ab"
        )
    assert (a[0], a.nunique(), set(b)) == (0, 3, {a[10]})


def test_vector_means_align_though_no_coordinate_tells_them_apart(rng):
    mus = rng.normal([[0, 0], [0, 4], [4, 0], [4, 4]], 0.2, (2, 50, 4, 2))
    order = rng.permuted(np.tile(range(4), (2, 50, 1)), axis=2)
    shuffled = posterior_from(mu=np.take_along_axis(mus, order[..., None], 2), number=order * 1.0)
    aligned = pmhi.align_components(shuffled, "number", by="mu")["posterior"]
    numbers = aligned["number"][0, 0].to_numpy().astype(int)
    np.testing.assert_array_equal(aligned["mu"], mus[:, :, numbers])
    assert set(numbers[:2]) == {0, 1}


def test_stored_labels_are_never_applied_to_other_data():
    with pm.Model():
        z = pmhi.Ising("z", GRAPH, 0.3)
        pm.Normal("y", z[1:] + z[:-1], observed=pm.Data("data", np.full(5, 2.0)))
        idata = sample(30, 5, compile_kwargs={"mode": "FAST_COMPILE"})
        assert pmhi.label_probabilities(idata)[1].mean() > 0.8
        pm.set_data({"data": np.full(5, -2.0)})
        with pytest.raises(ValueError, match="belong to the old data"):
            pmhi.label_probabilities(idata)


@pytest.mark.parametrize("n", [300, 40_000])
def test_a_product_of_recovered_labels_does_not_overflow(n):
    with pm.Model():
        pmhi.HiddenIsingNormal(
            "x", pmhi.graphs.curie_weiss(n), 0.5, pm.HalfNormal("t"), observed=np.ones(n)
        )
        idata = pmhi.recover_labels(posterior_from(t=[[1.0]]), random_seed=0)
    z = draws_of(idata, "x_labels")[0]
    assert z @ z == n
