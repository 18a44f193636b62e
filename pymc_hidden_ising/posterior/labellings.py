"""Whole labellings: one at each posterior draw, or the most probable."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from pymc_hidden_ising._base.checks import Seed
from pymc_hidden_ising._base.messages import logger, progress_bar
from pymc_hidden_ising.distributions.graph_tools import Model
from pymc_hidden_ising.planning.label_draws import best_labels
from pymc_hidden_ising.posterior.arviz_hosts import Results
from pymc_hidden_ising.posterior.chain_checks import ChainWatch, check_chains
from pymc_hidden_ising.posterior.draws import (
    add_to_group,
    collect,
    node_axes,
    node_index,
    posterior_of,
    thinned,
)
from pymc_hidden_ising.posterior.label_laws import LabelLaws, model_of_draws, one_set
from pymc_hidden_ising.posterior.label_sources import sources
from pymc_hidden_ising.posterior.label_switching import state_orders
from pymc_hidden_ising.posterior.marginals import chain_marginals
from pymc_hidden_ising.structure.label_sets import latent_sets

_MEAN_BUDGET = 1e9  # potentials to compute for their posterior mean


def label_draws(
    laws: LabelLaws, rng: np.random.Generator, progressbar: bool
) -> Iterator[np.ndarray]:
    """At each draw in turn, int8 labels from their conditional law, in that draw's numbering."""
    labels, posterior = laws.labels, laws.posterior
    values, count = labels.law.convention.values.astype(np.int8), posterior.sizes["draw"]
    if not laws.is_local:
        yield from values[laws.stored_states()].reshape(-1, *labels.shape)
        return
    # A chain of sweeps must not be thrown by draws that trade the states' numbers.
    is_swept = not sources(labels, rng, for_draws=True)[0].is_exact
    orders, watch = state_orders(labels, posterior) if is_swept else None, ChainWatch(laws)
    with progress_bar("Drawing labels", posterior.sizes["chain"] * count, progressbar) as advance:
        for draw, (rows, _) in enumerate(laws.at(posterior)):
            if draw % count == 0:
                chain = sources(labels, rng, for_draws=True)
            order = np.arange(len(values)) if orders is None else orders[draw]
            pairs = zip(chain, rows, strict=True)
            states = np.concatenate([source.draw(row.renumbered(order)) for source, row in pairs])
            watch.add(draw, states)
            advance()
            yield values[order].take(states).reshape(labels.shape)
    watch.check()


def recover_labels(
    idata: Results,
    *,
    model: Model | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Results:
    """Add `<name>_labels` to the posterior, in place: a labelling for each draw.

    The labels are drawn for the model's present data, and replace any that were there. Each goes
    with the parameters of its own draw. If chains sit in mirrored modes, pass the result through
    `align_signs` or `align_components` before averaging, or use `label_probabilities`, which
    aligns by itself.
    """
    rng, posterior, results = np.random.default_rng(random_seed), posterior_of(idata), {}
    for labels in latent_sets(model_of_draws(model)):
        draws = label_draws(LabelLaws(labels, idata), rng, progressbar)
        axes = node_axes(labels, labels.name, labels.shape)
        dtype = np.int8 if labels.is_private else labels.labels.dtype
        results[labels.labels_name] = collect(posterior, draws, labels.shape, dtype, *axes)
        if labels.observed is not None:  # its unobserved part must stay in step
            free = results[labels.name].to_numpy()[..., labels.free_mask]
            name = labels.value.name  # type: ignore[union-attr]
            results[name] = xr.DataArray(free, dims=("chain", "draw", f"{name}_dim_0"))
    add_to_group(idata, "posterior", results)
    return idata


def most_probable_labels(
    idata: Results,
    *,
    model: Model | None = None,
    var_name: str | None = None,
    progressbar: bool = True,
) -> pd.Series:
    """The best joint labelling, under the posterior mean of the aligned strengths and potentials.

    It is exact where the graph can be summed out, and for two states with attracting weights on
    any graph. Elsewhere it is a local optimum, which no expansion of one state can improve. The
    log then says so, and the result's `attrs["exact"]` is False.

    Each node's own most probable state, `label_probabilities(idata).idxmax(axis=1)`, makes fewer
    errors on average; this labelling has smoother borders.
    """
    laws = LabelLaws(labels := one_set(model, var_name), idata)
    if not laws.is_local:
        raise ValueError(
            f"Some terms of the model read several of the labels {labels.name!r} at once, so they "
            "have no potentials to maximise. Use label_probabilities(idata).idxmax(axis=1)."
        )
    marginals = chain_marginals(laws, True, np.random.default_rng(0), progressbar)
    check_chains(laws, marginals, are_aligned=True)
    posterior = thinned(laws.posterior, int(max(50, _MEAN_BUDGET / marginals.size / 10)))
    orders, totals = state_orders(labels, posterior), [[0.0, 0.0] for _ in range(labels.n_rows)]
    for order, (rows, _) in zip(orders, laws.at(posterior), strict=True):
        for total, row in zip(totals, rows, strict=True):
            total[:] = total[0] + row.strengths, total[1] + row.potentials[order]
    starts = marginals.mean(axis=0).argmax(axis=0).astype(np.int8).reshape(labels.n_rows, -1)
    graph, found = labels.law.graph, []
    for (strengths, potentials), row, start in zip(totals, rows, starts, strict=True):
        target = graph.target(
            strengths / len(orders), np.divide(potentials, len(orders)), row.columns
        )
        found.append(best_labels(graph, target, start))
    states, are_exact = zip(*found, strict=True)
    if not all(are_exact):
        logger.warning(f"{labels.name}: on this graph, the labelling found is a local optimum.")
    result = pd.Series(
        labels.law.convention.values[np.concatenate(states)], node_index(labels), name="state"
    )
    result.attrs["exact"] = all(are_exact)
    return result
