"""Proposals for a leap: a mixture of Student t distributions, one for each mode."""

import math
from dataclasses import dataclass, field

import numpy as np

from pymc_hidden_ising._base.optimiser import Curvature

_SHORT_SHARE, _SHORT_REACH = 0.2, 0.7  # of steps, which lead back from a tail bit by bit
_EVEN_SHARE = 0.25  # of the weights, so that no mode is forgotten
_MAX_PARTS = 24
_ACCEPTANCE = 0.25  # below it, proposals stay closer to the present values


@dataclass
class Proposal:
    """It works with the entries of an ordered vector in place of their log-gaps.

    Where one entry is sharp and its neighbour vague, the posterior in log-gaps is a thin curve.
    """

    names: list[str]  # of the variables
    rows: list[int]  # whose labels are carried along
    centres: np.ndarray
    laplace: np.ndarray  # roots of covariances that do not depend on the draws
    weights: np.ndarray
    rate: float  # leaps in an iteration, on average
    reach: float = 1.0  # 1 for proposals that forget the present values
    levels: float = 3.0  # of annealing, for each squared sd between the priors
    cost: float = 0.0  # of a leap
    runs: list[np.ndarray] = field(default_factory=list)  # the positions of each ordered vector
    draws: list[np.ndarray] = field(default_factory=list)

    def __post_init__(self) -> None:
        # Degrees of freedom. Lighter tails trap a chain where the likelihood levels off.
        self._tails = 2 + self.centres.shape[1] / 2
        self._gaps = [place for run in self.runs for place in run[1:]]
        self.laplace = self.laplace.copy()
        self.laplace[:, self._gaps] *= np.exp(self.centres[:, self._gaps, None])
        for run in self.runs:
            self.laplace[:, run] = self.laplace[:, run].cumsum(axis=1)
        self.centres = np.array([self._entries(centre) for centre in self.centres])
        self._set(self.laplace, self.weights)

    def _entries(self, values: np.ndarray) -> np.ndarray:
        entries = values.copy()
        for run in self.runs:
            entries[run[1:]] = values[run[0]] + np.exp(values[run[1:]]).cumsum()
        return entries

    def _values(self, entries: np.ndarray) -> np.ndarray:
        """NaN where the entries are out of order."""
        values = entries.copy()
        for run in self.runs:
            gaps = np.diff(entries[run])
            values[run[1:]] = np.log(gaps, out=np.full(len(gaps), np.nan), where=gaps > 0)
        return values

    def record(self, values: np.ndarray) -> None:
        self.draws.append(self._entries(values))

    def _set(self, roots: np.ndarray, shares: np.ndarray) -> None:
        self.roots, self._inverses = roots, np.linalg.inv(roots)
        self.weights = (1 - _EVEN_SHARE) * shares + _EVEN_SHARE / len(shares)
        self._heights = np.log(self.weights) - np.linalg.slogdet(roots)[1]

    def _parts(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values whitened by each mode, and its log-density there."""
        offsets = (self._inverses @ (values[..., None, :] - self.centres)[..., None])[..., 0]
        falls = np.log1p((offsets**2).sum(axis=-1) / self._tails)
        return offsets, self._heights - (self._tails + values.shape[-1]) / 2 * falls

    def __call__(self, values: np.ndarray, rng: np.random.Generator) -> tuple:
        """New values, their Hastings term, and whether they are meant for the same mode.

        A Crank-Nicolson step in one mode's coordinates, read in another's, keeps the mixture.
        """
        offsets, parts = self._parts(self._entries(values))
        noises = rng.gumbel(size=(2, len(parts)))
        source, goal = (np.array([parts, np.log(self.weights)]) + noises).argmax(axis=1)
        here = offsets[source]
        spread = math.sqrt((self._tails + here @ here) / rng.chisquare(self._tails + len(here)))
        reach = self.reach * (_SHORT_REACH if rng.random() < _SHORT_SHARE else 1)
        there = math.sqrt(1 - reach**2) * here + reach * spread * rng.normal(size=len(here))
        proposed = self.centres[goal] + self.roots[goal] @ there
        hastings = np.logaddexp.reduce(parts) - np.logaddexp.reduce(self._parts(proposed)[1])
        proposed = self._values(proposed)
        return proposed, hastings + (values - proposed)[self._gaps].sum(), source == goal

    def adapt_reach(self, chance: float) -> None:
        self.reach = min(max(self.reach * math.exp(0.1 * (chance - _ACCEPTANCE)), 0.02), 1)

    def split(self) -> None:
        """Halve the widest well-visited part along its longest axis, for a shape that is no t."""
        if len(self.weights) >= _MAX_PARTS:
            return
        scales = np.std(self.draws, axis=0) + 1e-300
        axes, lengths, _ = np.linalg.svd(self.roots / scales[:, None])
        part = int(np.argmax(self.weights * lengths[:, 0]))
        step, kept = 0.7 * scales * axes[part, :, 0] * lengths[part, 0], [*range(len(axes)), part]
        self.centres, self.laplace = self.centres[kept], self.laplace[kept]
        shares = self.weights[kept]
        self.centres[[part, -1]] += [step, -step]
        shares[[part, -1]] /= 2
        self._set(self.roots[kept], shares)
        for _ in range(3):
            self.refit()

    def refit(self) -> float:
        """Blend the later draws' moments with the Laplace ones, by what each is worth.

        Returns the draws' largest correlation from one to the next.
        """
        draws = np.array(self.draws[len(self.draws) // 3 :])
        owners = self._parts(draws)[1].argmax(axis=1)
        roots, size = self.roots.copy(), draws.shape[1]
        jumps = np.mean(np.diff(draws, axis=0) ** 2, axis=0) / (2 * draws.var(axis=0) + 1e-300)
        counts = np.bincount(owners, minlength=len(roots))
        for mode in np.flatnonzero(counts > 5):
            own, laplace = draws[owners == mode], self.laplace[mode]
            worth = len(own) * min(np.median(jumps), 1) / 2
            share = worth / (worth + 4 * size + 5)
            covariance = share * np.cov(own.T) + (1 - share) * laplace @ laplace.T
            self.centres[mode] = own.mean(axis=0)
            roots[mode] = np.linalg.inv(Curvature(covariance).root).T
        self._set(roots, counts / len(draws))
        return 1 - jumps.min()
