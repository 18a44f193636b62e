"""Random numbers for compiled kernels.

A kernel takes one seed from the caller's Generator and hashes it with a counter (SplitMix64).
No state passes from one number to the next, so loops that draw many of them vectorise.
"""

import math

import numpy as np

from pymc_hidden_ising._base.jit import inline, larger, log_positive


def next_seed(rng: np.random.Generator) -> int:
    return int(rng.random() * 2.0**53)


@inline
def uniform(seed: int, counter: int) -> float:
    """A uniform number strictly between 0 and 1."""
    bits = np.uint64(seed) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits = (bits ^ (bits >> np.uint64(31))) >> np.uint64(12)
    return float(np.int64(bits) + 0.5) * 2.0**-52


@inline
def failures_before_success(rate: float, chance: float) -> int:
    """A geometric count, for trials that succeed with probability 1 - exp(-rate)."""
    return int(min(-math.log(chance) / rate, 1e15))


@inline
def choose(weights: np.ndarray, chance: float) -> int:
    """The index at which the running sum of `weights` passes a share `chance` of the total."""
    total = 0.0
    for k in range(len(weights)):
        total += weights[k]
    remaining, index = chance * total, 0
    for k in range(len(weights) - 1):
        remaining -= weights[k]
        index += remaining > 0
    return index


@inline
def logistic(seed: int, counter: int) -> float:
    """Log-odds exceed this noise with their own probability."""
    chance = uniform(seed, counter)
    return log_positive(chance / (1 - chance))


@inline
def gumbel(seed: int, counter: int) -> float:
    """Among log-weights with this noise added, the largest is a draw from the weights."""
    return -log_positive(-log_positive(uniform(seed, counter)))


@inline
def best_state(scores: np.ndarray, row: int) -> int:
    """The column of the largest score in a row; 0 if all are -inf."""
    best, top = 0, scores[row, 0]
    for k in range(1, scores.shape[1]):
        best = k if scores[row, k] > top else best
        top = larger(scores[row, k], top)
    return best


@inline
def add_noise(scores: np.ndarray, seed: int, first_counter: int) -> None:
    """Perturb rows of log-weights so that `best_state` draws from each."""
    flat = scores.reshape(-1)
    if scores.shape[1] == 2:
        for row in range(len(scores)):
            flat[2 * row] += logistic(seed, first_counter + 2 * row)
    else:
        for entry in range(len(flat)):
            flat[entry] += gumbel(seed, first_counter + entry)
