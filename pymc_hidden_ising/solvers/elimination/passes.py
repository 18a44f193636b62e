"""The passes of variable elimination: messages forward, then marginals or draws backward.

A step's table has a row for each state of its node and a column for each labelling of its
separator. Tables are never stored. They are rebuilt from the children's messages in blocks of
columns that fit in the cache; only the messages, which are the column sums, are kept.

Tables hold products, scaled so that each message peaks at 1. An entry can fall below its peak
by no more than the edges that cross the separator allow, so the solver knows in advance the
strength at which products could underflow. From there on, tables hold logarithms instead.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pymc_hidden_ising._base.jit import exp_nonpositive, inline, larger
from pymc_hidden_ising.samplers.randomness import choose, uniform


class FlatTree(NamedTuple):
    """An `EliminationTree` as flat arrays. Messages lie end to end in one buffer."""

    order: np.ndarray
    parent: np.ndarray
    mask: np.ndarray
    message_start: np.ndarray
    child_start: np.ndarray
    children: np.ndarray
    edge_start: np.ndarray
    edge_mask: np.ndarray
    picks: np.ndarray  # [mask, column]: the masked digits of a column within one block
    mask_sizes: np.ndarray  # [mask]: K ** (number of digits in it)
    block_digits: Any
    block: Any  # K ** block_digits
    weights: np.ndarray  # (couplings, edges)


class Work(NamedTuple):
    """The buffers of one call."""

    factors: np.ndarray  # (K, n) node factors
    weights: np.ndarray  # of all the couplings combined
    violated: np.ndarray  # each edge's chance of being violated, if there are several couplings
    penalties: np.ndarray  # each edge's factor when it is violated
    messages: np.ndarray
    table: np.ndarray  # (K, block)
    totals: np.ndarray  # (block,)
    shifts: np.ndarray  # (block,) logs taken out of the columns
    in_logs: bool


@inline
def _pick(tree: FlatTree, mask: int, column: int) -> int:
    """The number formed by the digits of `column` that `mask` selects."""
    picked, scale = 0, 1
    while mask and column:
        low = mask & ((1 << tree.block_digits) - 1)
        picked += scale * tree.picks[low * tree.block + column % tree.block]
        scale *= tree.mask_sizes[low]
        mask, column = mask >> tree.block_digits, column // tree.block
    return picked


@inline
def _locate(tree: FlatTree, mask: int, block_number: int) -> tuple[int, int]:
    """A block's first entry in a factor, and where `picks` lists the offsets of its columns."""
    low = mask & ((1 << tree.block_digits) - 1)
    first = _pick(tree, mask >> tree.block_digits, block_number) * tree.mask_sizes[low]
    return first, low * tree.block


@inline
def _times(a: float, b: float, in_logs: bool) -> float:
    return a + b if in_logs else a * b


@inline
def _length(tree: FlatTree, step: int) -> int:
    return tree.message_start[step + 1] - tree.message_start[step]


@inline
def _is_violated(
    tree: FlatTree, first: int, picks: int, column: int, state: int, weight: float
) -> Any:
    other_end = tree.picks[np.uint64(picks + column)]
    return (other_end == np.int32(state - first)) != (weight > 0)


@inline
def _skips_last_bit(tree: FlatTree, mask: int, width: int) -> bool:
    """Whether two-state columns map to a message in pairs, as in any sweep: no lookups then."""
    return tree.mask_sizes[1] == 2 and width > 1 and mask & (width - 1) == width - 2


@inline
def _fill(tree: FlatTree, work: Work, step: int, block_number: int, width: int) -> None:
    """Build one block of a step's table, as plain numbers, and its column totals."""
    table, in_logs, n_states = work.table, work.in_logs, len(work.table)
    for k in range(n_states):
        factor = work.factors[k, tree.order[step]]
        for j in range(width):
            table[k, j] = factor
    for edge in range(tree.edge_start[step], tree.edge_start[step + 1]):
        first, picks = _locate(tree, tree.edge_mask[edge], block_number)
        penalty, weight = work.penalties[edge], work.weights[edge]
        for k in range(n_states):
            for j in range(width):
                entry, violated = table[k, j], _is_violated(tree, first, picks, j, k, weight)
                table[k, j] = _times(entry, penalty, in_logs) if violated else entry
    for slot in range(tree.child_start[step], tree.child_start[step + 1]):
        child = tree.children[slot]
        first, picks = _locate(tree, tree.mask[child], block_number)
        for k in range(n_states):
            row = tree.message_start[child] + k * (_length(tree, child) // n_states) + first
            if _skips_last_bit(tree, tree.mask[child], width):
                for j in range(width // 2):
                    entry = work.messages[np.uint64(row + j)]
                    table[k, 2 * j] = _times(table[k, 2 * j], entry, in_logs)
                    table[k, 2 * j + 1] = _times(table[k, 2 * j + 1], entry, in_logs)
                continue
            for j in range(width):
                entry = work.messages[np.uint64(row + tree.picks[np.uint64(picks + j)])]
                table[k, j] = _times(table[k, j], entry, in_logs)
    if in_logs:
        for k in range(n_states):
            for j in range(width):
                work.shifts[j] = table[k, j] if k == 0 else larger(table[k, j], work.shifts[j])
        for k in range(n_states):
            for j in range(width):
                table[k, j] = exp_nonpositive(table[k, j] - work.shifts[j])
    for j in range(width):
        work.totals[j] = table[0, j] + table[1, j]
    for k in range(2, n_states):
        for j in range(width):
            work.totals[j] += table[k, j]


@inline
def forward(tree: FlatTree, work: Work) -> float:
    """Compute every message. Returns the log of the scales that were taken out of them."""
    log_z, messages = 0.0, work.messages
    for step in range(len(tree.order)):
        start, length = tree.message_start[step], _length(tree, step)
        width = min(length, tree.block)
        for block_number in range(length // width):
            _fill(tree, work, step, block_number, width)
            offset = start + block_number * width
            for j in range(width):
                messages[np.uint64(offset + j)] = work.totals[j]
            if work.in_logs:
                for j in range(width):
                    messages[offset + j] = math.log(work.totals[j]) + work.shifts[j]
        log_z += _rescale(messages[start : start + length], work.in_logs)
    return log_z


@inline
def _rescale(message: np.ndarray, in_logs: bool) -> float:
    if in_logs:
        peak = message[0]
        for j in range(len(message)):
            peak = larger(message[j], peak)
    else:  # non-negative doubles sort like their bits, and an integer maximum vectorises
        bits, largest = message.view(np.int64), 0
        for j in range(len(bits)):
            largest = max(largest, bits[j])
        peak = np.int64(largest).view(np.float64)
    inverse = -peak if in_logs else 1 / peak
    for j in range(len(message)):
        message[j] = _times(message[j], inverse, in_logs)
    return peak if in_logs else math.log(peak)


@inline
def backward(tree: FlatTree, work: Work, scratch: np.ndarray, marginals: np.ndarray) -> float:
    """Replace each message by its separator's marginal law. Returns the mean discord."""
    discord, table, messages, n_states = 0.0, work.table, work.messages, len(work.table)
    for step in range(len(tree.order) - 1, -1, -1):
        start, length = tree.message_start[step], _length(tree, step)
        width, node = min(length, tree.block), tree.order[step]
        slots = range(tree.child_start[step], tree.child_start[step + 1])
        if tree.parent[step] < 0:
            messages[start] = 1.0
        for k in range(n_states):
            marginals[k, node] = 0.0
        for block_number in range(length // width):
            _fill(tree, work, step, block_number, width)
            offset = start + block_number * width
            for j in range(width):
                work.totals[j] = messages[np.uint64(offset + j)] / work.totals[j]
            for k in range(n_states):
                total = 0.0
                for j in range(width):
                    table[k, j] *= work.totals[j]
                    total += table[k, j]
                marginals[k, node] += total
            for edge in range(tree.edge_start[step], tree.edge_start[step + 1]):
                first, picks = _locate(tree, tree.edge_mask[edge], block_number)
                weight, chance = work.weights[edge], 0.0
                for k in range(n_states):
                    for j in range(width):
                        entry = table[k, j]
                        chance += entry if _is_violated(tree, first, picks, j, k, weight) else 0.0
                discord += abs(weight) * chance
                if len(work.violated):
                    work.violated[edge] += chance
            used = 0
            for slot in slots:
                child = tree.children[slot]
                first, picks = _locate(tree, tree.mask[child], block_number)
                for k in range(n_states):
                    row = used + k * (_length(tree, child) // n_states) + first
                    if _skips_last_bit(tree, tree.mask[child], width):
                        for j in range(width // 2):
                            scratch[np.uint64(row + j)] += table[k, 2 * j] + table[k, 2 * j + 1]
                        continue
                    for j in range(width):
                        scratch[np.uint64(row + tree.picks[np.uint64(picks + j)])] += table[k, j]
                used += _length(tree, child)
        used = 0
        for slot in slots:
            child = tree.children[slot]
            offset = tree.message_start[child]
            for j in range(_length(tree, child)):
                messages[np.uint64(offset + j)] = scratch[np.uint64(used + j)]
                scratch[np.uint64(used + j)] = 0.0
            used += _length(tree, child)
    return discord


@inline
def draw_backward(tree: FlatTree, work: Work, seed: int, labels: np.ndarray) -> None:
    """Draw each node given the later ones, from the one column of its table that they select."""
    n, n_states, in_logs = len(tree.order), len(work.table), work.in_logs
    columns, weights = np.zeros(n, np.int64), np.empty(n_states)
    for draw in range(len(labels)):
        for step in range(n - 1, -1, -1):
            node, column = tree.order[step], columns[step]
            slots = range(tree.child_start[step], tree.child_start[step + 1])
            for k in range(n_states):
                weights[k] = work.factors[k, node]
            for edge in range(tree.edge_start[step], tree.edge_start[step + 1]):
                other_end = _pick(tree, tree.edge_mask[edge], column)
                for k in range(n_states):
                    if (k == other_end) != (work.weights[edge] > 0):
                        weights[k] = _times(weights[k], work.penalties[edge], in_logs)
            for slot in slots:
                child = tree.children[slot]
                columns[child] = _pick(tree, tree.mask[child], column)
                for k in range(n_states):
                    row = tree.message_start[child] + k * (_length(tree, child) // n_states)
                    weights[k] = _times(weights[k], work.messages[row + columns[child]], in_logs)
            if in_logs:
                _rescale(weights, in_logs)
                for k in range(n_states):
                    weights[k] = math.exp(weights[k])
            state = choose(weights, uniform(seed, draw * n + step))
            labels[draw, node] = state
            for slot in slots:
                child = tree.children[slot]
                columns[child] += state * (_length(tree, child) // n_states)
