"""Modes and curvatures of a plain function, at any scale."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize

from pymc_hidden_ising._base import differences

#: Returns minus a log-density, and its gradient.
Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

MAX_DENSE = 400  # parameters; past it, only the diagonal is measured
ALWAYS_DENSE, _NEARLY_DIAGONAL = 60, 0.35  # between the two, only if that is nearly all there is
_NEAR = 4.0  # squared sds from the mode, for each parameter
_PROBES = 12  # for Hutchinson's estimate of a diagonal
_MAX_SECANTS, _SETTLED = 10, 2.0  # and the log-ratio between two steps that counts as no change
_MAX_STRIDES = 50  # which on a log scale spans any units
_MOST_AXES = 40
_SECANT = 0.7  # sds to either side, so that a kink counts as it does for a sampler


@dataclass(frozen=True)
class Curvature:
    """A precision matrix, or its diagonal. Its eigenvalues count by their size."""

    precision: np.ndarray
    is_rough: bool = False  # a diagonal that leaves out much

    @property
    def diagonal(self) -> np.ndarray:
        return abs(np.diag(self.precision) if self.precision.ndim == 2 else self.precision)

    @cached_property
    def root(self) -> np.ndarray:
        """R with R R' the covariance, found on the scale of the diagonal."""
        scales = np.sqrt(np.maximum(self.diagonal, 1e-150))
        if self.precision.ndim == 1:
            return 1 / scales
        values, vectors = np.linalg.eigh(self.precision / np.outer(scales, scales))
        return vectors / np.sqrt(np.maximum(abs(values), 1e-8)) / scales[:, None]

    @property
    def is_positive(self) -> bool:
        """Whether a matrix curves down in every direction, by more than rounding."""
        scales = np.sqrt(np.maximum(self.diagonal, 1e-150))
        return bool(np.linalg.eigvalsh(self.precision / np.outer(scales, scales))[0] > 1e-8)

    @cached_property
    def positive(self) -> np.ndarray:
        """The precision matrix that goes with `root`."""
        inverse = np.linalg.inv(self.root)
        return inverse.T @ inverse

    @property
    def log_volume(self) -> float:
        """The Gaussian's mass over its highest density."""
        root = self.root
        spread = np.log(root).sum() if root.ndim == 1 else np.linalg.slogdet(root)[1]
        return float(spread + len(root) * np.log(2 * np.pi) / 2)


@np.errstate(all="ignore")
def measure(
    objective: Objective, point: np.ndarray, last: Curvature | None, rng: np.random.Generator
) -> Curvature:
    """From differences of the gradient, whose steps start from the `last` curvature."""

    def gradient(values: np.ndarray) -> np.ndarray:
        return objective(values)[1]

    is_dense = len(point) <= ALWAYS_DENSE or bool(last and last.precision.ndim == 2)
    steps = _SECANT * last.diagonal**-0.5 if last else 1e-3 * np.maximum(abs(point), 1e-2)
    too_short, too_long = np.zeros(len(point)), np.full(len(point), np.inf)
    for _ in range(_MAX_SECANTS):
        if is_dense:
            found = differences.hessian(gradient, point, steps)
        else:
            probes = rng.choice([-1.0, 1.0], (_PROBES, len(point))) * steps
            slopes = np.array([(gradient(point + v) - gradient(point - v)) / v for v in probes]) / 2
            found = slopes.mean(axis=0)
        diagonal = Curvature(found).diagonal
        better = np.where(np.isfinite(diagonal), _SECANT * diagonal**-0.5, 0)
        better = np.clip(better, steps / 1e3, steps * 1e3)
        is_off = abs(np.log(better / steps)) > _SETTLED
        too_short = np.where(is_off & (better > steps), steps, too_short)
        too_long = np.where(is_off & (better < steps), steps, too_long)
        is_bracketed = is_off & (too_short > 0) & (too_long < np.inf)  # as beside a wall
        steps = np.where(is_bracketed, np.sqrt(too_short * too_long), better)
        if not (is_off & (too_long > 2 * too_short)).any():
            break
    found, least = np.nan_to_num(found, posinf=0, neginf=0), (_SECANT / steps) ** 2
    if found.ndim == 1:
        # The probes differ by the root of each row's summed squared correlations.
        is_rough = not np.quantile(slopes.std(axis=0) / least, 0.98) < _NEARLY_DIAGONAL
        is_near = (
            np.mean(gradient(point) ** 2 / least) < _NEAR
        )  # further out, little holds for long
        if is_rough and is_near and len(point) <= MAX_DENSE:
            return measure(objective, point, Curvature(np.diag(least)), rng)
        return Curvature(least, is_rough)
    np.fill_diagonal(found, np.where(np.diag(found) < -least / 2, -least, least))
    return Curvature(found)


@np.errstate(all="ignore")
def refreshed(
    objective: Objective, point: np.ndarray, last: Curvature, rng: np.random.Generator
) -> Curvature:
    """A diagonal curvature from two probes, where little lies off the diagonal."""
    if last.is_rough:
        return last
    middle, probes = objective(point)[1], rng.choice([-0.1, 0.1], (2, len(point))) * last.root
    found = np.nan_to_num(np.mean([(objective(point + v)[1] - middle) / v for v in probes], axis=0))
    return Curvature(np.clip(abs(found), last.diagonal / 30, last.diagonal * 300))


@np.errstate(all="ignore")
def climb(
    objective: Objective, start: np.ndarray, curvature: Curvature, n_steps: int
) -> tuple[np.ndarray, float]:
    """Move toward the mode by L-BFGS, in whitened coordinates. Returns the point and the gain."""
    apply = np.multiply if curvature.root.ndim == 1 else np.matmul
    first, gradient = objective(start)
    # L-BFGS's first step has length 1, which this makes Newton's step.
    length = float(np.linalg.norm(slope := apply(curvature.root.T, gradient)))
    if not (np.isfinite(first) and 0.3 < length < np.inf):
        return start, 0.0
    root = curvature.root
    if n_steps <= 2:  # Newton's step will do, if it gains about what it promises
        end = start - apply(root, slope)
        if 0.2 < (gain := first - objective(end)[0]) / length**2 < 0.8:
            return end, gain

    def whitened(offset: np.ndarray) -> tuple[float, np.ndarray]:
        if not offset.any():
            return 0.0, slope / length
        value, gradient = objective(start + apply(root, offset * length))
        value = (value - first) / length**2
        if -np.inf < value < 10 and np.isfinite(gradient).all():
            return value, apply(root.T, gradient) / length
        return 1.0, 4 * offset / (offset @ offset)  # a wall, from which the search backs off

    options = {"maxiter": n_steps, "maxfun": 3 * n_steps + 10, "gtol": 0.05 / length, "ftol": 0}
    fit = minimize(whitened, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
    return (
        (start + apply(root, fit.x * length), -fit.fun * length**2) if fit.fun < 0 else (start, 0.0)
    )


@np.errstate(all="ignore")
def stride(objective: Objective, start: np.ndarray) -> tuple[np.ndarray, float]:
    """Unit steps along each axis while they gain. Returns the point and the gain.

    Far out on a log scale a density is linear up to a wall, and no curvature describes that.
    """
    point, (first, gradient) = start, objective(start)
    value = first
    for axis in np.sort(np.argsort(-abs(gradient))[:_MOST_AXES]):
        step = -np.sign(gradient[axis]) * (np.arange(len(start)) == axis)
        for _ in range(_MAX_STRIDES):
            if not (found := objective(point + step)[0]) < value - 0.1:
                break
            point, value = point + step, found
    return point, first - value
