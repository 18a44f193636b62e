"""Each node's log-density in each state, from as few evaluations as the components allow."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pytensor

from pymc_hidden_ising._base.jit import inline, kernel
from pymc_hidden_ising.distributions.graph_tools import quick_function, values_behind
from pymc_hidden_ising.structure.hidden_data import HiddenData

_BATCH = 512
_WORTH_A_SHORTCUT = 4096  # densities
_MOST_ROUNDING = 1e-8  # nats, at any node


class Densities:
    """Whoever evaluates `outputs` at a point passes their values to this object.

    It returns log-densities as `HiddenData.potentials` lays them out, and by how much they exceed
    those behind the class table, if they do.
    """

    def __init__(self, data: HiddenData) -> None:
        self.data, self.outputs = data, [data.potentials()]

    def refresh(self) -> None:
        """Read the data again, in case `pm.set_data` has changed them."""
        self.data.refresh()

    def __call__(self, *values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        return values[0], None


@inline
def _add_products(
    total: np.ndarray,
    rows: np.ndarray,
    start: Any,
    size: Any,
    pairs: np.ndarray,
    factors: np.ndarray,
) -> None:
    """Three terms in a pass, of which `factors` holds a multiple."""
    for t in range(0, len(factors), 3):
        a, b, c = factors[t], factors[t + 1], factors[t + 2]
        a0, a1, b0, b1 = pairs[t, 0], pairs[t, 1], pairs[t + 1, 0], pairs[t + 1, 1]
        c0, c1 = pairs[t + 2, 0], pairs[t + 2, 1]
        for offset in range(size):
            i = start + offset
            total[offset] += (
                a * rows[a0, i] * rows[a1, i]
                + b * rows[b0, i] * rows[b1, i]
                + c * rows[c0, i] * rows[c1, i]
            )


@kernel
def _sums_of_products(
    rows: np.ndarray, pairs: np.ndarray, factors: np.ndarray, n_own: int
) -> np.ndarray:
    """out[k] is the sum over t of factors[k, t] · rows[pairs[t, 0]] · rows[pairs[t, 1]].

    All states share the factors of the terms after the first `n_own`.
    """
    out, shared = np.empty((len(factors), rows.shape[1])), np.empty(_BATCH)
    for first in range(0, rows.shape[1], _BATCH):
        start, size = np.uint64(first), np.uint64(min(_BATCH, rows.shape[1] - first))
        shared.fill(0.0)
        _add_products(shared, rows, start, size, pairs[n_own:], factors[0, n_own:])
        for k in range(len(factors)):
            total = out[k, first:]
            for i in range(size):
                total[i] = shared[i]
            _add_products(total, rows, start, size, pairs, factors[k, :n_own])
    return out


class Quadratic(Densities):
    """A log-density that is quadratic in the data is fixed by its values at a few points.

    On the data's scale those are 0, each ± unit vector, and each sum of two. Independent features
    need only 0 and ±1. Where a class is so narrow that digits would be lost, every density is
    computed after all.
    """

    def __init__(self, data: HiddenData) -> None:
        self.data, d = data, data.n_features
        self._crosses = np.triu_indices(d if data.is_joint else 0, 1)
        units = np.eye(d) if data.is_joint else np.ones((1, d))
        crossed = [units[self._crosses[0]] + units[self._crosses[1]]]
        self._probes = np.concatenate([0 * units[:1], units, -units, *crossed])
        shape = 1, len(self._probes), *data.own_shape
        self._points = pytensor.shared(np.zeros(shape), shape=shape)
        probed = data.at_points(self._points, summed=False)
        self._inputs = values_behind(data.labels.model, [probed])
        self.outputs = [probed, *self._inputs]
        self._read()

    @staticmethod
    def pays(data: HiddenData) -> bool:
        n_probes = data.n_features**2 / 2 if data.is_joint else 3
        is_large = data.values.size * len(data.components) > _WORTH_A_SHORTCUT
        return is_large and 4 * n_probes < len(data.values) and data.is_quadratic

    def _read(self) -> None:
        data, d = self.data, self.data.n_features
        values = data.values.reshape(-1, d).T
        is_seen = ~np.isnan(values)
        centre = np.nansum(values, axis=1) / np.maximum(is_seen.sum(axis=1), 1)
        offsets = np.nan_to_num(values - centre[:, None])
        scale = np.maximum(abs(offsets).max(axis=1), 1e-8 * abs(centre) + 1e-100)
        points = centre + scale * self._probes
        # A far centre rounds the points, so the scale is taken from them.
        scale = points[1 : 1 + d if data.is_joint else 2].max(axis=0) - centre
        self._points.set_value((centre + scale * self._probes).reshape(self._points.type.shape))
        is_apart = data.is_incomplete and not data.is_joint
        self._rows = np.ascontiguousarray(
            np.vstack([offsets / scale[:, None], is_seen[: d if is_apart else 1]])
        )
        features, ones = np.arange(d), d + np.arange(d) * is_apart
        constants = ones[:1] if data.is_joint else ones
        ends = (
            [constants, features, features, self._crosses[0]],
            [constants, ones, features, self._crosses[1]],
        )
        pairs = np.column_stack([np.concatenate(own) for own in ends])
        self._pairs = np.pad(pairs, [(0, -len(pairs) % 3), (0, 0)]).astype(np.uint64)
        self._n_linear = -(-(len(constants) + d) // 3) * 3

    def refresh(self) -> None:
        if self.data.refresh():
            self._read()

    @cached_property
    def _at_every_node(self) -> Callable:
        return quick_function(self.data.labels.model, self._inputs, [self.data.at_every_node()])

    def __call__(self, *values: np.ndarray) -> tuple[np.ndarray, None]:
        data, d = self.data, self.data.n_features
        probed = values[0].reshape(len(values[0]), -1)
        rounding = 4 * np.finfo(float).eps * abs(probed).max()
        if not rounding * d < _MOST_ROUNDING:
            return self._at_every_node(*values[1:])[0], None
        first = 1 if data.is_joint else d
        middle, up, down = (
            probed[:, :first],
            probed[:, first : first + d],
            probed[:, first + d : first + 2 * d],
        )
        crossed = probed[:, first + 2 * d :] - up[:, self._crosses[0]] - up[:, self._crosses[1]]
        parts = [middle, (up - down) / 2, (up + down) / 2 - middle, crossed + middle[:, :1]]
        factors = np.concatenate([*parts, np.zeros((len(probed), 2))], axis=1)[
            :, : len(self._pairs)
        ]
        # Under one covariance, the states differ only in their linear terms.
        squares = factors[:, self._n_linear :]
        n_own = (
            self._n_linear if (abs(squares - squares[0]) <= rounding).all() else len(self._pairs)
        )
        found = _sums_of_products(self._rows, self._pairs, factors.copy(), n_own)
        return found.reshape(len(found), data.labels.n_rows, -1).swapaxes(0, 1), None
