"""Models and options that `pm.sample()` would get wrong, refused before it draws anything."""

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
from pymc_hidden_ising.distributions.pymc_internals import refuse_densities_after_sampling
from pymc_hidden_ising.structure.label_sets import LabelSet, reads
from pymc_hidden_ising.structure.ownership import reached, run_on
from pymc_hidden_ising.tape.op_names import GATHERS, op_name


def refuse_unsupported(labels: LabelSet) -> None:
    """Raise if the model uses these labels, or `pm.sample()` was called, in a way that fails."""
    _refuse_reading_the_summary(labels)
    _refuse_indexing_by_signs(labels)
    refuse_densities_after_sampling()


def _refuse_reading_the_summary(labels: LabelSet) -> None:
    """The summary is only recorded, so a term that read it would not move the labels."""
    model, summary = labels.model, labels.summary
    if summary is None:
        return
    terms = [rv for rv in model.basic_RVs if reads(model, rv.owner.inputs, summary)]
    terms += [term for term in model.potentials if reads(model, [term], summary)]
    if terms or summary in model.observed_RVs:
        use = f"the term {terms[0].name!r} reads it" if terms else "it is observed"
        raise ValueError(
            f"{summary.name!r} only records the sampled labels and cannot inform them, but {use}. "
            "Make the labels an Ising or Potts variable, and write the term as a function of "
            "that. A Deterministic may read the summary."
        )


def _all_labels(graphs: list[Tensor], parts: list[Tensor], sign: int) -> list[Tensor]:
    fills = {rv: rv.type.filter_variable(pt.full(shape_of(rv), sign, rv.dtype)) for rv in parts}
    return substitute(graphs, fills)


def _refuse_indexing_by_signs(labels: LabelSet) -> None:
    """In `mu[z]`, -1 and +1 both pick the second of two entries."""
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
