"""The posterior of theta by data augmentation, for studies that fit many data sets.

Given the labels, theta is normal; given theta, the labels are a random-field Ising model. This
targets the posterior of `HiddenIsingNormal` under a wide normal prior, with nothing to compile.
"""

import math
from dataclasses import dataclass

import numpy as np

from pymc_hidden_ising._base.signs import signs_toward
from pymc_hidden_ising.estimators.objectives import minimise_iid
from pymc_hidden_ising.estimators.sample import Sample
from pymc_hidden_ising.graphs import Coupling
from pymc_hidden_ising.planning.label_kernel import LabelKernel
from pymc_hidden_ising.planning.prepared import prepare
from pymc_hidden_ising.solvers.convention import ISING

PRIOR_SD = 10.0  # in units of sigma
_WARM_UP, _DRAWS = 100, 1000


@dataclass(frozen=True)
class PosteriorSummary:
    theta: np.ndarray
    draws: np.ndarray
    converged: bool

    def conf_int(self, ci_prob: float) -> np.ndarray:
        return np.quantile(self.draws, [0.5 - ci_prob / 2, 0.5 + ci_prob / 2], axis=0).T


def summarise_posterior(
    sample: Sample, coupling: Coupling, beta: float, rng: np.random.Generator
) -> PosteriorSummary:
    """The mean and draws of theta, turned to one side. Converged means 20 effective draws."""
    x, (n, d) = sample.x, sample.x.shape
    graph = prepare(coupling, 2)
    update, precision = LabelKernel(graph).sweep, n + PRIOR_SD**-2
    theta, potentials = minimise_iid(sample).theta, np.zeros((2, n))
    labels = (x @ theta > 0).astype(np.int8)
    centres, noise = np.empty((_WARM_UP + _DRAWS, d)), rng.normal(size=(_WARM_UP + _DRAWS, d))
    noise /= math.sqrt(precision)
    for centre, offset in zip(centres, noise, strict=True):
        np.matmul(x, 2 * theta, out=potentials[1])
        update(labels, graph.target(beta * ISING.strength_per_beta, potentials), rng)
        centre[:] = (2 * labels @ x - n * sample.mean) / precision
        theta = centre + offset
    centres, draws = centres[_WARM_UP:], (centres + noise)[_WARM_UP:]
    signs = signs_toward(draws[None]).T
    centres, draws = sample.sigma * signs * centres, sample.sigma * signs * draws
    variance_of_mean = centres.reshape(10, -1, d).mean(axis=1).var(axis=0, ddof=1) / 10
    converged = bool((20 * variance_of_mean <= draws.var(axis=0)).all())
    return PosteriorSummary(centres.mean(axis=0), draws, converged)
