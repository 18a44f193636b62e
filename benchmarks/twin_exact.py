"""A twin's exact posterior: a search for modes, then adaptive importance sampling."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import gammaln, logsumexp, softmax

from benchmarks.twin_density import Density

#: The judge's own error is then about 0.02 sd in a mean, and under 0.01 in a probability.
MIN_EFFECTIVE = 3000
#: No point may hold more of the weight: one that does hints at a region that the proposal misses.
MAX_WEIGHT = 0.003
MAX_PINNING_ERROR = 1e-6
BATCH, MAX_BATCHES, MAX_ATTEMPTS = 500, 24, 4
MAX_MODES, ADAPTIVE_ROUNDS, EM_STEPS = 12, 3, 4
NEGLIGIBLE = 15.0  # nats of mass below the best mode
TAIL_NU = 6.0  # of the proposal's Student components
DEFENSIVE_SHARE = 0.15


class Unassured(Exception):
    """The exact answer failed its own checks."""


class Exact(NamedTuple):
    points: np.ndarray
    weights: np.ndarray
    modes: np.ndarray  # (modes, samples, columns): points from a Gaussian around each

    @property
    def effective_size(self):
        return 1 / (self.weights @ self.weights)


class Mixture(NamedTuple):
    """Student components, over free coordinates."""

    shares: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    def draw(self, rng, size):
        chosen = rng.choice(len(self.shares), size, p=self.shares)
        noise = rng.normal(size=(size, self.means.shape[1]))
        noise /= np.sqrt(rng.chisquare(TAIL_NU, (size, 1)) / TAIL_NU)
        roots = np.linalg.cholesky(self.covariances)
        return self.means[chosen] + np.einsum("sij,sj->si", roots[chosen], noise)

    def log_terms(self, free):
        """Of shape (components, *free.shape[:-1])."""
        d, terms = free.shape[-1], []
        constant = (
            gammaln((TAIL_NU + d) / 2) - gammaln(TAIL_NU / 2) - d / 2 * np.log(TAIL_NU * np.pi)
        )
        for share, mean, covariance in zip(*self, strict=True):
            whiten = np.linalg.inv(np.linalg.cholesky(covariance))
            white = (free - mean) @ whiten.T
            decay = (TAIL_NU + d) / 2 * np.log1p(np.einsum("...i,...i", white, white) / TAIL_NU)
            terms.append(np.log(share) + np.log(whiten.diagonal()).sum() + constant - decay)
        return np.array(terms)

    def blended(self, other, share):
        shares = np.concatenate([(1 - share) * self.shares, share * other.shares])
        return Mixture(shares, *map(np.concatenate, zip(self[1:], other[1:], strict=True)))


def _symmetries(twin):
    """Matrices on the free coordinates that leave the posterior as it is.

    The proposal covers one image of each mode, and is summed over these.
    """
    basis = np.eye(twin.n_free)
    if twin.is_exchangeable:
        return np.array([twin.free(twin.renumbered(twin.points(basis), o)) for o in twin.orders])
    if twin.location is None or twin.location.prior != "ordered":
        return basis[None]
    columns, matrices = twin.free_columns[twin.location.name], []
    for order in itertools.permutations(range(twin.location.size)):
        matrices.append(basis.copy())
        matrices[-1][:, columns] = basis[:, columns][:, order]
    return np.array(matrices)


def _starts(rng, density):
    """The truth, each state alone explaining the data, and the best of several random batches."""
    twin = density.twin
    truth = np.concatenate([np.ravel(twin.truth[p.name]) for p in twin.parameters])
    truth = np.clip(twin.free(truth), -2.5, 2.5)
    batches = [rng.normal(size=(12, twin.n_free)) for _ in range(2 + 2 * twin.n_free)]
    if twin.location is not None and twin.location.shape:
        location, columns = twin.location, twin.free_columns[twin.location.name]
        span = twin.truth[location.name][[0, -1]]
        for batch in batches[::2]:
            batch[:, columns] = location.free(rng.uniform(*span, (len(batch), location.size)))
        for state in range(location.size):  # the others start far out, and so empty
            batch = rng.normal(size=(12, twin.n_free))
            batch[:, columns] = 2.0 * np.sign(np.arange(location.size) - state)
            batch[:, columns.start + state] = location.free(
                rng.uniform(*span, (12, location.size))
            )[:, state]
            batches.append(batch)
    return [truth, *(batch[density.log_posterior(batch).argmax()] for batch in batches)]


def _covariance(density, mode):
    """The inverse curvature, from steps that shrink to the mode's own width."""
    d = len(mode)
    peak, steps = density.log_posterior(mode[None])[0], np.full(d, 0.02)
    for _ in range(2):
        sides = density.log_posterior(mode + np.concatenate([np.diag(steps), -np.diag(steps)]))
        curvature = (2 * peak - sides[:d] - sides[d:]) / steps**2
        steps = 0.3 / np.sqrt(np.maximum(curvature, 1))
    hessian = np.diag(curvature)
    for i, j in itertools.combinations(range(d), 2):
        corners = np.zeros((4, d))
        corners[:, [i, j]] = steps[[i, j]] * [[1, 1], [-1, -1], [1, -1], [-1, 1]]
        mixed = density.log_posterior(mode + corners) @ [-1, -1, 1, 1]
        hessian[i, j] = hessian[j, i] = mixed / (4 * steps[i] * steps[j])
    values, vectors = np.linalg.eigh(hessian)
    return vectors / np.maximum(abs(values), 1) @ vectors.T


def _find_modes(rng, density, symmetries):
    twin, found = density.twin, []  # of (log mass, mode, covariance)
    probes = np.vstack([np.zeros(twin.n_free), 1e-6 * np.eye(twin.n_free)])

    def is_found(free):
        gaps = ((free @ symmetries - mode, covariance) for _, mode, covariance in found)
        return any((gap * np.linalg.solve(cov, gap.T).T).sum(1).min() < 1 for gap, cov in gaps)

    def loss(free):
        heights = density.log_posterior(free + probes)
        return -heights[0], (heights[0] - heights[1:]) / probes[1, 0]

    def stop_if_found(free):
        if is_found(free):
            raise StopIteration

    def climb(start):
        result = optimize.minimize(
            loss, start, jac=True, method="L-BFGS-B", callback=stop_if_found,
            bounds=np.outer(density.reach - 0.1, [-1, 1]),
            options={"maxfun": 60, "gtol": 0.05, "ftol": 1e-10},
        )  # fmt: skip
        if not is_found(result.x):
            covariance = _covariance(density, result.x)
            found.append((np.linalg.slogdet(covariance)[1] / 2 - result.fun, result.x, covariance))

    def heaviest():
        ranked = sorted(found, key=lambda mode: -mode[0])
        return [mode for mode in ranked if mode[0] > ranked[0][0] - NEGLIGIBLE]

    for start in _starts(rng, density):
        climb(start)
    if not twin.is_exchangeable:
        for _, mode, _ in heaviest()[:3]:
            for order in twin.orders[1:]:
                image = twin.free(twin.renumbered(twin.points(mode), order))
                climb(np.clip(image, -density.reach, density.reach))
    masses, means, covariances = map(np.array, zip(*heaviest()[:MAX_MODES], strict=True))
    return Mixture(softmax(masses / 2), means, covariances)


def _defence(modes):
    """Wide components: each mode inflated, or with one coordinate from the prior, and the prior."""
    d = modes.means.shape[1]
    shares, means, covariances = [1.0], [np.zeros(d)], [np.eye(d)]
    for share, mean, covariance in zip(*modes, strict=True):
        shares.append(share * d / 2 + 1 / len(modes.shares))
        means.append(mean)
        covariances.append(4 * covariance)
    for share, mean, covariance in list(zip(*modes, strict=True))[:3]:
        for kept in 1 - np.eye(d):
            shares.append(share)
            means.append(mean * kept)
            covariances.append(2 * covariance * np.outer(kept, kept) + np.diag(1 - kept))
    return Mixture(np.array(shares) / sum(shares), np.array(means), np.array(covariances))


def _refitted(mixture, images, weights):
    """Weighted EM. A component with few points keeps most of its shape."""
    d, effective = images.shape[-1], 1 / (weights @ weights)
    is_relevant = weights > 1e-3 / len(weights)
    images, weights, start = images[:, is_relevant], weights[is_relevant], mixture
    flat = images.reshape(-1, d)
    for _ in range(EM_STEPS):
        claims = softmax(mixture.log_terms(images), axis=(0, 1)) * weights
        claims = claims.reshape(len(claims), -1) + 1e-300
        shares, means, covariances = claims.sum(axis=1), [], []
        for claim, share, mean, covariance in zip(claims, shares, *start[1:], strict=True):
            count = min(share**2 / max(claim @ claim, 1e-300), share * effective * 4)
            trust = count / (count + d + 2)
            centre = claim @ flat / share
            scatter = (flat - centre).T * claim @ (flat - centre) / share
            means.append(trust * centre + (1 - trust) * mean)
            covariances.append(trust * 0.85 * scatter + (1 - trust) * covariance)
        shares = np.maximum(shares, 1e-4)
        mixture = Mixture(shares / shares.sum(), np.array(means), np.array(covariances))
    return mixture


def _grown(rng, mixture, images, weights):
    """With new components at the heaviest points, where the proposal is too thin."""
    centres = images[
        0, rng.choice(len(weights), 2, replace=False, p=weights**2 / (weights @ weights))
    ]
    nearest = mixture.log_terms(centres).argmax(axis=0)
    return mixture.blended(Mixture(np.full(2, 0.5), centres, mixture.covariances[nearest] / 2), 0.1)


def exact_posterior(twin, rng):
    """Weighted points. Those of an exchangeable twin are in any numbering. Raises `Unassured`."""
    density, symmetries = Density(twin), _symmetries(twin)
    modes = _find_modes(rng, density, symmetries)
    defence = _defence(modes)
    fitted = modes.blended(defence, 0.3)

    def batch(proposal, size):
        free = proposal.draw(rng, size)
        images = free @ symmetries
        return images, density.log_posterior(free) - logsumexp(proposal.log_terms(images), (0, 1))

    def pooled(batches):
        images, log_weights = zip(*batches, strict=True)
        return np.concatenate(images, axis=1), softmax(np.concatenate(log_weights))

    def adapted(batches):
        images, weights = pooled(batches)
        weights = np.minimum(weights, 1 / np.sqrt(len(weights))) + 1e-100
        weights /= weights.sum()
        return _refitted(_grown(rng, fitted, images, weights), images, weights)

    seen = []
    for attempt in range(MAX_ATTEMPTS):
        for _ in range(ADAPTIVE_ROUNDS):
            seen.append(batch(fitted.blended(defence, DEFENSIVE_SHARE), BATCH))
            fitted = adapted(seen)
        # Only fresh points from a fixed proposal count.
        proposal, fresh = fitted.blended(defence, DEFENSIVE_SHARE), []
        while len(fresh) < MAX_BATCHES * (attempt + 1) // 2:
            fresh.append(batch(proposal, BATCH))
            images, weights = pooled(fresh)
            effective = 1 / (weights @ weights)
            if effective >= MIN_EFFECTIVE and weights.max() <= MAX_WEIGHT:
                return _checked(
                    density,
                    rng,
                    twin.points(images[0].clip(-density.reach, density.reach)),
                    weights,
                    modes,
                )
            if len(fresh) >= 3 and effective / len(fresh) < MIN_EFFECTIVE / MAX_BATCHES / (
                attempt + 1
            ):
                break
        seen += fresh
        fitted = adapted(seen)
    raise Unassured(f"{effective:.0f} effective points, of which one weighs {weights.max():.3f}")


def _checked(density, rng, points, weights, modes):
    twin = density.twin
    typical = points[rng.choice(len(points), 50, p=weights)]
    error = max(density.layers[0].pinning_error(twin.values(point)) for point in typical)
    if error > MAX_PINNING_ERROR:
        raise Unassured(f"the pinning error may be {error:.1g}")
    if weights @ (abs(twin.free(points)) > density.reach - 0.5).any(axis=1) > 1e-3:
        raise Unassured("the posterior lies too far out in the prior's tail")
    clouds = [rng.multivariate_normal(m, c, 100) for m, c in zip(*modes[1:], strict=True)]
    return Exact(points, weights, twin.points(np.clip(clouds, -density.reach, density.reach)))
