"""Pointwise log-likelihoods for `az.loo`."""

import math

import numpy as np
import xarray as xr

from pymc_hidden_ising._base.checks import Seed
from pymc_hidden_ising._base.progress import titled
from pymc_hidden_ising.distributions.graph_tools import (
    Model,
    Tensor,
    as_tensor,
    shape_of,
    values_behind,
)
from pymc_hidden_ising.distributions.pymc_internals import distinct
from pymc_hidden_ising.posterior.label_laws import model_of_draws
from pymc_hidden_ising.posterior.left_out import LeftOut, left_out
from pymc_hidden_ising.results.arviz_hosts import Results
from pymc_hidden_ising.results.draws import (
    add_to_group,
    axes_of,
    collect,
    empty_draws,
    evaluate_draws,
    posterior_of,
)
from pymc_hidden_ising.samplers.cavities import log_mean_factors
from pymc_hidden_ising.structure.label_sets import label_sets


def _dependent(left: LeftOut, rng: np.random.Generator) -> dict[str, xr.DataArray]:
    laws, results, targets = left.laws, {}, []
    for rv, owners, (dims, coords), _ in left.observations:
        kept: np.ndarray = np.arange(owners.size).reshape(owners.shape)
        if laws.data and rv is laws.labels.hidden:
            values = laws.data.values.reshape(laws.labels.n_rows, owners.shape[-1], -1)
            has_data = ~np.isnan(values).all(axis=(0, 2))
            kept, coords = kept[..., has_data], coords | {dims[-1]: coords[dims[-1]][has_data]}
        results[rv.name] = empty_draws(laws.posterior, kept.shape, float, dims, coords)
        array = results[rv.name].to_numpy().reshape(*results[rv.name].shape[:2], -1)
        targets.append((array, slice(None) if kept.size == owners.size else kept.ravel()))
    with np.errstate(all="ignore"):
        draws = np.ndindex(laws.posterior.sizes["chain"], laws.posterior.sizes["draw"])
        for draw, found in zip(draws, left.weights(rng), strict=True):
            for (array, places), (weights, own) in zip(targets, found, strict=True):
                parts = (np.require(part, float, ["C", "W"]) for part in (weights, own))
                array[draw] = log_mean_factors(*parts)[places]
    return results


def _independent(model: Model, rv: Tensor, posterior: xr.Dataset) -> xr.DataArray:
    logp = as_tensor(model.logp([rv], sum=False)[0])
    shape = shape_of(as_tensor(model.rvs_to_values[rv]))[: logp.ndim]
    draws = evaluate_draws(posterior, values_behind(model, [logp]), [logp], math.prod(shape))
    return collect(posterior, (d[0] for d in draws), shape, float, *axes_of(model, rv.name, shape))


@titled("Leaving out each observation")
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
    for left in left_out(label_sets(model), idata):
        results = _dependent(left, rng) | results
    for rv in distinct(model.observed_RVs):
        if rv.name not in results:
            results[rv.name] = _independent(model, rv, posterior)
    if not results:
        raise ValueError("The model has no observed variable to leave out.")
    add_to_group(idata, "log_likelihood", results)
    return idata
