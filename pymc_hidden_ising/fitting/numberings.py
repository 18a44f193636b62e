"""The numberings of a mode's states: the one to use, and others that are modes of their own."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from pymc_hidden_ising.distributions.pymc_internals import ordered_variables
from pymc_hidden_ising.fitting import prior_fit
from pymc_hidden_ising.fitting.labellings import Labellings
from pymc_hidden_ising.fitting.optimiser import RIVAL, Fit, Mode
from pymc_hidden_ising.fitting.symmetry import likely_maps, symmetries
from pymc_hidden_ising.structure.state import State

_TIE, _SIMULATED_TIE = 1.0, 4.0  # nats by which another numbering must win
_MOST_STATES = 4  # whose numberings are all tried
_TURNS = 6  # of relaxing


class Numberings:
    def __init__(self, labellings: Labellings) -> None:
        self.labellings, self.optimiser = labellings, labellings.optimiser
        self.model, self.rng, self.sets = self.optimiser.model, labellings.rng, self.optimiser.sets

    def preferred(self, fit: Fit) -> Fit:
        """Number the states as every chain does, or in any way that the model prefers."""
        optimiser, labellings = self.optimiser, self.labellings
        # An unknown field must follow the states, and its log Z is only roughly known.
        has_field = bool(self.model.prior_variables) and any(s.has_random_field for s in self.sets)

        def fitted(start: Fit, labels: np.ndarray, is_far: bool = False) -> Fit:
            found = self.labellings.with_labels(start, labels)
            found = optimiser.maximise(found) if is_far else optimiser.climb(found, 40)
            if not (has_field and self.model.is_small):
                score = found.state.density() if has_field else found.state.log_joint()
                return found._replace(score=np.nan_to_num(score, nan=-np.inf))
            state = optimiser.settle(found, hold_labels=True).state
            score = state.log_joint() - prior_fit.rough_log_z(state, self.rng)
            return Fit(state, found.curvature, score)

        tie, labels = _SIMULATED_TIE if has_field else _TIE, self.labellings.of(fit.state)
        best = fitted(fit, labels)
        for part in labellings.parts:
            if np.array_equal(usual := labellings.numbered(labels, part=part), labels):
                continue
            if (other := fitted(best, usual, is_far=True)).score > best.score - tie:
                best, labels = other, usual
        for _ in range(labellings.n_states - 1):
            before = best
            for pair, part in itertools.product(labellings.pairs, labellings.parts):
                swapped = labellings.swapped(labels, pair, part)
                if (other := fitted(best, swapped, self.model.is_small)).score > best.score + tie:
                    best, labels = other, swapped
            if best is before:
                break
        return best

    def placements(self, fit: Fit) -> Iterator[Fit]:
        """Under an ordering, an empty class may lie in any gap, and each is a mode of its own."""
        labels, n_states = self.labellings.of(fit.state), self.labellings.n_states
        filled, ranks = np.unique(labels, return_inverse=True)
        if set(ordered_variables(self.model.model)) and len(filled) < n_states <= _MOST_STATES:
            for states in itertools.combinations(range(n_states), len(filled)):
                if list(states) != filled.tolist():
                    yield self.labellings.with_labels(fit, np.array(states)[ranks])

    def are_modes(self, modes: list[Mode]) -> bool:
        """Whether each numbering is a mode of its own, which a chain must visit in proportion.

        So it is if known labels or a fixed field tell the states apart. And a chain that leaps
        between modes meets other numberings of some, so without a symmetry it needs those of all.
        """
        best, n_states = modes[0], self.labellings.n_states
        if ordered_variables(self.model.model):
            return False
        if best.root is None or not self.optimiser.fitted or n_states > _MOST_STATES:
            return False
        if len(symmetries(self.optimiser, best)) == math.factorial(n_states):
            return False
        fields = [best.fit.state.rows[row].prior for row in self.optimiser.rows]
        is_fixed = not any(labels.has_random_field for labels in self.sets)
        return (
            any(labels.known() is not None for labels in self.sets)
            or (is_fixed and any((field != field[0]).any() for field in fields))
            or any(mode.log_mass > best.log_mass - RIVAL for mode in modes[1:])
        )

    def others(self, fit: Fit) -> Iterator[Fit]:
        """The fit under each other numbering that may have mass."""
        optimiser, states = self.optimiser, range(self.labellings.n_states)
        labels, values = self.labellings.of(fit.state), fit.state.values(optimiser.fitted)
        scores: list[float] = []
        for order in itertools.permutations(states):
            maps = likely_maps(fit.state, optimiser.fitted, order)
            images = (fit.state.with_values(optimiser.fitted, matrix @ values) for matrix in maps)
            renamed = np.argsort(order)[labels]
            starts = [self.labellings.put(image, renamed) for image in images if image.is_proper]
            other = optimiser.relax(
                optimiser.maximise(Fit(max(starts, key=State.log_joint))), _TURNS
            )
            if scores and other.score > scores[0] - 2 * RIVAL:
                yield optimiser.relax(optimiser.settle(other), 3)
            scores.append(other.score)
