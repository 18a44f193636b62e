"""The data's log-density given the labels, from as small a table as the components allow.

Each table is a weighted sum of PyMC's own log-densities at some points, so no family needs a
formula of its own. NUTS reads the table through shared variables, which `update` fills.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from pymc_hidden_ising._base.jit import inline, kernel
from pymc_hidden_ising.distributions.graph_tools import Point, Tensor
from pymc_hidden_ising.samplers.node_terms import class_sizes, tally
from pymc_hidden_ising.structure.densities import Densities, Quadratic
from pymc_hidden_ising.structure.hidden_data import HiddenData
from pymc_hidden_ising.structure.offsets import Offsets

_FEW_ENTRIES = 1500  # a table this small costs less than the call that evaluates it
_COUNT_DENSITY = 8  # its cost, in Normal ones
_BLOCKS_PER_STATE, _BATCH = 8, 256


def _shared(shape: tuple, dtype: str = "float64") -> Any:
    return pytensor.shared(np.zeros([length or 1 for length in shape], dtype), shape=shape)


class ClassTable(ABC):
    densities: Tensor
    weights: Any
    #: About how many numbers one gradient visits.
    size: int
    #: How many of its densities belong to single nodes.
    n_at_nodes = 0

    def __init__(self, data: HiddenData) -> None:
        self.data, self.n_states = data, len(data.components)

    @property
    def logp(self) -> Tensor:
        return (self.weights * pt.where(pt.neq(self.weights, 0), self.densities, 0)).sum()

    @abstractmethod
    def update(self, states: np.ndarray) -> None:
        """Take the int8 states of all rows, end to end."""


class DistinctValues(ClassTable):
    """A count of each value in each class: for any family, on counts and on 8- or 12-bit images."""

    def __init__(self, data: HiddenData) -> None:
        super().__init__(data)
        self.densities, self.weights = data.potentials()[0], _shared((self.n_states, None))
        self.size = self.n_states * (int(data.columns.max()) + 1)

    def update(self, states: np.ndarray) -> None:
        assert self.data.distinct is not None
        n_values = self.data.distinct.get_value(borrow=True).shape[1]
        counts = tally(states, self.data.columns, self.n_states, n_values)
        self.weights.set_value(counts.astype(float), borrow=True)


@kernel
def _two_points(
    values: np.ndarray, states: np.ndarray, points: np.ndarray, weights: np.ndarray
) -> None:
    """Each class's mean ± sd of each feature, with half its count at each.

    Sums are taken around the class's first value, so a narrow class far from 0 loses no digits.
    """
    n_states, _, n_features = points.shape
    sums = np.zeros((n_states, n_features, 4))  # count, origin, sum, sum of squares
    for node in range(len(states)):
        k = np.uint8(states[node])
        for f in range(n_features):
            value = values[node, f]
            if value == value:
                if not sums[k, f, 0]:
                    sums[k, f, 1] = value
                value -= sums[k, f, 1]
                sums[k, f, 0] += 1
                sums[k, f, 2] += value
                sums[k, f, 3] += value * value
    for k in range(n_states):  # type: ignore[assignment]
        for f in range(n_features):
            count = max(sums[k, f, 0], 1.0)
            mean = sums[k, f, 2] / count
            sd = math.sqrt(max(sums[k, f, 3] / count - mean * mean, 0.0))
            points[k, 0, f], points[k, 1, f] = sums[k, f, 1] + mean - sd, sums[k, f, 1] + mean + sd
            weights[k, 0, f] = weights[k, 1, f] = sums[k, f, 0] / 2


@inline
def _factorise(matrix: np.ndarray) -> None:
    """Cholesky's upper factor in place, with a row of zeros wherever the matrix is singular."""
    for j in range(len(matrix)):
        diagonal = matrix[j, j]
        for m in range(j):
            for i in range(j, len(matrix)):
                matrix[j, i] -= matrix[m, j] * matrix[m, i]
        scale = 1 / math.sqrt(matrix[j, j]) if matrix[j, j] > 1e-13 * abs(diagonal) else 0.0
        for i in range(len(matrix)):
            matrix[j, i] *= scale * (i >= j)


@inline
def _add_moments(
    waiting: np.ndarray, k: Any, filled: np.ndarray, sums: np.ndarray, products: np.ndarray
) -> None:
    """Empty a class's batch of values, which lie along the last axis so that sums vectorise."""
    for j in range(waiting.shape[1]):
        total = 0.0
        for slot in range(filled[k]):
            total += waiting[k, j, slot]
        sums[k, j] += total
        for i in range(j, waiting.shape[1]):
            total = 0.0
            for slot in range(filled[k]):
                total += waiting[k, j, slot] * waiting[k, i, slot]
            products[k, j, i] += total
    filled[k] = 0


@kernel
def _spread_points(
    values: np.ndarray, states: np.ndarray, points: np.ndarray, weights: np.ndarray
) -> None:
    """For each class, the d + 1 corners of a simplex that has its mean and its covariance."""
    n_states, _, d = points.shape
    counts, origins, means = np.zeros(n_states), np.zeros((n_states, d)), np.zeros((n_states, d))
    products, filled = np.zeros((n_states, d, d)), np.zeros(n_states, np.int64)
    waiting = np.empty((n_states, d, _BATCH + 8))  # the margin keeps rows from sharing cache sets
    for node in range(len(states)):
        k = np.uint8(states[node])
        if values[node, 0] != values[node, 0]:
            continue
        if not counts[k]:
            for i in range(d):
                origins[k, i] = values[node, i]
        slot = np.uint64(filled[k])
        for i in range(d):
            waiting[k, i, slot] = values[node, i] - origins[k, i]
        counts[k] += 1
        filled[k] += 1
        if filled[k] == _BATCH:
            _add_moments(waiting, k, filled, means, products)
    for k in range(n_states):  # type: ignore[assignment]
        _add_moments(waiting, np.uint8(k), filled, means, products)
        count = max(counts[k], 1.0)
        for j in range(d):
            for i in range(j, d):
                products[k, j, i] = (products[k, j, i] - means[k, j] * means[k, i] / count) / count
        _factorise(products[k])
        for corner in range(d + 1):
            weights[k, corner] = counts[k] / (d + 1)
            for i in range(d):
                points[k, corner, i] = means[k, i] / count
            for j in range(max(corner - 1, 0), d):  # Helmert's contrasts give the simplex
                height = (1 if corner <= j else -corner) * math.sqrt((d + 1) / (j + 1) / (j + 2))
                for i in range(d):
                    points[k, corner, i] += height * products[k, j, i]
            for i in range(d):
                points[k, corner, i] += origins[k, i]


class Moments(ClassTable):
    """A few points with each class's mean and covariance: for a log-density that is quadratic."""

    def __init__(self, data: HiddenData) -> None:
        super().__init__(data)
        shape = (self.n_states, data.n_features + 1 if data.is_joint else 2, *data.own_shape)
        self._points, self.weights = _shared(shape), _shared(shape[:2] if data.is_joint else shape)
        self.densities, self.size = data.at_points(self._points, summed=False), math.prod(shape)

    def update(self, states: np.ndarray) -> None:
        points, weights = np.empty(self._points.type.shape), np.empty(self.weights.type.shape)
        values, flat = self.data.values.reshape(len(states), -1), (*points.shape[:2], -1)
        if self.data.is_joint:
            _spread_points(values, states, points, weights)
        else:
            _two_points(values, states, points.reshape(flat), weights.reshape(flat))
        self._points.set_value(points, borrow=True)
        self.weights.set_value(weights, borrow=True)


class Blocks(ClassTable):
    """One density for each node, in blocks that share a state and so its factorisations.

    Each class's last block is padded with nodes of weight 0.
    """

    def __init__(self, data: HiddenData) -> None:
        super().__init__(data)
        self._length = max(2, len(data.values) // (_BLOCKS_PER_STATE * self.n_states))
        self._states, self._nodes = _shared((None,), "int64"), _shared((None, None), "int64")
        self._points, self.weights = _shared((None, None, *data.own_shape)), _shared((None, None))
        self.densities = data.at_blocks(self._points, self._states, self._nodes)
        self.size = data.values.size
        self.n_at_nodes = len(data.values) if data.is_joint else self.size

    def update(self, states: np.ndarray) -> None:
        sizes, order = class_sizes(states, self.n_states), np.argsort(states, kind="stable")
        counts = np.maximum(-(-sizes // self._length), 1)
        nodes, weights = np.zeros((2, counts.sum(), self._length), np.int64)
        firsts, ends = self._length * (np.cumsum(counts) - counts), np.cumsum(sizes)
        for first, count, size, end in zip(firsts, counts, sizes, ends, strict=True):
            own = nodes.reshape(-1)[first : first + count * self._length]
            own[:size], own[size:] = order[end - size : end], order[end - 1]
            weights.reshape(-1)[first : first + size] = 1
        self._states.set_value(np.repeat(np.arange(self.n_states), counts), borrow=True)
        self._nodes.set_value(nodes, borrow=True)
        self._points.set_value(self.data.values.take(nodes, axis=0), borrow=True)
        self.weights.set_value(weights.astype(float), borrow=True)


class EveryNode(ClassTable):
    """All K densities at every node, of which a mask keeps one: for whatever else there is."""

    def __init__(self, data: HiddenData) -> None:
        super().__init__(data)
        self._states = _shared((data.labels.n_rows, 1, data.labels.law.n_nodes), "int8")
        self.densities = data.at_every_node()
        self.weights = pt.eq(self._states, np.arange(self.n_states, dtype=np.int8)[:, None])
        self.size = self.n_states * math.prod(data.labels.shape) * data.n_features
        self.n_at_nodes = self.size // (data.n_features if data.is_joint else 1)

    def update(self, states: np.ndarray) -> None:
        self._states.set_value(states.reshape(self._states.type.shape))


class ByOffset(ClassTable):
    """The densities of `Offsets`, whose weights have either sign."""

    def __init__(self, offsets: Offsets) -> None:
        super().__init__(offsets.data)
        self._offsets, self.weights = offsets, _shared((None,))
        self.densities = pt.concatenate([offsets.smooth.ravel(), offsets.distinct.ravel()])
        parts = offsets.weights(np.zeros(len(self.data.values), int))
        self.size = _COUNT_DENSITY * sum(part.size for part in parts)

    def update(self, states: np.ndarray) -> None:
        self.weights.set_value(
            np.concatenate(self._offsets.weights(states), axis=None), borrow=True
        )


def densities_of(data: HiddenData, point: Point) -> Densities:
    """The quickest that are exact."""
    if data.distinct is not None or not data.is_observed:
        return Densities(data)
    if Quadratic.pays(data):
        return Quadratic(data)
    return Offsets.if_exact(data, point) or Densities(data)


def class_table(densities: Densities, reads_other_labels: bool) -> ClassTable:
    """The smallest table that is exact. Other labels need to see which node each term is for."""
    data = densities.data
    if reads_other_labels or not data.is_observed:
        return EveryNode(data)
    if isinstance(densities, Offsets):
        return ByOffset(densities)
    by_value = DistinctValues(data) if data.distinct is not None else None
    if by_value and by_value.size <= _FEW_ENTRIES:
        return by_value
    if data.is_quadratic and (4 * data.n_features <= len(data.values) or not data.is_joint):
        return Moments(data)
    if by_value and (by_value.size <= len(data.values) or data.parameters is None):
        return by_value
    return EveryNode(data) if data.parameters is None else Blocks(data)
