import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import softmax

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.distributions.graph_tools import shape_of
from pymc_hidden_ising.planning.prepared import PreparedGraph
from pymc_hidden_ising.structure.label_sets import label_sets
from pymc_hidden_ising.structure.refusals import refuse_unsupported
from tests.cases import SMALL_GRAPHS, draws_of, sample, widened
from tests.reference import assert_chain_mean, enumerate_labels, torus_log_z

GRAPH = SMALL_GRAPHS["eight_neighbours"]
Y, MU = np.array([1.2, -0.3, 0.4, 2.0, -1.5, 0.1]), pt.constant([-1.0, 0.0, 1.5])
GROUPS = np.array([0, 0, 3, 5, 5, 2])

#: name: (adds terms that read the labels z, whether each depends on one label)
MODELS = {
    "index": (lambda z: pm.Normal("y", MU[z], pt.exp(MU)[z], observed=Y), True),
    "switch": (lambda z: pm.Normal("y", pt.where(pt.eq(z, 1), 1.0, -1.0), observed=Y), True),
    "image": (lambda z: pm.Normal("y", MU[z.reshape((2, 3))].T, observed=Y.reshape(3, 2)), True),
    "repeats": (lambda z: pm.Normal("y", MU[z[GROUPS]], observed=Y), True),
    "replicates": (lambda z: pm.Normal("y", MU[z], 2, observed=np.stack([Y, -(Y**2)])), True),
    "per_node_table": (
        lambda z: pm.Normal("y", (Y[:, None] * MU)[np.arange(6), z], observed=Y),
        True,
    ),
    "one_hot": (lambda z: pm.Normal("y", pt.eq(z[:, None], np.arange(3)) @ MU, observed=Y), True),
    "vector": (
        lambda z: pm.MvNormal(
            "y", (MU[:, None] * [1, 0.5])[z], [[2, 1], [1, 2]], observed=np.c_[Y, Y]
        ),
        True,
    ),
    "invalid_at_some_nodes": (
        lambda z: pm.Normal("y", 0, 2 + Y * (z - 1.0) * 1.5, observed=Y),
        True,
    ),
    "summed_potential": (lambda z: pm.Potential("y", 1 - 0.5 * ((MU[z] - Y) ** 2).sum()), True),
    "blur": (lambda z: pm.Normal("y", MU[z][1:] + MU[z][:-1], observed=Y[1:]), False),
    "total": (lambda z: pm.Normal("y", z.sum(), 1, observed=8.0), False),
    "centred": (lambda z: pm.Normal("y", MU[z] - MU[z].mean(), observed=Y), False),
    "cumulative": (lambda z: pm.Normal("y", MU[z].cumsum(), 2, observed=Y), False),
    "matrix": (lambda z: pm.Normal("y", np.tri(6) @ MU[z], 2, observed=Y), False),
    "correlated_noise": (lambda z: pm.MvNormal("y", MU[z], np.eye(6) + 1, observed=Y), False),
    "through_a_shape": (lambda z: pm.Potential("y", 1.0 * pt.flatnonzero(z).size), False),
    "masked_length": (lambda z: pm.Potential("y", 1.0 * pt.constant(Y)[z > 0].shape[0]), False),
    "squared_sum": (lambda z: pm.Potential("y", -0.2 * (z - 1).sum() ** 2), False),
}


def run_step(model, steps, rng):
    """Only the label step, on NumPy, so that nothing has to compile."""
    with model:
        point = {rv.name: np.ones(shape_of(rv), rv.dtype) for rv in model.free_RVs}
        step = pmhi.LabelStep(
            model.free_RVs, rng=rng, initial_point=point, compile_kwargs={"mode": "FAST_COMPILE"}
        )
    chain = []
    for _ in range(steps):
        point, _ = step.step(point)
        chain.append(point[step.vars[0].name])
    return step, np.array(chain)


@pytest.mark.parametrize("name", MODELS)
def test_the_step_targets_the_models_own_density(name, rng):
    add_terms, is_local = MODELS[name]
    with pm.Model() as model:
        add_terms(pmhi.Potts("z", GRAPH, 0.4, n_states=3))
    states, logp = (
        enumerate_labels(GRAPH, 0, n_states=3).states,
        model.compile_logp(mode="FAST_COMPILE"),
    )
    with np.errstate(all="ignore"):
        chances = softmax([logp({"z": z}) for z in states])
        step, chain = run_step(model, 1200, rng)
    assert (step.compiled.sets[0].remainder is None) == is_local
    assert_chain_mean(
        chain[:, :, None] == range(3), np.tensordot(chances, states[:, :, None] == range(3), 1)
    )


@pytest.mark.parametrize("sweeps", [False, True])
def test_partly_observed_labels_are_conditioned_on(sweeps, rng, monkeypatch):
    if sweeps:
        monkeypatch.setattr(PreparedGraph, "exact_within", lambda *_: None)
    observed = np.array([1, np.nan, np.nan, -1, np.nan, np.nan])
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.Normal("y", pmhi.Ising("z", GRAPH, 0.4, observed=observed), observed=Y)
    step, chain = run_step(model, 2000, rng)
    densities = stats.norm.logpdf(Y[:, None], [-1, 1])
    densities[0, 0] = densities[3, 1] = -np.inf
    exact = enumerate_labels(GRAPH, 0.4, log_densities=densities).marginals[np.isnan(observed), 1]
    assert step.compiled.sets[0].remainder is None
    assert_chain_mean(chain > 0, exact)


def test_a_step_refuses_to_run_on_stale_indices_or_a_negative_beta(rng):
    with pm.Model(check_bounds=False) as model:
        z = pmhi.Ising("z", pmhi.graphs.lattice((20, 20)), pm.Data("beta", 0.3))
        pm.Normal("y", z[pm.Data("index", GROUPS)], observed=Y)
        step, chain = run_step(model, 1, rng)
        for change, message in (
            ({"beta": -0.1}, "non-negative"),
            ({"index": GROUPS[::-1]}, "changed"),
        ):
            pm.set_data(change)
            with pytest.raises(ValueError, match=message):
                step.reset_tuning()
                step.step({"z": chain[0]})


def test_pm_sample_assigns_the_step_to_every_kind_of_label_variable():
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pmhi.Ising("free", GRAPH, [0.1, 0.5], field=0.3)
        pmhi.Potts("partial", GRAPH, 0.8, n_states=3, observed=[2, 2, None, None, 0, None])
        idata = sample(1000, 10, chains=1)
    expected = [enumerate_labels(GRAPH, beta, 0.3).marginals[:, 1] for beta in (0.1, 0.5)]
    assert_chain_mean(draws_of(idata, "free") > 0, expected)
    known = np.zeros((6, 3))
    known[[0, 1, 4]] = np.where(np.eye(3)[[2, 2, 0]], 0, -np.inf)
    exact = enumerate_labels(GRAPH, 0.8, known, 3).marginals
    assert_chain_mean(draws_of(idata, "partial")[..., None] == range(3), exact)
    found = pmhi.label_probabilities(idata, model=model, var_name="partial")
    np.testing.assert_allclose(found, exact, atol=4.5 * 0.5 / np.sqrt(1000))


@pytest.mark.parametrize("hidden", [False, True])
def test_unknown_beta_on_a_wide_torus_has_its_closed_form_posterior(hidden):
    torus = pmhi.graphs.lattice((32, 32), periodic=True)
    data = pmhi.simulate(torus, 0.38, 30.0, random_seed=0)
    with pm.Model():
        beta = pm.Uniform("beta", 0.01, 1)
        if hidden:  # so sharp that the labels are as good as observed
            pmhi.HiddenIsingNormal("x", torus, beta, 30.0, observed=data.x)
        else:
            pmhi.Ising("z", torus, beta, observed=data.labels)
        draws = draws_of(sample(), "beta")
    grid, energy = np.linspace(0.25, 0.5, 500), data.labels @ torus.to_scipy() @ data.labels / 2
    weights = softmax([b * energy - torus_log_z(32, b) for b in grid])
    mean, sd = weights @ grid, np.sqrt(weights @ (grid - weights @ grid) ** 2)
    assert_chain_mean(np.c_[(draws - mean) / sd, ((draws - mean) / sd) ** 2], [0, 1], slack=0.1)


def test_sweeps_and_the_table_give_the_same_posterior_as_summing_out():
    strip = pmhi.graphs.lattice((12, 24))
    x = pmhi.simulate(strip, 0.35, 1.0, random_seed=0).x
    with pm.Model():
        pmhi.HiddenIsingNormal("x", strip, pm.Beta("beta", 4, 6), 1.0, solver="sample", observed=x)
        assert pmhi.plan().prior == "table"
        draws = draws_of(sample(2000), "beta")
    grid = np.linspace(0.05, 0.8, 60)
    ratios = [
        pmhi.log_partition(strip, b, x).log_z - pmhi.log_partition(strip, b).log_z for b in grid
    ]
    weights = softmax(ratios + stats.beta.logpdf(grid, 4, 6))
    mean, sd = weights @ grid, np.sqrt(weights @ (grid - weights @ grid) ** 2)
    assert_chain_mean(np.c_[(draws - mean) / sd, ((draws - mean) / sd) ** 2], [0, 1], slack=0.1)


def test_data_behind_bounds_that_read_the_labels_are_not_ignored():
    exact = enumerate_labels(
        GRAPH,
        0.3,
        0,
        None,
        np.log(
            np.diff(stats.norm.cdf([-2.5, -0.5, 0.5, 2.5], Y[:, None], 0.5))
            @ [[1, 0], [1, 1], [0, 1]]
        ),
    )
    with pm.Model():
        z = pmhi.Ising("z", GRAPH, 0.3)
        pm.Normal("y", pm.Uniform("u", z - 1.5, z + 1.5), 0.5, observed=Y)
        assert_chain_mean(draws_of(sample(2000), "z") > 0, exact.marginals[:, 1])


@pytest.mark.parametrize("observed", [None, np.sign(Y)])
def test_two_entries_indexed_by_ising_labels_are_refused(observed):
    for use in (
        lambda mu, z: pm.Normal("y", mu[z], observed=Y),
        lambda mu, z: pm.Normal("y", (Y[:, None] * mu)[np.arange(6), z], observed=Y),
        lambda mu, z: pm.Deterministic("first", mu[z[0]]),
    ):
        with pm.Model(), pytest.raises(ValueError, match="Use Potts"):
            use(pm.Normal("mu", shape=2), pmhi.Ising("z", GRAPH, 0.3, observed=observed))
            sample(5, 5)
    with pm.Model() as model:
        z = pmhi.Ising("z", GRAPH, 0.3, observed=observed)
        pm.Normal("y", MU[:2][(z + 1) // 2] + MU[z], observed=Y)
    refuse_unsupported(label_sets(model)[0])


def hidden_model(prior):
    with pm.Model() as model:
        beta, field = 0.3 if prior == "constant" else pm.Uniform("beta", 0, 0.4), 0.0
        if prior == "exchange":
            field = pm.Normal("h", 0, 0.1)
        x = np.random.default_rng(0).normal(np.repeat([-1, 1], 288))
        pmhi.HiddenIsingNormal(
            "x",
            pmhi.graphs.lattice((24, 24)),
            beta,
            pm.HalfNormal("theta"),
            field=field,
            observed=x,
        )
    assert pmhi.plan(model=model).prior == prior
    return model


@pytest.mark.parametrize("prior", ["constant", "table", "exchange"])
def test_a_saved_state_continues_the_same_chain_in_another_step(prior):
    model = hidden_model(prior)
    first, second = (pmhi.LabelStep(model.value_vars, model=model, rng=seed) for seed in (1, 2))
    point, ends = model.initial_point(), []
    for _ in range(15):
        point, _ = first.step(point)
    second.sampling_state = pickle.loads(pickle.dumps(first.sampling_state))
    for step in (first, second):
        ends.append(point)
        for _ in range(10):
            ends[-1], _ = step.step(ends[-1])
    np.testing.assert_equal(*ends)
    assert ends[0]["theta_log__"] != point["theta_log__"]


@pytest.mark.parametrize("prior", ["constant", "table"])
def test_lp_is_the_joint_density_up_to_one_constant_and_the_summary_describes_the_labels(prior):
    strip, gaps = pmhi.graphs.lattice((4, 80)), []
    x = pmhi.simulate(strip, 0.3, 1.0, random_seed=0).x
    with pm.Model() as model:
        beta = 0.3 if prior == "constant" else pm.HalfNormal("beta", 0.3)
        pmhi.HiddenIsingNormal("x", widened(strip), beta, pm.Normal("theta", 1), observed=x)
        step = pmhi.LabelStep(model.value_vars, rng=0)
    for _ in range(2):
        step.reset_tuning()
        point = model.initial_point()
        for _ in range(20):
            point, (statistics,) = step.step(point)
            z, beta = (
                2.0 * step.chain.state.labels[0] - 1,
                np.exp(point.get("beta_log__", np.log(0.3))),
            )
            energy = z @ strip.to_scipy() @ z / 2
            joint = (
                beta * energy
                - pmhi.log_partition(strip, beta).log_z
                - ((x - point["theta"] * z) ** 2).sum() / 2
            )
            gaps.append(
                statistics["model_logp"]
                - joint
                + (point["theta"] - 1) ** 2 / 2
                - np.log(beta)
                + beta**2 / 0.18
            )
    assert np.ptp(gaps) < (1e-4 if prior == "constant" else 0.5)
    sizes = sorted([(z > 0).sum(), (z < 0).sum()], reverse=True)
    np.testing.assert_allclose(
        point["x_summary"], [(1 + energy / strip.n_edges) / 2, *sizes], rtol=1e-6
    )


def test_a_fixed_prior_costs_no_log_z_and_the_posterior_holds_no_labels(monkeypatch):
    monkeypatch.delattr(PreparedGraph, "table")
    with hidden_model("constant"):
        idata = sample(100, 100, target_accept=0.99, progressbar=True)
    assert {name: draws.shape[2:] for name, draws in idata["posterior"].items()} == {
        "theta": (),
        "x_summary": (3,),
    }
    assert idata["sample_stats"]["acceptance_rate"].mean() > 0.97


def test_discrete_parameters_and_later_variables_are_sampled_too():
    densities = [stats.norm.logpdf(Y[:, None], [-theta, theta]) for theta in (0.5, 1.5)]
    chance = softmax([enumerate_labels(GRAPH, 0.3, log_densities=d).log_z for d in densities])[1]
    with pm.Model():
        pmhi.HiddenIsingNormal(
            "x", GRAPH, 0.3, 0.5 + pm.Bernoulli("wide", 0.5), solver="sample", observed=Y
        )
        pm.Normal("y", pm.Normal("later"), observed=2.0)
        idata = sample(2000)
    assert_chain_mean(np.c_[draws_of(idata, "wide"), draws_of(idata, "later")], [chance, 1])


def test_labels_that_another_variables_components_read_get_the_exact_posterior():
    states = enumerate_labels(GRAPH, 0.3)
    inner = [
        enumerate_labels(GRAPH, 0.2, 0, None, stats.norm.logpdf(Y[:, None], z[:, None] + [-1, 0.5]))
        for z in states.states
    ]
    chances = softmax(np.log(states.probabilities) + [given.log_z for given in inner])
    with pm.Model():
        z = pmhi.Potts("z", GRAPH, 0.6, n_states=2)
        pmhi.HiddenIsing(
            "x",
            GRAPH,
            0.2,
            [pm.Normal.dist(z - 1), pm.Normal.dist(z + 0.5)],
            solver="sample",
            observed=Y,
        )
        assert_chain_mean(draws_of(sample(2000, 10), "z"), chances @ states.states)


def test_hand_chosen_steps_work_beside_a_label_variable():
    grid = np.linspace(-1, 3, 81)
    logp = [enumerate_labels(GRAPH, 0.3, t * Y).log_z - 3 * t**2 - 2 * (t - 1) ** 2 for t in grid]
    with pm.Model():
        theta = pm.Normal("theta", 1, 0.5)
        pm.Normal("y", theta * pmhi.Ising("z", GRAPH, 0.3), observed=Y)
        assert_chain_mean(draws_of(sample(step=pm.Slice([theta])), "theta"), softmax(logp) @ grid)


def test_a_step_that_has_run_starts_afresh_in_each_worker(rng):
    x = rng.normal(np.repeat([-2, 2], 288))
    with pm.Model() as model:
        classes = pm.Normal.dist(pm.Normal("mu", 0, 10, shape=2))
        pmhi.HiddenIsing(
            "x", pmhi.graphs.lattice((24, 24)), 0.4, classes, observed=pm.Data("data", x)
        )
        step = pmhi.LabelStep(model.value_vars)
        sample(10, 10, step=step)
        pm.set_data({"data": x + 5})
        means = np.sort(draws_of(sample(50, 50, step=step, cores=2), "mu")).mean(axis=0)
    np.testing.assert_allclose(means, [3, 7], atol=0.3)
