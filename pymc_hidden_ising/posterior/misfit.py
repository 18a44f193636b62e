"""Whether the data of neighbours are more alike than their labels explain.

The residuals are taken at one posterior draw of the parameters and the labels. Under a right model
that draw is as good as the truth, so they are independent however much the classes overlap.
"""

from collections.abc import Iterator

import numpy as np
from pymc.exceptions import TruncationError
from scipy import sparse
from scipy.stats import rankdata

from pymc_hidden_ising._base.messages import MisfitWarning, warn
from pymc_hidden_ising.distributions.graph_tools import as_tensor, evaluate
from pymc_hidden_ising.posterior.label_sources import sources
from pymc_hidden_ising.posterior.observations import observations
from pymc_hidden_ising.posterior.replicates import Replicates
from pymc_hidden_ising.posterior.tour import Stop, Tour

# From here, the variance of a lattice patch's mean is over 1.6 times what the model takes it to be.
_LEAST_CORRELATION = 0.15
_SIGNIFICANT = 5.0  # standard errors: a false alarm once in three million features
# Of a large graph, these runs of consecutive nodes measure a correlation well enough.
_RUN, _MOST_RUNS = 8192, 16
_DRAW_BUDGET = 4e6  # random numbers for replicates, about a fifth of a second
_FEWEST_REPLICATES, _MOST_REPLICATES = 2, 16
# How a draw fails where the density is sound: a CustomDist has no `random`, a Truncated rejects too
# often, or NumPy refuses a parameter's type (a Binomial's float n) or its value (a huge rate).
_CANNOT_DRAW = NotImplementedError, TruncationError, TypeError, ValueError


def _residuals(tour: Tour, stop: Stop, states: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """For each observed variable, values over (label, feature) that are alike within a class.

    With them comes the factor by which their own noise shrinks a correlation. Components that
    vary by node and cannot be drawn from give nothing.
    """
    laws, labels, data = tour.laws, tour.laws.labels, tour.laws.data
    if data and data.is_observed and data.is_alike_at_all_nodes:
        yield data.values.reshape(len(states), -1), 1.0
        return
    # With offsets or covariates, each value is ranked among replicates of itself.
    draw = tour.posterior.isel(chain=[stop.chain], draw=[stop.draw])
    replicates = Replicates(labels.model, draw, [labels], tour.rng, chained=False)
    given = [labels.law.convention.values[stop.order][states].reshape(labels.shape)]
    for rv, owners, *_ in observations(laws):
        if rv is labels.observed or rv.name not in replicates.graphs or (owners < 0).all():
            continue
        values = evaluate(as_tensor(labels.model.rvs_to_values[rv]))
        affordable = _DRAW_BUDGET / values.size / len(stop.order)
        count = int(np.clip(affordable, _FEWEST_REPLICATES, _MOST_REPLICATES))
        ranks = np.zeros(values.shape)
        for _ in range(count):
            try:
                drawn = replicates(0, given)
            except _CANNOT_DRAW:
                return
            ranks += np.sign(values - drawn[rv.name].astype(float))
        by_label = np.full((len(states) + 1, values.size // owners.size), np.nan)
        by_label[owners.ravel()] = np.reshape(ranks, (owners.size, -1))  # one observation of each
        yield by_label[:-1], count / (count + 2)


def _scores(values: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Ranks within each class, of mean 0 and variance 1; NaN stays. So tails do not matter."""
    scores = np.empty(values.shape)
    for members in (states == state for state in np.flatnonzero(np.bincount(states))):
        ranks = rankdata(values[members], axis=0, nan_policy="omit")
        counts = np.isfinite(ranks).sum(axis=0)
        ranks -= (counts + 1) / 2
        scores[members] = ranks / np.sqrt(np.nansum(ranks**2, axis=0) / counts)
    return scores


def _correlation(scores: np.ndarray, weights: sparse.csr_array) -> float:
    """The largest significant one of any feature. Scores are over (node, batch row, feature)."""

    def over_edges(matrix: sparse.csr_array, values: np.ndarray) -> np.ndarray:
        pulled = matrix @ values.reshape(len(values), -1)
        return (values * pulled.reshape(values.shape)).sum(axis=(0, 1)) / 2

    seen, scores = np.isfinite(scores), np.nan_to_num(scores)
    products, errors = over_edges(weights, scores), np.sqrt(over_edges(weights.power(2), scores**2))
    found = products / over_edges(abs(weights), seen.astype(float))
    return float(found.max(initial=0, where=products > _SIGNIFICANT * errors))


def check_residuals(tour: Tour) -> None:
    """Warn if neighbours' residuals are so correlated that the labels look surer than they are."""
    labels, stop = tour.laws.labels, tour.last
    if stop is None:
        return
    strengths = np.max([abs(row.strengths) for _, row in stop.rows], axis=0)
    # On a complete graph every node has the same neighbours, and at beta 0 none lends evidence.
    pairs = zip(labels.law.couplings, strengths, strict=True)
    couplings = [
        coupling for coupling, strength in pairs if strength and coupling.complete_weight is None
    ]
    if not couplings:
        return
    followers = [source for source, _ in stop.rows]
    if not labels.is_sampled:  # an approximate solver cannot draw
        followers = sources(labels, tour.rng, for_draws=True)
    states = np.concatenate(
        [own.draw(row) for own, (_, row) in zip(followers, stop.rows, strict=True)]
    )
    n_nodes, found = labels.law.n_nodes, 0.0
    runs = np.arange(n_nodes) // _RUN
    nodes = np.flatnonzero(runs % (runs[-1] // _MOST_RUNS + 1) == 0)
    used = (nodes[:, None] + n_nodes * np.arange(labels.n_rows)).ravel()
    matrices = [coupling.to_scipy()[nodes][:, nodes] for coupling in couplings]
    with np.errstate(all="ignore"):
        for values, shrinkage in _residuals(tour, stop, states):
            scores = _scores(values[used], states[used]).reshape(len(nodes), labels.n_rows, -1)
            found = max(found, *(_correlation(scores, weights) / shrinkage for weights in matrices))
    if found >= _LEAST_CORRELATION:
        warn(
            f"The residuals of neighbours in {labels.name!r} are correlated, by up to "
            f"{min(found, 1):.2f}, so the labels look surer than they are. Model the smooth part "
            "in the components, or use nodes that are further apart.",
            category=MisfitWarning,
        )
