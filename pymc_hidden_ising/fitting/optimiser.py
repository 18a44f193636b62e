"""Fitting the parameters with the labels averaged out, by turns of climbing and sweeping."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from pymc_hidden_ising._base.optimiser import (
    Curvature,
    Objective,
    climb,
    measure,
    refreshed,
    stride,
)
from pymc_hidden_ising.distributions.graph_tools import Tensor
from pymc_hidden_ising.fitting import prior_fit
from pymc_hidden_ising.planning.label_kernel import LabelKernel
from pymc_hidden_ising.planning.label_search import entropy
from pymc_hidden_ising.planning.slow_regions import find_cover
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.structure.compiled import CompiledModel, CompiledSet
from pymc_hidden_ising.structure.state import State, ravel

FEW = 16  # parameters, past which one proposal for them all is seldom accepted
RIVAL = 9.0  # nats behind the best, from which a mode holds no mass even if its rough one errs
_CONVERGED = 2.0  # nats gained by a whole round of climbing
_MASS_TURNS = 6  # over which a mode's mass is averaged


class Fit(NamedTuple):
    """`score` leaves out the parameters' volume, and each simulated log Z."""

    state: State
    curvature: Curvature | None = None  # given the labels
    score: float = -np.inf


class Mode(NamedTuple):
    fit: Fit
    log_mass: float
    #: For a leap, the peak of `Optimiser.variables` and the root of their covariance.
    centre: Any = None
    root: Any = None


def objective_of(state: State, variables: Sequence[Tensor]) -> Objective:
    """Minus the density given the labels, in some of the differentiated variables."""
    model, point = state.model, state.shown()
    model.value_and_gradient.set_extra_values(point)
    every = model.differentiated
    whole, sizes = ravel(point, every).data, [point[v.name].size for v in every]
    chosen = np.repeat([variable in variables for variable in every], sizes)

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        whole[chosen] = values
        value, gradient = model.value_and_gradient([whole])
        return -float(value), -gradient[chosen].astype(float)

    return objective


class Optimiser:
    """For some sets of labels, and the parameters that they read. All else stays as it is."""

    def __init__(
        self, model: CompiledModel, sets: Sequence[CompiledSet], rng: np.random.Generator
    ) -> None:
        self.model, self.rng, self.rows = model, rng, [row for own in sets for row in own.rows]
        self.sets = [own.set for own in sets]
        # Fitting a hyperparameter too could run down the neck of its funnel.
        read = {v for own in sets for v in (*own.set.data_parents, *own.set.prior_parents)}
        self.fitted = [variable for variable in model.smooth if variable in read]
        self.variables = self.fitted + model.prior_variables
        self.kernels = {row: LabelKernel(model.owners[row].graph) for row in self.rows}

    def climb(self, fit: Fit, n_steps: int) -> Fit:
        """Toward the parameters' mode given the labels. The score is the gain."""
        if fit.curvature is None:
            return fit._replace(score=0.0)
        objective, start = objective_of(fit.state, self.fitted), fit.state.values(self.fitted)
        curvature, is_far = fit.curvature, n_steps > 2 and fit.curvature.precision.ndim == 1
        if is_far:  # the classes may have other sizes now
            curvature = refreshed(objective, start, curvature, self.rng)
        values, gain = climb(objective, start, curvature, n_steps)
        curvature = refreshed(objective, values, curvature, self.rng) if is_far else curvature
        moved = fit.state.with_values(self.fitted, values) if gain else fit.state
        return Fit(moved, curvature, gain) if moved.is_proper else fit._replace(score=0.0)

    def maximise(self, fit: Fit) -> Fit:
        """The mode given the labels, from afar and at any scale. The score is its density."""
        for _ in range(12 if self.fitted else 0):
            objective, start = objective_of(fit.state, self.fitted), fit.state.values(self.fitted)
            fit = self.climb(Fit(fit.state, measure(objective, start, fit.curvature, self.rng)), 30)
            if fit.score < _CONVERGED:
                values, gain = stride(objective, fit.state.values(self.fitted))
                if (
                    gain < _CONVERGED
                    or not (moved := fit.state.with_values(self.fitted, values)).is_proper
                ):
                    break
                fit = Fit(moved)
        return fit._replace(score=fit.state.log_joint())

    def swept(self, state: State, scale: float = 1.0) -> State:
        """`scale` weakens the couplings, for annealing."""

        def twice(row: int, labels: np.ndarray, target: Target) -> None:
            for law in [target if scale == 1 else target.scaled(scale)] * 2:
                self.kernels[row].sweep(labels, law, self.rng)

        return state.updated(self.rows, twice)

    def _scattered(self, fit: Fit) -> tuple[State, float]:
        """A typical point in place of the peak, if a class is empty, and the density that it lost.

        At the peak of its prior an empty class may sit on the data, where its mass seldom is.
        """
        if (peak := fit.state).class_sizes(self.rows).all() or fit.curvature is None:
            return peak, 0.0
        root, noise = fit.curvature.root, self.rng.normal(size=len(fit.curvature.root))
        step, top = root @ noise if root.ndim == 2 else root * noise, peak.density()
        for share in (1, 0.5, 0.25):
            state = peak.with_values(self.fitted, peak.values(self.fitted) + share * step)
            if state.is_proper and (lost := top - state.density()) < noise @ noise + 3:
                return state, lost
        return peak, 0.0

    def relax(self, fit: Fit, turns: int, first_scale: float = 1.0) -> Fit:
        """Stochastic EM. The score is roughly the density with the labels summed out."""
        scores, scales = [], np.minimum(np.linspace(first_scale, 2 - first_scale, turns), 1)
        first_steps = 25 if self.model.is_small else 6
        for turn, scale in enumerate(scales):
            state, lost = self._scattered(self.climb(fit, 2 if turn else first_steps))
            fit = fit._replace(state=(state := self.swept(state, scale)))
            if turn >= turns - max(2, turns // 4):
                spread = sum(entropy(state.targets[row], state.labels[row]) for row in self.rows)
                scores.append(state.log_joint() + spread + lost)
        return fit._replace(score=float(np.mean(scores)))

    def settle(self, fit: Fit, hold_labels: bool = False) -> Fit:
        """Fit the variables behind a simulated log Z. Scores do not compare across this."""
        if not self.model.prior_variables:
            return fit
        relabel = (lambda state: state) if hold_labels else self.swept
        return fit._replace(state=prior_fit.settle(fit.state, relabel, self.rng))

    def mode(self, fit: Fit) -> Mode:
        """The mass is the density with the labels summed out, times the parameters' volume.

        On a small model it allows for the simulated log Zs. On others it compares only between
        modes that share the variables behind those.
        """
        model, rng, peak = self.model, self.rng, self.maximise(fit)
        (state, lost), spreads, roots = self._scattered(peak), [], []
        fit, volume = peak._replace(state=state), peak.curvature.log_volume if peak.curvature else 0
        covers = {
            row: (model.is_small or kernel.is_exact)
            and find_cover(kernel.graph, [state.targets[row]])
            for row, kernel in self.kernels.items()
        }
        for _ in range(1 if all(covers.values()) else _MASS_TURNS):
            state = self.swept(state)
            spreads.append(state.log_joint())
            for row, cover in covers.items():
                own, target = state.labels[row], state.targets[row]
                spreads[-1] += cover.surprise(own, target, rng) if cover else entropy(target, own)
        mass = float(np.mean(spreads)) + lost + volume
        if not model.is_small:
            return Mode(fit, mass)
        if model.prior_variables:
            roots.append(prior_fit.covariance_root(fit.state, rng, 0))
            mass += np.linalg.slogdet(roots[-1])[1] - prior_fit.rough_log_z(fit.state, rng)
        if not 0 < sum(state.point[variable.name].size for variable in self.variables) <= FEW:
            return Mode(fit, mass)
        root = block_diag(*([fit.curvature.root] if fit.curvature else []), *roots)
        return Mode(fit, mass, peak.state.values(self.variables), root)
