"""Each way to fit, and each answer, on simulated images in which the labels are used otherwise."""

import time
from functools import partial

import numpy as np
import pymc as pm

import pymc_hidden_ising as pmhi
from benchmarks import harness
from pymc_hidden_ising import graphs

DRAWS, MEANS = 500, np.array([0.0, 2.0, 4.0])


def scene(side, seed=0):
    """A lattice, each pixel's place in the unit square, and three classes in patches with noise."""
    places = np.argwhere(np.ones((side, side))) / side
    waves = np.sin(9 * places[:, 0] + seed) + np.cos(13 * places[:, 1] * places[:, 0])
    x = np.random.default_rng(seed).normal(MEANS[np.digitize(waves, [-0.5, 0.5])])
    return graphs.lattice((side, side)), places, x


def classes(shift=0.0):
    return pm.Normal.dist(pm.Normal("mu", MEANS, 1) + shift, pm.HalfNormal("sigma", 2))


def image(side):
    coupling, _, x = scene(side)
    pmhi.HiddenPotts("x", coupling, 1.0, classes(), observed=x)


def slides():
    shared, beta = classes(), pm.Uniform("beta", 0, 3)
    for number, side in enumerate([44, 48, 52, 56]):
        coupling, _, x = scene(side, number)
        pmhi.HiddenPotts("x" * (number + 1), coupling, beta, shared, observed=x)


def potts_variable():
    coupling, _, x = scene(100)
    z = pmhi.Potts("x", coupling, 1.0, n_states=3)
    pm.Normal("y", pm.Normal("mu", MEANS, 1)[z], pm.HalfNormal("sigma", 2), observed=x)


def gaussian_process():
    coupling, places, x = scene(50)
    covariance = pm.HalfNormal("eta") ** 2 * pm.gp.cov.ExpQuad(2, ls=pm.Gamma("ell", 20, 20))
    trend = pm.gp.HSGP(m=[5, 5], c=4.0, cov_func=covariance).prior("trend", X=places)
    pmhi.HiddenPotts("x", coupling, 1.0, classes(trend[:, None]), observed=x + places[:, 0] - 0.5)


def bart():
    from pymc_bart import BART

    coupling, places, x = scene(50)
    trend = BART("trend", places, x - x.mean(), m=20)
    pmhi.HiddenPotts("x", coupling, 1.0, classes(trend[:, None]), observed=x + places[:, 0] - 0.5)


def observed_labels():
    coupling, covariates = scene(50)[0], np.random.default_rng(0).normal(size=(2500, 2))
    spins = pm.draw(pmhi.Ising.dist(coupling, 0.2, field=covariates @ [0.3, -0.2]), random_seed=0)
    field = pm.Normal("intercept") + covariates @ pm.Normal("slopes", shape=2)
    pmhi.Ising("x", coupling, pm.Uniform("beta", 0, 0.4), field=field, observed=spins)


MODELS = {
    "An image, 2,500": partial(image, 50),
    "An image, 10,000": partial(image, 100),
    "An image, 250,000": partial(image, 500),
    "Four slides that share an unknown beta, 10,080": slides,
    "A `Potts` variable, 10,000": potts_variable,
    "A Gaussian process in the means, 2,500": gaussian_process,
    "BART in the means, 2,500": bart,
    "Observed labels with covariates, 2,500": observed_labels,
}
SAMPLE = partial(pm.sample, DRAWS, tune=DRAWS, chains=2, random_seed=1)
ANSWERS = {
    "Probabilities": partial(pmhi.label_probabilities, var_name="x"),
    "Best labelling": partial(pmhi.most_probable_labels, var_name="x"),
    "Label draws": pmhi.recover_labels,
    "Leave-one-out": pmhi.compute_conditional_log_likelihood,
    "Predictive": partial(pmhi.sample_predictive, labels="fitted"),
}


def timed(call, *arguments, **options):
    """The result, and the seconds as a cell. A call that does not apply has none."""
    start = time.perf_counter()
    try:
        result = call(*arguments, progressbar=False, **options)
    except ValueError:
        return None, ""
    return result, harness.number(time.perf_counter() - start)


def run(only):
    harness.print_header("Model, nodes", "`pm.sample`", "`cores=2`", "`fit_laplace`", *ANSWERS)
    for name, build in MODELS.items():
        if not only or any(word in name for word in only):
            with pm.Model():
                build()
                (idata, one), (_, two) = (timed(SAMPLE, cores=cores) for cores in (1, 2))
                fitting = timed(pmhi.fit_laplace, random_seed=1)[1]
                answers = [timed(answer, idata.copy())[1] for answer in ANSWERS.values()]
            harness.print_row(name, one, two, fitting, *answers)
