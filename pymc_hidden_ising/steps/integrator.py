"""An integrator for NUTS that makes no error on the Gaussian which its metric describes.

With a kick of tan(t/2) and a drift of sin(t), a leapfrog step turns that Gaussian's orbits by
exactly the angle t, wherever its centre is. It stays reversible and keeps volumes, so NUTS is exact
for any density. Given the labels a density is nearly that Gaussian, and three steps do for ten.
"""

import math
from typing import Any

from pymc.blocking import RaveledVars
from pymc.step_methods.hmc.integration import CpuLeapfrogIntegrator, State
from pymc.step_methods.step_sizes import DualAverageAdaptation

#: Twice the kick of a turn by 70°. From 60° to 90°, NUTS stops after three steps.
_LONGEST_STEP = 1.4


class TurningIntegrator(CpuLeapfrogIntegrator):
    def _step(self, epsilon: Any, state: State) -> State:
        kick, potential = float(epsilon) / 2, self._potential
        momentum = state.p + kick * state.q_grad
        values = state.q.data + 2 * kick / (1 + kick * kick) * potential.velocity(momentum)
        logp, gradient = self._logp_dlogp_func(values, state.q.point_map_info)
        momentum += kick * gradient
        velocity, index = potential.velocity(momentum), state.index_in_trajectory
        return State(
            RaveledVars(values, state.q.point_map_info),
            momentum,
            velocity,
            gradient,
            momentum @ velocity / 2 - logp,
            logp,
            index + int(math.copysign(1, kick)),
        )


class BoundedAdaptation(DualAverageAdaptation):
    """Where steps of any length are accepted, it counts a longer one as partly rejected."""

    def update(self, accept_stat: float, tune: bool) -> None:
        most = self._target * _LONGEST_STEP / self.current(tune)
        super().update(min(accept_stat, most) if tune else accept_stat, tune)
