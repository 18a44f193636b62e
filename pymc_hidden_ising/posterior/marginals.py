"""Each chain's probabilities of the labels."""

import numpy as np

from pymc_hidden_ising._base.messages import progress_bar
from pymc_hidden_ising.posterior.draws import thinned
from pymc_hidden_ising.posterior.label_laws import LabelLaws
from pymc_hidden_ising.posterior.label_sources import effort, sources
from pymc_hidden_ising.posterior.label_switching import decisive_order, state_orders


def mismatches(reference: np.ndarray, marginals: np.ndarray) -> np.ndarray:
    """The squared distance from each state's probabilities to each of another chain's."""
    squares = (reference**2).sum(axis=1)[:, None] + (marginals**2).sum(axis=1)
    return np.maximum(squares - 2 * reference @ marginals.T, 0)


def _from_stored(laws: LabelLaws, align: bool) -> np.ndarray:
    """A flip within a chain may be real uncertainty, so beyond what the components show, only
    whole chains that are stuck apart are matched."""
    states, n_states = laws.stored_states(), laws.labels.law.n_states
    if align:
        ranks = state_orders(laws.labels, laws.posterior).argsort(axis=1).astype(np.int8)
        for own, rank in zip(states.reshape(len(ranks), -1), ranks, strict=True):
            own[:] = rank[own]
    found = np.stack([(states == k).mean(axis=1) for k in range(n_states)], axis=1)
    for own in found[1:] if align else ():
        own[:] = own[decisive_order(mismatches(found[0], own))]
    return found


def chain_marginals(
    laws: LabelLaws, align: bool, rng: np.random.Generator, progressbar: bool
) -> np.ndarray:
    """Of shape (chains, K, rows · n)."""
    if not laws.is_local:
        return _from_stored(laws, align)
    labels = laws.labels
    count, n_sweeps = effort(labels, laws.posterior.sizes["draw"])
    posterior = thinned(laws.posterior, count)
    n_chains, count = posterior.sizes["chain"], posterior.sizes["draw"]
    orders = state_orders(labels, posterior) if align else None
    totals = np.zeros((n_chains, labels.law.n_states, labels.n_rows, labels.law.n_nodes))
    with progress_bar("Label probabilities", n_chains * count, progressbar) as advance:
        for draw, (rows, _) in enumerate(laws.at(posterior)):
            if draw % count == 0:
                chain = sources(labels, rng)
            for index, (source, row) in enumerate(zip(chain, rows, strict=True)):
                aligned = row if orders is None else row.renumbered(orders[draw])
                totals[draw // count, :, index] += source.marginals(aligned, n_sweeps)
            advance()
    totals /= totals.sum(axis=1, keepdims=True)
    return totals.reshape(n_chains, labels.law.n_states, -1)
