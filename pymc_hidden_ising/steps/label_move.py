"""The move of the labels, given the parameters."""

from collections.abc import Iterable

import numpy as np

from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.planning.label_kernel import LabelKernel
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.steps.moves import Generator, Info, Move, Tuning
from pymc_hidden_ising.structure.state import State

_TUNED_AT, _RETUNED_IF_SMALL = (80,), (20, 300, 600)  # iterations
_MAX_SWEEPS = 12
_SWEEPS_SHARE, _BLOCKS_SHARE = 0.5, 0.1  # of the cost of the rest of an iteration
_SMALL_ALLOWANCE = 1e6  # nanoseconds for blocks in each iteration of a small model


class LabelMove(Move):
    """`interleaved` rows get their sweeps from the move of beta, and only their blocks here."""

    def __init__(self, interleaved: Iterable[int] = ()) -> None:
        self._interleaved = set(interleaved)

    def start(self, state: State, modes: list, tuning: Tuning, rng: Generator) -> None:
        rivals = [mode.fit.state for _, own in modes for mode in own[1:]]
        for row in state.model.swept:
            kernel = LabelKernel(state.model.owners[row].graph)
            targets = [other.targets[row] for other in (state, *rivals)]
            tuning.kernels[row] = kernel.tuned(
                state.labels[row], targets, rng, state.model.is_small
            )
        self._pace(state, tuning)

    def adapt(self, state: State, info: Info, tuning: Tuning, rng: Generator) -> None:
        schedule = _TUNED_AT + _RETUNED_IF_SMALL * state.model.is_small
        if tuning.iteration > max(schedule) or not tuning.kernels:
            return
        if tuning.iteration % 2:
            tuning.points.append({n: v for n, v in state.point.items() if v.dtype.kind == "f"})
        if tuning.iteration in schedule:
            count = min(costs.n_spread_laws(kernel.graph) for kernel in tuning.kernels.values())
            later = tuning.points[len(tuning.points) // 3 :]
            states = [state.at(point) for point in later[:: len(later) // count + 1]]
            for row, kernel in tuning.kernels.items():
                targets = [other.targets[row] for other in (state, *states) if other.is_proper]
                tuning.kernels[row] = kernel.tuned(state.labels[row], targets, rng)
            self._pace(state, tuning)

    def _pace(self, state: State, tuning: Tuning) -> None:
        """Balance the sweeps and blocks against the rest of an iteration, by counted costs."""
        model, kernels = state.model, tuning.kernels.values()
        gradients = model.gradient_cost * tuning.tree_size * bool(model.smooth)
        potentials = 3 * sum(state.targets[row].potentials.size for row in tuning.kernels)
        rest, sweep = costs.STEP_OVERHEAD + potentials + gradients, sum(k.cost for k in kernels) + 1
        if self._interleaved:
            count = max(2, _SWEEPS_SHARE * rest / (sweep + costs.CALL_OVERHEAD))
        elif all(k.is_exact for k in kernels) or any(own.remainder for own in model.sets):
            count = 1
        else:
            count = _SWEEPS_SHARE * rest / sweep * (1 if model.is_small else 0.7)
        tuning.n_sweeps = int(np.clip(count, 1, _MAX_SWEEPS))
        allowance = _BLOCKS_SHARE * (rest + tuning.n_sweeps * sweep)
        if model.is_small:  # and even a costly block once in ten iterations
            allowance = max([_SMALL_ALLOWANCE, *(b.cost / 10 for k in kernels for b in k.blocks)])
        tuning.block_allowance = allowance / max(len(kernels), 1)

    def __call__(self, state: State, tuning: Tuning, rng: Generator) -> tuple[State, Info]:
        model = state.model

        def update(row: int, labels: np.ndarray, target: Target) -> None:
            for _ in range(tuning.n_sweeps * (row not in self._interleaved)):
                tuning.kernels[row].sweep(labels, target, rng)
            tuning.kernels[row].move_blocks(labels, target, rng, tuning.block_allowance)

        state = state.updated([r for r in model.swept if not model.owners[r].remainder], update)
        for row in (row for row in model.swept if model.owners[row].remainder):
            state = _with_remainder(state, row, tuning.kernels[row], rng)
        return state, {}


def _with_remainder(state: State, row: int, kernel: LabelKernel, rng: Generator) -> State:
    own, labels, point = state.model.owners[row], state.labels[row].copy(), state.shown()
    rows = [labels if other == row else state.labels[other] for other in own.rows]

    def remainder() -> float:
        value = float(own.remainder(point | own.show(rows))[0])
        return -np.inf if np.isnan(value) else value

    kernel.sweep_with_remainder(labels, state.targets[row], remainder, rng)
    return state.labelled({row: labels})
