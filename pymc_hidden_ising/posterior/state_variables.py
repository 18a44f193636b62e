"""Which of a model's variables belong to each state, and renumbering the states through them."""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations, islice

import numpy as np
import xarray as xr
from pytensor.graph.traversal import ancestors

from pymc_hidden_ising.distributions.graph_tools import Point, as_tensor, numpy_function
from pymc_hidden_ising.distributions.registration import is_label_variable
from pymc_hidden_ising.posterior.state_traits import NUDGE, States
from pymc_hidden_ising.results.draws import point_of, variable_of

_MOST_SIGNS = 256  # combinations of signs to try: all those of eight variables
_MOST_CHECKS = 20  # distinct orders to verify


class StateVariables:
    """Nudges each part of each variable, to see which state it alters.

    So it serves an axis of one variable, a variable for each state, and their hyperparameters.
    """

    def __init__(self, states: States, posterior: xr.Dataset) -> None:
        self._states, self._posterior, model = states, posterior, states.model
        behind = set(ancestors([model.values_to_rvs[value] for value in states.inputs]))
        self._values = [model.rvs_to_values[rv] for rv in model.free_RVs if rv in behind]
        rvs = [rv for rv in model.free_RVs if rv in behind and not is_label_variable(rv)]
        self._names, self._point = [rv.name for rv in rvs], point_of(posterior, self._values)
        logps = [as_tensor(logp) for logp in model.logp(rvs, sum=False)] if rvs else []
        self._logps = numpy_function(self._values, logps)
        self._base = np.hstack(states.at(self._point)), self._priors(self._point)
        #: For each state, its parts: the name of a variable, and an index into it.
        self._parts: list[list[tuple[str, tuple]]] = [[] for _ in range(states.count)]
        self._shared = [name for name in self._names[::-1] if not self._assign(name)]

    def _mirror(self, name: str) -> int:
        """What a variable and its mirror image add up to: 1 for a probability, and else 0."""
        return int(
            not np.isfinite(self._priors(self._point | {name: -self._point[name]})[name]).all()
        )

    def _priors(self, point: Point) -> dict[str, np.ndarray]:
        return dict(zip(self._names, self._logps(*point.values()), strict=True))

    def _altered(self, name: str, index: tuple) -> np.ndarray:
        """The states whose features, or whose parts' priors, depend on this part."""
        point = self._point | {name: np.array(self._point[name])}
        point[name][index] = point[name][index] + NUDGE * (1 + abs(point[name][index]))
        altered = (np.hstack(self._states.at(point)) != self._base[0]).any(axis=1)
        changes = {k: logp != self._base[1][k] for k, logp in self._priors(point).items()}
        for state, parts in enumerate(self._parts):
            altered[state] |= any(changes[k][at[: changes[k].ndim]].any() for k, at in parts)
        return np.flatnonzero(altered)

    def _assign(self, name: str) -> bool:
        """Share a variable out among the states, whole or along an axis, if that is possible."""
        splits: list[list[tuple]] = [[(...,)]] + [
            [(*[slice(None)] * axis, i) for i in range(length)]
            for axis, length in enumerate(self._point[name].shape)
            if length <= self._states.count
        ]
        for indices in splits:
            owners = [self._altered(name, index) for index in indices]
            if max(map(len, owners)) == 1:
                for index, owner in zip(indices, owners, strict=True):
                    for state in owner:
                        self._parts[state].append((name, index))
                return True
        return False

    def _moved(self, draws: Point, orders: np.ndarray, negated: Sequence[str]) -> Point:
        """`draws` have a first axis for the draw."""
        moved = {
            name: draws[name].copy() for name in (*negated, *(p[0] for p in chain(*self._parts)))
        }
        for new, old in {
            (k, j) for order in np.unique(orders, axis=0) for k, j in enumerate(order)
        }:
            rows = np.flatnonzero(orders[:, new] == old)
            for (name, at), (source, index) in zip(
                self._parts[new], self._parts[old], strict=False
            ):
                target, values = moved[name][:, *at], draws[source][:, *index]
                if target.shape == values.shape:  # if not, the check of the result fails
                    target[rows] = values[rows]
        for name in negated:
            flips = orders[:, 0] == 1
            moved[name][flips] = self._mirror(name) - draws[name][flips]
        return moved

    def _prior_change(self, order: np.ndarray, negated: Sequence[str]) -> float:
        """How far this renumbering moves the log prior: inf if it gives another fit."""
        moved = self._moved({k: v[None] for k, v in self._point.items()}, order[None], negated)
        point = self._point | {name: values[0, ...] for name, values in moved.items()}
        before, after = (
            np.hstack([features, field - field.mean(axis=0)])
            for features, field in map(self._states.at, (self._point, point))
        )
        change = sum((logp - self._base[1][k]).sum() for k, logp in self._priors(point).items())
        is_same = np.allclose(after, before[order], rtol=1e-5, atol=1e-6 * abs(before).max(axis=0))
        return round(abs(change), 6) if is_same and not np.isnan(change) else np.inf

    def _signs(self) -> Iterator[tuple[str, ...]]:
        """Two states may also differ by the sign of shared variables, such as theta or a field."""
        sizes = range(len(self._shared) + 1 if self._states.count == 2 else 1)
        return islice(chain(*(combinations(self._shared, size) for size in sizes)), _MOST_SIGNS)

    def renumbered(self, orders: np.ndarray, listed: Sequence[str]) -> Point:
        """The draws of the variables that must change for the states to take these orders.

        Any that are `listed` must be among them.
        """
        distinct = [order for order in np.unique(orders, axis=0) if (np.diff(order) < 0).any()]
        changes = {
            negated: sum(self._prior_change(order, negated) for order in distinct[:_MOST_CHECKS])
            for negated in self._signs()
            if {*listed} & {*self._shared} <= {*negated}
        }
        if min(changes.values(), default=np.inf) == np.inf:
            raise ValueError(
                f"The states of {self._states.sets[0].name!r} cannot trade places by reordering or "
                f"negating {self._names}, so aligning would change the fit. They differ in a fixed "
                "parameter, are built in different ways, or share a variable that was listed. "
                "Keep chains that agree, with idata.sel(chain=[...]); label_probabilities needs no "
                "aligned draws."
            )
        draws = {k: np.concatenate(variable_of(self._posterior, k).to_numpy()) for k in self._names}
        return self._moved(draws, orders, min(changes, key=changes.__getitem__))
