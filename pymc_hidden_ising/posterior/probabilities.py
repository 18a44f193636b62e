"""The labels' probabilities, pooled or chain by chain, and discoveries from them."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_hidden_ising._base.checks import Seed, as_finite, check_probability
from pymc_hidden_ising._base.progress import titled
from pymc_hidden_ising.distributions.graph_tools import Model
from pymc_hidden_ising.posterior.chain_checks import best_chain, chain_scores, check_chains, matched
from pymc_hidden_ising.posterior.label_laws import LabelLaws, one_set
from pymc_hidden_ising.posterior.label_sources import effort
from pymc_hidden_ising.posterior.label_switching import state_orders
from pymc_hidden_ising.posterior.misfit import check_residuals
from pymc_hidden_ising.posterior.tour import Tour
from pymc_hidden_ising.results.arviz_hosts import Results
from pymc_hidden_ising.results.draws import node_index, thinned


def chain_marginals(
    laws: LabelLaws, align: bool, rng: np.random.Generator
) -> tuple[np.ndarray, Tour]:
    """Each chain's probabilities, of shape (chains, K, rows · n), and the tour that gave them."""
    labels = laws.labels
    count, n_sweeps = effort(labels, laws.posterior.sizes["draw"])
    posterior = thinned(laws.posterior, count) if laws.is_local else laws.posterior
    tour = Tour(laws, posterior, rng, state_orders(laws, posterior) if align else None)
    if not laws.is_local:
        return laws.stored_shares(tour.orders), tour
    n_chains = posterior.sizes["chain"]
    totals = np.zeros((n_chains, laws.states.count, labels.n_rows, labels.law.n_nodes))
    for stop in tour.stops("Label probabilities"):
        for index, (source, row) in enumerate(stop.rows):
            totals[stop.chain, :, index] += source.marginals(row, n_sweeps)
    totals /= totals.sum(axis=1, keepdims=True)
    return totals.reshape(*totals.shape[:2], -1), tour


@titled("Label probabilities")
def label_probabilities(
    idata: Results,
    *,
    model: Model | None = None,
    var_name: str | None = None,
    align: bool = True,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Each node's posterior probability of each state.

    It averages the labels' conditional probabilities over the draws, under the model's present
    data. So `model` may be another model with the same parameters, on a graph of any size. On a
    wide graph those probabilities come from sweeps, at evenly spaced draws.

    With `align`, draws in mirrored or permuted modes are matched first. States that traded places
    are numbered as their priors prefer, or else by the location of their components. So are Ising
    states whose priors are alike: +1 is then the high one. Other states keep the numbers that they
    have in the draws, and so does any state that known labels or the field pin.

    Returns
    -------
    DataFrame
        Indexed by node id, with the columns -1 and 1 for Ising, or 0..K-1 for Potts.
    """
    laws = LabelLaws(labels := one_set(model, var_name), idata)
    marginals, tour = chain_marginals(laws, align, np.random.default_rng(random_seed))
    check_chains(laws, marginals, are_aligned=align)
    check_residuals(tour)
    states = pd.Index(labels.law.convention.values, name="state")
    return pd.DataFrame(marginals.mean(axis=0).T, node_index(labels), states)


@titled("Comparing chains")
def compare_chains(
    idata: Results,
    *,
    model: Model | None = None,
    var_name: str | None = None,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> pd.DataFrame:
    """A row for each chain, to show whether they found the same mode.

    Returns
    -------
    DataFrame
        "lp" is the chain's mean log-density. "mode_mass", where the run reports it, is the log of
        the posterior mass of the chain's mode, up to a constant. The best chain has the highest
        "mode_mass", or without one the highest "lp". "agreement" is the share of nodes whose most
        probable state is as in the best chain, after matching the states that are not pinned. A
        column for each of that chain's states holds the expected size of the class.
    """
    laws = LabelLaws(one_set(model, var_name), idata)
    marginals, _ = chain_marginals(laws, True, np.random.default_rng(random_seed))
    marginals, table = matched(laws, marginals), chain_scores(laws)
    likeliest = marginals.argmax(axis=1)
    table["agreement"] = (likeliest == likeliest[best_chain(laws)]).mean(axis=1)
    table[laws.labels.law.convention.values.tolist()] = marginals.sum(axis=2)
    return table


def discoveries(probabilities: Any, *, fdr: float = 0.05) -> pd.Series:
    """The most nodes that can be declared while the expected share of false ones is at most `fdr`.

    `probabilities` is one column of `label_probabilities`. Tied nodes share one decision.
    """
    level, values = check_probability(fdr, "fdr"), as_finite(probabilities, "probabilities")
    if values.ndim != 1:
        raise ValueError("Pass one state's column, such as probabilities[1], not the whole table.")
    if ((values < -1e-9) | (values > 1 + 1e-9)).any():
        raise ValueError("probabilities must lie between 0 and 1.")
    risks, counts = np.unique(1 - values, return_counts=True)
    allowed = risks[np.cumsum(risks * counts) <= (level + 1e-12) * np.cumsum(counts)]
    index = probabilities.index if isinstance(probabilities, pd.Series) else None
    return pd.Series(1 - values <= allowed.max(initial=-1.0), index, name="discovery")
