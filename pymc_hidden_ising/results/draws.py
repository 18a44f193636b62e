"""Reading posterior draws, and evaluating a model's graphs at each of them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors, toposort

from pymc_hidden_ising.distributions.graph_tools import (
    Model,
    Point,
    Tensor,
    numpy_function,
    quick_function,
)
from pymc_hidden_ising.graphs.nodes import as_index, as_table_index
from pymc_hidden_ising.results.arviz_hosts import Results, read_groups
from pymc_hidden_ising.structure.label_sets import LabelSet

MAX_RESULT_BYTES = 2**33
_CHUNK_VALUES = 200_000
_WORTH_A_TAPE = 1e7  # values to compute


def posterior_of(idata: Results) -> xr.Dataset:
    groups = read_groups(idata)
    if "posterior" not in groups:
        raise ValueError("idata has no posterior group. Pass the result of pm.sample().")
    if not {"chain", "draw"} <= set(groups["posterior"].dims):
        raise ValueError("The posterior must keep its chain and draw dimensions.")
    return groups["posterior"].transpose("chain", "draw", ...)


def variable_of(posterior: xr.Dataset, name: str) -> xr.DataArray:
    if name not in posterior.data_vars:
        raise ValueError(
            f"The posterior has no variable {name!r}; it has {list(posterior.data_vars)}. Check "
            "the name (var_name) and the model, and keep the variable in pm.sample(var_names=...)."
        )
    return posterior[name]


def thinned(posterior: xr.Dataset, count: int) -> xr.Dataset:
    """At most this many evenly spaced draws of each chain."""
    total = posterior.sizes["draw"]
    return posterior if count >= total else posterior.isel(draw=np.arange(count) * total // count)


def add_to_group(idata: Results, group: str, variables: dict[str, xr.DataArray]) -> None:
    """Add or replace variables, in place."""
    kept = read_groups(idata).get(group, xr.Dataset()).drop_vars(list(variables), errors="ignore")
    unused = [
        name
        for name in kept.coords
        if name not in ("chain", "draw")
        and not any(name in v.dims for v in kept.data_vars.values())
    ]
    kept = kept.drop_vars(unused)
    for name, variable in variables.items():
        # Other nodes under the same dim would be aligned by xarray, which drops or invents values.
        shared = set(variable.dims) & set(kept.dims) - {"chain", "draw"}
        clashes = [dim for dim in shared if not np.array_equal(variable[dim], kept[dim])]
        kept = kept.assign({name: variable.rename({dim: f"{name}_{dim}" for dim in clashes})})
    idata[group] = kept


def _vectorized(outputs: Sequence[Tensor], replacements: dict[Tensor, Tensor]) -> list[Tensor]:
    """`vectorize_graph`, node by node, restoring the axes of length 1 that some Ops forget."""
    mapped = dict(replacements)
    for node in toposort(outputs):
        given = {v: mapped[v] for v in node.inputs if v in mapped}
        if not given:
            continue
        for old, new in zip(node.outputs, vectorize_graph(node.outputs, given), strict=True):
            shape = old.type.shape if isinstance(old, pt.TensorVariable) else ()
            units = [axis - len(shape) for axis, length in enumerate(shape) if length == 1]
            mapped[old] = pt.specify_broadcastable(new, *units) if units else new
    return [mapped.get(output, output) for output in outputs]


def _for_many_draws(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Callable | None:
    """None if an Op does not vectorise, as with `pymc.dims`, mixtures and PyTensor 2's indexing."""
    if any(hasattr(v, "dims") for v in ancestors(outputs)):
        return None
    stacked = [pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in inputs]
    try:
        graphs = _vectorized(outputs, dict(zip(inputs, stacked, strict=True)))
    except (NotImplementedError, ValueError):
        return None
    return numpy_function(stacked, graphs)


def _in_chunks(
    function: Callable, outputs: Sequence[Tensor], rows: list[np.ndarray], chunk: int
) -> Iterator[Sequence[np.ndarray]]:
    for start in range(0, len(rows[0]), chunk):
        values = [row[start : start + chunk] for row in rows]
        # An output that reads no input comes back without the axis of draws.
        yield [
            np.broadcast_to(result, (len(values[0]), *result.shape[result.ndim - output.ndim :]))
            for result, output in zip(function(*values), outputs, strict=True)
        ]


def draws_of(posterior: xr.Dataset, inputs: Sequence[Tensor]) -> list[np.ndarray]:
    """The draws of these variables, by name, with the chains end to end."""
    columns = [variable_of(posterior, variable.name).to_numpy() for variable in inputs]
    for variable, column in zip(inputs, columns, strict=True):
        fits = zip(variable.type.shape, column.shape[2:], strict=False)
        if column.ndim != variable.ndim + 2 or any(a not in (None, b) for a, b in fits):
            raise ValueError(
                f"The draws of {variable.name!r} have shape {column.shape[2:]}, but the model's "
                f"variable has {variable.type.shape}. Pass the model that produced idata."
            )
    return [
        c.reshape(-1, *c.shape[2:]).astype(v.dtype, copy=False)
        for v, c in zip(inputs, columns, strict=True)
    ]


def point_of(posterior: xr.Dataset, inputs: Sequence[Tensor]) -> Point:
    """The first draw of these variables."""
    rows = draws_of(posterior.isel(chain=[0], draw=[0]), inputs)
    return {variable.name: row[0, ...] for variable, row in zip(inputs, rows, strict=True)}


def evaluate_chunks(
    posterior: xr.Dataset,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    size: int,
) -> Iterator[Sequence[np.ndarray]]:
    """The outputs at a few draws after another, with a first axis for the draw.

    `size` is about how many values one draw computes: large jobs get a quick function, and
    small draws are evaluated in chunks.
    """
    rows = draws_of(posterior, inputs)
    n_draws, chunk = posterior.sizes["chain"] * posterior.sizes["draw"], _CHUNK_VALUES // size
    if not inputs:
        values = numpy_function([], outputs)()
        yield [np.broadcast_to(value, (n_draws, *value.shape)) for value in values]
        return
    is_large = n_draws * size > _WORTH_A_TAPE
    if not is_large and min(chunk, n_draws) > 10 and (for_many := _for_many_draws(inputs, outputs)):
        yield from _in_chunks(for_many, outputs, rows, chunk)
        return
    function = (
        quick_function(None, inputs, outputs) if is_large else numpy_function(inputs, outputs)
    )
    for draw in range(n_draws):
        yield [value[None] for value in function(*(row[draw, ...] for row in rows))]


def evaluate_draws(
    posterior: xr.Dataset,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    size: int,
) -> Iterator[Sequence[np.ndarray]]:
    """The same, one draw at a time."""
    if not outputs:
        yield from [()] * (posterior.sizes["chain"] * posterior.sizes["draw"])
        return
    for chunk in evaluate_chunks(posterior, inputs, outputs, size):
        yield from zip(*chunk, strict=True)


def empty_draws(
    posterior: xr.Dataset,
    shape: tuple[int, ...],
    dtype: Any,
    dims: Sequence[str],
    coords: dict[str, Any],
) -> xr.DataArray:
    """Room for one value per draw, over (chain, draw, *dims)."""
    leading = posterior.sizes["chain"], posterior.sizes["draw"]
    n_bytes = math.prod(leading + shape) * np.dtype(dtype).itemsize
    if n_bytes > MAX_RESULT_BYTES:
        raise ValueError(
            f"The result would take {n_bytes / 2**30:.0f} GB, past the limit of "
            f"{MAX_RESULT_BYTES / 2**30:.0f} GB. Thin the draws first, as in "
            "idata.sel(draw=slice(None, None, 10))."
        )
    sample_coords = {name: posterior[name].to_numpy() for name in ("chain", "draw")}
    array = np.empty(leading + shape, dtype)
    return xr.DataArray(array, sample_coords | coords, ("chain", "draw", *dims))


def collect(posterior: xr.Dataset, values: Iterator[np.ndarray], *layout: Any) -> xr.DataArray:
    """`empty_draws`, filled with the values."""
    result = empty_draws(posterior, *layout)
    array = result.to_numpy()
    for index, value in zip(np.ndindex(array.shape[:2]), values, strict=True):
        array[index] = value
    return result


def axes_of(model: Model, name: str, shape: Sequence[int]) -> tuple[list[str], dict[str, Any]]:
    """The dims and coords that PyMC gives the first axes of a variable."""
    named = model.named_vars_to_dims.get(name) or [None] * len(shape)
    dims = [named[axis] or f"{name}_dim_{axis}" for axis in range(len(shape))]
    coords = {
        dim: np.arange(length)
        if model.coords.get(dim) is None
        else np.asarray(as_index(model.coords[dim]))
        for dim, length in zip(dims, shape, strict=True)
    }
    return dims, coords


def node_axes(
    labels: LabelSet, name: str, shape: Sequence[int]
) -> tuple[list[str], dict[str, Any]]:
    """`axes_of` for a variable on a set's nodes, with the real node ids."""
    dims, coords = axes_of(labels.model, name, shape)
    nodes = labels.law.couplings[0].nodes
    if nodes.dtype == object:  # the model may hold them only as text
        coords[dims[len(labels.shape) - 1]] = nodes.to_numpy()
    return dims, coords


def node_index(labels: LabelSet) -> pd.Index:
    """The index of a table with a row for each label."""
    nodes = labels.law.couplings[0].nodes
    if len(labels.shape) > 1:
        return pd.MultiIndex.from_product([*map(range, labels.shape[:-1]), nodes])
    name = None if labels.hidden is None else labels.hidden.owner.op.index_name
    is_fitting = (
        isinstance(name, tuple) and isinstance(nodes[0], tuple) and len(name) == len(nodes[0])
    )
    return as_table_index(nodes.rename(name) if is_fitting else nodes)
