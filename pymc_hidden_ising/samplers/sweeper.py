"""Couplings, laid out for sweeps."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pymc_hidden_ising.graphs.weights import Weights, joint_entries
from pymc_hidden_ising.samplers.discord import complete_discord, edge_discord
from pymc_hidden_ising.samplers.gibbs import max_counted_degree
from pymc_hidden_ising.samplers.node_terms import class_sizes

_THREADED_FROM = 100_000  # nodes
_N_BLOCKS, _RUN = 8, 1024  # and the nodes that stay in the cache for both halves
_SPARSE = 12  # neighbours on average, past which sums are quicker than products
_FAINT = 3e-3  # of the heaviest weight: such edges seldom hold a label in place


class Sweeper:
    """The edges of all the stored couplings together. Complete ones stay a single weight each.

    A large graph is cut into blocks of consecutive nodes. Work within different blocks may run
    in threads, and the last block holds the seams. The cut does not depend on the threads.
    """

    def __init__(self, parts: Sequence[Weights], n_states: int) -> None:
        self.parts, self.n_states, self.n_nodes = parts, n_states, len(parts[0])
        n = self.n_nodes
        self.complete_weights = np.array([part.complete_weight or 0.0 for part in parts])
        self.stored = np.flatnonzero(self.complete_weights == 0)
        self.matrix, self.weights = sparse.csr_array((n, n)), np.zeros((1, 0))
        if len(self.stored):
            self.matrix, self.weights = joint_entries([parts[c] for c in self.stored.tolist()])
        self.rows = tuple(
            np.asarray(array, np.int32).view(np.uint32)
            for array in (self.matrix.indptr, self.matrix.indices)
        )
        self.row_sums = np.array([part.max_row_sum for part in parts])
        self.total_weights = np.array([sum(part.weight_totals) for part in parts])
        self.is_attracting = not any(part.weight_totals[1] for part in parts)
        self.max_weight = float(abs(self.weights).max(initial=0.0))
        self.max_degree = int(np.diff(self.rows[0]).max())
        #: The weight of every edge, if the sites can be updated by counting neighbours.
        self.common_weight = None
        countable = len(parts) == 1 and 0 < self.max_degree <= max_counted_degree(n_states)
        if countable and np.ptp(self.weights) == 0:
            self.common_weight = float(self.weights[0, 0])
        is_sparse = self.matrix.nnz < _SPARSE * n and not self.complete_weights.any()
        self.suits_products = is_sparse and self.is_attracting and n_states > 2
        self.last_gains = b"", np.empty(0)
        self._cut_into_blocks()

    def _cut_into_blocks(self) -> None:
        n, entries = self.n_nodes, self.matrix.tocoo(copy=False)
        upper = entries.row < entries.col
        first, second = (ends[upper].astype(np.uint32) for ends in entries.coords)
        weights = self.weights.compress(upper, axis=1)
        # Even nodes of a run, then odd ones: an update seldom waits for the one before it.
        order = np.arange(n, dtype=np.uint32)
        order = order[np.argsort(order // _RUN * 2 + order % 2, kind="stable")]
        self.node_blocks, self.edge_blocks = [order], [(first, second, weights)]
        if n < _THREADED_FROM or self.complete_weights.any():
            return
        block = (np.arange(n) * _N_BLOCKS // n).astype(np.int8)
        crossing = block[first] != block[second]
        edge_block = np.where(crossing, _N_BLOCKS, block[first])
        block[first[crossing]] = block[second[crossing]] = _N_BLOCKS
        self.node_blocks = [order[block[order] == b] for b in range(_N_BLOCKS + 1)]
        masks = (edge_block == b for b in range(_N_BLOCKS + 1))
        self.edge_blocks = [(first[m], second[m], weights.compress(m, axis=1)) for m in masks]

    @cached_property
    def reversed_node_blocks(self) -> list[np.ndarray]:
        return [nodes[::-1].copy() for nodes in self.node_blocks]

    @cached_property
    def is_faint(self) -> np.ndarray:
        """Which entries are far lighter than the heaviest, if together they hardly matter."""
        sizes = abs(self.weights).sum(axis=0)
        is_faint = sizes < _FAINT * self.max_weight
        return is_faint & (sizes @ is_faint < _FAINT * self.n_nodes * min(self.max_weight, 1))

    @cached_property
    def links(self) -> sparse.csr_array:
        """True on each stored edge that is not faint."""
        pattern = ~self.is_faint, self.matrix.indices, self.matrix.indptr
        links = sparse.csr_array(pattern, self.matrix.shape, copy=True)
        links.eliminate_zeros()
        return links

    def check(self, labels: np.ndarray) -> None:
        """The kernels do not check their indices, so nothing reaches them without this."""
        if labels.dtype != np.int8 or labels.shape != (self.n_nodes,):
            raise ValueError(
                f"Expected {self.n_nodes} int8 labels, got {labels.dtype} of shape {labels.shape}."
            )
        if labels.view(np.uint8).max() >= self.n_states:
            raise ValueError(f"Labels must be state numbers from 0 to {self.n_states - 1}.")

    def discords(self, labels: np.ndarray) -> np.ndarray:
        """Each coupling's discord."""
        if labels.shape != (self.n_nodes,):
            self.check(labels)
        found = np.zeros(len(self.parts))
        for row, c in enumerate(self.stored):
            for first, second, weights in self.edge_blocks:
                found[c] += edge_discord(first, second, weights[row], labels)
        if len(self.stored) < len(found):
            sizes = class_sizes(labels, self.n_states)
            for c in np.flatnonzero(self.complete_weights):
                found[c] = complete_discord(sizes, self.n_nodes, self.complete_weights[c])
        return found

    def summary(self, labels: np.ndarray, discords: np.ndarray | None = None) -> np.ndarray:
        """Each coupling's satisfied share of its weight, and the class sizes from the largest."""
        discords = self.discords(labels) if discords is None else discords
        agreement = 1 - discords / np.maximum(self.total_weights, 1e-300)
        return np.concatenate([agreement, np.sort(class_sizes(labels, self.n_states))[::-1]])

    @cached_property
    def ground_state(self) -> np.ndarray | None:
        """Labels 0 and 1 that violate no edge, or None if the weights are frustrated."""
        n = self.n_nodes
        if self.is_attracting:
            return np.zeros(n, np.int8)
        if self.complete_weights.any():
            return None
        # Node i means "i is 0" and node n + i for "i is 1"; edges join what must hold together.
        same, other = (
            sum(sign * part._matrix() > 0 for part in self.parts) for sign in (1.0, -1.0)
        )
        cover = sparse.block_array([[same, other], [other, same]])
        component = csgraph.connected_components(cover, directed=False)[1]
        if (component[:n] == component[n:]).any():
            return None
        return (component[:n] > component[n:]).astype(np.int8)

    @property
    def is_frustrated(self) -> bool:
        """Repelling edges are harmless only with two states, and if all can be satisfied."""
        return not self.is_attracting and (self.n_states > 2 or self.ground_state is None)

    @cached_property
    def site_cost(self) -> float:
        """Rough nanoseconds for a sweep of the sites, calls from Python included."""
        per_state = 1.0 if self.common_weight or self.suits_products else 4.0
        return 5000 + (2 + per_state * self.n_states) * self.n_nodes + 0.7 * self.matrix.nnz

    @cached_property
    def cluster_cost(self) -> float:
        """The same for a sweep of the clusters."""
        per_edge = 2.0 if self.matrix.nnz < 40 * self.n_nodes else 0.5
        return 10_000 + (5 + 3.0 * self.n_states) * self.n_nodes + per_edge * self.matrix.nnz
