"""Densities on graphs that are too wide to sum out: simulated when evaluated, or refused.

`pm.sample()` builds the model's log-density to choose its steps, and never evaluates these parts.
So building them costs nothing, and refuses nothing.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply

from pymc_hidden_ising._base.messages import logger
from pymc_hidden_ising.distributions.graph_tools import Tensor
from pymc_hidden_ising.distributions.pytensor_internals import OpWithPullback
from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.planning.prepared import PreparedGraph, not_assured
from pymc_hidden_ising.solvers.knots import StuckError


class Refused(OpWithPullback):
    """A scalar that depends on its inputs, and raises an error when it is compiled."""

    __props__ = ("message",)

    def __init__(self, message: str) -> None:
        self.message = message

    def __str__(self) -> str:
        return "Refused"

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, list(inputs), [pt.dscalar()])

    def refuse(self, *_: Any, **__: Any) -> None:
        raise ValueError(self.message)

    perform = make_thunk = refuse

    def do_constant_folding(self, *_: Any) -> bool:
        return False

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        return [pt.zeros_like(value, dtype="float64") + outputs[0] for value in inputs]


class SimulatedLogZ(OpWithPullback):
    """(strengths, potentials) -> (log Z, its slope as all the strengths grow in proportion)."""

    __props__ = ("digest", "strength_per_beta")
    gufunc_signature = "(c),(k,n)->(),()"

    def __init__(self, graph: PreparedGraph, strength_per_beta: float) -> None:
        self.graph, self.digest, self.strength_per_beta = graph, graph.digest, strength_per_beta
        self._has_spoken = False

    def __str__(self) -> str:
        return "SimulatedLogZ"

    def make_node(self, strengths: Tensor, potentials: Tensor) -> Apply:
        return Apply(self, [strengths, potentials], [pt.dscalar(), pt.dscalar()])

    def compute(self, strengths: np.ndarray, potentials: np.ndarray) -> tuple[float, float]:
        graph, t = self.graph, float(strengths.max())
        if not (strengths.min() >= 0 and t < np.inf) or np.isnan(potentials).any():
            return np.nan, np.nan
        direction = strengths / t if t else np.ones(len(strengths))
        if not graph.exact_within(costs.CONSTANT_BUDGET):
            table = graph.table(direction, potentials)
            try:
                log_z, error = table.log_z(t)
                if not self._has_spoken:
                    logger.info(f"This density's log Z is simulated, to within about {error:.2g}.")
                self._has_spoken = True
                return log_z, -table.cell(t).at(t)[1]
            except StuckError as stuck:
                if graph.exact is None:
                    ends = (end * direction / self.strength_per_beta for end in stuck.args)
                    raise not_assured("The prior's log Z", table.knots.unit, *ends) from None
        assert graph.exact
        shape = graph.n_states, graph.n_nodes
        log_z, _, discords = graph.exact.solve(strengths, np.broadcast_to(potentials, shape))
        return log_z, -float(direction @ discords)

    def do_constant_folding(self, *_: Any) -> bool:
        return False

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, True], [False, False]]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        """Only one coupling's strength may be random, and never the potentials."""
        gradient = cotangents[0] * outputs[1]
        if not isinstance(cotangents[1].type, DisconnectedType):
            gradient = Refused("A simulated log Z has no second derivative.")(inputs[0])
        return [gradient[None], DisconnectedType()()]
