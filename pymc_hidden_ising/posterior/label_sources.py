"""Marginals and draws of labels under one law after another: from a solver, or from sweeps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.planning.blocks import Block
from pymc_hidden_ising.planning.label_kernel import LabelKernel
from pymc_hidden_ising.planning.label_search import start_labels
from pymc_hidden_ising.planning.slow_regions import find_cover, surroundings
from pymc_hidden_ising.samplers.cavities import blend
from pymc_hidden_ising.samplers.equilibrium import independent_labels
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.solvers.interface import ExactSolver, Solver, no_distribution
from pymc_hidden_ising.structure.conditional import Row
from pymc_hidden_ising.structure.label_sets import LabelSet

_COVER_ALLOWANCE = 1.5e6  # nanoseconds at each law, since a cover takes the place of sweeps
_FEWEST_BLOCK_SOLVES = 60  # for one chain
_ENOUGH_SWEEPS = 8  # behind a cavity, for its inverse densities to have light tails
_FEW_NODES = 2000  # below which one draw's law differs too much from the next to share sweeps
_WINDOW = 64  # sweeps in a running mean
_JUMP, _JUMPED = 3.0, 8  # nats that a label loses, and the nodes at which that ends the mean
_FEWEST_CAVITIES, _MOST_SHARING = 100, 5  # for one chain; and the laws that share one
_MOST_LOAD = 100.0  # up to which a cavity stays within the range of doubles
_MOST_ERROR, _FEWEST_SIGHTINGS = 0.15, 40  # for one chain's probability of a region
_FEWEST_SOLVES, _FEWEST_SWEEPS, _MOST_SWEEPS = 100, 300, 6000  # for one chain


def _floored(row: Row, load: float) -> Row:
    potentials = row.potentials - row.potentials.max(axis=0)
    np.maximum(potentials, -40 - load, out=potentials)
    return row._replace(prior=np.zeros((len(potentials), 1)), likelihood=potentials)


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

    def expect(self, rows: Sequence[Row], count: int) -> None:  # noqa: B027
        """Prepare for `count` laws, of which these are the first and a few that span the rest."""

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
        marginals = self._for_cavity(floored := _floored(row, load), n_sweeps)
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
        self._labels, self._running = np.empty(0, np.int8), np.empty(0)
        #: The laws since the running mean began, and how many share each update of it.
        self._age, self._stride = 0, 1
        self._alarms = np.empty(0)
        #: The last marginals of each exact block.
        self._held: dict[Block, np.ndarray] = {}
        #: After each law, whether each region that no exact block holds was on its rival's side.
        self._sides: list[list[bool]] = []

    def _target(self, row: Row) -> Target:
        if not (target := row.target(self.graph)).is_proper:
            raise no_distribution()
        return target

    def expect(self, rows: Sequence[Row], count: int) -> None:
        graph, rng, targets = self.graph, self.rng, list(map(self._target, rows))
        if cover := find_cover(graph, targets):
            self._labels = independent_labels(targets[0], rng)
            self._kernel, self._relaxation = LabelKernel(graph, 1, cover, [cover]), 1
            for move in (cover, self._kernel.sweep) * 3:
                move(self._labels, targets[0], rng)
        else:
            self._labels = start_labels(graph, targets[0], rng)
            self._kernel = LabelKernel(graph).tuned(self._labels, targets, rng)
            self._relaxation = self._relaxation_time(targets[0])
        #: For blocks, at each law.
        self._allowance = (
            _COVER_ALLOWANCE if cover else max(2 * costs.sweep_cost(graph), costs.STEP_OVERHEAD)
        )
        self._exact = [block for block in self._kernel.blocks if isinstance(block, Block)]
        self._longest_hold = max(1, count // _FEWEST_BLOCK_SOLVES)
        self._stride = int(np.clip(count // _FEWEST_CAVITIES, 1, _MOST_SHARING))
        solved = np.concatenate([[], *(block.nodes for block in self._exact)])
        self._watched = [r for r in self._kernel.regions if not np.isin(r.nodes, solved).all()]

    def _relaxation_time(self, target: Target) -> int:
        """How many sweeps the labels need to catch up with another law."""
        labels, path = self._labels, []
        for _ in range(int(np.clip(costs.ANNEALING_BUDGET / self._kernel.cost, 30, 300))):
            self._kernel.sweep(labels, target, self.rng)
            path.append((target.node_total(labels), target.sweeper.discords(labels).sum()))
        # For an autoregression, the variance over the mean squared step is half its time constant.
        times = 2 * np.var(path, axis=0) / (np.mean(np.diff(path, axis=0) ** 2, axis=0) + 1e-12)
        return int(np.clip(3 * times.max(), 3, 40))

    def _follow(self, row: Row, share: float, most_sweeps: int = _MOST_SWEEPS) -> Target:
        target = self._target(row)
        if not len(self._labels):
            self.expect([row], 1)
        self._kernel.move_blocks(self._labels, target, self.rng, 2 * share * self._allowance)
        for _ in range(min(math.ceil(share * self._relaxation), most_sweeps)):
            self._kernel.sweep(self._labels, target, self.rng)
        self._note_sides(target)
        return target

    def _note_sides(self, target: Target) -> None:
        found = [(self._labels[region.nodes], region) for region in self._watched]
        self._sides.append([(z == r.rival).sum() > (z == r.present).sum() for z, r in found])
        self._last = target

    def _averaged(self, target: Target, n_sweeps: int) -> np.ndarray:
        total = np.zeros((self.graph.n_states, self.graph.n_nodes))
        for _ in range(n_sweeps):
            self._kernel.sweep(self._labels, target, self.rng)
            target.conditionals(self._labels, total)
        total /= n_sweeps
        return total

    def marginals(self, row: Row, n_sweeps: int) -> np.ndarray:
        """A costly block keeps its last marginals for a few laws."""
        target = self._follow(row, 0.5)
        total = self._averaged(target, 1 if self._kernel.cover else n_sweeps)
        for block in self._exact:
            hold = min(
                block.cost * len(self._exact) // (2 * self._allowance) + 1, self._longest_hold
            )
            if (len(self._sides) - 1) % hold == 0:
                self._held[block] = block.marginals(self._labels, target, self.rng)
            total[:, block.nodes] = self._held[block]
        return total

    def _for_cavity(self, row: Row, n_sweeps: int) -> np.ndarray:
        """A block that is too costly to solve at every law only moves the labels."""
        target = self._follow(row, 0.5, most_sweeps=n_sweeps // 2)
        affordable = sum(block.cost for block in self._exact) <= 2 * self._allowance
        cover = self._kernel.cover if affordable else None
        found = self._averaged(target, 1 if cover else n_sweeps)
        for block in self._exact * affordable:
            found[:, block.nodes] = block.marginals(self._labels, target, self.rng)
        if len(self._sides) == 1:
            self._balls = None if cover and cover.is_whole else surroundings(self.graph, target)
        if self._balls:
            block, centres = self._balls
            in_balls = block.marginals(self._labels, target, self.rng)
            found[:, block.nodes[centres]] = in_balls[:, centres]
        return found

    def cavity(self, row: Row, n_sweeps: int) -> tuple[np.ndarray, np.ndarray]:
        """On a large graph, a few sweeps at every few laws join a running mean over the last ones.

        That ignores how the neighbours follow the parameters, which costs the elpd a nat or two. A
        law that contradicts the labels, as another mode or numbering does, starts a new mean.
        """
        load = row.strengths @ self.graph.sweeper.row_sums
        if self.graph.n_nodes < _FEW_NODES or load > _MOST_LOAD:
            return super().cavity(row, max(n_sweeps, _ENOUGH_SWEEPS))
        floored = _floored(row, load)
        if self._age and np.count_nonzero(self._support(floored) < self._alarms) >= _JUMPED:
            self._age = 0
        if not self._age:
            self._running, n_sweeps = (
                np.zeros((self.graph.n_states, self.graph.n_nodes)),
                _WINDOW // 2,
            )
        if self._age % self._stride == 0:
            marginals = self._for_cavity(floored, n_sweeps)
            share = 2 * n_sweeps / (_WINDOW + n_sweeps) if self._age else 1.0
            logs = blend(self._running, share, marginals, floored.likelihood, floored.columns)
            self._cavity, self._alarms = (logs, marginals), self._support(floored) - _JUMP
        self._age += 1
        return self._cavity

    def _support(self, floored: Row) -> np.ndarray:
        """The potential of each node's present label, less that of its best state."""
        potentials = floored.by_node(self.graph.n_nodes).likelihood
        return np.take_along_axis(potentials, self._labels[None], 0)[0]

    def draw(self, row: Row) -> np.ndarray:
        self._follow(row, 1.0)
        return self._labels.copy()

    def unmixed(self) -> np.ndarray:
        """A region that never changed sides must clearly belong there. One that did must have
        changed often enough to fix its share, whose variance is 4p²(1 - p)² over the changes."""
        while self._watched and 0 < len(self._sides) < _FEWEST_SIGHTINGS:
            for _ in range(self._relaxation):  # a few laws say little, so see what sweeps can do
                self._kernel.sweep(self._labels, self._last, self.rng)
            self._note_sides(self._last)
        found = [np.empty(0, int)]
        for number, sides in enumerate(np.transpose(self._sides)):
            region, share, changes = self._watched[number], sides.mean(), np.diff(sides).sum()
            is_stuck = changes < 2 and abs(expit(region.log_odds).mean() - share) > _MOST_ERROR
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
    sweeps = int(np.clip(costs.ANSWER_BUDGET / 2 / cost, _FEWEST_SWEEPS, _MOST_SWEEPS))
    used = min(n_draws, sweeps // 8)
    return used, sweeps // 2 // used
