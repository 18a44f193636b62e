"""The log-densities of data under the components."""

from collections.abc import Sequence

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import support_point
from pymc.logprob.utils import CheckParameterValue
from pytensor import scalar
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort

from pymc_hidden_ising.distributions.components import like, logp_of, stacked_parameters
from pymc_hidden_ising.distributions.graph_tools import Tensor, evaluate, kind_of, substitute
from pymc_hidden_ising.distributions.pytensor_internals import keep_missing_as_nan
from pymc_hidden_ising.tape.op_names import op_name


def may_be_missing(value: Tensor) -> bool:
    """Whether the value holds NaN now, or could after `pm.set_data`."""
    if np.dtype(value.dtype).kind != "f":
        return False
    return kind_of(value) != "constant" or bool(np.isnan(evaluate(value)).any())


def log_density(component: Tensor, value: Tensor, n_own_axes: int, incomplete: bool) -> Tensor:
    """Summed over the last `n_own_axes` axes of the value. If `incomplete`, NaN contributes 0."""
    value = pt.atleast_Nd(value, n=component.ndim)
    missing = pt.isnan(value)
    filled = pt.where(missing, _stand_in(component, value), value) if incomplete else value
    is_discrete = not component.dtype.startswith("float")
    # Never the component's own dtype, which may be too small for the data.
    logp = logp_of(component, filled.astype("int64" if is_discrete else "float64"))
    core = tuple(range(logp.ndim - value.ndim, 0))
    if is_discrete and value.dtype.startswith("float"):
        logp = pt.where(pt.eq(filled, pt.floor(filled)).all(axis=core), logp, -np.inf)
    if core:
        logp = _with_shared_solves(logp, stop=[filled, *component.owner.inputs])
    if incomplete and core:  # only a whole vector can be summed out
        logp = pt.where(missing.any(axis=core), pt.where(missing.all(axis=core), 0, np.nan), logp)
    elif incomplete:
        logp = pt.where(missing, 0, logp)
    own_axes = tuple(range(len(core) - n_own_axes, 0))
    return (logp.sum(axis=own_axes) if own_axes else logp).astype("float64")


def node_log_densities(
    components: Sequence[Tensor], value: Tensor, n_own_axes: int, incomplete: bool | None = None
) -> Tensor:
    """The log-density of each node's data under each state, of shape (..., K, n)."""
    keep_missing_as_nan([value, *components])
    incomplete = may_be_missing(value) if incomplete is None else incomplete
    parameters = stacked_parameters(components)
    if parameters is None:
        return pt.stack([log_density(c, value, n_own_axes, incomplete) for c in components], -2)
    axis = components[0].ndim - 1 - n_own_axes
    merged = like(components[0], [pt.moveaxis(parameter, 0, axis) for parameter in parameters])
    found = log_density(merged, pt.expand_dims(value, -2 - n_own_axes), n_own_axes, incomplete)
    return found + pt.zeros((len(components), 1)) if found.type.shape[-2] == 1 else found


def _with_shared_solves(logp: Tensor, stop: Sequence[Tensor]) -> Tensor:
    """Replace a triangular solve for each node by a product with one inverse for many nodes."""
    for node in toposort([logp], blockers=stop):
        core_op = getattr(node.op, "core_op", node.op)
        if op_name(core_op) != "SolveTriangular" or core_op.b_ndim != 1:
            continue
        matrix, vectors = node.inputs
        if vectors.ndim < 2 or matrix.type.shape[-3] != 1:
            continue
        is_shared = all(length == 1 for length in matrix.type.shape[:-2])
        matrix = matrix.squeeze(tuple(range(matrix.ndim - 2)) if is_shared else -3)
        inverse = pt.linalg.solve_triangular(
            matrix, pt.eye(matrix.shape[-1]), lower=core_op.lower, b_ndim=2
        ).mT
        operation = getattr(getattr(vectors.owner, "op", None), "scalar_op", None)
        if not is_shared:
            solved = vectors @ inverse
        elif isinstance(operation, scalar.Sub):  # whiten the data once, not once for each state
            solved = pt.sub(*(_times(part, inverse) for part in vectors.owner.inputs))
        else:
            solved = _times(vectors, inverse)
        return substitute([logp], {node.outputs[0]: solved})[0]
    return logp


def _times(vectors: Tensor, matrix: Tensor) -> Tensor:
    if vectors.type.shape[-1] == 1:
        return vectors * matrix.sum(axis=0)
    product = (vectors.reshape((-1, vectors.shape[-1])) @ matrix).reshape(vectors.shape)
    return pt.specify_shape(product, vectors.type.shape)


def _stand_in(component: Tensor, value: Tensor) -> Tensor:
    """A value in the support, so that a masked term's gradient is 0 and not NaN."""
    try:
        return pytensor.gradient.disconnected_grad(support_point(component))
    except NotImplementedError:
        return pt.ones_like(value)


def with_all_checks(result: Tensor, densities: Tensor) -> Tensor:
    """`result`, subject to the parameter checks of every component behind `densities`.

    PyMC turns a failed check into -inf for that component alone, which would rule out one state
    and leave the likelihood finite.
    """
    checks = [node for node in toposort([densities]) if isinstance(node.op, CheckParameterValue)]
    conditions = [
        c for node in checks for c in node.inputs[1:] if not isinstance(c, Constant) or not c.data
    ]
    if not conditions or (result is densities and checks == [densities.owner]):
        return result
    return check_parameters(result, *conditions, msg="comp_dists' parameters")
