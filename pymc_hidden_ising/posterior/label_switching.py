"""Recognising draws that are the same fit under another numbering of the states.

States are told apart by their components, and never by the data. So sets of labels that share
components get one numbering, and so do new data.
"""

from typing import NamedTuple

import numpy as np
import xarray as xr
from pymc.distributions.distribution import support_point
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components
from scipy.stats import ks_2samp

from pymc_hidden_ising.distributions.components import for_any_nodes, parameters_of
from pymc_hidden_ising.distributions.graph_tools import Tensor, numpy_function, values_behind
from pymc_hidden_ising.distributions.hidden_rv import HiddenRV
from pymc_hidden_ising.distributions.registration import is_label_variable
from pymc_hidden_ising.posterior.draws import evaluate_chunks
from pymc_hidden_ising.structure.label_sets import (
    LabelSet,
    is_constrained,
    latent_sets,
    sharing_components,
)
from pymc_hidden_ising.structure.locality import in_each_state

#: The attribute of a posterior whose numbering the user has chosen.
ALIGNED = "labels_aligned"

_PRIOR_DRAWS = 400
_PROBES = 32  # entries of each parameter
_FIELD_NOISE = 0.1  # nats: a smaller difference between two states' fields counts for little
# By the triangle inequality, a state that merely wanders past a fixed one cannot bring this ratio
# below one half. So only states that have really traded places are renumbered.
_DECISIVE = 0.4


class _Trait(NamedTuple):
    """A graph that describes one state. Traits with the same key can be compared."""

    key: tuple
    state: int
    graph: Tensor
    averaged: int = 0  # leading axes to average over; with none, a few entries are taken


def _locations(rv: Tensor) -> list[Tensor]:
    try:
        return [support_point(rv)]
    except NotImplementedError:
        return []


def _traits(labels: LabelSet, number: int) -> list[_Trait]:
    """In terms of the value variables. Keys sort locations first, and the field last."""
    model, traits, n_leading = labels.model, [], len(labels.shape)
    for state, component in enumerate(labels.components):
        single, family = for_any_nodes(component, n_leading), type(component.owner.op).__name__
        rv, averaged = (component, n_leading) if single is None else (single, 1)
        traits += [_Trait((0, number), state, graph, averaged) for graph in _locations(rv)]
        traits += [
            _Trait((1, number, family, i), state, p) for i, p in enumerate(parameters_of(rv))
        ]
    by_state = labels.law.potentials(labels.labels.owner.inputs[3]).swapaxes(0, -2)
    finite = by_state.clip(-1e3, 1e3)
    traits += [
        _Trait((2, number), k, finite[k] - finite.mean(axis=0)) for k in range(labels.law.n_states)
    ]
    graphs = model.replace_rvs_by_values([trait.graph for trait in traits])
    traits = [trait._replace(graph=graph) for trait, graph in zip(traits, graphs, strict=True)]
    for index, reader in enumerate(labels.readers):
        if reader in model.potentials:
            described = [(1, reader)]
        elif isinstance(reader.owner.op, HiddenRV) or is_label_variable(reader):
            continue
        else:
            described = [
                *((0, g) for g in _locations(reader)),
                *((1, p) for p in parameters_of(reader)),
            ]
        for position, (kind, graph) in enumerate(described):
            assert labels.value is not None
            shape = labels.shape if labels.variable is labels.labels else (labels.free_mask.sum(),)
            (given,) = model.replace_rvs_by_values([graph])
            each = in_each_state(given, labels.value, labels.law.convention.values, shape)
            key, averaged = (kind, number, "", index, position), min(graph.ndim, 1 - kind)
            traits += [_Trait(key, k, each[k], averaged) for k in range(labels.law.n_states)]
    return traits


def _features(group: list[LabelSet], posterior: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Of the components and of the field, each of shape (draws, K, features)."""
    traits = [trait for number, labels in enumerate(group) for trait in _traits(labels, number)]
    graphs, n_states = [trait.graph for trait in traits], group[0].law.n_states
    size = sum(
        int(np.prod([length or group[0].law.n_nodes for length in g.type.shape[:1]]))
        for g in graphs
    )

    def reduced(trait: _Trait, values: np.ndarray) -> np.ndarray:
        values = (
            values.mean(axis=tuple(range(1, 1 + trait.averaged))).reshape(len(values), -1)
            if trait.averaged
            else values.reshape(len(values), -1)
        )
        return values[:, :: values.shape[1] // _PROBES + 1].astype(float)

    chunks = evaluate_chunks(posterior, values_behind(group[0].model, graphs), graphs, size)
    found = [
        np.concatenate(parts)
        for parts in zip(*(map(reduced, traits, c) for c in chunks), strict=True)
    ]
    blocks: dict[tuple, np.ndarray] = {}
    for trait, values in zip(traits, found, strict=True):
        key = (*trait.key, values.shape[1])
        block = blocks.setdefault(key, np.zeros((len(values), n_states, values.shape[1])))
        block[:, trait.state] = np.nan_to_num(values, posinf=0, neginf=0)
    ordered = sorted(blocks, key=lambda key: key[:2])
    empty = np.zeros((len(found[0]), n_states, 0))
    return tuple(  # type: ignore[return-value]
        np.concatenate(
            [empty, *(blocks[key] for key in ordered if (key[0] == 2) == is_field)], axis=2
        )
        for is_field in (False, True)
    )


def _standardised(features: np.ndarray, n_chains: int, floor: float) -> np.ndarray:
    """In units of the spread within chains of the sorted values, which no numbering affects."""
    ranked = np.sort(features, axis=1).reshape(n_chains, -1, *features.shape[1:])
    noise = np.sqrt(np.median(ranked.var(axis=1), axis=(0, 1)))
    spread = features.std(axis=1).mean(axis=0)
    centred = (features - features.mean(axis=(0, 1))) / (
        np.maximum(noise, 1e-3 * spread + floor) + 1e-300
    )
    return centred[..., spread > 1e-12 * abs(features).max(axis=(0, 1), initial=0)]


def _distances(reference: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Of shape (draws, the reference's state, the draw's state), per feature."""
    squares = (reference**2).sum(axis=1)[:, None] + (features**2).sum(axis=2)[:, None]
    return np.maximum(squares - 2 * reference @ features.swapaxes(1, 2), 0) / max(
        features.shape[2], 1
    )


def decisive_order(*views: np.ndarray) -> np.ndarray:
    """The best assignment under these costs, keeping only cycles that clearly win in each view."""
    order, identity = linear_sum_assignment(views[-1])[1], np.arange(len(views[0]))
    pending = set(np.flatnonzero(order != identity))
    while pending:
        cycle = [pending.pop()]
        while order[cycle[-1]] in pending:
            cycle.append(order[cycle[-1]])
            pending.remove(cycle[-1])
        if any(v[cycle, order[cycle]].sum() >= _DECISIVE * v[cycle, cycle].sum() for v in views):
            order[cycle] = cycle
    return order


def state_orders(labels: LabelSet, posterior: xr.Dataset) -> np.ndarray:
    """Of shape (draws, K), chain after chain: each draw's state order[k] plays the part of k.

    States must have traded places both without the field and with it. A field that changes sign
    under fixed components is real uncertainty, and so are components that cross under a fixed
    field. Those that did trade are numbered by their location, and the others keep their numbers.
    Ising states also are if the prior treats them alike, so that +1 is then the high one.
    """
    groups = sharing_components(latent_sets(labels.model))
    group = next(g for g in groups if any(other.labels is labels.labels for other in g))
    n_chains, identity = posterior.sizes["chain"], np.arange(labels.law.n_states)
    orders = np.tile(identity, (n_chains * posterior.sizes["draw"], 1))
    if not labels.data_parents:
        return orders
    raw, field = _features(group, posterior)
    own, field = _standardised(raw, n_chains, 0.0), _standardised(field, n_chains, _FIELD_NOISE)
    if not own.size:
        return orders
    used = np.argsort(own.var(axis=1).sum(axis=1), kind="stable")[[len(own) // 2]]  # a typical draw
    for _ in range(2):
        alone, by_field = (
            _distances(np.take_along_axis(view, orders[..., None], 1)[used].mean(axis=0), view)
            for view in (own, field)
        )
        orders[:], used = identity, slice(None)  # type: ignore[assignment]
        for draw in np.flatnonzero((alone.argmin(axis=2) != identity).any(axis=1)):
            orders[draw] = decisive_order(alone[draw], alone[draw] + by_field[draw])
    aligned = np.take_along_axis(raw, orders[..., None], 1)
    traded, final = np.eye(len(identity), dtype=bool), identity.copy()
    traded[identity, orders] = True
    if (
        labels.law.convention.is_ising
        and by_location(aligned)[0]
        and ALIGNED not in posterior.attrs
    ):
        traded |= traded.all() or _are_exchangeable(group)
    classes = connected_components(traded, directed=False)[1]
    for members in (np.flatnonzero(classes == c) for c in np.flatnonzero(np.bincount(classes) > 1)):
        final[members] = members[by_location(aligned[:, members])]
    return orders[:, final]


def by_location(aligned: np.ndarray) -> np.ndarray:
    """Sort the states of (draw, state, feature) by the first features that tell them apart."""
    means, sds = aligned.mean(axis=0), aligned.std(axis=0)
    clarity = np.ptp(means, axis=0) / (np.linalg.norm(sds, axis=0) + 1e-300)
    return np.lexsort(means.T[clarity >= min(4, clarity.max())][::-1])


def _are_exchangeable(group: list[LabelSet]) -> bool:
    """Whether the prior treats two states alike, so that only chance decided which is +1."""
    model = group[0].model
    values = dict.fromkeys(v for s in group for v in (*s.data_parents, *s.prior_parents))
    rvs = [model.values_to_rvs[value] for value in values]
    if any(is_constrained(model, rv) or is_label_variable(rv) for rv in rvs):
        return False
    try:
        draw = numpy_function([], rvs, random_seed=0)
        columns = zip(*(draw() for _ in range(_PRIOR_DRAWS)), strict=True)
    except NotImplementedError:  # an improper prior cannot be drawn from
        return False
    draws = {rv.name: np.array([column]) for rv, column in zip(rvs, columns, strict=True)}
    prior = xr.Dataset(
        {
            k: (("chain", "draw", *(f"{k}{i}" for i in range(v.ndim - 2))), v)
            for k, v in draws.items()
        }
    )
    features = np.concatenate(_features(group, prior), axis=2)
    return bool(ks_2samp(features[:, 0], features[:, 1], method="asymp").statistic.max() < 0.2)
