"""Time and peak memory of every public feature, from 10,000 to a million nodes."""

import io
import math

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy import sparse
from scipy.spatial import Delaunay

import pymc_hidden_ising as pmhi
from benchmarks import harness
from pymc_hidden_ising import graphs
from pymc_hidden_ising.results.arviz_hosts import build_results

SIZES = (10**4, 10**5, 10**6)
RNG = np.random.default_rng(2027)


def square(n):
    return graphs.lattice((side := math.isqrt(n), n // side))


def planar_map(n):
    triangles = Delaunay(RNG.random((n, 2))).simplices
    return np.concatenate([triangles[:, [0, 1]], triangles[:, [1, 2]], triangles[:, [2, 0]]])


def dense(n):
    """A dense random graph with about n edges."""
    return graphs.erdos_renyi(math.isqrt(5 * n), 0.4, random_seed=RNG)


def paper_data(n, d):
    coupling = graphs.curie_weiss(n)
    return pmhi.simulate(coupling, 1.4, np.full(d, d**-0.5), random_seed=RNG).x, coupling, 1.4


def potts_model(coupling, n_states):
    x = 2.0 * np.sort(RNG.integers(n_states, size=len(coupling))) + RNG.normal(size=len(coupling))
    with pm.Model() as model:
        mu = pm.Normal("mu", 2.0 * np.arange(n_states), 0.3)
        pmhi.HiddenPotts("x", coupling, 0.7, pm.Normal.dist(mu), observed=x)
    return model


def fitted(coupling):
    """A model with 100 draws that stand in for its posterior."""
    model = potts_model(coupling, 2)
    draws = {"mu": (("chain", "draw", "state"), RNG.normal([0, 2], 0.01, (1, 100, 2)))}
    return build_results(
        {"posterior": xr.Dataset(draws, {"chain": [0], "draw": range(100)})}
    ), model


def paper_fit(n):
    x, coupling, beta = paper_data(n, 2)
    with pm.Model() as model:
        pmhi.HiddenIsingNormal("x", coupling, beta, pm.Normal("theta", 0, 3, shape=2), observed=x)
    return model, [pmhi.estimate(x, coupling, beta)]


def bind(function, *arguments, **options):
    return lambda: function(*arguments, **options)


def answer(function, coupling, **options):
    idata, model = fitted(coupling)
    return bind(function, idata, model=model, progressbar=False, **options)


def solve(coupling, n_states=None, solver="exact"):
    field = RNG.normal(size=(len(coupling), n_states) if n_states else len(coupling))
    return bind(pmhi.log_partition, coupling, 0.3, field, n_states=n_states, solver=solver)


def report(function, n):
    model, estimates = paper_fit(n)
    return bind(function, pmhi.fit_mean_field(model=model), estimates)


def draw_labels(n):
    coupling = square(n)
    probabilities = pd.Series(RNG.random(len(coupling)))
    return lambda: pmhi.plot_labels(probabilities, coupling).savefig(io.BytesIO())


def first_gradient(coupling):
    return lambda: harness.gradient_call(potts_model(coupling, 2))()


def label_step(coupling, n_states):
    model = potts_model(coupling, n_states)
    if pmhi.plan(model=model).labels != "sample":
        return gradient(model)
    step, point = pmhi.LabelStep(model.free_RVs, model=model), model.initial_point()
    step.tune = False
    point, _ = step.step(point)
    return bind(step.step, point)


def gradient(model):
    call = harness.gradient_call(model)
    call()
    return call


def paper_gradient(n, d):
    x, coupling, beta = paper_data(n, d)
    with pm.Model() as model:
        theta = pm.Normal("theta", d**-0.5, 1, shape=d)
        pmhi.HiddenIsingNormal("x", coupling, beta, theta, observed=x)
    return gradient(model)


#: name: a function of n that prepares the call to time
FEATURES = {
    "`graphs.lattice`": lambda n: bind(square, n),
    "`graphs.erdos_renyi`, n edges": lambda n: bind(dense, n),
    "`graphs.nearest_neighbors`": lambda n: bind(graphs.nearest_neighbors, RNG.random((n, 2)), 5),
    "`graphs.within_distance`": lambda n: bind(
        graphs.within_distance, RNG.random((n, 2)), 1.4 / n**0.5
    ),
    "`Coupling`, sparse matrix": lambda n: bind(
        pmhi.Coupling, sparse.coo_array(square(n).to_scipy())
    ),
    "`from_edgelist`, map": lambda n: bind(
        pmhi.Coupling.from_edgelist, planar_map(n), nodes=range(n)
    ),
    "`from_networkx`, chain": lambda n: bind(
        pmhi.Coupling.from_networkx, graphs.chain(n).to_networkx()
    ),
    "`diagnose`, map": lambda n: (
        pmhi.Coupling.from_edgelist(planar_map(n), nodes=range(n)).diagnose
    ),
    "`diagnose`, dense, n edges": lambda n: dense(n).diagnose,
    "`log_partition`, Curie-Weiss": lambda n: solve(graphs.curie_weiss(n)),
    "`log_partition`, chain, K = 7": lambda n: solve(graphs.chain(n), 7),
    "`log_partition`, strip of 4, K = 3": lambda n: solve(graphs.lattice((4, n // 4)), 3),
    "`log_partition`, lattice, Bethe": lambda n: solve(square(n), solver="bethe"),
    "`simulate`, lattice": lambda n: bind(pmhi.simulate, square(n), 0.3, 1.0),
    "`simulate`, dense, n edges": lambda n: bind(pmhi.simulate, dense(n), 1.4, 1.0),
    "`estimate`, d = 1": lambda n: bind(pmhi.estimate, *paper_data(n, 1)),
    "`estimate`, d = 100": lambda n: bind(pmhi.estimate, *paper_data(n, 100)),
    "`estimate`, MLE on a chain": lambda n: bind(
        pmhi.estimate, paper_data(n, 1)[0], graphs.chain(n), 0.5
    ),
    "`estimate_beta`, d = 10": lambda n: bind(pmhi.estimate_beta, paper_data(n, 10)[0]),
    "`score_test`, d = 10": lambda n: bind(
        lambda x, *rest: pmhi.score_test(x, np.full(10, 0.3), *rest), *paper_data(n, 10)
    ),
    "`efficiency_study`, 20 replicates": lambda n: bind(
        pmhi.efficiency_study,
        graphs.curie_weiss(n),
        [1.4],
        1.0,
        methods=["mean_field"],
        replicates=20,
        progressbar=False,
    ),
    "Define a model and choose its solver, lattice": lambda n: bind(potts_model, square(n), 3),
    "Define and compile, chain": lambda n: first_gradient(graphs.chain(n)),
    "Gradient, Curie-Weiss, d = 10": lambda n: paper_gradient(n, 10),
    "Gradient, Curie-Weiss, d = 100": lambda n: paper_gradient(n, 100),
    "Gradient, chain, K = 3": lambda n: gradient(potts_model(graphs.chain(n), 3)),
    "`LabelStep`, lattice, K = 2": lambda n: label_step(square(n), 2),
    "`LabelStep`, lattice, K = 7": lambda n: label_step(square(n), 7),
    "`fit_mean_field`": lambda n: bind(pmhi.fit_mean_field, model=paper_fit(n)[0]),
    "`label_probabilities`, 100 draws, chain": lambda n: answer(
        pmhi.label_probabilities, graphs.chain(n)
    ),
    "`label_probabilities`, 100 draws, lattice": lambda n: answer(
        pmhi.label_probabilities, square(n)
    ),
    "`recover_labels`, 100 draws, chain": lambda n: answer(pmhi.recover_labels, graphs.chain(n)),
    "Conditional log-likelihood, 100 draws, lattice": lambda n: answer(
        pmhi.compute_conditional_log_likelihood, square(n)
    ),
    "`sample_predictive`, 100 draws, lattice": lambda n: answer(
        pmhi.sample_predictive, square(n), labels="fitted"
    ),
    "`align_components`, 100 draws, lattice": lambda n: bind(
        pmhi.align_components, fitted(square(n))[0], "mu", by="mu"
    ),
    "`most_probable_labels`, lattice": lambda n: answer(pmhi.most_probable_labels, square(n)),
    "`discoveries`": lambda n: bind(pmhi.discoveries, RNG.random(n)),
    "`compare_estimates`": lambda n: report(pmhi.compare_estimates, n),
    "`plot_comparison`": lambda n: report(pmhi.plot_comparison, n),
    "`plot_labels`, lattice": draw_labels,
}


def run(only):
    sizes = [f"n = {n:,}" for n in SIZES]
    harness.print_header("Milliseconds", *sizes, "Last step", f"MB at {sizes[-1]}")
    for name, prepare in FEATURES.items():
        if only and not any(word in name for word in only):
            continue
        for n in (100, 2500):  # loads the kernels
            prepare(n)()
        measured = [harness.seconds_and_megabytes(prepare(n)) for n in SIZES]
        plt.close("all")
        times = [1e3 * elapsed for elapsed, _ in measured]
        growth = f"{times[-1] / times[-2]:.0f}×"
        harness.print_row(name, *map(harness.number, times), growth, f"{measured[-1][1]:,.0f}")
