"""The discord of a labelling, as a PyTensor graph."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.tensor.blockwise import Blockwise

from pymc_hidden_ising.distributions.graph_tools import Tensor, evaluate, graph_input, kind_of
from pymc_hidden_ising.distributions.pytensor_internals import OpWithPullback
from pymc_hidden_ising.graphs import Coupling
from pymc_hidden_ising.planning.prepared import PreparedGraph
from pymc_hidden_ising.samplers.discord import complete_discord, edge_discord


class Discord(OpWithPullback):
    """(edge ends, other ends, weights, states) -> the total |weight| of the violated edges."""

    __props__ = ()
    gufunc_signature = "(e),(e),(e),(n)->()"

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, list(inputs), [pt.dscalar()])

    def compute(self, *inputs: np.ndarray) -> tuple[float]:
        return (edge_discord(*inputs),)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False]] * 4

    def pullback(self, *_: Any) -> list:
        return [DisconnectedType()() for _ in range(4)]


def class_sizes_graph(states: Tensor, n_states: int) -> Tensor:
    return pt.eq(states[..., None, :], np.arange(n_states)[:, None]).sum(axis=-1)


def discords_graph(graph: PreparedGraph, states: Tensor) -> Tensor:
    """Each coupling's discord on the last axis, for int8 state numbers with the nodes on theirs."""
    if kind_of(states) == "constant":
        return pt.constant(np.apply_along_axis(graph.sweeper.discords, -1, evaluate(states)))
    states = pt.specify_shape(states, (None,) * (states.ndim - 1) + (graph.n_nodes,))

    def of(coupling: Coupling) -> Tensor:
        if coupling.complete_weight is not None:
            sizes = class_sizes_graph(states, graph.n_states)
            return complete_discord(sizes, graph.n_nodes, coupling.complete_weight)
        edges = graph.kept(coupling, lambda: [graph_input(array) for array in coupling._edges()])
        return (Blockwise(Discord()) if states.ndim > 1 else Discord())(*edges, states)

    return pt.stack([of(coupling) for coupling in graph.couplings], axis=-1)
