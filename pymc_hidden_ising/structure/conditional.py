"""The law of a set's labels given everything else, as graphs of the model's value variables."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from pymc_hidden_ising.distributions.data_checks import pins
from pymc_hidden_ising.distributions.graph_tools import Point, Tensor, kind_of, numpy_function
from pymc_hidden_ising.planning.prepared import PreparedGraph
from pymc_hidden_ising.samplers.node_terms import NO_COLUMNS, total_at
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.structure.densities import Densities
from pymc_hidden_ising.structure.label_sets import LabelSet
from pymc_hidden_ising.structure.locality import split_terms


class Row(NamedTuple):
    """One batch row's law at one point. Potentials are laid out as in `Target`."""

    strengths: np.ndarray
    prior: np.ndarray  # the field's potentials, of shape (K, n) or (K, 1)
    likelihood: np.ndarray  # those of the data and of any known labels
    columns: np.ndarray  # of the likelihood. If there are any, the prior has one column
    #: What the likelihood has over the class table's densities, where those are not exact.
    excess: np.ndarray | None = None

    @property
    def potentials(self) -> np.ndarray:
        is_zero = self.prior.shape[1] == 1 and not self.prior.any()
        return self.likelihood if is_zero else self.prior + self.likelihood

    def target(self, graph: PreparedGraph) -> Target:
        return graph.target(self.strengths, self.potentials, self.columns)

    def prior_target(self, graph: PreparedGraph) -> Target:
        return graph.target(self.strengths, self.prior)

    def prior_total(self, labels: np.ndarray) -> float:
        """What the field adds to the labels' log-weight."""
        prior = np.require(self.prior, requirements=["C", "W"])
        return total_at(prior, NO_COLUMNS, labels) if prior.any() else 0.0

    def by_node(self, n_nodes: int) -> "Row":
        """The same law with a column of the likelihood for each node."""
        likelihood = (
            self.likelihood.take(self.columns, axis=1) if len(self.columns) else self.likelihood
        )
        if likelihood.shape[1] != n_nodes:
            likelihood = np.repeat(likelihood, n_nodes, axis=1)
        return self._replace(likelihood=likelihood, columns=NO_COLUMNS)

    def renumbered(self, order: np.ndarray) -> "Row":
        """State k of the result is state order[k] of this."""
        if (np.diff(order) > 0).all():
            return self
        return self._replace(prior=self.prior[order], likelihood=self.likelihood[order])


class Conditional:
    """Whoever evaluates `outputs` at a point gets the laws there from `rows`.

    `terms` are the log-densities that read the set's variable, and `point` gives their shapes.
    """

    def __init__(
        self, labels: LabelSet, densities: Densities | None, terms: Sequence[Tensor], point: Point
    ) -> None:
        self.labels, self.densities, law = labels, densities, labels.law
        beta, field = labels.labels.owner.inputs[2:]
        graphs = [self._by_row(law.strengths(beta), 1), self._by_row(law.potentials(field), 2)]
        graphs = labels.model.replace_rvs_by_values(graphs) + (
            densities.outputs if densities else []
        )
        self.strengths = graphs[0]
        #: The terms that mix labels, if there are any.
        self.remainder: Tensor | None = None
        if terms:
            values, check_bounds = law.convention.values, labels.model.check_bounds
            local, self.remainder = split_terms(terms, labels.value, values, point, check_bounds)
            if not labels.free_mask.all():
                whole = pt.zeros((law.n_states, labels.free_mask.size), dtype="float64")
                local = whole[:, np.flatnonzero(labels.free_mask)].set(local)
            graphs.append(local.reshape((law.n_states, labels.n_rows, -1)).transpose(1, 0, 2))
        # The likelihood may read other labels through shared variables, so it is never fixed.
        self._varies = [i >= 2 or kind_of(graph) == "random" for i, graph in enumerate(graphs)]
        self.outputs = [graph for graph, varies in zip(graphs, self._varies, strict=True) if varies]
        self._read_fixed = numpy_function([], [g for g in graphs[:2] if g not in self.outputs])
        self.refresh()

    def _by_row(self, graph: Tensor, core_ndim: int) -> Tensor:
        if len(self.labels.shape) == 1:
            return graph[None]
        core = graph.type.shape[-core_ndim:]
        return pt.broadcast_to(graph, (*self.labels.shape[:-1], *core)).reshape((-1, *core))

    def refresh(self) -> None:
        """Evaluate what only `pm.set_data` can change."""
        self._fixed, self.known = self._read_fixed(), self.labels.known()
        is_pinned = self.known is not None and self.labels.is_latent
        self._pins = pins(self.known, self.labels.law.n_states) if is_pinned else None  # type: ignore[arg-type]

    def rows(self, values: Iterator[np.ndarray]) -> list[Row]:
        """Takes the values of `outputs` from the iterator."""
        fixed, law = iter(self._fixed), self.labels.law
        strengths, priors, *given = (next(values if varies else fixed) for varies in self._varies)
        likelihoods, excess = given[0] if given else np.zeros((1, law.n_states, 1)), None
        all_columns, rows = NO_COLUMNS, []
        if self.densities:
            (likelihoods, excess), all_columns = self.densities(*given), self.densities.data.columns
        for index, prior in enumerate(priors):
            columns = all_columns[index * law.n_nodes : (index + 1) * law.n_nodes]
            row = Row(
                strengths[index], prior, likelihoods[index % len(likelihoods)], columns, excess
            )
            if prior.shape[1] > 1 or self._pins is not None:
                row = row.by_node(law.n_nodes)
            if self._pins is not None:
                row = row._replace(likelihood=row.likelihood + self._pins[index])
            rows.append(row)
        return rows
