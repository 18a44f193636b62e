"""Simulation-based calibration (Talts and others, 2018) of every default path.

python -m benchmarks.calibration

Each replicate draws parameters and data from the prior, samples the posterior with the steps that
PyMC assigns, and ranks the truth among the draws. Exact posteriors give uniform ranks. The last
two cases are broken on purpose, and must be rejected.
"""

import argparse
import logging
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from scipy import stats
from threadpoolctl import threadpool_limits

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.distributions.pymc_internals import seed_step
from pymc_hidden_ising.steps import leap, normalisers
from pymc_hidden_ising.structure.label_sets import label_sets

N_RANKS, N_BINS, TUNE = 20, 10, 150
FALSE_ALARM = 0.01  # over all the quantities of all the cases


class Case(NamedTuple):
    path: str
    n_states: int
    emission: str
    unknown: str  # of the labels' prior
    fault: str = ""

    def __str__(self):
        name = f"{self.path}, {self.n_states} states, {self.emission}, {self.unknown}"
        return f"{name}, {self.fault}" if self.fault else name


CASES = [
    Case("sampled", 2, "Normal", "beta and covariate"),
    Case("sampled", 3, "Poisson", "class shares"),
    Case("sampled", 2, "Normal", "two betas"),
    Case("sampled", 2, "Normal", "unknown beta"),
    Case("sampled", 3, "Poisson", "unknown beta"),
    Case("sampled", 2, "Poisson", "known beta"),
    Case("sampled", 3, "Normal", "known beta"),
    Case("Curie-Weiss", 2, "paper", "known beta"),
    Case("Curie-Weiss", 2, "Normal", "unknown beta"),
    Case("Curie-Weiss", 2, "Poisson", "unknown beta"),
    Case("elimination", 2, "Normal", "known beta"),
    Case("elimination", 2, "Poisson", "unknown beta"),
    Case("elimination", 3, "Normal", "unknown beta"),
    Case("elimination", 3, "Poisson", "known beta"),
    Case("sampled", 2, "Normal", "beta and covariate", "short auxiliary run"),
    Case("elimination", 2, "Poisson", "unknown beta", "no prior log Z"),
]


def label_prior(case):
    """The coupling, beta and field."""
    coupling, top = {
        "Curie-Weiss": (pmhi.graphs.curie_weiss(100), 2.0),
        "elimination": (pmhi.graphs.lattice((3, 12), diagonal=True), 0.3),
        "sampled": (pmhi.graphs.lattice((24, 24)), 0.55),
    }[case.path]
    top *= 1 if case.n_states == 2 else 2  # on the Potts scale
    match case.unknown:
        case "known beta":
            return coupling, 0.7 * top, 0.0
        case "unknown beta":
            return coupling, pm.Uniform("beta", 0, top), 0.0
        case "two betas":
            couplings = pmhi.graphs.lattice((24, 24), by_axis=True)
            return couplings, pm.Uniform("beta", 0, top, shape=2), 0.0
        case "class shares":
            return coupling, 0.7 * top, pt.concatenate([[0], pm.Normal("field", 0, 0.1, shape=2)])
    covariate = np.random.default_rng(0).normal(size=len(coupling))
    slopes = pm.Normal("field", 0, [0.03, 0.2])
    return coupling, pm.Uniform("beta", 0.2, 0.5), slopes[0] + slopes[1] * covariate


def build(case, observed):
    """The model. Without data it is the generative one, whose labels are a variable."""
    with pm.Model() as model:
        coupling, beta, field = label_prior(case)
        if case.emission == "paper":
            family, parameters = pm.Normal, [pm.Gamma("mu", 8, 8) * np.array([-1, 1])]
        elif case.emission == "Normal":
            mu = pm.Normal("mu", 2.5 * np.arange(case.n_states), 0.4)
            family, parameters = pm.Normal, [mu, pm.Gamma("sigma", 25, 25)]
        else:
            mu = pm.Normal("mu", 0.5 + np.arange(case.n_states), 0.15)
            family, parameters = pm.Poisson, [pt.exp(mu)]
        if observed is None:
            if case.n_states == 2:
                z = (pmhi.Ising("z", coupling, beta, field=field) + 1) // 2
            else:
                z = pmhi.Potts("z", coupling, beta, n_states=case.n_states, field=field)
            family("x", parameters[0][z], *parameters[1:])
            return model
        data = pm.Data("data", observed)
        if case.emission == "paper":
            pmhi.HiddenIsingNormal("x", coupling, beta, model["mu"], observed=data)
        else:
            hidden = pmhi.HiddenIsing if case.n_states == 2 else pmhi.HiddenPotts
            hidden("x", coupling, beta, family.dist(*parameters), field=field, observed=data)
        assert (pmhi.plan().labels == "sample") == (case.path == "sampled")
        if case.fault == "no prior log Z":
            all_plus = pm.logp(pmhi.Ising.dist(coupling, beta), np.ones(len(coupling), int))
            pm.Potential("cancel_log_z", beta * coupling.n_edges - all_plus)
    return model


@contextmanager
def short_auxiliary_runs():
    """The auxiliary labels start at the hidden ones, and get one sweep of the sites in all."""

    def draw(self, state, row, own, rng):
        labels = state.labels[row].copy()
        state.prior(row).sites(labels, rng)
        return [labels]

    def plain_ratio(labels, start, end, *schedule):
        return end.log_weight(labels) - start.log_weight(labels)

    with (
        mock.patch.object(normalisers.Exchange, "draw", draw),
        mock.patch.object(normalisers, "annealed_ratio", plain_ratio),
        mock.patch.object(leap.Leap, "_n_levels", lambda *arguments: 20),  # for the hidden labels
    ):
        yield


def true_points(model, case, replicates, rng):
    """Each replicate's data, and its truth as a point of the model."""
    prior = build(case, None)
    drawn = pm.draw(prior.basic_RVs, replicates, random_seed=rng)
    truths = {rv.name: values for rv, values in zip(prior.basic_RVs, drawn, strict=True)}
    if case.path == "sampled":
        summarise = label_sets(model)[0].law.graph.sweeper.summary
        states = truths["z"] > 0 if case.n_states == 2 else truths["z"]
        truths["x_summary"] = np.array([summarise(z) for z in states.astype(np.int8)])
    points = {}
    for rv in model.free_RVs:  # transforms are monotone, so they leave the ranks alone
        values, transform = truths[rv.name], model.rvs_to_transforms[rv]
        points[model.rvs_to_values[rv].name] = (
            transform.forward(values, *rv.owner.inputs).eval() if transform else values
        )
    return [
        (x, {name: values[i, ...] for name, values in points.items()})
        for i, x in enumerate(truths["x"])
    ]


def ranks(case, replicates, seed=0):
    """For each test quantity, the truth's rank among N_RANKS - 1 draws in each replicate."""
    logging.getLogger("pymc").setLevel(logging.ERROR)
    rng = np.random.default_rng(seed)
    model = build(case, pm.draw(build(case, None)["x"], random_seed=rng))
    # Everything is compiled once; only the data change.
    step, start = instantiate_steppers(model, *assign_step_methods(model)), model.initial_point()
    log_likelihood = None if case.path == "sampled" else model.compile_logp([model["x"]])

    def quantities(point, x):
        values = {"log-likelihood": float(log_likelihood(point))} if log_likelihood else {}
        if case.unknown == "beta and covariate":
            # A posterior that only repeats the prior has uniform ranks, unless the data enter.
            values["field × data"] = point["field"][0] * (x.mean() - 1.25)
        for rv in model.free_RVs:
            value = point[model.rvs_to_values[rv].name]
            value = value[: 1 - case.n_states] if rv.name == "x_summary" else value
            values |= {
                f"{rv.name}[{i}]" if value.size > 1 else rv.name: v
                for i, v in enumerate(value.flat)
            }
        return values

    thin, found = 8 if case.path == "sampled" else 5, []
    with short_auxiliary_runs() if case.fault == "short auxiliary run" else nullcontext():
        for x, true_point in true_points(model, case, replicates, rng):
            model.set_data("data", x)
            seed_step(step, np.random.default_rng(rng.integers(2**63)))
            step.reset_tuning()
            point, draws, truth = start, [], quantities(true_point, x)
            for iteration in range(-TUNE, thin * (N_RANKS - 1)):
                step.tune = iteration < 0
                point, _ = step.step(point)
                if iteration >= 0 and iteration % thin == 0:
                    draws.append(list(quantities(point, x).values()))
            below, tied = (
                compare(draws, list(truth.values())).sum(axis=0) for compare in (np.less, np.equal)
            )
            found.append(below + rng.integers(0, tied + 1))
    return dict(zip(truth, np.transpose(found), strict=True))


def p_value(values):
    """Of uniform ranks: the smallest of chi-squared, mean and spread tests, tripled."""
    counts = np.bincount(values * N_BINS // N_RANKS, minlength=N_BINS)
    found, offsets = [stats.chisquare(counts).pvalue], np.arange(N_RANKS) - (N_RANKS - 1) / 2
    for scores in (offsets, offsets**2):
        z = (scores[values].mean() - scores.mean()) / scores.std() * np.sqrt(len(values))
        found.append(2 * stats.norm.sf(abs(z)))
    return min(1, 3 * min(found))


def plot(results, replicates, path):
    import matplotlib.pyplot as plt

    columns = max(map(len, results.values()))
    figure = plt.figure(figsize=(1.45 * columns, 1.15 * len(results)), layout="constrained")
    band = stats.binom.interval(0.99, replicates, 1 / N_BINS)
    for row, (case, found) in zip(figure.subfigures(len(results)), results.items(), strict=True):
        row.suptitle(str(case), fontsize=9, x=0.01, ha="left", fontweight="bold")
        axes = row.subplots(1, columns)
        for axis in axes:
            axis.set_axis_off()
        for axis, (name, values) in zip(axes, found.items(), strict=False):
            axis.axhspan(*band, color="0.87")
            axis.hist(
                values, N_BINS, range=(0, N_RANKS), color="C3" if case.fault else "C0", alpha=0.8
            )
            axis.set_title(name, fontsize=8, pad=2)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=150)
    parser.add_argument("--plot", type=Path, default=Path("calibration.png"))
    parser.add_argument("--cases", type=int, nargs="+", help="rows of the table, from 0")
    options = parser.parse_args()
    rows = options.cases or range(len(CASES))
    cases = [CASES[row] for row in rows]
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        found = pool.map(ranks, cases, [options.replicates] * len(cases), rows)
        results = dict(zip(cases, found, strict=True))
    plot(results, options.replicates, options.plot)
    level, as_expected = FALSE_ALARM / sum(map(len, results.values())), True
    print(f"A case is rejected below p = {level:.2g}.\n")
    print("| Case | Quantities | Smallest p | Verdict |\n| --- | --- | --- | --- |")
    for case, found in results.items():
        smallest = min(map(p_value, found.values()))
        as_expected &= (smallest < level) == bool(case.fault)
        verdict = "rejected" if smallest < level else "passes"
        print(f"| {case} | {len(found)} | {smallest:.2g} | {verdict} |")
    sys.exit(not as_expected)


if __name__ == "__main__":
    main()
