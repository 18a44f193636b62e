"""PyTensor's Ops on a recorder. One without a rule here runs its own `perform`."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial, reduce
from operator import itemgetter
from pkgutil import resolve_name
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise

from pymc_hidden_ising.tape import arrays
from pymc_hidden_ising.tape.op_names import MOVERS, SCATTERS, SHAPES, op_name
from pymc_hidden_ising.tape.recorder import SMALL, Recorder, ShapeChanged, Value, constant

_MOST_ROWS = 32  # of a triangular matrix, past which LAPACK is quicker
_ZERO, _ONE = 0.0, 1.0

#: Each scalar Op as nested tuples of an operation and its operands. An int is an input's position.
_ARITHMETIC: dict[str, tuple] = {
    "Add": ("add", 0, 1),
    "Sub": ("subtract", 0, 1),
    "Mul": ("multiply", 0, 1),
    "TrueDiv": ("divide", 0, 1),
    "Switch": ("where", 0, 1, 2),
    "Pow": ("power", 0, 1),
    "Neg": ("multiply", -_ONE, 0),
    "Sqr": ("multiply", 0, 0),
    "Reciprocal": ("divide", _ONE, 0),
    "Clip": ("where", ("less", 0, 1), 1, ("minimum", 0, 2)),
    "Sigmoid": ("divide", _ONE, ("add", _ONE, ("exp", ("multiply", -_ONE, 0)))),
    "Softplus": ("add", ("maximum", 0, _ZERO), ("log1p", ("exp", ("multiply", -_ONE, ("abs", 0))))),
    "Log1mexp": (
        "where",
        ("less", 0, math.log(0.5)),
        ("log1p", ("multiply", -_ONE, ("exp", 0))),
        ("log", ("multiply", -_ONE, ("expm1", 0))),
    ),
    **{name: (name.lower(), 0, 1) for name in ("Maximum", "Minimum")},
    **{n: (n.lower(), 0) for n in ("Abs", "Sqrt", "Exp", "Expm1", "Log", "Log1p", "GammaLn")},
}
_LOGIC: dict[str, tuple] = {
    "LT": ("less", 0, 1),
    "GT": ("less", 1, 0),
    "LE": ("less_equal", 0, 1),
    "GE": ("less_equal", 1, 0),
    "EQ": ("equal", 0, 1),
    "NEQ": ("not_equal", 0, 1),
    "AND": ("and", 0, 1),
    "OR": ("or", 0, 1),
    "Invert": ("equal", 0, _ZERO),
    "IsNan": ("not_equal", 0, 0),
    "Switch": ("where", 0, 1, 2),
}
_COPIES = {"Cast", "Identity", "Second"}
_ANY_NUMBER = {"Add", "Mul", "AND", "OR", "Maximum", "Minimum"}  # of inputs


def _scalar_name(op: Any) -> str:
    return type(op.scalar_op).__name__.removeprefix("Scalar")


def _formula(node: Apply) -> tuple | None:
    """None for integers, whose arithmetic is not that of doubles."""
    kind = np.dtype(node.outputs[0].dtype).kind
    return {"f": _ARITHMETIC, "b": _LOGIC}.get(kind, {}).get(_scalar_name(node.op))


def _applied(recorder: Recorder, formula: Any, *inputs: Value) -> Value:
    if not isinstance(formula, tuple):
        return inputs[formula] if isinstance(formula, int) else constant(formula)
    return recorder.apply(formula[0], *(_applied(recorder, part, *inputs) for part in formula[1:]))


def _elementwise(recorder: Recorder, node: Apply, inputs: list[Value]) -> Value | None:
    name, dtype = _scalar_name(node.op), np.dtype(node.outputs[0].dtype)
    if formula := _formula(node):
        apply = partial(_applied, recorder, formula)
        return reduce(apply, inputs) if name in _ANY_NUMBER else apply(*inputs)
    if name in _COPIES:
        shape, value = np.broadcast_shapes(*(own.shape for own in inputs)), inputs[-1]
        if np.asarray(value.example).dtype != dtype:
            value = recorder.call(partial(np.asarray, dtype=dtype), value)
        return recorder.move(partial(np.broadcast_to, shape=shape), value)
    path, n_inputs, _ = getattr(node.op.scalar_op, "nfunc_spec", ("", None, None))
    if n_inputs != len(inputs) or dtype.kind != "f":
        return None
    function = resolve_name(path if "." in path else f"numpy.{path}")
    return recorder.call(lambda *given: function(*[np.asarray(x, float) for x in given]), *inputs)


def _perform(node: Apply, *inputs: Any) -> list:
    results: list = [[None] for _ in node.outputs]
    node.op.perform(node, list(inputs), results)
    return [result for (result,) in results]


def _performed(recorder: Recorder, node: Apply, inputs: list[Value]) -> list[Value]:
    """The Op gets the dtypes that it expects, and must give the shapes that it first gave."""
    dtypes = [v.dtype if hasattr(v.type, "broadcastable") else None for v in node.inputs]
    recorded: list[list] = []

    def perform(*given: Any) -> list:
        typed = [np.asarray(x, t) if t else x for x, t in zip(given, dtypes, strict=True)]
        results = _perform(node, *typed)
        shapes = [getattr(result, "shape", ()) for result in results]
        if not recorded:
            recorded.append(shapes)
        elif shapes != recorded[0]:
            raise ShapeChanged
        return results

    results = recorder.call(perform, *inputs)
    return [recorder.call(itemgetter(i), results) for i in range(len(node.outputs))]


def _moved(recorder: Recorder, node: Apply, inputs: list[Value]) -> Value | None:
    """For an Op that copies elements to where its other inputs, if constant, say."""
    op, name = node.op, op_name(node.op)
    if name == "MakeVector" and op.dtype in ("bool", "float64") and inputs:
        return recorder.move(lambda *parts: np.array(parts), *inputs)
    if name == "Join" and hasattr(op, "axis"):
        return arrays.joined(recorder, inputs, op.axis)
    if name == "Join" and inputs[0].is_constant:  # in PyTensor 2
        return arrays.joined(recorder, inputs[1:], int(inputs[0].example))
    count = 2 if name in SCATTERS else 1
    if name not in {*MOVERS, *SCATTERS, "ExtractDiag"} or not all(
        own.is_constant for own in inputs[count:]
    ):
        return None
    data, steering = inputs[:count], [own.example for own in inputs[count:]]

    def move(*given: Any) -> np.ndarray:
        return _perform(node, *map(np.asarray, given), *steering)[0]

    if name in ("DimShuffle", "Reshape", "SpecifyShape"):  # whose `perform` is slow and common
        shape, order = move(data[0].example).shape, getattr(op, "shuffle", None)
        axes = [*order, *op.drop] if order is not None else range(len(data[0].shape))
        return recorder.move(lambda x: np.asarray(x).transpose(axes).reshape(shape), *data)
    if name not in SCATTERS:
        return recorder.move(move, *data)
    if not node.outputs[0].dtype.startswith("float") or data[0].size > SMALL:
        return None
    base, part = (recorder.apply("add", own, constant(_ZERO)) for own in data)  # as doubles
    if op.set_instead_of_inc:
        return recorder.move(move, base, part)
    if move(np.zeros(base.shape), np.ones(part.shape)).max(initial=0) > 1:
        return None
    shape = base.shape
    spread = recorder.move(lambda own: move(np.zeros(shape, np.asarray(own).dtype), own), part)
    return recorder.apply("add", base, spread)


def _product(recorder: Recorder, left: Value, right: Value) -> Value:
    """As `np.matmul`, which lends a vector an axis for the time being."""
    axes = (-2,) * (len(left.shape) == 1) + (-1,) * (len(right.shape) == 1)
    if -2 in axes:
        left = recorder.move(itemgetter(None), left)
    if -1 in axes:
        right = recorder.move(itemgetter(np.s_[:, None]), right)
    found = arrays.product(recorder, left, right)
    return recorder.move(partial(np.squeeze, axis=axes), found) if axes else found


def _of_matrices(recorder: Recorder, node: Apply, inputs: list[Value]) -> Value | None:
    op, name, first = getattr(node.op, "core_op", node.op), op_name(node.op), inputs[0]
    if name in ("Dot", "BatchedDot"):
        is_plain = op is node.op or all(len(core) == 2 for core in node.op.inputs_sig)
        return _product(recorder, *inputs) if is_plain else None
    if (
        name == "AllocDiag"
        and op is not node.op
        and node.op.inputs_sig[0][1:] == ()
        and not op.offset
    ):
        eye = np.eye(first.shape[-1], dtype=bool)
        return recorder.move(lambda diagonal: np.where(eye, diagonal[..., None], 0), first)
    if name not in ("Cholesky", "SolveTriangular") or not 0 < first.shape[-1] <= _MOST_ROWS:
        return None
    if name == "Cholesky":
        turned = (lambda value: value) if op.lower else partial(arrays.transposed, recorder)
        return turned(arrays.cholesky(recorder, turned(first)))
    if op.unit_diagonal or (op is node.op and inputs[1].size > SMALL):
        return None
    if op.b_ndim == 2:
        return arrays.solved(recorder, first, inputs[1], op.lower)
    column = recorder.move(itemgetter(np.s_[..., None]), inputs[1])
    return recorder.move(
        itemgetter(np.s_[..., 0]), arrays.solved(recorder, first, column, op.lower)
    )


def _by_rule(recorder: Recorder, node: Apply, inputs: list[Value]) -> Value | None:
    op = node.op
    if isinstance(op, Elemwise):
        return _elementwise(recorder, node, inputs)
    if not isinstance(op, Blockwise) and (moved := _moved(recorder, node, inputs)):
        return moved
    is_float = getattr(node.outputs[0], "dtype", "").startswith("float")
    if isinstance(op, CAReduce) and (formula := _formula(node)) and inputs[0].size:
        if is_float == (np.asarray(inputs[0].example).dtype.kind == "f"):
            axes = tuple(range(node.inputs[0].ndim)) if op.axis is None else op.axis
            return arrays.reduced(recorder, formula[0], inputs[0], axes)
    elif is_float and type(op).__name__ == "CumOp" and op.mode == "add" and op.axis is not None:
        return (
            arrays.running_sums(recorder, inputs[0], op.axis) if inputs[0].size <= SMALL else None
        )
    return _of_matrices(recorder, node, inputs) if is_float else None


def _recorded(recorder: Recorder, node: Apply, inputs: list[Value]) -> list[Value]:
    if op_name(node.op) in SHAPES:
        return [constant(_perform(node, np.asarray(inputs[0].example))[0])]
    if isinstance(node.op, OpFromGraph):
        return record(recorder, node.op.fgraph, inputs)
    if type(node.op).__name__ == "Split" and all(own.is_constant for own in inputs[1:]):
        steering = [np.asarray(own.example) for own in inputs[1:]]
        return [
            recorder.move(lambda x, i=i: _perform(node, x, *steering)[i], inputs[0])
            for i in range(len(node.outputs))
        ]
    if inputs and len(node.outputs) == 1 and (found := _by_rule(recorder, node, inputs)):
        return [found]
    return _performed(recorder, node, inputs)


def record(recorder: Recorder, graph: Any, inputs: Sequence[Value]) -> list[Value]:
    """The values of a function graph's outputs. Each example is dropped after its last use."""
    values, nodes = dict(zip(graph.inputs, inputs, strict=True)), list(toposort(graph.outputs))
    uses = Counter([*graph.outputs, *(variable for node in nodes for variable in node.inputs)])

    def use(variable: Any) -> Value:
        if isinstance(variable, Constant):
            values.setdefault(variable, constant(variable.data))
        uses[variable] -= 1
        return values[variable] if uses[variable] else values.pop(variable)

    for node in nodes:
        results = _recorded(recorder, node, list(map(use, node.inputs)))
        values.update(zip(node.outputs, results, strict=True))
    return list(map(use, graph.outputs))


def is_slow(node: Apply) -> bool:
    """Whether a replay would loop in Python, or be recorded anew for most inputs."""
    op, name = node.op, op_name(node.op)
    if isinstance(op, OpFromGraph):
        return any(map(is_slow, toposort(op.fgraph.outputs)))
    if isinstance(op, Elemwise):
        has_rule = _scalar_name(op) in {*_ARITHMETIC, *_LOGIC, *_COPIES}
        return not (has_rule or hasattr(op.scalar_op, "nfunc_spec"))
    if isinstance(op, Blockwise) and type(op.core_op).__module__.startswith("pytensor."):
        return name not in ("Dot", "AllocDiag", "Cholesky", "SolveTriangular")
    masks = [v for v in node.inputs[1:] if getattr(v, "dtype", "") == "bool" and v.owner]
    is_masked = name.startswith("AdvancedSubtensor") and bool(masks)
    return is_masked or name in ("Nonzero", "Unique") or isinstance(op, HasInnerGraph)
