"""All that leans on PyMC's private parts, or that differs between its versions 5 and 6."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.distribution import _support_point as support_point_of
from pymc.distributions.shape_utils import _change_dist_size as change_dist_size_of
from pymc.logprob.abstract import _logprob as logprob_of
from pymc.sampling.mcmc import assign_step_methods
from pymc.step_methods.compound import BlockedStep
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable

__all__ = [
    "StepWithNuts",
    "change_dist_size_of",
    "distinct",
    "logprob_of",
    "model_being_assigned",
    "model_with_logp",
    "name_for_printing",
    "ordered_variables",
    "seed_step",
    "support_point_of",
    "without_transforms",
]


def name_for_printing(op: Op, name: str) -> None:
    op._print_name = (name, f"\\operatorname{{{name}}}")


def distinct(rvs: Sequence[TensorVariable]) -> list[TensorVariable]:
    """On PyMC 5, a posterior predictive run lists the model's observed variables a second time."""
    return list(dict.fromkeys(rvs))


def model_being_assigned() -> pm.Model | None:
    """The model whose steps `pm.sample()` is choosing: a step's `competence` is not told it."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not assign_step_methods.__code__:
        frame = frame.f_back
    return frame.f_locals["model"] if frame else None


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
        given_transforms=model.rvs_to_transforms,
    )


def ordered_variables(model: pm.Model) -> list[TensorVariable]:
    """Those that a transform sorts, in a model or in its view `without_transforms`."""
    transforms = vars(model).get("given_transforms", model.rvs_to_transforms)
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


def model_with_logp(model: pm.Model, logp: TensorVariable) -> pm.Model:
    """A view of the model on which PyMC's step methods sample another log-density."""
    return _view(model, _GivenLogp, given_logp=logp)


def seed_step(step: BlockedStep, rng: np.random.Generator) -> None:
    if hasattr(step, "setup_chain"):
        step.setup_chain(rng, 0, 0)
    else:
        step.set_rng(rng)


class StepWithNuts(BlockedStep):
    """Shows NUTS's columns in the progress bar, if the step's statistics include them."""

    def _shown(self) -> type[BlockedStep]:
        return pm.NUTS if "divergences" in self.stats_dtypes_shapes else BlockedStep

    def _progressbar_config(self, n_chains: int = 1) -> tuple:
        return self._shown()._progressbar_config(n_chains)

    def _make_progressbar_update_functions(self) -> tuple[Callable, ...]:
        return self._shown()._make_progressbar_update_functions()
