"""The exact maximum-likelihood estimate (3), wherever an exact solver applies."""

import numpy as np
from scipy.optimize import minimize

from pymc_hidden_ising._base.differences import hessian
from pymc_hidden_ising.estimators.objectives import Optimum, moment_starts
from pymc_hidden_ising.estimators.sample import Sample
from pymc_hidden_ising.graphs import Coupling
from pymc_hidden_ising.planning.prepared import prepare
from pymc_hidden_ising.solvers.convention import ISING


class Likelihood:
    """Minus the log-likelihood per node, up to a constant."""

    def __init__(self, sample: Sample, coupling: Coupling) -> None:
        self._x, self._solver = sample.x, prepare(coupling, 2).solver("exact")

    def given(self, theta: np.ndarray, beta: float) -> tuple[float, np.ndarray, float]:
        """(3) without the prior's log Z, its gradient (8) in (theta, beta), and the mean label."""
        field, n, strength = self._x @ theta, len(self._x), ISING.strength_per_beta
        log_z, marginals, discords = self._solver.solve(beta * strength, np.stack([-field, field]))
        spins = marginals[1] - marginals[0]
        gradient = np.append(theta - spins @ self._x / n, strength * discords / n)
        return theta @ theta / 2 - log_z / n, gradient, spins.mean()

    def joint(self, theta: np.ndarray, beta: float) -> tuple[float, np.ndarray]:
        """The value and gradient with the prior's log Z, which is the value at theta = 0."""
        (value, gradient, _), (prior, slope, _) = (self.given(t, beta) for t in (theta, 0 * theta))
        return value - prior, gradient - slope


def _graph_start(sample: Sample, coupling: Coupling) -> np.ndarray:
    """E[x_i x_j'] is a multiple of theta·theta' across an edge, which helps with weak signals."""
    if coupling.complete_weight is not None:
        return sample.mean
    across_edges = sample.x.T @ (coupling.to_scipy() @ sample.x)
    values, vectors = np.linalg.eigh(across_edges / max(2 * sum(coupling.weight_totals), 1e-300))
    return np.sqrt(max(values[-1], 1e-4)) * vectors[:, -1]


def maximise_likelihood(
    sample: Sample, coupling: Coupling, beta: float
) -> tuple[Optimum, np.ndarray]:
    """The estimate, and n times its covariance, from the observed information."""
    likelihood, (n, d) = Likelihood(sample, coupling), sample.x.shape

    def evaluate(theta: np.ndarray) -> tuple[float, np.ndarray, float]:
        value, gradient, u = likelihood.given(theta, beta)
        return value, gradient[:-1], u

    starts = moment_starts(sample)
    if len(starts) != 1 or sample.eigenvalues[-1] < 1.25 + 10 * np.sqrt(d / n):
        starts += [_graph_start(sample, coupling), 0.1 * sample.eigenvectors[:, -1]]
    fits = [minimize(lambda t: evaluate(t)[:2], start, jac=True, method="BFGS") for start in starts]
    theta = min(fits, key=lambda fit: fit.fun).x
    observed = hessian(lambda point: evaluate(point)[1], theta, np.full(d, 1e-5))
    positive = np.linalg.eigvalsh(observed)[0] > 0
    for _ in range(30):  # BFGS stops where the value no longer resolves steps; the gradient does
        value, gradient, u = evaluate(theta)
        converged = abs(gradient).max() < 1e-9 * (1 + abs(theta).max())
        if converged or not positive:
            break
        theta = theta - np.linalg.solve(observed, gradient)
    optimum = Optimum(value, bool(converged and positive), theta, u)
    return optimum, np.linalg.inv(observed) if optimum.converged else np.diag(np.full(d, np.inf))
