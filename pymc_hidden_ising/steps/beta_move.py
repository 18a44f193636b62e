"""One unknown beta and the labels in turn, with log Z from a table.

Given the labels, beta is known far better than the data know it, so alternating between them is
a slow random walk. Proposing beta on the far side of its conditional mode makes the walk keep its
direction. That fails where the density is far from Gaussian, as at a bound, so plain random-walk
proposals join in as often as it is rejected. Metropolis-Hastings accepts both.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from pymc_hidden_ising.distributions.graph_tools import Point, point_function, values_behind
from pymc_hidden_ising.distributions.pytensor_internals import without_named_dims
from pymc_hidden_ising.solvers.knots import StuckError
from pymc_hidden_ising.solvers.local_table import LocalTable
from pymc_hidden_ising.steps.assurance import Unassured
from pymc_hidden_ising.steps.moves import Generator, Info, Move, Tuning
from pymc_hidden_ising.steps.normalisers import Table
from pymc_hidden_ising.structure.compiled import CompiledModel, total_of
from pymc_hidden_ising.structure.state import State

_RELAXATION = -0.9
_MAX_STEP = 3.0  # sds toward the mode, so that no far part of the table gets simulated
_WALKS_PER_REJECTION = 3.0
_UPDATES_ALONE = 5  # in an iteration, if no labels are swept between them
_LEAST_PRECISION = 0.2  # about that of a uniform prior on the logit scale


@dataclass
class _Tuned:
    precision: float  # what the density's other terms add
    reach: float = 0.0  # of the random walk
    rejected: float = 0.1  # the share of over-relaxed proposals


class _Place(NamedTuple):
    value: float
    rest: float  # the density's other terms
    rest_slope: float
    strengths: list[float]  # of each row
    slopes: list[float]


class BetaMove(Move):
    """For one scalar variable, which no component reads."""

    def __init__(self, model: CompiledModel, table: Table) -> None:
        self._table, (self._variable,) = table, model.prior_variables
        #: The rows that are swept between the updates of beta.
        self.interleaved = [row for row in model.simulated if row in model.swept and model.is_local]
        terms = [t for t in model.terms if self._variable in values_behind(model.model, [t])]
        owners = [(model.owners[row], row) for row in model.simulated]
        strengths = [own.conditional.strengths[own.rows.index(row), 0] for own, row in owners]
        outputs = [total_of(terms), *map(without_named_dims, strengths)]
        slopes = [pt.grad(o, self._variable, disconnected_inputs="ignore") for o in outputs]
        self._function = point_function(
            model.model, [pt.stack(outputs + slopes)], **model.options
        ).f
        self._function.trust_input = True
        self._names = [value.name for value in model.model.value_vars]

    def _place(self, point: Point, value: float) -> _Place:
        point = point | {self._variable.name: np.array(value, self._variable.dtype)}
        found = self._function(*(point[name] for name in self._names))[0].tolist()
        half, value = len(found) // 2, float(point[self._variable.name])
        return _Place(value, found[0], found[half], found[1:half], found[half + 1 :])

    def start(self, state: State, modes: list, tuning: Tuning, rng: Generator) -> None:
        point, value = state.shown(), float(state.point[self._variable.name])
        left, right = (self._place(point, value + h).rest_slope for h in (-1e-2, 1e-2))
        tuning.beta = _Tuned(max(np.nan_to_num(abs(right - left) / 2e-2), _LEAST_PRECISION))

    def adapt(self, state: State, info: Info, tuning: Tuning, rng: Generator) -> None:
        own, (relaxed, walked) = tuning.beta, info["beta_chances"]
        own.rejected += 0.02 * sum(1 - chance - own.rejected for chance in relaxed)
        own.reach = own.reach or 2 * info["beta_sd"]
        own.reach *= math.exp(0.05 * sum(chance - 0.6 for chance in walked))

    def _relaxed(self, place: _Place, tables: list, discords: list, own: _Tuned) -> tuple:
        """The mean of the over-relaxed proposal from this place, and the conditional sd."""
        gradient, precision = place.rest_slope, own.precision
        for table, t, slope, discord in zip(tables, *place[3:], discords, strict=True):
            mean, variance = table.moments(t)
            gradient += slope * (mean - discord)
            precision += slope**2 * variance
        sd = precision**-0.5
        return place.value + (1 - _RELAXATION) * sd * min(
            max(gradient * sd, -_MAX_STEP), _MAX_STEP
        ), sd

    def _log_ratio(
        self, here: _Place, there: _Place, tables: list[LocalTable], discords: list
    ) -> float:
        is_valid = math.isfinite(there.rest + there.rest_slope)
        if not (is_valid and all(0 <= t < 1e12 for t in there.strengths)):
            return -math.inf
        terms = zip(tables, here.strengths, there.strengths, discords, strict=True)
        loss = sum((new - old) * d + table.change(old, new) for table, old, new, d in terms)
        return there.rest - here.rest - loss

    def __call__(self, state: State, tuning: Tuning, rng: Generator) -> tuple[State, Info]:
        rows, own = state.model.simulated, tuning.beta
        point = state.shown() if state.model.has_label_variables else state.point
        here = self._place(point, float(point[self._variable.name]))
        by_row = self._table.tables(state, tuning)
        labels = {row: state.labels[row].copy() for row in self.interleaved}
        discords = [0.0 if row in labels else float(state.discords[row][0]) for row in rows]
        tables = list(by_row.values())
        spread = math.sqrt(1 - _RELAXATION**2)
        relaxed: list[float] = []
        walked: list[float] = []
        info: Info = {"beta_chances": (relaxed, walked), "beta_sd": 0.0}
        try:
            for _ in range(tuning.n_sweeps if labels else _UPDATES_ALONE):
                for i, row in enumerate(rows):
                    if row in labels:
                        target = state.targets[row].at(here.strengths[i])
                        tuning.kernels[row].sweep(labels[row], target, rng)
                        discords[i] = float(target.sweeper.discords(labels[row])[0])
                (mean, sd), noise = self._relaxed(here, tables, discords, own), rng.normal()
                there, info["beta_sd"] = self._place(point, mean + spread * sd * noise), sd
                if (log_ratio := self._log_ratio(here, there, tables, discords)) > -math.inf:
                    back, back_sd = self._relaxed(there, tables, discords, own)
                    back_noise = (here.value - back) / (spread * back_sd)
                    log_ratio += math.log(sd / back_sd) + (noise**2 - back_noise**2) / 2
                relaxed.append(math.exp(min(log_ratio, 0)))
                here = there if rng.random() < relaxed[-1] else here
                if own.reach and rng.random() < _WALKS_PER_REJECTION * own.rejected:
                    there = self._place(point, here.value + own.reach * rng.uniform(-1, 1))
                    walked.append(math.exp(min(self._log_ratio(here, there, tables, discords), 0)))
                    here = there if rng.random() < walked[-1] else here
        except StuckError as stuck:
            info["failure"] = Unassured(rows[0], [stuck.low], [stuck.high])
        info["log_z"] = self._table.at(dict(zip(rows, here.strengths, strict=True)), by_row)
        moved = state.labelled(labels) if labels else state
        return moved.at({self._variable.name: np.array(here.value, self._variable.dtype)}), info
