"""Many counts at each node, under components that vary by node only through one offset.

The usual count families have log p(y) = a(y) + y·b(offset) + c(offset), perhaps with another rule
at y = 0. So densities at the counts 0, 1 and 2 say how all others change from one node to another,
and polynomials in the offset carry those from a few nodes to the rest. No family is named: the
result is compared with the components' own densities, first at all nodes and then, at every point,
at the hardest ones. Where it fails, those densities take its place.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
from numpy.polynomial.chebyshev import chebvander
from scipy import linalg, sparse

from pymc_hidden_ising.distributions.components import closes_over_nodes, taken
from pymc_hidden_ising.distributions.emissions import node_log_densities, with_all_checks
from pymc_hidden_ising.distributions.graph_tools import (
    Point,
    Tensor,
    evaluate,
    kind_of,
    quick_function,
    values_behind,
)
from pymc_hidden_ising.distributions.pytensor_internals import with_inferred_shapes
from pymc_hidden_ising.structure.densities import Densities
from pymc_hidden_ising.structure.hidden_data import HiddenData

_FEWEST_FEATURES, _FEWEST_NODES = 4, 400
_SIZES = (12, 18, 24, 32, 48)  # of the polynomials
_MOST_ERROR, _FIRST_MARGIN = 1e-6, 30.0  # nats at a node of usual density; and at the first check
_CHUNK = 2**16  # numbers in an array that should stay in the cache


def _indices() -> Tensor:
    return pytensor.shared(np.zeros(2, int))


def _is_close(found: np.ndarray, exact: np.ndarray, margin: float = 1.0) -> bool:
    return bool(
        (abs(found - exact) * margin <= _MOST_ERROR * np.maximum(1, abs(exact) / 300)).all()
    )


class Offsets(Densities):
    """`smooth` is over (count, chosen node, state, feature). `distinct` is over (state, pair of a
    feature and one of its counts), at the first chosen node."""

    def __init__(self, data: HiddenData) -> None:
        self.data, self._leaves = data, list[Tensor]()
        self._chosen, self._watched, self._features = _indices(), _indices(), _indices()
        self._low_counts = pytensor.shared(np.zeros((2, 1, 1), int), shape=(None, 1, 1))
        self._counts, self._watched_data = _indices(), pytensor.shared(data.values[:2])
        self.smooth = self._at(self._low_counts, self._chosen, False)
        first = pt.specify_shape(self._chosen[:1], 1)
        self.distinct = self._at(self._counts[None], first, False, self._features)[0]
        self._inputs = values_behind(data.labels.model, [self.smooth])
        watched = self._exact(self._watched, self._watched_data)
        self.outputs = [self.smooth, self.distinct, watched, *self._inputs]

    @classmethod
    def if_exact(cls, data: HiddenData, point: Point) -> "Offsets | None":
        first = data.labels.components[0]
        is_large = data.n_features >= _FEWEST_FEATURES and len(data.values) >= _FEWEST_NODES
        if not is_large or first.ndim != 2 or data.is_joint or first.dtype.startswith("float"):
            return None
        if any(closes_over_nodes(component, 1) for component in data.labels.components):
            return None
        try:
            found = cls(data)
        except ValueError:  # the components cannot be rebuilt on other nodes
            return None
        is_fixed = all(kind_of(leaf) != "random" for leaf in found._leaves)
        return found if is_fixed and found._choose(point) else None

    def _at(
        self, counts: Tensor, nodes: Tensor, incomplete: bool, features: Tensor | None = None
    ) -> Tensor:
        """Log-densities over (..., node, state, feature)."""
        labels = self.data.labels
        components = [taken(component, nodes, 1, self._leaves) for component in labels.components]
        if features is not None:
            components = [taken(component, features, 0, []) for component in components]
        components = labels.model.replace_rvs_by_values(components)
        found = node_log_densities(components, counts, 0, incomplete)
        return with_inferred_shapes(with_all_checks(found, found))

    def _exact(self, nodes: Tensor, counts: Tensor) -> Tensor:
        counts = pt.specify_shape(counts, (None, self.data.n_features))
        return self._at(counts, nodes, self.data.is_incomplete).sum(axis=2).T

    @cached_property
    def _at_some_nodes(self) -> Callable:
        given = [pt.lvector(), pt.dmatrix()]
        return quick_function(self.data.labels.model, given + self._inputs, [self._exact(*given)])

    def _chunks(self, width: int) -> Iterator[slice]:
        step = max(_CHUNK // width, 64)
        return (slice(start, start + step) for start in range(0, len(self.data.values), step))

    def _at_every_node(self, *inputs: np.ndarray) -> np.ndarray:
        values, nodes = self.data.values, np.arange(len(self.data.values))
        chunks = self._chunks(len(self.data.components) * self.data.n_features)
        return np.hstack([self._at_some_nodes(nodes[c], values[c], *inputs)[0] for c in chunks])

    def _varying(self) -> np.ndarray:
        """Over (node, anything): all that the components read of a node."""
        n = len(self.data.values)
        parts = [evaluate(leaf).reshape(n, -1) for leaf in dict.fromkeys(self._leaves)]
        columns = np.hstack([np.zeros((n, 1)), *parts])
        return columns[:, np.ptp(columns, axis=0) > 0]

    def _choose(self, point: Point) -> bool:
        """Look for the smallest table that passes."""
        varying, inputs = self._varying(), [point[value.name] for value in self._inputs]
        if not np.isfinite(varying).all():
            return False
        table = quick_function(self.data.labels.model, self._inputs, self.outputs[:2])
        exact, logs = None, (True, False) if (varying[:, :1] > 0).all() else (False,)
        for self._size, self._is_log in itertools.product(_SIZES, logs):
            if not self._read_offsets(varying):
                continue
            exact = self._at_every_node(*inputs) if exact is None else exact
            for count in (2, 3):
                self._read_counts(count)
                with np.errstate(all="ignore"):
                    if _is_close(self._expanded(*table(*inputs)), exact, _FIRST_MARGIN):
                        return True
        return False

    def _read_offsets(self, varying: np.ndarray) -> bool:
        """Choose nodes and their polynomials. Returns whether those reproduce all of `varying`."""
        offset = np.log(varying[:, :1]) if self._is_log else varying[:, :1]
        offset = (
            offset.sum(axis=1) - offset.min(initial=np.inf) if offset.size else offset.sum(axis=1)
        )
        powers = chebvander(2 * offset / max(offset.max(), 1e-300) - 1, self._size + 1)
        space = linalg.qr(powers[:, :-2], mode="economic")[0]
        chosen = linalg.qr(space.T, mode="r", pivoting=True)[1][: self._size]
        self._basis = np.linalg.solve(space[chosen].T, space.T).T.copy()
        misses = (self._basis @ powers[chosen, -2:] - powers[:, -2:]).T
        totals = np.nansum(self.data.values, axis=1)
        hardest = [
            *misses,
            *-misses,
            *abs(misses) * totals,
            totals,
            np.nan_to_num(self.data.values).max(axis=1),
        ]
        self._chosen.set_value(chosen)
        self._watched.set_value(watched := np.argmax(hardest, axis=1))
        self._watched_data.set_value(self.data.values[watched])
        return np.allclose(
            self._basis @ varying[chosen], varying, 1e-7, 1e-7 * abs(varying).mean(axis=0)
        )

    def _multipliers(self, counts: np.ndarray) -> list[np.ndarray]:
        """Of the density at the count 0, of its step to 1, and perhaps of its bend at 1."""
        seen, counts = ~np.isnan(counts), np.nan_to_num(counts)
        return [seen, counts, np.maximum(counts - 1, 0)][: len(self._differences)]

    def _read_counts(self, n_low: int) -> None:
        """Only the counts from `n_low` on need a density of their own."""
        values, n_features = self.data.values, self.data.n_features
        self._low_counts.set_value(np.arange(n_low).reshape(-1, 1, 1))
        self._differences = np.array([[1.0, 0, 0], [-1, 1, 0], [1, -2, 1]])[:n_low, :n_low]
        seen, *others = self._multipliers(values)
        self._design = np.hstack([seen if self.data.is_incomplete else seen[:, :1], *others])
        nodes, features = np.nonzero(values >= n_low)
        keys = values[nodes, features].astype(int) * n_features + features
        pairs, keys = pd.factorize(np.append(keys, 0))  # so that there is at least one
        self._pairs = sparse.csr_array(
            (np.ones(len(nodes)), (nodes, pairs[:-1])), (len(values), len(keys))
        )
        counts, features = np.divmod(keys, n_features)
        self._counts.set_value(counts)
        self._features.set_value(features)
        #: From the low counts' densities to what they predict for each pair.
        lines = [m[:, None] * np.eye(n_features)[features] for m in self._multipliers(1.0 * counts)]
        self._lines = sparse.csr_array(np.hstack([*np.tensordot(self._differences.T, lines, 1)]))

    def refresh(self) -> None:
        if self.data.refresh():
            self._read_counts(len(self._differences))
        with np.errstate(all="ignore"):
            varying = self._varying()
            is_usable = np.isfinite(np.log(varying[:, :1]) if self._is_log else varying).all()
        if not (is_usable and self._read_offsets(varying)):
            raise ValueError("The offsets changed after this LabelStep was made. Make a new one.")

    def _expanded(self, smooth: np.ndarray, distinct: np.ndarray) -> np.ndarray:
        n_states, smooth = len(distinct), smooth.transpose(0, 3, 2, 1)
        found = self._pairs @ (distinct.T - self._lines @ smooth[..., 0].reshape(-1, n_states))
        seen, *others = np.tensordot(self._differences, smooth, 1)
        seen = seen if self.data.is_incomplete else seen.sum(axis=0, keepdims=True)
        factors = np.concatenate([seen, *others]).reshape(self._design.shape[1], -1)
        for chunk in self._chunks(factors.shape[1]):
            at_chosen = (self._design[chunk] @ factors).reshape(*found[chunk].shape, -1)
            found[chunk] += np.einsum("nkj,nj->nk", at_chosen, self._basis[chunk])
        return np.ascontiguousarray(found.T)

    def weights(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of `smooth` and of `distinct`, in the sum of each node's log-density in its state."""
        n_states, n_features = len(self.data.components), self.data.n_features
        classes = [np.flatnonzero(states == state) for state in range(n_states)]
        sums = np.stack([self._basis[own].T @ self._design[own] for own in classes], axis=1)
        columns = np.arange(len(self._differences) * n_features)
        sums = sums[..., np.maximum(columns - len(columns) + sums.shape[2], 0)]
        sums = sums.reshape(self._size, n_states, -1, n_features)
        smooth = np.tensordot(self._differences, sums, (0, 2))
        distinct = self._pairs.T @ np.eye(n_states).take(states, axis=0)
        smooth[:, 0] -= (self._lines.T @ distinct).reshape(-1, n_features, n_states).swapaxes(1, 2)
        return smooth, distinct.T

    @np.errstate(all="ignore")
    def __call__(self, *values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        smooth, distinct, watched, *inputs = values
        found = self._expanded(smooth, distinct)
        if _is_close(found[:, self._watched.get_value(borrow=True)], watched):
            return found[None], None
        exact = self._at_every_node(*inputs)
        return exact[None], exact - found
