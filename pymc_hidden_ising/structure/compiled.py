"""A model's joint density of parameters and labels, compiled once and never changed."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError

from pymc_hidden_ising._base.messages import logger
from pymc_hidden_ising.distributions.graph_tools import (
    Model,
    Point,
    Tensor,
    as_tensor,
    point_function,
    quickest,
    values_behind,
)
from pymc_hidden_ising.distributions.labels_rv import states_logp
from pymc_hidden_ising.distributions.pymc_internals import (
    distinct,
    function_behind,
    model_with_logp,
    step_for,
)
from pymc_hidden_ising.distributions.pytensor_internals import without_named_dims
from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.structure.class_tables import class_table, densities_of
from pymc_hidden_ising.structure.conditional import Conditional, Row
from pymc_hidden_ising.structure.densities import Densities
from pymc_hidden_ising.structure.hidden_data import HiddenData
from pymc_hidden_ising.structure.label_sets import LabelSet
from pymc_hidden_ising.structure.offsets import Offsets

_WORTH_COMPILING = 8000  # densities in a gradient


class CompiledSet:
    """One set of labels. `rows` are its positions among the batch rows of all the sets."""

    conditional: Conditional
    #: Its terms that mix labels, as a function of a point.
    remainder: Any = None

    def __init__(
        self, labels: LabelSet, first_row: int, is_swept: bool, by_node: bool, point: Point
    ) -> None:
        self.set, self.is_swept, self.graph = labels, is_swept, labels.law.graph
        self.rows = range(first_row, first_row + labels.n_rows)
        self.data = None if labels.hidden is None else HiddenData(labels)
        self.densities, self.table = None, None
        if self.data:
            self.densities = Densities(self.data) if by_node else densities_of(self.data, point)
            self.table = class_table(self.densities, by_node)
        self._shared: Any = None
        #: The terms of the joint log-density that the model itself cannot have.
        self.terms = [self.table.logp] if self.table else []
        #: Whether the density has the labels' prior, as it must if a solver gives its log Z.
        self.has_prior_term = labels.plan.prior == "solver"
        if self.has_prior_term and labels.is_private:
            self._shared = pytensor.shared(np.zeros(labels.shape, np.int8), shape=labels.shape)
            self.terms.append(
                states_logp(labels.law, self._shared, *labels.labels.owner.inputs[1:])
            )

    def show(self, rows: Sequence[np.ndarray]) -> Point:
        """Put the labels where the density reads them. Returns those that belong in a point."""
        labels = self.set
        states = rows[0] if len(labels.shape) == 1 else np.reshape(rows, labels.shape)
        if self.table:
            self.table.update(states.reshape(-1))
        if self._shared is not None:
            self._shared.set_value(states)
        if labels.value is None:
            return {}
        free = states if labels.variable is labels.labels else states[labels.free_mask]
        return {labels.value.name: labels.law.convention.values.astype(labels.value.dtype)[free]}

    def read(self, point: Point) -> np.ndarray:
        """The labels that are data or that the point holds, and 0 for the rest."""
        labels, known = self.set, self.conditional.known
        states = np.zeros((labels.n_rows, self.graph.n_nodes), np.int8)
        if known is not None:
            np.maximum(known, 0, out=states)
        if labels.value is not None:
            given = labels.law.convention.states(point[labels.value.name])
            states.reshape(labels.shape)[labels.free_mask] = np.ravel(given)
        return states


class CompiledModel:
    """The density leaves out each log Z that no solver gives, so NUTS must not move what is in one.

    `owned` are the value variables that a chain may move. They are shared out among
    `prior_variables`, which lie behind a simulated log Z, `smooth` ones, and `other_steps`.
    """

    def __init__(
        self,
        model: Model,
        sets: Sequence[LabelSet],
        owned: Sequence[Tensor],
        point: Point,
        options: dict[str, Any],
        for_nuts: bool = True,
        is_long: bool = False,
    ) -> None:
        self.model, self.options, self.sets, self._for_nuts = model, options, [], for_nuts
        simulated = [s for s in sets if s.plan.prior in ("table", "exchange")]
        self._share_out(sets, {v for labels in simulated for v in labels.prior_parents}, owned)
        label_values = {labels.value for labels in sets} - {None}
        # Another library may rely on the shapes of what the density reads.
        has_guests = any(not step.__module__.startswith("pymc.") for step in self.other_steps)
        #: The set of each batch row.
        self.owners: list[CompiledSet] = []
        for labels in sets:
            is_swept = labels.is_latent and (labels.value is None or labels.value in owned)
            by_node = has_guests or bool(label_values & set(labels.data_parents))
            self.sets.append(CompiledSet(labels, len(self.owners), is_swept, by_node, point))
            self.owners += self.sets[-1:] * labels.n_rows
        #: Whether one set's potentials depend on another's labels.
        self.is_interacting = any(label_values & {*s.data_parents, *s.prior_parents} for s in sets)
        self.has_offsets = any(isinstance(own.densities, Offsets) for own in self.sets)
        self.has_label_variables = bool(label_values)
        #: The rows whose labels move, and those whose prior's log Z is simulated.
        self.swept = [row for row, owner in enumerate(self.owners) if owner.is_swept]
        self.simulated = [
            row
            for row, owner in enumerate(self.owners)
            if owner.set in simulated and set(owner.set.prior_parents) & set(owned)
        ]
        self.sweep_cost = sum(costs.sweep_cost(owner.graph) for owner in self.owners)
        sizes = (own.table.size if own.table else own.set.free_mask.size for own in self.sets)
        self.gradient_cost = costs.CALL_OVERHEAD + 8 * sum(sizes)
        n_densities = sum(
            own.data.values.size * own.graph.n_states for own in self.sets if own.data
        )
        #: Whether a thorough search, and extra moves, take seconds at most.
        self.is_small = self.sweep_cost + n_densities <= costs.SMALL_SWEEP
        n_each_time = sum(own.table.n_at_nodes for own in self.sets if own.table)
        #: For the densities. A long run on many of them repays a compiler's fused loops.
        self._hot = ({"mode": None} if is_long and n_each_time > _WORTH_COMPILING else {}) | options
        self._shown: tuple[Any, Point] = None, {}
        self.show(tuple(np.zeros(owner.graph.n_nodes, np.int8) for owner in self.owners))
        self._derive_laws(self._join_terms(), point)
        self._compile_density(point)

    def _share_out(self, sets: Sequence[LabelSet], behind: set, owned: Sequence[Tensor]) -> None:
        model = self.model
        parts = {model.rvs_to_values.get(rv) for s in sets for rv in (s.variable, s.summary)}
        self.prior_variables = [value for value in owned if value in behind]
        self.other_steps: dict[type, list[Tensor]] = {}
        for value in (value for value in owned if value not in parts):
            rv = model.values_to_rvs[value]
            step = step_for(rv, has_gradient=value.dtype.startswith("float"))
            if value not in behind:
                self.other_steps.setdefault(step, []).append(value)
            elif step is not pm.NUTS:
                raise ValueError(
                    f"{rv.name!r} needs the step {step.__name__}, but it lies behind a beta or a "
                    "field whose log Z is simulated, which that step cannot allow for. Move it "
                    "into the components, or use a graph that is narrow enough to sum out."
                )
        self.smooth = self.other_steps.pop(pm.NUTS, [])

    def _join_terms(self) -> list[CompiledSet | None]:
        """Sets `terms`. Returns for each the set whose own prior or table it is."""
        model, owners = self.model, {rv: own for own in self.sets for rv in own.set.parts}
        ordinary = [
            rv
            for rv in distinct(model.basic_RVs)
            if rv not in owners or (owners[rv].has_prior_term and not owners[rv].set.is_private)
        ] + model.potentials
        private = [term for own in self.sets for term in own.terms]
        terms = model.logp(ordinary, sum=False) if ordinary else []
        terms += model.replace_rvs_by_values(private) if private else []
        self.terms = [without_named_dims(as_tensor(term)) for term in terms]
        priors = [i for i, rv in enumerate(ordinary) if rv in model.free_RVs and rv not in owners]
        of_data = [term for i, term in enumerate(self.terms) if i not in priors]
        self.given_labels = model_with_logp(model, total_of(self.terms), total_of(of_data))
        return [*map(owners.get, ordinary), *(own for own in self.sets for _ in own.terms)]

    def _derive_laws(self, owners: list[CompiledSet | None], point: Point) -> None:
        model = self.model
        for own in self.sets:
            read = [
                term
                for owner, term in zip(owners, self.terms, strict=True)
                if own.is_swept and owner is not own
                if own.set.value in values_behind(model, [term])
            ]
            own.conditional = Conditional(own.set, own.densities, read, point)
            if own.conditional.remainder is not None:
                own.remainder = point_function(model, [own.conditional.remainder], **self.options)
                logger.info(
                    f"{own.set.name}: some terms of the model depend on several labels at once, "
                    "so each label's update evaluates them anew. That is exact, but slow on a "
                    "large graph."
                )
        #: Whether the sets' laws say all there is, whatever the other sets' labels.
        self.is_local = not (self.is_interacting or any(own.remainder for own in self.sets))
        outputs = [output for own in self.sets for output in own.conditional.outputs]
        self._laws = point_function(model, outputs, **self._hot) if outputs else None

    def _compile_density(self, point: Point) -> None:
        model, logp = self.model, self.given_labels.logp()
        #: The variables of `value_and_gradient`.
        self.differentiated = self.smooth + ([] if self._for_nuts else self.prior_variables)
        if not self.differentiated:
            self.value = point_function(model, [logp], **self.options)
            return
        make = partial(
            self.given_labels.logp_dlogp_function,
            self.differentiated,
            ravel_inputs=True,
            initial_point=point,
        )
        try:
            with model:
                #: The density and its gradient, as NUTS takes them.
                self.value_and_gradient = quickest(make, self._hot, function_behind)
        except (NotImplementedError, NullTypeGradError):
            if not (rough := [value for value in self.smooth if not _has_gradient(logp, value)]):
                raise
            for value in rough:
                self.smooth.remove(value)
                step = step_for(model.values_to_rvs[value], has_gradient=False)
                self.other_steps.setdefault(step, []).append(value)
            self._compile_density(point)

    def refresh(self) -> None:
        """Read the data again, in case `pm.set_data` has changed them."""
        self._shown = None, {}
        for own in self.sets:
            if own.densities:
                own.densities.refresh()
            own.conditional.refresh()

    def show(self, labels: tuple[np.ndarray, ...]) -> Point:
        """Let the density read these labels. Returns those that belong in a point."""
        if labels is not self._shown[0]:
            parts = (own.show(labels[own.rows.start : own.rows.stop]) for own in self.sets)
            self._shown = labels, {name: value for part in parts for name, value in part.items()}
        return self._shown[1]

    @np.errstate(all="ignore")
    def rows_at(self, point: Point) -> list[Row]:
        values = iter(self._laws(point) if self._laws else ())
        return [row for own in self.sets for row in own.conditional.rows(values)]


def total_of(terms: Sequence[Tensor]) -> Tensor:
    return pt.add(pt.zeros((), "float64"), *(term.sum() for term in terms))


def _has_gradient(logp: Tensor, value: Tensor) -> bool:
    try:
        pt.grad(logp, value, disconnected_inputs="ignore")
    except (NotImplementedError, NullTypeGradError):
        return False
    return True
