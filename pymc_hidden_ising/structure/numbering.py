"""Matching one numbering of the states to another."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components

# By the triangle inequality, a state that merely wanders past a fixed one cannot bring the ratio of
# two orders' costs below one half. So only states that have really traded places are renumbered.
_DECISIVE = 0.4
_FIELD_NOISE = 0.1  # nats: a smaller difference between two states' fields counts for little
_CLEAR = 4  # standard deviations between states, at which every run sorts them the same way


def best_order(costs: np.ndarray, movable: np.ndarray | None = None) -> np.ndarray:
    """The column `order[k]` to give to each row k of the (K, K) costs, at the least total cost.

    States that are not `movable` keep their numbers. A cost of +inf forbids its pair.
    """
    order = np.arange(len(costs))
    free = order.copy() if movable is None else np.flatnonzero(movable)
    order[free] = free[linear_sum_assignment(costs[np.ix_(free, free)])[1]]
    return order


def distances(reference: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Mean squared distances, over (..., the reference's state, the other's state)."""
    squares = (reference**2).sum(axis=-1)[:, None] + (features**2).sum(axis=-1)[..., None, :]
    return np.maximum(squares - 2 * reference @ features.swapaxes(-1, -2), 0) / max(
        features.shape[-1], 1
    )


def decisive_orders(allowed: np.ndarray, *views: np.ndarray) -> np.ndarray:
    """Each draw's best order under the last view, less the cycles that do not clearly win in all.

    A view holds costs of shape (draws, K, K). `allowed` marks the pairs that may trade places.
    """
    identity, costs = np.arange(len(allowed)), np.where(allowed, views[-1], np.inf)
    orders = np.tile(identity, (len(costs), 1))
    for draw in np.flatnonzero((views[0].argmin(axis=2) != identity).any(axis=1)):
        orders[draw] = best_order(costs[draw])
    cycles = orders  # each is named by its lowest state
    for _ in identity:
        cycles = np.minimum(cycles, np.take_along_axis(cycles, orders, 1))
    together = cycles[:, :, None] == cycles[:, None]
    for view in views:
        excess = view - _DECISIVE * view.diagonal(0, 1, 2)[..., None]
        gains = together @ np.take_along_axis(excess, orders[..., None], 2)
        orders = np.where(gains[..., 0] < 0, orders, identity)
    return orders


def _standardised(features: np.ndarray, floor: float) -> np.ndarray:
    """In units of the spread within chains of the sorted values, which no numbering affects."""
    noise = np.sqrt(np.median(np.concatenate(np.sort(features, axis=2).var(axis=1)), axis=0))
    features = np.concatenate(features)
    spread = features.std(axis=1).mean(axis=0)
    scale = np.maximum(noise, 1e-3 * spread + floor) + 1e-300
    varies = spread > 1e-12 * abs(features).max(axis=(0, 1), initial=0)
    return ((features - features.mean(axis=(0, 1))) / scale)[..., varies]


def matched_orders(
    features: np.ndarray, field: np.ndarray, allowed: np.ndarray, leader: int = 0
) -> np.ndarray:
    """Of shape (draws, K): each draw's state order[k] is what the chain `leader` calls k.

    `features` and `field` describe the states, over (chain, draw, state, feature). States must
    have traded places both without the field and with it: a field that changes sign under fixed
    components is real uncertainty, and so are components that cross under a fixed field.
    """
    count = features.shape[1]
    views = _standardised(features, 0), _standardised(field, _FIELD_NOISE)
    orders = np.tile(np.arange(len(allowed)), (len(views[0]), 1))
    if not views[0].size:
        return orders
    spreads = views[0][leader * count :][:count].var(axis=1).sum(axis=1)
    typical = leader * count + np.argsort(spreads, kind="stable")[count // 2]
    for used in ([typical], slice(None)):
        alone, by_field = (distances(reordered(v, orders)[used].mean(axis=0), v) for v in views)
        orders = decisive_orders(allowed, alone, alone + by_field)
    return orders


def reordered(features: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """Features over (draw, state, feature), with each draw's states in its order."""
    return features[np.arange(len(orders))[:, None], orders]


def by_location(aligned: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """The order that sorts each class of `alike` states by the first features that tell them apart.

    `aligned` is over (draw, state, feature), and `alike` marks pairs of states.
    """
    order, classes = np.arange(len(alike)), connected_components(alike, directed=False)[1]
    for members in (np.flatnonzero(classes == c) for c in np.flatnonzero(np.bincount(classes) > 1)):
        means, sds = aligned[:, members].mean(axis=0), aligned[:, members].std(axis=0)
        clarity = np.ptp(means, axis=0) / (np.linalg.norm(sds, axis=0) + 1e-300)
        order[members] = members[np.lexsort(means.T[clarity >= min(_CLEAR, clarity.max())][::-1])]
    return order
