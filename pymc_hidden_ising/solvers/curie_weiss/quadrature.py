"""Exact Curie-Weiss by quadrature, in O(n) time and memory."""

import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from pymc_hidden_ising._base.jit import inline, kernel
from pymc_hidden_ising.samplers.randomness import choose, logistic, uniform
from pymc_hidden_ising.solvers.curie_weiss import auxiliary_integral as integral
from pymc_hidden_ising.solvers.curie_weiss.auxiliary_integral import BASE, CENTRE, N_MOMENTS, STEP
from pymc_hidden_ising.solvers.interface import ExactSolver, as_arrays, finish

_DEPTH = 34.0  # grid points below exp(-34) of the peak are left out


@inline
def _weights(points: list) -> tuple[np.ndarray, float]:
    """The points' normalised weights, and the log of their total."""
    peak, total, weights = -np.inf, 0.0, np.empty(len(points))
    for point in points:
        peak = max(peak, point[0])
    for index, point in enumerate(points):
        weights[index] = math.exp(point[0] - peak)
        total += weights[index]
    for index in range(len(points)):
        weights[index] /= total
    return weights, peak + math.log(total)


def _entry(integers: Any, reals: Any, given: Any, inputs: Any, outputs: Any, scalars: Any) -> int:
    strengths, potentials, marginals, results = as_arrays(integers, given, inputs, outputs, scalars)
    n, edge_weights = potentials.shape[1], numba.carray(reals, len(strengths))
    coupling, windows, points = integral.scan(
        potentials, strengths, edge_weights, _DEPTH, marginals
    )
    if not points:
        return finish(np.nan, potentials, marginals, results)

    weights, log_total = _weights(points)
    moments, split_pairs = np.zeros((len(windows), N_MOMENTS)), 0.0
    for index, (_, y, number) in enumerate(points):
        _, mean, variance = integral.expand(windows[number], n, y)
        split_pairs += weights[index] * ((n - mean) * (n + mean) - variance) / 4
        term, tau = weights[index], math.tanh(y - windows[number][CENTRE])
        for power in range(N_MOMENTS):
            moments[number, power] += term
            term *= tau
    for number in range(len(windows)):
        first, centre = number == 0, windows[number][CENTRE]
        if first or moments[number, 0] > 1e-16:
            integral.add_marginals(potentials, centre, moments[number], first, marginals)
    log_mean = log_total + math.log(STEP / math.sqrt(2 * math.pi))
    log_z = windows[0][BASE] + (log_mean - coupling * n * n / 2)
    for c in range(len(strengths)):
        results[1 + c] = edge_weights[c] * max(split_pairs, 0.0)
    return finish(log_z, potentials, marginals, results)


@kernel
def _draw(
    strengths: np.ndarray,
    potentials: np.ndarray,
    edge_weights: np.ndarray,
    seed: int,
    labels: np.ndarray,
) -> bool:
    """Pick a grid point, then independent spins. The rule is exact for each labelling alone."""
    _, _, points = integral.scan(
        potentials, strengths, edge_weights, _DEPTH, np.empty(potentials.shape)
    )
    if not points:
        return False
    weights, (size, n) = _weights(points)[0], labels.shape
    for draw in range(size):
        y = points[choose(weights, uniform(seed, -1 - draw))][1]
        for i in range(n):
            log_odds = potentials[1, i] - potentials[0, i] + 2 * y
            labels[draw, i] = log_odds > logistic(seed, draw * n + i)
    return True


class CurieWeissSolver(ExactSolver):
    """Two states on complete graphs, each of whose edges share one positive weight."""

    name = "quadrature"
    entry = staticmethod(_entry)

    def __init__(self, n_nodes: int, weights: Sequence[float]) -> None:
        super().__init__(n_nodes, 2, len(weights), {}, weights)
        self.cost = 3.0 * n_nodes

    def __str__(self) -> str:
        return "Curie-Weiss quadrature"

    def _draw_into(self, labels: np.ndarray, inputs: tuple, seed: int) -> bool:
        return _draw(*inputs, self.reals, seed, labels)
