"""The prior's log Z along a ray of strengths, on a wide graph (Gelman and Meng, 1998).

The mean discord is interpolated by a quartic in cells that are halved until it fits, and integrated
from an end at which log Z is known. A cell is simulated only when it is asked for.
"""

import math
from collections.abc import Callable, Iterator
from itertools import count

import numpy as np
from numpy.polynomial import polynomial

from pymc_hidden_ising._base.progress import progress
from pymc_hidden_ising.solvers.knots import PILOT, TITLE, Cell, Knots, StuckError

_SPOTS = np.linspace(0, 1, 5)  # of a cell's knots
_MAX_HALVINGS, _SCANNED = 7, 16  # and the pilots in an octave
_NEGLIGIBLE = 0.05  # nats across a cell


class PathTable:
    """For a density, which needs log Z itself and one function for all callers."""

    def __init__(self, knots: Knots) -> None:
        self.knots, self._cells = knots, dict[tuple[float, float], Cell | None]()
        self._accuracy = min(max(math.sqrt(knots.unit.sweeper.cluster_cost / 3e9), 0.025), 0.04)

    def _fit(self, low: float, high: float, accurate: bool) -> Cell | None:
        """The cell, unless a knot is stuck or the quartic's fit or slopes betray it."""
        width, accuracy = high - low, self._accuracy if accurate else PILOT
        found = self.knots.at_all((low + width * _SPOTS).tolist(), [accuracy] * len(_SPOTS))
        if not all(found):
            return None
        means, variances, errors = np.array(found)[:, 0].T
        quartic, noise = polynomial.polyfit(_SPOTS, means, 4), float(np.sqrt(np.mean(errors**2)))
        slopes = -polynomial.polyval(_SPOTS, polynomial.polyder(quartic)) / width
        floor, leeway = 10 * _NEGLIGIBLE / width, 0.35 if accurate else 1.5
        allowed = leeway * variances + (np.array([60, 25, 15, 25, 60]) * noise + floor) / width
        fits = abs(np.diff(means, 4)[0]) <= 25 * noise + 0.5 * math.sqrt(variances.min()) + floor
        # The fourth difference is blind to a sharp transition in the middle of the cell.
        hides_peak = variances[1:-1].max() > 1.3 * variances[[0, -1]].max()
        fits &= not (accurate and hides_peak and width**2 * variances.max() > 36)
        if fits and (abs(slopes - variances) <= allowed).all():
            return Cell(low, high, quartic[::-1].tolist(), noise * width / 2)
        return None

    def cell(self, t: float) -> Cell:
        """The one with low <= t < high. Cells start as octaves, and cheap pilots halve them."""
        low, high = self.knots.octave(t)
        for depth in count():
            if (low, high) not in self._cells:
                promising = depth == _MAX_HALVINGS or self._fit(low, high, False)
                self._cells[low, high] = self._fit(low, high, True) if promising else None
            if found := self._cells[low, high]:
                return found
            spots = (low + (high - low) * _SPOTS).tolist()
            quarter = min(int(4 * (t - low) / (high - low)), 3)
            is_met = any(self.knots.at(spot, PILOT) for spot in spots[quarter : quarter + 2])
            if depth == _MAX_HALVINGS or not is_met:
                break
            low, high = (low, spots[2]) if t < spots[2] else (spots[2], high)
        raise self.knots.stuck_around(t)

    def _cells_between(self, low: float, high: float) -> Iterator[Cell]:
        while True:
            yield (cell := self.cell(low))
            if high <= (low := cell.high):
                return

    def _integral(self, low: float, high: float, advance: Callable) -> tuple[float, float]:
        """Of the mean discord, with its Monte Carlo error."""
        total, variance = 0.0, 0.0
        for cell in self._cells_between(low, high):
            first, last = max(low, cell.low), min(high, cell.high)
            total, variance = total + cell.at(last)[0] - cell.at(first)[0], variance + cell.error**2
            advance(last - first)
        return total, math.sqrt(variance)

    def _refuse_if_stuck_below(self, t: float) -> None:
        """Pilots find a transition long before accurate cells would fail at it."""
        low, high = self.knots.octave(0.0)
        while high < t and self.knots.unit.sweeper.n_states > 2:
            low, high = high, 2 * high
            spots = [spot for spot in np.linspace(low, high, _SCANNED + 1).tolist() if spot < t]
            self.knots.at_all(spots, [PILOT] * len(spots))
        if self.knots.is_stuck_below(t):
            raise self.knots.stuck_around(t)

    def log_z(self, t: float) -> tuple[float, float]:
        """log Z and its Monte Carlo error, from t = 0 or else from where the labels freeze."""
        with progress(TITLE, t) as advance:
            anchor = self.cell(t).high
            try:
                self._refuse_if_stuck_below(t)
                integral, error = self._integral(0.0, t, advance)
                return self.knots.loose_log_z - integral, error
            except StuckError as stuck:
                if (frozen := self.knots.frozen_log_z) is None:
                    raise StuckError(stuck.low, max(stuck.high, t)) from None
            while self.cell(anchor).mean[-1] > 0:
                anchor *= 2
            integral, error = self._integral(t, anchor, lambda width: advance(width * t / anchor))
            return frozen + integral, error
