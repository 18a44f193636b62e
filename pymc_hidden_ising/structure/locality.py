"""Split log-density terms into node potentials and a remainder that mixes labels."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor import scalar
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.math import All, Sum

from pymc_hidden_ising.distributions.graph_tools import Tensor, substitute, unless_changed
from pymc_hidden_ising.structure.ownership import MANY, NONE, Ownership


def _elementwise_conditions(condition: Tensor) -> Iterator[Tensor]:
    op = getattr(condition.owner, "op", None)
    if isinstance(op, All | MakeVector | ScalarFromTensor):
        for part in condition.owner.inputs:
            yield from _elementwise_conditions(part)
    else:
        yield condition


def checks_as_terms(terms: Sequence[Tensor], keep: bool) -> list[Tensor]:
    """Replace parameter checks, which reduce over all nodes, by elementwise terms of 0 or -inf."""
    terms = list(terms)
    while check := next(
        (n for n in toposort(terms) if isinstance(n.op, CheckParameterValue)), None
    ):
        terms = substitute(terms, {check.outputs[0]: check.inputs[0]})
        for condition in check.inputs[1:] if keep else ():
            terms += [pt.where(part, 0.0, -np.inf) for part in _elementwise_conditions(condition)]
    return terms


def _addends(term: Tensor, factor: Any, ownership: Ownership) -> Iterator[tuple[Tensor, Any]]:
    """Pairs (tensor, scalar factor) whose sums add up to the term, split while they mix labels."""
    owners = ownership.of(term)
    if owners is None:
        return
    parts: list[tuple[Tensor, Any]] = []
    if (owners == MANY).any():
        inputs, operation = term.owner.inputs, getattr(term.owner.op, "scalar_op", None)
        varying = [variable for variable in inputs if ownership.of(variable) is not None]
        others = [variable for variable in inputs if variable not in varying]
        if isinstance(term.owner.op, Sum):
            parts = [(inputs[0], factor)]
        elif any(ownership.shape(variable) != owners.shape for variable in varying):
            pass  # broadcasting, or another reduction
        elif isinstance(operation, scalar.Add | scalar.Identity):
            parts = [(variable, factor) for variable in inputs]
        elif isinstance(operation, scalar.Sub | scalar.Neg):
            parts = [*((variable, factor) for variable in inputs[:-1]), (inputs[-1], -factor)]
        elif isinstance(operation, scalar.Mul) and len(varying) == 1 and not term.ndim:
            parts = [(varying[0], pt.mul(factor, *others))]
    if not parts:
        yield term, factor
    for part, part_factor in parts:
        yield from _addends(part, part_factor, ownership)


def _per_label(term: Tensor, owners: np.ndarray, n_labels: int) -> Tensor:
    """The sum of each label's elements of the term."""
    flat, per_label = owners.ravel(), owners.size // n_labels
    if np.array_equal(flat, np.repeat(np.arange(n_labels), per_label)):
        return term.reshape((n_labels, per_label)).sum(axis=1)
    owned = np.flatnonzero(flat != NONE)
    return pt.zeros(n_labels, dtype="float64")[flat[owned]].inc(term.ravel()[owned])


def in_each_state(graph: Tensor, labels: Tensor, values: np.ndarray, shape: tuple) -> Tensor:
    """The graph with all the labels set to each value in turn, stacked."""
    fills = (pt.full(shape, value, dtype=labels.dtype) for value in values)
    return pt.stack(
        [substitute([graph], {labels: labels.type.filter_variable(f)})[0] for f in fills]
    )


def split_terms(
    terms: Sequence[Tensor],
    labels: Tensor,
    values: np.ndarray,
    point: dict[str, Any],
    check_bounds: bool,
) -> tuple[Tensor, Tensor | None]:
    """Potentials of shape (K, number of labels), and the scalar remainder, if there is one.

    Where each element of a term depends on one label, setting all labels to a state at once
    gives every label's potential for that state.
    """
    terms = checks_as_terms(terms, check_bounds)
    ownership, start = Ownership(terms, labels, point), np.asarray(point[labels.name])
    local, remainder = pt.zeros(start.size, dtype="float64"), None
    for term in terms:
        for addend, factor in _addends(term, 1.0, ownership):
            owners = ownership.of(addend)
            assert owners is not None
            if (owners == MANY).any():
                remainder = factor * addend.sum() + (0.0 if remainder is None else remainder)
            else:
                local = local + factor * _per_label(addend, owners, start.size)
    potentials = in_each_state(local, labels, values, start.shape)
    for data in ownership.assumed:
        stale = f"{data.name!r} changed after this LabelStep was made. Make a new one."
        potentials = unless_changed(potentials, data, stale)
    return pt.where(pt.isnan(potentials), -np.inf, potentials), remainder
