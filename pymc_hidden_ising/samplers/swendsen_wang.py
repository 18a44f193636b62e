"""Swendsen-Wang cluster updates, for any number of states and signed weights.

Each satisfied edge becomes a bond with probability 1 - exp(-strength · |weight|). Adding the same
number modulo K to all the labels of a cluster keeps its bonds satisfied, whatever their signs,
so each cluster draws such a shift from its nodes' potentials alone.

Clusters are a union-find forest, `parent`, in which a parent never comes after its child.
"""

import math

import numpy as np

from pymc_hidden_ising._base.jit import exp_nonpositive, inline, kernel, larger
from pymc_hidden_ising.samplers.discord import is_violated
from pymc_hidden_ising.samplers.node_terms import column_of
from pymc_hidden_ising.samplers.randomness import (
    add_noise,
    best_state,
    failures_before_success,
    uniform,
)

SKIP_BELOW = 0.05  # bonds this rare are found faster by jumping from one candidate to the next
_BATCH = 1024


@inline
def _root(parent: np.ndarray, node: int) -> int:
    node = parent[parent[node]]
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@inline
def _unite(parent: np.ndarray, a: int, b: int) -> None:
    root_a, root_b = _root(parent, a), _root(parent, b)
    root = min(root_a, root_b)
    parent[root_a] = parent[root_b] = parent[a] = parent[b] = root


@kernel
def bond_edges(
    first: np.ndarray,
    second: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    strength: float,
    max_weight: float,
    parent: np.ndarray,
    seed: int,
) -> float:
    """Draw the bonds on these edges, and merge the clusters that they join.

    Returns the bonds' total |weight| less its expectation, or 0 where bonds are rare.
    """
    rate = strength * max_weight
    if not rate:
        return 0.0
    if rate < SKIP_BELOW:
        edge = failures_before_success(rate, uniform(seed, -1))
        while edge < len(first):
            share = math.expm1(-strength * abs(weights[edge])) / math.expm1(-rate)
            satisfied = not is_violated(labels[first[edge]], labels[second[edge]], weights[edge])
            if satisfied and uniform(seed, 2 * edge) < share:
                _unite(parent, first[edge], second[edge])
            edge += 1 + failures_before_success(rate, uniform(seed, 2 * edge + 1))
        return 0.0
    # Bonds are collected without a branch, which the processor could not predict.
    is_bond, bonds, surplus = np.empty(_BATCH, np.bool_), np.empty(_BATCH, np.uint32), 0.0
    for start in range(0, len(first), _BATCH):
        ends, other_ends = first[start : start + _BATCH], second[start : start + _BATCH]
        batch = weights[start : start + _BATCH]
        for i in range(len(batch)):
            is_bond[i] = labels[ends[i]] == labels[other_ends[i]]
        for i in range(len(batch)):
            chance = 1 - exp_nonpositive(-strength * abs(batch[i]))
            chance = chance if is_bond[i] == (batch[i] > 0) else 0.0
            is_bond[i] = uniform(seed, start + i) < chance
            surplus += abs(batch[i]) * ((1.0 if is_bond[i] else 0.0) - chance)
        count = np.uint64(0)
        for i in range(len(batch)):
            bonds[count] = i
            count += np.uint64(is_bond[i])
        for bond in range(count):
            _unite(parent, ends[bonds[bond]], other_ends[bonds[bond]])
    return surplus


@kernel
def cluster_surplus(
    first: np.ndarray,
    second: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    clusters: np.ndarray,
    n_states: int,
) -> float:
    """The discord after uniform shifts of these clusters, less its expectation."""
    surplus = 0.0
    for edge in range(len(first)):
        a, b, weight = first[edge], second[edge], weights[edge]
        cost = abs(weight) * is_violated(labels[a], labels[b], weight)
        surplus += (clusters[a] != clusters[b]) * (
            cost - larger(weight, 0.0) + weight * (1 / n_states)
        )
    return surplus


@kernel
def bond_complete(
    labels: np.ndarray, n_states: int, rate: float, parent: np.ndarray, seed: int
) -> None:
    """The bonds of an attracting complete graph in O(n).

    Within each state they form an Erdős–Rényi graph. It is explored breadth first, and only
    pairs with a node that has not been reached yet are tried.
    """
    members, counter = np.empty(len(labels), np.uint32), 0
    for state in range(n_states):
        count = 0
        for node in range(len(labels)):
            members[count] = node
            count += labels[node] == state
        reached = 0
        for active in range(count):
            reached = max(reached, active + 1)
            candidate = reached
            while True:
                counter += 1
                candidate += failures_before_success(rate, uniform(seed, counter))
                if candidate >= count:
                    break
                _unite(parent, members[active], members[candidate])
                members[reached], members[candidate] = members[candidate], members[reached]
                reached += 1
                candidate += 1


@inline
def _shifted(label: int, shift: int, n_states: int) -> int:
    return np.uint64(label + shift - n_states * (label + shift >= n_states))  # type: ignore[return-value]


@kernel
def shift_clusters(
    parent: np.ndarray,
    labels: np.ndarray,
    potentials: np.ndarray,
    columns: np.ndarray,
    flat: bool,
    seed: int,
) -> None:
    """Draw and apply each cluster's shift, and leave the clusters' numbers in `parent`.

    `flat` says that the potentials favour no state.
    """
    (n_states, n_columns), n = potentials.shape, len(labels)
    # Replace each parent by the number of its cluster, which that parent has already got.
    n_clusters = 0
    for node in range(n):
        is_root = parent[node] == node
        parent[node] = n_clusters if is_root else parent[parent[node]]
        n_clusters += is_root
    shifts = np.empty(n_clusters, np.int8)
    if flat:
        for cluster in range(n_clusters):
            shifts[cluster] = int(uniform(seed, cluster) * n_states)
    else:
        scores = np.zeros((n_clusters, n_states))
        for node in range(n):
            column = column_of(node, columns, n_columns)
            for shift in range(n_states):
                state = _shifted(labels[node], shift, n_states)
                scores[parent[node], shift] += potentials[state, column]
        add_noise(scores, seed, 0)
        for cluster in range(n_clusters):
            shifts[cluster] = best_state(scores, cluster)
    for node in range(n):
        labels[node] = _shifted(labels[node], shifts[parent[node]], n_states)
