"""The random variable of data whose labels are hidden: draws, log-density and resizing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import SymbolicRandomVariable, support_point
from pymc.distributions.shape_utils import change_dist_size

from pymc_hidden_ising.distributions.components import parameters_of
from pymc_hidden_ising.distributions.data_checks import pins
from pymc_hidden_ising.distributions.discord_op import class_sizes_graph, discords_graph
from pymc_hidden_ising.distributions.emissions import (
    may_be_missing,
    node_log_densities,
    with_all_checks,
)
from pymc_hidden_ising.distributions.graph_tools import Tensor, evaluate, kind_of, shape_of
from pymc_hidden_ising.distributions.labels_rv import finish_logp, is_zero
from pymc_hidden_ising.distributions.law import LabelLaw
from pymc_hidden_ising.distributions.pymc_internals import (
    change_dist_size_of,
    logprob_of,
    name_for_printing,
    support_point_of,
)
from pymc_hidden_ising.distributions.pytensor_internals import keep_missing_as_nan
from pymc_hidden_ising.distributions.wide_ops import Refused
from pymc_hidden_ising.graphs.nodes import check_length

_KEPT_BY_THE_STEP = Refused(
    "This model's labels are sampled, and only the step that plain pm.sample() assigns has them. "
    "So it has no log-density for nutpie, find_MAP, ADVI, SMC, steps chosen by hand or "
    "pm.compute_log_likelihood. Use pm.sample() and pmhi.compute_conditional_log_likelihood; or "
    "sum the labels out, with solver='exact' on a narrow graph. If beta and the field are fixed, "
    "the approximate solver='bethe' sums them out on any graph."
)


class HiddenRV(SymbolicRandomVariable):
    """(labels, *components) -> each node's draw from the component that its label names."""

    law: LabelLaw
    known: np.ndarray | None  # state numbers of the labels that are data, and -1 for the rest
    is_sampled: bool  # whether the label step serves it, so that it has no density of its own
    index_name: Any  # of the observed table, for the answers' index

    @classmethod
    def build(
        cls,
        labels: Tensor,
        components: Sequence[Tensor],
        dtype: str,
        known: np.ndarray | None,
        is_sampled: bool = False,
        index_name: Any = None,
    ) -> Tensor:
        """The components must already have the data's full shape."""
        law, inner = labels.owner.op.law, [variable.type() for variable in (labels, *components)]
        n_own_axes = components[0].ndim - labels.ndim
        output = _choose(law, inner[0], inner[1:]).astype(dtype)
        op: Any = cls(inputs=inner, outputs=[output], ndim_supp=1 + n_own_axes)
        op.law, op.known, op.is_sampled, op.index_name = law, known, is_sampled, index_name
        name_for_printing(op, "HiddenIsing" if law.convention.is_ising else "HiddenPotts")
        return op(labels, *components)

    def draw_graph(self, labels: Tensor, components: Sequence[Tensor]) -> Tensor:
        """The Op's inner graph on other inputs."""
        return _choose(self.law, labels, components)

    def log_densities(
        self, value: Tensor, components: Sequence[Tensor], incomplete: bool | None = None
    ) -> Tensor:
        # Without the check, data of length 1 could broadcast over all the nodes.
        shape = components[0].type.shape[-self.ndim_supp :]
        value = pt.specify_shape(value, (None,) * (value.ndim - len(shape)) + shape)
        return node_log_densities(components, value, self.ndim_supp - 1, incomplete)


class HiddenIsingRV(HiddenRV):
    pass


class HiddenPottsRV(HiddenRV):
    pass


class SymmetricNormalRV(HiddenIsingRV):
    """The components are N(-theta, sigma) and N(theta, sigma), which has a quicker density."""


class SummaryRV(SymbolicRandomVariable):
    """labels -> `Sweeper.summary`, which does not depend on how the states are numbered."""

    @classmethod
    def build(cls, labels: Tensor) -> Tensor:
        law, inner = labels.owner.op.law, [labels.type()]
        states = law.convention.states(labels).astype("int8")
        agreement = 1 - discords_graph(law.graph, states) / np.maximum(
            law.graph.total_weights, 1e-300
        )
        inner.append(agreement.type())
        sizes = -pt.sort(-class_sizes_graph(law.convention.states(inner[0]), law.n_states))
        output = pt.concatenate([inner[1], sizes], axis=-1).astype(pytensor.config.floatX)
        shape = (*shape_of(labels)[:-1], len(law.couplings) + law.n_states)
        op: Any = cls(inputs=inner, outputs=[pt.specify_shape(output, shape)], ndim_supp=1)
        name_for_printing(op, "LabelSummary")
        return op(labels, agreement)


@logprob_of.register(SummaryRV)
def _summary_logp(op: SummaryRV, values: list, *_: Tensor, **__: Any) -> Tensor:
    """A function of the labels adds nothing to the prior. PyMC wants a gradient all the same."""
    return pt.where(pt.isnan(values[0]), values[0], 0).sum(axis=-1)  # no rewrite drops this


@support_point_of.register(SummaryRV)
def _summary_support_point(op: SummaryRV, rv: Tensor, *_: Tensor) -> Tensor:
    return pt.zeros(rv.type.shape)


def _choose(law: LabelLaw, labels: Tensor, per_state: Sequence[Tensor]) -> Tensor:
    states = pt.shape_padright(law.convention.states(labels), per_state[0].ndim - labels.ndim)
    chosen = per_state[0]
    for state in range(1, len(per_state)):
        chosen = pt.where(pt.eq(states, state), per_state[state], chosen)
    return chosen


def _log_z_ratio(op: HiddenRV, law: LabelLaw, labels: Tensor, log_densities: Tensor) -> Tensor:
    """log p(x) = log Z(beta, field + log-densities) - log Z(beta, field)."""
    _, size, beta, field = labels.owner.inputs
    potentials = log_densities if is_zero(field) else log_densities + law.potentials(field)
    if op.known is not None:
        potentials += pins(op.known, law.n_states)
    return finish_logp(law.log_z(beta, potentials) - law.prior_log_z(beta, field), beta, size)


def _per_coordinate(parameter: Tensor, n_own_axes: int) -> Tensor | None:
    """A parameter as a scalar or (d,) vector, or None if it varies by node or batch."""
    leading = tuple(range(parameter.ndim - n_own_axes))
    is_shared = n_own_axes <= 1 and all(parameter.type.shape[axis] == 1 for axis in leading)
    return parameter.squeeze(leading) if is_shared else None


def _symmetric_normal_logp(
    op: HiddenRV, law: LabelLaw, x: Tensor, labels: Tensor, plus: Tensor
) -> Tensor | None:
    """The states differ only by ±theta'x/sigma², so the data enter through one product."""
    n_own_axes = op.ndim_supp - 1
    theta, sigma = (_per_coordinate(p, n_own_axes) for p in plus.owner.op.dist_params(plus.owner))
    if theta is None or sigma is None or x.ndim != op.ndim_supp or labels.ndim > 1:
        return None
    keep_missing_as_nan([x, plus])
    incomplete, is_constant = may_be_missing(x), kind_of(x) == "constant"
    # Products with the data are much quicker with the nodes on the last axis.
    x = pt.constant(evaluate(x).T.copy()) if is_constant else x.T
    x = pt.specify_shape(x, plus.type.shape[::-1]).astype("float64")
    count = np.float64(law.n_nodes)
    if incomplete:
        count, x = (~pt.isnan(x)).sum(axis=-1), pt.where(pt.isnan(x), 0, x)
    slope = theta / sigma**2
    field = pt.dot(pt.broadcast_to(slope, x.type.shape[:1]), x) if n_own_axes else slope * x
    squares = (x**2).sum(axis=-1) + count * theta**2
    shared = -(squares / (2 * sigma**2) + count * pt.log(sigma * np.sqrt(2 * np.pi))).sum()
    logp = shared + _log_z_ratio(op, law, labels, np.array([[-1.0], [1.0]]) * field)
    return check_parameters(logp, sigma > 0, msg="sigma > 0")


def summed_logp(op: HiddenRV, law: LabelLaw, value: Tensor, *inputs: Tensor) -> Tensor:
    """The density with the labels summed out by `law`'s solver, which need not be the Op's own."""
    if kind_of(value) == "data":  # pm.set_data may have changed its length
        check_length(shape_of(value), law.n_nodes, "The data", value.ndim - op.ndim_supp)
    labels, *components = inputs
    if isinstance(op, SymmetricNormalRV):
        quick = _symmetric_normal_logp(op, law, value, labels, components[1])
        if quick is not None:
            return quick
    densities = op.log_densities(value, components)
    return with_all_checks(_log_z_ratio(op, law, labels, densities), densities)


@logprob_of.register(HiddenRV)
def _hidden_logp(op: HiddenRV, values: list, *inputs: Tensor, **_: Any) -> Tensor:
    if op.is_sampled:
        # PyMC looks for a gradient in every variable before it asks the steps.
        parameters = dict.fromkeys(p for rv in inputs for p in parameters_of(rv))
        return _KEPT_BY_THE_STEP(values[0], *parameters)
    return summed_logp(op, op.law, values[0], *inputs)


@support_point_of.register(HiddenRV)
def _hidden_support_point(op: HiddenRV, _rv: Tensor, labels: Tensor, *components: Tensor) -> Tensor:
    return _choose(op.law, support_point(labels), [support_point(c) for c in components])


@change_dist_size_of.register(HiddenRV)
def _resize(op: HiddenRV, rv: Tensor, new_size: Any, expand: bool = False) -> Tensor:
    labels, *components = rv.owner.inputs
    size = (*new_size, *(shape_of(labels)[:-1] if expand else ()))
    own_shape = shape_of(rv)[labels.ndim - 1 : rv.ndim - components[0].owner.op.ndim_supp]
    resized = [change_dist_size(component, (*size, *own_shape)) for component in components]
    return type(op).build(change_dist_size(labels, size), resized, rv.dtype, known=op.known)
