"""The exchange move, in which the prior's log Z cancels (Murray, Ghahramani and MacKay, 2006).

Propose new values for the variables behind the betas and the field. Anneal the hidden labels to
them. Draw auxiliary labels from the prior there, and anneal those back. The two runs' weights
estimate the ratio of the posteriors, and using that estimate leaves the move exact, provided that
the auxiliary labels are a draw from the prior. That is checked by chains from opposite starts.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from pymc_hidden_ising.samplers.annealing import anneal
from pymc_hidden_ising.samplers.equilibrium import meeting_time, opposite_starts
from pymc_hidden_ising.samplers.pacing import cluster_interval
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.steps.curvature import covariance_root
from pymc_hidden_ising.steps.prior_parameters import Failure, PriorParameters, natural, statistics

Generator = np.random.Generator

_TAILS = 8.0  # degrees of freedom of the Student t that proposals revert to
_NOISE = 0.5  # the variance of the log-ratio that the number of levels aims at
_ACCEPTANCE = 0.25  # below it, proposals stay closer to the present values
_CHECK_EVERY, _VIGILANCE = 8, 30  # after a slow meeting, that many moves in a row are checked
_HOPELESS = -15.0  # a log-ratio at which it does not matter whether the chains met
_LEVELS_BUDGET = 1e8  # nanoseconds for one annealing run


@dataclass
class Tuning:
    centre: np.ndarray
    laplace: np.ndarray  # a covariance that does not depend on the draws
    root: np.ndarray  # of the covariance in use
    levels: float
    intervals: list[int]  # between cluster sweeps of each row's prior
    reach: float = 1.0  # 1 for proposals that forget the present values
    aux_sweeps: int = 10
    meeting_times: list[int] = field(default_factory=list)
    draws: list[np.ndarray] = field(default_factory=list)
    count: int = 0
    vigilant_until: int = _VIGILANCE
    log_z: float = 0.0


class Exchange:
    tuning: Tuning

    def __init__(self, parameters: PriorParameters) -> None:
        self._parameters, self._joint = parameters, parameters.joint
        self._max_levels = float(np.clip(_LEVELS_BUDGET / parameters.sweep_cost, 10, 400))

    def anchor(self, rng: Generator) -> None:
        """Measure log Z from the present values, by the prior's mean statistics there."""
        parameters, chains = self._parameters, self._parameters.copies()
        count = int(np.clip(5e8 / parameters.sweep_cost, 40, 400))
        for _ in range(count // 2):
            parameters.simulate(chains, rng)
        self._anchor_means = sum(parameters.simulate(chains, rng) for _ in range(count)) / count
        self._anchor = np.concatenate([natural(row) for row in parameters.rows()])

    def _estimate_log_z(self, chains: list[np.ndarray]) -> float:
        """By the trapezoid rule from the anchor, given a draw from each row's prior."""
        members, rows = self._parameters.members, self._parameters.rows()
        found = [statistics(m[0], row, z) for m, row, z in zip(members, rows, chains, strict=True)]
        change = np.concatenate([natural(row) for row in rows]) - self._anchor
        return float(change @ (self._anchor_means + np.concatenate(found))) / 2

    def log_z(self) -> float:
        return self.tuning.log_z

    def _priors(self) -> list[Target]:
        members = zip(self._parameters.members, self._parameters.rows(), strict=True)
        return [row.prior_target(labels.graph) for (labels, _), row in members]

    def _intervals(self, rng: Generator) -> list[int]:
        pairs = zip(self._priors(), self._parameters.copies(), strict=True)
        return [int(np.clip(cluster_interval(prior, states, rng), 2, 8)) for prior, states in pairs]

    def start(self, rng: Generator) -> None:
        parameters = self._parameters
        laplace, levels = parameters.covariance(rng), min(6.0 * parameters.size, self._max_levels)
        self.tuning = Tuning(
            parameters.values, laplace, _root(laplace), levels, self._intervals(rng)
        )
        self.tuning.log_z = self._estimate_log_z(parameters.copies())

    def _adapt(self, rng: Generator) -> None:
        """Blend the draws' moments with the Laplace approximation, by what each is worth."""
        tuning, size = self.tuning, self._parameters.size
        if tuning.count in (50, 200):
            tuning.laplace, tuning.intervals = (
                self._parameters.covariance(rng),
                self._intervals(rng),
            )
        draws = np.array(tuning.draws[len(tuning.draws) // 3 :])
        worth = 0.5 * tuning.reach**2 * np.count_nonzero(np.diff(draws[:, 0]))
        share = worth / (worth + 4 * size + 5)
        tuning.centre = draws.mean(axis=0)
        tuning.root = _root(share * np.atleast_2d(np.cov(draws.T)) + (1 - share) * tuning.laplace)

    def _propose(self, rng: Generator) -> tuple[np.ndarray, float]:
        """A Crank-Nicolson step that leaves a Student t unchanged, and its Hastings term."""
        tuning, size = self.tuning, self._parameters.size
        here = np.linalg.solve(tuning.root, self._parameters.values - tuning.centre)
        spread = math.sqrt((_TAILS + here @ here) / rng.chisquare(_TAILS + size))
        there = math.sqrt(1 - tuning.reach**2) * here + tuning.reach * spread * rng.normal(
            size=size
        )
        hastings = (_TAILS + size) / 2 * math.log((_TAILS + there @ there) / (_TAILS + here @ here))
        return tuning.centre + tuning.root @ there, hastings

    def _draw_prior(self, prior: Target, states: np.ndarray, check: bool, rng: Generator) -> list:
        """A draw in a list; or, if a check fails, where each of the stuck chains is."""
        tuning, chains, done = self.tuning, [states], 0
        if check:
            chains += opposite_starts(prior, rng)
            if (time := meeting_time(prior, chains, rng)) is None or time > 4 * tuning.aux_sweeps:
                tuning.vigilant_until = tuning.count + _VIGILANCE
            if time is None:
                return chains
            tuning.meeting_times, done = [*tuning.meeting_times[-49:], time], time
        for _ in range(max(tuning.aux_sweeps - done, tuning.aux_sweeps // 3)):
            prior.sweep(states, rng)
        return [states]

    def _log_ratio(self, values: np.ndarray, check: bool, rng: Generator) -> tuple:
        """Move the chain there. Returns the estimate, log Z there, and any failure."""
        joint, members, levels = self._joint, self._parameters.members, round(self.tuning.levels)
        log_ratio, reverse, failure = (
            -joint.density() - joint.prior_weight(),
            rng.random() < 0.5,
            None,
        )
        starts, old_priors = [labels.targets[i] for labels, i in members], self._priors()
        point = self._parameters.point_at(values)
        if not (joint.density(point) > -np.inf and joint.move_to(point)):
            return -np.inf, np.nan, None
        for (labels, i), start in zip(members, starts, strict=True):
            if labels.is_swept and not (labels.remainder or joint.is_interacting):
                interval = labels.updater.interval
                log_ratio -= anneal(
                    labels.states[i], start, labels.targets[i], levels, interval, reverse, rng
                )
                labels.touch()
        log_ratio += joint.density() + joint.prior_weight()
        draws = []
        for (labels, i), old, new, interval in zip(
            members, old_priors, self._priors(), self.tuning.intervals, strict=True
        ):
            chains = self._draw_prior(new, labels.states[i].copy(), check, rng)
            draws.append(chains[0].copy())
            weights = []
            for states in chains:
                first = new.log_weight(states)
                heat = anneal(states, new, old, levels, interval, reverse, rng)
                weights.append(old.log_weight(states) - first - heat)
            log_ratio += max(weights)
            if len(chains) > 1:
                failure = Failure(labels, labels.rows[i], new.strengths, new.strengths)
        return np.nan_to_num(log_ratio, nan=-np.inf), self._estimate_log_z(draws), failure

    def _tune_levels(self, values: np.ndarray, rng: Generator) -> None:
        """Two estimates of one ratio show its noise, which falls as one over the levels."""
        tuning, before, ratios = self.tuning, self._joint.snapshot(), []
        for _ in range(2):
            ratios.append(self._log_ratio(values, False, rng)[0])
            self._joint.restore(before)
        if min(ratios) > _HOPELESS:
            excess = (ratios[0] - ratios[1]) ** 2 / 2 / (_NOISE * tuning.reach**2)
            rate = 1 / (4 + tuning.count / 14)
            tuning.levels *= 1 + rate * (min(excess, 6) - 1)
            tuning.levels = float(np.clip(tuning.levels, 2, self._max_levels))

    def __call__(self, rng: Generator, tune: bool) -> tuple[float, Failure | None]:
        """Returns the chance with which the move was accepted, and any failure."""
        tuning, joint = self.tuning, self._joint
        tuning.count += 1
        if tune and tuning.count % 6 == 0:
            self._tune_levels(self._propose(rng)[0], rng)
        (values, hastings), before = self._propose(rng), joint.snapshot()
        check = tuning.count <= tuning.vigilant_until or tuning.count % _CHECK_EVERY == 0
        log_ratio, log_z, failure = self._log_ratio(values, check, rng)
        chance = 0.0 if failure else math.exp(min(log_ratio + hastings, 0))
        if rng.random() < chance:
            tuning.log_z = log_z
        else:
            joint.restore(before)
        if tune:
            tuning.reach = float(
                np.clip(tuning.reach * math.exp(0.1 * (chance - _ACCEPTANCE)), 0.02, 1)
            )
            if tuning.meeting_times:
                tuning.aux_sweeps = max(6, round(0.8 * np.quantile(tuning.meeting_times, 0.75)))
            tuning.draws.append(self._parameters.values)
            if tuning.count % 50 == 0:
                self._adapt(rng)
        return chance, failure if log_ratio + hastings > _HOPELESS else None


def _root(covariance: np.ndarray) -> np.ndarray:
    return np.linalg.inv(covariance_root(covariance)).T
