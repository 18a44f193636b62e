"""Marginals and draws of labels under one law after another: from a solver, or from sweeps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.planning.blocks import Block
from pymc_hidden_ising.planning.label_kernel import LabelKernel
from pymc_hidden_ising.planning.label_search import start_labels
from pymc_hidden_ising.planning.slow_regions import find_cover, surroundings
from pymc_hidden_ising.samplers.equilibrium import independent_labels
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.solvers.interface import ExactSolver, Solver, no_distribution
from pymc_hidden_ising.structure.conditional import Row
from pymc_hidden_ising.structure.label_sets import LabelSet

_COVER_ALLOWANCE = 1e6  # nanoseconds in place of each sweep
_CLEAR_LEAD = 2.0  # nats, from which a region's other side holds too little to matter
_MOST_ERROR = 0.15  # the Monte Carlo sd of one chain's probability of a region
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

    def unmixed(self) -> np.ndarray:
        """The nodes whose labels have moved too little, so far, for their answers to be trusted."""
        return np.empty(0, int)

    def _for_cavity(self, row: Row, n_sweeps: int) -> np.ndarray:
        """Marginals that are right even where they are tiny."""
        return self.marginals(row, n_sweeps)

    def cavity(self, row: Row, n_sweeps: int) -> tuple[np.ndarray, np.ndarray]:
        """What the rest of the graph says about each label, in logs; and the marginals.

        The cavity is the marginal divided by the node's own factor, which fails where that is 0.
        So each factor is raised to a floor that is too low for any neighbourhood to notice.
        """
        load = row.strengths @ [coupling.max_row_sum for coupling in self.graph.couplings]
        potentials = row.potentials - row.potentials.max(axis=0)
        np.maximum(potentials, -40 - load, out=potentials)
        floored = row._replace(prior=np.zeros((len(potentials), 1)), likelihood=potentials)
        marginals = self._for_cavity(floored, n_sweeps)
        potentials = floored.by_node(self.graph.n_nodes).likelihood
        with np.errstate(divide="ignore"):
            cavity = np.log(marginals) - potentials
            lost = load > 60 and ((marginals < 1e-250) & (potentials < -100)).any(axis=0)
            for node in np.flatnonzero(lost):  # even the floor underflowed: leave the factor out
                without = floored.by_node(self.graph.n_nodes)._replace(likelihood=potentials.copy())
                without.likelihood[:, node] = 0
                cavity[:, node] = np.log(self._for_cavity(without, n_sweeps)[:, node])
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
        self._kernel, self._labels = LabelKernel(self.graph), np.empty(0, np.int8)
        self._relaxation = 0
        #: The last marginals of each exact block.
        self._held: dict[Block, np.ndarray] = {}
        #: After each law, whether each region that no exact block holds was on its rival's side.
        self._sides: list[list[bool]] = []

    def _start(self, target: Target) -> None:
        """Also measures how many sweeps the labels need to catch up with another law."""
        graph, rng = self.graph, self.rng
        if cover := find_cover(graph, [target]):
            self._labels = independent_labels(target, rng)
            self._kernel, self._relaxation = LabelKernel(graph, 8, cover, [cover]), 1
            for _ in range(3):
                cover(self._labels, target, rng)
                self._kernel.sweep(self._labels, target, rng)
        else:
            self._labels = labels = start_labels(graph, target, rng)
            self._kernel, path = self._kernel.tuned(labels, [target], rng), []
            for _ in range(int(np.clip(1e8 / self._kernel.cost, 30, 300))):
                self._kernel.sweep(labels, target, rng)
                path.append((target.node_total(labels), graph.sweeper.discords(labels).sum()))
            # For an autoregression, the variance over the mean squared step is half its time.
            times = 2 * np.var(path, axis=0) / (np.mean(np.diff(path, axis=0) ** 2, axis=0) + 1e-12)
            self._relaxation = int(np.clip(3 * times.max(), 3, 40))
        self._exact = [block for block in self._kernel.blocks if isinstance(block, Block)]
        held = np.concatenate([[], *(block.nodes for block in self._exact)])
        self._watched = [r for r in self._kernel.regions if not np.isin(r.nodes, held).all()]

    def _allowance(self, n_sweeps: float) -> float:
        return n_sweeps * (
            _COVER_ALLOWANCE if self._kernel.cover else costs.sweep_cost(self.graph) / 2
        )

    def _follow(self, row: Row, share: float, allowance: Callable[[], float]) -> Target:
        target = row.target(self.graph)
        if not target.is_proper:
            raise no_distribution()
        if not self._relaxation:
            self._start(target)
        self._kernel.move_blocks(self._labels, target, self.rng, allowance())
        for _ in range(math.ceil(share * self._relaxation)):
            self._kernel.sweep(self._labels, target, self.rng)
        own = [(self._labels[region.nodes], region) for region in self._watched]
        self._sides.append([(z == r.rival).sum() > (z == r.present).sum() for z, r in own])
        return target

    def marginals(self, row: Row, n_sweeps: int, fresh: bool = False) -> np.ndarray:
        """A costly block keeps its last marginals for a few laws, unless they must be `fresh`."""
        target = self._follow(
            row, 0.5, lambda: self._allowance(n_sweeps / 4 if self._kernel.cover else n_sweeps)
        )
        total, n_sweeps = (
            np.zeros((self.graph.n_states, self.graph.n_nodes)),
            1 if self._kernel.cover else n_sweeps,
        )
        for _ in range(n_sweeps):
            self._kernel.sweep(self._labels, target, self.rng)
            target.conditionals(self._labels, total)
        total /= n_sweeps
        for block in self._exact:
            period = block.cost * len(self._exact) // self._allowance(4) + 1
            if fresh or (len(self._sides) - 1) % period == 0:
                self._held[block] = block.marginals(self._labels, target, self.rng)
            total[:, block.nodes] = self._held[block]
        return total

    def _for_cavity(self, row: Row, n_sweeps: int) -> np.ndarray:
        found, target = self.marginals(row, n_sweeps, fresh=True), row.target(self.graph)
        if len(self._sides) == 1:
            is_whole = self._kernel.cover and self._kernel.cover.is_whole
            self._balls = None if is_whole else surroundings(self.graph, target)
        if self._balls:
            block, centres = self._balls
            found[:, block.nodes[centres]] = block.marginals(self._labels, target, self.rng)[
                :, centres
            ]
        return found

    def draw(self, row: Row) -> np.ndarray:
        self._follow(row, 1.0, lambda: self._allowance(4))
        return self._labels.copy()

    def unmixed(self) -> np.ndarray:
        """A region that never changed sides must clearly belong there. One that did must have
        changed often enough to fix its share, whose variance is 4p²(1 - p)² over the changes."""
        found = [np.empty(0, int)]
        for region, sides in (
            zip(self._watched, np.transpose(self._sides), strict=False) if self._sides else ()
        ):
            share, changes = sides.mean(), np.count_nonzero(np.diff(sides))
            lead = region.log_odds if share > 0.5 else -region.log_odds
            is_stuck = changes < 2 and lead < _CLEAR_LEAD
            if is_stuck or 2 * share * (1 - share) > _MOST_ERROR * math.sqrt(changes):
                found.append(region.nodes)
        return np.unique(np.concatenate(found))


def _solver(labels: LabelSet, for_draws: bool, for_every_draw: bool = False) -> Solver | None:
    law = labels.law
    if not labels.is_sampled and (not for_draws or isinstance(law.solver, ExactSolver)):
        return law.solver
    budget = costs.block_update_budget(law.graph)
    return law.graph.exact_within(
        budget
        if for_draws or for_every_draw
        else max(budget, 2.5 * costs.ANSWER_BUDGET / _FEWEST_SOLVES)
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
        return int(max(_FEWEST_SOLVES, costs.ANSWER_BUDGET / solver.cost)), 1
    cost = labels.n_rows * costs.sweep_cost(labels.law.graph)
    sweeps = int(np.clip(costs.ANSWER_BUDGET / cost, _FEWEST_SWEEPS, _MOST_SWEEPS))
    used = min(n_draws, sweeps // 8)
    return used, sweeps // 2 // used
