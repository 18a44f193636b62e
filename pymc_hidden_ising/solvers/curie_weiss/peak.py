"""The paper's approximation: the Curie-Weiss integral replaced by its peak, -n·min_u M_n.

Since J·S²/2 >= y·S - y²/(2J) for every y, this is a lower bound on Curie-Weiss's log Z.
"""

import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from pymc_hidden_ising._base.jit import inline
from pymc_hidden_ising.solvers.curie_weiss import auxiliary_integral as integral
from pymc_hidden_ising.solvers.curie_weiss.auxiliary_integral import BASE, N_MOMENTS, STEP
from pymc_hidden_ising.solvers.interface import Solver, as_arrays, finish

# The log-integrand bends no faster than a unit Gaussian's, so the grid points on both sides of
# the highest peak are within STEP² / 2 of it.
_DEPTH = 0.35


@inline
def _climb(
    potentials: np.ndarray, coupling: float, windows: list, y: float, rarer: np.ndarray
) -> tuple[float, float, float]:
    """The value, y and E[S | y] at the peak near y, by Newton steps of at most half a grid step."""
    n, limit = potentials.shape[1], STEP * math.sqrt(coupling) / 2
    value = mean = step = 0.0
    for _ in range(200):
        y += step
        window = windows[integral.nearest_window(windows, y)]
        if not integral.reaches(window, n, y, 1.0):
            window = integral.open_window(potentials, y, rarer)
            windows.append(window)
        value, mean, variance = integral.expand(window, n, y)
        previous, step = step, (coupling * mean - y) / max(1 - coupling * variance, 1e-9)
        limit *= 0.5 if previous * step < 0 else 1.0
        step = min(max(step, -limit), limit)
        if abs(step) <= 1e-14 * (abs(y) + math.sqrt(coupling)):
            break
    return value - (y * y / (2 * coupling) if coupling > 0 else 0.0), y, mean


def _entry(integers: Any, reals: Any, given: Any, inputs: Any, outputs: Any, scalars: Any) -> int:
    strengths, potentials, marginals, results = as_arrays(integers, given, inputs, outputs, scalars)
    n, edge_weights = potentials.shape[1], numba.carray(reals, len(strengths))
    coupling, windows, points = integral.scan(
        potentials, strengths, edge_weights, _DEPTH, marginals
    )
    if not points:
        return finish(np.nan, potentials, marginals, results)

    highest, best = -np.inf, (-np.inf, 0.0, 0.0)
    for point in points:
        highest = max(highest, point[0])
    for log_weight, start, _ in points:
        if log_weight >= highest - _DEPTH:
            peak = _climb(potentials, coupling, windows, start, marginals[1])
            best = peak if peak[0] > best[0] else best
    value, y, mean = best
    point_mass = np.zeros(N_MOMENTS)
    point_mass[0] = 1.0
    marginals.fill(0.0)
    integral.add_marginals(potentials, y, point_mass, False, marginals)
    log_z = windows[0][BASE] + (value - coupling * n * n / 2)
    for c in range(len(strengths)):
        results[1 + c] = edge_weights[c] * (n - mean) * (n + mean) / 4
    return finish(log_z, potentials, marginals, results)


class MeanFieldSolver(Solver):
    """Treats each coupling as a complete graph with the given mean weight."""

    name = "mean_field"
    entry = staticmethod(_entry)

    def __init__(self, n_nodes: int, weights: Sequence[float]) -> None:
        super().__init__(n_nodes, 2, len(weights), {}, weights)

    def __str__(self) -> str:
        return "the mean-field approximation"
