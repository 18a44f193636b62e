"""Posterior predictive draws: with new labels, the fitted ones, or those of the other data."""

import itertools
from collections.abc import Iterator

import numpy as np
import xarray as xr

from pymc_hidden_ising._base.checks import Seed, check_choice
from pymc_hidden_ising._base.progress import progress, titled
from pymc_hidden_ising.distributions.graph_tools import Model, as_tensor, shape_of
from pymc_hidden_ising.posterior.label_laws import LabelLaws, model_of_draws
from pymc_hidden_ising.posterior.label_sources import sources
from pymc_hidden_ising.posterior.label_switching import state_orders
from pymc_hidden_ising.posterior.labellings import drawn_labels, in_turn, label_draws
from pymc_hidden_ising.posterior.left_out import LeftOut, left_out
from pymc_hidden_ising.posterior.replicates import Replicates
from pymc_hidden_ising.posterior.tour import Tour
from pymc_hidden_ising.results.arviz_hosts import Results, build_results, read_groups
from pymc_hidden_ising.results.draws import (
    add_to_group,
    axes_of,
    empty_draws,
    node_axes,
    posterior_of,
)
from pymc_hidden_ising.structure.label_sets import LabelSet, label_sets


def _room(posterior: xr.Dataset, model: Model, name: str, dtype: str) -> xr.DataArray:
    own = next((labels for labels in label_sets(model) if labels.name == name), None)
    shape = own.shape if own and own.hidden is None else shape_of(as_tensor(model[name]))
    axes = node_axes(own, name, shape) if own else axes_of(model, name, shape)
    return empty_draws(posterior, shape, dtype, *axes)


def _complete(name: str, values: np.ndarray) -> np.ndarray:
    if np.isnan(values).any():
        raise ValueError(
            f"The parameters of {name!r} read missing values (NaN), such as lagged data past the "
            "last observation, so it cannot be drawn there. Fill in what they read: to forecast, "
            "add one step at a time, with the last step's draw as its lag."
        )
    return values


def _fitted(sets: list[LabelSet], idata: Results, rng: np.random.Generator) -> dict:
    """For each set, its labels at one draw after another."""
    streams: dict[LabelSet, Iterator[np.ndarray]] = {}
    working = build_results(read_groups(idata))
    latent = [labels for labels in sets if labels.is_latent]
    for labels in in_turn(latent):
        laws = LabelLaws(labels, working)
        is_swept = laws.is_local and not sources(labels, rng, for_draws=True)[0].is_exact
        orders = state_orders(laws, laws.posterior) if is_swept else None
        tour = Tour(laws, laws.posterior, rng, orders)
        if any(labels.value in (*other.data_parents, *other.prior_parents) for other in latent):
            add_to_group(working, "posterior", drawn := drawn_labels(tour))
            streams[labels] = itertools.chain(*drawn[labels.labels_name].to_numpy())
        else:
            streams[labels] = label_draws(tour)
    sizes = posterior_of(idata).sizes
    for labels in (labels for labels in sets if not labels.is_latent):
        observed = labels.law.convention.values[labels.known()].reshape(labels.shape)
        streams[labels] = itertools.repeat(observed, sizes["chain"] * sizes["draw"])
    return streams


def _left_out(left: LeftOut, rng: np.random.Generator) -> dict[str, xr.DataArray]:
    """Each observation gets a state of its own, even where several share a label."""
    labels, posterior = left.laws.labels, left.laws.posterior
    replicates = Replicates(labels.model, posterior, left.sets, rng, chained=False)
    rvs = [own.rv for own in left.observations]
    results = {rv.name: _room(posterior, labels.model, rv.name, rv.dtype) for rv in rvs}
    joint = itertools.product(*(own.law.convention.values for own in left.sets[::-1]))
    values = np.array(list(joint)).T[::-1]  # over (set, state): its label in each joint state
    arrays = [result.to_numpy().reshape(-1, *result.shape[2:]) for result in results.values()]
    for draw, found in enumerate(left.weights(rng)):
        for own, array, (weights, _) in zip(left.observations, arrays, found, strict=True):
            noisy = weights + rng.gumbel(size=weights.shape)
            states = noisy.argmax(axis=0).reshape(own.owners.shape)
            if own.rv is labels.observed:
                array[draw] = values[0, states]
            elif own.rv not in labels.readers:
                array[draw] = replicates(draw, [values[0, states]])[own.rv.name]
            for state in np.unique(states) if own.rv in labels.readers else ():
                drawn = replicates(draw, [np.full(labels.shape, v) for v in values[:, state]])
                array[draw, ...][states == state] = drawn[own.rv.name][states == state]
            _complete(own.rv.name, array[draw])
    return results


@titled("Predictive draws")
def sample_predictive(
    idata: Results,
    *,
    labels: str,
    model: Model | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Results:
    """Add draws to the `posterior_predictive` group, in place.

    It draws each Hidden variable, each observed Ising or Potts variable, and the observed
    variables that read labels. `model` may be another model with the same parameters.

    Parameters
    ----------
    labels : {"new", "fitted", "left_out"}
        "new" draws labels from the graph's prior: a replicate of the whole study. "fitted" draws
        them given the model's data: new data at the same nodes, to impute or forecast.
        "left_out" draws each observation given all the other data, and not itself. Those draws
        match `compute_conditional_log_likelihood`, as `az.loo_pit` and `az.loo_metrics` need.
    """
    check_choice(labels, "labels", ("new", "fitted", "left_out"))
    model, posterior = model_of_draws(model), posterior_of(idata)
    rng = np.random.default_rng(random_seed)
    sets = label_sets(model)
    results: dict[str, xr.DataArray] = {}
    if labels == "left_out":
        for left in left_out(sets, idata):
            results = _left_out(left, rng) | results
    else:
        streams = _fitted(sets, idata, rng) if labels == "fitted" else {}
        replicates = Replicates(model, posterior, list(streams), rng)
        results = {k: _room(posterior, model, k, g.dtype) for k, g in replicates.graphs.items()}
        arrays = {name: result.to_numpy() for name, result in results.items()}
        indices = list(np.ndindex(posterior.sizes["chain"], posterior.sizes["draw"]))
        with progress("Predictive draws", len(indices)) as advance:
            for draw, (index, *given) in enumerate(zip(indices, *streams.values(), strict=True)):
                for name, value in replicates(draw, given).items():
                    arrays[name][index] = _complete(name, value)
                advance()
    if not results:
        raise ValueError(
            "The model has no Hidden distribution, no observed labels, and no observed variable "
            "that reads labels. Use pm.sample_posterior_predictive."
        )
    add_to_group(idata, "posterior_predictive", results)
    return idata
