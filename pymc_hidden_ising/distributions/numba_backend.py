"""The Ops under Numba, and so under nutpie. log Z is a direct call to the solver's C function."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch import numba_funcify
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from pymc_hidden_ising._base import numba_internals
from pymc_hidden_ising.distributions.discord_op import Discord
from pymc_hidden_ising.distributions.log_partition_op import LogPartition
from pymc_hidden_ising.distributions.wide_ops import Refused, SimulatedLogZ
from pymc_hidden_ising.samplers import discord
from pymc_hidden_ising.solvers import interface
from pymc_hidden_ising.solvers.interface import (
    N_COUPLINGS,
    N_NODES,
    N_STATES,
    NO_MEMORY,
    NOT_CONVERGED,
    OUT_OF_MEMORY,
    WRONG_SHAPE,
    report,
)

numba_funcify.register(Refused, Refused.refuse)


def _version() -> int:
    """PyTensor's cache key ignores the source of a kernel, so this must not."""
    files = [__file__, *(module.__file__ for module in (discord, interface, numba_internals))]
    return zlib.crc32(b"".join(Path(str(file)).read_bytes() for file in files))


@register_funcify_default_op_cache_key(Discord)
def _discord(op: Discord, **_: Any) -> tuple[Callable, int]:
    edge_discord = discord.edge_discord

    @numba_njit
    def function(first: Any, second: Any, weights: Any, states: Any) -> np.ndarray:
        return np.asarray(edge_discord(first, second, weights, states))

    return function, _version()


@numba_funcify.register(SimulatedLogZ)
def _simulated(op: SimulatedLogZ, **_: Any) -> Callable:
    """Calls back into Python, where the tables live. Never cached."""

    def in_python(strengths: np.ndarray, potentials: np.ndarray) -> tuple[float, float]:
        return op.compute(strengths, potentials)

    @numba_njit
    def function(strengths: Any, potentials: Any) -> tuple:
        with numba.objmode(log_z="float64", slope="float64"):
            log_z, slope = in_python(strengths, potentials)
        return np.asarray(log_z), np.asarray(slope)

    return function


@register_funcify_default_op_cache_key(LogPartition)
def _log_partition(op: LogPartition, node: Apply, **_: Any) -> tuple[Callable, int]:
    symbol = f"pymc_hidden_ising_{op.solver_type.name}"
    llvmlite.binding.add_symbol(symbol, op.solver_type.address())
    call, may_not_converge = numba_internals.external_call(symbol), op.solver_type.may_not_converge

    @numba_njit
    def warn_in_python(status: int) -> None:
        with numba.objmode():
            report(status)

    @numba_njit
    def log_partition(
        integers: Any, reals: Any, _totals: Any, strengths: Any, potentials: Any
    ) -> Any:
        expected = integers[N_STATES], integers[N_NODES], integers[N_COUPLINGS]
        if potentials.shape + strengths.shape != expected:
            raise ValueError(WRONG_SHAPE)
        marginals, scalars = np.empty(potentials.shape), np.empty(1 + len(strengths))
        given = np.ascontiguousarray(strengths), np.ascontiguousarray(potentials)
        status = call((integers, reals, given[0], given[1], marginals, scalars))
        if status == OUT_OF_MEMORY:
            raise MemoryError(NO_MEMORY)
        if may_not_converge and status == NOT_CONVERGED:  # Numba drops this for other solvers
            warn_in_python(status)
        return np.asarray(scalars[0]), marginals, scalars[1:]

    return log_partition, _version()
