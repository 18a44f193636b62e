"""Moving many labels at once, given the labels around them.

Faint edges would make a block wide, so they become Swendsen-Wang bonds. An edge without a bond
drops out of the conditional law, and a bond holds its two ends where they are. That is exact.
"""

import math

import numpy as np
import pandas as pd

from pymc_hidden_ising.graphs import Coupling
from pymc_hidden_ising.graphs.matrices import symmetric_matrix
from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.planning.prepared import PreparedGraph
from pymc_hidden_ising.samplers.annealing import annealed_ratio
from pymc_hidden_ising.samplers.discord import is_violated
from pymc_hidden_ising.samplers.node_terms import class_sizes
from pymc_hidden_ising.samplers.target import Target

Generator = np.random.Generator


class Block:
    """Sorted nodes of a graph. All but `conditional` needs them narrow enough to sum out.

    With sorted `groups`, each group is a separate copy of its nodes, and only `marginals` applies.
    """

    def __init__(
        self, whole: PreparedGraph, nodes: np.ndarray, groups: np.ndarray | None = None
    ) -> None:
        sweeper, self.nodes, self.graph = whole.sweeper, nodes, whole
        self.is_whole = groups is None and len(nodes) == whole.n_nodes
        is_same = self.is_whole and not sweeper.is_faint.any()
        starts = sweeper.matrix.indptr[nodes]
        counts = (sweeper.matrix.indptr[nodes + 1] - starts) * (not is_same)
        here = np.repeat(np.arange(len(nodes)), counts)
        entries = np.arange(len(here)) + (starts - np.cumsum(counts) + counts)[here]
        others = sweeper.matrix.indices[entries]
        weights = np.zeros((len(sweeper.parts), len(here)))
        weights[sweeper.stored] = sweeper.weights[:, entries]
        offsets = whole.n_nodes * (np.zeros(len(nodes), int) if groups is None else groups)
        keys, wanted = offsets + nodes, offsets[here] + others
        there = np.searchsorted(keys, wanted).clip(max=len(nodes) - 1)
        leaves = keys[there] != wanted
        inner, is_faint = ~leaves & (here < there), sweeper.is_faint[entries]
        self._border = here[leaves], others[leaves], weights[:, leaves]
        self._faint = here[inner & is_faint], there[inner & is_faint], weights[:, inner & is_faint]
        if not is_same:
            kept, index = inner & ~is_faint, pd.RangeIndex(len(nodes))
            parts = [
                complete or symmetric_matrix(here[kept], there[kept], own[kept], len(nodes))
                for complete, own in zip(sweeper.complete_weights.tolist(), weights, strict=True)
            ]
            couplings = tuple(Coupling._trusted(part, index) for part in parts)
            self.graph = PreparedGraph(couplings, whole.n_states)

    @property
    def cost(self) -> float:
        return self.graph.exact.cost + 2 * costs.CALL_OVERHEAD if self.graph.exact else np.inf

    def _bond_rates(self, labels: np.ndarray, target: Target) -> np.ndarray:
        first, second, weights = self._faint
        own, combined = labels[self.nodes], target.strengths @ weights
        return abs(combined) * ~is_violated.py_func(own[first], own[second], combined)

    def _bonds(self, labels: np.ndarray, target: Target, rng: Generator) -> np.ndarray:
        rates = self._bond_rates(labels, target)
        return rng.exponential(size=len(rates)) < rates

    def conditional(self, labels: np.ndarray, target: Target, bonds: np.ndarray) -> Target:
        """The law of the block's labels, given the others and the bonds."""
        (here, others, weights), n_states = self._border, self.graph.n_states
        own, potentials = labels[self.nodes], target.potentials_at(self.nodes)
        places = labels[others].astype(int) * len(own) + here
        pulls = np.bincount(places, target.strengths @ weights, potentials.size)
        potentials += pulls.reshape(potentials.shape)
        if target.pull:
            outside = class_sizes(labels, n_states) - class_sizes(own, n_states)
            potentials += target.pull * outside[:, None]
        if bonds.any():
            held = np.concatenate([ends[bonds] for ends in self._faint[:2]])
            potentials[:, held] += np.where(np.arange(n_states)[:, None] == own[held], 0, -np.inf)
        return self.graph.target(target.strengths, potentials)

    def _redraw(self, labels: np.ndarray, law: Target, rng: Generator) -> None:
        assert self.graph.exact
        labels[self.nodes] = self.graph.exact.draw(law.strengths, law.potentials, rng)[0]

    def __call__(self, labels: np.ndarray, target: Target, rng: Generator) -> None:
        self._redraw(
            labels, self.conditional(labels, target, self._bonds(labels, target, rng)), rng
        )

    def marginals(self, labels: np.ndarray, target: Target, rng: Generator) -> np.ndarray:
        """Of the block's labels, given the others."""
        assert self.graph.exact
        law = self.conditional(labels, target, self._bonds(labels, target, rng))
        return self.graph.exact.solve(law.strengths, law.potentials).marginals

    def _surprise(self, labels: np.ndarray, law: Target) -> float:
        assert self.graph.exact
        log_z = self.graph.exact.log_z(law.strengths, law.potentials)
        return log_z - law.log_weight(labels[self.nodes])

    def surprise(self, labels: np.ndarray, target: Target, rng: Generator) -> float:
        """Minus the log-probability of the block's labels. Added to a density, it sums them out."""
        bonds = self._bonds(labels, target, rng)
        return self._surprise(labels, self.conditional(labels, target, bonds))

    @np.errstate(divide="ignore")
    def carry(self, labels: np.ndarray, start: Target, end: Target, rng: Generator) -> float:
        """Redraw the block under another law. Returns the Hastings term of doing so."""
        bonds = self._bonds(labels, start, rng)

        def of_bonds(target: Target) -> float:
            rates = self._bond_rates(labels, target)
            return np.log(-np.expm1(-rates[bonds])).sum() - rates[~bonds].sum()

        before = of_bonds(start) + self._surprise(labels, self.conditional(labels, start, bonds))
        if not (law := self.conditional(labels, end, bonds)).is_proper:
            return -np.inf
        self._redraw(labels, law, rng)
        return of_bonds(end) + self._surprise(labels, law) - before


class Flip:
    """Trades two states throughout a block that is too wide to sum out.

    The block's own edges treat the states alike. So its labels need cross no barrier: they are
    annealed to the law in which the two states' potentials are traded, and then renamed.
    """

    def __init__(self, block: Block, states: list[int]) -> None:
        self.block, self.order = block, np.arange(block.graph.n_states, dtype=np.int8)
        self.order[states] = states[::-1]
        self.n_levels = 4 + math.isqrt(len(block.nodes))
        self.cost = (2 + self.n_levels) * (costs.CALL_OVERHEAD + block.graph.sweeper.site_cost)

    def __call__(self, labels: np.ndarray, target: Target, rng: Generator) -> None:
        block, own = self.block, labels[self.block.nodes]
        start = block.conditional(labels, target, block._bonds(labels, target, rng))
        end = block.graph.target(start.strengths, start.potentials[self.order])
        gain = annealed_ratio(own, start, end, self.n_levels, 0, rng.random() < 0.5, rng)
        if gain > -rng.exponential():
            labels[block.nodes] = self.order[own]
