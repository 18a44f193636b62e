"""Putting a variable into a model, with its node ids as coords."""

import math
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pymc.distributions.distribution import Distribution, PartialObservedRV
from pymc.distributions.shape_utils import convert_dims
from pymc.util import UNSET
from pytensor.graph.basic import Variable

from pymc_hidden_ising._base.checks import as_floats
from pymc_hidden_ising._base.messages import logger
from pymc_hidden_ising.distributions.graph_tools import (
    Model,
    Tensor,
    as_tensor,
    evaluate,
    shape_of,
    values_behind,
)
from pymc_hidden_ising.distributions.labels_rv import LabelsRV
from pymc_hidden_ising.distributions.law import LabelLaw
from pymc_hidden_ising.distributions.pytensor_internals import keep_missing_as_nan
from pymc_hidden_ising.graphs.nodes import as_index, check_order
from pymc_hidden_ising.planning.plan import MAX_EXCHANGED

Dims = tuple[str, ...] | None


class Ready(Distribution):
    """Lets PyMC register a variable that has already been built."""

    @classmethod
    def dist(cls, rv: Tensor, **_: Any) -> Tensor:
        return rv


def read_observed(observed: Any) -> Any:
    """None, a tensor, or a float array of our own with NaN for missing values."""
    if observed is None:
        return None
    if isinstance(observed := as_tensor(observed), Variable):
        keep_missing_as_nan([observed])
        return observed
    values = as_floats(observed, "observed")
    if np.isinf(values).any():
        position = np.argwhere(np.isinf(np.atleast_1d(values)))[0].tolist()
        raise ValueError(
            f"observed holds an infinite value at position {position}. Use NaN for a missing value."
        )
    return values.copy()


def requested_shape(model: Model, data: Any, shape: Any, dims: Any) -> tuple[int, ...] | None:
    """The variable's shape, as far as its data, `shape` or `dims` give one."""
    if data is not None:
        return shape_of(data) if isinstance(data, Variable) else data.shape
    names = convert_dims(dims)
    if shape is None and names and all(name in model.dim_lengths for name in names):
        shape = [model.dim_lengths[name] for name in names]
    return as_shape(shape)


def as_shape(shape: Any) -> tuple[int, ...] | None:
    return None if shape is None else tuple(np.atleast_1d(evaluate(pt.as_tensor(shape))).tolist())


def check_keywords(keywords: dict[str, Any]) -> None:
    """PyMC's usual keywords pass where they ask for nothing, and are otherwise refused by name."""
    reasons = {
        "transform": "labels and their data are not transformed",
        "default_transform": "labels and their data are not transformed",
        "total_size": "the nodes depend on each other, so a minibatch cannot stand for them all",
        "rng": "the seed is set by random_seed= where the draws are made",
    }
    for keyword, value in keywords.items():
        if keyword not in reasons:
            raise TypeError(f"This distribution has no argument {keyword}=. Check its spelling.")
        if value is not None and value is not UNSET:
            raise ValueError(f"{keyword}= is not supported, because {reasons[keyword]}. Drop it.")


def is_label_variable(rv: Tensor) -> bool:
    """Whether `rv` is an Ising or Potts variable, or its observed or unobserved part."""
    whole = rv.owner.inputs[0] if isinstance(rv.owner.op, PartialObservedRV) else rv
    return isinstance(whole.owner.op, LabelsRV)


def check_plan(model: Model, name: str, labels: Tensor, speak: bool) -> None:
    """Refuse a prior whose parameters the exchange move cannot serve."""
    law, (beta, field) = labels.owner.op.law, labels.owner.inputs[2:]
    plan = law.plan(beta, field, suits_table=False)
    if speak:
        logger.info(f"{name}: using solver={plan.labels!r}, because {plan.labels_reason}.")
    if plan.prior != "exchange":
        return
    values = values_behind(model, model.replace_rvs_by_values([beta, field]))
    parents = [model.values_to_rvs[value] for value in values]
    if read := [rv.name for rv in parents if is_label_variable(rv)]:
        raise ValueError(
            f"The field or beta of {name!r} reads the labels {read[0]!r}, and its graph is too "
            "wide for the log Z that this needs. Put all the labels into one variable with "
            "several couplings, as graphs.product gives for space and time."
        )
    if discrete := [rv.name for rv in parents if not rv.dtype.startswith("float")]:
        raise ValueError(
            f"On a graph this wide, only continuous variables may lie behind the field and beta of "
            f"{name!r}, but {discrete[0]!r} is discrete. Use a continuous prior in its place."
        )
    check_exchanged(sum(math.prod(shape_of(rv)) for rv in parents))


def check_exchanged(count: int) -> None:
    if count > MAX_EXCHANGED:
        raise ValueError(
            f"{count:,} parameters lie behind the betas and the field, past the limit of "
            f"{MAX_EXCHANGED} on a graph that is too wide to sum out. Use fewer, or move effects "
            "that vary by node into the components."
        )


def check_name(model: Model, name: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(f"The first argument must be the variable's name, got {name!r}.")
    if model.name_for(name) in {*model.named_vars, *model.coords}:
        raise ValueError(f"The model already uses the name {name!r}. Choose another.")


def checked_dims(
    model: Model, name: str, dims: Any, observed: Any, law: LabelLaw, rv: Tensor, axis: int
) -> Dims:
    """Check the model's coords against the nodes. Nodes that have ids always get a named axis."""
    check_name(model, name)
    names, shape, coupling = convert_dims(dims), shape_of(rv), law.couplings[0]
    if names is not None and len(names) != rv.ndim:
        raise ValueError(f"dims must name each axis of the shape {shape}, got {names}.")
    for dim, length in zip(names or (), shape, strict=False):
        if dim in model.dim_lengths and as_shape(model.dim_lengths[dim]) != (length,):
            raise ValueError(f"The model's dimension {dim!r} must have length {length:,}.")
    data_names = None
    if isinstance(observed, Variable):
        data_names = model.named_vars_to_dims.get(observed.name)
    for dim in (found[axis] for found in (names, data_names) if found):
        if model.coords.get(dim) is not None:
            as_text = isinstance(model.coords[dim], _IdsAsText)
            nodes = coupling.nodes.map(str) if as_text else coupling.nodes
            check_order(as_index(model.coords[dim]), nodes, f"The coord {dim!r}")
    if names is None and not coupling.nodes.equals(pd.RangeIndex(len(coupling))):
        prefix = model.name_for(name)
        return tuple(f"{prefix}_node" if i == axis else f"{prefix}_dim_{i}" for i in range(rv.ndim))
    return names


class _FlatIds(tuple):
    """Coords that NumPy reads as a flat array of objects, even if they are tuples or mixed."""

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return np.fromiter(self, dtype=object, count=len(self))


class _IdsAsText(tuple):
    """Coords that stand in for ids which nutpie cannot hold."""


def register(
    model: Model, name: str, rv: Tensor, dims: Dims, law: LabelLaw, axis: int, **options: Any
) -> Tensor:
    nodes, is_new = law.couplings[0].nodes, dims and dims[axis] not in model.dim_lengths
    for position, (dim, length) in enumerate(zip(dims or (), shape_of(rv), strict=False)):
        if dim not in model.dim_lengths:
            model.add_coord(dim, nodes if position == axis else None, length=length)
    plain = nodes.inferred_type in ("integer", "floating", "string", "datetime64")
    if dims and not plain and model.coords[dims[axis]] is not None:
        is_sampled = options.get("observed") is None and not rv.dtype.startswith("float")
        if is_new and not is_sampled:
            model.coords[dims[axis]] = _IdsAsText(map(str, nodes))
        elif type(model.coords[dims[axis]]) is tuple:
            model.coords[dims[axis]] = _FlatIds(model.coords[dims[axis]])
    return Ready(name, rv, dims=dims, **options)
