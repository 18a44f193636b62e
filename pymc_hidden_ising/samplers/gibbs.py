"""Single-site Gibbs updates, and the conditional probabilities behind them.

`rows` is a sparse matrix's (indptr, indices). `pull` is strength · weight of a complete graph on
the same nodes, which enters through the number of nodes in each state.
"""

import numpy as np

from pymc_hidden_ising._base.jit import inline, kernel, larger
from pymc_hidden_ising.samplers.node_terms import column_of, scale_potentials
from pymc_hidden_ising.samplers.randomness import add_noise, best_state, choose, uniform

_BATCH = 256


def max_counted_degree(n_states: int) -> int:
    """The most neighbours that `update_by_counts` can count."""
    return 2 ** (63 // n_states) - 1


@inline
def _by_counts(
    n_states: int,
    nodes: np.ndarray,
    rows: tuple,
    labels: np.ndarray,
    powers: np.ndarray,
    factors: np.ndarray,
    columns: np.ndarray,
    seed: int,
) -> None:
    (indptr, indices), running = rows, np.empty(n_states)
    bits = np.uint64(63 // n_states)
    mask = (np.uint64(1) << bits) - np.uint64(1)
    for node in nodes:
        counts, entry, stop = np.uint64(0), np.uint64(indptr[node]), indptr[node + np.uint32(1)]
        while entry < stop:  # as a while loop, it is spared the set-up for vectors
            counts += np.uint64(1) << (bits * np.uint8(labels[indices[entry]]))
            entry += np.uint64(1)
        column, total, state = column_of(node, columns, factors.shape[1]), 0.0, 0
        for k in range(n_states):
            total += factors[k, column] * powers[(counts >> (bits * np.uint64(k))) & mask]
            running[k] = total
        threshold = uniform(seed, node) * total
        for k in range(n_states - 1):
            state += running[k] < threshold
        labels[node] = state


@kernel
def update_by_counts(
    nodes: np.ndarray,
    rows: tuple,
    labels: np.ndarray,
    powers: np.ndarray,
    factors: np.ndarray,
    columns: np.ndarray,
    seed: int,
) -> None:
    """Redraw each of `nodes` in turn, where all edges have one weight.

    One integer counts the neighbours in every state, and `powers` holds the factor of each count.
    So a node costs one random number, and no exponential or logarithm.
    """
    if len(factors) == 2:  # constants let the loops over the states unroll
        _by_counts(2, nodes, rows, labels, powers, factors, columns, seed)
    elif len(factors) == 3:
        _by_counts(3, nodes, rows, labels, powers, factors, columns, seed)
    else:
        _by_counts(len(factors), nodes, rows, labels, powers, factors, columns, seed)


@kernel
def update_by_products(
    nodes: np.ndarray,
    rows: tuple,
    labels: np.ndarray,
    gains: np.ndarray,
    factors: np.ndarray,
    columns: np.ndarray,
    seed: int,
) -> None:
    """Redraw each of `nodes` in turn, where each edge has a gain of at least 1 for agreeing.

    No factor exceeds 1, which bounds the chance of all the other states. A random number that is
    further than that from both 0 and 1 keeps the label, and then they need no computing.
    """
    (indptr, indices), (n_states, n_columns) = rows, factors.shape
    weights = np.empty(n_states)
    for node in nodes:
        column, label = column_of(node, columns, n_columns), np.uint8(labels[node])
        first, stop = np.uint64(indptr[node]), indptr[node + np.uint32(1)]
        own, every, entry = 1.0, n_states - 1.0, first
        while entry < stop:
            own *= larger(gains[entry] * (np.uint8(labels[indices[entry]]) == label), 1.0)
            every *= gains[entry]
            entry += np.uint64(1)
        chance = uniform(seed, node)
        nearest = min(chance, 1 - chance)
        if nearest * factors[label, column] * own > (1 - nearest) * every / own:
            continue
        for k in range(n_states):
            weights[k] = factors[k, column]
        while first < stop:
            weights[np.uint8(labels[indices[first]])] *= gains[first]
            first += np.uint64(1)
        labels[node] = choose(weights, chance)


@inline
def _counts(labels: np.ndarray, n_states: int, pull: float) -> np.ndarray:
    counts = np.zeros(n_states)
    for node in range(len(labels) if pull else 0):
        counts[labels[node]] += 1
    return counts


@kernel
def update_by_scores(
    nodes: np.ndarray,
    rows: tuple,
    labels: np.ndarray,
    weights: np.ndarray,
    strength: float,
    pull: float,
    potentials: np.ndarray,
    columns: np.ndarray,
    seed: int,
) -> None:
    """Redraw each of `nodes` in turn, for any weights and without overflow.

    Each node takes the best state after noise is added to its potentials. The noise does not depend
    on the neighbours, so it is made for a whole batch of nodes with vector instructions.
    """
    (indptr, indices), (n_states, n_columns) = rows, potentials.shape
    counts = _counts(labels, n_states, pull)
    for start in range(0, len(nodes), _BATCH):
        batch = nodes[start : start + _BATCH]
        scores = np.empty((len(batch), n_states))
        for k in range(n_states):
            for row in range(len(batch)):
                scores[row, k] = potentials[k, column_of(batch[row], columns, n_columns)]
        add_noise(scores, seed, start * n_states)
        for row in range(len(batch)):
            node = batch[row]
            entries = range(indptr[node], indptr[node + np.uint32(1)])
            if pull:
                counts[labels[node]] -= 1
                for k in range(n_states):
                    scores[row, k] += pull * counts[k]
            if n_states == 2:  # one sum, which stays in a register
                lean = 0.0
                for entry in entries:
                    lean += weights[entry] * (2 * labels[indices[entry]] - 1)
                labels[node] = strength * lean > scores[row, 0] - scores[row, 1]
            else:
                for entry in entries:
                    scores[row, np.uint8(labels[indices[entry]])] += strength * weights[entry]
                labels[node] = best_state(scores, row)
            if pull:
                counts[labels[node]] += 1


@inline
def _add_neighbours(
    graph: tuple, labels: np.ndarray, counts: np.ndarray, first: int, scores: np.ndarray
) -> None:
    (indptr, indices), weights, strength, pull = graph
    for offset in range(scores.shape[1]):
        node = np.uint64(first + offset)
        entry, stop = np.uint64(indptr[node]), indptr[node + np.uint64(1)]
        while entry < stop:
            scores[np.uint8(labels[indices[entry]]), offset] += strength * weights[entry]
            entry += np.uint64(1)
        for k in range(len(counts) if pull else 0):
            scores[k, offset] += pull * (counts[k] - (k == labels[node]))


@kernel
def neighbour_scores(
    graph: tuple, labels: np.ndarray, n_states: int, first: int, stop: int
) -> np.ndarray:
    """What the other labels add to the potentials of these nodes. `graph` is as in `Target`."""
    scores = np.zeros((n_states, stop - first))
    _add_neighbours(graph, labels, _counts(labels, n_states, graph[3]), first, scores)
    return scores


@kernel
def add_conditionals(
    graph: tuple, labels: np.ndarray, potentials: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    """Add each node's probabilities given all the other labels to `out`, of shape (K, n)."""
    n_states, n_columns = potentials.shape
    counts, totals = _counts(labels, n_states, graph[3]), np.empty(_BATCH)
    for start in range(0, len(labels), _BATCH):
        size = min(_BATCH, len(labels) - start)
        scores, factors = np.empty((n_states, size)), np.empty((n_states, size))
        for k in range(n_states):
            for i in range(size):
                scores[k, i] = potentials[k, column_of(start + i, columns, n_columns)]
        _add_neighbours(graph, labels, counts, start, scores)
        scale_potentials(scores, factors)
        totals.fill(0.0)
        for k in range(n_states):
            for i in range(size):
                totals[i] += factors[k, i]
        for k in range(n_states):
            row = out[k, start : start + size]
            for i in range(size):
                row[i] += factors[k, i] / totals[i]
