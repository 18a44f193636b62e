"""Local minimisation of M_n, which also serves the iid and approximate-MLE objectives.

The parameters are p = (theta, y) with y = beta·u, and the objective is

    theta'theta/2 + y²/(2·beta) - mean log cosh(y + theta'x_i).

Passing beta = 0 holds y where it starts and drops its term.
"""

import math

import numpy as np

from pymc_hidden_ising._base.jit import exp_nonpositive, inline, kernel

_BLOCK = 256
_MAX_STEPS = 300


@inline
def _evaluate(x: np.ndarray, beta: float, point: np.ndarray) -> tuple:
    """The objective, its gradient and its Hessian's lower triangle, in one pass over the data."""
    n, d = x.shape
    columns, scaled = np.ones((d + 1, _BLOCK)), np.empty(_BLOCK)
    tanh, sech2, log_cosh = np.empty(_BLOCK), np.empty(_BLOCK), 0.0
    gradient, hessian = np.zeros(d + 1), np.zeros((d + 1, d + 1))
    for start in range(0, n, _BLOCK):
        rows = x[start : start + _BLOCK]
        count = len(rows)
        tanh.fill(point[d])
        for j in range(d):
            coefficient = point[j]
            for i in range(count):
                columns[j, i] = rows[i, j]
            for i in range(count):
                tanh[i] += coefficient * columns[j, i]
        linear, product = 0.0, 1.0
        for i in range(count):
            field = tanh[i]
            odds = exp_nonpositive(-2 * abs(field))
            inverse = 1 / (1 + odds)
            linear += abs(field)
            product *= (1 + odds) / 2
            tanh[i], sech2[i] = math.copysign((1 - odds) * inverse, field), 4 * odds * inverse**2
        log_cosh += linear + math.log(product)
        for j in range(d + 1):
            total = 0.0
            for i in range(count):
                total += columns[j, i] * tanh[i]
                scaled[i] = columns[j, i] * sech2[i]
            gradient[j] -= total / n
            for k in range(j + 1):
                total = 0.0
                for i in range(count):
                    total += scaled[i] * columns[k, i]
                hessian[j, k] -= total / n
    value = -log_cosh / n
    for j in range(d + (beta > 0)):
        curvature = 1.0 if j < d else 1 / beta
        value += curvature * point[j] ** 2 / 2
        gradient[j] += curvature * point[j]
        hessian[j, j] += curvature
    return value, gradient, hessian


@inline
def _solve(
    hessian: np.ndarray, ridge: float, gradient: np.ndarray, size: int, step: np.ndarray
) -> bool:
    """step = (H + ridge·I)⁻¹ gradient by Cholesky, or False if that is not positive definite."""
    factor = np.empty((size, size))
    for j in range(size):
        step[j] = gradient[j]
        for k in range(j + 1):
            total = hessian[j, k] + (ridge if j == k else 0.0)
            for m in range(k):
                total -= factor[j, m] * factor[k, m]
            if j == k and not total > 0:
                return False
            factor[j, k] = math.sqrt(total) if j == k else total / factor[k, k]
            step[j] = step[j] / factor[j, j] if j == k else step[j] - factor[j, k] * step[k]
    for j in range(size - 1, -1, -1):
        for k in range(j + 1, size):
            step[j] -= factor[k, j] * step[k]
        step[j] /= factor[j, j]
    return True


@kernel
def minimise(x: np.ndarray, beta: float, point: np.ndarray) -> tuple[float, bool, np.ndarray]:
    """The objective at a local minimum near `point`, whether it converged, and that minimum.

    Newton steps, with a ridge that grows until a step goes downhill (Levenberg's method).
    """
    size, width = x.shape[1] + (beta > 0), len(point)
    step, ridge = np.zeros(width), 0.0
    value, gradient, hessian = _evaluate(x, beta, point)
    for _ in range(_MAX_STEPS):
        if not _solve(hessian, ridge, gradient, size, step):
            ridge = max(4 * ridge, 1e-3)
            continue
        trial, length = np.empty(width), 0.0
        for j in range(width):
            trial[j] = point[j] - step[j]
            length = max(length, abs(step[j]) / (1 + abs(point[j])))
        if ridge == 0 and length < 1e-7:  # the error after this step is of order 1e-14
            return value, True, trial
        found = _evaluate(x, beta, trial)
        if found[0] <= value + 1e-14 * (1 + abs(value)):
            point, (value, gradient, hessian) = trial, found
            ridge = ridge / 4 if ridge > 2e-3 else 0.0
        else:
            ridge = max(4 * ridge, 1e-3)
    return value, False, point
