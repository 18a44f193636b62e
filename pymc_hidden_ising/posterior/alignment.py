"""Undoing sign flips and label switching in posterior draws."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_hidden_ising._base.messages import warn
from pymc_hidden_ising._base.signs import signs_toward
from pymc_hidden_ising.distributions.graph_tools import Model, as_tensor, values_behind
from pymc_hidden_ising.posterior.label_laws import LabelLaws, model_of_draws
from pymc_hidden_ising.posterior.label_switching import ALIGNED, parameter_orders, state_orders
from pymc_hidden_ising.posterior.state_traits import States
from pymc_hidden_ising.posterior.state_variables import StateVariables
from pymc_hidden_ising.results.arviz_hosts import Results, build_results, read_groups
from pymc_hidden_ising.results.draws import evaluate_chunks, posterior_of, variable_of
from pymc_hidden_ising.structure.label_sets import label_sets, latent_sets, sharing_components
from pymc_hidden_ising.structure.numbering import by_location, matched_orders, reordered

#: New draws by name, with the chains end to end or apart.
Changes = dict[str, np.ndarray]


def _relabelled(draws: xr.DataArray, orders: np.ndarray, is_ising: bool) -> np.ndarray:
    labels, ranks = draws.to_numpy().reshape(len(orders), -1), orders.argsort(axis=1)
    if labels.max() >= orders.shape[1] or (is_ising and orders.shape[1] != 2):
        raise ValueError(f"The labels do not have {orders.shape[1]} states, as `by` does.")
    if is_ising:
        return labels * (1 - 2 * ranks[:, :1]).astype(labels.dtype)
    return np.stack(
        [rank[own] for rank, own in zip(ranks.astype(labels.dtype), labels, strict=True)]
    )


def _assigned(posterior: xr.Dataset, changes: Changes) -> xr.Dataset:
    return posterior.assign(
        {k: posterior[k].copy(data=v.reshape(posterior[k].shape)) for k, v in changes.items()}
    )


def _renumbered(
    states: States,
    posterior: xr.Dataset,
    names: list[str],
    orders: np.ndarray,
    of_labels: np.ndarray,
) -> Changes:
    """The states' variables and labels, and the Deterministics that read them."""
    model, changes = states.model, {}
    if all(value.name in posterior for value in states.inputs):
        changes = StateVariables(states, posterior).renumbered(orders, names)
    moved = [model[k] for k, v in changes.items() if (v.ravel() != posterior[k].data.ravel()).any()]
    if others := [
        rv.name for rv in states.other_readers(moved) if rv.name not in (*changes, *names)
    ]:
        warn(
            f"{others} read variables that were renumbered, and may no longer match them. List in "
            "var_names any that have an axis for the state.",
        )
    for labels in states.sets:
        for name in {labels.labels_name, getattr(labels.variable, "name", "")} & set(posterior):
            changes[name] = _relabelled(posterior[name], of_labels, labels.law.convention.is_ising)
    for name in (d.name for d in model.deterministics if d.name in set(posterior) - set(changes)):
        graphs = model.replace_rvs_by_values([as_tensor(model[name])])
        inputs = values_behind(model, graphs)
        if (read := {value.name for value in inputs}) & set(changes) and read <= set(posterior):
            size = max(posterior[name][0, 0].size, 1)
            chunks = evaluate_chunks(_assigned(posterior, changes), inputs, graphs, size)
            changes[name] = np.concatenate([chunk[0] for chunk in chunks])
    return changes


def _states_of(model: Model, names: list[str]) -> list[States]:
    """Those whose data depend on any of the named variables."""
    model = model_of_draws(model)
    named = [as_tensor(model[name]) for name in names if name in model.named_vars]
    values = set(values_behind(model, model.replace_rvs_by_values(named)))
    return [
        States(group[0])
        for group in sharing_components([s for s in label_sets(model) if s.is_latent])
        if any(s.labels_name in names or values & {*s.data_parents} for s in group)
    ]


def _labels_by_name(posterior: xr.Dataset, names: list[str]) -> list[str]:
    """Without the model: the listed integer variables, or else the one `<name>_labels`."""
    found = [name for name in names if posterior[name].dtype.kind == "i"]
    unlisted = [str(name) for name in posterior.data_vars if str(name).endswith("_labels")]
    if (not found and len(unlisted) > 1) or any(
        (posterior[n] == 1).all() for n in found or unlisted
    ):
        raise ValueError("Cannot tell which labels go with these variables, or how. Pass model=.")
    return found or unlisted


def _listed(posterior: xr.Dataset, var_names: str | Sequence[str]) -> list[str]:
    names = [var_names] if isinstance(var_names, str) else list(var_names)
    return [str(variable_of(posterior, name).name) for name in names]


def _aligned(
    posterior: xr.Dataset,
    names: list[str],
    model: Model | None,
    n_states: int,
    orders_of: Callable[[np.ndarray], np.ndarray],
    move: Callable[[xr.DataArray, np.ndarray], np.ndarray],
) -> Changes:
    """What the model shows to belong to the states is renumbered, and `move` serves other names.

    `orders_of` gives each draw's order, from the pairs of states that may trade places.
    """
    groups = [] if model is None else _states_of(model, names)
    changes: Changes = {}
    allowed = np.ones((n_states, n_states), bool)
    orders = orders_of(allowed)
    for states in groups:
        if states.count != n_states:
            raise ValueError(
                f"{states.sets[0].name!r} has {states.count} states, but {names[0]!r} tells "
                f"{n_states} apart. Call align_components(idata) with no names."
            )
        allowed &= states.unpinned
    if not allowed[np.arange(n_states), orders].all():
        orders = orders_of(allowed)
        warn("Known labels or the field pin some states, so those keep their numbers.")
    for states in groups:
        changes |= _renumbered(states, _assigned(posterior, changes), names, orders, orders)
    for name in _labels_by_name(posterior, names) if model is None else ():
        changes[name] = _relabelled(posterior[name], orders, bool(posterior[name].min() < 0))
    return changes | {name: move(posterior[name], orders) for name in names if name not in changes}


def _with_changes(idata: Results, changes: Changes) -> Results:
    posterior = _assigned(posterior_of(idata), changes).assign_attrs({ALIGNED: 1})
    return build_results(read_groups(idata) | {"posterior": posterior})


def align_signs(
    idata: Results,
    var_names: str | Sequence[str],
    *,
    reference: Any = None,
    model: Model | None = None,
) -> Results:
    """A copy of idata in which mirrored draws are flipped to one side.

    Each draw of the first variable is projected on `reference`, which defaults to its principal
    axis. Where that is negative, all of `var_names` change sign, and the two states trade places.

    The model, from `model` or a `with` block, shows what else belongs to the states, as in
    `align_components`. Without one, only labels follow: any that `var_names` lists, or else the
    posterior's one `<name>_labels`.
    """
    posterior, model = posterior_of(idata), model or pm.Model.get_context(error_if_none=False)
    if not (names := _listed(posterior, var_names)):
        raise ValueError("var_names must name at least one variable.")
    flips = signs_toward(posterior[names[0]].to_numpy(), reference).reshape(-1, 1) < 0

    def orders_of(allowed: np.ndarray) -> np.ndarray:
        return np.where(flips & allowed.all(), [1, 0], [0, 1])

    def move(draws: xr.DataArray, orders: np.ndarray) -> np.ndarray:
        return draws.to_numpy().reshape(len(orders), -1) * (1 - 2 * orders[:, :1]).astype(np.int8)

    return _with_changes(idata, _aligned(posterior, names, model, 2, orders_of, move))


def align_components(
    idata: Results,
    var_names: str | Sequence[str] = (),
    *,
    by: str | None = None,
    model: Model | None = None,
) -> Results:
    """A copy of idata in which every draw numbers the states in the same way.

    The model, from `model` or a `with` block, shows what belongs to each state: parameters, their
    hyperparameters, a random field, Deterministics and labels. All of it moves together. States
    that known labels or the field pin keep their numbers.

    Parameters
    ----------
    var_names : str or sequence of str, optional
        Further variables with an axis for the state, which the model does not show. Without a
        model, list every variable that belongs to a state.
    by : str, optional
        By default the numbering is that of `label_probabilities`. This names a variable to sort
        each draw's states by, with the states on its first axis. Vectors are matched whole from
        draw to draw, and then sorted by the first coordinate in which they clearly differ.
    """
    posterior, model = posterior_of(idata), model or pm.Model.get_context(error_if_none=False)
    names = _listed(posterior, var_names)
    changes: Changes = {}
    if by is None:
        groups = sharing_components(latent_sets(model_of_draws(model)))
        for labels, *_ in groups:
            orders = parameter_orders(laws := LabelLaws(labels, idata), posterior)
            of_labels = orders if laws.is_local else state_orders(laws, posterior)
            changes |= _renumbered(
                laws.states, _assigned(posterior, changes), names, orders, of_labels
            )
        if (others := [name for name in names if name not in changes]) and len(groups) > 1:
            raise ValueError(f"Cannot tell which labels {others} go with. Pass by=.")
        return _with_changes(idata, changes | {k: _permuted(posterior[k], orders) for k in others})
    key = variable_of(posterior, by)
    if key.ndim < 3:
        raise ValueError(f"by must have one entry for each component, but {by!r} is a scalar.")
    dim, count = key.dims[2], key.shape[2]
    if model is None:
        names += [str(name) for name, draws in posterior.items() if dim in draws.dims]
    changes = _aligned(
        posterior,
        [by, *names],
        model,
        count,
        lambda allowed: _sorted(key.to_numpy().reshape(*key.shape[:3], -1), allowed),
        lambda draws, orders: _permuted(draws, orders, dim),
    )
    left = [k for k, draws in posterior.items() if k not in changes and count in draws.shape[2:]]
    if left and model is None:
        warn(f"{left} may belong to the states too, and did not move with them. Pass model=.")
    return _with_changes(idata, changes)


def _sorted(keys: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The orders that sort keys over (chain, draw, state, coordinate)."""
    rows = np.concatenate(keys)
    if keys.shape[3] > 1:
        orders = matched_orders(keys, keys[..., :0], allowed)
        return orders[:, by_location(reordered(rows, orders), allowed)]
    orders = np.empty(rows.shape[:2], int)
    for members in map(np.flatnonzero, np.unique(allowed, axis=0)):
        orders[:, members] = members[rows[:, members, 0].argsort(axis=1, kind="stable")]
    return orders


def _permuted(draws: xr.DataArray, orders: np.ndarray, dim: Any = None) -> np.ndarray:
    """Along `dim`, or else along the one axis that has an entry for each state."""
    axes = [axis for axis in range(2, draws.ndim) if draws.shape[axis] == orders.shape[1]]
    axes = [draws.dims.index(dim)] if dim in draws.dims else axes
    if len(axes) != 1:
        raise ValueError(
            f"Cannot tell which axis of {draws.name!r}, of shape {draws.shape[2:]}, runs over the "
            f"{orders.shape[1]} components. Give it and `by` a dimension of the same name."
        )
    others = tuple(axis for axis in range(2, draws.ndim) if axis != axes[0])
    index = np.expand_dims(orders.reshape(*draws.shape[:2], -1), others)
    return np.take_along_axis(draws.to_numpy(), index, axes[0])
