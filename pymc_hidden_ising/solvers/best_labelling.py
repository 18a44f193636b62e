"""The labelling of the largest weight, by minimum cuts (Boykov, Veksler and Zabih, 2001)."""

import numpy as np

from pymc_hidden_ising.graphs.matrices import reverse_entries
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.solvers.min_cut import best_subset

_FROZEN = 1e9  # at this multiple of all the log-weights, a sweep only climbs


class Cuts:
    """Moves in which any set of nodes may take one state, and the best set is found exactly."""

    def __init__(self, target: Target) -> None:
        self.target, matrix = target, target.sweeper.matrix
        self._graph = matrix.indptr, matrix.indices, reverse_entries(matrix)
        self._rows = matrix.tocoo(copy=False).row
        self._weights = target.scale * target.entry_weights
        # A state that is this far behind is never taken, so -inf need not reach the flow.
        potentials = target.per_node()
        self._potentials = np.maximum(potentials - potentials.max(axis=0), -2 * target.load - 1)

    @property
    def is_exact(self) -> bool:
        """Whether `best` finds the global optimum: two states, and no repelling weight."""
        attracting = self.target.pull >= 0 and (self._weights >= 0).all()
        return len(self._potentials) == 2 and bool(attracting)

    def expanded(self, labels: np.ndarray, state: int, bonus: np.ndarray) -> np.ndarray:
        """The best way to give `state` to more nodes, with `bonus` added to the potentials."""
        here, there, weights = labels[self._rows], labels[self._graph[1]], self._weights
        neither, only_here = weights * (here != there), weights * (there != state)
        cut = (only_here + weights * (here != state) - neither) / 2
        scores = self._potentials + bonus[:, None]
        gains = scores[state] - np.take_along_axis(scores, labels[None], 0)[0]
        gains -= np.bincount(self._rows, only_here - neither - cut, len(labels))
        # A repelling edge cannot be cut, so it is left out, and the caller checks the result.
        return np.where(best_subset(*self._graph, np.maximum(cut, 0), gains), state, labels)

    def _best_of_two(self) -> np.ndarray:
        """Complete graphs add a convex function of the count of state 1.

        So the optimum is also the best cut under some bonus for that state. Bonuses are bisected
        while the tangents at both ends leave room for an improvement between them.
        """
        n, pull = len(self._potentials[0]), self.target.pull
        best = (-np.inf, np.zeros(n, np.int8))

        def corner(bonus: float) -> tuple[float, int, float]:
            nonlocal best
            labels = self.expanded(np.zeros(n, np.int8), 1, np.array([0, bonus]))
            value, count = self.target.log_weight(labels), int(np.count_nonzero(labels))
            best = max(best, (value, labels), key=lambda found: found[0])
            return bonus, count, value + pull * count * (n - count)

        pending = [(corner(-pull * n), corner(pull * n))] if pull else []
        if not pull:
            corner(0.0)
        while pending:
            low, high = pending.pop()
            if high[1] - low[1] < 2:
                continue
            apex = (low[2] + low[0] * low[1] - high[2] - high[0] * high[1]) / (low[0] - high[0])
            if low[2] - low[0] * (apex - low[1]) - pull * apex * (n - apex) > best[0] + 1e-9:
                middle = corner((low[2] - high[2]) / (high[1] - low[1]))
                if low[1] < middle[1] < high[1]:
                    pending += [(low, middle), (middle, high)]
        return best[1]

    def best(self, start: np.ndarray, max_cycles: int = 100) -> np.ndarray:
        """The global optimum if `is_exact`, and otherwise a local one reached from `start`."""
        if self.is_exact:
            return self._best_of_two()
        target, n_states, rng = self.target, len(self._potentials), np.random.default_rng(0)
        frozen = Target(target.sweeper, _FROZEN * target.strengths, _FROZEN * self._potentials)
        labels, value = start.copy(), target.log_weight(start)
        for _ in range(max_cycles):
            before = value
            for state in range(n_states + 1):
                if state < n_states:  # the complete part is replaced by its tangent
                    bonus = target.pull * np.bincount(labels, minlength=n_states)
                    moved = self.expanded(labels, state, bonus)
                else:  # single nodes, which repelling edges need
                    frozen.sites(moved := labels.copy(), rng)
                if (found := target.log_weight(moved)) > value:
                    labels, value = moved, found
            if value <= before + 1e-9:
                break
        return labels
