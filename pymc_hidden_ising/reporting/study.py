"""Simulation studies of the estimators against their limits."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pymc_hidden_ising._base.checks import (
    Seed,
    as_finite,
    check_beta,
    check_choice,
    check_count,
    check_positive,
    check_probability,
    check_theta,
)
from pymc_hidden_ising._base.messages import warn
from pymc_hidden_ising._base.progress import progress
from pymc_hidden_ising.estimators.beta_check import scale_problems
from pymc_hidden_ising.estimators.point import (
    METHODS,
    fit,
    mean_field_beta,
    resolve_method,
    warn_of,
)
from pymc_hidden_ising.estimators.posterior_mean import summarise_posterior
from pymc_hidden_ising.estimators.sample import Sample
from pymc_hidden_ising.estimators.simulation import simulations
from pymc_hidden_ising.graphs.coupling import Coupling, check_coupling
from pymc_hidden_ising.theory import limiting_covariance, pairs_covariance

MAX_RESULTS = 10**8
_DIMS = ("beta", "estimator", "coordinate")

Method = str | Callable[[np.ndarray, Coupling, float], Any]


@dataclass(frozen=True)
class Design:
    """All that a worker needs to run a batch of replicates."""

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

    def run_batch(
        self, beta: float, size: int, seed: np.random.SeedSequence
    ) -> tuple[np.ndarray, np.ndarray, list[str]]:
        """Errors and coverage over (method, replicate, coordinate), or NaN; and the failures."""
        rng = np.random.default_rng(seed)
        errors, covered = np.full((2, len(self.methods), size, self.theta.size), np.nan)
        failures = []
        data_sets = simulations(self.coupling, beta, self.theta, self.sigma, rng, size)
        for replicate, (x, _) in enumerate(data_sets):
            sample, fit_seed = Sample.of(x, self.sigma), int(rng.integers(2**63))
            for row, (name, method) in enumerate(self.methods.items()):
                try:
                    result = self.score(self.fit(method, x, sample, beta, fit_seed))
                    errors[row, replicate], covered[row, replicate] = result
                except Exception as error:  # one bad fit must not end the study; it is counted
                    failures.append(f"{name}: {type(error).__name__}: {error}")
        return errors, covered, failures


def _named_methods(methods: Any, coupling: Coupling) -> dict[str, Method]:
    if not isinstance(methods, Mapping):
        listed = [methods] if isinstance(methods, str) or callable(methods) else list(methods)
        methods = {getattr(method, "__name__", str(method)): method for method in listed}
        if len(methods) < len(listed):
            raise ValueError("The methods' names repeat. Pass a dict of name: method.")
    if not methods:
        raise ValueError("methods must name at least one estimator.")
    for method in methods.values():
        if not callable(method) and method != "posterior":
            resolve_method(check_choice(method, "method", (*METHODS, "posterior")), coupling, 1.0)
    return dict(methods)


def _limit(design: Design, method: Method, beta: float) -> np.ndarray:
    """The limit of n times the covariance in units of sigma, or NaN where the theory has none."""
    coupling, theta = design.coupling, design.theta / design.sigma
    if isinstance(method, str):
        method = "mle" if method == "posterior" else resolve_method(method, coupling, beta)
        if method == "iid" or beta == 0:
            return limiting_covariance(theta, 0.0, "iid")
        if (effective := mean_field_beta(coupling, beta)) is not None:
            estimator = "mean_field" if method == "mle" else method
            return limiting_covariance(theta, effective, estimator)
        is_even = np.isclose(coupling.mean_row_sum, coupling.max_row_sum)
        if is_even and 2 * coupling.n_edges == len(coupling):
            return pairs_covariance(theta, beta * coupling.max_row_sum)
    return np.full((theta.size,) * 2, np.nan)


def _summaries(errors: xr.DataArray, covered: xr.DataArray, n: int) -> dict[str, xr.DataArray]:
    count = errors.count("replicate")
    usable = count.where(count > 1)
    bias = errors.sum("replicate") / usable
    squares = (errors - bias) ** 2
    variance = squares.sum("replicate") / (usable - 1)
    coverage = covered.sum("replicate", min_count=1) / usable
    return {
        "bias": bias,
        "bias_mcse": (variance / usable) ** 0.5,
        "scaled_variance": n * variance,
        "scaled_variance_mcse": n * ((squares - variance) ** 2).sum("replicate") ** 0.5 / usable,
        "coverage": coverage,
        "coverage_mcse": (coverage * (1 - coverage) / usable) ** 0.5,
        "n_failed": errors.sizes["replicate"] - count.isel(coordinate=0, drop=True),
    }


def efficiency_study(
    coupling: Coupling,
    betas: Any,
    theta: Any,
    *,
    methods: Sequence[Method] | Mapping[str, Method],
    replicates: int,
    executor: Executor | None = None,
    random_seed: Seed = None,
    sigma: float = 1.0,
    ci_prob: float = 0.95,
    progressbar: bool = True,
) -> xr.Dataset:
    """Simulate and fit many data sets, and set each estimator's behaviour beside its limit.

    Parameters
    ----------
    coupling, betas, theta, sigma
        The model to simulate, at each beta.
    methods : list, or dict of name: method
        Methods of `estimate`; "posterior", the exact posterior mean under a N(0, (10 sigma)²)
        prior; or functions `(x, coupling, beta)` that return theta or an `Estimate`.
    replicates : int
        Data sets for each beta. All methods see the same ones.
    executor : concurrent.futures.Executor, optional
        For example a Dask `client.get_executor()`. Results do not depend on it.

    Returns
    -------
    xarray.Dataset
        Over (beta, estimator), and `coordinate` for a vector theta: `bias`, `scaled_variance`
        (n times the variance) and `coverage`, each with its Monte Carlo error as `<name>_mcse`;
        `limiting_variance`; and `n_failed`, the fits that the other figures leave out.
    """
    named, theta = _named_methods(methods, check_coupling(coupling)), check_theta(theta)
    sigma, ci_prob = check_positive(sigma, "sigma"), check_probability(ci_prob, "ci_prob")
    design, n = Design(coupling, theta, sigma, named, ci_prob), len(coupling)
    betas = [check_beta(beta) for beta in as_finite(betas, "betas").reshape(-1)]
    check_count(len(betas), "The number of betas")
    per_replicate = len(betas) * len(named) * theta.size
    replicates = check_count(replicates, "replicates", 2, MAX_RESULTS // per_replicate)
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            "executor must be a concurrent.futures.Executor, such as client.get_executor()."
        )

    warn_of(scale_problems(coupling, max(betas)))

    # Batches and their seeds depend on the problem alone, never on who runs them.
    batch = int(np.clip(200_000 // n, 1, 10 if "posterior" in named.values() else 100))
    sizes = np.diff([*range(0, replicates, batch), replicates]).tolist()
    root = np.random.SeedSequence(int(np.random.default_rng(random_seed).integers(2**63)))
    jobs = [(beta, size, root.spawn(1)[0]) for beta in betas for size in sizes]
    run = map if executor is None else executor.map
    outcomes = []
    with progress("Efficiency study", len(jobs), progressbar) as advance:
        for outcome in run(design.run_batch, *zip(*jobs, strict=True)):
            outcomes.append(outcome)
            advance()

    def gather(parts: tuple[np.ndarray, ...]) -> xr.DataArray:
        values = np.concatenate(parts, axis=1).reshape(len(named), len(betas), replicates, -1)
        return xr.DataArray(values.swapaxes(0, 1), dims=(*_DIMS[:2], "replicate", _DIMS[2]))

    errors, covered, reasons = zip(*outcomes, strict=True)
    limits = [[sigma**2 * np.diag(_limit(design, m, b)) for m in named.values()] for b in betas]
    study = xr.Dataset(
        _summaries(gather(errors), gather(covered), n) | {"limiting_variance": (_DIMS, limits)},
        {"beta": betas, "estimator": list(named), "coordinate": np.arange(theta.size)},
        {"n": n, "replicates": replicates, "ci_prob": ci_prob, "theta": theta.ravel().tolist()},
    )
    failures = [failure for batch_reasons in reasons for failure in batch_reasons]
    if failures:
        warn(f"{len(failures):,} fits failed and are left out (n_failed). The first: {failures[0]}")
    return study if theta.ndim else study.squeeze("coordinate", drop=True)
