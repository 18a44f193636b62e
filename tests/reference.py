"""Answers that share no code with the library: enumeration, closed forms and error bars."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import gammaln, logsumexp

from benchmarks import twin_density

#: Monte Carlo checks allow this many standard errors: a false alarm once in about 150,000.
Z = 4.5


class Enumeration(NamedTuple):
    states: np.ndarray
    probabilities: np.ndarray
    log_z: float
    marginals: np.ndarray
    mean_energy: float


def enumerate_labels(coupling, beta, field=0.0, n_states=None, log_densities=0.0):
    """Sum over every labelling, straight from the definitions. `log_densities` is (n, K)."""
    couplings = coupling if isinstance(coupling, list) else [coupling]
    weights = np.array([part.to_scipy().toarray() for part in couplings])
    n, size = len(couplings[0]), n_states or 2
    states = np.array(list(itertools.product(range(size), repeat=n)))
    if n_states is None:
        spins = 2 * states - 1
        energy = np.einsum("si,cij,sj->sc", spins, weights, spins) / 2
        per_node = np.broadcast_to(field, n)[:, None] * [-1, 1]
    else:
        energy = np.einsum("sij,cij->sc", states[:, :, None] == states[:, None, :], weights) / 2
        per_node = np.broadcast_to(field, (n, size))
    scores = energy @ np.atleast_1d(beta) + (per_node + log_densities)[np.arange(n), states].sum(
        axis=1
    )
    log_z = logsumexp(scores)
    chances = np.exp(scores - log_z)
    marginals = np.stack([chances @ (states == k) for k in range(size)], axis=1)
    return Enumeration(
        states, chances, log_z, marginals, (chances @ energy).reshape(np.shape(beta))
    )


def log_likelihood(coupling, beta, log_densities, field=0.0, n_states=None):
    given = enumerate_labels(coupling, beta, field, n_states, log_densities)
    return given.log_z - enumerate_labels(coupling, beta, field, n_states).log_z


def assert_follows(draws, exact):
    """A chi-squared test of independent draws of state numbers against the whole joint law."""
    size = exact.marginals.shape[1]
    codes = np.asarray(draws, int) @ size ** np.arange(draws.shape[1])[::-1]
    counts = np.bincount(codes, minlength=len(exact.states))
    expected = exact.probabilities * len(draws)
    assert not counts[expected == 0].any()
    common = expected >= 5
    statistic = np.sum((counts[common] - expected[common]) ** 2 / expected[common])
    assert stats.chi2.sf(statistic, common.sum()) > 1e-6
    assert stats.poisson.sf(counts[~common].sum() - 1, expected[~common].sum()) > 1e-6


def assert_chain_mean(values, expected, slack=0.0, slowest=10):
    """Compare a Markov chain's mean along axis 0, with its error from 25 batch means.

    That error counts only up to an autocorrelation time of `slowest`, so worse mixing cannot help.
    """
    values = np.asarray(values, float)
    batches = np.array([part.mean(axis=0) for part in np.array_split(values, 25)])
    largest = values.std(axis=0) * np.sqrt(slowest / len(values))
    error = np.minimum(batches.std(axis=0, ddof=1) / 5, largest) + 2 / len(values)
    np.testing.assert_array_less(abs(values.mean(axis=0) - expected), 5.5 * error + slack)


def curie_weiss_log_z(n, beta, field=0.0):
    """A sum over the number of +1 spins, for a field that is the same at every node."""
    plus = np.arange(n + 1)
    total = 2.0 * plus - n
    log_counts = gammaln(n + 1) - gammaln(plus + 1) - gammaln(n - plus + 1)
    return logsumexp(log_counts + beta * (total**2 - n) / (2 * n) + field * total)


def torus_log_z(side, beta):
    """The closed form for a square torus, on the Ising scale."""
    return twin_density.torus_log_z(side, 2 * beta) - 2 * side**2 * beta


def curie_weiss_potts_log_z(n, beta):
    """With four states, by summing over the class sizes. A constant labelling has the weight 1."""
    sizes = np.arange(n + 1)
    one = beta * sizes * (sizes - 1) / (2 * n) - gammaln(sizes + 1)
    pairs = np.where(sizes[:, None] >= sizes, one + one[sizes[:, None] - sizes], -np.inf)
    two = logsumexp(pairs, axis=1)
    return gammaln(n + 1) + logsumexp(two + two[::-1]) - beta * (n - 1) / 2
