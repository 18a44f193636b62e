"""Differences of the prior's log Z, tabulated only where a posterior is.

Knots lie a few sds of the posterior apart, with a cubic between them. Their errors then average
out, so a rough table can find the posterior, and the effort can follow its mass.

Across a first-order transition, chains from order and from disorder stay apart. There each phase is
integrated from its own exact end, and the two partition functions are added.
"""

import bisect
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit

from pymc_hidden_ising._base.progress import progress
from pymc_hidden_ising.solvers.knots import PILOT, TITLE, Cell, Knot, Knots
from pymc_hidden_ising.solvers.uniformity import changes_phase_at_once

#: The accuracy that is wanted at some knots.
Accuracies: TypeAlias = dict[float, float]

_WIDEST, _NARROWEST = 3.5, 0.3  # cells, in sds of the posterior of observed labels
_MAX_HALVINGS = 40
_SHIFT, _SHIFT_IF_VAGUE = 0.04, 0.07  # the standard error of a posterior's mean, in its sds
_FINEST = 0.003
_NEGLIGIBLE, _BEHIND = 0.3, 10.0  # nats: of a cell's misfit, and of a phase that has no weight
_PHASES_BUDGET = 3e11  # nanoseconds
_DISORDERED, _ORDERED = 0, -1


class _Leaf(NamedTuple):
    low: float
    high: float
    cell: Cell | None


def _cubic(low: float, high: float, left: Knot, right: Knot) -> Cell | None:
    """With the knots' means and slopes, unless those contradict each other."""
    width, drop = high - low, left.mean - right.mean
    start, end = width * left.variance, width * right.variance
    noise, sd = math.hypot(left.error, right.error), math.sqrt(max(left.variance, right.variance))
    allowed = (
        (start + end) / 8 + noise * (5 + 4 * width * sd) + min(_NEGLIGIBLE / width, 1 + 2 * sd)
    )
    if abs(drop - (start + end) / 2) > allowed or drop * width > 2 * _WIDEST**2:
        return None
    cubic = [2 * drop - start - end, 2 * start + end - 3 * drop, -start, left.mean]
    return Cell(low, high, cubic, noise * width / 2)


class _Branch:
    """Cells of the equilibrium, or of one phase for as long as it lasts."""

    def __init__(self, table: "LocalTable", phase: int | None) -> None:
        self._table, self._phase = table, phase
        self._leaves: list[_Leaf] = []

    def _ends(self, low: float, high: float, is_pilot: bool) -> list[list[Knot]]:
        table = self._table
        accuracies = [PILOT if is_pilot else table.accuracy(t) for t in (low, high)]
        return table.knots.at_all([low, high], accuracies, is_pilot or self._phase is not None)

    def _halve_to(self, t: float, advance: Callable) -> _Leaf:
        low, high = self._table.knots.octave(t)
        for depth in range(_MAX_HALVINGS):
            advance(0.2 * 0.8**depth)
            left, right = self._ends(low, high, is_pilot=True)
            phase, width = self._phase or 0, high - low
            sds = width * math.sqrt(max(left[phase].variance, right[phase].variance))
            drop = width * (left[phase].mean - right[phase].mean)
            if sds <= _WIDEST and (drop <= 4 * _WIDEST**2 or sds < _NARROWEST):
                if self._phase is None and len(left) == len(right) == 2:
                    break
                if all(ends := self._ends(low, high, is_pilot=False)):
                    if cell := _cubic(low, high, ends[0][phase], ends[1][phase]):
                        return _Leaf(low, high, cell)
                    sds = max(sds, width * math.sqrt(max(own[phase].variance for own in ends)))
                if (sds < _NARROWEST and drop < 4 * _WIDEST**2) or (not all(ends) and sds < 1):
                    break
            low, high = (low, low + width / 2) if t < low + width / 2 else (low + width / 2, high)
        return _Leaf(low, high, None)

    def leaf(self, t: float) -> _Leaf:
        """The one with low <= t < high."""
        index = bisect.bisect(self._leaves, t, key=lambda leaf: leaf.low)
        if index and t < self._leaves[index - 1].high:
            return self._leaves[index - 1]
        with progress(TITLE, 1) as advance:
            self._leaves.insert(index, leaf := self._halve_to(t, advance))
        return leaf

    def leaves(self, start: float, stop: float) -> Iterator[_Leaf]:
        """In order, from the one that holds `start` to the one that holds `stop`."""
        while True:
            yield (leaf := self.leaf(start))
            if leaf.low <= stop < leaf.high:
                return
            start = leaf.high if stop > start else math.nextafter(leaf.low, 0)


class _Phase(_Branch):
    def __init__(self, table: "LocalTable", phase: int, end: float, log_z: float) -> None:
        super().__init__(table, phase)
        self.end, self._log_z = end, log_z

    def toward(
        self, t: float, advance: Callable = lambda _: None
    ) -> tuple[float, float, float, float]:
        """How near to t the phase lasts; and there its log Z and its discord's two moments."""
        reached, log_z, moments = self.end, self._log_z, (0.0, 0.0)
        for low, high, cell in self.leaves(self.end, t):
            if cell is None:
                break
            integral, *found = cell.at(further := min(max(t, low), high))
            log_z -= integral - cell.at(reached)[0]
            advance(abs((further - reached) / (t - self.end or 1)))
            reached, moments = further, (found[0], found[1])
        return reached, log_z, *moments


class LocalTable:
    """One fixed function for given accuracies. All other knots have the `usual` one."""

    def __init__(self, knots: Knots, accuracies: Accuracies, usual: float | None = None) -> None:
        self.knots, self._accuracies = knots, dict(sorted(accuracies.items()))
        rough = float(np.clip(math.sqrt(knots.unit.sweeper.cluster_cost / 4e6), 0.05, 0.3))
        self._usual, self._whole = usual or rough, _Branch(self, None)

    def accuracy(self, t: float) -> float:
        if not self._accuracies:
            return self._usual
        spots, wanted = list(self._accuracies), list(self._accuracies.values())
        return min(float(np.interp(t, spots, wanted, self._usual, self._usual)), self._usual)

    @cached_property
    def _phases(self) -> list[_Phase]:
        """Nothing, unless the two are all that a transition involves and can be made accurate."""
        knots, frozen = self.knots, self.knots.frozen_log_z
        if frozen is None or not changes_phase_at_once(knots.unit):
            return []
        cost = sum(accuracy**-2 for accuracy in self._accuracies.values())
        if cost * knots.unit.sweeper.cluster_cost > _PHASES_BUDGET:
            return []
        ends = (knots.octave(0.0)[1] * 2**i for i in range(_MAX_HALVINGS))
        found = ((end, knots.at(end, self._usual)) for end in ends)
        if not (end := next((end for end, own in found if own and not own[0].mean), None)):
            return []
        return [
            _Phase(self, _DISORDERED, 0.0, knots.loose_log_z),
            _Phase(self, _ORDERED, end, frozen),
        ]

    def _of_phases(self, t: float) -> tuple[float, float, float, float]:
        """log Z, the discord's two moments, and the disordered phase's share."""
        if not self._phases:
            raise self.knots.stuck_around(t)
        with progress(TITLE, 2) as advance:
            found = np.array([phase.toward(t, advance) for phase in self._phases])
            for own, other in zip(found, self._phases[::-1], strict=True):
                if own[0] != t:  # it must have lost all weight before it gave way
                    reached, log_z, *_ = other.toward(own[0])
                    if reached != own[0] or log_z < own[1] + _BEHIND:
                        raise self.knots.stuck_around(t)
                    own[1] = -np.inf
        _, log_zs, means, variances = found.T
        shares = expit(log_zs - log_zs[::-1])
        spread = shares @ variances + shares.prod() * (means[0] - means[1]) ** 2
        return np.logaddexp(*log_zs), shares @ means, spread, shares[0]

    def moments(self, t: float) -> tuple[float, float]:
        """The mean and the variance of the discord."""
        cell = self._whole.leaf(t).cell
        mean, variance = (cell.at(t) if cell else self._of_phases(t))[1:3]
        return mean, max(variance, 0.0)

    def change(self, start: float, stop: float) -> float:
        """log Z(stop) - log Z(start)."""
        total = 0.0
        for low, high, cell in self._whole.leaves(start, stop):
            first, last = min(max(start, low), high), min(max(stop, low), high)
            if cell:
                total -= cell.at(last)[0] - cell.at(first)[0]
            else:
                total += self._of_phases(last)[0] - self._of_phases(first)[0]
        return total

    def refined_for(self, draws: np.ndarray, n_uses: float = 1) -> Accuracies:
        """The cheapest accuracies that keep the mean of a posterior with these draws in place.

        It has `n_uses` such tables as terms. A knot's error moves that mean by the covariance of t
        with what the error does to log Z.
        """
        scores, pulls = (draws - draws.mean()) / max(draws.std(), 1e-300), dict[float, float]()

        def add(cell: Cell, effects: np.ndarray) -> None:
            for t in (cell.low, cell.high):
                pull = n_uses * abs(scores @ effects) / len(draws) / 2
                pulls[t] = pulls.get(t, 0.0) + pull * math.sqrt(max(cell.at(t)[2], 0))

        leaves = list(self._whole.leaves(draws.min(), draws.max()))
        for low, high, cell in leaves:
            if cell:
                add(cell, draws.clip(low, high))
        if stuck := [leaf for leaf in leaves if leaf.cell is None]:
            inside = draws.clip(stuck[0].low, stuck[-1].high)
            grid = np.unique(np.quantile(inside, np.linspace(0, 1, 41)))
            shares = np.interp(inside, grid, [self._of_phases(t)[3] for t in grid])
            for phase, own, t in zip(
                self._phases, (shares, 1 - shares), grid[[-1, 0]], strict=True
            ):
                for low, high, cell in phase.leaves(phase.end, phase.toward(t)[0]):
                    if cell:
                        add(cell, own * abs(inside.clip(low, high) - np.clip(phase.end, low, high)))
        total = sum(pulls.values())
        shift = _SHIFT if stuck else float(np.interp(total, [2, 4], [_SHIFT, _SHIFT_IF_VAGUE]))
        wanted = {t: shift / math.sqrt(pull * total + 1e-300) for t, pull in pulls.items()}
        return self._accuracies | {
            t: min(max(a, _FINEST), self.accuracy(t)) for t, a in wanted.items()
        }

    def simulate(self) -> None:
        """All the knots that have an accuracy of their own, at one go."""
        has_phases = any(not self.knots.at(t, PILOT) for t in self._accuracies)
        if not has_phases or self._phases:
            self.knots.at_all(list(self._accuracies), list(self._accuracies.values()), has_phases)
