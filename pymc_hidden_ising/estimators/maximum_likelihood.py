"""The exact maximum-likelihood estimate (3), wherever an exact solver applies."""

import numpy as np
from scipy.optimize import minimize

from pymc_hidden_ising._base.differences import hessian
from pymc_hidden_ising.estimators.objectives import Optimum, moment_starts
from pymc_hidden_ising.estimators.sample import Sample
from pymc_hidden_ising.graphs import Coupling
from pymc_hidden_ising.solvers.convention import ISING
from pymc_hidden_ising.solvers.interface import Solver


def _graph_start(sample: Sample, coupling: Coupling) -> np.ndarray:
    """E[x_i x_j'] is a multiple of theta·theta' across an edge, which helps with weak signals."""
    if coupling.complete_weight is not None:
        return sample.mean
    across_edges = sample.x.T @ (coupling.to_scipy() @ sample.x)
    values, vectors = np.linalg.eigh(across_edges / max(2 * sum(coupling.weight_totals), 1e-300))
    return np.sqrt(max(values[-1], 1e-4)) * vectors[:, -1]


def maximise_likelihood(
    sample: Sample, coupling: Coupling, beta: float, solver: Solver
) -> tuple[Optimum, np.ndarray]:
    """The estimate, and the observed information per node."""
    x, (n, d) = sample.x, sample.x.shape
    strength = beta * ISING.strength_per_beta

    def evaluate(theta: np.ndarray) -> tuple[float, np.ndarray, float]:
        field = x @ theta
        log_z, marginals, _ = solver.solve(strength, np.stack([-field, field]))
        spins = marginals[1] - marginals[0]
        return theta @ theta / 2 - log_z / n, theta - spins @ x / n, spins.mean()  # (3) and (8)

    def information(theta: np.ndarray) -> np.ndarray:
        return hessian(lambda point: evaluate(point)[1], theta, np.full(d, 1e-5))

    starts = moment_starts(sample)
    if len(starts) != 1 or sample.eigenvalues[-1] < 1.25 + 10 * np.sqrt(d / n):
        starts += [_graph_start(sample, coupling), 0.1 * sample.eigenvectors[:, -1]]
    fits = [minimize(lambda t: evaluate(t)[:2], start, jac=True, method="BFGS") for start in starts]
    theta = min(fits, key=lambda fit: fit.fun).x
    observed = information(theta)
    positive = np.linalg.eigvalsh(observed)[0] > 0
    for _ in range(30):  # BFGS stops where the value no longer resolves steps; the gradient does
        value, gradient, u = evaluate(theta)
        converged = abs(gradient).max() < 1e-9 * (1 + abs(theta).max())
        if converged or not positive:
            break
        theta = theta - np.linalg.solve(observed, gradient)
    return Optimum(value, bool(converged and positive), theta, u), observed
