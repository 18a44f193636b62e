"""The prior's log Z along a ray of strengths, on a wide graph (Gelman and Meng, 1998).

d log Z / dt = -E[discord] at the strengths t · direction. That mean is simulated at knots, and
interpolated by a quartic in cells that are halved until it fits. A cell is simulated only when it
is asked for. Every knot has a seed of its own, so the table is one fixed function, whatever the
order of the questions and whichever process asks.
"""

import math
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial
from scipy.sparse import csgraph
from scipy.special import logsumexp

from pymc_hidden_ising._base.messages import progress_bar
from pymc_hidden_ising._base.threads import map_in_threads
from pymc_hidden_ising.samplers.equilibrium import meeting_time, opposite_starts
from pymc_hidden_ising.samplers.target import Target

_SPOTS = np.linspace(0, 1, 5)  # of a cell's knots
_MEETING_TIME, _PILOT_SWEEPS = 500, 12
_N_BATCHES, _MAX_BATCH = 32, 1024
_MAX_HALVINGS = 7
_THREADED_FROM = 2e5  # nanoseconds for a sweep; below it, threads only wait for each other
_NEGLIGIBLE = 0.05  # nats across a cell


class StuckError(Exception):
    """Between these two multiples of the direction, opposite starts did not meet or no cell fit."""

    def __init__(self, low: float, high: float) -> None:
        super().__init__(low, high)
        self.low, self.high = low, high


class _Knot(NamedTuple):
    mean: float
    variance: float
    error: float  # of the mean


class _Cell(NamedTuple):
    low: float
    high: float
    mean: list[float]  # the quartic in (t - low) / (high - low), highest power first
    error: float

    def at(self, t: float) -> tuple[float, float, float]:
        """The integral of the mean discord from `low`, that mean, and minus its slope."""
        width = self.high - self.low
        x, integral, value, slope = (t - self.low) / width, 0.0, 0.0, 0.0
        for index, coefficient in enumerate(self.mean):
            integral = (integral + coefficient / (len(self.mean) - index)) * x
            slope, value = slope * x + value, value * x + coefficient
        return integral * width, value, -slope / width


class PathTable:
    """`unit` is the law at t = 1. `seed` should identify it. `fineness` divides the errors."""

    def __init__(self, unit: Target, seed: int, fineness: int = 1) -> None:
        self.unit, self._seed, sweeper = unit, seed, unit.sweeper
        total = float(unit.strengths @ sweeper.total_weights)
        self._first = sweeper.n_nodes / max(total, 1e-300)  # the end of the first cell
        self._clusters_suffice = unit.is_flat and not sweeper.is_frustrated
        # A knot's error, in sds of the discord, is how far it moves beta's posterior in its sds.
        self.accuracy = min(max(math.sqrt(sweeper.cluster_cost / 3e9), 0.025), 0.04) / fineness
        self._max_batch = _MAX_BATCH * fineness**2
        self._knots: dict[tuple[float, bool], _Knot | None] = {}
        self._leaves: list[_Cell] = []
        self._cells: dict[tuple[float, float], _Cell | None] = {}

    def _run(
        self, target: Target, labels: np.ndarray, count: int, rng: np.random.Generator
    ) -> list:
        """A row per sweep: the discord, and two control variates whose means are exactly 0."""
        rows = []
        for _ in range(count):
            clusters, of_bonds = target.clusters(labels, rng)
            of_shifts = target.cluster_surplus(labels, clusters) if self._clusters_suffice else 0.0
            if not self._clusters_suffice:
                target.sites(labels, rng)
            rows.append(
                (self.unit.strengths @ target.sweeper.discords(labels), of_bonds, of_shifts)
            )
        return rows

    def _simulate(self, t: float, accurate: bool) -> _Knot | None:
        rng = np.random.default_rng([self._seed, np.float64(t).view(np.uint64).item()])
        target = self.unit.scaled(t)
        chains = opposite_starts(target, rng)
        time = meeting_time(target, chains, rng, _MEETING_TIME)
        if time is None:
            return None
        chains = [chains[0], chains[-1]]
        if not accurate:
            values = np.array([self._run(target, z, _PILOT_SWEEPS, rng) for z in chains])[..., 0]
            return _Knot(values.mean(), values.var(), values.std() * math.sqrt(time / values.size))
        rows, batch = np.empty((2, 0, 3)), max(4, time // 4)
        for labels in chains:
            self._run(target, labels, time, rng)
        while True:
            more = batch * _N_BATCHES // 2 - rows.shape[1]
            rows = np.hstack([rows, [self._run(target, z, more, rng) for z in chains]])
            means = rows.reshape(_N_BATCHES, batch, 3).mean(axis=1)
            # Where violations are rare, the regression has too little to learn from.
            usable = np.count_nonzero(rows[..., 0]) > rows[..., 0].size / 2
            centred = means - means.mean(axis=0)
            slopes = np.linalg.lstsq(centred[:, 1:], centred[:, 0])[0] * usable
            controlled, variance = means[:, 0] - means[:, 1:] @ slopes, rows[..., 0].var()
            error = controlled.std(ddof=3) / math.sqrt(_N_BATCHES)
            goal = max(self.accuracy * math.sqrt(variance), _NEGLIGIBLE / max(t, self._first))
            if error <= goal or batch >= self._max_batch:
                return _Knot(controlled.mean(), variance, error) if error <= 4 * goal else None
            batch = min(math.ceil(batch * min(1.2 * (error / goal) ** 2, 4)), self._max_batch)

    def _knots_at(self, spots: list[float], accurate: bool) -> list[_Knot | None]:
        missing = [t for t in spots if (t, accurate) not in self._knots]
        if not missing:
            return [self._knots[t, accurate] for t in spots]
        with progress_bar("Simulating the prior's log Z", len(missing), accurate) as advance:

            def simulate(t: float) -> None:
                self._knots[t, accurate] = self._simulate(t, accurate)
                advance()

            is_large = self.unit.sweeper.cluster_cost > _THREADED_FROM
            list((map_in_threads if is_large else map)(simulate, missing))
        return [self._knots[t, accurate] for t in spots]

    def _fit(self, low: float, high: float, accurate: bool) -> _Cell | None:
        """The cell, unless a knot is stuck or the quartic's fit or slopes betray it."""
        width = high - low
        found = self._knots_at((low + width * _SPOTS).tolist(), accurate)
        if None in found:
            return None
        means, variances, errors = np.array(found).T
        quartic, noise = polynomial.polyfit(_SPOTS, means, 4), float(np.sqrt(np.mean(errors**2)))
        slopes = -polynomial.polyval(_SPOTS, polynomial.polyder(quartic)) / width
        floor, leeway = 10 * _NEGLIGIBLE / width, 0.35 if accurate else 1.5
        allowed = leeway * variances + (np.array([60, 25, 15, 25, 60]) * noise + floor) / width
        fits = abs(np.diff(means, 4)[0]) <= 25 * noise + 0.5 * math.sqrt(variances.min()) + floor
        # The fourth difference is blind to a sharp transition in the middle of the cell.
        hides_peak = variances[1:-1].max() > 1.3 * variances[[0, -1]].max()
        fits &= not (accurate and hides_peak and width**2 * variances.max() > 36)
        if fits and (abs(slopes - variances) <= allowed).all():
            return _Cell(low, high, quartic[::-1].tolist(), noise * width / 2)
        return None

    def _stuck_around(self, t: float) -> StuckError:
        stuck = [spot for (spot, _), knot in self._knots.items() if not knot]
        met = [spot for spot, _ in self._knots if spot not in stuck]
        nearest = min(stuck, key=lambda spot: abs(spot - t), default=t)
        return StuckError(
            max((spot for spot in met if spot < min(t, nearest)), default=0.0),
            min((spot for spot in met if spot > max(t, nearest)), default=np.inf),
        )

    def _cell(self, t: float) -> _Cell:
        """The cell with low <= t < high. Cells start as octaves, and cheap pilots halve them."""
        for cell in self._leaves:
            if cell.low <= t < cell.high:
                return cell
        low, high = 0.0, self._first
        while t >= high:
            low, high = high, 2 * high
        for depth in count():
            if (low, high) not in self._cells:
                promising = depth == _MAX_HALVINGS or self._fit(low, high, False)
                self._cells[low, high] = self._fit(low, high, True) if promising else None
            if found := self._cells[low, high]:
                self._leaves.append(found)
                return found
            spots = (low + (high - low) * _SPOTS).tolist()
            quarter = min(int(4 * (t - low) / (high - low)), 3)
            around = self._knots_at(spots[quarter : quarter + 2], False)
            if depth == _MAX_HALVINGS or not any(around):
                break
            low, high = (low, spots[2]) if t < spots[2] else (spots[2], high)
        raise self._stuck_around(t)

    def _cells_between(self, low: float, high: float) -> Iterator[_Cell]:
        while True:
            yield (cell := self._cell(low))
            if high <= (low := cell.high):
                return

    def moments(self, t: float) -> tuple[float, float]:
        """The mean and the variance of the discord."""
        _, mean, variance = self._cell(t).at(t)
        return mean, max(variance, 0.0)

    def change(self, start: float, stop: float) -> float:
        """log Z(stop) - log Z(start)."""
        (low, high), drop = sorted((start, stop)), 0.0
        for cell in self._cells_between(low, high):
            drop += cell.at(min(high, cell.high))[0] - cell.at(max(low, cell.low))[0]
        return drop if stop < start else -drop

    def log_z(self, t: float) -> tuple[float, float]:
        """log Z and its Monte Carlo error, from t = 0 or else from where the labels freeze."""
        potentials, sweeper = self.unit.per_node(), self.unit.sweeper
        self._cell(t)
        try:
            anchor, value = 0.0, logsumexp(potentials, axis=0).sum()
            for (spot, _), knot in self._knots.items():
                if spot < t and not knot:
                    raise self._stuck_around(spot)
            change = self.change(anchor, t)
        except StuckError as stuck:
            if not sweeper.is_attracting or (potentials != potentials[:, :1]).any():
                raise StuckError(stuck.low, max(stuck.high, t)) from None
            anchor = self._cell(t).high
            while self._cell(anchor).mean[-1] > 0:
                anchor *= 2
            sizes = np.array([sweeper.n_nodes])
            if not self.unit.pull:
                sizes = np.bincount(csgraph.connected_components(sweeper.matrix)[1])
            value, change = (
                logsumexp(potentials[:, :1] * sizes, axis=0).sum(),
                self.change(anchor, t),
            )
        errors = [cell.error for cell in self._cells_between(*sorted((anchor, t)))]
        return float(value + change), math.hypot(*errors)
