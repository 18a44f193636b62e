"""What tells a model's states apart: their components, their field and any known labels.

It is never the data. So sets of labels that share components get one numbering, and so do new data.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions.distribution import support_point

from pymc_hidden_ising.distributions.components import (
    closes_over_nodes,
    for_any_nodes,
    parameters_of,
    taken,
)
from pymc_hidden_ising.distributions.graph_tools import (
    Point,
    Tensor,
    numpy_function,
    shape_of,
    starting_values,
    values_behind,
)
from pymc_hidden_ising.distributions.hidden_rv import HiddenRV
from pymc_hidden_ising.distributions.registration import is_label_variable
from pymc_hidden_ising.results.draws import evaluate_chunks
from pymc_hidden_ising.structure.label_sets import LabelSet, label_sets, reads, sharing_components
from pymc_hidden_ising.structure.locality import in_each_state

_LOCATION, _PARAMETER, _FIELD = range(3)  # the order in which traits sort the states
_PROBES = 32  # entries of each trait that are followed over the draws
_MOST_VALUES = 2000  # over which a location is averaged there
NUDGE = 1e-3  # of a variable: visible in float32, and seldom enough to leave its range
_RULED_OUT = 1e3  # nats: stands in for an infinite field


class _Trait(NamedTuple):
    """A graph that describes one state. Traits of a set that have the same key can be compared."""

    key: tuple
    state: int
    graph: Tensor
    averaged: int = 0  # leading axes to average over


def _locations(rv: Tensor) -> list[Tensor]:
    if isinstance(rv.owner.op, HiddenRV) or is_label_variable(rv):
        return []
    try:
        return [support_point(rv)]
    except NotImplementedError:
        return []


def _field(labels: LabelSet) -> Tensor:
    """Over (state, ...), in terms of the value variables."""
    field = labels.law.potentials(labels.labels.owner.inputs[3]).swapaxes(0, -2)
    return labels.model.replace_rvs_by_values([field.clip(-_RULED_OUT, _RULED_OUT)])[0]


def _at_few_nodes(component: Tensor) -> Tensor:
    """Of a large component that varies by node, where it can be rebuilt on some of them."""
    n_nodes, *own_shape = shape_of(component)
    count = max(_PROBES, _MOST_VALUES // math.prod(own_shape))
    if n_nodes > 4 * count and not closes_over_nodes(component, 1):
        nodes = pt.constant(np.random.default_rng(0).choice(n_nodes, count, replace=False))
        with suppress(ValueError):
            return taken(component, nodes, len(own_shape), [])
    return component


def _traits(labels: LabelSet, is_brief: bool) -> Iterator[_Trait]:
    model, n_leading, states = labels.model, len(labels.shape), range(labels.law.n_states)
    for state, component in enumerate(labels.components):
        single, family = for_any_nodes(component, n_leading), type(component.owner.op).__name__
        if single is None and is_brief and n_leading == 1:
            component = _at_few_nodes(component)
        rv, averaged = (component, n_leading) if single is None else (single, 1)
        yield from (_Trait((_LOCATION,), state, graph, averaged) for graph in _locations(rv))
        yield from (
            _Trait((_PARAMETER, family, i), state, p) for i, p in enumerate(parameters_of(rv))
        )
    field = _field(labels)
    yield from (_Trait((_FIELD,), k, field[k]) for k in states)
    for index, reader in enumerate(labels.readers):
        is_term = reader in model.potentials
        locations = [] if is_term else _locations(reader)
        graphs = locations + ([reader] if is_term else parameters_of(reader))
        for position, graph in enumerate(model.replace_rvs_by_values(graphs)):
            assert labels.value is not None
            shape = labels.shape if labels.variable is labels.labels else (labels.free_mask.sum(),)
            each = in_each_state(graph, labels.value, labels.law.convention.values, shape)
            is_location = position < len(locations)
            key = (_LOCATION if is_location else _PARAMETER, index, position)
            yield from (_Trait(key, k, each[k], min(graph.ndim, is_location)) for k in states)


class States:
    """The states of a set of labels, and of all the sets that share its components."""

    def __init__(self, labels: LabelSet) -> None:
        groups = sharing_components(label_sets(labels.model))
        self.sets = next(g for g in groups if any(other.labels is labels.labels for other in g))
        self.model, self.count = labels.model, labels.law.n_states

    @cached_property
    def unpinned(self) -> np.ndarray:
        """Which pairs of states may trade places, as (K, K).

        No known label is either of them, and at its prior's centre the field treats them alike.
        """
        fields = [_field(labels) for labels in self.sets]
        inputs = values_behind(self.model, fields)
        centre = starting_values(self.model, "support_point")() if inputs else {}
        marks = numpy_function(inputs, fields)(*(centre[value.name] for value in inputs))
        for known in (labels.known() for labels in self.sets):
            marks += [] if known is None else [np.diag(np.isin(range(self.count), known))]
        rows = np.nan_to_num(np.hstack([mark.reshape(self.count, -1) for mark in marks]))
        return np.array([np.isclose(row, rows).all(axis=1) for row in rows])

    @cached_property
    def _traits(self) -> list[_Trait]:
        return self._described(is_brief=False)

    @cached_property
    def _brief_traits(self) -> list[_Trait]:
        return self._described(is_brief=True)

    def _described(self, is_brief: bool) -> list[_Trait]:
        traits = [
            trait._replace(key=(trait.key[0], number, *trait.key[1:]))
            for number, labels in enumerate(self.sets)
            for trait in _traits(labels, is_brief)
        ]
        graphs = self.model.replace_rvs_by_values([trait.graph for trait in traits])
        return [trait._replace(graph=graph) for trait, graph in zip(traits, graphs, strict=True)]

    @cached_property
    def inputs(self) -> list[Tensor]:
        """The value variables that describe the states."""
        return values_behind(self.model, [trait.graph for trait in self._traits])

    def other_readers(self, rvs: Sequence[Tensor]) -> list[Tensor]:
        """The variables and Potentials that read any of these, apart from the labels' own."""
        model, own = self.model, {rv for s in self.sets for rv in (*s.parts, *s.readers)}
        terms = {rv: rv.owner.inputs for rv in model.basic_RVs} | {p: [p] for p in model.potentials}
        return [
            term
            for term, graphs in terms.items()
            if term not in own and any(reads(model, graphs, rv) for rv in rvs)
        ]

    def _features(self, found: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Of the components and of the field, from each trait's values over (draw, entry)."""
        blocks: dict[tuple, np.ndarray] = {}
        for trait, values in zip(self._traits, found, strict=True):
            shape = len(values), self.count, values.shape[1]
            blocks.setdefault((*trait.key, shape), np.zeros(shape))[:, trait.state] = values
        keys = sorted(blocks, key=lambda key: key[:2])
        joined = np.nan_to_num(np.dstack([blocks[key] for key in keys]), posinf=0, neginf=0)
        start = sum(blocks[key].shape[2] for key in keys if key[0] != _FIELD)
        return joined[..., :start], joined[..., start:]

    def over(self, posterior: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
        """A few features of the components and the centred field, over (draw, state, feature)."""

        def reduced(trait: _Trait, values: np.ndarray) -> np.ndarray:
            if trait.averaged:
                values = values.mean(axis=tuple(range(1, 1 + trait.averaged)))
            values = values.reshape(len(values), -1)
            return values[:, :: values.shape[1] // _PROBES + 1].astype(float)

        graphs, n_nodes = [trait.graph for trait in self._brief_traits], self.sets[0].law.n_nodes
        size = sum((graph.type.shape[0] or n_nodes) if graph.ndim else 1 for graph in graphs)
        chunks = evaluate_chunks(posterior, self.inputs, graphs, size)
        parts = zip(*(map(reduced, self._brief_traits, chunk) for chunk in chunks), strict=True)
        features, field = self._features([np.concatenate(part) for part in parts])
        return features, field - field.mean(axis=1, keepdims=True)

    @cached_property
    def _function(self) -> Callable:
        return numpy_function(self.inputs, [trait.graph for trait in self._traits])

    def at(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """Every feature of the components, and of the field, over (state, feature)."""
        found = self._function(*(point[value.name] for value in self.inputs))
        features, field = self._features([values.reshape(1, -1) for values in found])
        return features[0], field[0]

    def telling(self, point: Point) -> list[Tensor]:
        """The variables that do not alter all the states alike, as a shared scale would."""
        base, rng, found = np.hstack(self.at(point)), np.random.default_rng(0), []
        for name, value in point.items():
            step = NUDGE * (1 + abs(value)) * rng.random(value.shape)
            change = np.hstack(self.at(point | {name: (value + step).astype(value.dtype)})) - base
            if not (change.any() and np.allclose(change, change[0], rtol=NUDGE, atol=0)):
                found.append(self.model[name])
        return found
