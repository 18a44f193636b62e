"""A graph with everything that has been prepared for it."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from pymc_hidden_ising._base.messages import NotAssuredError
from pymc_hidden_ising.graphs import Coupling
from pymc_hidden_ising.graphs.diagnostics import require_mean_field
from pymc_hidden_ising.graphs.elimination_tree import EliminationTree
from pymc_hidden_ising.graphs.weights import joint_tree, joint_width
from pymc_hidden_ising.samplers.equilibrium import why_not_assured
from pymc_hidden_ising.samplers.node_terms import NO_COLUMNS
from pymc_hidden_ising.samplers.sweeper import Sweeper
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.solvers.bethe import BetheSolver
from pymc_hidden_ising.solvers.curie_weiss.peak import MeanFieldSolver
from pymc_hidden_ising.solvers.curie_weiss.quadrature import CurieWeissSolver
from pymc_hidden_ising.solvers.elimination.eliminator import (
    MAX_TABLE_BYTES,
    EliminationSolver,
    table_bytes,
)
from pymc_hidden_ising.solvers.interface import ExactSolver, Solver
from pymc_hidden_ising.solvers.knots import Knots
from pymc_hidden_ising.solvers.path_sampling import PathTable

Value = TypeVar("Value")

_MAX_TABLES = 16


class PreparedGraph:
    """Couplings on the same nodes, and a number of states. Each part is built on first use."""

    def __init__(self, couplings: tuple[Coupling, ...], n_states: int) -> None:
        self.couplings, self.n_states, self.n_nodes = couplings, n_states, len(couplings[0])
        self._kept: dict[Any, Any] = {}
        self._tables: dict[bytes, PathTable] = {}

    def __reduce__(self) -> tuple:
        return prepare, (self.couplings, self.n_states)

    def kept(self, key: Any, build: Callable[[], Value]) -> Value:
        """What `build` gave the first time that this graph was asked for `key`."""
        if key not in self._kept:
            self._kept[key] = build()
        return self._kept[key]

    @cached_property
    def digest(self) -> str:
        return "+".join(coupling.digest for coupling in self.couplings)

    @cached_property
    def total_weights(self) -> np.ndarray:
        return np.array([sum(coupling.weight_totals) for coupling in self.couplings])

    @cached_property
    def tree(self) -> EliminationTree | None:
        return joint_tree(self.couplings, self.n_states)

    @cached_property
    def sweeper(self) -> Sweeper:
        return Sweeper(self.couplings, self.n_states)

    @cached_property
    def exact(self) -> ExactSolver | None:
        """The exact solver, if its tables fit in memory."""
        weights = [coupling.complete_weight or 0.0 for coupling in self.couplings]
        if min(weights) > 0 and self.n_states == 2:
            return CurieWeissSolver(self.n_nodes, weights)
        if self.tree is None or table_bytes(self.tree, self.n_states) > MAX_TABLE_BYTES:
            return None
        return EliminationSolver(self.couplings, self.tree, self.n_states)

    def exact_within(self, budget: float) -> ExactSolver | None:
        """The exact solver, if one call takes under `budget` nanoseconds."""
        return self.exact if self.exact and self.exact.cost <= budget else None

    @property
    def _mean_weights(self) -> list[float]:
        """The weight of each edge of the complete graphs with the same total weights."""
        return [coupling.effective_beta(1.0) / self.n_nodes for coupling in self.couplings]

    @cached_property
    def surrogate(self) -> CurieWeissSolver:
        """The exact solver of those complete graphs."""
        return CurieWeissSolver(self.n_nodes, self._mean_weights)

    def solver(self, name: str) -> Solver:
        """The solver for "exact", "mean_field" or "bethe", or an error that says why not."""
        if name == "bethe":
            return self.kept(name, lambda: BetheSolver(self.couplings, self.n_states))
        if name == "mean_field":
            if self.n_states != 2:
                raise ValueError(
                    f"The mean-field approximation needs two states, not {self.n_states}. "
                    "Use solver='auto' (exact) or solver='bethe' (approximate, for a fixed beta)."
                )
            for coupling in self.couplings:
                others = "solver='auto' (exact) or solver='bethe' (approximate, for a fixed beta)"
                require_mean_field(coupling._mean_field_problems, others)
            return self.kept(name, lambda: MeanFieldSolver(self.n_nodes, self._mean_weights))
        if self.exact is None:
            raise self.too_wide(
                "solver='sample' in a model (exact), or solver='bethe' (approximate, for a fixed "
                "beta)"
            )
        return self.exact

    def too_wide(self, alternatives: str) -> ValueError:
        return ValueError(
            f"This graph is too wide to sum out exactly: the best elimination order found has "
            f"width {joint_width(self.couplings, self.tree):,}, and with {self.n_states} states "
            f"its tables would pass the limit of {MAX_TABLE_BYTES / 2**30:.0f} GB. "
            f"Use {alternatives}."
        )

    def target(
        self, strengths: Any, potentials: np.ndarray, columns: np.ndarray = NO_COLUMNS
    ) -> Target:
        return Target(self.sweeper, strengths, potentials, columns)

    def knots(self, direction: Any, potentials: np.ndarray) -> Knots:
        """The prior's simulations at multiples of these strengths."""
        return self.table(direction, potentials).knots

    def table(self, direction: Any, potentials: np.ndarray) -> PathTable:
        """The table of log Z at every multiple of these strengths."""
        if (potentials == potentials[:, :1]).all():
            potentials = potentials[:, :1]
        unit = self.target(direction, potentials + 0.0)
        content = self.digest.encode() + unit.strengths.tobytes() + unit.potentials.tobytes()
        if (key := hashlib.sha256(content).digest()) not in self._tables:
            if len(self._tables) == _MAX_TABLES:
                del self._tables[next(iter(self._tables))]
            self._tables[key] = PathTable(Knots(unit, int.from_bytes(key)))
        return self._tables[key]


def prepare(couplings: Coupling | Sequence[Coupling], n_states: int) -> PreparedGraph:
    """The prepared graph of checked couplings. The first of them keeps it for the next call."""
    first, *others = [couplings] if isinstance(couplings, Coupling) else couplings
    key = n_states, *(other.digest for other in others)
    if key not in first._prepared:
        first._prepared[key] = PreparedGraph((first, *others), n_states)
    return first._prepared[key]


def not_assured(what: str, target: Target, low: Any, high: Any) -> NotAssuredError:
    """The error for a range of beta, or for one beta, in which opposite starts did not meet."""
    ends = [", ".join(f"{beta:.4g}" for beta in np.atleast_1d(end)) for end in (low, high)]
    where = f"at beta = {ends[0]}" if ends[0] == ends[1] else f"from beta = {ends[0]} to {ends[1]}"
    return NotAssuredError(
        f"{what} cannot be assured {where}: this graph is too wide to sum out, and simulations of "
        f"the labels' prior from opposite starts do not meet there. {why_not_assured(target)}"
    )
