"""The mode in which PyTensor's functions are tapes."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from pytensor.compile.mode import Mode
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.basic import JITLinker
from pytensor.tensor.type import TensorType

from pymc_hidden_ising._base.jit import keep_freed_memory
from pymc_hidden_ising.tape.ops import is_slow, record
from pymc_hidden_ising.tape.recorder import Recorder, ShapeChanged, Tape

_MAX_TAPES = 32


class _Player:
    """Keeps a tape for each set of the inputs' shapes."""

    def __init__(self, graph: Any) -> None:
        self.graph, self.tapes = graph, dict[tuple, Tape]()
        keep_freed_memory()

    @np.errstate(all="ignore")
    def __call__(self, *inputs: Any) -> list[np.ndarray]:
        shapes = tuple([value.shape for value in inputs])
        if tape := self.tapes.get(shapes):
            with suppress(ShapeChanged):
                return tape(*inputs)
        if len(self.tapes) == _MAX_TAPES:
            self.tapes.clear()
        recorder = Recorder(inputs)
        outputs = record(recorder, self.graph, recorder.inputs)
        self.tapes[shapes] = recorder.finish(outputs, [v.dtype for v in self.graph.outputs])
        return self.tapes[shapes](*inputs)  # which rounds as every later call does


class TapeLinker(JITLinker):
    incompatible_rewrites = (
        "cxx_only",
        "BlasOpt",
        "fusion",
        "inplace",
        "local_pow_to_nested_squaring",
    )

    def fgraph_convert(self, fgraph: Any, **_: Any) -> Callable:
        return _Player(fgraph)

    def jit_compile(self, fn: Callable) -> Callable:
        return fn

    def create_thunk_inputs(self, storage_map: dict) -> list:
        return [storage_map[variable] for variable in self.fgraph.inputs]


def suits_a_tape(function: Any) -> bool:
    """For a function in the mode `TAPE`."""
    graph = function.maker.fgraph
    are_arrays = all(isinstance(v.type, TensorType) for v in (*graph.inputs, *graph.outputs))
    return are_arrays and not any(map(is_slow, graph.apply_nodes))


TAPE = Mode(TapeLinker(), RewriteDatabaseQuery(include=["fast_run"]))
