"""The part of the prior's log Z that no solver gives: none, a table, or the exchange of labels."""

import contextlib
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pymc_hidden_ising.fitting import prior_fit
from pymc_hidden_ising.planning.label_kernel import cluster_interval
from pymc_hidden_ising.samplers.annealing import annealed_ratio
from pymc_hidden_ising.samplers.equilibrium import meeting_time, opposite_starts
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.solvers.knots import StuckError
from pymc_hidden_ising.solvers.local_table import Accuracies, LocalTable
from pymc_hidden_ising.steps.assurance import Unassured
from pymc_hidden_ising.steps.moves import Generator, Info, Tuning
from pymc_hidden_ising.structure.state import State

HOPELESS = -15.0  # a log-ratio at which it does not matter whether the chains met
_REFINED_AT, _FIRST_LEEWAY = 300, 2.0  # an iteration, and by how much the table may still err then
_FEWEST_DRAWS, _EVERYWHERE = 100, 0.035  # of tuning; and with fewer, every knot's accuracy
_CALM_CHECKS = 1 / 8  # the share of auxiliary draws that are checked, if all have met with ease
_CALM_AFTER, _REMEMBERED = 30, 50  # meetings


class Normaliser:
    """Its values are measured from an anchor that all chains share. This one is 0 everywhere."""

    def start(self, state: State, tuning: Tuning, rng: Generator) -> None:
        pass

    def adapt(self, state: State, info: Info, tuning: Tuning, rng: Generator) -> None:
        pass

    def end_tuning(self, state: State, tuning: Tuning) -> None:
        pass

    def log_z(self, state: State, tuning: Tuning) -> float:
        """At the start of a chain."""
        return 0.0

    def corrected(
        self, log_ratio: float, old: State, new: State, tuning: Tuning, rng: Generator, levels: int
    ) -> tuple[float, float]:
        """A move's log-ratio with the change of log Z taken off, and log Z at the new state."""
        return log_ratio, 0.0


@dataclass
class _Refinement:
    accuracies: dict[int, Accuracies] = field(default_factory=dict)  # by row
    usual: float | None = None
    is_patient: bool = False  # since a part of the table was not assured
    strengths: list[list[float]] = field(default_factory=list)  # of each row, in each iteration


class Table(Normaliser):
    """A chain tunes on a rough table, and has it refined where its draws lie."""

    def __init__(self, anchor: State) -> None:
        self._anchors = {row: anchor.rows[row].strengths[0] for row in anchor.model.simulated}
        self._last: tuple[Any, dict[int, LocalTable]] = None, {}

    def tables(self, state: State, tuning: Tuning) -> dict[int, LocalTable]:
        own = tuning.normaliser
        if self._last[0] is not own.accuracies:
            graphs = {row: state.model.owners[row].graph for row in self._anchors}
            knots = {row: g.knots([1.0], state.rows[row].prior) for row, g in graphs.items()}
            knots = {row: k.patient if own.is_patient else k for row, k in knots.items()}
            tables = {
                row: LocalTable(knots[row], own.accuracies.get(row, {}), own.usual) for row in knots
            }
            for table in tables.values():
                table.simulate()
            self._last = own.accuracies, tables
        return self._last[1]

    def start(self, state: State, tuning: Tuning, rng: Generator) -> None:
        tuning.normaliser = _Refinement()

    def adapt(self, state: State, info: Info, tuning: Tuning, rng: Generator) -> None:
        own = tuning.normaliser
        own.strengths.append([state.rows[row].strengths[0] for row in self._anchors])
        if info["failure"] and not own.is_patient:
            own.accuracies, own.is_patient = {}, True
        if tuning.iteration == _REFINED_AT:
            self._refine(state, tuning, _FIRST_LEEWAY)

    def end_tuning(self, state: State, tuning: Tuning) -> None:
        if tuning.iteration < _FEWEST_DRAWS:  # nothing says where the posterior is
            own = tuning.normaliser
            own.accuracies, own.usual = {}, _EVERYWHERE / len(self._anchors) ** 0.5
        else:
            self._refine(state, tuning, 1.0)

    def _refine(self, state: State, tuning: Tuning, leeway: float) -> None:
        own, tables = tuning.normaliser, self.tables(state, tuning)
        columns = np.transpose(own.strengths[tuning.iteration // 3 :])
        try:
            own.accuracies = {
                row: table.refined_for(draws, len(tables) / leeway)
                for (row, table), draws in zip(tables.items(), columns, strict=True)
            }
            for table, draws in zip(self.tables(state, tuning).values(), columns, strict=True):
                table.change(draws.min(), draws.max())
        except StuckError:
            if own.is_patient:
                own.accuracies, own.usual = {}, _EVERYWHERE
            else:
                own.accuracies, own.is_patient = {}, True
                self._refine(state, tuning, leeway)

    def at(self, strengths: dict[int, float], tables: dict[int, LocalTable]) -> float:
        with contextlib.suppress(StuckError):
            return sum(tables[row].change(t, strengths[row]) for row, t in self._anchors.items())
        return np.nan  # a transition lies between the chain and the anchor

    def log_z(self, state: State, tuning: Tuning) -> float:
        strengths = {row: state.rows[row].strengths[0] for row in self._anchors}
        return self.at(strengths, self.tables(state, tuning))

    def corrected(
        self, log_ratio: float, old: State, new: State, tuning: Tuning, rng: Generator, levels: int
    ) -> tuple[float, float]:
        for row, table in self.tables(old, tuning).items():
            try:
                log_ratio -= table.change(old.rows[row].strengths[0], new.rows[row].strengths[0])
            except StuckError as stuck:
                raise Unassured(row, [stuck.low], [stuck.high]) from None
        return log_ratio, self.log_z(new, tuning)


@dataclass
class _Auxiliary:
    intervals: list[int]  # between cluster sweeps of each row's prior
    n_sweeps: int = 10
    checked: float = 1.0  # the share of draws
    #: Each row's largest `_hardness` at which chains met in tuning. Past it, all draws are checked.
    hardest: dict[int, np.ndarray] = field(default_factory=dict)
    meeting_times: list[float] = field(default_factory=list)


class Exchange(Normaliser):
    """log Z cancels against auxiliary labels (Murray, Ghahramani and MacKay, 2006).

    They are drawn from the prior at the proposal, and annealed back. The run's weight estimates the
    ratio of the two Zs, and using that estimate leaves a move exact, provided that the labels are a
    draw from the prior. That is checked by chains from opposite starts.
    """

    def __init__(self, anchor: State) -> None:
        count = int(np.clip(5e8 / anchor.model.sweep_cost, 40, 400))
        self._means = prior_fit.simulated(anchor, count, np.random.default_rng(0)).mean(axis=0)
        self._anchor = prior_fit.natural(anchor)

    def start(self, state: State, tuning: Tuning, rng: Generator) -> None:
        tuning.normaliser = _Auxiliary(self._intervals(state, rng))

    def _intervals(self, state: State, rng: Generator) -> list[int]:
        found = [
            cluster_interval(state.prior(r), state.labels[r], rng) for r in state.model.simulated
        ]
        return np.clip(found, 2, 8).tolist()

    def adapt(self, state: State, info: Info, tuning: Tuning, rng: Generator) -> None:
        own = tuning.normaliser
        if tuning.iteration in (50, 200):
            own.intervals = self._intervals(state, rng)
        if tuning.iteration > _CALM_AFTER and tuning.iteration % 8:
            return
        for row in state.model.simulated:
            prior = state.prior(row)
            time = meeting_time(
                prior, [state.labels[row].copy(), *opposite_starts(prior, rng)], rng
            )
            own.meeting_times = [*own.meeting_times[1 - _REMEMBERED :], time or math.inf]
            own.hardest[row] = np.maximum(own.hardest.get(row, 0), _hardness(prior) * bool(time))
        met = [time for time in own.meeting_times if time < math.inf]
        # A meeting takes several times as long as forgetting the start does.
        own.n_sweeps = max(6, round(0.8 * np.quantile(met or [0], 0.75)))
        is_calm = len(met) >= _CALM_AFTER and max(own.meeting_times) <= 4 * own.n_sweeps
        own.checked = _CALM_CHECKS if is_calm else 1.0

    def _estimate(self, state: State, labels: list[np.ndarray]) -> float:
        """By the trapezoid rule from the anchor, given a draw from each row's prior."""
        means = (self._means + prior_fit.statistics(state, labels)) / 2
        return float((prior_fit.natural(state) - self._anchor) @ means)

    def log_z(self, state: State, tuning: Tuning) -> float:
        return self._estimate(state, [state.labels[row] for row in state.model.simulated])

    def draw(self, state: State, row: int, own: _Auxiliary, rng: Generator) -> list[np.ndarray]:
        """A draw from a row's prior in a list; or, if a check fails, each of the stuck chains."""
        prior, chains, time = state.prior(row), [state.labels[row].copy()], 0
        if rng.random() < own.checked or (_hardness(prior) > own.hardest.get(row, 0)).any():
            chains += opposite_starts(prior, rng)
            if not (time := meeting_time(prior, chains, rng) or 0):
                return chains
        for _ in range(max(own.n_sweeps - time, own.n_sweeps // 3)):
            prior.sweep(chains[0], rng)
        return chains[:1]

    def corrected(
        self, log_ratio: float, old: State, new: State, tuning: Tuning, rng: Generator, levels: int
    ) -> tuple[float, float]:
        draws, stuck = [], None
        for row, interval in zip(new.model.simulated, tuning.normaliser.intervals, strict=True):
            chains = self.draw(new, row, tuning.normaliser, rng)
            draws.append(chains[0].copy())
            laws = new.prior(row), old.prior(row)
            log_ratio += max(
                annealed_ratio(z, *laws, levels, interval, rng.random() < 0.5, rng) for z in chains
            )
            stuck = row if chains[1:] else stuck
        if stuck is not None and log_ratio > HOPELESS:
            raise Unassured(stuck, *[new.rows[stuck].strengths] * 2)
        return log_ratio if stuck is None else -np.inf, self._estimate(new, draws)


def _hardness(prior: Target) -> np.ndarray:
    """What can make a prior glassy: its strengths, and how much its field varies by node."""
    potentials = np.nan_to_num(prior.potentials, neginf=0)
    return np.append(prior.strengths, (potentials - potentials.mean(axis=0)).std(axis=1).max())
