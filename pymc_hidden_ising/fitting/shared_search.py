"""One search for all the chains of a run, on a large graph whose domains freeze.

There, modes that are far apart differ by a thousandth of a nat at each node, and a search of its
own would leave each chain in another. So the chains pool their effort to choose the parameters'
mode, and each then finds its labels from a random start.
"""

import hashlib

import numpy as np

from pymc_hidden_ising.fitting.search import search
from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.planning.label_search import start_labels
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.structure.state import State

_FEWEST_NODES = 20_000


def is_frozen(state: State) -> bool:
    model = state.model
    return model.is_local and any(
        (graph := model.owners[row].graph).n_nodes >= _FEWEST_NODES
        and graph.n_states > 2  # for two, a cut finds the best labels
        and not model.owners[row].set.prior_parents
        and costs.could_trap(graph, state.rows[row].strengths)
        for row in model.swept
    )


class SharedSearch:
    """Its result depends on the run's seed and the initial state, and not on which chain asks."""

    def __init__(self) -> None:
        self._last: tuple = None, None

    def __call__(self, state: State, rng: np.random.Generator) -> tuple[State, list]:
        seed = getattr(rng.bit_generator.seed_seq, "entropy", 0)
        arrays = [*state.point.values(), *(part for row in state.rows for part in row[:3])]
        key = seed, hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()
        if self._last[0] != key:
            self._last = key, search(state, np.random.default_rng(seed), is_pooled=True)
        state, modes = self._last[1]

        def restart(row: int, labels: np.ndarray, target: Target) -> None:
            labels[:] = start_labels(state.model.owners[row].graph, target, rng)

        return state.updated(state.model.swept, restart), modes
