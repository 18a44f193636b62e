"""A Hidden variable's data and components, arranged so that few densities need computing."""

import math
from functools import cached_property

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt

from pymc_hidden_ising.distributions.components import (
    closes_over_nodes,
    for_any_nodes,
    like,
    picked,
    stacked_parameters,
)
from pymc_hidden_ising.distributions.data_checks import check_values
from pymc_hidden_ising.distributions.emissions import log_density, with_all_checks
from pymc_hidden_ising.distributions.graph_tools import Tensor, evaluate, kind_of, shape_of
from pymc_hidden_ising.graphs.nodes import check_length
from pymc_hidden_ising.samplers.node_terms import NO_COLUMNS
from pymc_hidden_ising.structure.degree import is_quadratic
from pymc_hidden_ising.structure.label_sets import LabelSet

_REPEATS = 4  # how often the average value must occur for a table of values to pay


def _over_state_and_node(parameter: Tensor, leading: tuple[int, ...]) -> Tensor:
    """Merge a stacked parameter's batch axes into its node axis."""
    if all(length == 1 for length in parameter.type.shape[1 : 1 + len(leading)]):
        return parameter.squeeze(tuple(range(1, len(leading))))
    if len(leading) == 1:
        return parameter
    shape = [length or parameter.shape[i] for i, length in enumerate(parameter.type.shape)]
    own = shape[1 + len(leading) :]
    whole = pt.broadcast_to(parameter, (shape[0], *leading, *own))
    return whole.reshape((shape[0], math.prod(leading), *own))


class HiddenData:
    """Graphs are in terms of the model's value variables. Batch rows lie end to end."""

    def __init__(self, labels: LabelSet) -> None:
        assert labels.hidden is not None
        # Values go in first: pm.logp may copy a graph, and a copied variable would be drawn anew.
        self.labels, self.components = labels, labels.model.replace_rvs_by_values(labels.components)
        self.own_shape = shape_of(labels.components[0])[len(labels.shape) :]
        self.n_features = math.prod(self.own_shape)
        #: Whether a component is one law of several features.
        self.is_joint = self.components[0].owner.op.ndim_supp > 0
        self.is_observed = labels.hidden in labels.model.observed_RVs
        self.values = self._read() if self.is_observed else np.empty((0, *self.own_shape))
        self.is_incomplete = bool(np.isnan(self.values).any())
        self.columns, self.distinct = NO_COLUMNS, None
        is_scalar = self.is_observed and self.n_features == 1
        if is_scalar and labels.is_sampled and self.is_alike_at_all_nodes:
            head = self.values[:100_000].ravel()
            if len(pd.unique(head)) * _REPEATS <= len(head):
                shape = (1, None, *self.own_shape)
                self.distinct = pytensor.shared(self._tabulate(), shape=shape)

    def _read(self) -> np.ndarray:
        labels, values = self.labels, evaluate(self.labels.data).astype(float, copy=False)
        axis = len(labels.shape) - 1
        check_length(values.shape, labels.law.n_nodes, "The data", axis)
        if values.shape != labels.shape + self.own_shape:
            raise ValueError(
                f"The data have shape {values.shape}, but {labels.name!r} was defined for "
                f"{labels.shape + self.own_shape}. Define another model for them."
            )
        check_values(values, self.components, labels.law.couplings[0], axis)
        return np.require(values.reshape(-1, *self.own_shape), requirements=["C", "W"])

    def _tabulate(self) -> np.ndarray:
        columns, distinct = pd.factorize(self.values.ravel(), use_na_sentinel=False)
        self.columns = columns.astype(np.uint32)
        return distinct.reshape(1, -1, *self.own_shape)

    def refresh(self) -> bool:
        """Read the data again if `pm.set_data` can have changed them, and say whether it can."""
        if not self.is_observed or kind_of(self.labels.data) == "constant":
            return False
        self.values = self._read()
        if not self.is_incomplete and np.isnan(self.values).any():
            raise ValueError("The data changed after this LabelStep was made. Make a new one.")
        if self.distinct is not None:
            self.distinct.set_value(self._tabulate())
        return True

    @cached_property
    def parameters(self) -> list[Tensor] | None:
        """Over (state, node, ...), if the components are of one family and read nothing else."""
        stacked = stacked_parameters(self.components)
        if stacked and closes_over_nodes(self.labels.components[0], len(self.labels.shape)):
            return None
        return stacked and [_over_state_and_node(p, self.labels.shape) for p in stacked]

    @cached_property
    def is_alike_at_all_nodes(self) -> bool:
        if self.parameters is None:
            n_leading = len(self.labels.shape)
            return all(for_any_nodes(c, n_leading) is not None for c in self.labels.components)
        return all(parameter.type.shape[1] == 1 for parameter in self.parameters)

    @cached_property
    def is_quadratic(self) -> bool:
        """Whether the log-density is the same quadratic in the data at all nodes."""
        if not self.is_alike_at_all_nodes or (self.is_joint and len(self.own_shape) > 1):
            return False
        points = pt.tensor(dtype="float64", shape=(1, 2, *self.own_shape))
        return is_quadratic(self.at_points(points, summed=False), points)

    def at_points(self, points: Tensor, summed: bool = True, incomplete: bool = False) -> Tensor:
        """Log-densities over (state, point), for components that are alike at all nodes.

        `points` has a first axis of length K or 1. Unless `summed`, each feature stays apart.
        """
        n_own_axes = len(self.own_shape) if summed else self.components[0].owner.op.ndim_supp
        if self.parameters is not None:
            merged = like(self.components[0], self.parameters)
            found = log_density(merged, points, n_own_axes, incomplete)
        else:
            rows = []
            for state, component in enumerate(self.labels.components):
                own = points[0 if points.type.shape[0] == 1 else state]
                resized = for_any_nodes(component, len(self.labels.shape), own.shape[0])
                (resized,) = self.labels.model.replace_rvs_by_values([resized])
                rows.append(log_density(resized, own, n_own_axes, incomplete))
            found = pt.stack(rows)
        if found.type.shape[0] == 1:
            found = pt.repeat(found, len(self.components), axis=0)
        return with_all_checks(found, found)

    def at_blocks(self, points: Tensor, states: Tensor, nodes: Tensor) -> Tensor:
        """Log-densities over (block, member), for blocks of nodes that are in one state each."""
        assert self.parameters is not None
        chosen = like(self.components[0], [picked(p, states, nodes) for p in self.parameters])
        return log_density(chosen, points, len(self.own_shape), self.is_incomplete)

    def at_every_node(self) -> Tensor:
        """Log-densities of shape (rows, K, n)."""
        labels = self.labels
        assert labels.hidden is not None
        op = labels.hidden.owner.op
        found = op.log_densities(labels.data, self.components, self.is_incomplete)
        shape = (labels.n_rows, labels.law.n_states, labels.law.n_nodes)
        return with_all_checks(found, found).reshape(shape)

    def potentials(self) -> Tensor:
        """`at_every_node`, or of shape (1, K, values) if `columns` says which value each has."""
        if self.distinct is None:
            return self.at_every_node()
        return self.at_points(self.distinct, incomplete=self.is_incomplete)[None]
