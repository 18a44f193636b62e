"""Components: ordinary PyMC distributions, one for each state."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.abstract import MeasurableOp
from pymc.util import check_dist_not_registered
from pytensor.graph.basic import Constant, equal_computations
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type_other import NoneConst

from pymc_hidden_ising._base.checks import MAX_STATES
from pymc_hidden_ising._base.messages import logger
from pymc_hidden_ising.distributions.graph_tools import (
    Tensor,
    evaluate,
    kind_of,
    shape_of,
    substitute,
)
from pymc_hidden_ising.distributions.pymc_internals import WRAPPERS, logprob_of
from pymc_hidden_ising.tape.op_names import op_name

_PASS_A_LIST = (
    "Pass a list as comp_dists, with one distribution for each state, as in "
    "[pm.Normal.dist(mu[0]), pm.Normal.dist(mu[1])]."
)


def _is_distribution(variable: Any) -> bool:
    """Inside a model's log-density, PyMC has rewritten a Censored one and its like as other Ops."""
    return isinstance(getattr(getattr(variable, "owner", None), "op", None), MeasurableOp)


def as_components(comp_dists: Any, n_nodes: int, is_ising: bool) -> list[Tensor]:
    """A list of distributions, from a list or from one whose last batch axis is the state."""
    components = list(comp_dists) if isinstance(comp_dists, Sequence) else [comp_dists]
    for component in components:
        if not _is_distribution(component):
            raise TypeError(
                "comp_dists must hold distributions made with .dist(), such as "
                f"pm.Normal.dist(0, 1); got {type(component).__name__}."
            )
        check_dist_not_registered(component)
    if len(components) == 1:
        components = _split(components[0], n_nodes, is_ising)
    if is_ising and len(components) != 2:
        raise ValueError(
            f"comp_dists must be [minus, plus], got {len(components)} components. "
            "For more states, use HiddenPotts."
        )
    if len({component.owner.op.ndim_supp for component in components}) > 1:
        raise ValueError("comp_dists mixes scalar and vector distributions. Use one kind.")
    if len({np.dtype(component.dtype).kind == "f" for component in components}) > 1:
        raise ValueError(
            "comp_dists mixes discrete and continuous distributions, whose densities cannot be "
            "compared. Use one kind."
        )
    return components


def _can_be_rebuilt(component: Tensor) -> bool:
    """Whether a distribution is a function of its parameters and its size alone."""
    node = component.owner
    if isinstance(node.op, RandomVariable):
        return True
    signature = getattr(node.op, "extended_signature", None) or ""
    if "[size]" not in signature or not hasattr(node.op, "rv_op"):
        return False
    pairs = zip(node.op.dist_params(node), node.op.ndims_params, strict=True)
    shapes = [p for p, core_ndim in pairs if core_ndim and not p.dtype.startswith("float")]
    return not shapes and parameters_of(component) == list(node.op.dist_params(node))


def like(component: Tensor, parameters: Sequence[Tensor], size: Any = None) -> Tensor:
    """A distribution of the same family, for one that can be rebuilt."""
    op, rng = component.owner.op, pytensor.shared(np.random.default_rng())
    if isinstance(op, RandomVariable):
        return op.make_node(rng, size, *parameters).default_output()
    return op.rv_op(*parameters, size=size, rng=rng)


def _is_unbounded(parameter: Tensor) -> bool:
    """Whether a parameter is fixed, and infinite throughout."""
    roots = list(graph_inputs([parameter]))
    if not all(isinstance(root, Constant) for root in roots):
        return False
    reals = [root.data for root in roots if getattr(root, "dtype", "").startswith("float")]
    return (
        any(np.isinf(real).any() for real in reals) and np.isinf(evaluate(parameter)).all().item()
    )


def _with_plain_bounds(variable: Tensor) -> Tensor:
    """PyMC skips an infinite bound only if it is a Constant. Any other gives NaN gradients."""
    if variable.owner is None or variable.name:
        return variable
    if not _is_distribution(variable):
        return pt.constant(evaluate(variable)) if _is_unbounded(variable) else variable
    inputs = [_with_plain_bounds(value) for value in variable.owner.inputs]
    if inputs == variable.owner.inputs:
        return variable
    return variable.owner.clone_with_new_inputs(inputs).outputs[variable.index]


def logp_of(component: Tensor, value: Tensor) -> Tensor:
    """`pm.logp`, for a value that may have more nodes than the component's size."""
    component = _with_plain_bounds(component)
    node = component.owner
    if isinstance(node.op, SymbolicRandomVariable) and _can_be_rebuilt(component):
        size = node.op.size_param(node)  # to which PyMC would force the result
        return logprob_of(node.op, (value,), *(NoneConst if v is size else v for v in node.inputs))
    return pm.logp(component, value, warn_rvs=False)


def _padded_parameters(component: Tensor) -> list[Tensor]:
    """Each with all the distribution's batch axes."""
    op, n_batch = component.owner.op, component.ndim - component.owner.op.ndim_supp
    pairs = zip(op.dist_params(component.owner), op.ndims_params, strict=True)
    return [pt.atleast_Nd(parameter, n=n_batch + core_ndim) for parameter, core_ndim in pairs]


def _split(batched: Tensor, n_nodes: int, is_ising: bool) -> list[Tensor]:
    shape = shape_of(batched)
    batch_shape = shape[: len(shape) - batched.owner.op.ndim_supp]
    if not batch_shape:
        raise ValueError(_PASS_A_LIST)
    *leading, n_states = batch_shape
    is_allowed = n_states == 2 if is_ising else 2 <= n_states <= MAX_STATES
    nodes_are_last = n_states == n_nodes and not {1, n_nodes}.issuperset(leading)
    states_are_first = n_nodes in batch_shape[1:] and not is_allowed
    if nodes_are_last or states_are_first or n_states > MAX_STATES:
        raise ValueError(
            f"A single comp_dists has the state on its last batch axis, but its shape is {shape}, "
            f"for {n_nodes:,} nodes. {_PASS_A_LIST}"
        )
    if batch_shape[-2:] == (batch_shape[-1],) * 2:
        logger.warning(
            f"comp_dists has shape {shape}, and its states are read from the last batch axis, as "
            "in pm.Mixture. If each row is a state, pass a list with one distribution per row."
        )
    return [_in_state(batched, state, batched.owner.op.ndim_supp) for state in range(n_states)]


def _in_state(variable: Tensor, state: int, core_ndim: int) -> Tensor:
    """A distribution or parameter at one index of the axis that precedes its last `core_ndim`."""
    shape, axis = list(shape_of(variable)), variable.ndim - 1 - core_ndim
    if axis < 0:
        return variable
    length = shape.pop(axis)
    if not _is_distribution(variable) or variable.name:
        return variable[(*[slice(None)] * axis, state if length > 1 else 0)]
    size = shape[: len(shape) - variable.owner.op.ndim_supp]
    return _rebuilt(variable, lambda part, ndim: _in_state(part, state, ndim), core_ndim, size)


def taken(variable: Tensor, indices: Tensor, core_ndim: int, sources: list[Tensor]) -> Tensor:
    """A distribution or parameter at some indices of the axis that precedes its last `core_ndim`.

    Elementwise Ops are applied afterwards. Whatever gets indexed is added to `sources`.
    """
    if _is_distribution(variable) and not variable.name:
        return _rebuilt(variable, lambda p, ndim: taken(p, indices, ndim, sources), core_ndim, None)
    axis = variable.ndim - 1 - core_ndim
    if axis < 0 or variable.type.shape[axis] == 1:
        return variable
    if isinstance(getattr(variable.owner, "op", None), Elemwise):
        inputs = (taken(part, indices, core_ndim, sources) for part in variable.owner.inputs)
        return variable.owner.op(*inputs)
    sources.append(pt.moveaxis(variable, axis, 0) if axis else variable)
    return variable[(*[slice(None)] * axis, indices)]


def _rebuilt(distribution: Tensor, change: Callable, core_ndim: int, size: Any) -> Tensor:
    """With `change(parameter, its core_ndim)` in place of each parameter."""
    op = distribution.owner.op
    if isinstance(op, TruncatedRV):
        *inputs, lower, upper = distribution.owner.inputs
        parts = op.base_rv_op.make_node(*inputs).default_output(), lower, upper
        return op.rv_op(*(change(part, core_ndim) for part in parts), op.max_n_steps, size=size)
    wraps_others = op_name(op) in WRAPPERS
    if not (wraps_others or _can_be_rebuilt(distribution)):
        raise ValueError(_PASS_A_LIST)
    pairs = zip(op.dist_params(distribution.owner), op.ndims_params, strict=True)
    parameters = [change(part, ndim + core_ndim - op.ndim_supp) for part, ndim in pairs]
    return (
        op.rv_op(*parameters, size=size) if wraps_others else like(distribution, parameters, size)
    )


def parameters_of(component: Tensor) -> list[Tensor]:
    """A distribution's numeric inputs, with those of any distributions that it is built from."""
    node, found = component.owner, []
    signature = getattr(node.op, "extended_signature", None)
    has_signature = isinstance(node.op, RandomVariable) or signature
    for value in node.op.dist_params(node) if has_signature else node.inputs:
        if _is_distribution(value) and not value.name:
            found += parameters_of(value)
        elif isinstance(value, pt.TensorVariable):
            found.append(value)
    return found


def _is_custom(variable: Tensor) -> bool:
    """Whether a distribution, or one that it is built from, comes from outside PyMC."""
    if not _is_distribution(variable) or variable.name:
        return False
    op = getattr(variable.owner.op, "base_rv_op", variable.owner.op)
    return (
        isinstance(op, CustomDistRV | CustomSymbolicDistRV)
        or not type(op).__module__.startswith(("pymc.", "pytensor."))
        or any(map(_is_custom, variable.owner.inputs))
    )


def _custom_logp(component: Tensor) -> Tensor | None:
    """A custom density with its unknown parameters cut off, which shows what it closes over."""
    if not _is_custom(component):
        return None
    unknown = {p: p.type() for p in parameters_of(component) if kind_of(p) == "random"}
    try:
        return logp_of(substitute([component], unknown)[0], component.type())
    except NotImplementedError:  # it can only be drawn from
        return None


def check_custom(component: Tensor) -> None:
    """Refuse a custom density that reads a variable unseen, or is not one term for each value."""
    if not _is_custom(component):
        return
    logp, op = _custom_logp(component), component.owner.op
    read = [
        v.name for v in ancestors([] if logp is None else [logp]) if v.name and _is_distribution(v)
    ]
    if model := pm.Model.get_context(error_if_none=False):
        # A dist= function hides the variable inside its Op, which then borrows its generator.
        rvs = model.root.basic_RVs
        rngs = {v for v in ancestors([component], rvs) if isinstance(v.type, RandomType)}
        read = [rv.name for rv in rvs if rngs.intersection(rv.owner.inputs)] + read
    if read:
        raise ValueError(
            f"A component's function closes over the random variable {read[0]!r}, where PyMC "
            f"cannot see it. Pass it as a parameter, as in pm.CustomDist.dist(mu, {read[0]}, ...), "
            "and take it as an argument of the function."
        )
    wanted = shape_of(component)[: component.ndim - op.ndim_supp]
    found = wanted if logp is None else logp.type.shape
    if len(found) != len(wanted) or any(
        a not in (None, b) for a, b in zip(found, wanted, strict=True)
    ):
        raise ValueError(
            f"A component's logp must give one term for each value, of shape {wanted}, but gives "
            f"{found}. Do not sum the terms. An array that it closes over must broadcast against "
            "the data, with no axis for the state."
        )


def closes_over_nodes(component: Tensor, n_leading: int) -> bool:
    """Whether a custom density holds an array, such as offsets, that may vary by node or batch."""
    if (logp := _custom_logp(component)) is None:
        return False
    lengths = set(shape_of(component)[:n_leading]) - {1}
    fixed = [
        v for v in ancestors([logp]) if isinstance(v, pt.TensorVariable) and kind_of(v) != "random"
    ]
    return any(lengths.intersection(shape_of(v)) for v in fixed)


def for_any_nodes(component: Tensor, n_leading: int, count: Any = 1) -> Tensor | None:
    """The component with one axis for `count` nodes in place of its batch and node axes.

    None if its parameters may vary along those.
    """
    op, shape = component.owner.op, shape_of(component)
    if closes_over_nodes(component, n_leading):
        return None
    if _can_be_rebuilt(component):
        parameters = _padded_parameters(component)
        if any(length != 1 for p in parameters for length in p.type.shape[:n_leading]):
            return None
        return like(component, [p.squeeze(tuple(range(n_leading - 1))) for p in parameters])
    lengths = {length for parameter in parameters_of(component) for length in shape_of(parameter)}
    if n_leading > 1 or shape[0] in lengths:
        return None
    return change_dist_size(component, (count, *shape[1 : len(shape) - op.ndim_supp]))


def stacked_parameters(components: Sequence[Tensor]) -> list[Tensor] | None:
    """The parameters of components of one family, each with a first axis for the state.

    That axis has length 1 for a parameter that they share. What all of them compute alike is
    computed once, so the graph does not grow with their number.
    """
    ops = [component.owner.op for component in components]
    families = {op if isinstance(op, RandomVariable) else type(op) for op in ops}
    if len(families) > 1 or not all(map(_can_be_rebuilt, components)):
        return None
    columns = list(zip(*map(_padded_parameters, components), strict=True))
    if any(len(set(map(_is_unbounded, column))) > 1 for column in columns):
        return None  # a density with a bound and one without are different formulas
    return [column[0][None] if _are_equal(column) else _stacked(column) for column in columns]


def _are_equal(column: Sequence[Tensor]) -> bool:
    return all(other is column[0] or equal_computations([column[0]], [other]) for other in column)


def _stacked(column: Sequence[Tensor]) -> Tensor:
    node = column[0].owner
    alike = node and all(
        v.owner and v.owner.op == node.op and v.type == column[0].type for v in column
    )
    if alike and op_name(node.op) == "Subtensor":
        whole = node.inputs[0]
        for axis in range(whole.ndim):
            if whole.type.shape[axis] in (None, len(column)) and equal_computations(
                column, [whole[(*[slice(None)] * axis, k)] for k in range(len(column))]
            ):
                return _state_first(whole, axis, len(column))
    if alike and op_name(node.op) in ("Elemwise", "DimShuffle", "Dot") and len(node.outputs) == 1:
        inputs = list(zip(*(v.owner.inputs for v in column), strict=True))
        fresh = [parts[0].type() for parts in inputs]
        if all(part.type == parts[0].type for parts in inputs for part in parts):
            given = [parts[0] if _are_equal(parts) else _stacked(parts) for parts in inputs]
            return vectorize_graph(node.op(*fresh), dict(zip(fresh, given, strict=True)))
    if all(v.type.shape == column[0].type.shape for v in column):
        return pt.stack(column)
    return pt.stack(pt.broadcast_arrays(*column))


def _state_first(whole: Tensor, axis: int, n_states: int) -> Tensor:
    """`moveaxis`, applied behind any elementwise Ops, so that `picked` can get there too."""
    if whole.ndim > 1 and isinstance(getattr(whole.owner, "op", None), Elemwise):
        return whole.owner.op(*(_state_first(v, axis, n_states) for v in whole.owner.inputs))
    moved = pt.moveaxis(whole, axis, 0)
    if moved.type.shape[0] is None:  # it may be longer
        moved = moved[:n_states]
        return pt.specify_shape(moved, (n_states, *[None] * (moved.ndim - 1)))
    return moved


def picked(parameter: Tensor, states: Tensor, nodes: Tensor) -> Tensor:
    """Of a parameter over (state, node, ...), the entries for blocks of nodes in one state each.

    `states` has shape (blocks,), and `nodes` (blocks, size). Elementwise Ops are applied after
    picking, so that they too run once for each node.
    """
    if _is_unbounded(parameter):  # which must stay a constant
        return parameter[:1, :1]
    by_state, by_node = (length != 1 for length in parameter.type.shape[:2])
    if not by_node:
        return parameter[states] if by_state else parameter
    if isinstance(getattr(parameter.owner, "op", None), Elemwise):
        return parameter.owner.op(*(picked(v, states, nodes) for v in parameter.owner.inputs))
    return parameter[states[:, None], nodes] if by_state else parameter[0][nodes]
