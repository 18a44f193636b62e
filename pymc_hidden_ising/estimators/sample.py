"""The data in units of sigma, and what their first two moments say about the model."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtri

from pymc_hidden_ising._base.checks import check_beta, check_positive, check_sample
from pymc_hidden_ising.graphs.coupling import Coupling, check_coupling
from pymc_hidden_ising.graphs.nodes import check_labelled, check_length

MAX_DIMENSION = 5000  # estimates hold several d × d matrices


@dataclass(frozen=True)
class Sample:
    x: np.ndarray  # (n, d), divided by sigma
    sigma: float
    theta_shape: tuple[int, ...]
    mean: np.ndarray
    second_moment: np.ndarray
    eigenvalues: np.ndarray  # of the second moment, ascending; the model's are 1 and 1 + |theta|²
    eigenvectors: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, sigma: float) -> "Sample":
        scaled = np.require((x if sigma == 1 else x / sigma).reshape(len(x), -1), requirements="W")
        n, d = scaled.shape
        if d > MAX_DIMENSION:
            raise ValueError(
                f"x has {d:,} columns, past the limit of {MAX_DIMENSION:,}. Its rows must be nodes."
            )
        second_moment = scaled.T @ scaled / n
        if not np.isfinite(second_moment).all():
            raise ValueError("x / sigma is too large to square. Rescale x, or pass its sigma.")
        mean = np.ones(n) @ scaled / n
        return cls(scaled, sigma, x.shape[1:], mean, second_moment, *np.linalg.eigh(second_moment))

    def theta_is_indistinct(self, beta: float) -> bool:
        """Whether pure noise could give these moments. Above beta = 1 the mean is evidence too."""
        n, d = self.x.shape
        if beta > 1 and n * self.mean @ self.mean > chdtri(d, 1e-4):
            return False
        return self.eigenvalues[-1] < (1 + math.sqrt((d - 1) / n)) ** 2 + 3 * math.sqrt(2 / n)

    def misfits(self, theta: np.ndarray) -> tuple[str, ...]:
        """Plain contradictions of the model that hold for any labels, given an estimate.

        Each limit is a tolerance plus several standard errors, so that a true model passes.
        """
        (n, d), norm, found = self.x.shape, math.sqrt(theta @ theta), []
        direction = theta / norm if norm else self.eigenvectors[:, -1]
        along = self.mean @ direction
        across = math.sqrt(max(self.mean @ self.mean - along**2, 0.0))
        weak = self.theta_is_indistinct(0.0)  # then theta's direction and length are too rough
        limit = 0.05 + (5 + math.sqrt(d)) / math.sqrt(n) + weak * n**-0.25
        if max(abs(along) - norm, across) > limit:
            found.append(
                f"The mean of x is {np.round(self.mean[:5] * self.sigma, 3).tolist()}, which "
                "classes at ±theta do not explain. Centre x on the midpoint between the classes"
            )
        noise = np.sqrt(abs(np.linalg.eigvalsh(self.second_moment - np.outer(theta, theta))))
        worst = noise[abs(noise - 1).argmax()]
        if abs(worst - 1) > 0.03 + (3.5 + math.sqrt(d)) / math.sqrt(n):
            found.append(
                f"The noise has sd {worst * self.sigma:.3g} in some direction, but sigma is "
                f"{self.sigma:g}. Pass the true sigma, and check that x is centred on the midpoint "
                "between the classes"
            )
        return tuple(found)

    def weakness(self, theta: np.ndarray, beta: float) -> tuple[str, ...]:
        n, d = self.x.shape
        if self.theta_is_indistinct(beta) or n * theta @ theta < chdtri(d, 0.01):
            return ("theta cannot be told from 0, where the limiting theory does not hold",)
        return ()


def read_sample(x: Any, sigma: Any, theta: np.ndarray | None = None) -> Sample:
    return Sample.of(check_sample(x, theta), check_positive(sigma, "sigma"))


def check_dependence(x: Any, coupling: Any, beta: Any) -> float:
    """Check an optional coupling against the data. Returns beta, or 0 without a coupling."""
    if (coupling is None) != (beta is None):
        raise ValueError(
            "Pass both coupling and beta, or neither. For an unknown beta, use estimate_beta "
            "or give beta a prior in a PyMC model."
        )
    if coupling is None:
        return 0.0
    checked: Coupling = check_coupling(coupling)
    check_length(np.shape(x), len(checked), "x")
    check_labelled(x, checked.nodes, "x")
    return check_beta(beta)
