"""Each chain's probabilities of the labels."""

import numpy as np

from pymc_hidden_ising.posterior.label_laws import LabelLaws
from pymc_hidden_ising.posterior.label_sources import effort
from pymc_hidden_ising.posterior.label_switching import state_orders
from pymc_hidden_ising.posterior.tour import Tour
from pymc_hidden_ising.results.draws import thinned


def chain_marginals(
    laws: LabelLaws, align: bool, rng: np.random.Generator, progressbar: bool
) -> tuple[np.ndarray, Tour]:
    """Of shape (chains, K, rows · n), and the tour of the draws that gave them."""
    labels = laws.labels
    count, n_sweeps = effort(labels, laws.posterior.sizes["draw"])
    posterior = thinned(laws.posterior, count) if laws.is_local else laws.posterior
    tour = Tour(laws, posterior, rng, state_orders(laws, posterior) if align else None)
    if not laws.is_local:
        return laws.stored_shares(tour.orders), tour
    totals = np.zeros(
        (posterior.sizes["chain"], laws.states.count, labels.n_rows, labels.law.n_nodes)
    )
    for stop in tour.stops("Label probabilities", progressbar):
        for index, (source, row) in enumerate(stop.rows):
            totals[stop.chain, :, index] += source.marginals(row, n_sweeps)
    totals /= totals.sum(axis=1, keepdims=True)
    return totals.reshape(*totals.shape[:2], -1), tour
