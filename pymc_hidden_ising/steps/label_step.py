"""The step method for models whose labels are sampled, or whose prior's log Z is simulated."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import Competence, StepMethodState
from pymc.util import get_random_generator, get_value_vars_from_user_vars

from pymc_hidden_ising._base.progress import progress, shown_as
from pymc_hidden_ising.distributions.graph_tools import Model, Point, Tensor
from pymc_hidden_ising.distributions.hidden_rv import SummaryRV
from pymc_hidden_ising.distributions.pymc_internals import (
    StepWithNuts,
    model_being_assigned,
    step_methods,
    wants_progress,
)
from pymc_hidden_ising.distributions.registration import check_exchanged, is_label_variable
from pymc_hidden_ising.fitting.optimiser import Fit, Optimiser
from pymc_hidden_ising.fitting.search import first_guess, search
from pymc_hidden_ising.fitting.shared_search import Found, SharedSearch, is_frozen
from pymc_hidden_ising.steps.assurance import Assurance
from pymc_hidden_ising.steps.beta_move import BetaMove
from pymc_hidden_ising.steps.label_move import LabelMove
from pymc_hidden_ising.steps.leap import Leap
from pymc_hidden_ising.steps.moves import Info, Move, Tuning
from pymc_hidden_ising.steps.normalisers import Exchange, Normaliser, Table
from pymc_hidden_ising.steps.other_steps import OtherSteps
from pymc_hidden_ising.steps.parameter_move import ParameterMove
from pymc_hidden_ising.structure.compiled import CompiledModel
from pymc_hidden_ising.structure.label_sets import LabelSet, label_sets
from pymc_hidden_ising.structure.refusals import refuse_unsupported
from pymc_hidden_ising.structure.state import State

_ALARMS = ("diverging", "warning", "failure")  # which a later move or round must not hide


def _needs_the_step(labels: LabelSet) -> bool:
    if labels.is_sampled:
        return True
    return not labels.is_latent and labels.law.method == "sample" and labels.plan.prior != "solver"


@dataclass
class Chain:
    """All that a chain's future depends on, besides its random numbers. To save it, copy it."""

    state: State
    tuning: Tuning
    assurance: Assurance
    log_z: float  # the normaliser's value at the state
    search_agreement: float
    mode_mass: float = np.nan


@dataclass(eq=False)
class LabelStepState(StepMethodState):
    saved: tuple  # empty before the chain's first step


class LabelStep(StepWithNuts):
    """Samples a model whose labels are not summed out. `pm.sample()` assigns it by itself.

    It takes all the model's variables, since only it has the labels of a Hidden distribution and
    a way around a log Z that is unknown. At a chain's first step it searches for the heaviest
    modes. Each step then moves the labels and whatever lies behind the betas and the field, and
    runs NUTS on the other parameters given the labels. Discrete ones get PyMC's usual steps, and a
    variable that another library claims, such as BART, gets that library's step.

    Parameters
    ----------
    vars : list of variables
        Ising or Potts variables alone leave the rest of the model to other steps.
    **nuts_options
        As for `pm.NUTS`, such as `target_accept`.
    """

    name = "nuts"  # under which pm.sample() hands over target_accept= and nuts=
    default_blocked = True
    _state_class = LabelStepState

    def __init__(
        self,
        vars: Any,
        *,
        model: Model | None = None,
        rng: Any = None,
        initial_point: Point | None = None,
        compile_kwargs: dict[str, Any] | None = None,
        blocked: bool = True,
        **nuts_options: Any,
    ) -> None:
        model = pm.modelcontext(model)
        self.vars, self.rng = get_value_vars_from_user_vars(vars, model), get_random_generator(rng)
        sets = [labels for labels in label_sets(model) if _needs_the_step(labels)]
        if not sets:
            raise ValueError("LabelStep needs a model with sampled labels. Leave out step=.")
        if any(labels.summary is not None for labels in sets):
            self.vars = list(model.value_vars)
        for labels in sets:
            refuse_unsupported(labels)
        point = model.initial_point() if initial_point is None else initial_point
        self.shows_progress = wants_progress()
        with progress("Preparing the model", show=self.shows_progress):
            self.compiled = CompiledModel(
                model, sets, self.vars, point, compile_kwargs or {}, is_long=True
            )
            self._make_moves(point, nuts_options)
        self.reset_tuning()

    def _make_moves(self, point: Point, nuts_options: dict[str, Any]) -> None:
        compiled = self.compiled
        check_exchanged(sum(point[value.name].size for value in compiled.prior_variables))
        # This also compiles the kernels, before the chains go to their processes.
        anchor = first_guess(State.initial(compiled, point), np.random.default_rng(0))
        self._shared_search = SharedSearch() if is_frozen(anchor) else None
        prior = compiled.owners[compiled.simulated[0]].set.plan.prior if compiled.simulated else ""
        kind = {"table": Table, "exchange": Exchange}.get(prior)
        self.normaliser = kind(anchor) if kind else Normaliser()
        beta = [BetaMove(compiled, self.normaliser)] if isinstance(self.normaliser, Table) else []
        self._others = OtherSteps(compiled, point, lambda: self.lengths)
        self.moves: list[Move] = [
            LabelMove(beta[0].interleaved if beta else ()),
            *beta,
            Leap(self.normaliser),
            self._others,
            *([ParameterMove(compiled, point, nuts_options)] if compiled.smooth else []),
        ]
        self._declare_statistics(prior, owns_all=len(self.vars) == len(compiled.model.value_vars))

    @staticmethod
    def competence(var: Tensor, has_grad: bool = False) -> int:
        model = model_being_assigned()
        sets = [] if model is None else label_sets(model)
        if model is not None and var is model.free_RVs[0]:
            for labels in sets:
                refuse_unsupported(labels)
        is_own = is_label_variable(var) or isinstance(var.owner.op, SummaryRV)
        claims = is_own or any(map(_needs_the_step, sets))
        return Competence.IDEAL + 1 if claims else Competence.INCOMPATIBLE

    def _declare_statistics(self, prior: str, owns_all: bool) -> None:
        declared: dict[str, tuple] = {"labels_changed": (np.int64, [])}
        for guest in self._others.guests:
            declared |= guest.stats_dtypes_shapes
        if self.compiled.smooth:
            declared |= pm.NUTS.stats_dtypes_shapes
        if owns_all:
            declared |= dict.fromkeys(["model_logp", "mode_mass"], (np.float64, []))
        if prior:
            declared |= {"unassured": (bool, []), "warning": pm.NUTS.stats_dtypes_shapes["warning"]}
        if self._shared_search:
            declared["search_agreement"] = (np.float64, [])
        if prior == "exchange":
            declared["exchange_accept"] = (np.float64, [])
        self.stats_dtypes_shapes = declared
        self.stats_dtypes = [{name: dtype for name, (dtype, _) in declared.items()}]

    def reset_tuning(self) -> None:
        self.tune = True
        self.chain: Chain | None = None

    def _start(self, point: Point) -> Chain:
        with progress("Starting a chain"):
            state, tuning = State.initial(self.compiled, point), Tuning()
            state, modes, agreement = Found(*(self._shared_search or search)(state, self.rng))
            self.normaliser.start(state, tuning, self.rng)
            for move in self.moves:
                move.start(state, modes, tuning, self.rng)
            return Chain(
                state, tuning, Assurance(), self.normaliser.log_z(state, tuning), agreement
            )

    def _end_tuning(self, chain: Chain) -> None:
        chain.tuning.is_adapting, model = False, self.compiled
        chain.assurance.end_tuning(chain.state)
        self.normaliser.end_tuning(chain.state, chain.tuning)
        if "mode_mass" in self.stats_dtypes_shapes and model.is_local:
            optimiser = Optimiser(model, [own for own in model.sets if own.is_swept], self.rng)
            mass = optimiser.mode(Fit(chain.state)).log_mass
            chain.mode_mass = mass if model.is_small else mass - chain.log_z

    def step(self, point: Point) -> tuple[Point, list[Info]]:
        with shown_as("lines" if self.shows_progress else "nothing"):
            return self._step(point)

    def _step(self, point: Point) -> tuple[Point, list[Info]]:
        chain = self.chain = self.chain or self._start(point)
        tuning, rng = chain.tuning, self.rng
        if len(self.vars) < len(point):  # take over what other steps have changed
            chain.state = chain.state.following(point, self.vars)
        if tuning.is_adapting and not self.tune:
            with progress("Ending the tuning"):
                self._end_tuning(chain)
        state = chain.state
        info: Info = {"log_z": chain.log_z, "failure": None, "warning": None}
        for move in self.moves * tuning.n_rounds:
            state, record = move(state, tuning, rng)
            info |= record | {name: info[name] for name in _ALARMS if info.get(name)}
        if tuning.is_adapting:
            tuning.iteration += 1
            self.normaliser.adapt(state, info, tuning, rng)
            for move in self.moves:
                move.adapt(state, info, tuning, rng)
        statistics = self._statistics(chain, state, info)
        chain.state, chain.log_z = state, info["log_z"]
        return point | state.shown() | state.summaries(), [statistics]

    def _statistics(self, chain: Chain, state: State, info: Info) -> Info:
        density = info["model_logp"] if self.compiled.smooth else state.density()
        warning = chain.assurance.record(info["failure"], state, self.tune)
        pairs = zip(chain.state.labels, state.labels, strict=True)
        info |= {
            "model_logp": density + state.prior_weight() - info["log_z"],
            "labels_changed": sum(np.count_nonzero(old != new) for old, new in pairs),
            "mode_mass": chain.mode_mass,
            "search_agreement": chain.search_agreement,
            "unassured": info["failure"] is not None,
            "warning": warning or info["warning"],
        }
        return {name: info[name] for name in self.stats_dtypes_shapes}

    @property
    def saved(self) -> tuple:
        """The chain without the compiled model, and the tuning of PyMC's other steps."""
        if self.chain is None:
            return ()
        state, steps = self.chain.state, [step.sampling_state for step in self._others.of_pymc]
        return state.point, state.labels, vars(self.chain) | {"state": None}, steps

    @saved.setter
    def saved(self, saved: tuple) -> None:
        self.reset_tuning()
        if saved:
            point, labels, chain, states = saved
            self.chain = Chain(**chain | {"state": State(self.compiled, point, labels)})
            self.tune = self.chain.tuning.is_adapting
            for step, state in zip(self._others.of_pymc, states, strict=True):
                step.sampling_state = state


step_methods().append(LabelStep)
