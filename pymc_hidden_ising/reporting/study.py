"""Simulation studies of the estimators against their limits."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, as_completed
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
from pymc_hidden_ising._base.messages import progress_bar, warn
from pymc_hidden_ising.estimators.point import METHODS, mean_field_beta, resolve_method
from pymc_hidden_ising.graphs.coupling import Coupling, check_coupling
from pymc_hidden_ising.reporting.replicates import Design, Method, Outcome, run_batch
from pymc_hidden_ising.theory import pairs_covariance
from pymc_hidden_ising.theory.limits import covariance_matrix

MAX_RESULTS = 10**8


def _named_methods(methods: Any, coupling: Coupling) -> dict[str, Method]:
    if not isinstance(methods, Mapping):
        listed = [methods] if isinstance(methods, str) or callable(methods) else list(methods)
        methods = {getattr(method, "__name__", str(method)): method for method in listed}
        if len(methods) < len(listed):
            raise ValueError("The methods' names repeat. Pass a dict of name: method.")
    if not methods:
        raise ValueError("methods must name at least one estimator.")
    for method in methods.values():
        if (
            not callable(method)
            and check_choice(method, "method", (*METHODS, "posterior")) in METHODS
        ):
            resolve_method(method, coupling, 1.0)
    return dict(methods)


def _limit(design: Design, method: Method, beta: float) -> np.ndarray:
    """The limiting variance of each coordinate, or NaN where the theory has none."""
    coupling, theta = design.coupling, design.theta / design.sigma
    effective, covariance = mean_field_beta(coupling, beta), np.full((theta.size,) * 2, np.nan)
    if isinstance(method, str):
        method = "mle" if method == "posterior" else resolve_method(method, coupling, beta)
        if method == "iid" or beta == 0:
            covariance = covariance_matrix(theta, 0.0, "iid")
        elif effective is not None:
            covariance = covariance_matrix(
                theta, effective, "amle" if method == "amle" else "mean_field"
            )
        elif 2 * coupling.n_edges == len(coupling) and np.isclose(
            coupling.mean_row_sum, coupling.max_row_sum
        ):
            covariance = pairs_covariance(theta, beta * coupling.max_row_sum)
    return design.sigma**2 * np.diag(covariance)


def _run(design: Design, jobs: list[tuple], executor: Executor | None, show: bool) -> list[Outcome]:
    with progress_bar("Efficiency study", sum(job[1] for job in jobs), show) as advance:
        if executor is None:
            outcomes = []
            for job in jobs:
                outcomes.append(run_batch(design, *job))
                advance(job[1])
            return outcomes
        futures = {executor.submit(run_batch, design, *job): job[1] for job in jobs}
        try:
            for future in as_completed(futures):
                future.result()
                advance(futures[future])
        finally:
            for future in futures:
                future.cancel()
        return [future.result() for future in futures]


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
    named = _named_methods(methods, check_coupling(coupling))
    design = Design(
        coupling,
        check_theta(theta),
        check_positive(sigma, "sigma"),
        named,
        check_probability(ci_prob, "ci_prob"),
    )
    betas = [check_beta(beta) for beta in as_finite(betas, "betas").reshape(-1)]
    check_count(len(betas), "The number of betas")
    per_replicate = len(betas) * len(named) * design.theta.size
    replicates = check_count(replicates, "replicates", 2, MAX_RESULTS // per_replicate)
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            "executor must be a concurrent.futures.Executor, such as client.get_executor()."
        )

    # Batches and their seeds depend on the problem alone, never on who runs them.
    batch = int(np.clip(200_000 // len(coupling), 1, 10 if "posterior" in named.values() else 100))
    sizes = np.diff([*range(0, replicates, batch), replicates]).tolist()
    root = np.random.SeedSequence(int(np.random.default_rng(random_seed).integers(2**63)))
    jobs = [(beta, size, root.spawn(1)[0]) for beta in betas for size in sizes]
    outcomes = _run(design, jobs, executor, progressbar)

    def gather(parts: list[np.ndarray]) -> xr.DataArray:
        values = np.concatenate(parts, axis=1).reshape(len(named), len(betas), replicates, -1)
        return xr.DataArray(
            values.swapaxes(0, 1), dims=("beta", "estimator", "replicate", "coordinate")
        )

    errors, covered = gather([o.errors for o in outcomes]), gather([o.covered for o in outcomes])
    limits = [[_limit(design, method, beta) for method in named.values()] for beta in betas]
    study = xr.Dataset(
        _summaries(errors, covered, len(coupling))
        | {"limiting_variance": (("beta", "estimator", "coordinate"), limits)},
        {"beta": betas, "estimator": list(named), "coordinate": np.arange(design.theta.size)},
        {
            "n": len(coupling),
            "replicates": replicates,
            "ci_prob": design.ci_prob,
            "theta": design.theta.reshape(-1).tolist(),
        },
    )
    failures = [failure for outcome in outcomes for failure in outcome.failures]
    if failures:
        warn(f"{len(failures):,} fits failed and are left out (n_failed). The first: {failures[0]}")
    return study if design.theta.ndim else study.squeeze("coordinate", drop=True)
