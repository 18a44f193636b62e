"""What every solver offers, in Python and as a C function.

A solver is a compiled entry point plus a packed graph: one flat array of integers and one of
reals. NumPy callers and PyTensor's Numba backend both go through that one entry point, so a kernel
is compiled once, whatever the graph, the data or the model around it.
"""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numba
import numpy as np

from pymc_hidden_ising._base.jit import OPTIONS, inline, is_finite, keep_freed_memory
from pymc_hidden_ising._base.messages import warn
from pymc_hidden_ising._base.progress import COMPILING, progress
from pymc_hidden_ising.samplers.randomness import next_seed

OUT_OF_MEMORY, SOLVED, NOT_CONVERGED = 0, 1, 2  # a C function that raises returns 0
#: The packed integers begin with these, and then the bounds of each solver's own sections.
N_NODES, N_STATES, N_COUPLINGS, _BOUNDS = range(4)

NO_MEMORY = "The solver's tables do not fit in memory. Use solver='sample'."
WRONG_SHAPE = (
    "The data and the field must have one entry for each node, and beta one for each coupling."
)

#: status = entry(integers, reals, strengths, potentials, marginals, [log_z, *discords])
ENTRY_SIGNATURE = numba.int32(
    numba.types.CPointer(numba.int32), *[numba.types.CPointer(numba.float64)] * 5
)
_C_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 6)


class Solution(NamedTuple):
    """log Z, its gradient in the potentials, and minus its gradient in the strengths."""

    log_z: float
    marginals: np.ndarray
    discords: np.ndarray


@cache
def _compiled(entry: Callable) -> tuple[Any, Callable]:
    keep_freed_memory()
    with progress(COMPILING):
        function = numba.cfunc(ENTRY_SIGNATURE, cache=True, **OPTIONS)(entry)
    return function, _C_ENTRY(function.address)


def report(status: int) -> None:
    if status == OUT_OF_MEMORY:
        raise MemoryError(NO_MEMORY)
    if status == NOT_CONVERGED:
        warn(
            "Belief propagation did not converge, so this value and its gradient are unreliable. "
            "That happens near a critical beta, and with frustrated or very strong couplings. "
            "The exact posterior comes from solver='sample' in a model."
        )


def checked_inputs(integers: np.ndarray, strengths: Any, potentials: np.ndarray) -> tuple:
    """The kernels do not check their indices, so nothing reaches them without this."""
    strengths = np.array(strengths, np.float64, ndmin=1)
    expected = (integers[N_STATES], integers[N_NODES]), (integers[N_COUPLINGS],)
    if (potentials.shape, strengths.shape) != expected:
        raise ValueError(WRONG_SHAPE)
    return strengths, np.require(potentials, np.float64, ["C", "W"])


class Solver:
    """Prepared once per graph. Potentials have shape (K, n) and may be -inf."""

    name: ClassVar[str]
    entry: ClassVar[Any]
    may_not_converge: ClassVar[bool] = False

    def __init__(
        self, n_nodes: int, n_states: int, n_couplings: int, sections: dict[int, Any], reals: Any
    ) -> None:
        """`sections` are keyed by the solver's own names for 0, 1, 2 and so on."""
        self.n_nodes, self.n_states = n_nodes, n_states
        arrays = [sections[name] for name in range(len(sections))]
        bounds = np.cumsum([_BOUNDS + len(arrays) + 1, *map(len, arrays)])
        parts: list[Any] = [[n_nodes, n_states, n_couplings], bounds, *arrays]
        self.integers = np.concatenate(parts, dtype=np.int32, casting="unsafe")
        self.reals = np.array(reals, dtype=np.float64).reshape(-1)

    @classmethod
    def address(cls) -> int:
        """Compile the entry point, or load it from disk."""
        return _compiled(cls.entry)[0].address

    @classmethod
    def call(
        cls, integers: np.ndarray, reals: np.ndarray, strengths: Any, potentials: np.ndarray
    ) -> Solution:
        """Run the entry point on a packed graph."""
        strengths, potentials = checked_inputs(integers, strengths, potentials)
        marginals, scalars = np.empty(potentials.shape), np.empty(1 + len(strengths))
        arrays = integers, reals, strengths, potentials, marginals, scalars
        report(_compiled(cls.entry)[1](*[array.ctypes.data for array in arrays]))
        return Solution(float(scalars[0]), marginals, scalars[1:])

    def solve(self, strengths: Any, potentials: np.ndarray) -> Solution:
        return self.call(self.integers, self.reals, strengths, potentials)


class ExactSolver(Solver, ABC):
    #: Rough nanoseconds for one call of `solve`, for choices between methods.
    cost: float

    def log_z(self, strengths: Any, potentials: np.ndarray) -> float:
        return self.solve(strengths, potentials).log_z

    def draw(
        self, strengths: Any, potentials: np.ndarray, rng: np.random.Generator, size: int = 1
    ) -> np.ndarray:
        """Independent exact draws, as int8 state numbers of shape (size, n)."""
        labels = np.empty((size, self.n_nodes), np.int8)
        inputs = checked_inputs(self.integers, strengths, potentials)
        if not self._draw_into(labels, inputs, next_seed(rng)):
            raise no_distribution()
        return labels

    @abstractmethod
    def _draw_into(self, labels: np.ndarray, inputs: tuple, seed: int) -> bool:
        """Fill each row of `labels`, or return False if the inputs define no distribution."""


def no_distribution() -> ValueError:
    return ValueError(
        "These parameters define no distribution over labels: beta or a log-density is NaN or "
        "too large, or every state is impossible at some node."
    )


@inline
def section(integers: Any, name: int) -> np.ndarray:
    """One array of a packed graph."""
    return numba.carray(integers, integers[_BOUNDS + name + 1])[integers[_BOUNDS + name] :]


@inline
def as_arrays(integers: Any, strengths: Any, inputs: Any, outputs: Any, scalars: Any) -> tuple:
    """An entry point's pointers as strengths, potentials, marginals and [log_z, *discords]."""
    shape = np.int64(integers[N_STATES]), np.int64(integers[N_NODES])
    n_couplings = np.int64(integers[N_COUPLINGS])
    return (
        numba.carray(strengths, n_couplings),
        numba.carray(inputs, shape),
        numba.carray(outputs, shape),
        numba.carray(scalars, n_couplings + 1),
    )


@inline
def finish(log_z: float, potentials: np.ndarray, marginals: np.ndarray, results: np.ndarray) -> int:
    """Store log Z. Kernels give NaN for a node with no possible state; that means Z = 0."""
    if not is_finite(log_z):
        log_z = np.nan
        for index in range(len(results)):
            results[index] = np.nan
        for node in range(potentials.shape[1]):
            impossible = True
            for k in range(len(potentials)):
                impossible &= potentials[k, node] == -np.inf
                marginals[k, node] = np.nan
            if impossible:
                log_z = -np.inf
    results[0] = log_z
    return SOLVED
