"""All that leans on PyMC's private parts, or that differs between its versions 5 and 6."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.distribution import _support_point as support_point_of
from pymc.distributions.shape_utils import _change_dist_size as change_dist_size_of
from pymc.logprob.abstract import _logprob as logprob_of
from pymc.sampling.mcmc import assign_step_methods, sample
from pymc.step_methods.compound import BlockedStep
from pymc.util import get_random_generator
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable

from pymc_hidden_ising.distributions.wide_ops import Refused

__all__ = ["change_dist_size_of", "logprob_of", "support_point_of"]  # passed on under these names

#: Ops, by name, whose parameters include other distributions.
WRAPPERS = {"CensoredRV", "MixtureRV", "_HurdleRV"}


def name_for_printing(op: Op, name: str) -> None:
    op._print_name = (name, f"\\operatorname{{{name}}}")


def distinct(rvs: Sequence[TensorVariable]) -> list[TensorVariable]:
    """On PyMC 5, a posterior predictive run lists the model's observed variables a second time."""
    return list(dict.fromkeys(rvs))


def _locals_of(function: Callable) -> dict[str, Any]:
    """The variables of a function that is running further up the stack; none if it is not."""
    frame, code = inspect.currentframe(), inspect.unwrap(function).__code__
    while frame and frame.f_code is not code:
        frame = frame.f_back
    return dict(frame.f_locals) if frame else {}


def model_being_assigned() -> pm.Model | None:
    """The model whose steps `pm.sample()` is choosing: a step's `competence` is not told it."""
    return _locals_of(assign_step_methods).get("model")


def wants_progress() -> bool:
    """Whether the running `pm.sample()`, if there is one, shows a progress bar."""
    return bool(_locals_of(sample).get("progressbar", True))


def refuse_densities_after_sampling() -> None:
    """Refuse now what the running `pm.sample()` would fail to compute once its chains are done."""
    call = _locals_of(sample)
    for option, kind in (("log_likelihood", "observed_RVs"), ("log_prior", "free_RVs")):
        if not (asked := (call.get("idata_kwargs") or {}).get(option)):
            continue
        model = pm.modelcontext(call["model"])
        for rv in getattr(model, kind) if asked is True else [model[name] for name in asked]:
            if any(isinstance(node.op, Refused) for node in toposort([model.logp(rv)])):
                raise ValueError(
                    f"idata_kwargs asks for the {option} of {rv.name!r}, which needs a sum over "
                    "labels that this model leaves to sampling. Drop that option, or give it a "
                    "list of the other variables' names. For terms that az.loo can use, call "
                    "pmhi.compute_conditional_log_likelihood(idata) afterwards."
                )


def _view(model: pm.Model, kind: type, **changes: Any) -> pm.Model:
    """A shallow copy. PyMC's own clones refuse initial values, and copy the data."""
    view: pm.Model = object.__new__(kind)
    vars(view).update({k: v for k, v in vars(model).items() if k != "_cache"}, **changes)
    return view


def without_transforms(model: pm.Model) -> pm.Model:
    """A view of the model whose value variables are the free variables, under their own names."""
    values = {**model.rvs_to_values, **{rv: rv.type(name=rv.name) for rv in model.free_RVs}}
    return _view(
        model,
        pm.Model,
        rvs_to_values=values,
        values_to_rvs={value: rv for rv, value in values.items()},
        rvs_to_transforms=dict.fromkeys(values),
        original=model,
    )


def ordered_variables(model: pm.Model) -> list[TensorVariable]:
    """Those that a transform sorts, in a model or in its view `without_transforms`."""
    transforms = vars(model).get("original", model).rvs_to_transforms
    return [
        rv
        for rv, transform in transforms.items()
        if any(
            "ordered" in getattr(t, "name", "")
            for t in getattr(transform, "transform_list", [transform])
        )
    ]


class _GivenLogp(pm.Model):
    def logp(self, *_: Any, **__: Any) -> TensorVariable:
        return self.given_logp

    @property
    def datalogp(self) -> TensorVariable:
        return self.given_datalogp


def model_with_logp(model: pm.Model, logp: TensorVariable, datalogp: TensorVariable) -> pm.Model:
    """A view of the model on which step methods sample another log-density."""
    return _view(model, _GivenLogp, given_logp=logp, given_datalogp=datalogp)


def step_methods() -> list[type[BlockedStep]]:
    """The very list that `pm.sample()` chooses from. On PyMC 5, other libraries may rebind it."""
    return pm.STEP_METHODS if pm.__version__.startswith("5.") else pm.step_methods.STEP_METHODS


def step_for(rv: TensorVariable, has_gradient: bool) -> type[BlockedStep]:
    """The step that `pm.sample()` would give to a variable in a model without labels."""
    others = [method for method in step_methods() if not issubclass(method, StepWithNuts)]
    return max(others, key=lambda method: method._competence(rv, has_gradient))


def function_behind(value_and_gradient: Any) -> Any:
    return value_and_gradient._pytensor_function


def adaptation_like(kind: type, adaptation: Any) -> Any:
    """A fresh adaptation of the step size, of another class but with the same settings."""
    names = "_initial_step", "_target", "_gamma", "_k", "_t0"
    return kind(*(getattr(adaptation, name) for name in names))


def give_metric(nuts: pm.NUTS, potential: Any) -> None:
    nuts.potential = nuts.integrator._potential = potential


def seed_step(step: BlockedStep, rng: np.random.Generator, lengths: tuple = (0, 0)) -> None:
    """`lengths` are the numbers of tuning and kept draws, which PyMC 6 tells a step."""
    if hasattr(step, "setup_chain"):
        step.setup_chain(rng, *lengths)
    else:
        step.set_rng(rng)


class StepWithNuts(BlockedStep):
    """Shows NUTS's columns in the progress bar, if the step's statistics include them."""

    lengths, shows_progress = (0, 0), True

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        self.lengths = tune, draws
        self.set_rng(rng)

    def set_rng(self, rng: Any) -> None:
        """A worker process gives no other sign that a chain begins."""
        self.rng = get_random_generator(rng, copy=False)
        self.reset_tuning()

    def _shown(self) -> type[BlockedStep]:
        return pm.NUTS if "divergences" in self.stats_dtypes_shapes else BlockedStep

    def _progressbar_config(self, n_chains: int = 1) -> tuple:
        # pm.sample() asks for this before its first draw, even of a step that was made by hand.
        refuse_densities_after_sampling()
        self.shows_progress = wants_progress()
        return self._shown()._progressbar_config(n_chains)

    def _make_progressbar_update_functions(self) -> tuple[Callable, ...]:
        return self._shown()._make_progressbar_update_functions()
