"""The curvature of the parameters' density given the labels: a metric for NUTS and for fitting.

Given the labels, the parameters are known more closely than their draws suggest. So the metric
comes from the Hessian, and not from the draws' covariance.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from pymc_hidden_ising._base import differences
from pymc_hidden_ising.distributions.graph_tools import Tensor
from pymc_hidden_ising.steps.joint import Joint, ravel, with_values

MAX_DENSE = 400  # parameters; past it, only the diagonal is measured
_PROBES = 12


def positive(precision: np.ndarray) -> np.ndarray:
    """The matrix with its eigenvalues made positive, on the scale of its own diagonal."""
    scales = np.sqrt(np.maximum(abs(np.diag(precision)), 1e-150))
    values, vectors = np.linalg.eigh(precision / np.outer(scales, scales))
    return (vectors * np.maximum(abs(values), 1e-8)) @ vectors.T * np.outer(scales, scales)


def covariance_root(precision: np.ndarray) -> np.ndarray:
    """R with R R' = precision⁻¹. A vector stands for a diagonal matrix."""
    if precision.ndim == 1:
        return precision**-0.5
    scales = np.sqrt(np.diag(precision))
    values, vectors = np.linalg.eigh(precision / np.outer(scales, scales))
    return vectors / np.sqrt(np.maximum(values, 1e-10)) / scales[:, None]


class Curvature:
    """Of some of the variables that NUTS moves, with the others held where they are."""

    def __init__(self, joint: Joint, variables: list[Tensor]) -> None:
        self._joint, self._variables = joint, variables
        #: The last precision measured.
        self.precision: np.ndarray | None = None
        self._root = np.empty(0)

    def _objective(self) -> tuple[Callable, np.ndarray, Callable]:
        """Minus the density and its gradient; the present values; and the point at other ones."""
        joint = self._joint
        joint.commit()
        joint.value_and_gradient.set_extra_values(joint.point)
        whole = ravel(joint.point, joint.smooth)
        sizes = [joint.point[variable.name].size for variable in joint.smooth]
        chosen = np.repeat([variable in self._variables for variable in joint.smooth], sizes)

        def embedded(values: np.ndarray) -> np.ndarray:
            data = whole.data.copy()
            data[chosen] = values
            return data

        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = joint.value_and_gradient([embedded(values)])
            return -float(value), -gradient[chosen].astype(float)

        start = whole.data[chosen].astype(float)
        return objective, start, lambda values: with_values(joint.point, whole, embedded(values))

    @np.errstate(all="ignore")
    def measure(self, rng: np.random.Generator) -> np.ndarray:
        """Secants over about one sd, so that a kink counts as it does for a sampler."""
        objective, point, _ = self._objective()

        def gradient(values: np.ndarray) -> np.ndarray:
            return objective(values)[1]

        steps = 1e-3 * np.maximum(abs(point), 1e-2)
        if self.precision is not None:
            steps = 0.7 * _diagonal(self.precision) ** -0.5
        for _ in range(4):
            if len(point) <= MAX_DENSE:
                found = differences.hessian(gradient, point, steps)
            else:  # Hutchinson's estimate
                probes = rng.choice([-1.0, 1.0], (_PROBES, len(point))) * steps
                bends = [(gradient(point + v) - gradient(point - v)) / (2 * v) for v in probes]
                found = np.mean(bends, axis=0)
            diagonal = abs(_diagonal(found))
            better = np.where(np.isfinite(diagonal), 0.7 * diagonal**-0.5, 0)
            better = np.clip(better, steps / 1e3, steps * 1e3)
            is_settled, steps = (abs(np.log(better / steps)) < 2.5).all(), better
            if is_settled:
                break
        found, least = np.nan_to_num(found, posinf=0, neginf=0), (0.7 / steps) ** 2
        if found.ndim == 2:
            np.fill_diagonal(found, np.where(np.diag(found) < -least / 2, -least, least))
        self.precision = positive(found) if found.ndim == 2 else least
        self._root = covariance_root(self.precision)
        return self.precision

    @np.errstate(all="ignore")
    def climb(self, n_steps: int) -> float:
        """Move toward the mode by L-BFGS, in whitened coordinates. Returns the gain."""
        (objective, start, point_at), root = self._objective(), self._root
        apply = np.multiply if root.ndim == 1 else np.matmul
        first, gradient = objective(start)
        # L-BFGS's first step has length 1, which this makes Newton's step.
        length = float(np.linalg.norm(apply(root.T, gradient)))
        if not (np.isfinite(first) and 0.3 < length < np.inf):
            return 0.0
        root = root * length

        def whitened(offset: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = objective(start + apply(root, offset))
            value = (value - first) / length**2
            if not (value < 10 and np.isfinite(gradient).all() and value > -np.inf):
                return 1.0, 4 * offset / (
                    offset @ offset
                )  # a wall, from which the search backs off
            return value, apply(root.T, gradient) / length**2

        options = {"maxiter": n_steps, "maxfun": 3 * n_steps + 10, "gtol": 0.05 / length, "ftol": 0}
        fit = minimize(whitened, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
        moved = fit.fun < 0 and self._joint.move_to(point_at(start + apply(root, fit.x)))
        return -fit.fun * length**2 if moved else 0.0

    def fit(self, rng: np.random.Generator) -> None:
        """Find the mode from afar, at any scale."""
        for _ in range(12):
            self.measure(rng)
            if self.climb(30) < 2:
                break


def _diagonal(precision: np.ndarray) -> np.ndarray:
    return np.diag(precision) if precision.ndim == 2 else precision
