"""A twin's likelihood in NumPy, with the labels summed out. Ising is two-state Potts here."""

from functools import lru_cache

import numpy as np
from scipy.special import logsumexp

import pymc_hidden_ising as pmhi
from benchmarks.twin_model import BASE_SIZE, SIGNS, STUDENT_NU, UNKNOWN


def torus_log_z(side, beta):
    """Kaufman's (1949) closed form for a square torus, on the scale of two-state Potts."""
    beta = max(beta / 2, 1e-9)
    angles = np.pi * np.arange(2 * side) / side
    gamma = np.arccosh(np.maximum(np.cosh(2 * beta) / np.tanh(2 * beta) - np.cos(angles), 1))
    gamma[0] = 2 * beta + np.log(np.tanh(beta))
    half = abs(side * gamma / 2)
    cosh, sinh = half + np.log1p(np.exp(-2 * half)), half + np.log1p(-np.exp(-2 * half))
    terms = np.array([cosh[1::2].sum(), sinh[1::2].sum(), cosh[::2].sum(), sinh[::2].sum()])
    total = np.exp(terms - terms.max()) @ [1, 1, 1, np.sign(gamma[0])]
    log_z = side**2 / 2 * np.log(2 * np.sinh(2 * beta)) + terms.max() + np.log(total / 2)
    return log_z + 2 * side**2 * beta


class LayerDensity:
    """Sums out a layer's labels: all of them, or those that are in doubt given the pinned ones."""

    def __init__(self, layer):
        self.layer, self.n_nodes = layer, len(layer.known)
        self.states = np.arange(layer.n_states)
        known = layer.known[:, None]
        self.ruled_out = np.where((known == UNKNOWN) | (known == self.states), 0, -np.inf)
        self.data, self.is_present = np.nan_to_num(layer.data.T), ~np.isnan(layer.data.T)
        self._prior_log_z = lru_cache(maxsize=4)(self._prior_log_z)
        if layer.pinned is not None:
            self.weights = [coupling.to_scipy().tocsr() for coupling in layer.narrow]
            self.doubtful = np.flatnonzero(~layer.pinned)
            self.inner = [pmhi.Coupling(w[self.doubtful][:, self.doubtful]) for w in self.weights]
            self._boundary = lru_cache(maxsize=32)(self._boundary)

    def log_densities(self, values):
        """Of shape (n, K), without the terms that depend on the data alone."""
        layer, x, precision = self.layer, self.data, self.layer.precision.T
        if layer.form == "observed":
            return np.zeros((self.n_nodes, layer.n_states))
        location = layer.locations(values)[:, None, None] * layer.loading[:, None]
        size = BASE_SIZE.get(layer.family, 1) * precision
        sigma = np.reshape(values["sigma"], (-1, 1, 1))
        match layer.family:
            case "normal":
                terms = -size / 2 * ((x - location) / sigma) ** 2 - np.log(sigma)
            case "student":
                squares = size * ((x - location) / sigma) ** 2
                terms = -(STUDENT_NU + 1) / 2 * np.log1p(squares / STUDENT_NU) - np.log(sigma)
            case "poisson":
                terms = x * location - size * np.exp(location)
            case "binomial":
                terms = x * location - size * np.logaddexp(0, location)
            case "gamma":
                terms = -size * (location + x * np.exp(-location))
        return (terms * self.is_present).sum(axis=1).T

    def _prior(self, values):
        betas, field = self.layer.betas(values), np.asarray(self.layer.field(values), float)
        return (2 * betas, field[..., None] * SIGNS) if self.layer.is_ising else (betas, field)

    def _prior_log_z(self, betas, field_bytes, field_shape):
        if self.layer.pinned is not None:  # a constant, except on a torus
            return torus_log_z(self.layer.torus_side, betas[0]) if self.layer.torus_side else 0.0
        field = np.frombuffer(field_bytes).reshape(field_shape)
        return pmhi.log_partition(self.layer.narrow, betas, field, n_states=len(self.states)).log_z

    def _boundary(self, state_bytes):
        """For each coupling, the agreeing weight among pinned nodes, and their pull on the rest."""
        chosen = np.frombuffer(state_bytes, np.intp)[:, None] == self.states
        chosen = (chosen & self.layer.pinned[:, None]).astype(float)
        pulls = np.array([weights @ chosen for weights in self.weights])
        return chosen, (pulls * chosen).sum(axis=(1, 2)) / 2, pulls[:, self.doubtful]

    def solve(self, values):
        """The log-likelihood up to a constant, and each node's probability of each state."""
        layer, (betas, field) = self.layer, self._prior(values)
        potentials = self.log_densities(values) + field + self.ruled_out
        prior_log_z = self._prior_log_z(tuple(betas), field.tobytes(), field.shape)
        if layer.pinned is None:
            given = pmhi.log_partition(layer.narrow, betas, potentials, n_states=layer.n_states)
            return given.log_z - prior_log_z, given.marginals
        states = potentials.argmax(axis=1) * layer.pinned
        chosen, agreement, pulls = self._boundary(states.tobytes())
        inner = potentials[self.doubtful] + np.einsum("c,cik->ik", betas, pulls)
        given = pmhi.log_partition(self.inner, betas, inner, n_states=layer.n_states)
        marginals = chosen.copy()
        marginals[self.doubtful] = given.marginals
        outer = potentials[np.arange(self.n_nodes), states] @ layer.pinned + betas @ agreement
        return given.log_z + outer - prior_log_z, marginals

    def pinning_error(self, values):
        """A bound on the chance that a pinned node is in another state, whatever its neighbours."""
        if self.layer.pinned is None:
            return 0.0
        betas, field = self._prior(values)
        ranked = np.sort(self.log_densities(values) + field + self.ruled_out, axis=1)
        pull = betas @ [np.ravel(abs(weights).sum(axis=1)) for weights in self.weights]
        odds = (ranked[:, :-1] - ranked[:, -1:] + pull[:, None])[self.layer.pinned]
        return float(np.exp(min(logsumexp(odds), 0)))


class Density:
    """A twin's posterior."""

    def __init__(self, twin):
        self.twin, self.layers = twin, [LayerDensity(layer) for layer in twin.layers]
        #: Free coordinates are clipped here, in prior sds, so that no transform overflows. Outliers
        #: can pull a location much farther than anything else.
        self.reach = np.concatenate([
            np.full(p.n_free, 25.0 if p is twin.location and p.prior != "halfnormal" else 7.0)
            for p in twin.parameters
        ])  # fmt: skip

    def log_posterior(self, free):
        """At rows of free coordinates, up to a constant."""
        points = self.twin.points(np.clip(free, -self.reach, self.reach))
        likelihoods = [
            sum(layer.solve(values)[0] for layer in self.layers)
            for values in map(self.twin.values, points)
        ]
        return np.array(likelihoods) - (free**2).sum(axis=1) / 2

    def marginals(self, points, layer=0):
        """Of shape (points, n, K)."""
        distinct, positions = np.unique(points, axis=0, return_inverse=True)
        solve = self.layers[layer].solve
        return np.array([solve(self.twin.values(point))[1] for point in distinct])[positions]
