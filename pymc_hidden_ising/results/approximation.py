"""What `pm.sample()` would return, from points on the sampler's scale."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from pymc.blocking import DictToArrayBijection, RaveledVars

from pymc_hidden_ising.distributions.graph_tools import (
    Model,
    Tensor,
    as_tensor,
    evaluate,
    quick_function,
)
from pymc_hidden_ising.distributions.pytensor_internals import without_named_dims
from pymc_hidden_ising.results.draws import axes_of
from pymc_hidden_ising.structure.label_sets import LabelSet, reads


def paired_noise(rng: np.random.Generator, count: int, size: int) -> np.ndarray:
    """Standard Normal rows in ± pairs, which centres them."""
    noise = rng.normal(size=(-(-count // 2), size))
    return np.vstack([noise, -noise])[:count]


def _labelled(
    model: Model, name: str, array: np.ndarray, leading: tuple[str, ...] = ()
) -> xr.DataArray:
    dims, coords = axes_of(model, name, array.shape[len(leading) :])
    coords |= {dim: np.arange(length) for dim, length in zip(leading, array.shape, strict=False)}
    return xr.DataArray(array, coords, [*leading, *dims])


def posterior_at(
    model: Model, sets: Sequence[LabelSet], layout: RaveledVars, points: np.ndarray
) -> xr.Dataset:
    """One chain on the variables' own scale, with the Deterministics that need no hidden label."""
    values = {value.name: value for value in model.value_vars}
    inputs = [values[name] for name, *_ in layout.point_map_info]
    hidden = [
        rv
        for own in sets
        if own.is_latent
        for rv in (own.labels, own.variable, own.summary)
        if rv is not None
    ]
    shown: list[Tensor] = [rv for rv in model.free_RVs if model.rvs_to_values[rv] in inputs]
    shown += [d for d in model.deterministics if not any(reads(model, [d], rv) for rv in hidden)]
    graphs = [without_named_dims(as_tensor(graph)) for graph in model.replace_rvs_by_values(shown)]
    function = quick_function(model, inputs, graphs)
    rows = (DictToArrayBijection.rmap(layout._replace(data=point)).values() for point in points)
    columns = zip(shown, zip(*(function(*row) for row in rows), strict=True), strict=True)
    return xr.Dataset(
        {v.name: _labelled(model, v.name, np.array([c]), ("chain", "draw")) for v, c in columns}
    )


def data_groups(model: Model) -> dict[str, xr.Dataset]:
    observed = {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
    constant = {variable.name: variable for variable in model.data_vars}
    return {
        group: xr.Dataset(
            {n: _labelled(model, n, evaluate(as_tensor(v))) for n, v in named.items()}
        )
        for group, named in (("observed_data", observed), ("constant_data", constant))
        if named
    }
