"""Global minima of N_n and M_n, from a few well-chosen starts."""

import math
from typing import NamedTuple

import numpy as np

from pymc_hidden_ising.estimators.newton import minimise
from pymc_hidden_ising.estimators.sample import Sample
from pymc_hidden_ising.theory.mean_field import m_of_beta

_MAX_DIRECTIONS = 4


class Optimum(NamedTuple):
    value: float
    converged: bool
    theta: np.ndarray
    u: float


def moment_starts(sample: Sample) -> list[np.ndarray]:
    """theta from E[xx'] = I + theta·theta'. Rival eigenvectors, and their blends, join in."""
    excess = sample.eigenvalues[::-1][:_MAX_DIRECTIONS] - 1
    rivals = [
        math.sqrt(size) * sample.eigenvectors[:, -1 - rank]
        for rank, size in enumerate(excess)
        if size > max(0.25 * excess[0], 0)
    ]
    blends = [(rivals[0] + sign * other) / math.sqrt(2) for other in rivals[1:] for sign in (1, -1)]
    return rivals + blends


def _descend(sample: Sample, theta: np.ndarray, u: float, beta: float, free_u: bool) -> Optimum:
    start = np.append(theta, beta * u)
    value, converged, point = minimise(sample.x, beta if free_u else 0.0, start)
    return Optimum(value, converged, point[:-1], point[-1] / beta if free_u else u)


def _lowest(optima: list[Optimum]) -> Optimum:
    return min(optima, key=lambda optimum: optimum.value - 1e-12 * optimum.converged)


def minimise_iid(sample: Sample) -> Optimum:
    """(2). Without an eigenvalue above 1 the minimum is at 0, since log cosh a <= a²/2."""
    optima = [_descend(sample, start, 0.0, 0.0, free_u=False) for start in moment_starts(sample)]
    return _lowest(optima) if optima else Optimum(0.0, True, np.zeros_like(sample.mean), 0.0)


def minimise_mean_field(sample: Sample, beta: float, free_u: bool) -> Optimum:
    """(13), or with u held at ±m, Remark 2.4. By symmetry, u starts positive."""
    m = m_of_beta(beta)
    if beta == 0 or (m == 0 and not free_u):
        return minimise_iid(sample)
    starts, decisive = [], False
    for theta in moment_starts(sample):
        label_mean = theta @ sample.mean / (theta @ theta)
        starts.append(math.copysign(1, label_mean) * theta)
        decisive = len(starts) == 1 and abs(abs(label_mean) - m) < 0.1
        if abs(label_mean) < m / 2:  # the data leave the sign open
            starts.append(-starts[-1])
    if not decisive or sample.theta_is_indistinct(0.0):
        starts.append(sample.mean / max(m, 0.5))
    optima = [_descend(sample, theta, m, beta, free_u) for theta in starts]
    if free_u and not decisive:
        optima += [_descend(sample, theta, 0.5 * (m == 0), beta, True) for theta in starts]
    if free_u and m == 0 and not moment_starts(sample):
        optima.append(Optimum(0.0, True, np.zeros_like(sample.mean), 0.0))
    return _lowest(optima)
