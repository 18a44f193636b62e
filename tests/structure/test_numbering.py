import itertools

import numpy as np
import pytest

from pymc_hidden_ising.structure.numbering import best_order


@pytest.mark.parametrize("movable", [None, [1, 0, 1, 1, 0], [0, 0, 0, 0, 0]])
def test_the_best_order_is_the_cheapest_that_moves_only_movable_states(movable):
    fixed = [] if movable is None else np.flatnonzero(np.logical_not(movable))
    allowed = [p for p in itertools.permutations(range(5)) if all(p[k] == k for k in fixed)]
    for costs in np.random.default_rng(0).normal(size=(10, 5, 5)):
        best = allowed[costs[range(5), allowed].sum(axis=1).argmin()]
        assert tuple(best_order(costs, movable and np.array(movable, bool))) == best
