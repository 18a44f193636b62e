"""Checks on the data of a hidden model, made when it is defined and again when they are used."""

from collections.abc import Sequence

import numpy as np
from pytensor.graph.traversal import graph_inputs

from pymc_hidden_ising.distributions.components import parameters_of
from pymc_hidden_ising.distributions.graph_tools import (
    Model,
    Tensor,
    evaluate,
    kind_of,
    numpy_function,
    starting_values,
)
from pymc_hidden_ising.graphs import Coupling
from pymc_hidden_ising.graphs.nodes import show
from pymc_hidden_ising.solvers.convention import Convention

_PRIOR_TRIES = 20


def _nodes_where(coupling: Coupling, flags: np.ndarray, axis: int) -> str:
    per_node = np.moveaxis(flags, axis, 0).reshape(len(coupling), -1).any(axis=1)
    return show(coupling.nodes[per_node], limit=10)


def known_states(labels: np.ndarray, convention: Convention, name: str) -> np.ndarray:
    """Users' labels as int8 state numbers, with -1 where they are NaN."""
    missing = np.isnan(labels)
    strays = np.unique(labels[~missing & ~np.isin(labels, convention.values)])
    if len(strays):
        remedy = "Map 0 and 1 with 2 * z - 1" if convention.is_ising else "Number states from 0"
        raise ValueError(
            f"{name} must be among {convention.values.tolist()}, or NaN where missing, "
            f"but they include {show(strays)}. {remedy}."
        )
    return np.where(missing, -1, convention.states(np.nan_to_num(labels))).astype(np.int8)


def pins(known: np.ndarray, n_states: int) -> np.ndarray:
    """Potentials of shape (..., K, n) that rule out all but each known state."""
    states = known[..., None, :]
    return np.where((states < 0) | (states == np.arange(n_states)[:, None]), 0.0, -np.inf)


def check_values(
    values: np.ndarray, components: Sequence[Tensor], coupling: Coupling, axis: int
) -> None:
    if np.isinf(values).any():
        raise ValueError(
            f"observed is infinite at the nodes {_nodes_where(coupling, np.isinf(values), axis)}. "
            "Use NaN for a missing value."
        )
    missing, ndim_supp = np.isnan(values), components[0].owner.op.ndim_supp
    fractional = ~missing & (values != np.round(values))
    if np.dtype(components[0].dtype).kind != "f" and fractional.any():
        raise ValueError(
            f"comp_dists are discrete, but observed is not a whole number at the nodes "
            f"{_nodes_where(coupling, fractional, axis)}. Pass counts, not rates."
        )
    core = tuple(range(-ndim_supp, 0))
    partial = missing.any(axis=core) & ~missing.all(axis=core)
    if partial.any():
        raise ValueError(
            "Only part of the vector is missing at the nodes "
            f"{_nodes_where(coupling, partial, axis)}. That cannot be summed out of a multivariate "
            "component. Set the whole vector to NaN, or use independent components such as Normal."
        )


def check_possible(
    model: Model, inputs: list[Tensor], potentials: Tensor, coupling: Coupling
) -> None:
    """Refuse nodes whose every state is impossible at the initial point and under prior draws."""
    function = numpy_function(inputs, [potentials])

    def at(point: dict) -> np.ndarray:
        return function(*(point[variable.name] for variable in inputs))[0]

    initial = at(starting_values(model)() if inputs else {})
    impossible = ~(initial > -np.inf).any(axis=-2)
    if impossible.any() and inputs:
        draw = starting_values(model, "prior")
        try:
            for _ in range(_PRIOR_TRIES):
                impossible &= ~(at(draw()) > -np.inf).any(axis=-2)
        except NotImplementedError:  # an improper prior cannot be drawn from
            pass
    if impossible.any():
        raise ValueError(
            f"Every state is impossible at the nodes {_nodes_where(coupling, impossible, -1)}: no "
            "component gives their data a positive density, at the initial point or under prior "
            "draws. Look there for zero offsets and for values outside the support. Correct those, "
            "set the nodes' data to NaN, or give the parameters an initval that fits."
        )


def check_known_inputs(components: Sequence[Tensor]) -> None:
    """Refuse NaN in what the components read. A single one can fail the checks of all the nodes."""
    for root in graph_inputs([p for component in components for p in parameters_of(component)]):
        if not (getattr(root, "dtype", "").startswith("float") and kind_of(root) != "random"):
            continue
        values = evaluate(root)
        if values.size > 1 and len(gaps := np.argwhere(np.isnan(values))):
            raise ValueError(
                f"The components read {root.name or 'an array'} of shape {values.shape}, which "
                f"holds NaN, first at {gaps[0].tolist()}. Fill its gaps with valid numbers, as for "
                "offsets, covariates or lagged data. Where observed is NaN too, any will do."
            ) from None
