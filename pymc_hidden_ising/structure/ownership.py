"""Which label each element of a tensor depends on, proved from the graph.

Every tensor gets an integer array of owners: the label's position, NONE or MANY. An Op that only
moves data is run on the owners themselves. An Op that is not understood gives MANY, which is
always safe.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise

from pymc_hidden_ising.distributions.graph_tools import Tensor, numpy_function
from pymc_hidden_ising.tape.op_names import GATHERS, MOVERS, SCATTERS, SHAPES

NONE, MANY = -1, -2
_UNSET = np.iinfo(np.int64).max


def _merge(owners: np.ndarray, axis: Any) -> np.ndarray:
    """The owner of a value computed from all the elements along `axis`."""
    lowest = np.where(owners == NONE, _UNSET, owners).min(axis=axis, initial=_UNSET)
    highest = owners.max(axis=axis, initial=MANY)
    return np.where(lowest == _UNSET, NONE, np.where(lowest == highest, lowest, MANY))


def _combine(parts: Sequence[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    return _merge(np.stack([np.broadcast_to(part, shape) for part in parts]), 0)


def run_on(node: Apply, values: list, replaced: dict[int, np.ndarray]) -> np.ndarray:
    """The node's Op on its usual inputs, but with integer arrays at some positions."""
    inputs = [pt.constant(replaced[i]) if i in replaced else v for i, v in enumerate(node.inputs)]
    storage: list = [[None]]
    node.op.perform(
        node.op.make_node(*inputs), [replaced.get(i, v) for i, v in enumerate(values)], storage
    )
    return np.asarray(storage[0][0])


def _through_index(node: Apply, values: list, owners: dict[int, np.ndarray]) -> list[np.ndarray]:
    """For `table[labels]`: the owner of the index entry that each result came from.

    Indexing with 0s and 1s that spell the owners, a bit at a time, shows where each one lands.
    """
    base = {0: np.arange(values[0].size).reshape(values[0].shape)}
    base |= {position: np.zeros_like(owner) for position, owner in owners.items()}
    unmoved, parts = run_on(node, values, base), []
    for position, owner in owners.items():
        code, landed = owner - MANY, np.full(unmoved.shape, MANY)
        for bit in range(int(code.max(initial=0)).bit_length()):
            landed += (run_on(node, values, base | {position: code >> bit & 1}) != unmoved) << bit
        parts.append(landed)
    return parts


def _data_positions(node: Apply) -> list[int]:
    """The inputs whose elements the Op copies to its output; none if it does anything else."""
    kind = type(node.op).__name__
    if kind in SCATTERS and node.op.set_instead_of_inc:
        return [0, 1]
    if kind == "Join":
        return [i for i, variable in enumerate(node.inputs) if variable.ndim]
    return [0] if kind in MOVERS else []


def _keeps_shape(node: Apply, varying: set[Tensor]) -> bool:
    """Whether the outputs' shapes are sure not to depend on the values of the varying inputs."""
    kind, moved = type(node.op).__name__, _data_positions(node)
    steering = [v for i, v in enumerate(node.inputs) if v in varying and i not in moved]
    if kind in GATHERS:
        return all(getattr(v, "dtype", "bool") != "bool" for v in steering)
    if isinstance(node.op, Elemwise | CAReduce) or kind in ("Dot", "MakeVector", *SCATTERS):
        return True
    return bool(moved) and not steering


def reached(outputs: Sequence[Tensor], sources: set[Tensor]) -> list[Apply]:
    """The nodes whose results depend on the values of `sources`, in order."""
    varying, nodes = set(sources), []
    reshaped: set[Tensor] = set()
    for node in toposort(outputs):
        if type(node.op).__name__ in SHAPES and node.inputs[0] not in reshaped:
            continue
        if varying.intersection(node.inputs):
            if reshaped.intersection(node.inputs) or not _keeps_shape(node, varying):
                reshaped.update(v for v in node.outputs if None in getattr(v.type, "shape", ()))
            varying.update(node.outputs)
            nodes.append(node)
    return nodes


class Ownership:
    """The owners of every tensor between `labels` and `outputs`, with shapes from one point."""

    def __init__(self, outputs: Sequence[Tensor], labels: Tensor, point: dict[str, Any]) -> None:
        roots = [
            v
            for v in ancestors(outputs)
            if v.owner is None and v.name in point and not isinstance(v, Constant | SharedVariable)
        ]
        nodes = reached(outputs, {labels})
        self._unknown = {
            *roots,
            *(v for node in reached(outputs, set(roots)) for v in node.outputs),
        }
        #: The `pm.Data` whose present values the proof relies on, as indices or shapes.
        self.assumed: set[Tensor] = set()
        needed = list(dict.fromkeys(v for node in nodes for v in (*node.inputs, *node.outputs)))
        computed = [variable for variable in needed if not isinstance(variable, Constant)]
        results = numpy_function(roots, computed)(*(point[root.name] for root in roots))
        self._values = {v: v.data for v in needed if isinstance(v, Constant)}
        self._values |= dict(zip(computed, results, strict=True))

        start = np.asarray(point[labels.name])
        self._owners = {labels: np.arange(start.size).reshape(start.shape)}
        for node in nodes:
            for output in node.outputs:
                shape = np.shape(self._values[output])
                self._owners[output] = _combine(self._parts(node, shape), shape)

    def of(self, variable: Tensor) -> np.ndarray | None:
        """The owners of a tensor's elements, or None if no label reaches it."""
        return self._owners.get(variable)

    def shape(self, variable: Tensor) -> tuple[int, ...]:
        return np.shape(self._values[variable])

    def _parts(self, node: Apply, shape: tuple[int, ...]) -> list[np.ndarray]:
        """Owner arrays that broadcast to the output, and together cover what it depends on."""
        op, kind = node.op, type(node.op).__name__
        values = [self._values[variable] for variable in node.inputs]
        owners = {i: self._owners[v] for i, v in enumerate(node.inputs) if v in self._owners}
        if isinstance(op, Elemwise):
            return list(owners.values())
        if isinstance(op, CAReduce):
            return [_merge(owners[0], op.axis)]
        if kind == "MakeVector":
            return [np.array([owners.get(i, NONE) for i in range(len(values))])]
        if kind == "Dot" or (isinstance(op, Blockwise) and type(op.core_op).__name__ == "Dot"):
            if min(np.ndim(value) for value in values) >= 2:
                return [np.expand_dims(_merge(o, -1 - i), -1 - i) for i, o in owners.items()]
        elif isinstance(op, Blockwise):
            cores = {i: tuple(range(-len(op.inputs_sig[i]), 0)) for i in owners}
            padding = (..., *[None] * (len(shape) - op.batch_ndim(node)))
            return [_merge(owner, cores[i])[padding] for i, owner in owners.items()]

        moved = _data_positions(node)
        steering = [v for i, v in enumerate(node.inputs) if i not in moved and i not in owners]
        if moved and not self._unknown.intersection(steering):
            self.assumed.update(v for v in graph_inputs(steering) if isinstance(v, SharedVariable))
            if set(owners) <= set(moved):
                data = {i: owners.get(i, np.full(np.shape(values[i]), NONE)) for i in moved}
                return [run_on(node, values, data)]
            by_position = all(node.inputs[i].dtype != "bool" for i in owners)
            if kind in GATHERS and 0 not in owners and by_position and min(values[0].shape) > 1:
                return _through_index(node, values, owners)
        return [np.array(MANY)]
