"""Labels on any graph: by an exact solver where that is affordable, and by sweeps elsewhere."""

import numpy as np

from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.planning.prepared import PreparedGraph, not_assured
from pymc_hidden_ising.samplers.equilibrium import draw_by_sweeps
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.solvers.best_labelling import Cuts
from pymc_hidden_ising.solvers.convention import Convention
from pymc_hidden_ising.solvers.elimination.eliminator import EliminationSolver
from pymc_hidden_ising.solvers.interface import no_distribution

Generator = np.random.Generator

_FROZEN = 2.0**40  # at this multiple of all the log-weights, a draw is the best labelling


def draw_labels(
    graph: PreparedGraph,
    convention: Convention,
    betas: np.ndarray,
    potentials: np.ndarray,
    rng: Generator,
    size: int = 1,
) -> np.ndarray:
    """Fresh draws from the prior, as int8 state numbers of shape (size, n)."""
    strengths = betas * convention.strength_per_beta
    if not (np.isfinite(strengths).all() and np.isfinite(potentials.max(axis=0)).all()):
        raise no_distribution()
    if not graph.exact_within(costs.drawing_budget(graph, size)):
        target = graph.target(strengths, potentials)
        if (draws := draw_by_sweeps(target, rng, size)) is not None:
            return draws
        if graph.exact is None:
            raise not_assured("Draws of the labels", target, betas, betas)
    assert graph.exact
    return graph.exact.draw(strengths, potentials, rng, size)


def best_labels(graph: PreparedGraph, target: Target, start: np.ndarray) -> tuple[np.ndarray, bool]:
    """The labelling of the largest weight, and whether it is sure to be the global optimum."""
    cuts = Cuts(target)
    if not cuts.is_exact and isinstance(graph.exact, EliminationSolver):
        potentials = target.per_node()
        frozen = _FROZEN * target.strengths, _FROZEN * (potentials - potentials.max(axis=0))
        return graph.exact.draw(*frozen, np.random.default_rng(0))[0], True
    return cuts.best(start), cuts.is_exact
