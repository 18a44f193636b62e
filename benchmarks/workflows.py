"""Whole jobs: the choice of solver, post-processing, threads, the first run and two comparisons."""

import os
import tempfile
import time
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from threadpoolctl import threadpool_limits

import pymc_hidden_ising as pmhi
from benchmarks import harness
from benchmarks.harness import number, print_header, print_row, seconds
from pymc_hidden_ising import graphs

RNG = np.random.default_rng(2027)


def model_on(coupling, n_states, solver, unknown_beta=True):
    beta = 0.6 if coupling.complete_weight is None else 1.6
    labels = pm.draw(
        pmhi.Potts.dist(coupling, beta, n_states=n_states), random_seed=1, mode="FAST_COMPILE"
    )
    x = 2.0 * labels + np.random.default_rng(1).normal(size=len(labels))
    with pm.Model() as model:
        beta = pm.Uniform("beta", 0, 2 * beta) if unknown_beta else beta
        components = pm.Normal.dist(pm.Normal("mu", 2.0 * np.arange(n_states), 0.5))
        pmhi.HiddenPotts("x", coupling, beta, components, solver=solver, observed=x)
    return model


def auto():
    """Seconds for 1,000 effective draws of the slowest parameter, with tuning."""
    print_header("Graph", "K", "exact, s", "sample, s", "auto takes", "Against the better")
    shapes = [
        ((10,), 2),
        ((3000,), 7),
        ((8, 8), 2),
        ((11, 11), 2),
        ((13, 13), 2),
        ((5, 200), 2),
        ((8, 120), 2),
        ((5, 30), 3),
        ((7, 20), 3),
        ((3, 40), 7),
    ]
    cases = [
        (
            "×".join(map(str, shape)) + (" lattice" if shape[1:] else "-node chain"),
            graphs.lattice(shape),
            k,
        )
        for shape, k in shapes
    ]
    for name, coupling, n_states in [("Curie-Weiss, 3,000", graphs.curie_weiss(3000), 2), *cases]:
        costs = {}
        for solver in ("exact", "sample"):
            model = model_on(coupling, n_states, solver)
            idata = harness.sample(model, 500, tune=300)
            effective = min(harness.effective_draws(idata, variable) for variable in ("beta", "mu"))
            costs[solver] = harness.sampling_seconds(idata) * 1000 / effective
        chosen = pmhi.plan(model=model_on(coupling, n_states, "auto")).labels
        print_row(
            name,
            n_states,
            *map(number, costs.values()),
            chosen,
            f"{costs[chosen] / min(costs.values()):.1f}×",
        )


def post_processing():
    steps = (pmhi.label_probabilities, pmhi.compute_conditional_log_likelihood, pmhi.recover_labels)
    print_header(
        "Seconds for 4,000 draws",
        "`pm.sample`",
        "Of which drawing",
        *(f"`{step.__name__}`" for step in steps),
    )
    for name, coupling in (
        ("8×12 lattice, summed out", graphs.lattice((8, 12))),
        ("Curie-Weiss, 10,000", graphs.curie_weiss(10_000)),
        ("64×64 lattice, sampled", graphs.lattice((64, 64))),
    ):
        model = model_on(coupling, 2, "auto", unknown_beta=False)
        start = time.perf_counter()
        idata = harness.sample(model, 4000, tune=1000)
        whole = time.perf_counter() - start
        times = [seconds(lambda s=step, i=idata, m=model: s(i, model=m)) for step in steps]
        print_row(name, *map(number, [whole, harness.sampling_seconds(idata), *times]))


def threads():
    model = model_on(graphs.lattice((1000, 1000)), 2, "auto", unknown_beta=False)
    step, point = pmhi.LabelStep(model.free_RVs, model=model), model.initial_point()
    step.tune = False
    point, _ = step.step(point)
    print_header("Threads", "Milliseconds for a label step, 1000×1000")
    for count in (1, 2):
        with threadpool_limits(count):
            print_row(count, number(1e3 * harness.warm_seconds(lambda: step.step(point), 15)))


def first_run():
    source = (Path(__file__).parents[1] / "examples" / "quickstart.py").read_text()
    print_header("Quickstart", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        caches = {
            "NUMBA_CACHE_DIR": f"{folder}/numba",
            "PYTENSOR_FLAGS": f"base_compiledir={folder}",
        }
        for name in ("With empty caches", "Again"):
            print_row(
                name,
                number(
                    seconds(lambda: harness.run_script(source, cwd=folder, env=os.environ | caches))
                ),
            )


def bethe_bias():
    """The maximum-likelihood beta under Bethe, for observed labels of typical energy."""
    coupling, grid = graphs.lattice((64, 64)), np.linspace(0.1, 0.6, 251)
    beta = pt.dscalar()
    all_plus = pm.logp(pmhi.Ising.dist(coupling, beta), np.ones(4096, int))
    function = pm.pytensorf.compile([beta], beta * coupling.n_edges - all_plus)
    exact = np.array([function(value) for value in grid])
    bethe = np.array([pmhi.log_partition(coupling, value, solver="bethe").log_z for value in grid])
    print_header("True beta", "Bethe's estimate", "Bias in posterior sds")
    for truth in (0.2, 0.3, 0.35, 0.42, 0.5):
        at = np.abs(grid - truth).argmin()
        energy, curvature = (
            np.gradient(exact, grid)[at],
            np.gradient(np.gradient(exact, grid), grid)[at],
        )
        found = grid[np.argmax(grid * energy - bethe)]
        print_row(truth, f"{found:.3f}", f"{(found - truth) * curvature**0.5:+.1f}")


def lip_cancer():
    """Two states against a BYM model, on Scottish lip cancer (Clayton and Kaldor, 1987)."""
    table = pd.read_csv(
        Path(__file__).with_name("data") / "lip_cancer.csv", comment="#", index_col=0
    )
    pairs = table.neighbours.dropna().str.split().explode().astype(int)
    coupling = pmhi.Coupling.from_edgelist(list(pairs.items()), nodes=table.index)
    expected, fits = table.expected.to_numpy(), {}
    for name in ("two states", "BYM"):
        with pm.Model():
            if name == "BYM":
                smooth = pm.ICAR("smooth", coupling.to_scipy().toarray().astype(int))
                effects = pm.math.stack([smooth, pm.Normal("noise", shape=len(table))])
                log_risk = pm.Normal("mu") + pm.HalfNormal("scales", shape=2) @ effects
                pm.Poisson("cases", expected * pt.exp(log_risk), observed=table.cases)
            else:
                rates = expected[:, None] * pt.exp(pm.Normal("mu", [-0.5, 0.5]))
                beta = pm.Uniform("beta", 0, 0.75)
                pmhi.HiddenIsing(
                    "cases", coupling, beta, pm.Poisson.dist(rates), observed=table.cases
                )
            fits[name] = pmhi.compute_conditional_log_likelihood(pm.sample(random_seed=1))
    print(az.compare(fits).to_string())


def run(only):
    for case in (auto, post_processing, threads, first_run, bethe_bias, lip_cancer):
        if not only or case.__name__ in only:
            case()
