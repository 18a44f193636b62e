"""Exact variable elimination over K states, in O(n · K**width)."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
from scipy import sparse

from pymc_hidden_ising._base.jit import inline, is_finite, kernel
from pymc_hidden_ising._base.numba_internals import as_pointer
from pymc_hidden_ising.graphs.elimination_tree import EliminationTree
from pymc_hidden_ising.graphs.weights import Weights, weights_at
from pymc_hidden_ising.samplers.node_terms import scale_potentials
from pymc_hidden_ising.solvers.elimination.forest import solve_forest
from pymc_hidden_ising.solvers.elimination.passes import (
    FlatTree,
    Work,
    backward,
    draw_backward,
    forward,
)
from pymc_hidden_ising.solvers.interface import (
    N_COUPLINGS,
    ExactSolver,
    as_arrays,
    checked_inputs,
    finish,
    section,
)
from pymc_hidden_ising.solvers.sum_product import combine, split_discord

MAX_TABLE_BYTES = 2**31
_SAFE_LOG_RANGE = 500.0  # exp(-500) leaves ample room above the smallest double
# The sections of the packed integers. The reals are each coupling's load, and then their weights.
_ORDER, _PARENT, _MASK, _MESSAGE_START, _CHILD_START, _CHILDREN = range(6)
_EDGE_START, _EDGE_MASK, _PICKS, _MASK_SIZES, _BLOCK_DIGITS, _SCRATCH_SIZE, _WIDTH = range(6, 13)


@inline
def _unpack(integers: Any, reals: Any) -> FlatTree:
    mask_sizes, edge_mask = section(integers, _MASK_SIZES), section(integers, _EDGE_MASK)
    n_couplings = np.int64(integers[N_COUPLINGS])
    weights = numba.carray(reals, n_couplings * (1 + len(edge_mask)))[n_couplings:]
    return FlatTree(
        section(integers, _ORDER),
        section(integers, _PARENT),
        section(integers, _MASK),
        section(integers, _MESSAGE_START),
        section(integers, _CHILD_START),
        section(integers, _CHILDREN),
        section(integers, _EDGE_START),
        edge_mask,
        section(integers, _PICKS),
        mask_sizes,
        np.int64(section(integers, _BLOCK_DIGITS)[0]),
        np.int64(mask_sizes[-1]),
        numba.carray(as_pointer(weights), (n_couplings, len(edge_mask))),
    )


@inline
def _needs_logs(loads: Any, strengths: np.ndarray) -> bool:
    load = 0.0
    for c in range(len(strengths)):
        load += strengths[c] * loads[c]
    return load > _SAFE_LOG_RANGE


@inline
def _eliminate(
    tree: FlatTree, in_logs: bool, combined: tuple, potentials: np.ndarray
) -> tuple[Work, float]:
    """Run the forward pass. Returns its buffers and log Z."""
    weights, strength, _, violated = combined
    factors, penalties = np.empty(potentials.shape), np.empty(len(weights))
    log_scale = scale_potentials(potentials, factors)
    for edge in range(len(penalties)):
        cost = strength * abs(weights[edge])
        penalties[edge] = -cost if in_logs else math.exp(-cost)
    work = Work(
        potentials if in_logs else factors,
        weights,
        violated,
        penalties,
        np.empty(tree.message_start[-1]),
        np.empty((len(potentials), tree.block)),
        np.empty(tree.block),
        np.empty(tree.block),
        in_logs,
    )
    return work, forward(tree, work) + (0.0 if in_logs else 1.0) * log_scale


def _entry(integers: Any, reals: Any, given: Any, inputs: Any, outputs: Any, scalars: Any) -> int:
    strengths, potentials, marginals, results = as_arrays(integers, given, inputs, outputs, scalars)
    tree, in_logs = _unpack(integers, reals), _needs_logs(reals, strengths)
    combined = combine(tree.weights, strengths)
    weights, _, shared, violated = combined
    if section(integers, _WIDTH)[0] <= 1 and not in_logs:
        log_z, discord = solve_forest(tree, combined, potentials, marginals)
    else:
        work, log_z = _eliminate(tree, in_logs, combined, potentials)
        discord = backward(tree, work, np.zeros(section(integers, _SCRATCH_SIZE)[0]), marginals)
    split_discord(tree.weights, weights, violated, discord, results[1:])
    return finish(log_z + shared, potentials, marginals, results)


@kernel
def _draw(
    integers: np.ndarray,
    reals: np.ndarray,
    strengths: np.ndarray,
    potentials: np.ndarray,
    seed: int,
    labels: np.ndarray,
) -> float:
    """Fill each row of `labels`, if log Z is finite. Returns log Z."""
    tree = _unpack(as_pointer(integers), as_pointer(reals))
    combined = combine(tree.weights, strengths)
    work, log_z = _eliminate(tree, _needs_logs(reals, strengths), combined, potentials)
    if is_finite(log_z):
        draw_backward(tree, work, seed, labels)
    return log_z + combined[2]


@kernel
def _heaviest_load(parent: np.ndarray, to_later: np.ndarray, to_earlier: np.ndarray) -> float:
    """The largest total |weight| of edges that one step's table or its children depend on."""
    loads = to_later.copy()
    for step in range(len(parent)):
        if parent[step] >= 0:
            loads[parent[step]] += loads[step] - to_earlier[step]
    return loads.max()


@cache
def _digit_tables(n_states: int) -> tuple[np.ndarray, np.ndarray, int]:
    """`picks` and `mask_sizes` for blocks of a few hundred columns, and the digits in a block."""
    n_digits = max(1, int(math.log(400, n_states)))
    digits = np.arange(n_states**n_digits)[:, None] // n_states ** np.arange(n_digits) % n_states
    chosen = np.arange(2**n_digits)[:, None] >> np.arange(n_digits) & 1
    place_values = chosen * n_states ** (np.cumsum(chosen, axis=1) - chosen)
    return (place_values @ digits.T).ravel(), n_states ** chosen.sum(axis=1), n_digits


def _scratch_entries(tree: EliminationTree, n_states: int) -> float:
    lengths = np.where(tree.parent >= 0, float(n_states) ** tree.size, 0)
    return float(np.bincount(tree.parent + 1, lengths).max())


def table_bytes(tree: EliminationTree, n_states: int) -> float:
    return 8 * (tree.message_entries(n_states) + _scratch_entries(tree, n_states))


class EliminationSolver(ExactSolver):
    """Any graph with a narrow enough elimination tree."""

    name = "elimination"
    entry = staticmethod(_entry)

    def __init__(self, parts: Sequence[Weights], tree: EliminationTree, n_states: int) -> None:
        n, later = len(tree.order), tree.later
        picks, mask_sizes, block_digits = _digit_tables(n_states)
        sections = {
            _ORDER: tree.order,
            _PARENT: tree.parent,
            _MASK: tree.mask,
            _MESSAGE_START: np.concatenate([[0], np.cumsum(np.int64(n_states) ** tree.size)]),
            _CHILD_START: np.cumsum(np.bincount(tree.parent + 1, minlength=n + 1)),
            _CHILDREN: np.argsort(tree.parent, kind="stable"),
            _EDGE_START: later.indptr,
            _EDGE_MASK: tree.edge_mask,
            _PICKS: picks,
            _MASK_SIZES: mask_sizes,
            _BLOCK_DIGITS: [block_digits],
            _SCRATCH_SIZE: [_scratch_entries(tree, n_states)],
            _WIDTH: [tree.width],
        }
        weights = later.data[None]
        if len(parts) > 1:
            weights = weights_at(parts, *(tree.order[steps] for steps in later.tocoo().coords))
        sizes = (sparse.csr_array((abs(w), later.indices, later.indptr), (n, n)) for w in weights)
        loads = [_heaviest_load(tree.parent, size.sum(axis=1), size.sum(axis=0)) for size in sizes]
        super().__init__(n, n_states, len(parts), sections, np.concatenate([loads, *weights]))
        self.width = tree.width
        per_node = 4.0 * n_states if tree.width <= 1 else 150.0
        self.cost = per_node * n + 2.5 * n_states * tree.message_entries(n_states)

    def __str__(self) -> str:
        return f"variable elimination at width {self.width}"

    def log_z(self, strengths: Any, potentials: np.ndarray) -> float:
        """By the forward pass alone."""
        inputs = checked_inputs(self.integers, strengths, potentials)
        return _draw(self.integers, self.reals, *inputs, 0, np.empty((0, self.n_nodes), np.int8))

    def _draw_into(self, labels: np.ndarray, inputs: tuple, seed: int) -> bool:
        return math.isfinite(_draw(self.integers, self.reals, *inputs, seed, labels))
