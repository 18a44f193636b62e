"""Compare draws and label probabilities with a twin's exact posterior.

A posterior counts up to a renumbering of its states. So every point, exact or drawn, is *folded*:
renumbered until its exact label probabilities agree best with one reference. Where numberings
differ in mass, the draws may stand for the whole posterior or for the numberings that they use,
but no chain may sit in one that the model rejects.
"""

from typing import NamedTuple

import arviz as az
import numpy as np
from scipy import stats

from benchmarks.twin_density import Density

MAX_PARAMETER_ERROR, MAX_UNVISITED, MAX_PROBABILITY_ERROR = 0.25, 0.03, 0.15
MAX_R_HAT, MIN_EFFECTIVE_DRAWS = 1.05, 100
#: A Gaussian is plainly wrong if a mean is off by more sds, or an sd by a larger factor.
MAX_GAUSSIAN_ERROR, MAX_GAUSSIAN_SPREAD = 1.0, 2.0
#: A numbering is rejected if it has less than this share of the best one's mass.
REJECTED_SHARE = 0.2
#: The draws use a numbering if this share of them is in it.
USED_SHARE = 0.01
#: Exact points that are lighter than this, next to an even share, are dropped.
NEGLIGIBLE_WEIGHT = 1e-3


class Errors(NamedTuple):
    parameter: float  # the worst mean, in exact sds
    unvisited: float
    probability: float

    @property
    def ratios(self):
        return np.array(self) / [MAX_PARAMETER_ERROR, MAX_UNVISITED, MAX_PROBABILITY_ERROR]


class Comparison(NamedTuple):
    errors: Errors
    is_numbering_rejected: bool
    r_hat: float
    effective_draws: float
    spread: float  # the largest factor by which an sd is off
    details: str

    def verdict(self, warned=()):
        """The verdict and its reason."""
        alarms = [f"warned: {message}" for message in warned[:1]]
        alarms += ["R-hat"] * (not self.r_hat <= MAX_R_HAT)
        alarms += ["few effective draws"] * (not self.effective_draws >= MIN_EFFECTIVE_DRAWS)
        faults = [n for n, r in zip(Errors._fields, self.errors.ratios, strict=True) if not r <= 1]
        faults += ["numbering"] * self.is_numbering_rejected
        if alarms:
            return "loud", ", ".join(alarms + [f"wrong {fault}" for fault in faults])
        return ("SILENT", ", ".join(faults)) if faults else ("right", "")

    def verdict_as_approximation(self, warned=()):
        """For a fit that need only be near, or say that it is not."""
        if warned:
            return "loud", f"warned: {warned[0]}"
        is_near = self.errors.parameter <= MAX_GAUSSIAN_ERROR and self.spread <= MAX_GAUSSIAN_SPREAD
        return ("right", "") if is_near else ("SILENT", "parameter")


def _locations(twin, points):
    return np.array([twin.layers[0].locations(twin.values(point)) for point in points])


def _by_location(twin, points):
    """The index of the order that sorts each point's states."""
    ranks = np.arange(twin.orders.shape[1])
    return (_locations(twin, points)[:, twin.orders] @ ranks).argmax(axis=1)


def _by_agreement(twin, points, marginals, reference):
    """The index of the order that best matches each point's labels to the reference."""
    states = np.arange(twin.orders.shape[1])
    overlap = marginals.transpose(0, 2, 1) @ reference
    tie_break = 1e-6 * _locations(twin, points)[:, twin.orders] @ states  # among empty classes
    return (overlap[:, twin.orders, states].sum(axis=2) + tie_break).argmax(axis=1)


def _is_allowed(twin, numberings, weights):
    masses = np.bincount(numberings, weights, len(twin.orders))
    return twin.is_exchangeable | (masses >= REJECTED_SHARE * masses.max())


def _folded_mean(twin, marginals, numberings, weights):
    return sum(
        np.tensordot(weights * (numberings == index), marginals, 1)[:, twin.orders[index]]
        for index in np.unique(numberings)
    )


def _fair_tables(twin, points, marginals, weights, found):
    """Label probabilities that are right, under each way of naming the states that is."""
    if not twin.is_exchangeable:
        yield np.tensordot(weights, marginals, 1)
    if twin.likelihood_is_symmetric:
        for numberings in (
            _by_location(twin, points),
            _by_agreement(twin, points, marginals, found),
        ):
            table = _folded_mean(twin, marginals, numberings, weights)
            for order in twin.orders[_is_allowed(twin, numberings, weights)]:
                yield table[:, np.argsort(order)]


def _in_unentered_mode(clouds, points, draws):
    """Whether each point is nearest to a mode that no draw is nearest to."""
    scale = points.std(axis=0)
    both, ridge = np.vstack([points, draws]) / scale, 1e-9 * np.eye(len(scale))
    gaussians = [
        stats.multivariate_normal(c.mean(axis=0), np.cov(c.T) + ridge, allow_singular=True)
        for c in clouds / scale
    ]
    nearest = np.argmax([gaussian.logpdf(both) for gaussian in gaussians], axis=0)
    return ~np.isin(nearest[: len(points)], nearest[len(points) :])


def compare(twin, exact, draws, tables):
    """`draws` has shape (chains, draws, columns). `tables` holds an (n, K) array for each layer."""
    density, chains = Density(twin), len(draws)
    is_kept = exact.weights > NEGLIGIBLE_WEIGHT / len(exact.weights)
    points, weights = exact.points[is_kept], exact.weights[is_kept] / exact.weights[is_kept].sum()
    marginals = [density.marginals(points, layer) for layer in range(len(twin.layers))]
    reference = density.marginals(exact.modes[0].mean(axis=0)[None])[0]

    def numberings_of(rows, found=None):
        if len(twin.orders) == 1:
            return np.zeros(len(rows), int)
        found = density.marginals(rows) if found is None else found
        return _by_agreement(twin, rows, found, reference)

    draws = draws.reshape(-1, draws.shape[-1])
    numberings, drawn_numberings = numberings_of(points, marginals[0]), numberings_of(draws)
    folded = twin.renumbered(points, twin.orders[numberings])
    draws = twin.renumbered(draws, twin.orders[drawn_numberings])
    mode_orders = twin.orders[numberings_of(exact.modes.mean(axis=1))]
    is_unentered = _in_unentered_mode(
        twin.renumbered(exact.modes, mode_orders[:, None]), folded, draws
    )
    is_beyond = ((folded < draws.min(axis=0)) | (folded > draws.max(axis=0))).any(axis=1)

    # Layers that share their components share a numbering too.
    joined = [layer.locations_from == twin.layers[0].locations_from for layer in twin.layers]
    together = np.concatenate([m for m, j in zip(marginals, joined, strict=True) if j], axis=1)
    found = np.concatenate([t for t, j in zip(tables, joined, strict=True) if j])

    def against(target):
        mean = target @ folded
        sd = np.sqrt(target @ (folded - mean) ** 2)
        fair = min(
            _fair_tables(twin, points, together, target, found), key=lambda t: abs(t - found).max()
        )
        gaps = [abs(fair - found).max()] + [
            abs(np.tensordot(target, m, 1) - t).max()
            for m, t, j in zip(marginals, tables, joined, strict=True)
            if not j
        ]
        unvisited = weights @ is_unentered + target @ (is_beyond & ~is_unentered)
        errors = Errors(np.max(abs(draws.mean(axis=0) - mean) / sd), unvisited, np.max(gaps))
        return errors, mean, sd, fair

    targets = [weights]
    is_used = np.bincount(drawn_numberings, minlength=len(twin.orders)) >= USED_SHARE * len(draws)
    is_allowed = _is_allowed(twin, numberings, weights)
    favourites = [np.bincount(chain).argmax() for chain in drawn_numberings.reshape(chains, -1)]
    is_rejected = not is_allowed[favourites].all()
    if not (twin.is_exchangeable or is_rejected or is_used[numberings].all()):
        targets.append(weights * is_used[numberings] / (weights @ is_used[numberings]))
    errors, mean, sd, fair = min(map(against, targets), key=lambda found: found[0].ratios.max())

    by_chain = draws.reshape(chains, -1, draws.shape[-1]).transpose(2, 0, 1)
    r_hats = np.array([float(az.rhat(column)) for column in by_chain])
    sizes = np.array([float(az.ess(column)) for column in by_chain])
    lines = [
        f"{name:10} exact {m:8.4f} ± {s:.4f}   chains {column.mean(axis=1).round(4)} "
        f"± {column.std(axis=1).round(4)}   R-hat {r_hat:.3f}   ESS {size:.0f}"
        for name, m, s, column, r_hat, size in zip(
            twin.column_names, mean, sd, by_chain, r_hats, sizes, strict=True
        )
    ]
    lines.append(
        f"{len(exact.modes)} modes, {exact.effective_size:.0f} effective exact points; "
        f"beyond the draws {weights @ is_beyond:.3f}, in other modes {weights @ is_unentered:.3f}"
    )
    if len(twin.orders) > 1 and not twin.is_exchangeable:
        masses = np.bincount(numberings, weights, len(twin.orders)).round(3)
        lines.append(f"numberings' masses {masses}; the chains sit in {np.array(favourites)}")
    for node in np.argsort(-abs(fair - found).max(axis=1))[:5]:
        lines.append(f"node {node:4} exact {fair[node].round(3)}   found {found[node].round(3)}")
    spread = np.exp(abs(np.log(draws.std(axis=0) / sd)).max())
    return Comparison(errors, is_rejected, r_hats.max(), sizes.min(), spread, "\n".join(lines))
