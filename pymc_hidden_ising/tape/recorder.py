"""Recording a computation on arrays of fixed shapes, and playing it back.

Small arrays live in the machine's memory, where many operations cost one call. Large ones are
NumPy's, which has vector instructions for them. What reads only constants is computed just once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pymc_hidden_ising.tape import machine

SMALL = 1024  # elements, from which a call to NumPy is worth its overhead
_MEMORY = _ZERO = 0  # the cell that holds the memory, and the place in it of the number 0


class ShapeChanged(Exception):
    """A shape depends on the inputs' values, and is not the one that was recorded."""


@dataclass(eq=False)
class Value:
    """What it was in the recorded run, and where a replay keeps it, once something needs it."""

    example: Any
    is_constant: bool = False
    places: np.ndarray | None = None
    cell: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.example)

    @property
    def size(self) -> int:
        return np.size(self.example)


def constant(value: Any) -> Value:
    return Value(value, is_constant=True)


def _where(shape: tuple, dtype: np.dtype, condition: Any, first: Any, second: Any) -> np.ndarray:
    """Most conditions guard against what does not happen, and then nothing needs copying."""
    count = np.count_nonzero(condition)
    if 0 < count < np.size(condition):
        return np.where(condition, first, second).astype(dtype, copy=False)
    chosen = np.asarray(first if count else second, dtype)
    return chosen if chosen.shape == shape else np.broadcast_to(chosen, shape)


def _take(places: np.ndarray, dtype: np.dtype, memory: np.ndarray) -> np.ndarray:
    return np.asarray(memory.take(places), dtype)


@dataclass
class Tape:
    """A step is a function, its arguments' cells, its result's, and those that it frees."""

    cells: list[Any]
    steps: list[tuple[Callable, list[int], int, list[int]]]
    outputs: list[tuple[int, Any]]  # with their dtypes

    def __call__(self, *inputs: Any) -> list[np.ndarray]:
        cells = self.cells.copy()
        cells[1 : 1 + len(inputs)] = inputs
        for function, arguments, result, freed in self.steps:
            cells[result] = function(*[cells[cell] for cell in arguments])
            for cell in freed:
                cells[cell] = None
        return [np.array(cells[cell], dtype, order="C") for cell, dtype in self.outputs]


class Recorder:
    def __init__(self, examples: Sequence[np.ndarray]) -> None:
        self.inputs = [Value(example, cell=1 + i) for i, example in enumerate(examples)]
        self._cells: list[Any] = [None] * (1 + len(examples))
        self._steps: list[tuple[Callable, list[int], int]] = []
        self._n_places, self._constants = 1, [(np.array(_ZERO), 0.0)]
        self._views: dict[int, np.ndarray] = {}  # cells that show consecutive places
        self._pending: list[tuple[tuple[int, int, int], np.ndarray]] = []

    def _new_cell(self, content: Any = None) -> int:
        self._cells.append(content)
        return len(self._cells) - 1

    def _new_places(self, shape: tuple[int, ...]) -> np.ndarray:
        first, self._n_places = self._n_places, self._n_places + int(np.prod(shape))
        return np.arange(first, self._n_places).reshape(shape)

    def _view(self, places: np.ndarray) -> int:
        self._views[cell := self._new_cell()] = places
        return cell

    def _step(self, function: Callable, cells: list[int]) -> int:
        self._steps.append((function, cells, cell := self._new_cell()))
        return cell

    def _flush(self) -> None:
        if self._pending:
            instructions, places = zip(*self._pending, strict=True)
            program = np.array(instructions, np.uint64), np.concatenate(places)
            self._step(machine.run, [_MEMORY, *map(self._new_cell, program)])
            self._pending = []

    def places(self, value: Value) -> np.ndarray:
        if value.places is None:
            value.places = self._new_places(value.shape)
            if value.is_constant:
                self._constants.append((value.places, value.example))
                value.places = np.where(
                    np.equal(value.example, 0) & ~np.signbit(value.example), _ZERO, value.places
                )
            else:
                self._step(np.copyto, [self._view(value.places), self.cell(value)])
        return value.places

    def cell(self, value: Value) -> int:
        if value.cell is None and value.is_constant:
            value.cell = self._new_cell(value.example)
        elif value.cell is None:
            self._flush()
            places, dtype = self.places(value), np.asarray(value.example).dtype
            if dtype == np.float64 and places.size and (np.diff(places.ravel()) == 1).all():
                value.cell = self._view(places)
            else:
                value.cell = self._step(partial(_take, places.copy(), dtype), [_MEMORY])
        return value.cell

    def call(self, function: Callable, *values: Value) -> Value:
        """Any function of arrays that leaves them unchanged."""
        example = function(*(value.example for value in values))
        if all(value.is_constant for value in values):
            return constant(example)
        return Value(example, cell=self._step(function, [self.cell(value) for value in values]))

    def move(self, function: Callable, *values: Value) -> Value:
        """A function that only copies its arguments' elements, or fills in zeros."""
        if all(v.is_constant for v in values) or any(value.size > SMALL for value in values):
            return self.call(function, *values)
        if np.size(example := function(*(value.example for value in values))) > SMALL:
            return self.call(function, *values)
        return Value(example, places=np.asarray(function(*map(self.places, values))))

    def apply(self, name: str, *values: Value) -> Value:
        """One of the machine's operations, with broadcasting. Arithmetic is in doubles."""
        opcode, function = machine.OPCODES[name], machine.OPERATIONS[name]
        shape = np.broadcast_shapes(*(value.shape for value in values))
        if name == "where":
            is_truth = all(np.asarray(value.example).dtype == bool for value in values[1:])
            function = partial(_where, shape, np.dtype(bool if is_truth else float))
        elif opcode < machine.LESS:
            function = partial(function, dtype=np.float64)
        if np.prod(shape) > SMALL or all(value.is_constant for value in values):
            return self.call(function, *values)
        operands = np.zeros((*shape, 3), np.uint32)
        for column, value in enumerate(values):
            operands[..., column] = self.places(value)
        places = np.array(operands.max(axis=-1), int)  # which is the result of adding 0
        is_new = (operands[..., :2] != _ZERO).all(axis=-1) | (name != "add")
        first, count = self._n_places, int(np.count_nonzero(is_new))
        places[is_new] = self._new_places((count,))
        self._pending.append(((opcode, first, count), operands[is_new].reshape(-1, 3)))
        return Value(function(*(value.example for value in values)), places=places)

    def finish(self, outputs: Sequence[Value], dtypes: Sequence[Any]) -> Tape:
        results = [self.cell(value) for value in outputs]
        memory = self._cells[_MEMORY] = np.zeros(self._n_places)
        for places, content in self._constants:
            memory[places] = content
        for cell, places in self._views.items():
            first = places.flat[0] if places.size else 0
            self._cells[cell] = memory[first : first + places.size].reshape(places.shape)
        steps, needed = [], {*results}
        for function, arguments, result in reversed(self._steps):
            # Freeing a large array at once lets the next one reuse it while it is in the cache.
            freed = [cell for cell in {*arguments} - needed if self._cells[cell] is None]
            steps.append((function, arguments, result, freed))
            needed.update(arguments)
        return Tape(self._cells, steps[::-1], list(zip(results, dtypes, strict=True)))
