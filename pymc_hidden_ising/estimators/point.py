"""Point estimates of theta."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from pymc_hidden_ising._base.checks import check_choice, check_probability
from pymc_hidden_ising._base.messages import warn
from pymc_hidden_ising.estimators.beta_check import contradictions
from pymc_hidden_ising.estimators.maximum_likelihood import maximise_likelihood
from pymc_hidden_ising.estimators.objectives import minimise_mean_field
from pymc_hidden_ising.estimators.sample import Sample, check_dependence, read_sample
from pymc_hidden_ising.graphs import Coupling
from pymc_hidden_ising.graphs.diagnostics import require_mean_field
from pymc_hidden_ising.planning.prepared import prepare
from pymc_hidden_ising.theory import limiting_covariance

METHODS = ("auto", "iid", "mean_field", "amle", "mle")


def normal_quantile(ci_prob: float) -> float:
    """The half-width, in standard errors, of a central interval."""
    return float(ndtri(0.5 + check_probability(ci_prob, "ci_prob") / 2))


@dataclass(frozen=True)
class Estimate:
    """The result of `estimate`.

    Attributes
    ----------
    theta : float or array of shape (d,)
        The estimate, with its first non-zero coordinate positive.
    cov : array of shape (d, d)
        Its covariance.
    u : float
        The fitted mean of the labels; 0 for "iid".
    method : str
        The method that was used, never "auto".
    converged : bool
    problems : tuple of str
        Why the estimate or its errors cannot be trusted; empty if nothing was found.
    n, sigma, effective_beta
        The sample size, the noise's sd, and the beta that the paper's limits take on this
        graph; None if they do not apply to it.
    """

    theta: Any
    cov: np.ndarray
    u: float
    method: str
    converged: bool
    problems: tuple[str, ...]
    n: int
    sigma: float
    effective_beta: float | None

    @property
    def se(self) -> Any:
        """Standard errors, shaped like theta."""
        return np.sqrt(np.diag(self.cov)).reshape(np.shape(self.theta))[()]

    def conf_int(self, ci_prob: float = 0.95) -> np.ndarray:
        """Wald intervals, with the lower and upper limit on the last axis."""
        margin = normal_quantile(ci_prob) * self.se
        return np.stack([self.theta - margin, self.theta + margin], axis=-1)


def mean_field_beta(coupling: Coupling | None, beta: float) -> float | None:
    """The beta that M_n and the limits take, or None where they do not apply."""
    if coupling is None or coupling._mean_field_problems:
        return None
    return coupling.effective_beta(beta)


def resolve_method(method: str, coupling: Coupling | None, beta: float) -> str:
    """Replace "auto", and refuse a method that is not valid on this graph."""
    check_choice(method, "method", METHODS)
    if method == "iid" or (method == "auto" and (coupling is None or beta == 0)):
        return "iid"
    if coupling is None:
        raise ValueError(f"method={method!r} needs a coupling and beta; only 'iid' does not.")
    if method == "auto":
        effective = mean_field_beta(coupling, beta)
        if effective is not None:
            return "mean_field" if effective > 1 else "iid"
        return "mle" if prepare(coupling, 2).exact else "iid"
    if method != "mle" and coupling._mean_field_problems:
        usable = "method='mle' or 'iid'" if prepare(coupling, 2).exact else "method='iid'"
        others = f"{usable}, or the exact posterior from HiddenIsingNormal,"
        require_mean_field(coupling._mean_field_problems, others)
    if method == "mle" and not prepare(coupling, 2).exact:
        raise prepare(coupling, 2).too_wide("method='auto', or HiddenIsingNormal in a model")
    return method


def fit(
    sample: Sample, coupling: Coupling | None, beta: float, method: str, check: bool = True
) -> Estimate:
    """`estimate` for checked data. `check` looks for misfit."""
    method = resolve_method(method, coupling, beta)
    n, effective = len(sample.x), mean_field_beta(coupling, beta)
    if coupling and method == "mle":
        optimum, covariance = maximise_likelihood(sample, coupling, beta)
    else:
        used = 0.0 if method == "iid" else effective or 0.0
        optimum = minimise_mean_field(sample, used, free_u=method == "mean_field")
        covariance = limiting_covariance(optimum.theta, used, method)
    theta, problems = optimum.theta, []
    if not optimum.converged:
        problems.append("The optimiser did not converge")
    if check:
        found = contradictions(
            sample, theta, coupling, beta, covariance if method == "mle" else None
        )
        problems += found or sample.weakness(theta, effective or 0.0)
    sign = next((np.sign(value) for value in theta if value), 1.0)
    return Estimate(
        theta=(sign * sample.sigma * theta).reshape(sample.theta_shape)[()],
        cov=covariance * sample.sigma**2 / n,
        u=float(sign * optimum.u) + 0.0,
        method=method,
        converged=optimum.converged,
        problems=tuple(problems),
        n=n,
        sigma=sample.sigma,
        effective_beta=effective,
    )


def warn_of(problems: tuple[str, ...]) -> None:
    if problems:
        warn(f"{'. '.join(problems)}. Results that rely on this cannot be trusted.")


def estimate(
    x: Any,
    coupling: Coupling | None = None,
    beta: float | None = None,
    *,
    method: str = "auto",
    sigma: float = 1.0,
) -> Estimate:
    """Estimate theta in x_i ~ N(theta · z_i, sigma² I), with standard errors.

    Parameters
    ----------
    x : array of shape (n,) or (n, d)
    coupling, beta
        The labels' Ising law. "iid" needs neither. beta is tested against the data, at a
        false-alarm rate of 0.1%, on a mean-field graph and under "mle".
    method : {"auto", "iid", "mean_field", "amle", "mle"}
        "iid" minimises (2), and is valid for any labels. "mean_field" minimises M_n (13), and
        "amle" holds its u at ±m (Remark 2.4); both refuse graphs that `Coupling.diagnose`
        rejects. "mle" is exact (3), and needs an exact solver. "auto" takes the most efficient
        one that is valid.
    sigma : float
        The noise's known standard deviation.
    """
    sample = read_sample(x, sigma)
    result = fit(sample, coupling, check_dependence(x, coupling, beta), method)
    warn_of(result.problems)
    return result
