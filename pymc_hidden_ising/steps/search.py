"""A chain's search, at the start of tuning, for the best mode of the labels and the parameters.

Each candidate labelling is relaxed by turns of fitting the parameters and sweeping the labels, and
scored by its log-density. The best few relax for longer, and the winner is then perturbed.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from pymc_hidden_ising.planning.label_search import entropy, is_worth_cutting
from pymc_hidden_ising.samplers.equilibrium import independent_labels, ordered_labels
from pymc_hidden_ising.solvers.best_labelling import Cuts
from pymc_hidden_ising.steps import clustering
from pymc_hidden_ising.steps.curvature import Curvature
from pymc_hidden_ising.steps.joint import Joint, Snapshot
from pymc_hidden_ising.steps.kept_labels import KeptLabels
from pymc_hidden_ising.structure.label_sets import sharing_components

_BUDGET = 1e10  # nanoseconds, as the costs count them
_TIE = 2.0  # nats by which another numbering must win
_SHORT, _LONG = 6, 16  # turns
_SMOOTHING = (2, 0, 1, 2, 4)  # passes over the graph, for one clustering after another


class Candidate(NamedTuple):
    score: float
    snapshot: Snapshot


def _best(*candidates: Candidate) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.score)


class Search:
    """For sets that share components. Their rows lie end to end, and other sets stay as they are.

    `settle` moves the parameters behind a simulated log Z. Scores compare only between its calls.
    """

    def __init__(
        self, joint: Joint, group: list[KeptLabels], settle: Callable, rng: np.random.Generator
    ) -> None:
        self.joint, self.group, self.settle, self.rng = joint, group, settle, rng
        self.n_states = group[0].graph.n_states
        # Fitting a hyperparameter too could run down the neck of its funnel.
        read = {
            v for labels in group for v in (*labels.set.data_parents, *labels.set.prior_parents)
        }
        fitted = [variable for variable in joint.smooth if variable in read]
        self.curvature = Curvature(joint, fitted) if fitted else None
        self.sweepers = [labels.graph.sweeper for labels in group for _ in labels.states]
        self._given = joint.snapshot()
        self._first_potentials = self._potentials()
        self._features: list[np.ndarray] = []

    def _targets(self) -> list:
        return [target for labels in self.group for target in labels.targets]

    def _potentials(self) -> np.ndarray:
        """Relative to each node's best state, and finite."""
        potentials = np.hstack([target.per_node() for target in self._targets()])
        potentials -= potentials.max(axis=0)
        return np.where(
            np.isfinite(potentials),
            potentials,
            potentials.min(where=np.isfinite(potentials), initial=0) - 1e3,
        )

    def _labels(self) -> np.ndarray:
        return np.concatenate([labels.states.ravel() for labels in self.group])

    def _set_labels(self, states: np.ndarray) -> None:
        """Any that the data rule out take their best state instead."""
        parts = np.split(states, np.cumsum([sweeper.n_nodes for sweeper in self.sweepers])[:-1])
        rows = (row for labels in self.group for row in labels.states)
        for row, part, target in zip(rows, parts, self._targets(), strict=True):
            row[:] = part
            if target.node_total(row) == -np.inf:
                potentials = target.per_node()
                ruled_out = np.take_along_axis(potentials, row[None], 0)[0] == -np.inf
                row[ruled_out] = potentials[:, ruled_out].argmax(axis=0)
        for labels in self.group:
            labels.touch()

    def _climb(self, n_steps: int) -> None:
        if self.curvature:
            self.curvature.climb(n_steps)

    def _density(self) -> float:
        value = self.joint.density() + self.joint.prior_weight()
        return value if np.isfinite(value) else -np.inf

    def _relax(self, turns: int, first_scale: float = 1.0) -> Candidate:
        scores = []
        for turn, scale in enumerate(
            np.minimum(np.linspace(first_scale, 2 - first_scale, turns), 1)
        ):
            self._climb(2 if turn else 25)
            for labels, _ in itertools.product(self.group, range(2)):
                labels.sweep(self.joint.point, self.rng, scale)
            if turn >= turns - max(2, turns // 4):
                rows = (row for labels in self.group for row in labels.states)
                scores.append(self._density() + sum(map(entropy, self._targets(), rows)))
        return Candidate(float(np.mean(scores)), self.joint.snapshot())

    def _try(
        self, start: Snapshot, states: np.ndarray | None, turns: int, scale: float = 1.0
    ) -> Candidate:
        self.joint.restore(start)
        if states is not None:
            self._set_labels(states)
        return self._relax(turns, scale)

    def _data(self) -> np.ndarray | None:
        data = [labels.data for labels in self.group]
        if all(d and d.is_observed and d.own_shape == data[0].own_shape for d in data):  # type: ignore[union-attr]
            return np.concatenate([d.values for d in data if d])
        return None

    def _smoothed_data(self, passes: int) -> np.ndarray:
        while len(self._features) <= passes:
            self._features.append(clustering.smoothed(self._features[-1], self.sweepers))
        return self._features[passes]

    def _numbered(self, states: np.ndarray, by_rank: bool = False) -> np.ndarray:
        """Give each class the state whose initial values suit it. Ties go by the data's order."""
        count = self.n_states
        suits = clustering.class_means(self._first_potentials, states, count) * (not by_rank)
        ranks = clustering.ranks(self._features[0], states, count)
        suits += 1e-9 * (1 + abs(suits).max()) * np.outer(ranks, range(count))
        return linear_sum_assignment(suits, maximize=True)[1].astype(np.int8)[states]

    def _scores_as_features(self) -> np.ndarray:
        """What components that were fitted to random labels say about each node.

        Unlike the raw data, that allows for offsets and covariates, and needs no Hidden variable.
        """
        self._set_labels(self.rng.integers(self.n_states, size=len(self._labels())))
        self._climb(25)
        potentials = self._potentials()
        return clustering.prepared_features((potentials - potentials.mean(axis=0)).T, self.rng)

    def _clustering(self, number: int) -> np.ndarray:
        passes = _SMOOTHING[number % len(_SMOOTHING)]
        features = self._smoothed_data(passes)
        is_raw_enough = all(
            labels.data and labels.data.is_alike_at_all_nodes for labels in self.group
        )
        if number % 2 and not is_raw_enough:
            features = self._scores_as_features()
            for _ in range(passes):
                features = clustering.smoothed(features, self.sweepers)
        elif number % 3 == 1 and features.shape[1] > 1:  # features may be in different units
            features = features / np.maximum(self._features[0].std(axis=0), 1e-300)
        return self._numbered(
            clustering.clusters(features, self.n_states, self.rng), number % 4 == 3
        )

    def first_guess(self) -> None:
        """One clustering, with all the parameters fitted to it."""
        self._set_labels(np.concatenate([independent_labels(t, self.rng) for t in self._targets()]))
        if (data := self._data()) is not None:
            self._features = [clustering.prepared_features(data, self.rng)]
        else:
            if self.curvature:
                self.curvature.fit(self.rng)
            self._features = [self._scores_as_features()]
        if self.curvature:
            self._set_labels(self._clustering(0))
            self.curvature.fit(self.rng)
        self._relax(3)
        self.settle()
        self._relax(3)
        for labels in self.group:
            labels.updater.tune(labels.states[0], labels.targets[0], self.rng)
            labels.updater.interval = min(labels.updater.interval, 4)
            labels.touch()

    def _n_candidates(self) -> int:
        gradient = sum(
            labels.table.size if labels.table else labels.states.size for labels in self.group
        )
        sweeps = sum(len(labels.states) * labels.updater.cost for labels in self.group)
        potentials = (
            sum(target.potentials.size for target in self._targets()) * self._features[0].shape[1]
        )
        turn = 1e6 + 2 * sweeps + 30 * gradient + 2 * potentials
        wanted = self.n_states**2 if self._features[0].shape[1] > 1 else 2 * self.n_states
        return int(np.clip(_BUDGET / (turn * 4 * _SHORT), 2, wanted)) if self.curvature else 0

    def _from_initial_values(self, start: Snapshot) -> Iterator[Candidate]:
        """The user's parameters, and labels too if they are variables of the model."""
        self.joint.restore(start)
        kept = {v.name: start.point[v.name] for v in self.joint.prior_variables}
        if not self.joint.move_to(self._given.point | kept):
            return
        given = self.joint.snapshot()._replace(states=self._given.states)
        drawn = np.concatenate([independent_labels(target, self.rng) for target in self._targets()])
        yield self._try(given, drawn, 2 * _SHORT, 0.2)
        if any(labels.set.variable is not None for labels in self.group):
            self.joint.restore(given)
            yield self._try(given, self._labels(), _SHORT)

    def _ordered(self, best: Candidate) -> Iterator[Candidate]:
        """Constant labellings, and cuts: what a strong coupling wants, and sweeps cannot find."""
        self.joint.restore(best.snapshot)
        starts = [ordered_labels(target)[:2] for target in self._targets()]
        for number in range(max(map(len, starts))):
            yield self._try(
                best.snapshot, np.concatenate([own[number % len(own)] for own in starts]), _SHORT
            )

    def _cut(self, best: Candidate) -> Candidate:
        self.joint.restore(best.snapshot)
        if not any(is_worth_cutting(labels.graph, labels.targets[0]) for labels in self.group):
            return best
        for _ in range(2):
            rows = (row for labels in self.group for row in labels.states)
            cuts = [
                Cuts(target).best(row, 1) for target, row in zip(self._targets(), rows, strict=True)
            ]
            self._set_labels(np.concatenate(cuts))
            self._climb(5)
        return _best(best, self._relax(_SHORT))

    def _merged_and_split(self, best: Candidate) -> np.ndarray:
        """Dissolve one class into those that suit its nodes next best, and halve another."""
        self.joint.restore(best.snapshot)
        states, potentials, rng = self._labels(), self._potentials(), self.rng
        sizes = np.bincount(states, minlength=self.n_states) + 0.5
        dissolved = rng.choice(self.n_states, p=sizes**-0.5 / (sizes**-0.5).sum())
        potentials[dissolved] = -np.inf
        states[states == dissolved] = potentials[:, states == dissolved].argmax(axis=0)
        members = np.flatnonzero(states == rng.choice(states))
        halves = clustering.clusters(
            self._smoothed_data(int(rng.choice(_SMOOTHING)))[members], 2, rng
        )
        states[members[halves == 1]] = dissolved
        return self._numbered(states)

    def _renumbered(self, best: Candidate) -> None:
        """Number the states as the initial values do, or in any way that the priors prefer."""

        def fitted(states: np.ndarray, start: Snapshot) -> Candidate:
            self.joint.restore(start)
            self._set_labels(states)
            if self.curvature:
                self.curvature.fit(self.rng)
            self._climb(20)
            return Candidate(self._density(), self.joint.snapshot())

        self.joint.restore(best.snapshot)
        states = self._labels()
        best = fitted(states, best.snapshot)
        if not np.array_equal(preferred := self._numbered(states), states):
            other = fitted(preferred, best.snapshot)
            best, states = (other, preferred) if other.score > best.score - _TIE else (best, states)
        pairs = itertools.combinations(range(self.n_states), 2)
        for a, b in (pair for pair in pairs if self.n_states <= 4 or pair[1] == pair[0] + 1):
            self.joint.restore(best.snapshot)
            swapped = np.where(states == a, b, np.where(states == b, a, states)).astype(np.int8)
            self._set_labels(swapped)
            self._climb(40)
            if (score := self._density()) > best.score + _TIE:
                best, states = Candidate(score, self.joint.snapshot()), self._labels()
        self.joint.restore(best.snapshot)

    def run(self) -> None:
        self.first_guess()
        start, count = self.joint.snapshot(), self._n_candidates()
        found = [self._try(start, None, _SHORT), *self._from_initial_values(start)]
        for number in range(1, count + 1):
            self.joint.restore(start)
            found.append(
                self._try(start, self._clustering(number), _SHORT, 0.3 if number % 2 else 1)
            )
            found = sorted(found, key=lambda candidate: -candidate.score)[: 2 + count // 4]
        best = _best(*(self._try(candidate.snapshot, None, _LONG) for candidate in found))
        for _ in range(count if self.n_states > 2 else 0):
            trial = self._try(best.snapshot, self._merged_and_split(best), _SHORT)
            best = _best(best, self._try(trial.snapshot, None, _SHORT))
        best = self._cut(best)
        best = _best(best, *self._ordered(best))
        self._renumbered(best)
        self._relax(3)
        self.settle()


def searches(joint: Joint, settle: Callable, rng: np.random.Generator) -> Iterator[Search]:
    """One for each group of sets that can be searched: not those whose terms mix labels."""
    kept = {labels.set: labels for labels in joint.kept if labels.is_swept}
    for labels in kept.values():  # until its own search, each set needs labels that are possible
        if labels.set.variable is None:
            labels.states[:] = [independent_labels(target, rng) for target in labels.targets]
            labels.touch()
        elif not labels.remainder:
            labels.sweep(joint.point, rng)
    for group in sharing_components([s for s, labels in kept.items() if not labels.remainder]):
        members = [kept[labels] for labels in group]
        if joint.smooth or not all(labels.updater.is_exact for labels in members):
            yield Search(joint, members, settle, rng)
