"""An over-relaxed update of one unknown beta between label sweeps, with log Z from a table.

Given the labels, beta is known far better than the data know it, so alternating between them is
a slow random walk. Proposing beta on the far side of its conditional mode makes the walk keep its
direction. Metropolis-Hastings accepts the proposal, so the move is exact for the table.
"""

import contextlib
import math
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from pymc_hidden_ising.distributions.graph_tools import Point, point_function, values_behind
from pymc_hidden_ising.distributions.pytensor_internals import without_named_dims
from pymc_hidden_ising.solvers.path_sampling import StuckError
from pymc_hidden_ising.steps.prior_parameters import Failure, PriorParameters

_RELAXATION = -0.9
_MAX_STEP = 3.0  # sds toward the mode, so that no far part of the table gets simulated


class _Place(NamedTuple):
    value: float
    rest: float  # the density's other terms
    rest_slope: float
    strengths: list[float]  # of each row
    slopes: list[float]


class BetaMove:
    """For one scalar variable, which only the strengths of tabulated priors read."""

    def __init__(self, parameters: PriorParameters) -> None:
        self._parameters, joint = parameters, parameters.joint
        model, (self._variable,) = joint.model, joint.prior_variables
        terms = [t.sum() for t in joint.terms if self._variable in values_behind(model, [t])]
        rows = [
            without_named_dims(labels.conditional.outputs[0][i, 0])
            for labels, i in parameters.members
        ]
        outputs = [pt.add(pt.zeros((), "float64"), *terms), *rows]
        slopes = [pt.grad(o, self._variable, disconnected_inputs="ignore") for o in outputs]
        self._function = point_function(model, [pt.stack(outputs + slopes)], **joint.options)
        self._function.f.trust_input = True
        self._last: tuple[Point, _Place] | None = None
        self._names = [value.name for value in model.value_vars]
        self._anchors: list[float] = []
        #: What the variable's own prior adds to the precision.
        self.tuning = 1.0

    def _tables(self) -> None:
        members = zip(self._parameters.members, self._parameters.rows(), strict=True)
        self._rows = [
            (labels, i, labels.graph.table([1.0], row.prior)) for (labels, i), row in members
        ]

    def anchor(self, rng: np.random.Generator) -> None:
        """Measure log Z from the present strengths, and simulate its table there."""
        self._anchors = [float(row.strengths[0]) for row in self._parameters.rows()]
        self._tables()
        with contextlib.suppress(StuckError):  # the chains may yet settle elsewhere
            self.log_z()

    def start(self, rng: np.random.Generator) -> None:
        self._tables()
        self.tuning = max(float(self._parameters.rest_precision(dense=False)[0, 0]), 0.2)

    def log_z(self) -> float:
        """Less its value at the anchor."""
        pairs = zip(self._rows, self._anchors, strict=True)
        return sum(table.change(t, labels.rows[i].strengths[0]) for (labels, i, table), t in pairs)

    def _place(self, value: float) -> _Place:
        point = self._parameters.joint.point | {
            self._variable.name: np.array(value, self._variable.dtype)
        }
        found = self._function.f(*(point[name] for name in self._names))[0].tolist()
        half = len(found) // 2
        return _Place(value, found[0], found[half], found[1:half], found[half + 1 :])

    def _proposal(self, place: _Place, discords: list[float]) -> tuple[float, float]:
        """The mean and sd of the proposal from this place."""
        gradient, precision = place.rest_slope, self.tuning
        for (_, _, table), t, slope, discord in zip(
            self._rows, place.strengths, place.slopes, discords, strict=True
        ):
            mean, variance = table.moments(t)
            gradient, precision = (
                gradient + slope * (mean - discord),
                precision + slope**2 * variance,
            )
        sd = precision**-0.5
        step = sd * min(max(gradient * sd, -_MAX_STEP), _MAX_STEP)
        return place.value + (1 - _RELAXATION) * step, sd * math.sqrt(1 - _RELAXATION**2)

    def __call__(self, rng: np.random.Generator) -> Failure | None:
        try:
            self._move(rng)
        except StuckError as stuck:
            labels, index, _ = self._rows[0]
            return Failure(labels, labels.rows[index], *np.array(stuck.args)[:, None])
        return None

    def _move(self, rng: np.random.Generator) -> None:
        point, name = self._parameters.joint.point, self._variable.name
        discords = [float(labels.discords[index][0]) for labels, index, _ in self._rows]
        # Between NUTS's moves the point is one object, and only this move changes its parameters.
        if not (self._last and self._last[0] is point):
            self._last = point, self._place(float(point[name]))
        here, noise = self._last[1], rng.normal()
        mean, sd = self._proposal(here, discords)
        there = self._place(float(np.array(mean + sd * noise, self._variable.dtype)))
        if not (
            math.isfinite(there.rest + there.rest_slope)
            and all(0 <= t < 1e12 for t in there.strengths)
        ):
            return
        back, back_sd = self._proposal(there, discords)
        log_ratio = there.rest - here.rest + math.log(sd / back_sd)
        log_ratio += (noise**2 - ((here.value - back) / back_sd) ** 2) / 2
        for (_, _, table), old, new, discord in zip(
            self._rows, here.strengths, there.strengths, discords, strict=True
        ):
            log_ratio -= (new - old) * discord + table.change(old, new)
        if log_ratio > -rng.exponential():
            point[name], self._last = np.array(there.value, self._variable.dtype), (point, there)
            for (labels, index, _), strength in zip(self._rows, there.strengths, strict=True):
                labels.set_strengths(index, np.array([strength]))
