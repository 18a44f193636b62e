"""The strength of Curie-Weiss dependence, from the data alone (section 2.3)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chndtr

from pymc_hidden_ising.estimators.point import Estimate, fit, normal_quantile, warn_of
from pymc_hidden_ising.estimators.sample import read_sample
from pymc_hidden_ising.theory.limits import population, precisions
from pymc_hidden_ising.theory.mean_field import beta_minus_one, label_mean_law, label_mean_variance


@dataclass(frozen=True)
class BetaEstimate:
    """The result of `estimate_beta`.

    Attributes
    ----------
    p_value : float
        For the hypothesis beta <= 1. Unless it is below 0.05, `beta` means nothing and `se` is
        infinite: no estimator is consistent below the critical point.
    beta, se : float
        atanh(m)/m and its standard error. Both are infinite if m reaches 1, where the data fit
        labels that all agree; `conf_int` still gives a lower limit.
    m, m_se : float
        |mean(x)| / |theta|, at most 1, and its standard error.
    theta : Estimate
        The iid estimate.
    """

    p_value: float
    beta: float
    se: float
    m: float
    m_se: float
    theta: Estimate

    def conf_int(self, ci_prob: float = 0.95) -> np.ndarray:
        """An interval for m, mapped to beta. It starts at 0 unless the test rejects beta <= 1."""
        margin = normal_quantile(ci_prob) * self.m_se
        lower, upper = (1 + beta_minus_one(max(self.m + s * margin, 0)) for s in (-1, 1))
        return np.array([lower if self.p_value < (1 - ci_prob) / 2 else 0.0, upper])


def _m_standard_error(m: float, beta: float, norm: float, n: int) -> float:
    """The delta method for |mean(x)| / |theta_iid|, whose two parts are correlated."""
    law, information = population(norm, 0.0), precisions(norm, 0.0, "iid")[0]
    if information < 1e-13:
        return math.inf
    # By Stein's lemma, Cov(x, x·tanh(theta·x)) given z = +1 is the mean of that score's slope.
    covariance = law.given_label(law.tanh + norm * law.x * law.sech2)[1]
    noise = (1 + m * m * (1 - 2 * covariance) / information) / norm**2
    labels = 0.0 if m >= 1 else min(label_mean_variance(beta), math.sqrt(n))
    return math.sqrt((labels + noise) / n)


def estimate_beta(x: Any, *, sigma: float = 1.0) -> BetaEstimate:
    """Test beta <= 1 and estimate beta, for Curie-Weiss labels and no other graph.

    The test rejects for a large |mean(x)|. Its p-value uses the exact law of the labels' sum at
    beta = 1 for this n, given which n·|mean(x)|² is noncentral chi-squared.
    """
    sample = read_sample(x, sigma)
    theta, (n, d) = fit(sample, None, 0.0, "iid"), sample.x.shape
    warn_of(theta.problems)
    norm, length = float(np.linalg.norm(theta.theta)) / sample.sigma, np.linalg.norm(sample.mean)

    # An estimate near 0 could hide a real signal, which would make the test too eager.
    null_norm = norm
    if sample.theta_is_indistinct(0.0):
        null_norm = math.sqrt(norm**2 + 2 * math.sqrt(2 / n))
    means, chances = label_mean_law(n, 1.0)
    shifts, observed = math.sqrt(n) * null_norm * means, math.sqrt(n) * length
    tails = (shifts > observed).astype(float)
    close = abs(shifts - observed) < 40 + math.sqrt(d)
    tails[close] = 1 - chndtr(observed**2, d, shifts[close] ** 2)
    p_value = float(np.clip(chances @ tails, 0, 1))

    m = float(min(length / norm, 1.0)) if norm else float(length > 0)
    beta = 1 + beta_minus_one(m)
    m_se = _m_standard_error(m, beta, norm, n)
    slope = (1 / (1 - m * m) - beta) / m if 0 < m < 1 and p_value < 0.05 else math.inf
    return BetaEstimate(p_value, beta, slope * m_se, m, m_se, theta)
