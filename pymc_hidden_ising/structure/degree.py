"""Proving from its graph that a log-density is at most quadratic in the data."""

import math

import numpy as np
from pymc.logprob.utils import CheckParameterValue
from pytensor import scalar
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import toposort

from pymc_hidden_ising.distributions.graph_tools import Tensor, evaluate, kind_of
from pymc_hidden_ising.tape.op_names import MOVERS, SHAPES, op_name


def _degree(node: Apply, degrees: list[float]) -> float:
    """An Op that is not understood gives infinity, which is always safe."""
    kind = op_name(node.op)
    operation = getattr(node.op, "scalar_op", None) if kind == "Elemwise" else None
    if kind in SHAPES:
        return 0
    if kind in MOVERS or kind == "Sum" or isinstance(node.op, CheckParameterValue):
        return math.inf if any(degrees[1:]) else degrees[0]
    if isinstance(operation, scalar.Add | scalar.Sub | scalar.Neg | scalar.Identity):
        return max(degrees)
    if isinstance(operation, scalar.Second):
        return degrees[1]
    if isinstance(operation, scalar.Cast) and node.outputs[0].dtype == "float64":
        return degrees[0]
    if kind == "Dot" or isinstance(operation, scalar.Mul):
        return sum(degrees)
    if isinstance(operation, scalar.TrueDiv) and not degrees[1]:
        return degrees[0]
    if isinstance(operation, scalar.Switch) and not degrees[0]:
        return max(degrees)
    is_square = isinstance(operation, scalar.Sqr) or (
        isinstance(operation, scalar.Pow)
        and kind_of(node.inputs[1]) == "constant"
        and np.all(evaluate(node.inputs[1]) == 2)
    )
    return 2 * degrees[0] if is_square else math.inf


def is_quadratic(logp: Tensor, value: Tensor) -> bool:
    degrees: dict[Tensor, float] = {value: 1}
    for node in toposort([logp]):
        if any(given := [degrees.get(variable, 0) for variable in node.inputs]):
            degrees.update(dict.fromkeys(node.outputs, _degree(node, given)))
    return degrees.get(logp, 0) <= 2
