"""Renumberings that leave a model as it is, and one share of the posterior that stands for all.

A chain that reached two numberings of one mode but only one of another would count the first twice.
Kept to one share, it counts every mode once, and its states never trade numbers.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_hidden_ising.distributions.graph_tools import Tensor
from pymc_hidden_ising.fitting.optimiser import Mode, Optimiser
from pymc_hidden_ising.samplers.equilibrium import independent_labels
from pymc_hidden_ising.structure.state import State

_MOST_STATES, _MOST_TRIALS = 5, 256
_TAILS = 4.0  # degrees of freedom


def _actions(shape: tuple[int, ...], order: Sequence[int]) -> list[np.ndarray]:
    """What a renumbering may do to a variable: nothing, reorder an axis, or change its sign.

    Each is a signed list of the positions to read, counted from 1.
    """
    places = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape)
    moved = [places.take(order, axis) for axis, size in enumerate(shape) if size == len(order)]
    return [own.ravel() for own in (*moved, places, *[-places] * (len(order) == 2))]


def likely_maps(
    state: State, variables: Sequence[Tensor], order: Sequence[int]
) -> Iterator[np.ndarray]:
    """Matrices on the variables, one of which may give each state k the values of `order[k]`."""
    values = [state.point[variable.name] for variable in variables]
    starts = np.cumsum([0, *(value.size for value in values)])
    choices = itertools.product(*(_actions(value.shape, order) for value in values))
    for actions in itertools.islice(choices, _MOST_TRIALS):
        places = np.concatenate([a + np.sign(a) * n for a, n in zip(actions, starts, strict=False)])
        yield np.sign(places)[:, None] * np.eye(len(places))[abs(places) - 1]


def symmetries(optimiser: Optimiser, mode: Mode) -> np.ndarray:
    """A matrix on the optimiser's variables for each renumbering that changes no density.

    The identity is first. Each is tried at a random point, where equality is no accident.
    """
    rng, variables, rows = np.random.default_rng(0), optimiser.variables, optimiser.rows
    values, model = mode.centre + mode.root @ rng.normal(size=len(mode.centre)), optimiser.model
    of_labels = {rv.name for own in model.sets for rv in own.set.parts}
    others = [value for value in model.model.value_vars if value.name not in of_labels]
    state, found = mode.fit.state, [np.eye(len(values))]
    n_states = model.owners[rows[0]].graph.n_states
    # A Potential or a discrete variable may tell the states apart in some places only.
    is_smooth = not model.model.potentials and all(v.dtype.startswith("float") for v in others)
    if n_states > _MOST_STATES or not is_smooth:
        return np.array(found)
    shaken = rng.normal(state.values(others), 0.1)  # an initial 0 may hide what tells states apart
    if not (state := state.with_values(others, shaken).with_values(variables, values)).is_proper:
        return np.array(found)
    labels = {row: independent_labels(state.targets[row], rng) for row in rows}
    density = state.labelled(labels).log_joint()
    for order in list(itertools.permutations(range(n_states)))[1:]:
        renamed = {row: np.argsort(order).astype(np.int8)[own] for row, own in labels.items()}
        for matrix in likely_maps(state, variables, order):
            image = state.with_values(variables, matrix @ values).labelled(renamed)
            is_possible = image.is_proper and all(
                image.targets[row].node_total(own) > -np.inf for row, own in renamed.items()
            )
            if is_possible and abs(image.log_joint() - density) < 1e-10 * abs(density):
                found.append(matrix)
                break
    return np.array(found)


@dataclass(frozen=True)
class Share:
    """The points that lie nearer to some modes than any of their renumberings does."""

    names: list[str]
    matrices: np.ndarray  # of `symmetries`, less the rows that none of them changes
    centres: np.ndarray
    scales: np.ndarray

    @classmethod
    def around(
        cls, variables: Sequence[Tensor], matrices: np.ndarray, modes: Sequence[Mode]
    ) -> "Share":
        moved = (matrices != matrices[0]).any(axis=(0, 2))
        centres = np.array([mode.centre[moved] for mode in modes])
        scales = np.array([np.linalg.norm(mode.root[moved], axis=1) for mode in modes])
        return cls([variable.name for variable in variables], matrices[:, moved], centres, scales)

    def __contains__(self, state: State) -> bool:
        images = self.matrices @ np.concatenate([state.point[n] for n in self.names], axis=None)
        squares = ((images[:, None] - self.centres) / self.scales) ** 2
        depths = (_TAILS + 1) / 2 * np.log1p(squares / _TAILS) + np.log(self.scales)
        return bool(depths.sum(axis=2).min(axis=1).argmin() == 0)
