"""The prior's mean discord at multiples t of some strengths, simulated as accurately as is asked.

It is minus the slope of log Z. Every t has a seed of its own, and a finer estimate continues the
run of a rougher one. So each estimate is one fixed number, whatever the order of the questions and
whichever process asks.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph
from scipy.special import logsumexp

from pymc_hidden_ising._base.progress import progress
from pymc_hidden_ising._base.threads import map_in_threads
from pymc_hidden_ising.samplers.equilibrium import meeting_time, opposite_starts
from pymc_hidden_ising.samplers.target import Target

PILOT = math.inf  # the accuracy of a few sweeps
_MEETING_TIME, _PILOT_SWEEPS = 500, 12
_N_BATCHES, _GROWTH = 32, 1.25
_LONGEST, _LONGEST_PER_DRAW = 32_768, 100  # sweeps; and those for each effective draw
_PATIENCE, _MOST_PATIENT, _KNOT_BUDGET = 3e9, 10_000, 3e11  # nanoseconds, sweeps, nanoseconds
_THREADED_FROM = 2e5  # nanoseconds for a sweep; below it, threads only wait for each other
TITLE = "Simulating the prior's log Z"


class StuckError(Exception):
    """Between these two multiples of the strengths, simulation could not be assured."""

    def __init__(self, low: float, high: float) -> None:
        super().__init__(low, high)
        self.low, self.high = low, high


class Knot(NamedTuple):
    mean: float
    variance: float
    error: float  # of the mean


class Cell(NamedTuple):
    low: float
    high: float
    mean: list[float]  # a polynomial in (t - low) / (high - low), highest power first
    error: float

    def at(self, t: float) -> tuple[float, float, float]:
        """The integral of the mean discord from `low`, that mean, and minus its slope."""
        width = self.high - self.low
        x, integral, value, slope = (t - self.low) / width, 0.0, 0.0, 0.0
        for index, coefficient in enumerate(self.mean):
            integral = (integral + coefficient / (len(self.mean) - index)) * x
            slope, value = slope * x + value, value * x + coefficient
        return integral * width, value, -slope / width


def _estimate(rows: np.ndarray) -> Knot:
    """From sweeps over (chain, sweep, column), by a regression of batch means on the controls."""
    means = rows.reshape(_N_BATCHES, -1, 3).mean(axis=1)
    # Where violations are rare, the regression has too little to learn from.
    usable = np.count_nonzero(rows[..., 0]) > rows[..., 0].size / 2
    centred = means - means.mean(axis=0)
    controlled = (
        means[:, 0] - means[:, 1:] @ np.linalg.lstsq(centred[:, 1:], centred[:, 0])[0] * usable
    )
    return Knot(
        controlled.mean(), rows[..., 0].var(), controlled.std(ddof=3) / math.sqrt(_N_BATCHES)
    )


class _Run:
    """A chain from disorder and one from order. A stage has one knot if they met, and else two."""

    def __init__(self, unit: Target, t: float, seed: int, patience: int) -> None:
        self._patience, self._waited = patience, 0
        self._rng = np.random.default_rng([seed, np.float64(t).view(np.uint64).item()])
        self._unit, self._target = unit, unit.scaled(t)
        self._chains = opposite_starts(self._target, self._rng)
        self._meet()
        values = self._sweep(_PILOT_SWEEPS)[..., 0]
        share = math.sqrt(self._waited / values.size)
        parts = [values] if self._time else values
        self.pilot = [Knot(own.mean(), own.var(), share * own.std()) for own in parts]
        #: The number of sweeps of each stage so far, and its knots.
        self.stages: list[tuple[int, list[Knot]]] = []

    def _meet(self) -> None:
        time = meeting_time(self._target, self._chains, self._rng, self._patience)
        self._waited += time or self._patience
        self._time = time and self._waited
        self._chains, self._rows = [self._chains[0], self._chains[-1]], np.empty((2, 0, 3))

    def _sweep(self, count: int) -> np.ndarray:
        """A row per sweep: the discord, and two control variates whose means are exactly 0."""
        target, rng, rows = self._target, self._rng, np.zeros((2, count, 3))
        clusters_suffice = target.is_flat and not target.sweeper.is_frustrated
        for labels, own in zip(self._chains, rows, strict=True):
            for row in own:
                clusters, row[1] = target.clusters(labels, rng)
                if clusters_suffice:
                    row[2] = target.cluster_surplus(labels, clusters)
                else:
                    target.sites(labels, rng)
                row[0] = self._unit.strengths @ target.sweeper.discords(labels)
        return rows

    def extend(self) -> None:
        batch = math.ceil(_GROWTH * self._rows.shape[1] / _N_BATCHES)
        if not batch:
            self._sweep(self._time or 0)
            batch = max(2, (self._time or _MEETING_TIME // 4) // 8)
        self._rows = np.hstack([self._rows, self._sweep(batch * _N_BATCHES - self._rows.shape[1])])
        rows, before = self._rows, self.stages[-1][0] if self.stages else 0
        count = max(before + 2 * batch, rows[..., 0].size)
        if self._time:
            self.stages.append((count, [_estimate(rows)]))
        elif rows[0, :, 0].min() > rows[1, :, 0].max():
            self.stages.append((count, [_estimate(own[None]) for own in rows]))
        else:  # one phase may have given way since
            self._meet()
            self.stages.append((count + 8 * _MEETING_TIME * (not self._time), []))


class Knots:
    """`unit` is the law at t = 1, and `seed` should identify it."""

    def __init__(self, unit: Target, seed: int, is_patient: bool = False) -> None:
        longer = int(np.clip(_PATIENCE / unit.sweeper.cluster_cost, _MEETING_TIME, _MOST_PATIENT))
        self._patience = longer if is_patient else _MEETING_TIME
        self._per_draw = longer / 2 if is_patient else _LONGEST_PER_DRAW
        self.unit, self._seed, self._runs = unit, seed, dict[float, _Run]()
        total = float(unit.strengths @ unit.sweeper.total_weights)
        self._first = unit.sweeper.n_nodes / max(total, 1e-300)

    @cached_property
    def patient(self) -> "Knots":
        """Others, whose chains get longer to meet, as a creeping border between phases needs."""
        return Knots(self.unit, self._seed, is_patient=True)

    def octave(self, t: float) -> tuple[float, float]:
        """The widest cell with low <= t < high."""
        low, high = 0.0, self._first
        while t >= high:
            low, high = high, 2 * high
        return low, high

    def at(self, t: float, accuracy: float, allow_phases: bool = False) -> list[Knot]:
        """One knot; or if allowed, one for each of two phases that stay apart; or none.

        `accuracy` is in sds of the discord. That is how far the error would move beta's posterior,
        in its sds, if the labels were observed.
        """
        if t not in self._runs:
            self._runs[t] = _Run(self.unit, t, self._seed, self._patience)
        run, affordable = self._runs[t], _KNOT_BUDGET / self.unit.sweeper.cluster_cost
        longest = max(_LONGEST, min(self._per_draw / accuracy**2, affordable))
        found, number = run.pilot, 0
        while accuracy < PILOT and (allow_phases or len(run.pilot) == 1):
            if number == len(run.stages):
                run.extend()
            (count, found), number = run.stages[number], number + 1
            scales = [max(math.sqrt(knot.variance), 2 / max(t, self._first)) for knot in found]
            excess = max(
                (k.error / s / accuracy for k, s in zip(found, scales, strict=True)), default=np.inf
            )
            if excess <= 1 or count >= (longest if found else _LONGEST / 4):
                found = found if excess <= 2 else []
                break
        return found if allow_phases or len(found) == 1 else []

    def at_all(
        self, spots: Sequence[float], accuracies: Sequence[float], allow_phases: bool = False
    ) -> list[list[Knot]]:
        """Of distinct spots, side by side on a large graph."""
        efforts = [max(accuracy**-2, 1) for accuracy in accuracies]
        with progress(TITLE, sum(efforts)) as advance:

            def simulate(index: int) -> list[Knot]:
                found = self.at(spots[index], accuracies[index], allow_phases)
                advance(efforts[index])
                return found

            is_large = self.unit.sweeper.cluster_cost > _THREADED_FROM
            return list((map_in_threads if is_large else map)(simulate, range(len(spots))))

    def stuck_around(self, t: float) -> StuckError:
        """The range around the nearest chains that did not meet, as far as it is known."""
        stuck = [spot for spot, run in self._runs.items() if len(run.pilot) > 1]
        met = [spot for spot in self._runs if spot not in stuck]
        nearest = min(stuck, key=lambda spot: abs(spot - t), default=t)
        return StuckError(
            max((spot for spot in met if spot < min(t, nearest)), default=0.0),
            min((spot for spot in met if spot > max(t, nearest)), default=np.inf),
        )

    def is_stuck_below(self, t: float) -> bool:
        return any(spot < t and len(run.pilot) > 1 for spot, run in self._runs.items())

    @property
    def loose_log_z(self) -> float:
        """At t = 0."""
        return float(logsumexp(self.unit.per_node(), axis=0).sum())

    @property
    def frozen_log_z(self) -> float | None:
        """At infinity, where that is known."""
        potentials, sweeper = self.unit.potentials, self.unit.sweeper
        if not sweeper.is_attracting or (potentials != potentials[:, :1]).any():
            return None
        sizes = np.array([sweeper.n_nodes])
        if not self.unit.pull:
            sizes = np.bincount(csgraph.connected_components(sweeper.matrix)[1])
        return float(logsumexp(potentials[:, :1] * sizes, axis=0).sum())
