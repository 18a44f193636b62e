"""log Z from a solver, as a PyTensor Op."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, disconnected_grad
from pytensor.graph.basic import Apply
from pytensor.tensor.blockwise import Blockwise

from pymc_hidden_ising._base.differences import ONE_SIDED, slopes
from pymc_hidden_ising.distributions.graph_tools import Tensor, graph_input
from pymc_hidden_ising.distributions.pytensor_internals import OpWithPullback
from pymc_hidden_ising.planning.prepared import PreparedGraph
from pymc_hidden_ising.solvers.interface import Solver

_STEP = 3e-3


def curvature(
    solve: Callable, totals: Any, at: tuple, along: tuple, arrays: Any, frozen: Callable
) -> list:
    """The slopes of the marginals and the discords along a change of (strengths, potentials).

    They are differences, with a step that moves no log-probability by much. It points away from
    negative strengths where it can. `arrays` is pytensor.tensor or jax.numpy.
    """
    reach = (abs(along[0]) * totals).sum() + abs(along[1]).max(axis=0).sum()
    step = arrays.where(along[0].sum() < 0, -_STEP, _STEP) / arrays.where(reach > 0, reach, 1)
    return slopes(
        lambda distance: solve(at[0] + distance * along[0], at[1] + distance * along[1])[1:],
        frozen(step),
        ONE_SIDED,
    )


class LogPartition(OpWithPullback):
    """(packed graph, total |weights|, strengths, potentials) -> (log Z, marginals, discords).

    The graph enters as inputs, so one compiled function serves every graph.
    """

    __props__ = ("solver_type",)
    gufunc_signature = "(i),(r),(c),(c),(k,n)->(),(k,n),(c)"

    def __init__(self, solver_type: type[Solver]) -> None:
        self.solver_type = solver_type

    def __str__(self) -> str:
        return f"LogPartition{{{self.solver_type.name}}}"

    def make_node(self, integers: Tensor, reals: Tensor, *numbers: Tensor) -> Apply:
        numbers = tuple(pt.as_tensor(number).astype("float64") for number in numbers)
        outputs = [pt.dscalar(), numbers[-1].type(), numbers[-2].type()]
        return Apply(self, [integers, reals, *numbers], outputs)

    def compute(self, integers: Any, reals: Any, _totals: Any, *at: np.ndarray) -> tuple:
        return self.solver_type.call(integers, reals, *at)

    def infer_shape(self, *arguments: Any) -> list:
        *_, strengths, potentials = arguments[-1]
        return [(), potentials, strengths]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False] * 3] * 3 + [[True] * 3] * 2

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        _, marginals, discords = outputs
        of_log_z, of_marginals, of_discords = (
            None if isinstance(cotangent.type, DisconnectedType) else cotangent
            for cotangent in cotangents
        )
        terms = [] if of_log_z is None else [(-of_log_z * discords, of_log_z * marginals)]
        if of_marginals is not None or of_discords is not None:  # the Hessian is symmetric
            along = (
                pt.zeros_like(discords) if of_discords is None else -of_discords,
                pt.zeros_like(marginals) if of_marginals is None else of_marginals,
            )
            graph, at = inputs[:3], tuple(inputs[3:])
            of_potentials, of_strengths = curvature(
                lambda *moved: self(*graph, *moved), graph[2], at, along, pt, disconnected_grad
            )
            terms.append((-of_strengths, of_potentials))
        gradients = [sum(parts[1:], parts[0]) for parts in zip(*terms, strict=True)]
        return [DisconnectedType()() for _ in range(3)] + gradients


def log_z_graph(
    graph: PreparedGraph, solver: Solver, strengths: Tensor, potentials: Tensor
) -> Tensor:
    """The canonical log Z. Further leading axes of the strengths and potentials are batch axes."""
    op = LogPartition(type(solver))
    if strengths.ndim > 1 or potentials.ndim > 2:
        op = Blockwise(op)
    packed = graph.kept(solver, lambda: (graph_input(solver.integers), graph_input(solver.reals)))
    numbers = (graph.total_weights, strengths, potentials)
    return op(*packed, *(pt.as_tensor(value).astype("float64") for value in numbers))[0]
