"""One set of labels as a chain holds it, with the sweeps that move it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor

from pymc_hidden_ising.distributions.graph_tools import Point, Tensor
from pymc_hidden_ising.distributions.labels_rv import states_logp
from pymc_hidden_ising.planning.label_draws import LabelUpdater
from pymc_hidden_ising.samplers.node_terms import NO_COLUMNS, total_at
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.structure.class_tables import class_table
from pymc_hidden_ising.structure.conditional import Conditional, Row
from pymc_hidden_ising.structure.hidden_data import HiddenData
from pymc_hidden_ising.structure.label_sets import LabelSet


class KeptLabels:
    """`states` has shape (rows, n). Whoever changes it calls `touch`."""

    conditional: Conditional
    #: Its terms that mix labels, as a function of a point.
    remainder: Callable | None = None

    def __init__(self, labels: LabelSet, is_swept: bool, reads_other_labels: bool) -> None:
        self.set, self.is_swept, self.graph = labels, is_swept, labels.law.graph
        self.states = np.zeros((labels.n_rows, labels.law.n_nodes), np.int8)
        self.updater = LabelUpdater(self.graph)
        self.data = None if labels.hidden is None else HiddenData(labels)
        self.table = class_table(self.data, reads_other_labels) if self.data else None
        #: Whether NUTS sees the labels' prior, as it must if a solver gives its log Z.
        self.has_prior_term = labels.plan.prior == "solver"
        self._shared_states: Any = None
        self.rows: list[Row] = []
        self.targets: list[Target] = []
        self.touch()

    def private_terms(self) -> list[Tensor]:
        """The terms of the joint log-density that the model itself cannot have."""
        terms = [self.table.logp] if self.table else []
        if self.has_prior_term and self.set.is_private:
            shape = self.set.shape
            self._shared_states = pytensor.shared(self.states.reshape(shape), shape=shape)
            terms.append(
                states_logp(self.set.law, self._shared_states, *self.set.labels.owner.inputs[1:])
            )
        return terms

    def touch(self) -> None:
        self._discords: list[np.ndarray] | None = None
        self._is_committed = False

    @property
    def discords(self) -> list[np.ndarray]:
        if self._discords is None:
            self._discords = [self.graph.sweeper.discords(states) for states in self.states]
        return self._discords

    def read(self, point: Point) -> None:
        """Take the labels that are data, and those that the point holds."""
        known, value = self.conditional.known, self.set.value
        if known is not None:
            np.copyto(self.states, known, where=known >= 0)
        if value is not None:
            given = self.set.law.convention.states(point[value.name])
            self.states.reshape(self.set.shape)[self.set.free_mask] = np.ravel(given)
        self.touch()

    def _as_value(self, point: Point) -> Point:
        value, states = self.set.value, self.states.reshape(self.set.shape)
        if value is None:
            return {}
        free = states if self.set.variable is self.set.labels else states[self.set.free_mask]
        values = self.set.law.convention.values.astype(value.dtype)
        return {value.name: values.take(free).reshape(point[value.name].shape)}

    def commit(self, point: Point) -> None:
        """Show the labels to the log-density: in the point, or in the shared variables."""
        if self._is_committed:
            return
        point.update(self._as_value(point))
        if self.table:
            self.table.update(self.states.reshape(-1))
        if self._shared_states is not None:
            self._shared_states.set_value(self.states.reshape(self.set.shape))
        self._is_committed = True

    def summary(self) -> np.ndarray:
        rows = list(map(self.graph.sweeper.summary, self.states, self.discords))
        return np.reshape(rows, (*self.set.shape[:-1], -1))

    def prior_weight(self) -> float:
        """The labels' log-prior plus log Z, unless NUTS's density has it."""
        if self.has_prior_term:
            return 0.0
        total = 0.0
        for row, states, discords in zip(self.rows, self.states, self.discords, strict=True):
            total -= row.strengths @ discords
            if row.prior.any():
                total += total_at(
                    np.require(row.prior, requirements=["C", "W"]), NO_COLUMNS, states
                )
        return float(total)

    def set_strengths(self, index: int, strengths: np.ndarray) -> None:
        self.rows[index] = self.rows[index]._replace(strengths=strengths)
        self.targets[index] = self.targets[index].at(strengths)

    def sweep(self, point: Point, rng: np.random.Generator, scale: float = 1.0) -> None:
        """`scale` weakens the couplings, for annealing."""
        for states, target in zip(self.states, self.targets, strict=True):
            if self.remainder:
                self._sweep_with_remainder(point, states, target, rng)
            else:
                self.updater(states, target if scale == 1 else target.scaled(scale), rng)
        self.touch()

    def _sweep_with_remainder(
        self, point: Point, states: np.ndarray, target: Target, rng: np.random.Generator
    ) -> None:
        """A cluster proposal that the remainder accepts or rejects, then a Gibbs sweep."""

        def remainder() -> float:
            assert self.remainder
            value = float(self.remainder(point | self._as_value(point))[0])
            return -np.inf if np.isnan(value) else value

        current, before, potentials = remainder(), states.copy(), target.per_node()
        target.clusters(states, rng)
        proposed = remainder()
        if proposed - current > -rng.exponential():
            current = proposed
        else:
            states[:] = before
        for node, noise in enumerate(rng.gumbel(size=potentials.shape[::-1])):
            scores = (
                potentials[:, node] + target.neighbour_scores(states, range(node, node + 1))[:, 0]
            )
            remainders, present = np.full(len(scores), current), states[node]
            for state in np.flatnonzero(scores > -np.inf):
                if state != present:
                    states[node] = state
                    remainders[state] = remainder()
            states[node] = np.argmax(scores + remainders + noise)
            current = remainders[states[node]]
