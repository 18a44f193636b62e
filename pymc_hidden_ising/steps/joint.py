"""A model's joint density of parameters and labels, and one chain's place in it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.blocking import DictToArrayBijection, RaveledVars
from pymc.sampling.mcmc import assign_step_methods
from pymc.step_methods import STEP_METHODS
from pytensor.gradient import NullTypeGradError

from pymc_hidden_ising._base.messages import logger
from pymc_hidden_ising.distributions.graph_tools import (
    Model,
    Point,
    Tensor,
    as_tensor,
    point_function,
    values_behind,
)
from pymc_hidden_ising.distributions.pymc_internals import StepWithNuts, distinct, model_with_logp
from pymc_hidden_ising.distributions.pytensor_internals import without_named_dims
from pymc_hidden_ising.graphs.nodes import show
from pymc_hidden_ising.steps.kept_labels import KeptLabels
from pymc_hidden_ising.structure.conditional import Conditional
from pymc_hidden_ising.structure.label_sets import LabelSet


def ravel(point: Point, variables: Sequence[Tensor]) -> RaveledVars:
    return DictToArrayBijection.map({variable.name: point[variable.name] for variable in variables})


def with_values(point: Point, like: RaveledVars, values: np.ndarray) -> Point:
    return DictToArrayBijection.rmap(RaveledVars(values, like.point_map_info), point)


class Snapshot(NamedTuple):
    point: Point
    states: list[np.ndarray]
    laws: list[tuple[list, list]]


class Joint:
    """The density leaves out each log Z that no solver gives, so NUTS must not move what is in one.

    `owned` are the value variables that this chain may move.
    """

    point: Point

    def __init__(
        self,
        model: Model,
        sets: Sequence[LabelSet],
        owned: Sequence[Tensor],
        point: Point,
        options: dict[str, Any],
    ) -> None:
        self.model, self.options = model, options
        label_values = {labels.value for labels in sets} - {None}
        self.kept = [
            KeptLabels(
                labels,
                is_swept=labels.is_latent and (labels.value is None or labels.value in owned),
                reads_other_labels=bool(label_values & set(labels.data_parents)),
            )
            for labels in sets
        ]
        #: Whether one set's potentials depend on another's labels.
        self.is_interacting = any(
            label_values & {*labels.data_parents, *labels.prior_parents} for labels in sets
        )
        terms = self._terms()
        self.terms = [term for _, term in terms]
        logp = pt.add(pt.zeros((), "float64"), *(term.sum() for term in self.terms))
        self.given_labels = model_with_logp(model, logp)
        for labels in self.kept:
            labels.commit(dict(point))  # so that every shared variable has its shape
            read = [
                term
                for owner, term in terms
                if owner is not labels and labels.set.value in values_behind(model, [term])
            ]
            labels.conditional = Conditional(labels.set, labels.data, read * labels.is_swept, point)
            if labels.conditional.remainder is not None:
                labels.remainder = point_function(model, [labels.conditional.remainder], **options)
                logger.info(
                    f"{labels.set.name}: some terms of the model depend on several labels at once, "
                    "so each label's update evaluates them anew. That is exact, but slow on a "
                    "large graph."
                )
        outputs = [output for labels in self.kept for output in labels.conditional.outputs]
        self._laws = point_function(model, outputs, **options) if outputs else None
        self._assign(owned, point)

    def _terms(self) -> list[tuple[KeptLabels | None, Tensor]]:
        """Each term, and the labels whose own prior or table it is."""
        model, owners = self.model, {rv: kept for kept in self.kept for rv in kept.set.parts}
        ordinary = [
            rv
            for rv in distinct(model.basic_RVs)
            if rv not in owners or (owners[rv].has_prior_term and not owners[rv].set.is_private)
        ] + model.potentials
        logps = model.logp(ordinary, sum=False) if ordinary else []
        terms = [
            (owners.get(rv), as_tensor(logp)) for rv, logp in zip(ordinary, logps, strict=True)
        ]
        for labels in self.kept:
            private = labels.private_terms()
            terms += [(labels, term) for term in private and model.replace_rvs_by_values(private)]
        return [(owner, without_named_dims(term)) for owner, term in terms]

    def _assign(self, owned: Sequence[Tensor], point: Point) -> None:
        """Share out the variables: behind a simulated log Z, for NUTS, or for other steps."""
        model, sets = self.model, [labels.set for labels in self.kept]
        self.simulated = [
            labels
            for labels in self.kept
            if labels.set.plan.prior in ("table", "exchange")
            and set(labels.set.prior_parents) & set(owned)
        ]
        behind = {value for labels in self.simulated for value in labels.set.prior_parents}
        self.prior_variables = [value for value in owned if value in behind]
        parts = {
            model.rvs_to_values[rv]
            for labels in sets
            for rv in (labels.variable, labels.summary)
            if rv is not None
        }
        rest = [value for value in owned if value not in behind | parts]
        self.smooth: list[Tensor] = rest
        #: PyMC's choice of step for each variable that NUTS cannot move.
        self.other_steps: dict[type, list[Tensor]] = {}
        try:
            if all(value.dtype.startswith("float") for value in rest):
                return self._compile(point)
        except (NotImplementedError, NullTypeGradError):
            pass
        # PyMC insists that the density read every continuous variable.
        unread = [0 * as_tensor(value).sum() for value in model.value_vars]
        connected = model_with_logp(model, pt.add(self.given_labels.logp(), *unread))
        methods = [method for method in STEP_METHODS if not issubclass(method, StepWithNuts)]
        for method, values in assign_step_methods(connected, None, methods)[1].items():
            if chosen := [value for value in values if value in rest]:
                self.other_steps[method] = chosen
        self.smooth = self.other_steps.pop(pm.NUTS, [])
        return self._compile(point)

    def _compile(self, point: Point) -> None:
        if not self.smooth:
            self._value = point_function(self.model, [self.given_labels.logp()], **self.options)
            return
        with self.model:
            #: The density and its gradient, as NUTS takes them.
            self.value_and_gradient = self.given_labels.logp_dlogp_function(
                self.smooth, ravel_inputs=True, initial_point=point, **self.options
            )

    def start_at(self, point: Point) -> None:
        """Read the data and the point anew. Labels that the model does not hold are kept."""
        for labels in self.kept:
            if labels.data:
                labels.data.refresh()
            labels.conditional.refresh()
            labels.read(point)
        self.point = point
        self.commit()
        if not self.move_to(point):
            raise self._improper(point)

    def _improper(self, point: Point) -> ValueError:
        for labels, rows in zip(self.kept, self.rows_at(point), strict=True):
            for row in rows:
                potentials = row.target(labels.graph).per_node()  # which refuses a negative beta
                if (impossible := ~np.isfinite(potentials.max(axis=0))).any():
                    nodes = labels.set.law.couplings[0].nodes[impossible]
                    return ValueError(
                        f"At the initial point, every state of {labels.set.name!r} is impossible "
                        f"at the nodes {show(nodes)}. Check their data and offsets, or give the "
                        "parameters an initval that fits."
                    )
        return ValueError("The initial point defines no distribution over the labels.")

    def rows_at(self, point: Point) -> list[list]:
        with np.errstate(all="ignore"):
            values = iter(self._laws(point) if self._laws else ())
            return [labels.conditional.rows(values) for labels in self.kept]

    def move_to(self, point: Point) -> bool:
        """Change the parameters, unless the labels would have no law there."""
        all_rows, laws = self.rows_at(point), []
        for labels, rows in zip(self.kept, all_rows, strict=True):
            if not all(0 <= s < 1e300 for row in rows for s in row.strengths.tolist()):
                return False
            laws.append((rows, [row.target(labels.graph) for row in rows]))
            if not all(target.is_proper for target in laws[-1][1]):
                return False
        self._adopt(point, laws)
        return True

    def _adopt(self, point: Point, laws: list[tuple[list, list]]) -> None:
        self.point = dict(point)
        for labels, (rows, targets) in zip(self.kept, laws, strict=True):
            labels.rows, labels.targets = list(rows), list(targets)

    def snapshot(self) -> Snapshot:
        laws = [(list(labels.rows), list(labels.targets)) for labels in self.kept]
        return Snapshot(dict(self.point), [labels.states.copy() for labels in self.kept], laws)

    def restore(self, snapshot: Snapshot) -> None:
        self._adopt(snapshot.point, snapshot.laws)
        for labels, states in zip(self.kept, snapshot.states, strict=True):
            labels.states[:] = states
            labels.touch()

    def commit(self) -> None:
        for labels in self.kept:
            labels.commit(self.point)

    def sweep(self, rng: np.random.Generator, scale: float = 1.0) -> None:
        for labels in self.kept:
            if labels.is_swept:
                labels.sweep(self.point, rng, scale)
                if self.is_interacting:
                    self.commit()
                    self.move_to(self.point)

    def density(self, changes: Point | None = None) -> float:
        """The density that NUTS samples, at the present labels."""
        self.commit()
        point = self.point | (changes or {})
        with np.errstate(all="ignore"):
            if not self.smooth:
                return float(self._value(point)[0])
            return float(self.value_and_gradient(ravel(point, self.smooth), extra_vars=point)[0])

    def prior_weight(self) -> float:
        """What `density` lacks of the joint, but for the log Zs."""
        return sum(labels.prior_weight() for labels in self.kept)
