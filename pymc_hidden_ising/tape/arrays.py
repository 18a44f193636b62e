"""Reductions and linear algebra, in terms of a recorder's moves and operations."""

from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from pymc_hidden_ising.tape.machine import OPERATIONS
from pymc_hidden_ising.tape.recorder import SMALL, Recorder, Value, constant


def _part(recorder: Recorder, value: Value, index: Any) -> Value:
    return recorder.move(itemgetter(index), value)


def joined(recorder: Recorder, values: list[Value], axis: int) -> Value:
    return recorder.move(lambda *parts: np.concatenate(parts, axis), *values)


def transposed(recorder: Recorder, value: Value) -> Value:
    return recorder.move(lambda matrix: matrix.swapaxes(-1, -2), value)


def reduced(recorder: Recorder, name: str, value: Value, axes: tuple[int, ...]) -> Value:
    """Of a value with at least one element. A small one is halved again and again."""
    every = list(range(len(value.shape)))
    kept = [axis for axis in every if axis not in axes]
    shape = [value.shape[axis] for axis in kept]
    if value.size > SMALL and name == "add" and kept:  # `sum` is slow along a short axis
        return recorder.call(lambda x: np.einsum(x, every, kept, dtype=np.float64), value)
    if value.size > SMALL:
        return recorder.call(partial(OPERATIONS[name].reduce, axis=axes), value)  # type: ignore[attr-defined]
    value = recorder.move(lambda x: np.transpose(x, [*axes, *kept]).reshape(-1, *shape), value)
    while half := value.shape[0] // 2:
        first, second, odd = (
            _part(recorder, value, part) for part in np.s_[:half, half : 2 * half, 2 * half :]
        )
        value = joined(recorder, [recorder.apply(name, first, second), odd], 0)
    return _part(recorder, value, 0)


def product(recorder: Recorder, left: Value, right: Value) -> Value:
    """Of stacks of matrices."""
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    if not 0 < np.prod([*batch, *left.shape[-2:], right.shape[-1]]) <= SMALL:
        return recorder.call(partial(np.matmul, dtype=np.float64), left, right)
    factors = (
        _part(recorder, left, np.s_[..., None]),
        _part(recorder, right, np.s_[..., None, :, :]),
    )
    return reduced(recorder, "add", recorder.apply("multiply", *factors), (len(batch) + 1,))


def _less_outer(recorder: Recorder, matrix: Value, column: Value, row: Value) -> Value:
    return recorder.apply("subtract", matrix, recorder.apply("multiply", column, row))


def solved(recorder: Recorder, matrix: Value, right: Value, is_lower: bool) -> Value:
    """X with matrix @ X = right, for triangular matrices. NaN where a diagonal has a 0."""
    size, rows = matrix.shape[-1], []
    for j in range(size) if is_lower else range(size - 1, -1, -1):
        own, rest, others = np.s_[:1, 1:, j + 1 :] if is_lower else np.s_[-1:, :-1, :j]
        pivot = _positive(
            recorder, _part(recorder, matrix, np.s_[..., j, j, None, None]), "not_equal"
        )
        rows.append(recorder.apply("divide", _part(recorder, right, np.s_[..., own, :]), pivot))
        column = _part(recorder, matrix, np.s_[..., others, j, None])
        right = _less_outer(recorder, _part(recorder, right, np.s_[..., rest, :]), column, rows[-1])
    return joined(recorder, rows if is_lower else rows[::-1], -2)


def _positive(recorder: Recorder, value: Value, test: str = "less") -> Value:
    """The value where 0 passes the test against it, and NaN elsewhere."""
    passes = recorder.apply(test, constant(0.0), value)
    return recorder.apply("where", passes, value, constant(np.nan))


def cholesky(recorder: Recorder, matrix: Value) -> Value:
    """The lower factor, from the lower triangle. It holds NaN if there is none."""
    columns = []
    for j in range(matrix.shape[-1]):
        pivot = _positive(recorder, _part(recorder, matrix, np.s_[..., :1, :1]))
        first = _part(recorder, matrix, np.s_[..., :1])
        column = recorder.apply("divide", first, recorder.apply("sqrt", pivot))
        columns.append(
            joined(recorder, [constant(np.zeros((*matrix.shape[:-2], j, 1))), column], -2)
        )
        below, rest = (
            _part(recorder, *p) for p in [(column, np.s_[..., 1:, :]), (matrix, np.s_[..., 1:, 1:])]
        )
        matrix = _less_outer(recorder, rest, below, transposed(recorder, below))
    return joined(recorder, columns, -1)


def running_sums(recorder: Recorder, value: Value, axis: int) -> Value:
    """Each pass doubles the run of elements that a result has summed."""
    before, reach = (slice(None),) * axis, 1
    while reach < value.shape[axis]:
        head, tail, earlier = (
            _part(recorder, value, (*before, part)) for part in np.s_[:reach, reach:, :-reach]
        )
        value, reach = (
            joined(recorder, [head, recorder.apply("add", tail, earlier)], axis),
            2 * reach,
        )
    return value
