"""A place in the joint posterior: parameters and labels. Everything else is derived from them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
from pymc.blocking import DictToArrayBijection, RaveledVars

from pymc_hidden_ising.distributions.graph_tools import Point, Tensor
from pymc_hidden_ising.graphs.nodes import show
from pymc_hidden_ising.samplers.node_terms import NO_COLUMNS, class_sizes, total_at
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.structure.compiled import CompiledModel
from pymc_hidden_ising.structure.conditional import Row


def ravel(point: Point, variables: Sequence[Tensor]) -> RaveledVars:
    return DictToArrayBijection.map({variable.name: point[variable.name] for variable in variables})


@dataclass(frozen=True, eq=False)
class State:
    """`labels` has the int8 state numbers of each batch row. Nobody changes its arrays."""

    model: CompiledModel
    point: Point
    labels: tuple[np.ndarray, ...]

    @classmethod
    def initial(cls, model: CompiledModel, point: Point) -> "State":
        """With the model's present data. Raises an error if the labels have no law there."""
        model.refresh()
        point = {v.name: np.array(point[v.name], v.dtype) for v in model.model.value_vars}
        state = cls(model, point, tuple(row for own in model.sets for row in own.read(point)))
        if state.is_proper:
            return state
        for own, row in zip(model.owners, state.rows, strict=True):
            potentials = row.target(own.graph).per_node()  # which refuses a negative beta
            if (impossible := ~np.isfinite(potentials.max(axis=0))).any():
                raise ValueError(
                    f"At the initial point, every state of {own.set.name!r} is impossible at the "
                    f"nodes {show(own.set.law.couplings[0].nodes[impossible])}. Check their data "
                    "and offsets, or give the parameters an initval that fits."
                )
        raise ValueError("The initial point defines no distribution over the labels.")

    def _keeping(self, other: "State", names: Iterable[str]) -> "State":
        vars(self).update({name: vars(other)[name] for name in names if name in vars(other)})
        return self

    def at(self, point: Point) -> "State":
        return State(self.model, self.point | point, self.labels)._keeping(self, ["discords"])

    def labelled(self, changes: dict[int, np.ndarray]) -> "State":
        """With other labels in these rows."""
        labels = tuple(changes.get(row, old) for row, old in enumerate(self.labels))
        kept = () if self.model.is_interacting else ("rows", "targets", "is_proper")
        return State(self.model, self.point, labels)._keeping(self, kept)

    def following(self, point: Point, owned: Sequence[Tensor]) -> "State":
        """With the point's values, and labels, of the variables that are not `owned`."""
        others = {v.name: point[v.name] for v in self.model.model.value_vars if v not in owned}
        sets = [own for own in self.model.sets if not own.is_swept]
        rows = [pair for own in sets for pair in zip(own.rows, own.read(point), strict=True)]
        return self.at(others).labelled(dict(rows))

    def updated(self, rows: Iterable[int], update: Callable) -> "State":
        """After `update(row, labels, target)` on a copy of each row's labels, set by set."""
        state = self
        for _, own in groupby(rows, self.model.owners.__getitem__):
            changes = {row: state.labels[row].copy() for row in own}
            for row, labels in changes.items():
                update(row, labels, state.targets[row])
            state = state.labelled(changes)
        return state

    def values(self, variables: Sequence[Tensor]) -> np.ndarray:
        return ravel(self.point, variables).data.astype(float)

    def with_values(self, variables: Sequence[Tensor], values: np.ndarray) -> "State":
        layout = ravel(self.point, variables).point_map_info
        return self.at(DictToArrayBijection.rmap(RaveledVars(values, layout)))

    def shown(self) -> Point:
        """The whole point, at which the model's compiled functions now see this state."""
        return self.point | self.model.show(self.labels)

    @cached_property
    def rows(self) -> list[Row]:
        return self.model.rows_at(self.shown() if self.model.is_interacting else self.point)

    @cached_property
    def targets(self) -> list[Target]:
        """The law of each row's labels given everything else."""
        return [
            row.target(own.graph) for own, row in zip(self.model.owners, self.rows, strict=True)
        ]

    def prior(self, row: int) -> Target:
        return self.rows[row].prior_target(self.model.owners[row].graph)

    @cached_property
    def is_proper(self) -> bool:
        """Whether the labels have a law here."""
        are_valid = all(0 <= s < 1e300 for row in self.rows for s in row.strengths.tolist())
        return are_valid and all(target.is_proper for target in self.targets)

    @cached_property
    def discords(self) -> list[np.ndarray]:
        pairs = zip(self.model.owners, self.labels, strict=True)
        return [own.graph.sweeper.discords(labels) for own, labels in pairs]

    def class_sizes(self, rows: Iterable[int]) -> np.ndarray:
        """In these rows together, of each set in turn unless they have equally many states."""
        sizes = [class_sizes(self.labels[i], self.model.owners[i].graph.n_states) for i in rows]
        return np.sum(sizes, axis=0) if len(set(map(len, sizes))) == 1 else np.hstack([[], *sizes])

    def summaries(self) -> Point:
        """The value of each `<name>_summary`."""
        found = {}
        for own in self.model.sets:
            if (summary := own.set.summary) is not None:
                rows = [
                    own.graph.sweeper.summary(self.labels[i], self.discords[i]) for i in own.rows
                ]
                found[summary.name] = np.reshape(rows, summary.type.shape).astype(summary.dtype)
        return found

    @np.errstate(all="ignore")
    def density(self) -> float:
        """The log-density that NUTS samples."""
        model, point = self.model, self.shown()
        if not model.differentiated:
            return float(model.value(point)[0])
        return float(
            model.value_and_gradient(ravel(point, model.differentiated), extra_vars=point)[0]
        )

    def excess(self) -> float:
        """What the class tables lack of the data's log-density. Nearly always it is 0."""
        pairs = zip(self.rows, self.labels, strict=True) if self.model.has_offsets else ()
        return sum(total_at(r.excess, NO_COLUMNS, z) for r, z in pairs if r.excess is not None)

    def prior_weight(self) -> float:
        """What `density` lacks of the joint, but for the log Zs."""
        return self.excess() + sum(
            row.prior_total(self.labels[i]) - row.strengths @ self.discords[i]
            for i, row in enumerate(self.rows)
            if not self.model.owners[i].has_prior_term
        )

    def log_joint(self) -> float:
        """Of the data, labels and parameters, plus each log Z that no solver gives."""
        value = self.density() + self.prior_weight()
        return value if np.isfinite(value) else -np.inf
