"""Labellings for a search to try, of all the rows of an optimiser end to end."""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations

import numpy as np

from pymc_hidden_ising.fitting import clustering
from pymc_hidden_ising.fitting.optimiser import Fit, Optimiser
from pymc_hidden_ising.samplers.equilibrium import independent_labels, ordered_labels
from pymc_hidden_ising.structure.numbering import best_order, distances
from pymc_hidden_ising.structure.offsets import Offsets
from pymc_hidden_ising.structure.state import State

_SMOOTHING = (2, 0, 1, 2, 4)  # passes over the graph, for one clustering after another
_RULED_OUT = 1e3  # nats below the worst possible state, in place of -inf


class Labellings:
    """Each is numbered alike in every chain that starts from the same `state`."""

    def __init__(self, optimiser: Optimiser, state: State) -> None:
        self.optimiser, self.rows, self.rng = optimiser, optimiser.rows, optimiser.rng
        owners = [state.model.owners[row] for row in self.rows]
        self.sweepers = [own.graph.sweeper for own in owners]
        self.n_states = owners[0].graph.n_states
        ends = np.cumsum([0, *(len(own.rows) * own.graph.n_nodes for own in dict.fromkeys(owners))])
        #: What may be renumbered: everything, or one set, which may share only an intercept.
        self.parts = [slice(None), *map(slice, ends, ends[1:] if len(ends) > 2 else [])]
        #: The states that are worth swapping.
        self.pairs = [
            (a, b)
            for a, b in combinations(range(self.n_states), 2)
            if self.n_states <= 4 or b == a + 1
        ]
        self._first_potentials = self.potentials(state)
        data = [own.data for own in dict.fromkeys(owners) if own.data and own.data.is_observed]
        self._is_raw_enough = all(own.data and own.data.is_alike_at_all_nodes for own in owners)
        common = np.random.default_rng(0)
        if len(data) == len(set(owners)) and len({own.own_shape for own in data}) == 1:
            values = np.concatenate([own.values for own in data])
            if all(isinstance(own.densities, Offsets) for own in owners):
                values, self._is_raw_enough = clustering.relative_counts(values), True
            features = clustering.prepared_features(values, common)
        else:
            fit = optimiser.maximise(Fit(self.put(state, self.independent(state, common))))
            features = self._scores(fit, common)
        self.features = [features]

    def of(self, state: State) -> np.ndarray:
        return np.concatenate([state.labels[row] for row in self.rows])

    def put(self, state: State, labels: np.ndarray) -> State:
        """Any that the data rule out take their best state instead."""
        ends = np.cumsum([sweeper.n_nodes for sweeper in self.sweepers])[:-1]
        parts = dict(zip(self.rows, np.split(labels.astype(np.int8), ends), strict=True))
        for row, own in parts.items():
            if state.targets[row].node_total(own) == -np.inf:
                potentials = state.targets[row].per_node()
                ruled_out = np.take_along_axis(potentials, own[None], 0)[0] == -np.inf
                own[ruled_out] = potentials[:, ruled_out].argmax(axis=0)
        return state.labelled(parts)

    def with_labels(self, fit: Fit, labels: np.ndarray) -> Fit:
        return fit._replace(state=self.put(fit.state, labels))

    def potentials(self, state: State) -> np.ndarray:
        """Relative to each node's best state, and finite."""
        found = np.hstack([state.targets[row].per_node() for row in self.rows])
        found -= found.max(axis=0)
        return np.maximum(found, found.min(where=np.isfinite(found), initial=0) - _RULED_OUT)

    def independent(self, state: State, rng: np.random.Generator) -> np.ndarray:
        return np.concatenate([independent_labels(state.targets[row], rng) for row in self.rows])

    def ordered(self, state: State, count: int) -> Iterator[np.ndarray]:
        """What a strong coupling wants, and sweeps cannot find."""
        starts = [ordered_labels(state.targets[row], count) for row in self.rows]
        return map(np.concatenate, zip(*starts, strict=True))

    def _smoothed(self, passes: int) -> np.ndarray:
        while len(self.features) <= passes:
            self.features.append(clustering.smoothed(self.features[-1], self.sweepers))
        return self.features[passes]

    def _scores(self, fit: Fit, rng: np.random.Generator) -> np.ndarray:
        """What components that were fitted to random labels say about each node.

        Unlike the raw data, that allows for offsets and covariates, and needs no Hidden variable.
        """
        state = self.put(fit.state, rng.integers(self.n_states, size=len(self.of(fit.state))))
        potentials = self.potentials(self.optimiser.climb(fit._replace(state=state), 25).state)
        return clustering.prepared_features((potentials - potentials.mean(axis=0)).T, rng)

    @cached_property
    def _reference(self) -> np.ndarray:
        """The places of some classes, in the order of the data, that owe nothing to chance."""
        features, count = self.features[0], self.n_states
        labels = clustering.clusters(self._smoothed(2), count, np.random.default_rng(0))
        places = clustering.places(features, labels, count)
        return places[np.argsort(places @ clustering.main_axis(features))]

    def numbered(
        self, labels: np.ndarray, by_place: bool = False, part: slice | None = None
    ) -> np.ndarray:
        """Give each class the state whose initial values suit it. Ties go by its place.

        In a `part`, large classes choose first, so they keep their numbers whichever side of them a
        small one lies on.
        """
        nodes, count, found = part or slice(None), self.n_states, labels.copy()
        suits = clustering.class_means(self._first_potentials[:, nodes], labels[nodes], count)
        suits *= not by_place
        places = clustering.places(self.features[0][nodes], labels[nodes], count)
        gaps = distances(places, self._reference)
        if part:
            gaps *= (np.bincount(labels[nodes], minlength=count)[:, None] + 1) / len(labels)
        found[nodes] = best_order(1e-9 * (1 + abs(suits).max()) * gaps - suits)[labels[nodes]]
        return found

    def swapped(self, labels: np.ndarray, pair: tuple[int, int], part: slice) -> np.ndarray:
        order, found = np.arange(self.n_states), labels.copy()
        order[list(pair)] = pair[::-1]
        found[part] = order[labels[part]]
        return found

    def clustering(self, fit: Fit, number: int) -> np.ndarray:
        passes = _SMOOTHING[number % len(_SMOOTHING)]
        features = self._smoothed(passes)
        if number % 2 and not self._is_raw_enough and fit.curvature:
            features = self._scores(fit, self.rng)
            for _ in range(passes):
                features = clustering.smoothed(features, self.sweepers)
        elif number % 3 == 1 and features.shape[1] > 1:  # features may be in different units
            features = features / np.maximum(self.features[0].std(axis=0), 1e-300)
        return self.numbered(
            clustering.clusters(features, self.n_states, self.rng), number % 4 == 3
        )

    def dissolved(self, state: State, gone: int) -> np.ndarray:
        return clustering.dissolved(self.of(state), self.potentials(state), gone)

    def reseeded(self, state: State) -> Iterator[np.ndarray]:
        """Each state emptied and given each of some finer clusters, in a random order.

        States that are not interchangeable may suit a cluster that their initial values do not.
        """
        fine = clustering.clusters(self._smoothed(1), 2 * self.n_states, self.rng)
        for gone, cluster in self.rng.permutation([*np.ndindex(self.n_states, 2 * self.n_states)]):
            yield np.where(fine == cluster, gone, self.dissolved(state, gone))

    def are_alike(self, a: State, b: State) -> bool:
        """Whether nearly all nodes fall in the same classes, however those are numbered."""
        return clustering.overlap(self.of(a), self.of(b), self.n_states) > 0.98

    def merged_and_split(self, state: State) -> np.ndarray:
        features = self._smoothed(int(self.rng.choice(_SMOOTHING)))
        laid_out = self.of(state), self.potentials(state)
        return self.numbered(clustering.merged_and_split(*laid_out, features, self.rng))
