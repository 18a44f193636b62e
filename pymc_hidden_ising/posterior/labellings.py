"""Whole labellings: one at each posterior draw, or the most probable."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from pymc_hidden_ising._base.checks import Seed
from pymc_hidden_ising._base.messages import logger, warn
from pymc_hidden_ising._base.progress import titled
from pymc_hidden_ising.distributions.graph_tools import Model
from pymc_hidden_ising.planning.label_draws import best_labels
from pymc_hidden_ising.posterior.chain_checks import check_chains
from pymc_hidden_ising.posterior.label_laws import LabelLaws, model_of_draws, one_set
from pymc_hidden_ising.posterior.label_switching import state_orders
from pymc_hidden_ising.posterior.misfit import check_residuals
from pymc_hidden_ising.posterior.probabilities import chain_marginals
from pymc_hidden_ising.posterior.tour import Tour
from pymc_hidden_ising.results.arviz_hosts import Results, build_results, read_groups
from pymc_hidden_ising.results.draws import (
    add_to_group,
    collect,
    node_axes,
    node_index,
    posterior_of,
    thinned,
)
from pymc_hidden_ising.structure.label_sets import LabelSet, latent_sets

_MEAN_BUDGET = 1e9  # potentials to compute for their posterior mean
_FEW_DRAWS = 0.01  # the share in another numbering that no average of the labels would show


def label_draws(tour: Tour) -> Iterator[np.ndarray]:
    """At each draw in turn, int8 labels from their conditional law, in that draw's numbering."""
    laws, labels = tour.laws, tour.laws.labels
    values = labels.law.convention.values.astype(np.int8)
    if not laws.is_local:
        yield from values[laws.stored_states()].reshape(-1, *labels.shape)
        return
    for stop in tour.stops("Drawing labels", for_draws=True):
        states = np.concatenate([source.draw(row) for source, row in stop.rows])
        tour.watch(stop, states)
        yield values[stop.order].take(states).reshape(labels.shape)
    tour.check()


def drawn_labels(tour: Tour) -> dict[str, xr.DataArray]:
    """`label_draws`, as the variables of a posterior."""
    labels = tour.laws.labels
    axes = node_axes(labels, labels.name, labels.shape)
    # Small, but large enough for a sum of products over the nodes or the draws.
    largest = max(labels.free_mask.size, tour.posterior["chain"].size * tour.posterior["draw"].size)
    dtype = np.min_scalar_type(-max(largest * labels.law.convention.values.max() ** 2, 128) - 1)
    dtype = dtype if labels.is_private else labels.labels.dtype
    whole = collect(tour.posterior, label_draws(tour), labels.shape, dtype, *axes)
    results = {labels.labels_name: whole}
    if labels.observed is not None:  # its unobserved part must stay in step
        free, name = whole.to_numpy()[..., labels.free_mask], labels.value.name  # type: ignore[union-attr]
        results[name] = xr.DataArray(free, dims=("chain", "draw", f"{name}_dim_0"))
    return results


def in_turn(sets: list[LabelSet]) -> list[LabelSet]:
    """The order in which to draw sets, each given the newest labels of the others.

    That is a Gibbs sweep from the stored labels, so it keeps their joint law. Private labels come
    last, since they are not stored for others to read.
    """
    return sorted(sets, key=lambda labels: labels.is_private)


@titled("Drawing labels")
def recover_labels(
    idata: Results,
    *,
    model: Model | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Results:
    """Add `<name>_labels` to the posterior, in place: a labelling for each draw.

    The labels are drawn for the model's present data, and replace any that were there. Sets that
    share data are drawn jointly. Each labelling goes with the parameters of its own draw, so it
    has that draw's numbering. Where `label_probabilities` has another, a warning says so.
    """
    rng, posterior = np.random.default_rng(random_seed), posterior_of(idata)
    working = build_results(read_groups(idata))
    for labels in in_turn(latent_sets(model_of_draws(model))):
        orders = state_orders(laws := LabelLaws(labels, working), posterior)
        tour = Tour(laws, laws.posterior, rng, orders)
        add_to_group(working, "posterior", drawn_labels(tour))
        check_residuals(tour)
        if (share := (np.diff(orders) < 0).any(axis=1).mean()) > _FEW_DRAWS:
            warn(
                f"{share:.0%} of the draws number the states of {labels.name!r} otherwise than "
                "label_probabilities does, and their labels follow them. For one numbering, call "
                "idata = pmhi.align_components(idata) first."
            )
    idata["posterior"] = read_groups(working)["posterior"]
    return idata


@titled("Most probable labels")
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
    marginals, tour = chain_marginals(laws, True, np.random.default_rng(0))
    check_chains(laws, marginals, are_aligned=True)
    check_residuals(tour)
    posterior = thinned(laws.posterior, int(max(50, _MEAN_BUDGET / marginals.size / 10)))
    orders, totals = state_orders(laws, posterior), [[0.0, 0.0] for _ in range(labels.n_rows)]
    for order, (rows, _) in zip(orders, laws.at(posterior), strict=True):
        for total, row in zip(totals, rows, strict=True):
            total[:] = total[0] + row.strengths, total[1] + row.potentials[order]
    starts = marginals.mean(axis=0).argmax(axis=0).astype(np.int8).reshape(labels.n_rows, -1)
    graph, count, found = labels.law.graph, len(orders), []
    for (strengths, potentials), row, start in zip(totals, rows, starts, strict=True):
        target = graph.target(strengths / count, np.divide(potentials, count), row.columns)
        found.append(best_labels(graph, target, start))
    states, are_exact = zip(*found, strict=True)
    if not all(are_exact):
        logger.warning(f"{labels.name}: on this graph, the labelling found is a local optimum.")
    values = labels.law.convention.values[np.concatenate(states)]
    result = pd.Series(values, node_index(labels), name="state")
    result.attrs["exact"] = all(are_exact)
    return result
