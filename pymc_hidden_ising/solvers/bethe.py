"""Loopy belief propagation and the Bethe approximation to log Z. Exact on trees.

Under a strong coupling the messages have several fixed points, one for each phase. Taking the best
would put a kink into log Z wherever two trade places, as at a field of 0. So their Zs are added.
"""

import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from scipy.sparse.csgraph import connected_components

from pymc_hidden_ising._base.jit import inline, is_finite
from pymc_hidden_ising.graphs.matrices import reverse_entries
from pymc_hidden_ising.graphs.weights import Weights, joint_entries
from pymc_hidden_ising.samplers.node_terms import scale_potentials
from pymc_hidden_ising.solvers.interface import (
    NOT_CONVERGED,
    SOLVED,
    Solver,
    as_arrays,
    finish,
    section,
)
from pymc_hidden_ising.solvers.sum_product import across_edge, combine, edge_factors, split_discord

_MAX_SWEEPS = 2000
_DAMP_FROM = 100  # damping slows the easy cases, so it starts only if they have not finished
_TOLERANCE = 1e-10
_MAX_EDGE_STRENGTH = 200.0  # beyond it, products of messages can underflow
_WEAK_GAIN = 0.5  # up to it, the square lattice's response to a field is right to about 1%
_INDPTR, _INDICES, _REVERSE = range(3)  # the sections of the packed integers


@inline
def _update_belief(
    factors: np.ndarray, incoming: np.ndarray, indptr: np.ndarray, node: int, beliefs: np.ndarray
) -> tuple[float, float]:
    """Normalise a node's belief. Returns the normaliser as a log part and a plain part."""
    n_states, log_scale, total = len(factors), 0.0, 0.0
    for k in range(n_states):
        beliefs[k, node] = factors[k, node]
        total += factors[k, node]
    for entry in range(indptr[node], indptr[node + 1]):
        scale = 1.0
        if total < 1e-30:
            scale, log_scale = 1 / total, log_scale + math.log(total)
        total = 0.0
        for k in range(n_states):
            beliefs[k, node] *= scale * incoming[k, entry]
            total += beliefs[k, node]
    for k in range(n_states):
        beliefs[k, node] /= total
    return log_scale, total


@inline
def _cavity(
    beliefs: np.ndarray, incoming: np.ndarray, node: int, entry: int, out: np.ndarray, column: int
) -> None:
    for k in range(len(beliefs)):
        out[k, column] = beliefs[k, node] / incoming[k, entry]


@inline
def _propagate(
    graph: tuple, edges: np.ndarray, factors: np.ndarray, incoming: np.ndarray, beliefs: np.ndarray
) -> bool:
    """Sweep the nodes, forward and backward in turn, until no message moves."""
    (indptr, _, reverse), (n_states, n) = graph, factors.shape
    cavity = np.empty((n_states, 2))
    for sweep in range(_MAX_SWEEPS):
        change, kept = 0.0, 0.5 * (sweep >= _DAMP_FROM)
        for position in range(n):
            node = n - 1 - position if sweep % 2 else position
            _update_belief(factors, incoming, indptr, node, beliefs)
            for entry in range(indptr[node], indptr[node + 1]):
                _cavity(beliefs, incoming, node, entry, cavity, 0)
                total = 0.0
                for k in range(n_states):
                    cavity[k, 1] = across_edge(
                        cavity, 0, n_states, k, edges[entry, 0], edges[entry, 1]
                    )
                    total += cavity[k, 1]
                for k in range(n_states):
                    new, old = cavity[k, 1] / total, incoming[k, reverse[entry]]
                    change = max(change, abs(new - old) - _TOLERANCE * old)
                    incoming[k, reverse[entry]] = kept * old + (1 - kept) * new
        if change <= 0:
            return True
    return False


@inline
def _log_z_and_discord(
    graph: tuple,
    weights: np.ndarray,
    edges: np.ndarray,
    factors: np.ndarray,
    incoming: np.ndarray,
    beliefs: np.ndarray,
    violated: np.ndarray,
) -> tuple[float, float]:
    """The Bethe log Z, less the potentials' scale, and the mean discord under the edge beliefs."""
    (indptr, indices, reverse), (n_states, n) = graph, factors.shape
    log_z, discord, cavity = 0.0, 0.0, np.empty((n_states, 2))
    for node in range(n):
        log_scale, total = _update_belief(factors, incoming, indptr, node, beliefs)
        log_z += log_scale + math.log(total)
        for entry in range(indptr[node], indptr[node + 1]):
            if indices[entry] < node:
                _cavity(beliefs, incoming, node, entry, cavity, 0)
                _cavity(beliefs, incoming, indices[entry], reverse[entry], cavity, 1)
                same = other = 0.0
                for k in range(n_states):
                    same += cavity[k, 0] * cavity[k, 1] * edges[entry, 0]
                    other += cavity[k, 0] * across_edge(
                        cavity, 1, n_states, k, 0.0, edges[entry, 1]
                    )
                log_z += math.log(same + other)
                weight = weights[entry]
                chance = (other if weight > 0 else same) / (same + other)
                discord += abs(weight) * chance
                if len(violated):
                    violated[entry] = violated[reverse[entry]] = chance
    return log_z, discord


@inline
def _has_one_fixed_point(graph: tuple, edges: np.ndarray) -> bool:
    """Whether messages contract (Mooij and Kappen, 2007)."""
    indptr, previous, gain = graph[0], -1.0, 0.0
    for node in range(len(indptr) - 1):
        total, weakest = 0.0, 1.0
        for entry in range(indptr[node], indptr[node + 1]):
            penalty = edges[entry, 0] * edges[entry, 1]
            if penalty != previous:
                previous, gain = penalty, (1 - penalty) / (1 + penalty)
            total, weakest = total + gain, min(weakest, gain)
        if total - weakest >= 1:
            return False
    return True


@inline
def _add_phases(
    found: np.ndarray, beliefs: np.ndarray, marginals: np.ndarray, results: np.ndarray
) -> float:
    """Mix fixed points by their Z. Rows of `found` are [log Z, *discords], and copies share."""
    count, n_states, n = len(found), beliefs.shape[1], beliefs.shape[2]
    shares, top, total = np.empty(count), -np.inf, 0.0
    for a in range(count):
        top = max(top, found[a, 0])
    for a in range(count):
        copies = 1.0
        for b in range(count):
            distance = 0.0
            for k in range(n_states * (a != b)):
                for node in range(n):
                    distance += (beliefs[a, k, node] - beliefs[b, k, node]) ** 2
            copies += math.exp(-distance) * (a != b)
        shares[a] = math.exp(found[a, 0] - top) / copies
        total += shares[a]
    marginals.fill(0.0)
    results.fill(0.0)
    for a in range(count):
        for index in range(len(results)):
            results[index] += shares[a] / total * found[a, index]
        for k in range(n_states):
            for node in range(n):
                marginals[k, node] += shares[a] / total * beliefs[a, k, node]
    return top + math.log(total)


def _entry(integers: Any, reals: Any, given: Any, inputs: Any, outputs: Any, scalars: Any) -> int:
    strengths, potentials, marginals, results = as_arrays(integers, given, inputs, outputs, scalars)
    graph = (section(integers, _INDPTR), section(integers, _INDICES), section(integers, _REVERSE))
    each, (n_states, n) = numba.carray(reals, (len(strengths), len(graph[1]))), potentials.shape
    weights, strength, shared, violated = combine(each, strengths)
    factors = np.empty((n_states, n))
    log_scale = scale_potentials(potentials, factors) + shared / 2  # each edge has two entries
    if not is_finite(log_scale + strength):
        return finish(np.nan, potentials, marginals, results)
    edges, in_range = np.empty((len(weights), 2)), True
    for entry in range(len(weights)):
        cap = _MAX_EDGE_STRENGTH / abs(weights[entry])
        edges[entry, 0], edges[entry, 1] = edge_factors(min(strength, cap), weights[entry])
        in_range &= strength <= cap

    # Messages start even, and then leaning toward each state in turn.
    n_starts, count = 1 if _has_one_fixed_point(graph, edges) else 1 + n_states, 0
    found, beliefs = np.empty((n_starts, len(results))), np.empty((n_starts, n_states, n))
    for start in range(n_starts):
        incoming = np.full((n_states, len(weights)), 0.01 if start else 1.0)
        incoming[start - 1] = 1.0
        converged = _propagate(graph, edges, factors, incoming, beliefs[count])
        found[count, 0], discord = _log_z_and_discord(
            graph, weights, edges, factors, incoming, beliefs[count], violated
        )
        split_discord(each, weights, violated, discord, found[count, 1:])
        count += converged
    log_z = _add_phases(found[: max(count, 1)], beliefs, marginals, results)
    for c in range(len(strengths) * (len(strengths) > 1)):
        results[1 + c] /= 2
    finish(log_scale + log_z, potentials, marginals, results)
    return SOLVED if count and in_range else NOT_CONVERGED


class BetheSolver(Solver):
    """Any graph. Each sweep costs O(edges · K²)."""

    name = "bethe"
    entry = staticmethod(_entry)
    may_not_converge = True

    def __init__(self, parts: Sequence[Weights], n_states: int) -> None:
        matrix, weights = joint_entries(parts)
        sections = {
            _INDPTR: matrix.indptr,
            _INDICES: matrix.indices,
            _REVERSE: reverse_entries(matrix),
        }
        super().__init__(matrix.shape[0], n_states, len(parts), sections, weights)
        self._matrix = matrix

    @property
    def is_exact(self) -> bool:
        """Whether the graph has no loops."""
        n_trees = connected_components(self._matrix, directed=False, return_labels=False)
        return self._matrix.nnz == 2 * (self.n_nodes - n_trees)

    def is_weak(self, strengths: np.ndarray) -> bool:
        """Whether a message fades so fast, under each row of strengths, that loops hardly count."""
        strongest = strengths.reshape(-1, strengths.shape[-1]).max(axis=0)
        gains = np.tanh(strongest @ abs(self.reals.reshape(len(strongest), -1)) / 2)
        firsts = np.unique(self._matrix.indptr)[:-1]
        onward = np.add.reduceat(gains, firsts) - np.minimum.reduceat(gains, firsts)
        return onward.max() <= _WEAK_GAIN

    def __str__(self) -> str:
        return "the Bethe approximation"
