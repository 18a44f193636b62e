"""Data from the paper's model (1)."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pymc_hidden_ising._base.checks import Seed, check_beta, check_positive, check_theta
from pymc_hidden_ising.graphs.coupling import Coupling, check_coupling
from pymc_hidden_ising.planning.label_draws import draw_labels
from pymc_hidden_ising.planning.prepared import prepare
from pymc_hidden_ising.solvers.convention import ISING

MAX_VALUES = 10**9


class Simulation(NamedTuple):
    """`x` has shape (n,) for a scalar theta, otherwise (n, d). `labels` holds -1 and +1."""

    x: np.ndarray
    labels: np.ndarray


def simulations(
    coupling: Coupling,
    beta: float,
    theta: np.ndarray,
    sigma: float,
    rng: np.random.Generator,
    size: int,
) -> Iterator[Simulation]:
    """Several data sets from checked arguments, sharing the work of drawing labels."""
    n = len(coupling)
    if n * theta.size > MAX_VALUES:
        raise ValueError(f"n · d = {n * theta.size:,} is past the limit of {MAX_VALUES:,} values.")
    graph, flat = prepare(coupling, 2), np.zeros((2, n))
    for states in draw_labels(graph, ISING, np.array([beta]), flat, rng, size):
        labels, x = 2 * states.astype(np.int64) - 1, rng.normal(0, sigma, (n, *theta.shape))
        x += np.stack([-theta, theta]).take(states, axis=0)
        yield Simulation(x, labels)


def simulate(
    coupling: Coupling, beta: float, theta: Any, *, sigma: float = 1.0, random_seed: Seed = None
) -> Simulation:
    """Draw Ising labels z, and x_i ~ N(theta · z_i, sigma² I).

    Labels are exact draws where an exact solver is affordable. Elsewhere they come from cluster
    sweeps, and are refused if equilibrium cannot be assured.
    """
    checked = check_coupling(coupling), check_beta(beta), check_theta(theta)
    rng = np.random.default_rng(random_seed)
    return next(simulations(*checked, check_positive(sigma, "sigma"), rng, 1))
