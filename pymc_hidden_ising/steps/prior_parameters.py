"""The variables behind a simulated log Z: where their posterior lies, and how wide it is.

The gradient of their log-posterior is the labels' score less its mean under the prior. Its
curvature is the score's covariance under the prior, less that given the data (Louis, 1982).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from pymc_hidden_ising._base import differences
from pymc_hidden_ising.distributions.graph_tools import Point
from pymc_hidden_ising.distributions.registration import check_exchanged
from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.samplers.node_terms import NO_COLUMNS, tally
from pymc_hidden_ising.steps.curvature import covariance_root, positive
from pymc_hidden_ising.steps.joint import Joint, ravel, with_values
from pymc_hidden_ising.steps.kept_labels import KeptLabels
from pymc_hidden_ising.structure.conditional import Row

Generator = np.random.Generator

_MAX_NEWTON_STEPS = 40
_MOST_MISSING = 0.9  # the share of the information that hiding the labels is taken to cost at most


class Failure(NamedTuple):
    """A batch row, and the lowest and highest strengths at which its prior defied simulation."""

    labels: KeptLabels
    row: Row
    low: np.ndarray
    high: np.ndarray


def natural(row: Row) -> np.ndarray:
    """The prior's log-weight is this vector times `statistics`."""
    return np.concatenate([-row.strengths, np.nan_to_num(row.prior, neginf=0).ravel()])


def statistics(labels: KeptLabels, row: Row, states: np.ndarray) -> np.ndarray:
    counts = tally(states, NO_COLUMNS, *row.prior.shape)
    return np.concatenate([labels.graph.sweeper.discords(states), counts.ravel()])


class PriorParameters:
    def __init__(self, joint: Joint, point: Point) -> None:
        self.joint, self._like = joint, ravel(point, joint.prior_variables)
        self.size = len(self._like.data)
        check_exchanged(self.size)
        #: Every batch row whose prior reads these variables.
        self.members = [
            (labels, i) for labels in joint.simulated for i in range(len(labels.states))
        ]
        self.sweep_cost = sum(costs.sweep_cost(labels.graph) for labels, _ in self.members)

    @property
    def values(self) -> np.ndarray:
        return ravel(self.joint.point, self.joint.prior_variables).data.astype(float)

    def point_at(self, values: np.ndarray) -> Point:
        return with_values(self.joint.point, self._like, values)

    def rows(self, values: np.ndarray | None = None) -> list[Row]:
        if values is None:
            return [labels.rows[index] for labels, index in self.members]
        found = dict(zip(self.joint.kept, self.joint.rows_at(self.point_at(values)), strict=True))
        return [found[labels][index] for labels, index in self.members]

    def _steps(self) -> np.ndarray:
        return np.finfo(self._like.data.dtype).eps ** 0.25 * np.maximum(abs(self.values), 1)

    def _slopes(self, function: Callable, values: np.ndarray) -> np.ndarray:
        """The derivative of a function's array in each variable."""
        return np.array(
            [
                differences.slopes(lambda h, axis=axis: [function(values + h * axis)], step)[0]  # type: ignore[misc]
                for axis, step in zip(np.eye(self.size), self._steps(), strict=True)
            ]
        )

    def _natural(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate([natural(row) for row in self.rows(values)])

    def _rest(self, values: np.ndarray) -> float:
        return self.joint.density(self.point_at(values))

    def rest_precision(self, dense: bool) -> np.ndarray:
        """Minus the Hessian of the density's other terms, or only its diagonal as a matrix."""
        values, steps = self.values, self._steps()
        if dense:
            found = -differences.hessian(lambda at: self._slopes(self._rest, at), values, steps)
        else:
            sides = [self._rest(values + h) + self._rest(values - h) for h in np.diag(steps)]
            found = np.diag(abs(2 * self._rest(values) - np.array(sides)) / steps**2)
        return np.nan_to_num(found, posinf=0, neginf=0)

    def simulate(self, chains: list[np.ndarray], rng: Generator) -> np.ndarray:
        """Sweep a chain under each row's prior. Returns their statistics."""
        found = []
        for (labels, _), row, states in zip(self.members, self.rows(), chains, strict=True):
            row.prior_target(labels.graph).sweep(states, rng)
            found.append(statistics(labels, row, states))
        return np.concatenate(found)

    def copies(self) -> list[np.ndarray]:
        return [labels.states[index].copy() for labels, index in self.members]

    def _scores(self, chains: list[np.ndarray], count: int, rng: Generator) -> tuple:
        """Scores under the prior and given the data, each of shape (count, size)."""
        jacobian, of_prior, given_data = self._slopes(self._natural, self.values), [], []
        jacobian = np.nan_to_num(jacobian)
        for _ in range(count + count // 2):
            of_prior.append(jacobian @ self.simulate(chains, rng))
            for labels in self.joint.simulated:
                if labels.is_swept and not (labels.remainder or self.joint.is_interacting):
                    labels.sweep(self.joint.point, rng)
            present = zip(self.members, self.rows(), strict=True)
            found = [statistics(labels, row, labels.states[i]) for (labels, i), row in present]
            given_data.append(jacobian @ np.concatenate(found))
        return np.array(of_prior[-count:]), np.array(given_data[-count:])

    def _is_modest(self, values: np.ndarray) -> bool:
        """Whether a step to these values stays where the present simulation says something."""
        for (labels, _), old, new in zip(self.members, self.rows(), self.rows(values), strict=True):
            per_node = 2 * labels.graph.total_weights / labels.graph.n_nodes
            load, change = old.strengths @ per_node, abs(new.strengths - old.strengths) @ per_node
            shift = np.nan_to_num(new.prior - old.prior)
            if not (change <= max(0.7, 0.3 * load) and np.sqrt(shift.var(axis=0).mean()) <= 0.3):
                return False
        return bool(np.isfinite(self._rest(values)))

    @np.errstate(all="ignore")
    def settle(self, rng: Generator) -> None:
        """Newton steps on simulated moments, shortened whenever one overshoots."""
        chains, damping, last = self.copies(), 1.0, np.zeros(self.size)
        count = 3 * self.size + int(np.clip(2e7 / self.sweep_cost, 8, 60))
        for _ in range(_MAX_NEWTON_STEPS):
            of_prior, given_data = self._scores(chains, count, rng)
            gradient = given_data.mean(axis=0) - of_prior.mean(axis=0)
            gradient += np.nan_to_num(self._slopes(self._rest, self.values), posinf=0, neginf=0)
            precision = _covariance(of_prior) + self.rest_precision(dense=False)
            root = covariance_root(positive(precision + 1e-9 * np.eye(self.size)))
            whitened = root.T @ gradient
            if whitened @ whitened < 0.5 * self.size:
                return
            damping = damping / 2 if gradient @ last < 0 else min(1.25 * damping, 1.5)
            last = damping * root @ whitened
            for _ in range(100):
                if self._is_modest(self.values + last):
                    break
                last = 0.6 * last
            if damping < 0.01 or not self.joint.move_to(self.point_at(self.values + last)):
                return

    @np.errstate(all="ignore")
    def covariance(self, rng: Generator) -> np.ndarray:
        """The Laplace approximation's, with the labels summed out."""
        count = int(np.clip(1e9 / self.sweep_cost, 10 * self.size + 40, 60 * self.size + 100))
        of_prior, given_data = self._scores(self.copies(), count, rng)
        complete = _covariance(of_prior) + self.rest_precision(dense=True)
        root = covariance_root(positive(complete + 1e-9 * np.eye(self.size)))
        missing, axes = eigh(root.T @ _covariance(given_data) @ root)
        root = root @ axes / np.sqrt(1 - np.minimum(missing, _MOST_MISSING))
        return root @ root.T


def _covariance(scores: np.ndarray) -> np.ndarray:
    return np.atleast_2d(np.cov(scores.T))
