"""New values for some parameters, with the labels carried along.

The labels are summed out and redrawn where a block covers the uncertain ones, and annealed
elsewhere. So a leap is not held back by them, and can go from one mode to another.
"""

import math

import numpy as np
from scipy.special import softmax

from pymc_hidden_ising.distributions.pymc_internals import ordered_variables
from pymc_hidden_ising.fitting import prior_fit
from pymc_hidden_ising.fitting.optimiser import FEW
from pymc_hidden_ising.fitting.symmetry import Share, symmetries
from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.planning.blocks import Block
from pymc_hidden_ising.samplers.annealing import anneal
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.steps.assurance import Unassured
from pymc_hidden_ising.steps.moves import Generator, Info, Move, Tuning
from pymc_hidden_ising.steps.normalisers import HOPELESS, Exchange, Normaliser
from pymc_hidden_ising.steps.proposals import Proposal
from pymc_hidden_ising.structure.numbering import best_order
from pymc_hidden_ising.structure.state import State

_WIDENED = 1.3  # since a mode's curvature is that given the labels
_NOISE = 0.5  # the variance of the log-ratio that the number of levels aims at
_MAX_LEVELS, _MAX_ROUNDS = 400, 4
_FIRST_RATE, _MAX_RATE = 0.25, 4  # leaps in an iteration
_ALLOWANCE = 3e6  # nanoseconds in an iteration, for a small model that mixes slowly
_SLOW, _STUCK = 0.45, 0.7  # correlations from one draw to the next, which call for more leaps
_REFIT_EVERY = 50  # iterations
_COMPARED_NODES, _TIE = 500, 0.5  # and the log-distance that keeping its number is worth to a state


class Leap(Move):
    """Under exchange, one proposal is for the prior's variables. A small model gets another for
    all that a group of labels reads, if those can be summed out or there are several modes."""

    def __init__(self, normaliser: Normaliser) -> None:
        self._normaliser, self._is_exchange = normaliser, isinstance(normaliser, Exchange)

    def start(self, state: State, modes: list, tuning: Tuning, rng: Generator) -> None:
        model = state.model

        if self._is_exchange:
            rows = [row for row in model.simulated if row in model.swept and model.is_local]
            budget = costs.ANNEALING_BUDGET * (1 if model.is_small else 10)
            roots = prior_fit.covariance_root(state, rng, budget)[None]
            centres = state.values(model.prior_variables)[None]
            names = [variable.name for variable in model.prior_variables]
            tuning.proposals.append(Proposal(names, rows, centres, roots, np.ones(1), 1.0))
        for optimiser, own in modes if model.is_local else ():
            is_covered = all(tuning.kernels[row].cover for row in optimiser.rows)
            is_new = optimiser.fitted or not self._is_exchange
            if own[0].root is not None and (own[1:] or is_new):
                _, masses, peaks, spreads = zip(*own, strict=True)
                shapes = np.array(peaks), _WIDENED * np.array(spreads), softmax(masses)
                names = [variable.name for variable in optimiser.variables]
                rate = _FIRST_RATE * (is_covered or len(own) > 1)
                runs = _ordered_runs(state, optimiser.variables)
                tuning.proposals.append(Proposal(names, optimiser.rows, *shapes, rate, runs=runs))
                if len(matrices := symmetries(optimiser, own[0])) > 1:
                    tuning.shares.append(Share.around(optimiser.variables, matrices, own))

    def _n_levels(self, old: State, new: State, proposal: Proposal) -> int:
        """In proportion to the squared distance between the priors, as at beta 0."""
        model, distance = old.model, 0.0
        for row in model.simulated * self._is_exchange:
            a, b, graph = old.rows[row], new.rows[row], model.owners[row].graph
            distance += (b.strengths - a.strengths) ** 2 @ graph.total_weights / 4
            distance += graph.n_nodes * np.nan_to_num(b.prior - a.prior).var(axis=0).mean()
        return int(np.clip(proposal.levels * distance, 2, _most_levels(old)))

    @np.errstate(all="ignore")
    def _attempt(
        self,
        old: State,
        new: State,
        hastings: float,
        proposal: Proposal,
        tuning: Tuning,
        rng: Generator,
    ) -> tuple[float, State, float, float]:
        """The estimated log-ratio, the state that it leads to, log Z there, and the cost."""
        if not (np.isfinite(hastings) and tuning.allows(old, new)):
            return -np.inf, old, np.nan, 0.0
        model, levels, changes = old.model, self._n_levels(old, new, proposal), {}
        log_ratio, level_cost = hastings - old.log_joint(), model.sweep_cost + costs.CALL_OVERHEAD
        cost = costs.STEP_OVERHEAD + (levels + 20) * level_cost * self._is_exchange
        moves_components = len(proposal.names) > len(model.prior_variables) or not self._is_exchange
        most = _most_levels(old) if moves_components else levels
        # Short runs cross some barriers as well as long ones do, so all lengths get equal effort.
        count = round(1 / rng.uniform(1 / most, 1 / 4)) if moves_components else levels
        for row in proposal.rows:
            labels = changes[row] = old.labels[row].copy()
            kernel, start, end = tuning.kernels[row], old.targets[row], new.targets[row]
            cover = kernel.cover if kernel.cover and kernel.cover.cost < most * level_cost else None
            order = np.arange(kernel.graph.n_states)
            if moves_components and not (cover and cover.is_whole):
                order, end = _nearest_numbering(start, end)
                cover = cover if cover and _holds_the_change(cover, start, end) else None
            if cover:
                log_ratio += cover.carry(labels, start, end, rng)
                cost += 1.5 * cover.cost
            else:
                is_reversed = rng.random() < 0.5
                log_ratio -= anneal(labels, start, end, count, kernel.interval, is_reversed, rng)
                cost += count * level_cost / len(proposal.rows)
            labels[:] = order[labels]
        new = new.labelled(changes) if changes else new
        if not (log_ratio := log_ratio + new.log_joint()) > -np.inf:
            return -np.inf, old, np.nan, cost
        log_ratio, log_z = self._normaliser.corrected(log_ratio, old, new, tuning, rng, levels)
        return np.nan_to_num(log_ratio, nan=-np.inf), new, log_z, cost

    def _propose(
        self, state: State, proposal: Proposal, rng: Generator
    ) -> tuple[State, float, bool]:
        variables = _variables(state, proposal)
        values, hastings, is_within = proposal(state.values(variables), rng)
        return state.with_values(variables, values), hastings, is_within

    def __call__(self, state: State, tuning: Tuning, rng: Generator) -> tuple[State, Info]:
        info: Info = {"leaps": []}
        for proposal in tuning.proposals:
            for _ in range(int(proposal.rate + rng.random())):
                new, hastings, is_within = self._propose(state, proposal, rng)
                try:
                    log_ratio, new, log_z, cost = self._attempt(
                        state, new, hastings, proposal, tuning, rng
                    )
                except Unassured as failure:
                    log_ratio, cost, info["failure"] = -np.inf, proposal.cost, failure
                chance = math.exp(min(log_ratio, 0))
                info["leaps"].append((proposal, chance, is_within, cost))
                info.setdefault("exchange_accept", chance)
                if rng.random() < chance:
                    state, info["log_z"] = new, log_z
        return state, info

    def _tune_levels(
        self, state: State, proposal: Proposal, tuning: Tuning, rng: Generator
    ) -> None:
        """Two estimates of one ratio show its noise, which falls as one over the levels."""
        new = self._propose(state, proposal, rng)[0]
        try:
            first = self._attempt(state, new, 0, proposal, tuning, rng)[0]
            second = self._attempt(state, new, 0, proposal, tuning, rng)[0]
        except Unassured:
            return
        if min(first, second) > HOPELESS:
            excess = (first - second) ** 2 / 2 / (_NOISE * proposal.reach**2)
            proposal.levels *= 1 + (min(excess, 6) - 1) / (4 + tuning.iteration / 14)

    def adapt(self, state: State, info: Info, tuning: Tuning, rng: Generator) -> None:
        if self._is_exchange and tuning.iteration % (6 if tuning.iteration < 400 else 24) == 0:
            self._tune_levels(state, tuning.proposals[0], tuning, rng)
        for proposal, chance, is_within, cost in info["leaps"]:
            proposal.cost += (cost - proposal.cost) * (0.05 if proposal.cost else 1)
            if is_within:
                proposal.adapt_reach(chance)
        for proposal in tuning.proposals:
            proposal.record(state.values(_variables(state, proposal)))
            if len(proposal.draws) % _REFIT_EVERY:
                continue
            correlation = proposal.refit()
            if state.model.is_small and (correlation > _SLOW or len(proposal.weights) > 1):
                is_stuck = correlation > _STUCK and len(proposal.draws) >= 4 * _REFIT_EVERY
                self._hasten(proposal, is_stuck, tuning)

    def _hasten(self, proposal: Proposal, is_stuck: bool, tuning: Tuning) -> None:
        """More leaps, with a finer proposal; or where they cost too much, more of every move."""
        if is_stuck and not 0 < proposal.cost < 4 * _ALLOWANCE:
            tuning.n_rounds = min(tuning.n_rounds + 1, _MAX_ROUNDS)
        elif is_stuck and proposal.centres.shape[1] <= FEW:
            proposal.split()
        if proposal.cost:
            least = float(self._is_exchange and proposal is tuning.proposals[0])
            allowance = _ALLOWANCE * (4 if is_stuck else 1) / tuning.n_rounds
            proposal.rate = max(least, min(2 * proposal.rate, allowance / proposal.cost, _MAX_RATE))


def _variables(state: State, proposal: Proposal) -> list:
    by_name = {value.name: value for value in state.model.model.value_vars}
    return [by_name[name] for name in proposal.names]


def _nearest_numbering(start: Target, end: Target) -> tuple[np.ndarray, Target]:
    """For each old state the new one that is most like it, and the new law in the old numbers.

    The edges treat all states alike, so labels can be renamed at no cost, and need cross no
    barrier. The leap back makes the inverse choice. The logarithm favours one exact match, as of a
    full class, over two rough ones.
    """
    step = start.potentials.shape[1] // _COMPARED_NODES + 1
    old, new = (np.maximum(law.potentials[:, ::step], -1e6) for law in (start, end))
    gaps = np.log(np.square(old[:, None] - new).mean(axis=2) + 1e-12)
    order = best_order(gaps - _TIE * np.eye(len(gaps)))
    return order, Target(end.sweeper, end.strengths, end.potentials[order], end.columns)


def _holds_the_change(cover: Block, start: Target, end: Target) -> bool:
    """Whether the two laws favour the same state at every node outside the block."""
    differs = start.per_node().argmax(axis=0) != end.per_node().argmax(axis=0)
    return differs.sum() == differs[cover.nodes].sum()


def _ordered_runs(state: State, variables: list) -> list[np.ndarray]:
    """The positions of each vector that a transform sorts."""
    model, runs, start = state.model.model, [], 0
    ordered = [model.rvs_to_values[rv] for rv in ordered_variables(model)]
    for variable in variables:
        value = state.point[variable.name]
        if variable in ordered:
            runs += list(np.arange(start, start + value.size).reshape(-1, value.shape[-1]))
        start += value.size
    return runs


def _most_levels(state: State) -> int:
    return int(np.clip(costs.ANNEALING_BUDGET / state.model.sweep_cost, 10, _MAX_LEVELS))
