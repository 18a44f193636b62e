"""The sets of labels in a model, and what reads them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pymc.distributions.distribution import PartialObservedRV
from pytensor.graph.traversal import ancestors

from pymc_hidden_ising.distributions.components import stacked_parameters
from pymc_hidden_ising.distributions.data_checks import known_states
from pymc_hidden_ising.distributions.graph_tools import (
    Model,
    Tensor,
    current_model,
    evaluate,
    shape_of,
    values_behind,
)
from pymc_hidden_ising.distributions.hidden_rv import HiddenRV, SummaryRV, SymmetricNormalRV
from pymc_hidden_ising.distributions.law import LabelLaw
from pymc_hidden_ising.distributions.pymc_internals import distinct
from pymc_hidden_ising.distributions.registration import is_label_variable
from pymc_hidden_ising.planning.plan import Plan


@dataclass(frozen=True, eq=False)
class LabelSet:
    """One set of labels, and the model's variables that stand for it. Any may be None."""

    model: Model
    labels: Tensor  # the whole LabelsRV
    hidden: Tensor | None = None  # the data of a Hidden distribution
    summary: Tensor | None = None  # its `<name>_summary`, if its labels are sampled
    variable: Tensor | None = None  # an Ising or Potts variable, or its unobserved part
    observed: Tensor | None = None  # or its observed part

    @property
    def law(self) -> LabelLaw:
        return self.labels.owner.op.law

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.labels)

    @property
    def n_rows(self) -> int:
        """How many independent sets the batch axes hold."""
        return math.prod(self.shape[:-1])

    @property
    def parts(self) -> list[Tensor]:
        own = self.hidden, self.summary, self.variable, self.observed
        return [rv for rv in own if rv is not None]

    @property
    def name(self) -> str:
        """The name that the user gave."""
        first, name = self.parts[0], self.parts[0].name
        return name if first is self.hidden or first is self.labels else name.rsplit("_", 1)[0]

    @property
    def labels_name(self) -> str:
        return self.name if self.hidden is None else f"{self.name}_labels"

    @property
    def is_latent(self) -> bool:
        return self.observed is not self.labels

    @property
    def is_private(self) -> bool:
        """Whether the labels are no variable of the model."""
        return self.variable is None and self.observed is None

    @property
    def is_sampled(self) -> bool:
        return self.variable is not None or self.summary is not None

    @property
    def value(self) -> Tensor | None:
        return self.model.rvs_to_values.get(self.variable)

    @property
    def data(self) -> Tensor | None:
        return self.model.rvs_to_values.get(self.hidden)

    @property
    def components(self) -> list[Tensor]:
        return [] if self.hidden is None else self.hidden.owner.inputs[1:]

    @cached_property
    def free_mask(self) -> np.ndarray:
        """Which labels the free variable holds."""
        if self.variable is None or self.variable is self.labels:
            return np.full(self.shape, self.is_latent)
        return np.broadcast_to(evaluate(self.variable.owner.inputs[1]), self.shape)

    def known(self) -> np.ndarray | None:
        """State numbers of shape (rows, n), with -1 where the label is not data."""
        states = None if self.hidden is None else self.hidden.owner.op.known
        if self.observed is not None:
            values = evaluate(self.model.rvs_to_values[self.observed]).astype(float).ravel()
            states = np.full(self.shape, -1, np.int8)
            states[~self.free_mask] = known_states(values, self.law.convention, "Observed labels")
            if (states[~self.free_mask] < 0).any():
                raise ValueError(
                    f"The observed labels {self.name!r} hold NaN, which pm.set_data cannot bring "
                    "in. Define the model again, with those labels as observed=."
                )
        return (
            None if states is None else np.broadcast_to(states, self.shape).reshape(self.n_rows, -1)
        )

    def _behind(self, graphs: Sequence[Tensor]) -> list[Tensor]:
        return values_behind(self.model, self.model.replace_rvs_by_values(list(graphs)))

    @cached_property
    def prior_parents(self) -> list[Tensor]:
        """The value variables behind beta and the field."""
        return self._behind(self.labels.owner.inputs[2:])

    @cached_property
    def has_random_field(self) -> bool:
        return bool(self._behind(self.labels.owner.inputs[3:]))

    @cached_property
    def readers(self) -> list[Tensor]:
        """The variables and potentials whose log-density reads the labels' variable.

        That includes the children of a variable whose bounds read it, so the values are searched.
        """
        if self.variable is None:
            return []
        model = self.model
        return [
            term
            for term in (*distinct(model.basic_RVs), *model.potentials)
            if term not in self.parts
            and not isinstance(term.owner.op, SummaryRV)
            and self.value in self._behind(_inputs_of(model, term))
        ]

    @cached_property
    def data_parents(self) -> list[Tensor]:
        """The value variables that decide what the data say about the labels."""
        graphs = [graph for term in self.readers for graph in _inputs_of(self.model, term)]
        return [v for v in self._behind([*self.components, *graphs]) if v is not self.value]

    @cached_property
    def state_parents(self) -> set[Tensor]:
        """Those of `data_parents` that may tell the states apart, as a common scale does not."""
        stacked = stacked_parameters(self.components) if self.components else None
        graphs = [p for p in stacked if p.type.shape[0] != 1] if stacked else self.components[:]
        for term in self.readers:
            graphs += [g for g in _inputs_of(self.model, term) if self.value in self._behind([g])]
        return set(self._behind(graphs)) - {self.value}

    @property
    def has_parameters_by_state(self) -> bool:
        """Whether an empty class would leave some parameter to its prior."""
        is_symmetric = self.hidden is not None and isinstance(
            self.hidden.owner.op, SymmetricNormalRV
        )
        is_signed = is_symmetric or (self.law.convention.is_ising and not self.components)
        return bool(self.data_parents) and not is_signed

    def _plan(self, suits_table: bool) -> Plan:
        beta, field = self.labels.owner.inputs[2:]
        plan = self.law.plan(beta, field, suits_table)
        if self.hidden is not None:
            return plan
        how = ("sample", "a variable of the model") if self.is_latent else ("observed", "data")
        return Plan(how[0], f"they are {how[1]}", plan.prior, plan.prior_reason)

    @cached_property
    def plan(self) -> Plan:
        """A table serves only if it serves the whole model, and one number lies behind it."""
        if (own := self._plan(suits_table=True)).prior != "table":
            return own
        sets = label_sets(self.model)
        priors = {labels: labels._plan(suits_table=True).prior for labels in sets}
        first, *others = {v for s in sets if priors[s] == "table" for v in s.prior_parents} or [
            None
        ]
        is_lone = first is not None and not others and not first.ndim and "float" in first.dtype
        is_unread = not any(first in labels.data_parents for labels in sets)
        return self._plan(is_lone and is_unread and "exchange" not in priors.values())


def _inputs_of(model: Model, term: Tensor) -> list[Tensor]:
    if term not in model.basic_RVs:
        return [term]
    return [graph for graph in term.owner.inputs if hasattr(graph.type, "ndim")]


def reads(model: Model, graphs: Sequence[Tensor], variable: Tensor) -> bool:
    return any(found is variable for found in ancestors(graphs, blockers=model.basic_RVs))


def label_sets(model: Model) -> list[LabelSet]:
    """Every set of labels in the model, observed ones too."""
    parts: dict[Tensor, dict[str, Tensor]] = {}
    for rv in distinct(model.basic_RVs):
        op = rv.owner.op
        if isinstance(op, HiddenRV | SummaryRV):
            role = "hidden" if isinstance(op, HiddenRV) else "summary"
            parts.setdefault(rv.owner.inputs[0], {})[role] = rv
        elif is_label_variable(rv):
            whole = rv.owner.inputs[0] if isinstance(op, PartialObservedRV) else rv
            parts.setdefault(whole, {})["variable" if rv in model.free_RVs else "observed"] = rv
    return [LabelSet(model, labels, **roles) for labels, roles in parts.items()]


def latent_sets(model: Model, var_name: str | None = None) -> list[LabelSet]:
    """The sets with unknown labels, or the one of them with this name."""
    sets = [labels for labels in label_sets(model) if labels.is_latent]
    if not sets:
        raise ValueError(
            "The model has no unknown labels: no Hidden distribution, and no free Ising or Potts "
            "variable. Pass the model that produced idata."
        )
    named = [labels for labels in sets if var_name in (None, labels.name, labels.labels_name)]
    if not named:
        raise ValueError(f"var_name must be one of {[s.name for s in sets]}, got {var_name!r}.")
    return named


def sharing_components(sets: Sequence[LabelSet]) -> list[list[LabelSet]]:
    """Groups of sets whose states mean the same, since their components share parameters."""
    groups: list[list[LabelSet]] = []
    for new in sets:
        linked = [
            group
            for group in groups
            if group[0].law.n_states == new.law.n_states
            and any(old.state_parents & new.state_parents for old in group)
        ]
        groups = [group for group in groups if group not in linked]
        groups.append([*(old for group in linked for old in group), new])
    return groups


def plan(*, model: Model | None = None, var_name: str | None = None) -> Plan:
    """How `pm.sample()` will treat a model's labels and their prior's log Z, and why.

    `var_name` chooses among several sets of labels.
    """
    sets = label_sets(current_model(model))
    named = [labels for labels in sets if var_name in (None, labels.name)]
    if len(named) != 1:
        raise ValueError(f"var_name must be one of {[s.name for s in sets]}, got {var_name!r}.")
    return named[0].plan
