"""The mode of a smooth log-density, and the Gaussian that matches its curvature there."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from pymc_hidden_ising._base import differences
from pymc_hidden_ising._base.optimiser import Objective


def fit_gaussian(
    objective: Objective, starts: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The best mode found, the Hessian's Cholesky factor there, and whether it converged."""
    options = {"ftol": 1e-13, "maxiter": 2000}
    fits = [
        minimize(objective, start, jac=True, method="L-BFGS-B", options=options) for start in starts
    ]
    lowest = min(fit.fun for fit in fits)
    if not np.isfinite(lowest):
        raise ValueError(
            "The model's density is zero at every start. Give its variables an initval."
        )
    # Of mirror images, take the one whose first differing coordinate is the larger.
    ties = [fit.x for fit in fits if fit.fun <= lowest + 1e-4]
    point = max(ties, key=lambda tie: tie.round(3).tolist())
    steps, converged = 1e-6 * np.maximum(abs(point), 1), False
    for _ in range(10):
        hessian = differences.hessian(lambda at: objective(at)[1], point, steps)
        if not np.isfinite(hessian).all() or np.linalg.eigvalsh(hessian)[0] <= 0:
            raise ValueError(
                "The bound has no isolated maximum, so no Gaussian fits it. A parameter may be "
                "unidentified or at a boundary: give it a proper prior, or use pm.sample()."
            )
        value, gradient = objective(point)
        step = np.linalg.solve(hessian, gradient)
        converged = bool(gradient @ step < 1e-6)  # within a thousandth of a standard deviation
        while objective(point - step)[0] > value + 1e-9 * abs(value):
            step /= 2
        point, steps = point - step, 1e-3 / np.sqrt(np.diag(hessian))
        if converged:
            break
    return point, np.linalg.cholesky(hessian), converged


def evidence_bound(objective: Objective, mode: np.ndarray, factor: np.ndarray) -> float:
    """E[log-density] + entropy under the Gaussian, by a cubature rule that is exact for cubics."""
    offsets = np.sqrt(len(mode)) * np.linalg.inv(factor)
    mean = -np.mean([objective(mode + sign * offset)[0] for offset in offsets for sign in (1, -1)])
    return float(mean + len(mode) * (1 + np.log(2 * np.pi)) / 2 - np.log(np.diag(factor)).sum())
