"""Putting a variable into a model, with its node ids as coords."""

import inspect
import math
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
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
from pymc_hidden_ising.distributions.pytensor_internals import keep_missing_as_nan
from pymc_hidden_ising.graphs.nodes import as_index, check_labelled, check_order
from pymc_hidden_ising.planning.plan import MAX_EXCHANGED

Dims = tuple[str, ...] | None


class Ready(Distribution):
    """Lets PyMC register a variable that has already been built."""

    @classmethod
    def dist(cls, rv: Tensor, **_: Any) -> Tensor:
        return rv


class OnGraph(Distribution):
    """As in PyMC, a subclass's `dist` declares the arguments that follow the name."""

    def __init_subclass__(cls) -> None:
        name = inspect.Parameter("name", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=str)
        others = inspect.signature(cls.dist)
        cls.__signature__ = others.replace(parameters=[name, *others.parameters.values()])

    def __new__(cls, name: Any = None, *args: Any, **kwargs: Any) -> Tensor:
        """Every check comes before the first change to the model."""
        model, kind = pm.Model.get_context(error_if_none=False), cls.__name__
        if model is None or not isinstance(name, str):
            raise TypeError(
                f"{kind} takes a name first, inside a `with pm.Model():` block, as in "
                f"{kind}('x', coupling, ...). Without those, use {kind}.dist(coupling, ...)."
            )
        try:
            cls.__signature__.bind(name, *args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{kind}: {error}.") from None
        check_name(model, name)
        observed, dims, initval = (kwargs.pop(k, None) for k in ("observed", "dims", "initval"))
        data, dims = _read_observed(observed), convert_dims(dims)
        if data is not None:
            kwargs["shape"] = shape_of(data) if isinstance(data, Variable) else data.shape
        elif kwargs.get("shape") is None and dims and set(dims) <= set(model.dim_lengths):
            kwargs["shape"] = [model.dim_lengths[dim] for dim in dims]
        rv = cls.dist(*args, **kwargs)
        labels = rv if is_label_variable(rv) else rv.owner.inputs[0]
        nodes, axis = rv.owner.op.law.couplings[0].nodes, labels.ndim - 1
        check_labelled(observed, nodes, "observed", axis)
        dims = _checked_dims(model, name, dims, observed, nodes, rv, axis)
        is_chosen = labels is not rv and kwargs.get("solver", "auto") == "auto"
        check_plan(model, name, labels, speak=is_chosen)
        rv, data = cls._for_model(model, name, rv, data, getattr(observed, "index", None), dims)
        if dims:
            _add_coords(model, rv, dims, nodes, axis, is_observed=data is not None)
        return Ready(name, rv, dims=dims, observed=data, initval=initval)


def _read_observed(observed: Any) -> Any:
    """None, a tensor, or a float array of our own with NaN for missing values."""
    if isinstance(observed := as_tensor(observed), Variable):
        keep_missing_as_nan([observed])
        return observed
    return None if observed is None else as_floats(observed, "observed").copy()


def as_shape(shape: Any) -> tuple[int, ...] | None:
    return None if shape is None else tuple(np.atleast_1d(evaluate(pt.as_tensor(shape))).tolist())


def shape_and_size(shape: Any = None, size: Any = None, **keywords: Any) -> tuple:
    """PyMC's other keywords pass where they ask for nothing, and are otherwise refused by name."""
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
    return as_shape(shape), as_shape(size)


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


def check_name(model: Model, name: str) -> None:
    if model.name_for(name) in {*model.named_vars, *model.coords}:
        raise ValueError(f"The model already uses the name {name!r}. Choose another.")


def _checked_dims(
    model: Model, name: str, names: Dims, observed: Any, nodes: pd.Index, rv: Tensor, axis: int
) -> Dims:
    """Check the model's coords against the nodes. Nodes that have ids always get a named axis."""
    shape = shape_of(rv)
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
            ids = nodes.map(str) if as_text else nodes
            check_order(as_index(model.coords[dim]), ids, f"The coord {dim!r}")
    if names is None and not nodes.equals(pd.RangeIndex(len(nodes))):
        prefix = model.name_for(name)
        return tuple(f"{prefix}_node" if i == axis else f"{prefix}_dim_{i}" for i in range(rv.ndim))
    return names


class _FlatIds(tuple):
    """Coords that NumPy reads as a flat array of objects, even if they are tuples or mixed."""

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return np.fromiter(self, dtype=object, count=len(self))


class _IdsAsText(tuple):
    """Coords that stand in for ids which nutpie cannot hold."""


def _add_coords(
    model: Model, rv: Tensor, dims: tuple, nodes: pd.Index, axis: int, is_observed: bool
) -> None:
    node_dim, is_new = dims[axis], dims[axis] not in model.dim_lengths
    for dim, length in zip(dims, shape_of(rv), strict=True):
        if dim not in model.dim_lengths:
            model.add_coord(dim, nodes if dim == node_dim else None, length=length)
    if nodes.inferred_type in ("integer", "floating", "string", "datetime64"):
        return
    if is_new and (is_observed or rv.dtype.startswith("float")):
        model.coords[node_dim] = _IdsAsText(map(str, nodes))
    elif type(model.coords[node_dim]) is tuple:
        model.coords[node_dim] = _FlatIds(model.coords[node_dim])
