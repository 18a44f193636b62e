"""Components: ordinary PyMC distributions, one for each state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import change_dist_size
from pymc.util import check_dist_not_registered
from pytensor.graph.basic import equal_computations
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.type_other import NoneConst

from pymc_hidden_ising._base.checks import MAX_STATES
from pymc_hidden_ising._base.messages import logger
from pymc_hidden_ising.distributions.graph_tools import Tensor, shape_of
from pymc_hidden_ising.distributions.pymc_internals import logprob_of
from pymc_hidden_ising.distributions.pytensor_internals import op_name


def _check_component(component: Any) -> None:
    op = getattr(getattr(component, "owner", None), "op", None)
    if not isinstance(op, RandomVariable | SymbolicRandomVariable):
        raise TypeError(
            "comp_dists must hold distributions made with .dist(), such as pm.Normal.dist(0, 1); "
            f"got {type(component).__name__}."
        )
    check_dist_not_registered(component)


def as_components(comp_dists: Any) -> list[Tensor]:
    """A list of distributions, from a list or from one whose last batch axis is the state."""
    if not isinstance(comp_dists, Sequence):
        comp_dists = [comp_dists]
    for component in comp_dists:
        _check_component(component)
    components = _split(comp_dists[0]) if len(comp_dists) == 1 else list(comp_dists)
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
    if "[size]" not in (node.op.extended_signature or "") or not hasattr(node.op, "rv_op"):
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


def logp_of(component: Tensor, value: Tensor) -> Tensor:
    """`pm.logp`, for a value that may have more nodes than the component's size."""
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


def _split(batched: Tensor) -> list[Tensor]:
    op, shape = batched.owner.op, shape_of(batched)
    batch_shape = shape[: len(shape) - op.ndim_supp]
    if not batch_shape or not _can_be_rebuilt(batched):
        raise ValueError("Pass comp_dists as a list with one distribution for each state.")
    if batch_shape[-1] > MAX_STATES:
        raise ValueError(
            f"The last batch axis of a single comp_dists is the state, but it has length "
            f"{batch_shape[-1]:,}. Pass a list with one distribution for each state."
        )

    if batch_shape[-2:] == (batch_shape[-1],) * 2:
        logger.warning(
            f"comp_dists has shape {shape}, and its states are read from the last batch axis, as "
            "in pm.Mixture. If each row is a state, pass a list with one distribution per row."
        )

    def pick(parameter: Tensor, core_ndim: int, state: int) -> Tensor:
        if parameter.ndim == core_ndim:
            return parameter
        index = state if shape_of(parameter)[-1 - core_ndim] > 1 else 0
        return parameter[(..., index) + (slice(None),) * core_ndim]

    components = []
    for state in range(batch_shape[-1]):
        pairs = zip(op.dist_params(batched.owner), op.ndims_params, strict=True)
        parameters = [pick(parameter, core_ndim, state) for parameter, core_ndim in pairs]
        components.append(like(batched, parameters, batch_shape[:-1]))
    return components


def parameters_of(component: Tensor) -> list[Tensor]:
    """A distribution's numeric inputs, with those of any distributions that it is built from."""
    node, found = component.owner, []
    has_signature = isinstance(node.op, RandomVariable) or getattr(
        node.op, "extended_signature", None
    )
    for value in node.op.dist_params(node) if has_signature else node.inputs:
        op = getattr(value.owner, "op", None)
        if isinstance(op, RandomVariable | SymbolicRandomVariable) and not value.name:
            found += parameters_of(value)
        elif isinstance(value, pt.TensorVariable):
            found.append(value)
    return found


def for_any_nodes(component: Tensor, n_leading: int, count: Any = 1) -> Tensor | None:
    """The component with one axis for `count` nodes in place of its batch and node axes.

    None if its parameters may vary along those.
    """
    op, shape = component.owner.op, shape_of(component)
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
    columns = zip(*map(_padded_parameters, components), strict=True)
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
    by_state, by_node = (length != 1 for length in parameter.type.shape[:2])
    if not by_node:
        return parameter[states] if by_state else parameter
    if isinstance(getattr(parameter.owner, "op", None), Elemwise):
        return parameter.owner.op(*(picked(v, states, nodes) for v in parameter.owner.inputs))
    return parameter[states[:, None], nodes] if by_state else parameter[0][nodes]
