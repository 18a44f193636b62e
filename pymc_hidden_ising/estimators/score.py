"""Score tests of a value of theta: (12), Theorem 2.9, and Remarks 2.3 and 2.7."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtr

from pymc_hidden_ising import theory
from pymc_hidden_ising._base.checks import as_finite, check_theta
from pymc_hidden_ising.estimators.beta_check import contradictions
from pymc_hidden_ising.estimators.objectives import minimise_iid
from pymc_hidden_ising.estimators.point import mean_field_beta, warn_of
from pymc_hidden_ising.estimators.sample import check_dependence, read_sample
from pymc_hidden_ising.graphs import Coupling
from pymc_hidden_ising.solvers.convention import ISING
from pymc_hidden_ising.solvers.curie_weiss.peak import MeanFieldSolver


@dataclass(frozen=True)
class ScoreTest:
    """The result of `score_test`. `method` names the score: "iid" or "mean_field"."""

    statistic: float
    p_value: float
    method: str


def score_test(
    x: Any,
    theta: Any,
    coupling: Coupling | None = None,
    beta: float | None = None,
    *,
    direction: Any = None,
    sigma: float = 1.0,
) -> ScoreTest:
    """Test whether `theta` is the true value.

    The score is that of Theorem 2.9 on a mean-field graph above the critical point, where beta
    is tested as in `estimate`. Otherwise it is that of (12), which holds its level for any labels.

    Without a `direction`, the statistic is chi-squared with d degrees of freedom. With one, it is
    standard normal, and the test is one-sided against theta + t · direction for t > 0.
    """
    null = check_theta(theta)
    sample = read_sample(x, sigma, null)
    beta = check_dependence(x, coupling, beta)
    effective = mean_field_beta(coupling, beta) or 0.0
    null, (n, d) = null.reshape(-1) / sample.sigma, sample.x.shape
    information = theory.information(null, effective)
    if not null.any() or np.linalg.eigvalsh(information)[0] < 1e-13:
        raise ValueError("theta must not be 0: the likelihood is not locally normal there.")

    used = coupling if effective > 1 else None  # the other score holds its level at any beta
    warn_of(contradictions(sample, minimise_iid(sample).theta, used, beta))
    field = sample.x @ null
    if effective > 1:  # tanh(beta·U_n + theta'x_i), with U_n from (19)
        strength = effective * ISING.strength_per_beta
        marginals = MeanFieldSolver(n, [1 / n]).solve(strength, np.stack([-field, field])).marginals
        spins, method = marginals[1] - marginals[0], "mean_field"
    else:
        spins, method = np.tanh(field), "iid"
    score = math.sqrt(n) * (spins @ sample.x / n - null)

    if direction is None:
        statistic = float(score @ np.linalg.solve(information, score))
        return ScoreTest(statistic, float(chdtrc(d, statistic)), method)
    h = as_finite(direction, "direction").reshape(-1)
    if h.size != d or not h.any():
        raise ValueError(f"direction must be non-zero and have theta's {d} coordinate(s).")
    statistic = float(h @ score / math.sqrt(h @ information @ h))
    return ScoreTest(statistic, float(ndtr(-statistic)), method)
