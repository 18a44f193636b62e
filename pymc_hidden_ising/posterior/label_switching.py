"""The one numbering of a posterior's states: the one that the model prefers."""

import numpy as np
import xarray as xr
from scipy.sparse.csgraph import connected_components

from pymc_hidden_ising.distributions.graph_tools import Point, Tensor, numpy_function, values_behind
from pymc_hidden_ising.distributions.pymc_internals import ordered_variables
from pymc_hidden_ising.distributions.registration import is_label_variable
from pymc_hidden_ising.posterior.chain_checks import best_chain
from pymc_hidden_ising.posterior.label_laws import LabelLaws
from pymc_hidden_ising.posterior.state_traits import States
from pymc_hidden_ising.results.draws import point_of
from pymc_hidden_ising.structure.numbering import (
    best_order,
    by_location,
    decisive_orders,
    distances,
    matched_orders,
    reordered,
)

#: The attribute of a posterior whose numbering the user has chosen.
ALIGNED = "labels_aligned"

_PRIOR_DRAWS = 400
# Two states' priors differ if a decile of one lies outside the other's deciles two to either side.
# That is over four standard errors of these draws.
_DECILES, _SLACK = np.linspace(0, 1, 11), 2


def _prior_deciles(states: States, rvs: list[Tensor], point: Point) -> np.ndarray | None:
    """Of the features, over (decile, state, feature). None if draws would not show the prior.

    Only `rvs` are drawn, and the other variables stay at the point.
    """
    if any(rv in ordered_variables(states.model) or is_label_variable(rv) for rv in rvs):
        return None
    try:
        draw = numpy_function([], rvs, random_seed=0)
        columns = zip(*(draw() for _ in range(_PRIOR_DRAWS)), strict=True)
    except NotImplementedError:  # an improper prior cannot be drawn from
        return None
    draws = {name: [value] * _PRIOR_DRAWS for name, value in point.items()}
    draws |= {rv.name: list(column) for rv, column in zip(rvs, columns, strict=True)}
    prior = {
        name: (("chain", "draw", *(f"{name} {i}" for i in range(value.ndim))), [draws[name]])
        for name, value in point.items()
    }
    return np.quantile(np.dstack(states.over(xr.Dataset(prior))), _DECILES, axis=0)


def _preferred(laws: LabelLaws, aligned: np.ndarray, traded: np.ndarray, free: bool) -> np.ndarray:
    """The order of the matched states: as the priors prefer, and by location where they do not.

    Only the pairs that `traded` places move. If `free`, so do those whose priors are alike.
    """
    states = laws.states
    telling = states.telling(point := point_of(laws.posterior, states.inputs))
    if {*states.other_readers(telling)} - {*states.model.free_RVs}:
        # Other data or a Potential may prefer a state, so the best chain's numbers stand.
        return np.arange(states.count)
    if (prior := _prior_deciles(states, telling, point)) is None:
        return by_location(aligned, traded)
    alike = (prior[1 : -_SLACK - 1, :, None] <= prior[1 + _SLACK : -1, None] + 1e-12).all(
        axis=(0, 3)
    )
    middle, scale = np.median(prior, axis=0), prior[-2] - prior[1] + 1e-6 * np.ptp(aligned) + 1e-300
    costs = (((aligned.mean(axis=0) - middle[:, None]) / scale[:, None]) ** 2).sum(axis=2)
    order = best_order(np.where(traded, costs, np.inf))
    return order[by_location(aligned[:, order], alike & alike.T & (traded | free))]


def parameter_orders(laws: LabelLaws, posterior: xr.Dataset) -> np.ndarray:
    """`state_orders`, as far as the parameters show them."""
    states, leading = laws.states, (posterior.sizes["chain"], posterior.sizes["draw"])
    identity = np.arange(states.count)
    if not laws.labels.data_parents or states.unpinned.sum() == states.count:
        return np.tile(identity, (leading[0] * leading[1], 1))
    found = states.over(posterior)
    features, field = (part.reshape(*leading, *part.shape[1:]) for part in found)
    orders = matched_orders(features, field, states.unpinned, best_chain(laws))
    aligned, moves = reordered(np.dstack(found), orders), np.eye(states.count, dtype=bool)
    moves[identity, orders] = True
    classes = connected_components(moves, directed=False)[1]
    is_upside_down = (
        laws.labels.law.convention.is_ising
        and ALIGNED not in posterior.attrs
        and bool(by_location(aligned, states.unpinned)[0])
    )
    if is_upside_down or (orders != identity).any():
        return orders[:, _preferred(laws, aligned, classes[:, None] == classes, is_upside_down)]
    return orders


def _changes_nothing(laws: LabelLaws, order: np.ndarray) -> bool:
    """Whether the terms that read the stored labels are the same after renumbering only those."""
    convention, name = laws.labels.law.convention, laws.labels.value.name  # type: ignore[union-attr]
    inputs = values_behind(laws.labels.model, laws.terms)
    function, point = numpy_function(inputs, laws.terms), point_of(laws.posterior, inputs)
    if name not in point:
        return False
    other = convention.values[order][convention.states(point[name]).astype(int)]
    before, after = (
        sum(term.sum() for term in function(*given.values()))
        for given in (point, point | {name: other.astype(point[name].dtype)})
    )
    return bool(np.isclose(before, after, rtol=1e-9))


def state_orders(laws: LabelLaws, posterior: xr.Dataset) -> np.ndarray:
    """Of shape (draws, K), chain after chain: each draw's state order[k] plays the part of k.

    States that traded places are matched by their components, and numbered as their priors prefer,
    or else by location. So are Ising states whose priors are alike, so that +1 is the high one.
    All others keep their numbers.
    """
    orders = parameter_orders(laws, posterior)
    if laws.is_local:
        return orders
    # A flip within a chain may be real uncertainty, so only whole chains that are stuck apart are
    # matched by their stored labels.
    shares, by_chain = laws.stored_shares(orders), np.split(orders, posterior.sizes["chain"])
    matches = decisive_orders(laws.states.unpinned, distances(shares[best_chain(laws)], shares))
    for own, order in zip(by_chain, matches, strict=True):
        if (np.diff(order) < 0).any() and _changes_nothing(laws, order):
            own[:] = own[:, order]
    return orders
