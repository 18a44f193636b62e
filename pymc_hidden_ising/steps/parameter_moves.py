"""PyMC's own steps for the parameters, on their density given the labels."""

from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import flatten_steps
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiagAdapt, QuadPotentialFull

from pymc_hidden_ising.distributions.pymc_internals import seed_step
from pymc_hidden_ising.steps.curvature import Curvature, covariance_root
from pymc_hidden_ising.steps.joint import Joint, ravel

_MEASURED_AT = (5, 10, 20, 40, 80, 160, 320)  # tuning iterations
_AVERAGED = 4


class ParameterMoves:
    """NUTS for the smooth variables, and whatever PyMC assigns to the rest."""

    def __init__(self, joint: Joint, point: dict, nuts_options: dict[str, Any]) -> None:
        self._joint, self._nuts_options = joint, nuts_options
        self._others = [
            step
            for method, variables in joint.other_steps.items()
            for step in flatten_steps(
                method(
                    variables,
                    model=joint.given_labels,
                    initial_point=point,
                    compile_kwargs=joint.options,
                )
            )
        ]
        self._curvature = Curvature(joint, joint.smooth)
        self._precisions: list[np.ndarray] = []
        self._nuts = self._new_nuts(point) if joint.smooth else None
        self._fresh = self.state()

    def _new_nuts(self, point: dict) -> pm.NUTS:
        joint, options = self._joint, dict(self._nuts_options)
        if self._precisions and not {"potential", "scaling"} & set(options):
            root = covariance_root(np.mean(self._precisions, axis=0))
            dtype = joint.value_and_gradient.dtype
            if root.ndim == 2:
                options["potential"] = _dense(root, dtype)
            else:  # a rough diagonal, which the draws then correct
                mean = ravel(point, joint.smooth).data
                options["potential"] = QuadPotentialDiagAdapt(
                    len(root), mean, root**2, 10, dtype=dtype
                )
        function = joint.value_and_gradient
        return pm.NUTS(
            joint.smooth,
            model=joint.given_labels,
            logp_dlogp_func=function,
            initial_point=point,
            **options,
        )

    def _measure(self, rng: np.random.Generator) -> None:
        assert self._nuts
        self._precisions = [*self._precisions, self._curvature.measure(rng)][-_AVERAGED:]
        old, self._nuts = self._nuts, self._new_nuts(self._joint.point)
        self._nuts.step_adapt, self._nuts.iter_count = old.step_adapt, old.iter_count
        seed_step(self._nuts, rng.spawn(1)[0])

    def start(self, rng: np.random.Generator) -> None:
        self.restore(self._fresh, self._joint.point)
        for step in self._others:
            seed_step(step, rng.spawn(1)[0])
        if self._nuts:
            self._measure(rng)

    def tune(self, iteration: int, rng: np.random.Generator) -> None:
        if self._nuts and iteration in _MEASURED_AT and self._precisions[0].ndim == 2:
            self._measure(rng)

    def __call__(self, tune: bool) -> dict[str, Any]:
        """Move the parameters. Returns NUTS's statistics, or at least `model_logp`."""
        joint, statistics = self._joint, {}
        steps = [*self._others, *filter(None, [self._nuts])]
        joint.commit()
        point = joint.point
        for step in steps:
            step.tune = tune
            # A step whose density reads no other variable takes its point to hold none.
            seen = (
                point
                if getattr(step, "shared", True)
                else {v.name: point[v.name] for v in step.vars}
            )
            moved, (statistics, *_) = step.step(seen)
            point = point | moved
        # A table checks a state's parameters only at its own nodes, so the others get a veto.
        if not (self._nuts and joint.move_to(point)):
            if not self._nuts and steps:
                joint.move_to(point)
            statistics = (statistics if self._nuts else {}) | {"model_logp": joint.density()}
        return statistics

    def state(self) -> tuple:
        steps = [*self._others, *filter(None, [self._nuts])]
        return self._precisions, self._curvature.precision, [step.sampling_state for step in steps]

    def restore(self, state: tuple, point: dict) -> None:
        self._precisions, self._curvature.precision, states = state
        if self._nuts:
            self._nuts = self._new_nuts(point)
        for step, own in zip([*self._others, *filter(None, [self._nuts])], states, strict=True):
            step.sampling_state = own


def _dense(root: np.ndarray, dtype: str) -> QuadPotentialFull:
    covariance = root @ root.T
    covariance[np.diag_indices_from(covariance)] *= 1 + 100 * np.finfo(dtype).eps * len(root)
    return QuadPotentialFull(covariance, dtype=dtype)
