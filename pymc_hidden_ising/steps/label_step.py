"""The step method for models whose labels are sampled, or whose prior's log Z is simulated."""

import contextlib
import pickle
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import Competence, StepMethodState
from pymc.util import get_random_generator, get_value_vars_from_user_vars

from pymc_hidden_ising.distributions.graph_tools import Model, Point, Tensor
from pymc_hidden_ising.distributions.hidden_rv import SummaryRV
from pymc_hidden_ising.distributions.pymc_internals import StepWithNuts, model_being_assigned
from pymc_hidden_ising.distributions.registration import is_label_variable
from pymc_hidden_ising.planning.costs import STEP_OVERHEAD
from pymc_hidden_ising.solvers.path_sampling import StuckError
from pymc_hidden_ising.steps.assurance import Assurance
from pymc_hidden_ising.steps.beta_move import BetaMove
from pymc_hidden_ising.steps.exchange import Exchange
from pymc_hidden_ising.steps.joint import Joint
from pymc_hidden_ising.steps.parameter_moves import ParameterMoves
from pymc_hidden_ising.steps.prior_parameters import PriorParameters
from pymc_hidden_ising.steps.search import searches
from pymc_hidden_ising.structure.label_sets import LabelSet, label_sets
from pymc_hidden_ising.structure.refusals import refuse_unsupported

_PACED_AT = (0, 30, 100, 300)  # tuning iterations
_MAX_SWEEPS = 12


def _needs_the_step(labels: LabelSet) -> bool:
    if labels.is_sampled:
        return True
    return not labels.is_latent and labels.law.method == "sample" and labels.plan.prior != "solver"


@dataclass(eq=False)
class LabelStepState(StepMethodState):
    chain: bytes  # empty before the chain's first step


class LabelStep(StepWithNuts):
    """Samples a model whose labels are not summed out. `pm.sample()` assigns it by itself.

    It takes all the model's variables, since only it has the labels of a Hidden distribution and
    a way around a log Z that is unknown. At a chain's first step it searches for the best mode.
    Each step then sweeps the labels, moves whatever lies behind the betas and the field, and runs
    NUTS on the other parameters given the labels. Discrete ones get PyMC's usual steps.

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
        self._joint = joint = Joint(model, sets, self.vars, point, compile_kwargs or {})
        self._moves = ParameterMoves(joint, point, nuts_options)
        self._parameters = PriorParameters(joint, point) if joint.simulated else None
        self._beta_move: BetaMove | None = None
        self._exchange: Exchange | None = None
        if self._parameters:
            is_tabulated = all(labels.set.plan.prior == "table" for labels in joint.simulated)
            if is_tabulated and len(joint.prior_variables) == 1:
                self._beta_move = BetaMove(self._parameters)
            else:
                self._exchange = Exchange(self._parameters)
        self._declare_statistics(owns_all=len(self.vars) == len(model.value_vars))
        self._rehearse(point)
        self.reset_tuning()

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

    def _declare_statistics(self, owns_all: bool) -> None:
        declared: dict[str, tuple] = {"labels_changed": (np.int64, [])}
        if self._joint.smooth:
            declared |= pm.NUTS.stats_dtypes_shapes
        if owns_all:
            declared["model_logp"] = (np.float64, [])
        if self._parameters:
            declared |= {"unassured": (bool, []), "warning": pm.NUTS.stats_dtypes_shapes["warning"]}
        if self._exchange:
            declared["exchange_accept"] = (np.float64, [])
        self.stats_dtypes_shapes = declared
        self.stats_dtypes = [{name: dtype for name, (dtype, _) in declared.items()}]

    @property
    def _prior_move(self) -> BetaMove | Exchange | None:
        return self._beta_move or self._exchange

    def _settle(self, rng: np.random.Generator) -> None:
        if self._parameters:
            self._parameters.settle(rng)

    def _rehearse(self, point: Point) -> None:
        """Do once what every chain needs: compile the kernels, and fix the constant in lp."""
        joint, rng = self._joint, np.random.default_rng(0)
        joint.start_at(dict(point))
        found = list(searches(joint, lambda: self._settle(rng), rng))
        if self._prior_move:
            for search in found:
                search.first_guess()
            self._settle(rng)
            self._prior_move.anchor(rng)
        for labels in joint.kept:
            states = labels.states[0].copy()
            labels.updater(states, labels.targets[0], rng)
            labels.targets[0].conditionals(states)

    def reset_tuning(self) -> None:
        self.tune, self._iteration = getattr(self, "tune", True), -1

    def _start(self, point: Point) -> None:
        joint, rng = self._joint, self.rng
        for labels in joint.kept:
            labels.updater.interval, labels.updater.count = 1, 0
        joint.start_at(point)
        is_searched = False
        for search in searches(joint, lambda: self._settle(rng), rng):
            search.run()
            is_searched = True
        if not is_searched:
            self._settle(rng)
        if not np.isfinite(joint.density()):
            raise ValueError(
                "The model's density is zero at its initial values, under any labels that were "
                "tried. Give the parameters an initval that fits the data."
            )
        self._moves.start(rng)
        if self._prior_move:
            self._prior_move.start(rng)
        self._iteration, self._n_sweeps, self._tree_size = 0, 1, 7.0
        self._assurance, self._was_tuning = Assurance(), self.tune

    def _pace(self) -> None:
        """Balance the sweeps against the rest of an iteration, by their counted costs."""
        swept = [labels for labels in self._joint.kept if labels.is_swept]
        for labels in swept:
            if not (labels.remainder or self._joint.is_interacting):
                labels.updater.tune(labels.states[0], labels.targets[0], self.rng)
                labels.touch()
        gradient = 4e4 + 8 * sum(
            labels.table.size if labels.table else labels.states.size for labels in swept
        )
        potentials = 8 * sum(
            target.potentials.size for labels in swept for target in labels.targets
        )
        rest = STEP_OVERHEAD + potentials + self._tree_size * gradient * bool(self._joint.smooth)
        sweep = sum(len(labels.states) * labels.updater.cost for labels in swept) + 1
        if self._beta_move:
            self._n_sweeps = int(np.clip(0.7 * rest / (sweep + 4e4), 2, _MAX_SWEEPS))
        elif not any(labels.remainder or labels.updater.is_exact for labels in swept):
            self._n_sweeps = int(np.clip(0.6 * rest / sweep, 1, _MAX_SWEEPS))

    def _follow(self, point: Point) -> None:
        """Start a chain, or take over what other steps have changed."""
        joint = self._joint
        if self._iteration >= 0 and all(
            np.array_equal(v, point[k]) for k, v in joint.point.items()
        ):
            return
        own = {
            value.name: np.array(point[value.name], value.dtype) for value in joint.model.value_vars
        }
        if self._iteration < 0:
            self._start(own)
        else:
            joint.start_at(own)

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        self._follow(point)
        joint, rng, tune = self._joint, self.rng, self.tune
        if self._was_tuning and not tune:
            self._was_tuning = False
            self._assurance.end_tuning()
        if self._iteration == 0 or (tune and self._iteration in _PACED_AT):
            self._pace()
        if tune:
            self._moves.tune(self._iteration, rng)
        self._iteration += 1

        before, failure = [labels.states.copy() for labels in joint.kept], None
        statistics: dict[str, Any] = {}
        for _ in range(self._n_sweeps):
            joint.sweep(rng)
            if self._beta_move:
                failure = self._beta_move(rng) or failure
        if self._exchange:
            statistics["exchange_accept"], failure = self._exchange(rng, tune)
        statistics |= self._moves(tune)
        self._tree_size += 0.05 * (statistics.get("tree_size", 0) - self._tree_size)

        statistics["model_logp"] += joint.prior_weight() - self._log_z()
        pairs = zip(joint.kept, before, strict=True)
        statistics["labels_changed"] = sum(np.count_nonzero(k.states != old) for k, old in pairs)
        if self._parameters:
            statistics["unassured"] = failure is not None
            statistics["warning"] = self._assurance.record(failure, tune) or statistics.get(
                "warning"
            )
        for labels in joint.kept:
            if (summary := labels.set.summary) is not None:
                joint.point[summary.name] = labels.summary().astype(summary.dtype)
        return point | joint.point, [{name: statistics[name] for name in self.stats_dtypes_shapes}]

    def _log_z(self) -> float:
        with contextlib.suppress(StuckError):
            return self._prior_move.log_z() if self._prior_move else 0.0
        return np.nan  # a transition lies between the chain and the anchor

    @property
    def chain(self) -> bytes:
        """All that the chain's future depends on, besides its random numbers."""
        if self._iteration < 0:
            return b""
        kept = [(k.states, k.updater.interval, k.updater.count) for k in self._joint.kept]
        counters = self.tune, self._was_tuning, self._iteration, self._n_sweeps, self._tree_size
        tuning = self._prior_move and self._prior_move.tuning
        return pickle.dumps(
            (self._joint.point, kept, counters, self._moves.state(), tuning, self._assurance)
        )

    @chain.setter
    def chain(self, saved: bytes) -> None:
        if not saved:
            self._iteration = -1
            return
        point, kept, counters, moves, tuning, self._assurance = pickle.loads(saved)
        self.tune, self._was_tuning, self._iteration, self._n_sweeps, self._tree_size = counters
        for labels, own in zip(self._joint.kept, kept, strict=True):
            labels.states[:], labels.updater.interval, labels.updater.count = own
        self._joint.start_at(point)
        self._moves.restore(moves, point)
        if self._prior_move:
            self._prior_move.tuning = tuning


STEP_METHODS.append(LabelStep)  # in place: pm.sample() holds this very list
