"""The primitive, for NumPy users."""

from collections.abc import Sequence
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from typing import Any

import numpy as np

from pymc_hidden_ising._base.checks import Seed, check_beta, check_betas, check_choice, check_count
from pymc_hidden_ising.graphs.coupling import Coupling, check_couplings, is_list
from pymc_hidden_ising.planning.prepared import prepare
from pymc_hidden_ising.solvers.convention import ISING, Convention
from pymc_hidden_ising.solvers.interface import ExactSolver, Solver, no_distribution


@dataclass(frozen=True)
class Partition:
    """The result of `log_partition`.

    Attributes
    ----------
    log_z : float
        The log of the normalising constant.
    marginals : array of shape (n, K)
        Each node's probability of each state. For Ising the columns are [-1, +1].
    mean_energy : float, or an array with one entry for each of a list of couplings
        d log Z / d beta: the mean of z'Az/2 for Ising, or of the agreeing weight for Potts.
    """

    log_z: float
    marginals: np.ndarray
    mean_energy: Any
    _problem: tuple[Solver, Convention, np.ndarray, np.ndarray] = dataclass_field(repr=False)

    def draw(self, size: int = 1, *, random_seed: Seed = None) -> np.ndarray:
        """Independent exact draws of the labels, of shape (size, n)."""
        solver, convention, strengths, potentials = self._problem
        if not isinstance(solver, ExactSolver):
            raise ValueError(f"solver={solver.name!r} cannot draw labels. Use solver='exact'.")
        size = check_count(size, "size", maximum=10**9 // solver.n_nodes)
        rng = np.random.default_rng(random_seed)
        return convention.values[solver.draw(strengths, potentials, rng, size)]


def log_partition(
    coupling: Coupling | Sequence[Coupling],
    beta: Any,
    field: Any = 0.0,
    *,
    n_states: int | None = None,
    solver: str = "exact",
) -> Partition:
    """log Z of an Ising or Potts model, with its marginals, mean energy and exact draws.

    Parameters
    ----------
    coupling : Coupling, or a list of them on the same nodes
    beta : float, or one for each coupling of a list
        Non-negative.
    field : float or array
        Ising: a scalar or shape (n,). Potts: a scalar, or shape (K,) or (n, K).
    n_states : int, optional
        K for the Potts model; None for Ising.
    solver : {"exact", "mean_field", "bethe"}
        "exact" refuses a graph that is too wide; the other two approximate.
    """
    couplings, listed = check_couplings(coupling), is_list(coupling)
    check_choice(solver, "solver", ("exact", "mean_field", "bethe"))
    convention = ISING if n_states is None else Convention.potts(n_states)
    convention.check_size(len(couplings[0]))
    betas = check_betas(beta, len(couplings)) if listed else np.array([check_beta(beta)])
    checked = convention.check_field(field, couplings[0])
    if checked.ndim > convention.field_ndim:
        raise ValueError(f"field has too many axes: its shape is {checked.shape}.")
    chosen = prepare(couplings, convention.n_states).solver(solver)
    strengths = betas * convention.strength_per_beta
    potentials = convention.potentials(checked, chosen.n_nodes)
    log_z, marginals, discords = chosen.solve(strengths, potentials)
    if np.isnan(log_z):
        raise no_distribution()
    offsets = np.array([convention.offset(part) for part in couplings])
    energies = offsets - convention.strength_per_beta * discords
    return Partition(
        log_z + float(betas @ offsets),
        marginals.T,
        energies if listed else float(energies[0]),
        (chosen, convention, strengths, potentials),
    )
