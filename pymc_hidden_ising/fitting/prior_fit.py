"""The variables behind a simulated log Z: where their posterior lies, and how wide it is.

The gradient of their log-posterior is the labels' score less its mean under the prior. Its
curvature is the score's covariance under the prior, less that given the data (Louis, 1982).
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.special import logsumexp

from pymc_hidden_ising._base import differences
from pymc_hidden_ising._base.optimiser import Curvature
from pymc_hidden_ising.samplers.annealing import annealed_ratio
from pymc_hidden_ising.samplers.equilibrium import independent_labels
from pymc_hidden_ising.samplers.node_terms import NO_COLUMNS, tally
from pymc_hidden_ising.structure.state import State

Generator = np.random.Generator

_MAX_NEWTON_STEPS = 40
_FAR = 10.0  # sds of the score
_MOST_MISSING = 0.9  # the share of the information that hiding the labels is taken to cost at most
_LEVELS = 150  # for a log Z that is good to a nat or two on a small graph


def natural(state: State) -> np.ndarray:
    """The simulated priors' log-weight is this vector times `statistics`."""
    rows = (state.rows[row] for row in state.model.simulated)
    parts = [p for row in rows for p in (-row.strengths, np.nan_to_num(row.prior, neginf=0))]
    return np.concatenate(parts, axis=None)


def statistics(state: State, labels: Sequence[np.ndarray]) -> np.ndarray:
    """Of one labelling for each simulated row."""
    parts = []
    for row, own in zip(state.model.simulated, labels, strict=True):
        parts.append(state.model.owners[row].graph.sweeper.discords(own))
        parts.append(tally(own, NO_COLUMNS, *state.rows[row].prior.shape))
    return np.concatenate(parts, axis=None)


def simulations(
    state: State, count: int, rng: Generator, wait: int, given_data: bool = False
) -> Iterator[np.ndarray]:
    """`statistics` after each of some sweeps from the state's labels, after `wait` others."""
    model = state.model
    labels = [state.labels[row].copy() for row in model.simulated]
    laws = [state.targets[row] if given_data else state.prior(row) for row in model.simulated]
    for number in range(wait + count):
        for row, own, law in zip(model.simulated, labels, laws, strict=True):
            if not given_data or (model.owners[row].is_swept and model.is_local):
                law.sweep(own, rng)
        if number >= wait:
            yield statistics(state, labels)


def simulated(state: State, count: int, rng: Generator, given_data: bool = False) -> np.ndarray:
    return np.array([*simulations(state, count, rng, count // 2, given_data)])


def rough_log_z(state: State, rng: Generator) -> float:
    """Of the simulated priors, by annealing from independent labels and back.

    Each way falls short by about as much, which would favour the larger of two betas.
    """
    total = 0.0
    for prior in map(state.prior, state.model.simulated):
        loose, labels = prior.scaled(0.0), independent_labels(prior, rng)
        there = annealed_ratio(labels, loose, prior, _LEVELS, 1, False, rng)
        back = annealed_ratio(labels, prior, loose, _LEVELS, 1, True, rng)
        total += logsumexp(loose.per_node(), axis=0).sum() + (there - back) / 2
    return total


def _steps(state: State) -> np.ndarray:
    variables = state.model.prior_variables
    return np.finfo(variables[0].dtype).eps ** 0.25 * np.maximum(abs(state.values(variables)), 1)


def _moved(state: State, step: np.ndarray) -> State:
    variables = state.model.prior_variables
    return state.with_values(variables, state.values(variables) + step)


def _slopes(function: Callable, state: State) -> np.ndarray:
    """The derivative of a function of the state in each of the prior's variables."""
    steps = np.diag(_steps(state))
    found = [(function(_moved(state, h)) - function(_moved(state, -h))) / h.sum() for h in steps]
    return np.nan_to_num(np.array(found) / 2, posinf=0, neginf=0)


def jacobian(state: State) -> np.ndarray:
    """Of `natural`, with a row for each of the prior's variables."""
    return _slopes(natural, state)


def bend(state: State, weights: np.ndarray) -> np.ndarray:
    """The second derivatives of `natural`, summed with these weights."""
    steps = _steps(state)
    return differences.hessian(lambda h: jacobian(_moved(state, h)) @ weights, 0 * steps, steps)


def _precision(state: State, scores: np.ndarray, dense: bool = False) -> Curvature:
    """Given the labels. Unless `dense`, the density's other terms add only to the diagonal."""
    steps = _steps(state)
    if dense:
        rest = -differences.hessian(
            lambda h: _slopes(State.density, _moved(state, h)), 0 * steps, steps
        )
    else:
        sides = [_moved(state, h).density() + _moved(state, -h).density() for h in np.diag(steps)]
        rest = np.diag(abs(2 * state.density() - np.array(sides)) / steps**2)
    rest = np.nan_to_num(rest, posinf=0, neginf=0) + 1e-9 * np.eye(len(steps))
    return Curvature(np.atleast_2d(np.cov(scores.T)) + rest)


def is_modest(state: State, moved: State) -> bool:
    """Whether a step stays where the present simulation says something."""
    for row in state.model.simulated:
        graph, old, new = state.model.owners[row].graph, state.rows[row], moved.rows[row]
        per_node = 2 * graph.total_weights / graph.n_nodes
        load, change = old.strengths @ per_node, abs(new.strengths - old.strengths) @ per_node
        shift = np.nan_to_num(new.prior - old.prior)
        if not (change <= max(0.7, 0.3 * load) and np.sqrt(shift.var(axis=0).mean()) <= 0.3):
            return False
    return moved.is_proper and bool(np.isfinite(moved.density()))


def _shortened(state: State, step: np.ndarray, alone: bool = False) -> np.ndarray:
    """Until it is modest; or if `alone`, until each variable's part is."""
    if alone:
        return np.sum([_shortened(state, part) for part in np.diag(step)], axis=0)
    steps = (0.6**shrunk * step for shrunk in range(100))
    return next((step for step in steps if is_modest(state, _moved(state, step))), 0 * step)


@np.errstate(all="ignore")
def settle(state: State, relabel: Callable[[State], State], rng: Generator) -> State:
    """Newton steps on simulated moments, shortened whenever one overshoots.

    From afar the correlations mislead: an ordered prior would trade more beta for less field. So
    there each variable follows its own gradient, and is damped on its own.
    `relabel` lets the labels follow between steps, which makes this stochastic EM.
    """
    model, damping, last = state.model, 1.0, 0 * _steps(state)
    count, shares = 3 * len(last) + int(np.clip(2e7 / model.sweep_cost, 8, 24)), np.ones(len(last))
    for _ in range(_MAX_NEWTON_STEPS):
        slopes, state = jacobian(state), relabel(state)
        of_prior = simulated(state, count, rng) @ slopes.T
        gradient = slopes @ statistics(state, [state.labels[row] for row in model.simulated])
        gradient += _slopes(State.density, state) - of_prior.mean(axis=0)
        curvature = _precision(state, of_prior)
        whitened = curvature.root.T @ gradient
        if whitened @ whitened < len(last):
            break
        shares = np.where(gradient * last < 0, shares / 3, np.minimum(1.25 * shares, 1))
        step, sds = curvature.root @ whitened, curvature.diagonal**-0.5
        if len(last) > 1 and abs(gradient * sds).max() > _FAR:
            step, damping = shares * _shortened(state, gradient * sds**2, alone=True), 1.0
        else:
            damping = damping / 2 if gradient @ last < 0 else min(1.25 * damping, 1.5)
        last = _shortened(state, damping * step)
        if damping < 0.01 or not last.any():
            break
        state = _moved(state, last)
    return state


@np.errstate(all="ignore")
def covariance_root(state: State, rng: Generator, budget: float) -> np.ndarray:
    """Of the Laplace approximation with the labels summed out."""
    slopes = jacobian(state)
    size = len(slopes)
    count = int(np.clip(budget / state.model.sweep_cost, 10 * size + 20, 60 * size + 100))
    root = _precision(state, simulated(state, count, rng) @ slopes.T, dense=True).root
    given_data = simulated(state, count, rng, given_data=True) @ slopes.T @ root
    missing, axes = np.linalg.eigh(np.atleast_2d(np.cov(given_data.T)))
    return root @ axes / np.sqrt(1 - np.minimum(missing, _MOST_MISSING))
