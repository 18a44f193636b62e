"""All that leans on PyTensor's private parts, or that differs between its versions 2 and 3."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.link.basic import Container
from pytensor.tensor.basic import infer_shape_db
from pytensor.tensor.rewriting.shape import ShapeFeature

from pymc_hidden_ising.tape.op_names import RENAMERS, op_name


def without_named_dims(graph: Variable) -> Variable:
    """The same graph with the Ops of `pymc.dims`, which lack gradients, turned into plain ones."""
    if not any(v.owner and op_name(v.owner.op) in RENAMERS for v in ancestors([graph])):
        return graph
    copy = FunctionGraph(outputs=[graph], clone=True, copy_inputs=False, copy_orphans=False)
    return rewrite_graph(copy, include=("lower_xtensor",)).outputs[0]


class OpWithPullback(Op):
    """Subclasses define `compute`, from arrays to a tuple of results, and `pullback`."""

    def perform(self, node: Apply, inputs: list, outputs: list) -> None:
        for output, value in zip(outputs, self.compute(*inputs), strict=True):
            output[0] = np.asarray(value)

    def L_op(self, inputs: list, outputs: list, cotangents: list) -> list:
        """PyTensor 2 calls this, and without it PyMC 5 would silently fall back on Slice."""
        return self.pullback(inputs, outputs, cotangents)


class _NanForMasked(Container):
    def _store(self, value: Any) -> None:
        if isinstance(value, np.ma.MaskedArray):
            if not self.type.dtype.startswith("float"):
                raise ValueError(f"Define pm.Data({self.name!r}) with floats, so it can hold NaN.")
            value = np.ma.filled(value.astype(self.type.dtype), np.nan)
        Container.__set__(self, value)

    data = value = property(Container.__get__, _store)


def keep_missing_as_nan(graphs: Sequence[Variable]) -> None:
    """Make every `pm.Data` behind the graphs hold NaN for missing values, now and later.

    `pm.set_data` turns NaN into a masked array, whose mask a compiled function would ignore.
    """
    for root in graph_inputs(graphs):
        is_data = isinstance(root, SharedVariable) and root.name and hasattr(root.type, "dtype")
        if is_data and type(root.container) is Container:
            root.container.__class__ = _NanForMasked
            root.container.value = root.container.value


def without_traces(outputs: Sequence[Variable]) -> list:
    """A copy of the graphs that forgets where each part was written.

    PyTensor 2 triples a constant's stack trace with each slice of unknown length that it
    simplifies, so that twenty slices use up all the memory.
    """
    copies = clone_replace(list(outputs))
    for variable in ancestors(copies):
        if variable.owner or isinstance(variable, Constant):
            variable.tag.trace = []
    return copies


def with_inferred_shapes(graph: Any) -> Any:
    """Without the random variables that only lend their shapes, and would be drawn to do so."""
    copy = FunctionGraph(outputs=[graph], features=[ShapeFeature()], copy_inputs=False)
    infer_shape_db.default_query.rewrite(copy)
    return copy.outputs[0]
