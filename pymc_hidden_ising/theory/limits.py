"""Information matrices and limiting covariances.

Every population mean is an integral along theta, so each matrix is
along · vv' + across · (I - vv') with v = theta / |theta|.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from pymc_hidden_ising._base.checks import check_beta, check_choice, check_theta
from pymc_hidden_ising.theory.mean_field import label_mean_variance, m_of_beta

METHODS = ("iid", "mean_field", "amle", "unknown_beta")
_SPINS = np.array([[-1.0], [1.0]])
_PAIR_SPINS = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
_SEPARATED = 12.0  # from this |theta| on, labels are misread with probability below 1e-30


class Population(NamedTuple):
    """A quadrature rule for X along theta. Row 0 is given Z = -1, and row 1 given Z = +1."""

    x: np.ndarray
    tanh: np.ndarray  # of beta·m + theta·x
    sech2: np.ndarray
    weights: np.ndarray  # of the rule, for either row
    shares: np.ndarray  # P(Z = -1), P(Z = +1)

    def given_label(self, values: np.ndarray) -> np.ndarray:
        return values @ self.weights

    def mean(self, values: np.ndarray) -> float:
        return float(self.shares @ self.given_label(values))


def population(norm: float, beta: float) -> Population:
    """The trapezoid rule, with a step well below the distance π/(2·|theta|) to tanh's poles."""
    norm, m = min(norm, _SEPARATED), m_of_beta(beta)
    step = 0.2 / max(norm, 0.5)
    noise = step * np.arange(-int(9.5 / step), int(9.5 / step) + 1)
    weights = np.exp(-(noise**2) / 2)
    x = norm * _SPINS + noise
    field = beta * m + norm * x
    odds, prior_odds = np.exp(-2 * abs(field)), math.exp(-2 * beta * m)
    shares = np.array([prior_odds, 1.0]) / (1 + prior_odds)
    return Population(
        x, np.tanh(field), 4 * odds / (1 + odds) ** 2, weights / weights.sum(), shares
    )


def precisions(norm: float, beta: float, method: str) -> tuple[float, float]:
    """The inverse of a method's limiting variance, along theta and across it."""
    beta = 0.0 if method == "iid" or beta <= 1 else beta
    law = population(norm, beta)
    alpha0, alpha1, alpha2 = (law.mean(law.x**power * law.sech2) for power in range(3))
    gamma22 = 1 - alpha2  # Definitions .1(d) and 2.3
    if beta == 0 or norm == 0:
        along = gamma22
    elif method == "mean_field":
        along = gamma22 - beta * alpha1**2 / (1 - beta * alpha0)
    elif method == "unknown_beta":  # the mixing weight is a nuisance parameter
        weight_information = 4 * law.shares.prod() - alpha0
        along = gamma22 - (alpha1**2 / weight_information if weight_information > 0 else 0.0)
    else:  # Remark 2.4's sandwich, with sigma22 from Definition .1(c)
        score = law.x * law.tanh
        nu = law.given_label(score)
        within = law.mean((score - nu[:, None]) ** 2)
        along = gamma22**2 / (within + label_mean_variance(beta) * (nu[1] - nu[0]) ** 2 / 4)
    if norm == 0 and method == "unknown_beta":
        along = 0.0
    return max(along, 0.0), max(1 - alpha0, 0.0)


def axial_matrix(theta: np.ndarray, along: float, across: float) -> np.ndarray:
    if not theta.any():
        return np.diag(np.full(theta.size, along))
    direction = theta.reshape(-1) / np.linalg.norm(theta)
    return (along - across) * np.outer(direction, direction) + across * np.eye(theta.size)


def inverse_matrix(theta: np.ndarray, along: float, across: float) -> np.ndarray:
    if min(along, across) < 1e-13:  # no information, to within rounding
        return np.diag(np.full(theta.size, np.inf))
    return axial_matrix(theta, 1 / along, 1 / across)


def information(theta: Any, beta: float) -> np.ndarray:
    """I_beta(theta) of Definition 2.3, of shape (d, d). For beta <= 1 it is I_0(theta)."""
    theta, beta = check_theta(theta), check_beta(beta)
    return axial_matrix(theta, *precisions(float(np.linalg.norm(theta)), beta, "mean_field"))


def limiting_covariance(theta: Any, beta: float, method: str) -> np.ndarray:
    """The limit of n · Cov(estimate), of shape (d, d), under Curie-Weiss labels.

    `method` is "iid" (Theorem 2.2), "mean_field" (Theorem 2.8), "amle" (Remark 2.4), or
    "unknown_beta": the efficiency bound when beta has to be estimated too.
    """
    theta, beta = check_theta(theta), check_beta(beta)
    check_choice(method, "method", METHODS)
    return inverse_matrix(theta, *precisions(float(np.linalg.norm(theta)), beta, method))


def pairs_covariance(theta: Any, beta: float) -> np.ndarray:
    """The limit of n · Cov(exact MLE) on `graphs.pairs(n)`, of shape (d, d).

    There the iid estimator is not optimal (Example 2.2). Pairs are independent, so the information
    is the variance of one pair's score, halved.
    """
    theta, beta = check_theta(theta), check_beta(beta)
    law, along, across = population(float(np.linalg.norm(theta)), 0.0), 0.0, 0.0
    norm, weights = law.given_label(law.x)[1], np.outer(law.weights, law.weights)
    for second, chance in ((law.x[1], expit(2 * beta)), (law.x[0], expit(-2 * beta))):
        x = np.stack(np.meshgrid(law.x[1], second), axis=-1)  # by symmetry, the first label is +1
        log_odds = beta * _PAIR_SPINS.prod(axis=1) + norm * x @ _PAIR_SPINS.T
        spins = softmax(log_odds, axis=-1) @ _PAIR_SPINS
        along += chance * np.sum(weights * ((x * spins).sum(axis=-1) - 2 * norm) ** 2) / 2
        across += chance * np.sum(weights * (spins**2).sum(axis=-1)) / 2
    return inverse_matrix(theta, along, across)
