"""Undoing sign flips and label switching in posterior draws."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors
from scipy.optimize import linear_sum_assignment

from pymc_hidden_ising._base.signs import signs_toward
from pymc_hidden_ising.distributions.graph_tools import Model
from pymc_hidden_ising.posterior.arviz_hosts import Results, build_results, read_groups
from pymc_hidden_ising.posterior.draws import posterior_of, variable_of
from pymc_hidden_ising.posterior.label_switching import ALIGNED, by_location
from pymc_hidden_ising.structure.label_sets import label_sets


def _select(
    posterior: xr.Dataset, var_names: str | Sequence[str], model: Model | None
) -> tuple[list[str], dict[str, bool]]:
    """The listed parameters, and the labels that must stay in step, with whether each is Ising."""
    names = [var_names] if isinstance(var_names, str) else list(dict.fromkeys(var_names))
    if not names:
        raise ValueError("var_names must name at least one variable.")
    for name in names:
        variable_of(posterior, name)
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    labels = _labels_by_name(posterior, names) if model is None else _labels_in(model, names)
    labels = {name: is_ising for name, is_ising in labels.items() if name in posterior}
    return [name for name in names if name not in labels], labels


def _labels_in(model: Model, names: list[str]) -> dict[str, bool]:
    """The labels whose data depend on any of the named variables."""
    named, labels = [model.named_vars[name] for name in names if name in model.named_vars], {}
    for own in label_sets(model):
        users = [*own.readers, *([] if own.hidden is None else [own.hidden])]
        if own.is_latent and (own.labels_name in names or set(named) & set(ancestors(users))):
            labels[own.labels_name] = own.law.convention.is_ising
            if own.variable is not None:
                labels[own.variable.name] = own.law.convention.is_ising
    return labels


def _labels_by_name(posterior: xr.Dataset, names: list[str]) -> dict[str, bool]:
    """Without the model: the listed integer variables, or else the one `<name>_labels`."""
    found = [name for name in names if posterior[name].dtype.kind == "i"]
    unlisted = [str(name) for name in posterior.data_vars if str(name).endswith("_labels")]
    if (not found and len(unlisted) > 1) or any(
        (posterior[n] == 1).all() for n in found or unlisted
    ):
        raise ValueError("Cannot tell which labels go with these variables, or how. Pass model=.")
    return {name: bool(posterior[name].min() < 0) for name in found or unlisted}


def _with_posterior(idata: Results, posterior: xr.Dataset) -> Results:
    return build_results(read_groups(idata) | {"posterior": posterior.assign_attrs({ALIGNED: 1})})


def align_signs(
    idata: Results,
    var_names: str | Sequence[str],
    *,
    reference: Any = None,
    model: Model | None = None,
) -> Results:
    """A copy of idata in which mirrored draws are flipped to one side.

    Each draw of the first variable is projected on `reference`, which defaults to its principal
    axis. Where that is negative, all of `var_names` change sign, and so do their labels.

    The model, from `model` or a `with` block, shows which labels are theirs. Without one, it is
    any that `var_names` lists, or else the posterior's one `<name>_labels`.
    """
    posterior = posterior_of(idata)
    names, labels = _select(posterior, var_names, model)
    if not all(labels.values()):
        raise ValueError("Potts labels have no sign. Use align_components.")
    names += labels
    signs = xr.DataArray(
        signs_toward(posterior[names[0]].to_numpy(), reference), dims=("chain", "draw")
    )
    return _with_posterior(
        idata, posterior.assign({name: posterior[name] * signs for name in names})
    )


def align_components(
    idata: Results, var_names: str | Sequence[str], *, by: str, model: Model | None = None
) -> Results:
    """A copy of idata in which each draw's components are sorted by the variable `by`.

    `by` has one value or one vector for each component, with the components on its first axis.
    Vectors are matched whole from draw to draw, and then sorted by the first coordinate in which
    they clearly differ.
    It and `var_names` are permuted along the component
    dimension, and their labels, found as in `align_signs`, are renumbered to match.
    """
    posterior = posterior_of(idata)
    key = variable_of(posterior, by)
    if key.ndim < 3:
        raise ValueError(f"by must have one entry for each component, but {by!r} is a scalar.")
    listed = [var_names] if isinstance(var_names, str) else var_names
    names, labels = _select(posterior, [by, *listed], model)
    order, aligned = _orders(key.to_numpy()), {}
    for name in names:
        draws, axis = posterior[name], _component_axis(posterior[name], key)
        index = np.expand_dims(order, tuple(i for i in range(2, draws.ndim) if i != axis))
        aligned[name] = draws.copy(data=np.take_along_axis(draws.to_numpy(), index, axis))
    for name, is_ising in labels.items():
        aligned[name] = posterior[name].copy(
            data=_renumbered(posterior[name].to_numpy(), order, is_ising)
        )
    return _with_posterior(idata, posterior.assign(aligned))


def _orders(key: np.ndarray) -> np.ndarray:
    """For draws of shape (chain, draw, component, ...), the components in their new order."""
    vectors = key.reshape(-1, key.shape[2], math.prod(key.shape[3:]))
    if vectors.shape[2] == 1:
        return np.argsort(key.reshape(key.shape[:3]), axis=-1, kind="stable")
    vectors = vectors - vectors.mean(axis=(0, 1))
    centres = vectors[0]
    for _ in range(3):
        orders = np.array([linear_sum_assignment(centres @ v.T, maximize=True)[1] for v in vectors])
        aligned = np.take_along_axis(vectors, orders[..., None], 1)
        centres = aligned.mean(axis=0)
    return orders[:, by_location(aligned)].reshape(key.shape[:3])


def _component_axis(draws: xr.DataArray, key: xr.DataArray) -> int:
    if key.dims[2] in draws.dims:
        return draws.dims.index(key.dims[2])
    fitting = [axis for axis in range(2, draws.ndim) if draws.shape[axis] == key.shape[2]]
    if len(fitting) != 1:
        raise ValueError(
            f"Cannot tell which axis of {draws.name!r}, of shape {draws.shape[2:]}, runs over the "
            f"{key.shape[2]} components. Give it and {key.name!r} a dimension of the same name."
        )
    return fitting[0]


def _renumbered(labels: np.ndarray, order: np.ndarray, is_ising: bool) -> np.ndarray:
    if labels.max() >= order.shape[-1] or (is_ising and order.shape[-1] != 2):
        raise ValueError(f"The labels do not have {order.shape[-1]} states, as `by` does.")
    result, ranks = np.empty_like(labels), np.argsort(order, axis=-1)
    for draw in np.ndindex(labels.shape[:2]):
        result[draw] = (
            labels[draw] * (1 - 2 * ranks[draw][0]) if is_ising else ranks[draw][labels[draw]]
        )
    return result
