"""A sketch of a large model, on which a turn of the search costs a small share of a real one.

Its classes are Gaussians, whose best parameters have a closed form, and its nodes are patches of
similar neighbours. It only suggests labellings. The model itself judges them.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pymc_hidden_ising.fitting import clustering
from pymc_hidden_ising.graphs import Coupling
from pymc_hidden_ising.planning.label_search import entropy
from pymc_hidden_ising.planning.prepared import PreparedGraph
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.solvers.best_labelling import Cuts

_MOST_PATCHES, _MOST_OWN_FEATURES = 5000, 8
_FAR, _FAITHFUL = 10.0, 0.05  # nats at a node, past which potentials are alike; a relative error
_TURNS, _MOST_TRIALS, _KEPT = 12, 32, 3
_PROMISING = 0.04  # nats at a node that polishing may gain


class Draft(NamedTuple):
    labels: np.ndarray  # of the patches
    score: float


def _sums(groups: np.ndarray, count: int) -> sparse.csr_array:
    return sparse.csr_array(
        (np.ones(len(groups)), (groups, np.arange(len(groups)))), (count, len(groups))
    )


def _patches(matrix: sparse.csr_array, features: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
    """Each node's patch, and the weights between those. Each round joins every patch to the
    neighbour that it most resembles."""
    patches, sizes = np.arange(len(features)), np.ones(len(features))
    while len(sizes) > _MOST_PATCHES and matrix.nnz > len(sizes):
        first, second = matrix.tocoo().coords
        gaps = np.einsum("ij,ij->i", *[features[first] - features[second]] * 2) + 1e-9
        gaps *= sizes[second] / matrix.data * (1 + 1e-3 * np.sin(second))  # which breaks ties
        least = np.full(len(sizes), np.inf)
        np.minimum.at(least, first, gaps)
        chosen = gaps == least[first]
        links = sparse.coo_array((gaps[chosen], (first[chosen], second[chosen])), matrix.shape)
        count, groups = connected_components(links, directed=False)
        summing, patches = _sums(groups, count), groups[patches]
        features = summing @ (features * sizes[:, None]) / (summing @ sizes)[:, None]
        matrix, sizes = summing @ matrix @ summing.T, summing @ sizes
        matrix.setdiag(0)
        matrix.eliminate_zeros()
    return patches, matrix


class Sketch:
    """For one row of labels under attracting weights."""

    def __init__(self, law: Target, features: np.ndarray, rng: np.random.Generator) -> None:
        pattern, self._law, self.rng = law.sweeper.matrix, law, rng
        self.patches, self.n_states = np.arange(len(features)), law.sweeper.n_states
        if len(features) > _MOST_PATCHES:
            weights = law.scale * law.entry_weights + 1e-12
            matrix = sparse.csr_array((weights, pattern.indices, pattern.indptr), pattern.shape)
            self.patches, matrix = _patches(matrix, features)
            matrix = sparse.csr_array((matrix + matrix.T) / 2).sorted_indices()
            graph = PreparedGraph(
                (Coupling._trusted(matrix, pd.RangeIndex(matrix.shape[0])),), self.n_states
            )
            self._law = graph.target(1.0, np.zeros((self.n_states, 1)))
        terms = np.column_stack([np.ones(len(features)), features])
        self._summing, self._products = (
            _sums(self.patches, self._law.sweeper.n_nodes),
            terms.T @ terms,
        )
        #: Whether the classes have one covariance.
        self.is_shared = features.shape[1] > _MOST_OWN_FEATURES
        #: Each patch's sums of 1 and the features; and unless shared, of their products.
        columns = terms.T[: 1 if self.is_shared else None]
        self._terms = np.vstack([(self._summing @ (terms * c[:, None])).T for c in columns]).copy()
        self._floor = 1e-5 * np.diag(features.var(axis=0) + 1e-12)
        self._features = (self._terms[1 : len(terms.T)] / self._terms[0]).T.copy()

    def of_patches(self, labels: np.ndarray) -> np.ndarray:
        """One member's label for each patch."""
        return labels[self._summing.indices[self._summing.indptr[:-1]]]

    def imitate(self, labels: np.ndarray, potentials: np.ndarray) -> bool:
        """Take the covariances that best match a model's potentials, fitted to these labels of
        the patches. Returns whether the match is so close that the model has little to add."""
        wanted, gaps = potentials @ self._summing.T, {}
        for is_shared in {self.is_shared, True}:
            self.is_shared = is_shared
            found = [
                np.maximum(p - p.max(axis=0), -_FAR * self._terms[0])
                for p in (wanted, self.potentials(labels)[0])
            ]
            gaps[self.is_shared] = abs(found[0] - found[1]).sum() / (abs(found[0]).sum() + 1e-9)
        self.is_shared = min(gaps, key=gaps.__getitem__)
        return gaps[self.is_shared] < _FAITHFUL

    def potentials(self, labels: np.ndarray) -> tuple[np.ndarray, float]:
        """Under the Gaussians that fit the labels best, and what all states have in common."""
        size = len(self._products)
        terms = self._terms[:size] if self.is_shared else self._terms
        sums = (terms @ np.eye(self.n_states).take(labels, axis=0)).T
        counts = sums[:, 0] + 1e-9
        means = sums[:, 1:size] / counts[:, None]
        if self.is_shared:
            spread = (self._products[1:, 1:] - means.T @ sums[:, 1:]) / counts.sum() + self._floor
            slopes = means @ (inverse := np.linalg.inv(spread))
            factors = np.ascontiguousarray(
                np.column_stack([-(slopes * means).sum(axis=1) / 2, slopes])
            )
            common = counts.sum() * np.linalg.slogdet(spread)[1]
            common += (inverse * self._products[1:, 1:]).sum()
            return factors @ terms, -common / 2
        squares = sums.reshape(-1, size, size)[:, 1:, 1:] / counts[:, None, None]
        spreads = squares - means[:, None] * means[..., None] + self._floor
        centring = np.concatenate(
            [-means[..., None], np.tile(np.eye(size - 1), (len(means), 1, 1))], 2
        )
        factors = centring.mT @ np.linalg.solve(spreads, centring)
        factors[:, 0, 0] += np.linalg.slogdet(spreads)[1]
        return -factors.reshape(len(means), -1) / 2 @ terms, 0.0

    def _target(self, labels: np.ndarray, scale: float = 1.0) -> tuple[Target, float]:
        potentials, common = self.potentials(labels)
        return Target(self._law.sweeper, scale * self._law.strengths, potentials), common

    def _relax(self, labels: np.ndarray, turns: int = _TURNS, first_scale: float = 1.0) -> Draft:
        """As `Optimiser.relax`."""
        labels, scores = labels.copy(), []
        for turn, scale in enumerate(np.linspace(first_scale, 2 - first_scale, turns).clip(max=1)):
            target, common = self._target(labels, scale)
            target.sweep(labels, self.rng, clusters=turn % 4 == 1)
            if turn >= turns - max(1, turns // 8):
                scores.append(common + target.log_weight(labels) + entropy(target, labels))
        return Draft(labels, float(np.mean(scores)))

    def _polished(self, draft: Draft) -> Draft:
        """Patches are too heavy for sweeps to move in groups, so they also get a cut."""
        labels = self._relax(draft.labels, _TURNS).labels
        if len(labels) < len(self.patches):
            labels = Cuts(self._target(labels)[0]).best(labels, 1)
        return self._relax(labels, 2 * _TURNS)

    def _distinct(self, drafts: list[Draft], count: int) -> list[Draft]:
        kept: list[Draft] = []
        for draft in sorted(drafts, key=lambda draft: -draft.score):
            shares = (
                clustering.overlap(draft.labels, other.labels, self.n_states) for other in kept
            )
            if len(kept) < count and max(shares, default=0) < 0.9:
                kept.append(draft)
        return kept

    def suggestions(self) -> list[np.ndarray]:
        """The best few labellings of the nodes."""
        plain, rng, n_states = self._features, self.rng, self.n_states
        views = [plain, plain / (plain.std(axis=0) + 1e-300)]
        if len(plain) == len(self.patches):
            once = clustering.smoothed(plain, [self._law.sweeper])
            views = [twice := clustering.smoothed(once, [self._law.sweeper]), once, twice, views[1]]
        elif plain.shape[1] > 1:
            views.append(np.linalg.svd(plain - plain.mean(axis=0), full_matrices=False)[0])
        count = min(2 * n_states**2 if plain.shape[1] > 1 else 2 * n_states, _MOST_TRIALS)
        starts = (
            clustering.clusters(views[i % len(views)], n_states, rng, _TURNS // 2)
            for i in range(count)
        )
        drafts = [self._relax(labels, _TURNS, 0.3) for labels in starts]
        drafts = self._distinct([*map(self._polished, self._distinct(drafts, count // 4))], _KEPT)
        for _ in range(count * (n_states > 2)):
            best = drafts[0]
            potentials = self.potentials(best.labels)[0]
            trial = self._relax(
                clustering.merged_and_split(
                    best.labels, potentials, views[rng.integers(len(views))], rng
                )
            )
            is_promising = trial.score > best.score - _PROMISING * len(self.patches)
            if is_promising and clustering.overlap(trial.labels, best.labels, n_states) < 0.9:
                drafts = self._distinct([*drafts, self._polished(trial)], _KEPT)
        return [draft.labels[self.patches] for draft in drafts]
