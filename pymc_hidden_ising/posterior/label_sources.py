"""Marginals and draws of labels under one law after another: from a solver, or from sweeps."""

import math
from abc import ABC, abstractmethod

import numpy as np

from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.planning.label_draws import LabelUpdater
from pymc_hidden_ising.planning.label_search import start_labels
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.solvers.interface import ExactSolver, Solver, no_distribution
from pymc_hidden_ising.structure.conditional import Row
from pymc_hidden_ising.structure.label_sets import LabelSet

_CHAIN_BUDGET = 1e9  # nanoseconds of work for one chain's probabilities, if the graph allows
_FEWEST_SOLVES, _FEWEST_SWEEPS, _MOST_SWEEPS = 100, 300, 6000  # for one chain


class LabelSource(ABC):
    """Serves one batch row of one chain."""

    is_exact = False

    def __init__(self, labels: LabelSet, rng: np.random.Generator) -> None:
        self.graph, self.rng = labels.law.graph, rng

    @abstractmethod
    def marginals(self, row: Row, n_sweeps: int) -> np.ndarray:
        """Of shape (K, n). Sweeps average the conditional probabilities `n_sweeps` times."""

    @abstractmethod
    def draw(self, row: Row) -> np.ndarray: ...

    def cavity(self, row: Row, n_sweeps: int) -> tuple[np.ndarray, np.ndarray]:
        """What the rest of the graph says about each label, in logs; and the marginals.

        The cavity is the marginal divided by the node's own factor, which fails where that is 0.
        So each factor is raised to a floor that is too low for any neighbourhood to notice.
        """
        load = row.strengths @ [coupling.max_row_sum for coupling in self.graph.couplings]
        potentials = row.potentials - row.potentials.max(axis=0)
        np.maximum(potentials, -40 - load, out=potentials)
        floored = row._replace(prior=np.zeros((len(potentials), 1)), likelihood=potentials)
        marginals = self.marginals(floored, n_sweeps)
        potentials = floored.by_node(self.graph.n_nodes).likelihood
        with np.errstate(divide="ignore"):
            cavity = np.log(marginals) - potentials
            lost = load > 60 and ((marginals < 1e-250) & (potentials < -100)).any(axis=0)
            for node in np.flatnonzero(lost):  # even the floor underflowed: leave the factor out
                without = floored.by_node(self.graph.n_nodes)._replace(likelihood=potentials.copy())
                without.likelihood[:, node] = 0
                cavity[:, node] = np.log(self.marginals(without, n_sweeps)[:, node])
        return cavity, marginals


class Solved(LabelSource):
    is_exact = True

    def __init__(self, labels: LabelSet, rng: np.random.Generator, solver: Solver) -> None:
        super().__init__(labels, rng)
        self._solver = solver

    def marginals(self, row: Row, n_sweeps: int) -> np.ndarray:
        solution = self._solver.solve(row.strengths, row.by_node(self.graph.n_nodes).potentials)
        if not np.isfinite(solution.log_z):
            raise no_distribution()
        return solution.marginals

    def draw(self, row: Row) -> np.ndarray:
        assert isinstance(self._solver, ExactSolver)
        return self._solver.draw(
            row.strengths, row.by_node(self.graph.n_nodes).potentials, self.rng
        )[0]


class Swept(LabelSource):
    """One chain of labels, which starts from a search and then follows the draws."""

    def __init__(self, labels: LabelSet, rng: np.random.Generator) -> None:
        super().__init__(labels, rng)
        self._updater, self._states = LabelUpdater(self.graph), np.empty(0, np.int8)
        self._relaxation = 0

    def _start(self, target: Target) -> None:
        """Also measures how many sweeps the labels need to catch up with another law."""
        self._states = states = start_labels(self.graph, target, self.rng)
        self._updater.tune(states, target, self.rng)
        path = []
        for _ in range(int(np.clip(1e8 / self._updater.cost, 30, 300))):
            self._updater(states, target, self.rng)
            path.append((target.node_total(states), self.graph.sweeper.discords(states).sum()))
        # For an autoregression, the variance over the mean squared step is half its time constant.
        times = 2 * np.var(path, axis=0) / (np.mean(np.diff(path, axis=0) ** 2, axis=0) + 1e-12)
        self._relaxation = int(np.clip(3 * times.max(), 3, 40))

    def _follow(self, row: Row, share: float) -> Target:
        target = row.target(self.graph)
        if not target.is_proper:
            raise no_distribution()
        if not self._relaxation:
            self._start(target)
        for _ in range(math.ceil(share * self._relaxation)):
            self._updater(self._states, target, self.rng)
        return target

    def marginals(self, row: Row, n_sweeps: int) -> np.ndarray:
        target, total = self._follow(row, 0.5), np.zeros((self.graph.n_states, self.graph.n_nodes))
        for _ in range(n_sweeps):
            self._updater(self._states, target, self.rng)
            target.conditionals(self._states, total)
        total /= n_sweeps
        return total

    def draw(self, row: Row) -> np.ndarray:
        self._follow(row, 1.0)
        return self._states.copy()


def _solver(labels: LabelSet, for_draws: bool, for_every_draw: bool = False) -> Solver | None:
    law = labels.law
    if not labels.is_sampled and (not for_draws or isinstance(law.solver, ExactSolver)):
        return law.solver
    budget = costs.block_update_budget(law.graph)
    return law.graph.exact_within(
        budget if for_draws or for_every_draw else max(budget, 5 * _CHAIN_BUDGET / _FEWEST_SOLVES)
    )


def sources(
    labels: LabelSet,
    rng: np.random.Generator,
    for_draws: bool = False,
    for_every_draw: bool = False,
) -> list[LabelSource]:
    """A source for each batch row of one chain."""
    solver = _solver(labels, for_draws, for_every_draw)
    return [
        Solved(labels, rng, solver) if solver else Swept(labels, rng) for _ in range(labels.n_rows)
    ]


def effort(labels: LabelSet, n_draws: int) -> tuple[int, int]:
    """How many of a chain's draws its probabilities use, and how many sweeps average at each."""
    solver = _solver(labels, for_draws=False)
    if not labels.is_sampled:
        return n_draws, 1
    if isinstance(solver, ExactSolver):
        return int(max(_FEWEST_SOLVES, 2 * _CHAIN_BUDGET / solver.cost)), 1
    cost = labels.n_rows * costs.sweep_cost(labels.law.graph)
    sweeps = int(np.clip(2 * _CHAIN_BUDGET / cost, _FEWEST_SWEEPS, _MOST_SWEEPS))
    used = min(n_draws, sweeps // 8)
    return used, sweeps // 2 // used
