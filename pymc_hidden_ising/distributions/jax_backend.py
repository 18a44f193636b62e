"""The Ops under JAX, for the NumPyro and BlackJAX samplers. The solvers run as callbacks."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.link.jax.dispatch import jax_funcify

from pymc_hidden_ising.distributions.discord_op import Discord
from pymc_hidden_ising.distributions.log_partition_op import LogPartition, curvature
from pymc_hidden_ising.distributions.wide_ops import Refused, SimulatedLogZ
from pymc_hidden_ising.samplers.discord import is_violated

jax_funcify.register(Refused, Refused.refuse)
jax_funcify.register(
    SimulatedLogZ, Refused("JAX cannot simulate log Z. Use plain pm.sample().").refuse
)


@jax_funcify.register(LogPartition)
def _log_partition(op: LogPartition, **_: Any) -> Callable:
    real = jax.dtypes.canonicalize_dtype(np.float64)

    def on_host(integers: Any, reals: Any, strengths: Any, potentials: Any) -> tuple:
        packed = np.asarray(integers), np.asarray(reals, np.float64)
        solution = op.solver_type.call(*packed, np.asarray(strengths), np.asarray(potentials))
        return tuple(np.asarray(value, real) for value in solution)

    def solve(graph: tuple, strengths: Any, potentials: Any) -> tuple:
        shapes = [jax.ShapeDtypeStruct(s, real) for s in ((), potentials.shape, strengths.shape)]
        inputs = (*graph[:2], strengths, potentials)
        return jax.pure_callback(on_host, tuple(shapes), *inputs, vmap_method="sequential")

    # One solve gives the value and the gradient. These two functions return them unchanged, and
    # only tell JAX how each depends on `at`, the strengths and the potentials.
    @jax.custom_jvp
    def as_gradient(gradient: tuple, graph: tuple, at: tuple) -> tuple:
        return gradient

    @as_gradient.defjvp
    def _curvature(values: tuple, tangents: tuple) -> tuple:
        gradient, graph, at = values
        found = curvature(
            lambda *moved: solve(graph, *moved), graph[2], at, tangents[2], jnp, lambda step: step
        )
        return gradient, tuple(found)

    @jax.custom_jvp
    def as_value(log_z: Any, gradient: tuple, graph: tuple, at: tuple) -> Any:
        return log_z

    @as_value.defjvp
    def _slope(values: tuple, tangents: tuple) -> tuple:
        (marginals, discords), along = as_gradient(*values[1:]), tangents[3]
        return as_value(*values), jnp.sum(marginals * along[1]) - discords @ along[0]

    def log_partition(integers: Any, reals: Any, totals: Any, *at: Any) -> tuple:
        graph = integers, reals, totals
        log_z, *gradient = solve(graph, *jax.lax.stop_gradient(at))
        return as_value(log_z, tuple(gradient), graph, at), *as_gradient(tuple(gradient), graph, at)

    return log_partition


@jax_funcify.register(Discord)
def _discord(op: Discord, **_: Any) -> Callable:
    def discord(first: Any, second: Any, weights: Any, states: Any) -> Any:
        return jnp.sum(abs(weights) * is_violated.py_func(states[first], states[second], weights))

    return discord
