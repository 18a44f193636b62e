"""NUTS on the smooth parameters, given the labels.

Given the labels, the parameters are known more closely than their draws suggest, so the metric
comes from the curvature. That depends on the sizes of the classes, most of all when one empties.
So there may be several metrics, among which the labels choose. Along a curved ridge, as between a
Gaussian process and its scale, the curvature misleads, and the draws widen the metric.
"""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.hmc.quadpotential import (
    QuadPotentialDiag,
    QuadPotentialDiagAdapt,
    QuadPotentialFull,
)

from pymc_hidden_ising._base.optimiser import Curvature, measure
from pymc_hidden_ising.distributions.graph_tools import Point
from pymc_hidden_ising.distributions.pymc_internals import adaptation_like, give_metric
from pymc_hidden_ising.fitting.optimiser import objective_of
from pymc_hidden_ising.steps.integrator import BoundedAdaptation, TurningIntegrator
from pymc_hidden_ising.steps.moves import Generator, Info, Move, Tuning
from pymc_hidden_ising.structure.compiled import CompiledModel
from pymc_hidden_ising.structure.state import State

_MEASURED_AT = (5, 10, 20, 40, 80, 160, 320)  # tuning iterations
_COSTLY = 100**2  # entries of a curvature that is measured at only a few of those
_USUAL_TARGET = 0.8  # of the acceptance rate
_LONG_TREE = 8.0  # steps, which no density near a Gaussian needs
_AVERAGED, _FEWEST_DRAWS = 4, 30  # measurements; and draws that show a spread
_MAX_METRICS, _NEW_METRIC = 24, 1.5  # and the distance in log class sizes that calls for another


@dataclass
class _Metric:
    sizes: np.ndarray
    potential: Any = None
    curvatures: list[Curvature] = field(default_factory=list)
    draws: list[np.ndarray] = field(default_factory=list)  # of tuning, while trajectories are long


@dataclass
class _Tuned:
    step_adapt: Any
    metrics: list[_Metric]
    is_unimodal: bool


def _log_sizes(state: State) -> np.ndarray:
    """An empty class lies far from a class of one."""
    return np.log(np.concatenate([state.class_sizes(own.rows) for own in state.model.sets]) + 0.1)


def step_on(step: Any, point: Point) -> tuple[Point, list[Info]]:
    """A step whose density reads no other variable takes its point to hold none."""
    is_whole = getattr(step, "shared", True)
    return step.step(point if is_whole else {v.name: point[v.name] for v in step.vars})


class ParameterMove(Move):
    def __init__(self, model: CompiledModel, point: Point, options: dict[str, Any]) -> None:
        self.nuts = pm.NUTS(
            model.smooth,
            model=model.given_labels,
            logp_dlogp_func=model.value_and_gradient,
            initial_point=point,
            **options,
        )
        nuts, self._is_measured = self.nuts, not {"potential", "scaling"} & set(options)
        # The turning integrator accepts more than it must, so a lower target gets PyMC's own.
        may_turn = nuts.adapt_step_size and nuts.target_accept >= _USUAL_TARGET
        if self._is_measured and may_turn:
            nuts.integrator = TurningIntegrator(nuts.potential, model.value_and_gradient)
            nuts.step_adapt = adaptation_like(BoundedAdaptation, nuts.step_adapt)
        self._fresh = nuts.step_adapt, nuts.potential

    def start(self, state: State, modes: list, tuning: Tuning, rng: Generator) -> None:
        step_adapt, potential = copy.deepcopy(self._fresh)
        is_unimodal = not any(own[1:] for _, own in modes)
        tuning.nuts = _Tuned(step_adapt, [_Metric(_log_sizes(state), potential)], is_unimodal)
        self.nuts.divergences = 0
        if self._is_measured:
            self._measure(state, tuning.nuts.metrics[0], rng)

    def _nearest(self, state: State, own: _Tuned) -> tuple[_Metric, float]:
        sizes = _log_sizes(state)
        distances = [abs(metric.sizes - sizes).max() for metric in own.metrics]
        return own.metrics[np.argmin(distances)], min(distances)

    def _measure(self, state: State, metric: _Metric, rng: Generator) -> None:
        smooth, known = state.model.smooth, metric.curvatures
        dtype = state.model.value_and_gradient.dtype
        values = state.values(smooth)
        known.append(
            measure(objective_of(state, smooth), values, known[-1] if known else None, rng)
        )
        if known[-1].is_rough:  # the draws then correct it
            variances = known[-1].root ** 2
            metric.potential = QuadPotentialDiagAdapt(
                len(values), values, variances, 10, dtype=dtype
            )
            return
        alike = [own for own in known[-_AVERAGED:] if own.root.ndim == known[-1].root.ndim]
        if known[-1].root.ndim == 1:
            precision = np.mean([own.precision for own in alike], axis=0)
            metric.potential = QuadPotentialDiag(1 / precision, dtype=dtype)
            return
        root = Curvature(np.mean([own.positive for own in alike], axis=0)).root
        if len(draws := metric.draws[len(metric.draws) // 4 :]) > max(len(root), _FEWEST_DRAWS):
            spreads, axes = np.linalg.eigh(
                np.atleast_2d(np.cov(np.linalg.solve(root, np.transpose(draws))))
            )
            root = root @ axes * np.sqrt(np.maximum(spreads, 1))
        covariance = root @ root.T
        covariance[np.diag_indices_from(covariance)] *= 1 + 100 * np.finfo(dtype).eps * len(root)
        metric.potential = QuadPotentialFull(covariance, dtype=dtype)

    def _with_metric(self, state: State, tuning: Tuning, rng: Generator) -> _Metric:
        own = tuning.nuts
        is_free = tuning.is_adapting and self._is_measured and len(own.metrics) < _MAX_METRICS
        if not (is_free or own.metrics[1:]):
            return own.metrics[0]
        metric, distance = self._nearest(state, own)
        if is_free and distance > _NEW_METRIC and not metric.curvatures[-1].is_rough:
            own.metrics.append(metric := _Metric(_log_sizes(state)))
            self._measure(state, metric, rng)
        return metric

    def adapt(self, state: State, info: Info, tuning: Tuning, rng: Generator) -> None:
        tuning.tree_size += 0.05 * (info["tree_size"] - tuning.tree_size)
        if not self._is_measured or tuning.iteration > _MEASURED_AT[-1]:
            return
        metric = self._nearest(state, tuning.nuts)[0]
        if tuning.tree_size > _LONG_TREE and tuning.nuts.is_unimodal:
            metric.draws.append(state.values(state.model.smooth))
        if tuning.iteration in _MEASURED_AT:
            last = metric.curvatures[-1]
            is_costly = last.precision.size > _COSTLY and tuning.iteration not in _MEASURED_AT[2::2]
            if not (last.is_rough or is_costly):
                self._measure(state, metric, rng)

    def __call__(self, state: State, tuning: Tuning, rng: Generator) -> tuple[State, Info]:
        nuts, own = self.nuts, tuning.nuts
        give_metric(nuts, self._with_metric(state, tuning, rng).potential)
        nuts.rng = nuts.potential.rng = rng
        nuts.step_adapt = own.step_adapt
        nuts.tune, nuts.iter_count = tuning.is_adapting, tuning.iteration
        point, (info,) = step_on(nuts, state.shown())
        moved = state.at({variable.name: point[variable.name] for variable in nuts.vars})
        if tuning.keeps(state, moved, rng):  # a class table checks parameters only at its own nodes
            return moved, info
        return state, info | {"model_logp": state.density()}
