"""A search for the modes of the labels and the parameters that hold the most mass.

Each candidate labelling is relaxed, and scored by its density. The best few relax for longer, and
the winner is perturbed. The finalists are then weighed, with their parameters' volume.
"""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from pymc_hidden_ising._base.optimiser import ALWAYS_DENSE
from pymc_hidden_ising._base.progress import progress
from pymc_hidden_ising.fitting.labellings import Labellings
from pymc_hidden_ising.fitting.numberings import Numberings
from pymc_hidden_ising.fitting.optimiser import FEW, RIVAL, Fit, Mode, Optimiser
from pymc_hidden_ising.fitting.sketch import Sketch
from pymc_hidden_ising.fitting.symmetry import symmetries
from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.planning.label_kernel import LabelKernel, cluster_interval
from pymc_hidden_ising.planning.label_search import is_worth_cutting
from pymc_hidden_ising.samplers.equilibrium import independent_labels
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.solvers.best_labelling import Cuts
from pymc_hidden_ising.structure.label_sets import sharing_components
from pymc_hidden_ising.structure.state import State

_SHORT, _LONG = 6, 16  # turns
_KEPT = 14.0  # for leaps, since two rough masses may err in opposite ways
_MAX_FINALISTS, _MAX_MODES, _MAX_RESEEDED, _MAX_RENUMBERED = 8, 16, 18, 24
_N_STAGES = 8  # of the progress, of which the first guess and the numbering are one each
_SAME_MODE = 4.0  # squared sds for each parameter
_VOLUME_PER_PARAMETER = 10.0  # nats that an empty class may gain at most, in practice


def _best(*fits: Fit) -> Fit:
    return max(fits, key=lambda fit: fit.score)


class Search:
    """For sets that share components."""

    def __init__(self, optimiser: Optimiser, state: State) -> None:
        self._advance: Callable[[float], None] = lambda share: None
        self.optimiser, self.given, self.model = optimiser, state, state.model
        self.labellings, self.rng = Labellings(optimiser, state), optimiser.rng
        self.numberings = Numberings(self.labellings)

    def _try(self, start: Fit, labels: np.ndarray, turns: int = _SHORT, scale: float = 1.0) -> Fit:
        fit = self.labellings.with_labels(start, labels)
        if self.model.is_small and fit.curvature and len(fit.curvature.root) <= FEW:
            fit = self.optimiser.maximise(fit)  # the start's curvature may suit no other labels
        return self.optimiser.relax(fit, turns, scale)

    def first_guess(self) -> Fit:
        """One clustering, with all the parameters fitted to it."""
        optimiser, fit = self.optimiser, Fit(self.given)
        if optimiser.fitted:
            fit = optimiser.maximise(
                self.labellings.with_labels(fit, self.labellings.clustering(fit, 0))
            )
        fit = optimiser.relax(optimiser.settle(optimiser.relax(fit, 3)), 3)
        for row, kernel in optimiser.kernels.items():
            interval = cluster_interval(fit.state.targets[row], fit.state.labels[row], self.rng)
            optimiser.kernels[row] = LabelKernel(kernel.graph, min(interval, 4))
        return fit

    def _n_affordable(self, budget: float) -> int:
        """Candidates of one kind."""
        n_features = self.labellings.features[0].shape[1]
        tables = {self.model.owners[row].table for row in self.optimiser.rows}
        gradient = sum(
            table.size if table else len(self.labellings.features[0]) for table in tables
        )
        sweeps = sum(kernel.cost for kernel in self.optimiser.kernels.values())
        potentials = sum(self.given.targets[row].potentials.size for row in self.optimiser.rows)
        turn = 1e6 + 2 * sweeps + 30 * gradient + 2 * potentials * n_features
        return int(budget / (turn * 4 * _SHORT))

    def _n_clusterings(self, budget: float) -> int:
        n_states, n_features = self.labellings.n_states, self.labellings.features[0].shape[1]
        wanted = n_states**2 if n_features > 1 else 2 * n_states
        return int(np.clip(self._n_affordable(budget), 2, wanted)) * bool(self.optimiser.fitted)

    def _reseeded(self, best: Fit, budget: float) -> list[Fit]:
        """Fits whose classes are not the best one's."""
        if not self.optimiser.fitted or self.labellings.n_states > 4:
            return []
        count = min(self._n_affordable(budget), _MAX_RESEEDED)
        trials = itertools.islice(self.labellings.reseeded(best.state), count)
        fits = [self._try(best, labels) for labels in trials]
        fits = [fit for fit in fits if not self.labellings.are_alike(fit.state, best.state)]
        return [self.optimiser.relax(fit, _LONG) for fit in self._distinct(fits)[:3]]

    def _sketched(self, start: Fit) -> tuple[list[Fit], bool]:
        """What a sketch of a large model suggests, and whether it is nearly the model."""
        labellings, (row, *others) = self.labellings, self.optimiser.rows
        law = start.state.targets[row]
        if (
            self.model.is_small
            or others
            or law.pull
            or not (law.sweeper.is_attracting and start.curvature)
        ):
            return [], False
        sketch = Sketch(law, labellings.features[0], self.rng)
        labels = sketch.of_patches(labellings.of(start.state))
        fit = self._fitted(labellings.with_labels(start, labels[sketch.patches]))
        is_faithful = sketch.imitate(labels, labellings.potentials(fit.state))
        fits = (labellings.with_labels(start, labellings.numbered(z)) for z in sketch.suggestions())
        return [self.optimiser.relax(self._fitted(fit), _SHORT) for fit in fits], is_faithful

    def _fitted(self, fit: Fit) -> Fit:
        """To new labels, which the old curvature may not suit."""
        is_cheap = fit.curvature and len(fit.curvature.root) <= ALWAYS_DENSE
        return self.optimiser.maximise(fit) if is_cheap else self.optimiser.climb(fit, 25)

    def _from_initial_values(self, start: Fit) -> Iterator[Fit]:
        """The user's parameters, and labels too if they are variables of the model."""
        kept = {v.name: start.state.point[v.name] for v in self.model.prior_variables}
        if (given := start._replace(state=self.given.at(kept))).state.is_proper:
            yield self._try(given, self.labellings.independent(given.state, self.rng), 12, 0.2)
            if any(labels.variable is not None for labels in self.optimiser.sets):
                yield self._try(given, self.labellings.of(given.state))

    def _cut(self, best: Fit) -> Fit:
        def cut(_: int, labels: np.ndarray, target: Target) -> None:
            labels[:] = Cuts(target).best(labels, 1)

        fit, kernels = best, self.optimiser.kernels
        if not any(is_worth_cutting(k.graph, fit.state.targets[row]) for row, k in kernels.items()):
            return best
        for _ in range(2):
            fit = self.optimiser.climb(fit._replace(state=fit.state.updated(kernels, cut)), 5)
        return _best(best, self.optimiser.relax(fit, _SHORT))

    def _finalists(self, start: Fit, budget: float, is_thorough: bool) -> list[Fit]:
        """The best first. All keep the start's values of the variables behind a simulated log Z."""
        labellings, relax = self.labellings, self.optimiser.relax
        count, found = self._n_clusterings(budget), [relax(start, _SHORT)]
        found += self._from_initial_values(start)
        suggested, is_faithful = self._sketched(start)
        self._advance(0.7 if is_faithful else 0.1)
        found, count = found + suggested, 0 if is_faithful else count // (3 if suggested else 1)
        found = self._distinct(found)[:2] if is_faithful else found
        for number in range(1, count + 1):
            labels = labellings.clustering(start, number)
            found.append(self._try(start, labels, _SHORT, 0.3 if number % 2 else 1))
            found = self._distinct(found)[: 2 + count // 4 + 2 * is_thorough]
            self._advance(0.3 / count)
        best = _best(*(found := [relax(fit, _LONG) for fit in found]))
        for _ in range(count if labellings.n_states > 2 else 0):
            trial = relax(self._try(best, labellings.merged_and_split(best.state)), _SHORT)
            best, found = _best(best, trial), found + [trial] * is_thorough
            self._advance(0.3 / count)
        found += (others := self._reseeded(best, budget / 4 if is_faithful else budget))
        best = (
            _best(best, *others)
            if is_faithful and labellings.n_states > 2
            else self._cut(_best(best, *others))
        )
        sizes, fewer = best.state.class_sizes(self.optimiser.rows), []
        smallest = [k for k in np.argsort(sizes) if sizes[k]][:-1][: None if is_thorough else 1]
        size = len(best.curvature.root) if best.curvature else 0
        reach = 2 * RIVAL + _VOLUME_PER_PARAMETER * size / labellings.n_states
        for labels in [
            *labellings.ordered(best.state, 2 + is_thorough),
            *(labellings.dissolved(best.state, gone) for gone in smallest),
        ]:
            # With fewer classes the density is lower, but the volume is larger.
            fit = self.optimiser.climb(self.labellings.with_labels(best, labels), 25)
            if best.state.log_joint() - fit.state.log_joint() < reach:
                fit = self.optimiser.maximise(fit)
            fewer.append(relax(fit, _SHORT))
        found = self._distinct([best, *fewer, *found * is_thorough])
        return [fit for fit in found if fit.score >= found[0].score - reach]

    def _distinct(self, fits: list[Fit]) -> list[Fit]:
        """The best first, without those whose classes and parameters are nearly another's."""
        fitted = self.optimiser.fitted
        kept: list[Fit] = []

        def are_close(a: Fit, b: Fit) -> bool:
            if a.curvature is None or b.curvature is None:
                return np.mean(self.labellings.of(a.state) != self.labellings.of(b.state)) < 0.1
            gaps = (a.state.values(fitted) - b.state.values(fitted)) ** 2
            return (
                np.mean(gaps * np.maximum(a.curvature.diagonal, b.curvature.diagonal)) < _SAME_MODE
            )

        for fit in sorted(fits, key=lambda fit: -fit.score):
            if not any(are_close(fit, other) for other in kept):
                kept.append(fit)
        return kept

    def modes(
        self, advance: Callable = lambda _: None, budget: float = costs.SEARCH_BUDGET
    ) -> list[Mode]:
        """The heaviest first. A model that is not small gets only that one."""
        optimiser, model, starts = self.optimiser, self.model, [self.first_guess()]
        advance(1)
        if model.is_small and model.prior_variables:  # other betas may have other modes
            extremes = [*self.labellings.ordered(starts[0].state, 1)]
            extremes += [self.labellings.clustering(starts[0], 1)] if optimiser.fitted else []
            for labels in extremes:
                fit = optimiser.climb(self.labellings.with_labels(starts[0], labels), 25)
                starts.append(optimiser.settle(fit, hold_labels=True))
        self._advance = lambda share: advance(share * (_N_STAGES - 2) / len(starts))
        groups = [
            self._finalists(start, budget / len(starts), model.is_small)[:_MAX_FINALISTS]
            for start in starts
        ]
        if not model.is_small:
            best, *rivals = groups[0]
            if rivals:
                best = max(map(optimiser.mode, groups[0]), key=lambda mode: mode.log_mass).fit
            fit = optimiser.settle(optimiser.relax(self.numberings.preferred(best), 3))
            return [Mode(fit, fit.score)]
        fits = [optimiser.relax(optimiser.settle(fit), 3) for group in groups for fit in group]
        found = self._heaviest([optimiser.mode(fit) for fit in fits], 2 * RIVAL)
        fits = [self.numberings.preferred(mode.fit) for mode in found[:_MAX_FINALISTS]]
        fits += [other for fit in fits[:2] for other in self.numberings.placements(fit)]
        found = self._heaviest([optimiser.mode(fit) for fit in fits], _KEPT)
        if not self.numberings.are_modes(found):
            return found
        count = max(2, _MAX_RENUMBERED // math.factorial(self.labellings.n_states))
        fits = [other for mode in found[:count] for other in self.numberings.others(mode.fit)]
        return self._heaviest([*found, *map(optimiser.mode, fits)], _KEPT)

    def largest_mass(self, budget: float) -> float:
        """The log-mass of the heaviest mode that a quick search finds."""
        fits = self._finalists(self.first_guess(), budget, is_thorough=False)
        return max(self.optimiser.mode(fit).log_mass for fit in fits)

    def _heaviest(self, modes: list[Mode], reach: float) -> list[Mode]:
        """Those within reach of the first, each in one numbering only."""
        kept = [max(modes, key=lambda mode: np.nan_to_num(mode.log_mass, nan=-np.inf))]
        if kept[0].root is None:
            return kept
        matrices = symmetries(self.optimiser, kept[0])

        def is_within(a: Mode, b: Mode) -> bool:
            offsets = np.linalg.solve(b.root, (matrices @ a.centre - b.centre).T)
            return bool(np.square(offsets).mean(axis=0).min() < _SAME_MODE)

        for mode in sorted(modes, key=lambda mode: -np.nan_to_num(mode.log_mass, nan=-np.inf)):
            if not mode.log_mass > kept[0].log_mass - reach:
                break
            if not any(is_within(mode, other) and is_within(other, mode) for other in kept):
                kept.append(mode)
        return kept[:_MAX_MODES]


def optimisers(state: State, rng: np.random.Generator) -> list[Optimiser]:
    """One for each group of sets that can be searched: not those whose terms mix labels."""
    model = state.model
    sets = {own.set: own for own in model.sets if own.is_swept and not own.remainder}
    found = [
        Optimiser(model, [sets[s] for s in group], rng) for group in sharing_components([*sets])
    ]
    return [o for o in found if o.variables or not all(k.is_exact for k in o.kernels.values())]


def with_possible_labels(state: State, rng: np.random.Generator) -> State:
    """Until its own search, each set needs labels that its data do not rule out."""

    def draw(row: int, labels: np.ndarray, target: Target) -> None:
        if state.model.owners[row].set.variable is None:
            labels[:] = independent_labels(target, rng)
        else:
            target.sweep(labels, rng)

    return state.updated(
        [r for r in state.model.swept if not state.model.owners[r].remainder], draw
    )


def first_guess(state: State, rng: np.random.Generator) -> State:
    """Near the posterior if anything lies behind a simulated log Z, and otherwise anywhere."""
    state = with_possible_labels(state, rng)
    for optimiser in (found := optimisers(state, rng)):
        if state.model.simulated:
            state = Search(optimiser, state).first_guess().state
        else:
            state = optimiser.relax(Fit(state), 2).state
    return state if found else Optimiser(state.model, [], rng).settle(Fit(state)).state


def search(state: State, rng: np.random.Generator) -> tuple[State, list[tuple[Optimiser, list]]]:
    """A start in the heaviest mode, and for each group of sets its optimiser and its modes."""
    given = state = with_possible_labels(state, rng)
    groups, found = optimisers(state, rng), []
    if len(groups) > 1:  # unfitted sets would distort a scale that they share with the others
        for optimiser in groups * 2:
            state = Search(optimiser, state).first_guess().state
    for optimiser in groups:
        state = state.at({v.name: given.point[v.name] for v in optimiser.fitted})
        state = state.labelled({row: given.labels[row] for row in optimiser.rows})
        with progress("Searching for modes", _N_STAGES) as advance:
            found.append((optimiser, Search(optimiser, state).modes(advance)))
        state = found[-1][1][0].fit.state
    if not found:
        state = Optimiser(state.model, [], rng).settle(Fit(state)).state
    if state.log_joint() == -np.inf:
        raise ValueError(
            "The model's density is zero at its initial values, under any labels that were "
            "tried. Give the parameters an initval that fits the data."
        )
    return state, found
