"""The mode and the curvature of the posterior with the labels summed out, by Newton's method.

Its gradient is the mean of the gradient given the labels. Its curvature is the mean curvature given
them, less that gradient's covariance (Louis, 1982). A simulated log Z adds the same two moments
under the prior. Where a solver sums the labels out, nothing is simulated.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_hidden_ising._base import differences
from pymc_hidden_ising._base.optimiser import Curvature, Objective, climb, measure
from pymc_hidden_ising._base.progress import progress
from pymc_hidden_ising.fitting import prior_fit
from pymc_hidden_ising.fitting.optimiser import Fit, Optimiser, objective_of
from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.planning.prepared import not_assured
from pymc_hidden_ising.samplers.equilibrium import meeting_time, opposite_starts
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.structure.state import State

_MAX_STEPS, _MAX_ROUNDS, _N_BATCHES = 60, 10, 20  # a round takes the whole budget
_FIRST_COUNT, _FEWEST = 60, 240  # labellings at one point
_GOAL = 0.08  # the Monte Carlo error of a mean in sds, and of an sd relative to itself
_BUDGET = 1.5e9  # nanoseconds at one point
_REACH, _LEAST_KNOWN = 3.0, 0.01  # sds in a step; the share of the information that the data keep
_MOST_SADDLES = 5  # points at which even the density given the labels does not curve down
_STEP = 0.3  # sds, for differences


class Peak(NamedTuple):
    state: State
    centre: np.ndarray
    root: np.ndarray  # of the covariance
    error: float = 0.0  # as `_GOAL`; infinite if no peak was found


def _gradient(objective: Objective) -> Callable[[np.ndarray], np.ndarray]:
    return lambda values: objective(values)[1]


def exact_peak(state: State, objective: Objective, rng: np.random.Generator) -> Peak:
    """`objective` is minus the marginal density of the model's `differentiated` variables."""
    variables, curvature = state.model.differentiated, None
    point = state.values(variables)
    for _ in range(_MAX_STEPS // 3):
        curvature = measure(objective, point, curvature, rng)
        point, gain = climb(objective, point, curvature, 50)
        if gain < 0.05:
            break
    assert curvature is not None
    for _ in range(_MAX_STEPS // 6):
        steps = _STEP / 10 * curvature.diagonal**-0.5
        hessian = differences.hessian(_gradient(objective), point, steps)
        if not (np.isfinite(hessian).all() and (curvature := Curvature(hessian)).is_positive):
            break
        value, gradient = objective(point)
        slope = curvature.root.T @ gradient
        moves = (point - curvature.root @ slope / 2**i for i in range(20))
        point = next((moved for moved in moves if objective(moved)[0] <= value), point)
        if abs(slope).max() < 0.02:
            return Peak(state.with_values(variables, point), point, curvature.root)
    return Peak(state.with_values(variables, point), point, curvature.root, np.inf)


def _error_of_mean(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(_N_BATCHES, -1, rows.shape[1]).mean(axis=1).std(axis=0) / _N_BATCHES**0.5


class _Moments(NamedTuple):
    state: State
    gradient: np.ndarray
    complete: Curvature  # as if the labels were known
    scores: np.ndarray  # over (labelling, parameter), given the data
    prior_scores: np.ndarray


class SimulatedPeak:
    """The optimiser's stochastic EM, carried on until its noise is small."""

    def __init__(self, state: State, rng: np.random.Generator) -> None:
        self.model, self.rng, self.variables = state.model, rng, state.model.differentiated
        self._optimiser = Optimiser(
            self.model, [own for own in self.model.sets if own.is_swept], rng
        )
        self._optimiser.fitted = self.model.smooth  # hyperparameters too
        self._kernels = {
            row: kernel.tuned(state.labels[row], [state.targets[row]], rng, self.model.is_small)
            for row, kernel in self._optimiser.kernels.items()
        }

    def _relabelled(self, state: State) -> State:
        def update(row: int, labels: np.ndarray, target: Target) -> None:
            self._kernels[row].move_blocks(labels, target, self.rng, costs.STEP_OVERHEAD)
            for _ in range(2):
                self._kernels[row].sweep(labels, target, self.rng)

        return state.updated(self._kernels, update)

    def _assure(self, state: State) -> int:
        """The sweeps in which each simulated prior forgets its start."""
        times = [0]
        for row in self.model.simulated:
            prior, labels = state.prior(row), self.model.owners[row].set
            if not (time := meeting_time(prior, opposite_starts(prior, self.rng), self.rng)):
                betas = prior.strengths / labels.law.convention.strength_per_beta
                raise not_assured(
                    f"The mode of the prior's parameters of {labels.name!r}", prior, betas, betas
                )
            times.append(time)
        return max(times)

    def _moments(self, state: State, count: int, sds: np.ndarray, advance: Callable) -> _Moments:
        model, point, size = self.model, state.values(self.variables), len(sds)
        scores, hessians = np.empty((count, size)), []
        own = slice(len(state.values(model.smooth)) if model.smooth else 0, None)
        jacobian = prior_fit.jacobian(state) if model.prior_variables else None
        total: np.ndarray | float = 0.0
        for _ in range(count // 10):
            state = self._relabelled(state)
        for index in range(count):
            objective = objective_of(state := self._relabelled(state), self.variables)
            scores[index] = -objective(point)[1]
            advance()
            if index % (2 * size) == 0:
                hessians.append(differences.hessian(_gradient(objective), point, _STEP * sds))
            if jacobian is not None:
                statistics = prior_fit.statistics(
                    state, [state.labels[row] for row in model.simulated]
                )
                scores[index, own] += jacobian @ statistics
                total += statistics / count
        precision, of_prior = np.mean(hessians, axis=0), np.zeros((_N_BATCHES, size))
        if jacobian is not None:
            wait = self._assure(state)
            of_prior = np.zeros((count * min(1 + wait // 15, 4), size))
            for index, statistics in enumerate(
                prior_fit.simulations(state, len(of_prior), self.rng, wait)
            ):
                of_prior[index, own] = jacobian @ statistics
                total -= statistics / len(of_prior)
            precision[own, own] += np.cov(of_prior[:, own].T) - prior_fit.bend(
                state, np.asarray(total)
            )
        gradient = scores.mean(axis=0) - of_prior.mean(axis=0)
        return _Moments(state, gradient, Curvature(precision), scores, of_prior)

    @staticmethod
    def _marginal(found: _Moments) -> tuple[np.ndarray, float]:
        """The root of the covariance, and the Monte Carlo error."""
        root = found.complete.root
        scores = (found.scores - found.scores.mean(axis=0)) @ root
        missing, axes = np.linalg.eigh(scores.T @ scores / len(scores))
        marginal = root @ axes / np.sqrt(np.maximum(1 - missing, _LEAST_KNOWN))
        # Each variable's score, in units in which its mean moves that variable by so many sds.
        directions = marginal @ marginal.T / np.linalg.norm(marginal, axis=1)
        parts = [
            (rows - rows.mean(axis=0)) @ directions for rows in (found.scores, found.prior_scores)
        ]
        of_means, of_sds = (
            np.hypot(*(_error_of_mean(part**p) / p for part in parts)) for p in (1, 2)
        )
        error = float(np.quantile(np.maximum(of_means, of_sds), 0.95))
        return marginal, error if missing[-1] < 1 - _LEAST_KNOWN else max(error, 1.0)

    def _moved(self, state: State, step: np.ndarray) -> State:
        point = state.values(self.variables)
        moves = (state.with_values(self.variables, point + 0.6**i * step) for i in range(60))
        return next((moved for moved in moves if prior_fit.is_modest(state, moved)), state)

    @np.errstate(all="ignore")
    def __call__(self, state: State) -> Peak:
        state = self._optimiser.maximise(Fit(state)).state
        objective, point = objective_of(state, self.variables), state.values(self.variables)
        sds, count = measure(objective, point, None, self.rng).diagonal ** -0.5, _FIRST_COUNT
        cost = costs.STEP_OVERHEAD / 4 + 2 * self.model.sweep_cost + 2 * self.model.gradient_cost
        most = max(_BUDGET / cost, _FEWEST, len(point))
        root, error, last, damping, n_saddles = np.diag(sds), np.inf, 0 * sds, 1.0, 0
        with progress("Averaging over the labels", left := _MAX_ROUNDS * most) as advance:
            while left > 0 and n_saddles < _MOST_SADDLES:
                found, left = self._moments(state, count, sds, advance), left - count
                n_saddles += count >= _FEWEST and not found.complete.is_positive
                if not np.isfinite(found.complete.precision.sum() + found.gradient.sum()):
                    break
                (root, error), sds = self._marginal(found), found.complete.diagonal**-0.5
                if (
                    error > 0.5 and count < most
                ):  # too noisy for Newton, so take EM's step, lengthened
                    root = 1.5 * found.complete.root
                slope = root.T @ found.gradient
                damping = damping / 2 if found.gradient @ last < -1 else min(1.3 * damping, 1.0)
                length = float(abs(root @ slope / np.linalg.norm(root, axis=1)).max())
                last = root @ slope * min(damping, _REACH / length if error > 0.5 else 1)
                state = self._moved(found.state, last)
                is_enough = count >= most or (error < _GOAL and count >= _FEWEST)
                if length < 0.3 + 3 * error and is_enough and found.complete.is_positive:
                    return Peak(state, state.values(self.variables), root, error)
                if length < 1.5 + 4 * error:
                    wanted = count * np.clip((error / _GOAL) ** 2, 1.5, 4)
                    count = int(-(-min(wanted, most) // _N_BATCHES) * _N_BATCHES)
        return Peak(state, state.values(self.variables), root, np.inf)
