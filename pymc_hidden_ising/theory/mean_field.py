"""m(beta) and the mean-field objective M_n."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaln, softmax

from pymc_hidden_ising._base.checks import (
    as_finite,
    as_number,
    check_beta,
    check_sample,
    check_theta,
)


def beta_minus_one(m: float) -> float:
    """atanh(m)/m - 1, the inverse of m(beta), without cancellation near m = 0."""
    if m < 0.1:
        return sum(m ** (2 * k) / (2 * k + 1) for k in range(1, 10))
    return math.atanh(m) / m - 1 if m < 1 else math.inf


@lru_cache(maxsize=256)
def m_of_beta(beta: float) -> float:
    """`magnetization` for one beta that has been checked."""
    if beta <= 1:
        return 0.0
    if beta > 15:  # the root is 1 - 2 exp(-2 beta) to machine precision
        return math.tanh(beta)
    return brentq(lambda m: beta_minus_one(m) - (beta - 1), 0, 1 - 1e-15, xtol=1e-300, rtol=1e-15)


def magnetization(beta: Any) -> Any:
    """m(beta): the positive root of m = tanh(beta · m), or 0 for beta <= 1. Takes arrays too."""
    values = as_finite(beta, "beta")
    roots = [m_of_beta(check_beta(value)) for value in values.ravel()]
    return np.reshape(roots, values.shape) if values.ndim else roots[0]


def label_mean_variance(beta: float) -> float:
    """C(beta) = (1 - m²) / (1 - beta·(1 - m²)): n times the variance of the labels' mean."""
    if beta == 1:
        return math.inf
    m = m_of_beta(beta)
    return (1 - m * m) / (1 - beta * (1 - m * m) if beta > 2 else beta * m * m - (beta - 1))


@lru_cache(maxsize=32)
def label_mean_law(n: int, beta: float) -> tuple[np.ndarray, np.ndarray]:
    """Values of |mean(z)| under Curie-Weiss, at most about 1,000, and their exact probabilities."""
    # Twelve sds, which are of order n^(-1/4) at most, and room for a few stray labels.
    reach = min(12 * math.sqrt(label_mean_variance(beta) / n), 6 * n**-0.25) + 40 / n
    low, high = (n * (1 + np.clip(m_of_beta(beta) + side * reach, 0, 1)) / 2 for side in (-1, 1))
    plus = np.arange(math.floor(high), math.ceil(low) - 1, -1 - int(high - low) // 1000)
    means = 2 * plus / n - 1
    log_counts = -gammaln(plus + 1) - gammaln(n - plus + 1) + math.log(2) * (means > 0)
    return means, softmax(log_counts + n * beta * means**2 / 2)


def mean_field_objective(u: float, theta: Any, x: Any, beta: float) -> float:
    """M_n(u, theta) = theta'theta/2 + beta·u²/2 - mean log cosh(beta·u + theta'x_i), from (13)."""
    u, theta, beta = as_number(u, "u"), check_theta(theta), check_beta(beta)
    sample = check_sample(x, theta)
    field = beta * u + sample.reshape(len(sample), -1) @ theta.reshape(-1)
    log_cosh = np.logaddexp(field, -field) - math.log(2)
    return float(np.sum(theta**2) / 2 + beta * u**2 / 2 - log_cosh.mean())
