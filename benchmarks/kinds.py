"""Other kinds of model with sampled labels, on simulated images of two sizes."""

import time

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_hidden_ising as pmhi
from benchmarks import harness
from pymc_hidden_ising import graphs

SIDES, DRAWS = (100, 316), 100
RNG = np.random.default_rng(2027)


def means(k):
    return pm.Normal("mu", 2.0 * np.arange(k), 1)


def normal(z, k=3):
    return pm.Normal.dist(means(k), pm.HalfNormal("sigma", shape=k)), RNG.normal(2.0 * z)


def colour(z, k):
    mu = pm.Normal("mu", 2, 3, shape=(k, 3))
    chol, *_ = pm.LKJCholeskyCov("cov", n=3, eta=2, sd_dist=pm.HalfNormal.dist())
    return [pm.MvNormal.dist(mu[i], chol=chol) for i in range(k)], RNG.normal(np.c_[z, -z, z])


def counts(z, k):
    offsets = RNG.uniform(1, 5, (len(z), 1))
    return pm.Poisson.dist(offsets * pt.exp(means(k) / 2)), RNG.poisson(offsets[:, 0] * np.exp(z))


def regression(z, k):
    u = RNG.normal(size=(len(z), 1))
    lines = means(k) + u * pm.Normal("slope", shape=k)
    return pm.Normal.dist(lines, pm.HalfNormal("sigma")), RNG.normal(2.0 * z + u[:, 0] * (z - 1))


def student(z, k):
    classes = pm.StudentT.dist(4, mu=means(k), sigma=pm.HalfNormal("sigma"))
    return classes, 2.0 * z + RNG.standard_t(4, len(z))


def gamma(z, k):
    shape = pm.HalfNormal("shape", 10)
    return pm.Gamma.dist(shape, shape * pt.exp(-means(k) / 2)), RNG.gamma(5, np.exp(z) / 5)


def missing(z, k):
    classes, x = normal(z, k)
    return classes, np.where(RNG.random(len(x)) < 0.2, np.nan, x)


def square(side):
    return graphs.lattice((side, side))


def slides(side):
    rows, columns = np.divmod(np.arange(side * side), side)
    return graphs.hexagonal(rows, 2 * columns + rows % 2, groups=4 * rows // side)


def weighted(side):
    return square(side).reweighted(lambda i, j: RNG.uniform(0.5, 1.5, len(i)))


KINDS = {
    "Normal, K = 2": (normal, 2, square),
    "Normal, K = 20": (normal, 20, square),
    "Colour": (colour, 3, square),
    "Counts with offsets": (counts, 3, square),
    "Regression": (regression, 3, square),
    "StudentT": (student, 3, square),
    "Gamma": (gamma, 3, square),
    "A fifth missing": (missing, 3, square),
    "Four slides": (normal, 3, slides),
    "Weighted edges": (normal, 3, weighted),
}


def measure(components, k, graph, side):
    start = time.perf_counter()
    with pm.Model():
        classes, x = components(np.arange(side * side) % side * k // side, k)
        pmhi.HiddenPotts("x", graph(side), 0.9, classes, observed=x)
        idata, drawing = harness.timed_sample(draws=DRAWS, tune=DRAWS, chains=1, cores=1)
        whole = time.perf_counter() - start
        answer = harness.seconds(lambda: pmhi.label_probabilities(idata, progressbar=False))
    return whole, 1e3 * drawing / DRAWS, answer


def run(only):
    harness.print_header("Model", "`pm.sample`, s", "A draw, ms", "Probabilities, s")
    for name, kind in KINDS.items():
        if not only or any(word in name for word in only):
            columns = zip(*(measure(*kind, side) for side in SIDES), strict=True)
            harness.print_row(name, *(" → ".join(map(harness.number, pair)) for pair in columns))
