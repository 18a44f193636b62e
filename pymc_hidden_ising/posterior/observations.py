"""The observed variables that bear on a set of labels, and the label that each entry reads."""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from pymc_hidden_ising.distributions.graph_tools import Tensor, shape_of, substitute
from pymc_hidden_ising.posterior.label_laws import LabelLaws
from pymc_hidden_ising.results.draws import axes_of, node_axes
from pymc_hidden_ising.structure.label_sets import LabelSet
from pymc_hidden_ising.structure.locality import checks_as_terms, in_each_state
from pymc_hidden_ising.structure.ownership import NONE, Ownership


class Observations(NamedTuple):
    """One variable's observations."""

    rv: Tensor
    owners: np.ndarray  # positions among the set's labels, or NONE
    axes: tuple[list[str], dict[str, Any]]
    graph: Tensor | None = None  # a reader's log-densities, over (state, observation)


def _with_all_labels(labels: LabelSet, graph: Tensor, whole: Tensor) -> Tensor:
    """A graph of the set's value variables, as a function of all its labels, observed ones too."""
    assert labels.value is not None
    parts = {labels.value: whole}
    if labels.observed is not None:
        observed = labels.model.rvs_to_values[labels.observed]
        parts = {labels.value: whole[labels.free_mask], observed: whole[~labels.free_mask]}
    typed = {v: v.type.filter_variable(part.astype(v.dtype)) for v, part in parts.items()}
    return substitute([graph], typed)[0]


def of_reader(laws: LabelLaws, rv: Tensor) -> Observations:
    """Trailing axes whose elements share one label make up one observation."""
    labels = laws.labels
    whole = pt.tensor("all labels", dtype=labels.labels.dtype, shape=labels.shape)
    term = _with_all_labels(labels, laws.terms[labels.readers.index(rv)], whole)
    term = checks_as_terms([term], keep=False)[0]
    point = laws.point | {whole.name: np.ones(labels.shape, whole.dtype)}
    owners = Ownership([term], whole, point).of(term)
    if owners is None:
        owners = np.full(shape_of(labels.model.rvs_to_values[rv])[: term.ndim], NONE)
    while owners.ndim > 1 and (owners == owners[..., :1]).all():
        owners, term = owners[..., 0], term.sum(axis=-1)
    graph = in_each_state(term, whole, labels.law.convention.values, labels.shape)
    axes = axes_of(labels.model, rv.name, owners.shape)
    return Observations(rv, owners, axes, graph.reshape((labels.law.n_states, -1)))


def observations(laws: LabelLaws) -> list[Observations]:
    """The observed readers, then any observed Hidden variable or observed labels."""
    labels, model = laws.labels, laws.labels.model
    found = [of_reader(laws, rv) for rv in labels.readers if rv in model.observed_RVs]
    owners = np.arange(labels.free_mask.size).reshape(labels.shape)
    if labels.hidden in model.observed_RVs or not labels.is_latent:
        axes = node_axes(labels, labels.name, labels.shape)
        found.append(Observations(labels.parts[0], owners, axes))
    elif labels.observed is not None:
        owners = owners[~labels.free_mask]
        axes = axes_of(model, labels.observed.name, owners.shape)
        found.append(Observations(labels.observed, owners, axes))
    return found
