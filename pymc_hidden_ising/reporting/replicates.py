"""One batch of a study's replicates: the unit of work that goes to an executor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pymc_hidden_ising.estimators.point import fit
from pymc_hidden_ising.estimators.posterior_mean import summarise_posterior
from pymc_hidden_ising.estimators.sample import Sample
from pymc_hidden_ising.estimators.simulation import simulations
from pymc_hidden_ising.graphs import Coupling

Method = str | Callable[[np.ndarray, Coupling, float], Any]


class Outcome(NamedTuple):
    """Arrays over (method, replicate, coordinate), with NaN where a fit failed, and why."""

    errors: np.ndarray
    covered: np.ndarray
    failures: list[str]


@dataclass(frozen=True)
class Design:
    coupling: Coupling
    theta: np.ndarray
    sigma: float
    methods: dict[str, Method]
    ci_prob: float

    def fit(self, method: Method, x: np.ndarray, sample: Sample, beta: float, seed: int) -> Any:
        if callable(method):
            return method(x.copy(), self.coupling, beta)
        if method == "posterior":
            return summarise_posterior(sample, self.coupling, beta, np.random.default_rng(seed))
        return fit(sample, self.coupling, beta, method, check=False)

    def score(self, result: Any) -> tuple[np.ndarray, Any]:
        """The error and the coverage, against whichever of ±theta is nearer."""
        estimate = np.asarray(getattr(result, "theta", result), float).reshape(self.theta.size)
        if not (getattr(result, "converged", True) and np.isfinite(estimate).all()):
            raise ArithmeticError("the fit did not converge")
        truth = self.theta.reshape(-1)
        sign = -1 if estimate @ truth < 0 else 1
        if not hasattr(result, "conf_int"):
            return sign * estimate - truth, np.nan
        lower, upper = np.reshape(result.conf_int(self.ci_prob), (-1, 2)).T
        return sign * estimate - truth, (lower <= sign * truth) & (sign * truth <= upper)


def run_batch(design: Design, beta: float, size: int, seed: np.random.SeedSequence) -> Outcome:
    rng = np.random.default_rng(seed)
    errors, covered = np.full((2, len(design.methods), size, design.theta.size), np.nan)
    failures = []
    data_sets = simulations(design.coupling, beta, design.theta, design.sigma, rng, size)
    for replicate, (x, _) in enumerate(data_sets):
        sample, fit_seed = Sample.of(x, design.sigma), int(rng.integers(2**63))
        for row, (name, method) in enumerate(design.methods.items()):
            try:
                result = design.score(design.fit(method, x, sample, beta, fit_seed))
                errors[row, replicate], covered[row, replicate] = result
            except Exception as error:  # one bad fit must not end the study; it is counted
                failures.append(f"{name}: {type(error).__name__}: {error}")
    return Outcome(errors, covered, failures)
