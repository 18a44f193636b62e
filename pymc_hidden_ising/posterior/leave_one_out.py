"""Pointwise log-likelihoods for `az.loo`.

Each observation is a factor on one label. With the cavity c of that label's node, the sum L of all
the node's factors and the observation's own l, log p(observation | the rest) is

    log Σ_k exp(c + L) - log Σ_k exp(c + L - l)
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
import xarray as xr

from pymc_hidden_ising._base.checks import Seed
from pymc_hidden_ising._base.messages import progress_bar
from pymc_hidden_ising.distributions.data_checks import pins
from pymc_hidden_ising.distributions.graph_tools import (
    Model,
    Tensor,
    as_tensor,
    shape_of,
    substitute,
    values_behind,
)
from pymc_hidden_ising.distributions.pymc_internals import distinct
from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.posterior.arviz_hosts import Results
from pymc_hidden_ising.posterior.chain_checks import ChainWatch
from pymc_hidden_ising.posterior.draws import (
    add_to_group,
    axes_of,
    collect,
    empty_draws,
    evaluate_draws,
    node_axes,
    posterior_of,
)
from pymc_hidden_ising.posterior.label_laws import LabelLaws, model_of_draws
from pymc_hidden_ising.posterior.label_sources import sources
from pymc_hidden_ising.structure.conditional import Row
from pymc_hidden_ising.structure.label_sets import LabelSet, label_sets
from pymc_hidden_ising.structure.locality import checks_as_terms, in_each_state
from pymc_hidden_ising.structure.ownership import NONE, Ownership

_BUDGET = 2e10  # nanoseconds of sweeps
_FEWEST_SWEEPS, _MOST_SWEEPS = 8, 20  # at each draw


class _Observations(NamedTuple):
    """One variable's observations, and the label that each belongs to."""

    name: str
    owners: np.ndarray  # positions among the set's labels, or NONE
    axes: tuple[list[str], dict[str, Any]]
    graph: Tensor | None  # their log-densities in each state, if the laws do not hold them


def _log_sum(values: np.ndarray) -> np.ndarray:
    """Over the states. A few times quicker than SciPy's on small arrays."""
    peak = values.max(axis=0)
    return peak + np.log(np.exp(values - peak).sum(axis=0))


def _of_hidden(laws: LabelLaws) -> _Observations:
    labels = laws.labels
    assert laws.data
    dims, coords = node_axes(labels, labels.name, labels.shape)
    kept = ~np.isnan(laws.data.values.reshape(labels.n_rows, labels.law.n_nodes, -1)).all(
        axis=(0, 2)
    )
    coords[dims[-1]] = coords[dims[-1]][kept]
    owners = np.arange(labels.free_mask.size).reshape(labels.shape)[..., kept]
    # Known labels are in the laws' likelihood too, and are not left out with the data.
    is_pinned = laws.conditional.known is not None
    graph = laws.data.at_every_node() if is_pinned else None
    if graph is not None:
        graph = graph.swapaxes(0, 1).reshape((labels.law.n_states, -1))[:, owners.ravel()]
    return _Observations(labels.name, owners, (dims, coords), graph)


def _of_reader(laws: LabelLaws, rv: Tensor) -> _Observations:
    """Trailing axes whose elements share one label make up one observation."""
    labels, model = laws.labels, laws.labels.model
    # As a function of all the labels, since an observed one may be left out too.
    value = pt.tensor("all labels", dtype=labels.labels.dtype, shape=labels.shape)
    parts = {labels.value: value}
    if labels.observed is not None:
        masks = {
            labels.value: labels.free_mask,
            model.rvs_to_values[labels.observed]: ~labels.free_mask,
        }
        parts = {
            old: old.type.filter_variable(value[mask].astype(old.dtype))
            for old, mask in masks.items()
        }
    term = checks_as_terms(substitute([laws.terms[labels.readers.index(rv)]], parts), keep=False)[0]
    ownership = Ownership(
        [term], value, laws.point | {value.name: np.ones(labels.shape, value.dtype)}
    )
    owners = ownership.of(term)
    if owners is None:
        owners = np.full(shape_of(labels.model.rvs_to_values[rv])[: term.ndim], NONE)
    while owners.ndim > 1 and (owners == owners[..., :1]).all():
        owners, term = owners[..., 0], term.sum(axis=-1)
    graph = in_each_state(term, value, labels.law.convention.values, labels.shape)
    axes = axes_of(labels.model, rv.name, owners.shape)
    return _Observations(rv.name, owners, axes, graph.reshape((labels.law.n_states, -1)))


def _without(totals: np.ndarray, n_impossible: np.ndarray, own: np.ndarray) -> np.ndarray:
    """A node's summed factors less one of them, from the finite ones and a count of the rest."""
    is_impossible = own == -np.inf
    return np.where(n_impossible > is_impossible, -np.inf, totals - np.where(is_impossible, 0, own))


def _left_out(rests: np.ndarray, factors: list[tuple]) -> Iterator[np.ndarray]:
    """The terms of each set of observations, given as their owners and their (K, m) factors."""
    n_states, size = rests.shape[0], rests.shape[1] + 1  # NONE is the last
    totals, n_impossible = np.zeros((2, n_states, size))
    for owners, own in factors:
        for k, is_impossible in enumerate(own == -np.inf):
            totals[k] += np.bincount(owners % size, np.where(is_impossible, 0, own[k]), size)
            n_impossible[k] += np.bincount(owners % size, is_impossible, size)
    whole = _log_sum(rests + np.where(n_impossible, -np.inf, totals)[:, :-1])
    for owners, own in factors:
        left_out = rests[:, owners] + _without(totals[:, owners], n_impossible[:, owners], own)
        yield np.where(owners == NONE, own[0], whole[owners] - _log_sum(left_out))


def _cavities(laws: LabelLaws, rng: np.random.Generator, *extra: Tensor) -> Iterator[tuple]:
    """At each draw, the prior with the cavities, the likelihood, and the extra values."""
    labels, sizes, watch = laws.labels, laws.posterior.sizes, ChainWatch(laws)
    cost = sizes["chain"] * sizes["draw"] * labels.n_rows * costs.sweep_cost(labels.law.graph)
    n_sweeps = int(np.clip(_BUDGET / cost, _FEWEST_SWEEPS, _MOST_SWEEPS))

    def joined(parts: Any) -> np.ndarray:
        parts = list(parts)
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    for draw, (rows, values) in enumerate(laws.at(laws.posterior, *extra)):
        if draw % sizes["draw"] == 0:
            chain = sources(labels, rng, for_every_draw=True)
        found = [source.cavity(row, n_sweeps) for source, row in zip(chain, rows, strict=True)]
        watch.add(draw, joined(marginals for _, marginals in found))
        rests = joined(cavity + row.prior for (cavity, _), row in zip(found, rows, strict=True))
        yield rests, joined(row.by_node(labels.law.n_nodes).likelihood for row in rows), values
    watch.check()


def _of_latent(labels: LabelSet, idata: Results, rng: np.random.Generator, show: bool) -> dict:
    laws, model = LabelLaws(labels, idata), labels.model
    readers = [rv for rv in labels.readers if rv in model.observed_RVs]
    if not (readers or labels.observed is not None or labels.hidden in model.observed_RVs):
        return {}
    if not laws.is_local:
        raise ValueError(
            f"Leaving out one observation needs each term of the model to read at most one of the "
            f"labels {labels.labels_name!r}, and some read several. Cross-validate by refitting."
        )
    sets = [_of_reader(laws, rv) for rv in readers]
    sets += [_of_hidden(laws)] if labels.hidden in model.observed_RVs else []
    known, n_states = laws.conditional.known, labels.law.n_states
    if labels.observed is not None:
        owners = np.flatnonzero(~labels.free_mask)
        axes = axes_of(model, labels.observed.name, owners.shape)
        sets.append(_Observations(labels.observed.name, owners, axes, None))
    results = {s.name: empty_draws(laws.posterior, s.owners.shape, float, *s.axes) for s in sets}
    arrays = [
        result.to_numpy().reshape(result.shape[0] * result.shape[1], -1)
        for result in results.values()
    ]
    graphs = [s.graph for s in sets if s.graph is not None]
    others = [
        term for rv, term in zip(labels.readers, laws.terms, strict=True) if rv not in readers
    ]
    if is_shared := bool(others):  # their factors stay in, whatever is left out
        graphs.append(laws.local_potentials(others))
    with (
        progress_bar("Leave-one-out densities", len(arrays[0]), show) as advance,
        np.errstate(all="ignore"),
    ):
        for draw, (rests, likelihood, values) in enumerate(_cavities(laws, rng, *graphs)):
            if not graphs:  # one observation at each node, which is all its likelihood
                terms = _log_sum(rests + likelihood) - _log_sum(rests)
                arrays[0][draw] = terms[sets[0].owners.ravel()]
                advance()
                continue
            factors = [
                (s.owners.ravel(), own)
                for s, own in zip(sets, values, strict=False)
                if s.graph is not None
            ]
            if known is not None:
                owners = np.flatnonzero(known >= 0)
                factors.append((owners, pins(known.ravel()[owners], n_states)))
            if is_shared:
                factors.append((np.arange(rests.shape[1]), values[-1]))
            for array, terms in zip(arrays, _left_out(rests, factors), strict=False):
                array[draw] = terms
            advance()
    return results


def _of_observed(labels: LabelSet, idata: Results) -> xr.DataArray:
    """log p(z_i | the other labels)."""
    laws, graph = LabelLaws(labels, idata), labels.law.graph
    known = laws.conditional.known
    assert known is not None
    units = np.eye(len(graph.couplings))
    flat = np.zeros((graph.n_states, 1))
    by_coupling = [
        np.stack([graph.target(u, flat).neighbour_scores(z.copy()) for u in units], -1)
        for z in known
    ]

    def densities(rows: list[Row]) -> np.ndarray:
        scores = np.hstack(
            [row.prior + own @ row.strengths for row, own in zip(rows, by_coupling, strict=True)]
        )
        chosen = np.take_along_axis(scores, known.reshape(1, -1), 0)[0]
        return (chosen - _log_sum(scores)).reshape(labels.shape)

    draws = (densities(rows) for rows, _ in laws.at(laws.posterior))
    return collect(
        laws.posterior, draws, labels.shape, float, *node_axes(labels, labels.name, labels.shape)
    )


def _independent(model: Model, rv: Tensor, posterior: xr.Dataset) -> xr.DataArray:
    logp = as_tensor(model.logp([rv], sum=False)[0])
    shape = shape_of(as_tensor(model.rvs_to_values[rv]))[: logp.ndim]
    draws = evaluate_draws(posterior, values_behind(model, [logp]), [logp], math.prod(shape))
    return collect(posterior, (d[0] for d in draws), shape, float, *axes_of(model, rv.name, shape))


def compute_conditional_log_likelihood(
    idata: Results, *, model: Model | None = None, random_seed: Seed = 0, progressbar: bool = True
) -> Results:
    """Add log p(x_i | all other data, parameters) to the `log_likelihood` group, in place.

    These are the terms that `az.loo` needs when observations depend on each other. Nodes whose
    data are all missing are left out. Observed labels get terms too. Observed variables without
    labels get their ordinary pointwise log-likelihood, so that any two models can be compared.
    """
    model, posterior = model_of_draws(model), posterior_of(idata)
    rng = np.random.default_rng(random_seed)
    results: dict[str, xr.DataArray] = {}
    for labels in label_sets(model):
        if labels.is_latent:
            results = _of_latent(labels, idata, rng, progressbar) | results
        else:
            results[labels.name] = _of_observed(labels, idata)
    for rv in distinct(model.observed_RVs):
        if rv.name not in results:
            results[rv.name] = _independent(model, rv, posterior)
    if not results:
        raise ValueError("The model has no observed variable to leave out.")
    add_to_group(idata, "log_likelihood", results)
    return idata
