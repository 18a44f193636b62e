"""Every cost behind a choice of method, in rough nanoseconds. None comes from a clock."""

import numpy as np

from pymc_hidden_ising.graphs import Coupling
from pymc_hidden_ising.planning.prepared import PreparedGraph

#: One exact solve may take this long to spare a reported log Z its Monte Carlo error.
CONSTANT_BUDGET = 2e9
#: Or this long, for each gradient, to spare a sampler a beta that could trap it.
STRONG_BETA_BUDGET = 1e8
#: Or this long, now and then, to redraw all the uncertain labels at once.
COVER_BUDGET = 1e8
STEP_OVERHEAD = 3e5  # of one iteration of PyMC's Python samplers
CALL_OVERHEAD = 4e4  # of the Python around one gradient, one block or one level of annealing
ELIMINATION_PER_NODE = 150.0  # at the least, unless the graph is a forest
#: Up to this cost of a sweep, thoroughness takes seconds at most, so nothing is spared.
SMALL_SWEEP = 2e5
SEARCH_BUDGET = 1e10  # for one chain's candidate modes
ANNEALING_BUDGET = 1e8  # for one run
ANSWER_BUDGET = 2e9  # for one chain's probabilities, if the graph allows
_STRONG_LOAD = 5.0  # about 1.4 times the critical value on a square lattice


def _stored_edges(coupling: Coupling) -> int:
    return coupling.n_edges if coupling.complete_weight is None else 0


def sweep_cost(graph: PreparedGraph) -> float:
    """One sweep of both Markov kernels, calls from Python included."""
    edges = sum(map(_stored_edges, graph.couplings))
    return 15_000 + 10.0 * graph.n_states * graph.n_nodes + 3.0 * edges


def summing_budget(graph: PreparedGraph) -> float:
    """The cost of one exact call at which summing labels out and sampling them break even.

    Calibrated by the "auto" cases in benchmarks/.
    """
    return STEP_OVERHEAD + 20 * sweep_cost(graph)


def block_update_budget(graph: PreparedGraph) -> float:
    """The cost up to which a Markov chain gains by exact draws in place of sweeps."""
    return STEP_OVERHEAD + 10 * sweep_cost(graph)


def region_budget(n_nodes: int) -> float:
    """The cost up to which a slow region is worth an exact draw: width 12 for two states."""
    return float(np.clip(3e4 * n_nodes, 5e5, 2e7))


def n_spread_laws(graph: PreparedGraph) -> int:
    """How many laws show the range of a posterior's. On a large graph they differ less."""
    return int(np.clip(4e6 // (graph.n_nodes * graph.n_states), 2, 32))


def drawing_budget(graph: PreparedGraph, size: int = 1) -> float:
    """The cost up to which exact draws beat sweeping to equilibrium, or are quick anyway."""
    return max(2e7, 100 * size * sweep_cost(graph))


def could_trap(graph: PreparedGraph, strengths: np.ndarray) -> bool:
    """Whether domains of labels may freeze, since a typical node is held so firmly."""
    return bool(2 * strengths @ graph.total_weights / graph.n_nodes > _STRONG_LOAD)
