"""Data for a twin's layer, mostly from something other than its model."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

import pymc_hidden_ising as pmhi
from benchmarks.twin_density import LayerDensity
from benchmarks.twin_graphs import choose, distances
from benchmarks.twin_model import BASE_SIZE, STUDENT_NU, UNKNOWN

PATTERNS = {"model": 3, "wrong beta": 2, "stripes": 3, "patches": 3, "iid": 2, "lone patch": 3}
SHARP_PRECISION = 900.0
OUTLIER_SHARE, OUTLIER_NOISE = 0.05, 4.0


def _states(rng, layer, truth, pattern, n_states):
    n = len(layer.known)
    match pattern:
        case "model" | "wrong beta":
            betas = layer.betas(truth) * (1 if pattern == "model" else rng.choice([0.3, 2.0]))
            size = None if layer.is_ising else n_states
            exact = pmhi.log_partition(layer.narrow, betas, layer.field(truth), n_states=size)
            return np.maximum(exact.draw(random_seed=rng)[0], 0).astype(int)
        case "stripes":
            steps = distances(layer.narrow, rng.integers(n))
            thickness = rng.integers(1, max(2, min(12, np.median(steps) // 2)), endpoint=True)
            return steps // thickness % n_states
        case "patches":
            centres = rng.integers(n, size=rng.integers(n_states, 16))
            steps = distances(layer.narrow, centres)
            return (steps + rng.random(steps.shape)).argmin(axis=0) % n_states
        case "iid":
            return rng.choice(n_states, n, p=rng.dirichlet(np.full(n_states, 4)))
        case "lone patch":
            background, other = rng.permutation(n_states)[:2]
            return np.where(_patch(rng, layer), other, background)


def _patch(rng, layer):
    """Some nodes around one that is in doubt."""
    is_open = layer.known == UNKNOWN if layer.pinned is None else ~layer.pinned
    steps = distances(layer.narrow, rng.choice(np.flatnonzero(is_open)))
    return (steps.argsort(kind="stable").argsort() < rng.integers(10, 60)) & is_open


def _emit(rng, layer, location, sigma):
    size = BASE_SIZE.get(layer.family, 1) * layer.precision
    match layer.family:
        case "normal":
            return rng.normal(location, sigma / np.sqrt(size))
        case "student":
            return location + sigma / np.sqrt(size) * rng.standard_t(STUDENT_NU, location.shape)
        case "poisson":
            return rng.poisson(size * np.exp(location)).astype(float)
        case "binomial":
            return rng.binomial(size.astype(int), expit(location)).astype(float)
        case "gamma":
            return rng.gamma(size, np.exp(location) / size)


def _balanced(rng, layer, truth):
    """Data with one patch shifted until its labels are in doubt, which chance seldom arranges."""
    patch, target = _patch(rng, layer), rng.uniform(0.3, 0.7)
    reach = 2 * np.ptp(layer.locations(truth))

    def shifted(shift):
        return replace(layer, data=layer.data + shift * patch[:, None] * layer.loading)

    def excess(shift):
        return LayerDensity(shifted(shift)).solve(truth)[1][patch, -1].mean() - target

    if excess(-reach) * excess(reach) > 0:
        return None
    return shifted(brentq(excess, -reach, reach, xtol=1e-3))


def with_data(rng, layer, truth, pinned_by=None, known_share=0.0):
    """The layer with data and known labels, and some words on where they came from."""
    n, is_wide, locations = len(layer.known), layer.pinned is not None, layer.locations(truth)
    pattern = choose(rng, PATTERNS | ({"model": 0, "wrong beta": 0} if is_wide else {}))
    words = [pattern]
    has_pins = is_wide or known_share > 0
    if pattern in ("stripes", "patches", "iid") and not has_pins and rng.random() < 0.25:
        count = layer.n_states + rng.choice([-1, 1])
        locations = np.linspace(locations[0], locations[-1], count)
        words.append(f"{count} classes")
    states = _states(rng, layer, truth, pattern, len(locations))

    is_known = layer.pinned.copy() if pinned_by == "labels" else rng.random(n) < known_share
    is_sharp = layer.pinned if pinned_by == "data" else np.zeros(n, bool)
    if has_pins:  # every state gets a pin, so that no two of them stay exchangeable
        anchors = rng.choice(np.flatnonzero(layer.pinned) if is_wide else n, layer.n_states, False)
        for state, anchor in enumerate(anchors):
            if not (states[is_known | is_sharp] == state).any():
                members = np.flatnonzero(states == state)
                anchor = anchor if is_wide or not len(members) else rng.choice(members)
                states[anchor], is_known[anchor] = state, pinned_by != "data"
    layer = replace(
        layer,
        known=np.where(is_known, states, UNKNOWN),
        precision=np.where(is_sharp[:, None], SHARP_PRECISION, layer.precision),
    )
    if layer.form == "observed":
        return layer, words

    location = locations[states, None] * layer.loading
    if pattern != "model" and rng.random() < 0.25:
        is_outlier = (rng.random(n) < OUTLIER_SHARE) & ~is_sharp
        noise = OUTLIER_NOISE / np.sqrt(BASE_SIZE.get(layer.family, 1)) * rng.normal(size=n)
        location = location + (is_outlier * noise.clip(-6, 6))[:, None]
        words.append("heavy tails")
    data = _emit(rng, layer, location, np.mean(truth["sigma"]))
    if rng.random() < 0.3:
        is_missing = rng.random(data.shape) < rng.choice([0.1, 0.5, 0.8])
        if rng.random() < 0.4:
            is_missing = np.broadcast_to(_patch(rng, layer)[:, None], data.shape)
        data[is_missing & ~is_sharp[:, None]] = np.nan
        words.append(f"{np.isnan(data).mean():.0%} missing")
    layer = replace(layer, data=data)
    if pattern != "model" and layer.family in ("normal", "student") and rng.random() < 0.5:
        balanced = _balanced(rng, layer, truth)
        if balanced:
            return balanced, [*words, "doubtful patch"]
    return layer, words
