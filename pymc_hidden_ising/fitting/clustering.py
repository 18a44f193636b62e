"""First guesses at the labels: clusters of features that have been smoothed over the graph."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from pymc_hidden_ising.samplers.sweeper import Sweeper
from pymc_hidden_ising.structure.numbering import best_order

_MAX_FEATURES, _MAX_POINTS, _POINTS_PER_CLASS = 30, 4000, 200


def relative_counts(counts: np.ndarray) -> np.ndarray:
    """Logs of each node's counts as if all nodes had one total, where offsets make them differ."""
    totals = np.nansum(counts.reshape(len(counts), -1), axis=1, keepdims=True) + 1
    return np.log1p(abs(counts.reshape(len(counts), -1) * (np.median(totals) / totals)))


def prepared_features(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One row per node: centred, with far outliers drawn in, 0 for NaN, and few columns."""
    features = values.reshape(len(values), -1)
    sample = features[:: len(features) // 20_000 + 1]
    with warnings.catch_warnings(action="ignore"):  # a feature may be missing everywhere
        low, centre, high = np.nan_to_num(np.nanquantile(sample, [0.002, 0.5, 0.998], axis=0))
    features = np.nan_to_num(np.clip(features, low, high) - centre)
    if features.shape[1] > _MAX_FEATURES:
        sample = features[rng.permutation(len(features))[:1000]]
        axes = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)[2]
        features = features @ axes[:_MAX_FEATURES].T
    return features / max(abs(features).max(), 1e-300)


def smoothed(features: np.ndarray, sweepers: Sequence[Sweeper]) -> np.ndarray:
    """Each node's features averaged with its attracting neighbours'. The graphs lie end to end."""
    parts = np.split(features, np.cumsum([sweeper.n_nodes for sweeper in sweepers])[:-1])
    for index, (own, sweeper) in enumerate(zip(parts, sweepers, strict=True)):
        weights = np.maximum(sweeper.weights, 0).sum(axis=0) / max(sweeper.max_weight, 1e-300)
        matrix = sparse.csr_array(
            (weights, sweeper.matrix.indices, sweeper.matrix.indptr), sweeper.matrix.shape
        )
        totals = matrix.sum(axis=1)[:, None]
        itself = np.minimum(totals, 1) + (totals == 0)
        parts[index] = (itself * own + matrix @ own) / (itself + totals)
    return np.concatenate(parts)


def clusters(
    features: np.ndarray, count: int, rng: np.random.Generator, rounds: int = 12
) -> np.ndarray:
    """k-means++, fitted on a sample of the rows. SciPy's would import JAX, where PyMC has one."""
    size = min(max(len(features), 4 * count), _POINTS_PER_CLASS * count)
    sample = features[rng.integers(len(features), size=size)]
    sample = sample + rng.normal(0, 1e-6 * sample.std() + 1e-12, sample.shape)  # breaks ties
    centres, gaps = np.empty((count, sample.shape[1])), np.full(len(sample), 1e300)
    for centre in centres:  # each far from those before it
        centre[:] = sample[np.searchsorted(totals := gaps.cumsum(), rng.random() * totals[-1])]
        gaps = np.minimum(gaps, np.einsum("ij,ij->i", *[sample - centre] * 2))
    for _ in range(rounds):
        members = np.eye(count).take(_nearest(sample, centres), axis=0).T
        sizes = members @ np.ones((len(sample), 1))
        np.divide(members @ sample, sizes, out=centres, where=sizes > 0)
    return _nearest(features, centres).astype(np.int8)


def _nearest(features: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (features @ centres.T - np.square(centres).sum(axis=1) / 2).argmax(axis=1)


def overlap(first: np.ndarray, second: np.ndarray, count: int) -> float:
    """The share of nodes that fall in the same classes, however those are numbered."""
    counts = np.bincount(first.astype(int) * count + second, minlength=count**2).reshape(count, -1)
    return float(counts[np.arange(count), best_order(-counts)].sum() / len(first))


def dissolved(labels: np.ndarray, potentials: np.ndarray, gone: int) -> np.ndarray:
    """With one class shared out among the others that have members and suit its nodes best."""
    labels, suits = labels.copy(), potentials[:, labels == gone]
    is_empty = np.bincount(labels, minlength=len(suits)) == 0
    suits[is_empty] -= 1 + np.ptp(suits, axis=0)
    suits[gone] = -np.inf
    labels[labels == gone] = suits.argmax(axis=0)
    return labels


def merged_and_split(
    labels: np.ndarray, potentials: np.ndarray, features: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Dissolve one class, most likely a small one, and halve another."""
    chances = (np.bincount(labels, minlength=len(potentials)) + 0.5) ** -0.5
    gone = rng.choice(len(chances), p=chances / chances.sum())
    labels = dissolved(labels, potentials, gone)
    members = np.flatnonzero(labels == rng.choice(labels))
    labels[members[clusters(features[members], 2, rng) == 1]] = gone
    return labels


def class_means(values: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Of shape (classes, rows of `values`). An empty class has 0."""
    sizes = np.maximum(np.bincount(labels, minlength=count), 1)
    return np.array([np.bincount(labels, row, count) / sizes for row in values]).T


def places(features: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Each class's mean, shifted by its spread so that classes with one mean differ too.

    A class of nearly all the nodes has the place of all, whichever few it lacks.
    """
    step, is_whole = (
        len(features) // (10 * _MAX_POINTS) + 1,
        np.bincount(labels) > 0.95 * len(labels),
    )
    means, squares = (class_means(features[::step].T ** p, labels[::step], count) for p in (1, 2))
    means[np.flatnonzero(is_whole)] = features[::step].mean(axis=0)
    squares[np.flatnonzero(is_whole)] = np.square(features[::step]).mean(axis=0)
    return means + 0.2 * np.sqrt(abs(squares - means**2))


def main_axis(features: np.ndarray) -> np.ndarray:
    """The direction in which the features vary most."""
    sample = features[:: len(features) // _MAX_POINTS + 1]
    axis = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)[2][0]
    return axis * np.sign(axis[abs(axis).argmax()])
