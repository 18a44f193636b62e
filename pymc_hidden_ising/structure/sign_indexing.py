"""Refusing `mu[z]` for Ising labels, where -1 and +1 both pick the second of two entries."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from pymc_hidden_ising.distributions.graph_tools import (
    Tensor,
    kind_of,
    numpy_function,
    shape_of,
    substitute,
)
from pymc_hidden_ising.distributions.pytensor_internals import GATHERS, op_name
from pymc_hidden_ising.structure.label_sets import LabelSet
from pymc_hidden_ising.structure.ownership import reached, run_on


def _all_labels(graphs: list[Tensor], parts: list[Tensor], sign: int) -> list[Tensor]:
    fills = {rv: rv.type.filter_variable(pt.full(shape_of(rv), sign, rv.dtype)) for rv in parts}
    return substitute(graphs, fills)


def refuse_indexing_by_signs(labels: LabelSet) -> None:
    model, parts = labels.model, [rv for rv in (labels.variable, labels.observed) if rv is not None]
    if not (labels.law.convention.is_ising and parts):
        return
    for node in reached([*model.basic_RVs, *model.potentials, *model.deterministics], set(parts)):
        indices = node.inputs[1:]
        if op_name(node.op) not in {"Subtensor", *GATHERS} or not set(parts) & set(
            ancestors(indices)
        ):
            continue
        both = [_all_labels(indices, parts, sign) for sign in (-1, 1)]
        if any(kind_of(index) == "random" for index in both[0] if hasattr(index, "dtype")):
            continue
        minus, plus = (numpy_function([], graphs)() for graphs in both)
        if not any((np.asarray(index) == -1).all() for index in minus):
            continue
        shape = shape_of(node.inputs[0])
        entries = {0: np.arange(np.prod(shape)).reshape(shape)}
        if 2 in shape and np.array_equal(
            run_on(node, [None, *minus], entries), run_on(node, [None, *plus], entries)
        ):
            raise ValueError(
                f"The Ising labels {labels.name!r} index an axis of length 2, but they are -1 and "
                "+1, which both pick its last entry. Use Potts with n_states=2 and twice the "
                "beta, whose labels are 0 and 1, or index by (z + 1) // 2."
            )
