"""One law of labels, with the kernels that leave it unchanged."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pymc_hidden_ising._base.threads import map_in_threads
from pymc_hidden_ising.samplers import gibbs, swendsen_wang
from pymc_hidden_ising.samplers.node_terms import NO_COLUMNS, factors_of, total_at
from pymc_hidden_ising.samplers.randomness import next_seed
from pymc_hidden_ising.samplers.sweeper import Sweeper

Generator = np.random.Generator

_SAFE_LOAD = 300.0  # up to here, products of a node's factors neither overflow nor lose a state


def _run_blocks(
    task: Callable[[Any, int], Any], blocks: Sequence, rng: Generator, reverse: bool = False
) -> list:
    """Run all blocks but the last side by side, then the last. Each gets its own seed."""
    if len(blocks) == 1:
        return [task(blocks[0], next_seed(rng))]
    *inner, seams = [(block, next_seed(rng)) for block in blocks]
    if reverse:
        return [task(*seams), *map_in_threads(lambda job: task(*job), inner)]
    return [*map_in_threads(lambda job: task(*job), inner), task(*seams)]


class Target:
    """Strengths and potentials on a graph. Its kernels update labels in place.

    Potentials have shape (K, n), or (K, 1) for all nodes alike, or (K, m) with each node's column
    in `columns`, which the caller vouches for.
    """

    def __init__(
        self,
        sweeper: Sweeper,
        strengths: Any,
        potentials: np.ndarray,
        columns: np.ndarray = NO_COLUMNS,
    ) -> None:
        self.sweeper, self.columns = sweeper, columns
        self.strengths = strengths = np.array(strengths, np.float64, ndmin=1)
        self.potentials = np.require(potentials, np.float64, ["C", "W"])
        n_states, n_columns = potentials.shape
        fits = (
            len(columns) == sweeper.n_nodes if len(columns) else n_columns in (1, sweeper.n_nodes)
        )
        if not fits or n_states != sweeper.n_states or strengths.shape != sweeper.row_sums.shape:
            raise ValueError(
                f"Potentials of shape {potentials.shape} and {len(strengths)} strengths do not "
                f"match the labels of {sweeper.n_nodes} nodes."
            )
        #: The most that a node's neighbours can add to its log-odds.
        self.load = float(strengths @ sweeper.row_sums)
        if not (self.load < np.inf and min(strengths.tolist()) >= 0):
            raise ValueError("beta must be finite and non-negative. Give it a positive prior.")
        self.pull = float(strengths @ sweeper.complete_weights)
        #: Multiplies `entry_weights`, which for one coupling are its own and need no copy.
        self.scale = float(strengths[sweeper.stored[0]]) if len(sweeper.stored) == 1 else 1.0

    def _combined(self, weights: np.ndarray) -> np.ndarray:
        return weights[0] if len(weights) == 1 else self.strengths[self.sweeper.stored] @ weights

    @cached_property
    def entry_weights(self) -> np.ndarray:
        return self._combined(self.sweeper.weights)

    @cached_property
    def _edge_blocks(self) -> list[tuple]:
        return [(a, b, self._combined(weights)) for a, b, weights in self.sweeper.edge_blocks]

    @property
    def _graph(self) -> tuple:
        return self.sweeper.rows, self.entry_weights, self.scale, self.pull

    @cached_property
    def _factors(self) -> tuple[np.ndarray, float]:
        return factors_of(self.potentials)

    @cached_property
    def _powers(self) -> np.ndarray:
        degrees = np.arange(self.sweeper.max_degree + 1.0)
        return np.exp(self.scale * (self.sweeper.common_weight or 0.0) * degrees)

    @property
    def _gains(self) -> np.ndarray:
        """The sweeper keeps the last ones, since one law after another has the same strengths."""
        strengths, gains = self.sweeper.last_gains
        if strengths != self.strengths.tobytes():
            gains = np.exp(self.scale * self.entry_weights)
            self.sweeper.last_gains = self.strengths.tobytes(), gains
        return gains

    @property
    def is_proper(self) -> bool:
        """Whether no potential is NaN or +inf, and every node has a possible state."""
        return bool(np.isfinite(self._factors[1]))

    @cached_property
    def is_flat(self) -> bool:
        """Whether the potentials favour no state at any node."""
        potentials = self.potentials
        return potentials[0, 0] == potentials[1, 0] and bool((potentials == potentials[0]).all())

    def per_node(self) -> np.ndarray:
        """The potentials, of shape (K, n). The result may be a view."""
        if len(self.columns):
            return self.potentials.take(self.columns, axis=1)
        if self.potentials.shape[1] == self.sweeper.n_nodes:
            return self.potentials
        return np.repeat(self.potentials, self.sweeper.n_nodes, axis=1)

    def potentials_at(self, nodes: np.ndarray) -> np.ndarray:
        """A copy of these nodes' potentials."""
        columns = self.columns[nodes] if len(self.columns) else nodes
        return self.potentials.take(columns, axis=1, mode="clip")

    def loads(self, among: np.ndarray | None = None) -> np.ndarray:
        """The most that its neighbours, or those in a mask, can add to each node's log-odds."""
        matrix, weights = self.sweeper.matrix, abs(self.scale * self.entry_weights)
        among = np.ones(self.sweeper.n_nodes) if among is None else among
        stored = sparse.csr_array((weights, matrix.indices, matrix.indptr), matrix.shape)
        return stored @ among + abs(self.pull) * among.sum()

    def at(self, strengths: Any) -> "Target":
        """The same potentials under other strengths."""
        other = Target(self.sweeper, strengths, self.potentials, self.columns)
        vars(other).update({k: v for k, v in vars(self).items() if k in ("_factors", "is_flat")})
        return other

    def scaled(self, factor: float) -> "Target":
        return self.at(factor * self.strengths)

    def node_total(self, labels: np.ndarray) -> float:
        self.sweeper.check(labels)
        return total_at(self.potentials, self.columns, labels)

    def log_weight(self, labels: np.ndarray) -> float:
        """The log-probability of the labels, plus log Z."""
        return self.node_total(labels) - float(self.strengths @ self.sweeper.discords(labels))

    def neighbour_scores(self, labels: np.ndarray, nodes: range | None = None) -> np.ndarray:
        """What the other labels add to the potentials of each node, or of a run of nodes."""
        self.sweeper.check(labels)
        first, stop = (nodes.start, nodes.stop) if nodes else (0, len(labels))
        return gibbs.neighbour_scores(self._graph, labels, self.sweeper.n_states, first, stop)

    def conditionals(self, labels: np.ndarray, total: np.ndarray | None = None) -> np.ndarray:
        """Each node's probabilities given all the other labels, added to `total` if it is given."""
        self.sweeper.check(labels)
        total = np.zeros((self.sweeper.n_states, len(labels))) if total is None else total
        gibbs.add_conditionals(self._graph, labels, self.potentials, self.columns, total)
        return total

    def sites(self, labels: np.ndarray, rng: Generator, reverse: bool = False) -> None:
        """Redraw every label given its neighbours."""
        sweeper = self.sweeper
        sweeper.check(labels)
        law: tuple
        if sweeper.common_weight and self.load < _SAFE_LOAD:
            kernel, law = gibbs.update_by_counts, (self._powers, self._factors[0])
        elif sweeper.suits_products and self.load < _SAFE_LOAD:
            kernel, law = gibbs.update_by_products, (self._gains, self._factors[0])
        else:
            kernel, law = gibbs.update_by_scores, (*self._graph[1:], self.potentials)

        def update(nodes: np.ndarray, seed: int) -> None:
            kernel(nodes, sweeper.rows, labels, *law, self.columns, seed)

        blocks = sweeper.reversed_node_blocks if reverse else sweeper.node_blocks
        _run_blocks(update, blocks, rng, reverse)

    def clusters(self, labels: np.ndarray, rng: Generator) -> tuple[np.ndarray, float]:
        """Redraw whole clusters. Returns each node's cluster, and the bonds' surplus.

        The surplus is the bonds' total |weight| less its expectation: a control variate.
        """
        sweeper = self.sweeper
        sweeper.check(labels)
        parent, heaviest = np.arange(len(labels), dtype=np.uint32), sweeper.max_weight
        if len(sweeper.stored) > 1:
            heaviest *= self.strengths[sweeper.stored].sum()

        def bond(edges: tuple[np.ndarray, ...], seed: int) -> float:
            return swendsen_wang.bond_edges(*edges, labels, self.scale, heaviest, parent, seed)

        surplus = sum(_run_blocks(bond, self._edge_blocks, rng))
        if self.pull > 0:
            swendsen_wang.bond_complete(labels, sweeper.n_states, self.pull, parent, next_seed(rng))
        elif self.pull < 0:  # repelling bonds would join nearly all, so shift all labels together
            parent[:] = 0
        law = self.potentials, self.columns, self.is_flat
        swendsen_wang.shift_clusters(parent, labels, *law, next_seed(rng))
        return parent, surplus

    def cluster_surplus(self, labels: np.ndarray, clusters: np.ndarray) -> float:
        """Another control variate, just after `clusters` under flat potentials."""
        blocks, n_states = self._edge_blocks, self.sweeper.n_states
        return sum(swendsen_wang.cluster_surplus(*b, labels, clusters, n_states) for b in blocks)

    def sweep(
        self, labels: np.ndarray, rng: Generator, clusters: bool = True, reverse: bool = False
    ) -> None:
        """Clusters, which mix under strong coupling; then sites, which mix under sharp data.

        `reverse` runs the time reversal of that kernel.
        """
        sweeper = self.sweeper
        is_dense = sweeper.site_cost > sweeper.cluster_cost or self.pull > 0
        if clusters and not reverse:
            self.clusters(labels, rng)
        if not (clusters and is_dense and sweeper.is_attracting and self.is_flat):
            self.sites(labels, rng, reverse)  # in the other case they cost much and add little
        if clusters and reverse:
            self.clusters(labels, rng)
