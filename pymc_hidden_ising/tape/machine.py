"""Arithmetic on small arrays, in one kernel that serves every model.

All numbers lie in one array of doubles. An instruction fills a run of new places, and lists the
place of each operand of each result. So slicing, transposing and broadcasting cost nothing.
"""

import math
from collections.abc import Callable

import numba
import numpy as np
from scipy.special import gammaln

#: Each operation as NumPy has it. Truth values are 0 and 1, and the last ones give those.
OPERATIONS: dict[str, Callable] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "where": np.where,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "power": np.power,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "gammaln": gammaln,
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
}
OPCODES = {name: code for code, name in enumerate(OPERATIONS)}
_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _WHERE, _MAXIMUM, _MINIMUM, _POWER, _ABS, _SQRT = range(10)
_EXP, _EXPM1, _LOG, _LOG1P, _GAMMALN, LESS, _LESS_EQUAL, _EQUAL, _NOT_EQUAL, _AND = range(10, 20)


@numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _scalar(opcode: int, a: float, b: float) -> float:
    if opcode == _MAXIMUM:
        return a if a > b or a != a else b
    if opcode == _MINIMUM:
        return a if a < b or a != a else b
    if opcode == _POWER:
        return a**b
    if opcode == _ABS:
        return abs(a)
    if opcode == _SQRT:
        return math.sqrt(a)
    if opcode == _EXP:
        return math.exp(a)
    if opcode == _EXPM1:
        return math.expm1(a)
    if opcode == _LOG:
        return math.log(a)
    if opcode == _LOG1P:
        return math.log1p(a)
    if opcode == _GAMMALN:
        return a if a == -np.inf else math.lgamma(a)
    if opcode == LESS:
        return 1.0 * (a < b)
    if opcode == _LESS_EQUAL:
        return 1.0 * (a <= b)
    if opcode == _EQUAL:
        return 1.0 * (a == b)
    if opcode == _NOT_EQUAL:
        return 1.0 * (a != b)
    if opcode == _AND:
        return 1.0 * (a != 0 and b != 0)
    return 1.0 * (a != 0 or b != 0)


@numba.njit(cache=True, error_model="numpy", no_cfunc_wrapper=True)  # no sum may be reordered
def run(memory: np.ndarray, instructions: np.ndarray, places: np.ndarray) -> None:
    """A row of `instructions` is an opcode, the first place to fill, and how many.

    `places` has a row of three operands for each result, in order.
    """
    first = np.uint64(0)
    for number in range(len(instructions)):
        opcode, out, count = (
            instructions[number, 0],
            instructions[number, 1],
            instructions[number, 2],
        )
        if opcode == _ADD:
            for i in range(count):
                memory[out + i] = memory[places[first + i, 0]] + memory[places[first + i, 1]]
        elif opcode == _MULTIPLY:
            for i in range(count):
                memory[out + i] = memory[places[first + i, 0]] * memory[places[first + i, 1]]
        elif opcode == _SUBTRACT:
            for i in range(count):
                memory[out + i] = memory[places[first + i, 0]] - memory[places[first + i, 1]]
        elif opcode == _WHERE:
            for i in range(count):
                column = np.uint64(1 if memory[places[first + i, 0]] != 0 else 2)
                memory[out + i] = memory[places[first + i, column]]
        else:
            for i in range(count):
                a, b = memory[places[first + i, 0]], memory[places[first + i, 1]]
                memory[out + i] = a / b if opcode == _DIVIDE else _scalar(opcode, a, b)
        first += count
