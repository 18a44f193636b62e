"""Matching one numbering of the states to another."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def best_order(costs: np.ndarray, movable: np.ndarray | None = None) -> np.ndarray:
    """The column `order[k]` to give to each row k of the (K, K) costs, at the least total cost.

    States that are not `movable` keep their numbers. A cost of +inf forbids its pair.
    """
    order = np.arange(len(costs))
    free = order.copy() if movable is None else np.flatnonzero(movable)
    order[free] = free[linear_sum_assignment(costs[np.ix_(free, free)])[1]]
    return order
