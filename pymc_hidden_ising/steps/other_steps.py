"""The steps of variables that NUTS cannot move, or that another library claims.

Each is made on a view of the model whose density is that given the labels. No one else sees it.
"""

from collections.abc import Callable

from pymc.step_methods.compound import CompoundStep, flatten_steps

from pymc_hidden_ising.distributions.graph_tools import Point
from pymc_hidden_ising.distributions.pymc_internals import seed_step
from pymc_hidden_ising.steps.moves import Generator, Info, Move, Tuning
from pymc_hidden_ising.steps.parameter_move import step_on
from pymc_hidden_ising.structure.compiled import CompiledModel
from pymc_hidden_ising.structure.state import State


class OtherSteps(Move):
    """`lengths` gives the numbers of tuning and kept draws of the chain that is starting."""

    def __init__(self, model: CompiledModel, point: Point, lengths: Callable[[], tuple]) -> None:
        options = {
            "model": model.given_labels,
            "initial_point": point,
            "compile_kwargs": model.options,
        }
        made = [method(variables, **options) for method, variables in model.other_steps.items()]
        self.steps = CompoundStep([step for own in made for step in flatten_steps(own)])
        self._lengths = lengths
        self.of_pymc = [s for s in self.steps.methods if type(s).__module__.startswith("pymc.")]
        #: Other libraries read their own statistics back.
        self.guests = [step for step in self.steps.methods if step not in self.of_pymc]

    def start(self, state: State, modes: list, tuning: Tuning, rng: Generator) -> None:
        self.steps.reset_tuning()
        for step in self.steps.methods:
            seed_step(step, rng.spawn(1)[0], self._lengths())

    def adapt(self, state: State, info: Info, tuning: Tuning, rng: Generator) -> None:
        """The steps tune themselves."""

    def __call__(self, state: State, tuning: Tuning, rng: Generator) -> tuple[State, Info]:
        info: Info = {}
        for step in self.steps.methods:
            if getattr(step, "tune", False) and not tuning.is_adapting:
                step.stop_tuning()
            step.tune = tuning.is_adapting
            point, statistics = step_on(step, state.shown())
            moved = state.at({variable.name: point[variable.name] for variable in step.vars})
            state = moved if tuning.keeps(state, moved, rng) else state
            for own in statistics if step in self.guests else ():
                info |= own
        return state, info
