"""The posterior beside the paper's point estimates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_hidden_ising._base.checks import as_finite, check_probability
from pymc_hidden_ising._base.signs import signs_toward
from pymc_hidden_ising.estimators.point import Estimate
from pymc_hidden_ising.posterior.arviz_hosts import Results, build_results, read_groups
from pymc_hidden_ising.posterior.draws import posterior_of, variable_of
from pymc_hidden_ising.theory.limits import covariance_matrix

Estimates = Estimate | Sequence[Estimate] | Mapping[str, Estimate]
_DIAGNOSTICS = ["ess_bulk", "ess_tail", "r_hat", "mcse_mean", "mcse_sd"]


def _by_name(estimates: Estimates, draws: xr.DataArray) -> dict[str, Estimate]:
    if isinstance(estimates, Estimate):
        estimates = [estimates]
    listed = list(estimates.values() if isinstance(estimates, Mapping) else estimates)
    if not listed or not all(isinstance(estimate, Estimate) for estimate in listed):
        raise TypeError("estimates must hold one or more results of pmhi.estimate.")
    names = list(estimates) if isinstance(estimates, Mapping) else [e.method for e in listed]
    if len({"posterior", *names}) <= len(names):
        raise ValueError(f"The estimates' names {names} repeat. Pass a dict of name: estimate.")
    for name, estimate in zip(names, listed, strict=True):
        if np.size(estimate.theta) != draws[0, 0].size:
            raise ValueError(
                f"The {name!r} estimate has shape {np.shape(estimate.theta)}, but "
                f"{draws.name!r} has shape {draws.shape[2:]}. Check var_name."
            )
    return dict(zip(names, listed, strict=True))


@dataclass(frozen=True)
class Comparison:
    """Draws, estimates and the truth, all turned to one side of the origin."""

    posterior: xr.Dataset  # one scalar variable for each coordinate
    estimates: dict[str, Estimate]
    truth: np.ndarray | None
    ci_prob: float

    @classmethod
    def of(
        cls, idata: Results, estimates: Estimates, var_name: str, truth: Any, ci_prob: float | None
    ) -> "Comparison":
        import arviz as az

        draws = variable_of(posterior_of(idata), var_name)
        named, size = _by_name(estimates, draws), draws[0, 0].size
        if truth is not None:
            truth = as_finite(truth, "truth").reshape(-1)
            if truth.size != size:
                raise ValueError(f"truth must have the shape of {var_name!r}, {draws.shape[2:]}.")
        candidates = [truth, *(np.ravel(estimate.theta) for estimate in named.values())]
        reference = next((c for c in candidates if c is not None and c.any()), None)
        for name, estimate in named.items():
            if reference is not None and np.ravel(estimate.theta) @ reference < 0:
                named[name] = replace(estimate, theta=-estimate.theta, u=-estimate.u)
        rows = draws.to_numpy().reshape(*draws.shape[:2], size)
        rows = rows * signs_toward(rows, reference)[..., None]
        ids = [draws[dim].to_numpy() for dim in draws.dims[2:]]
        labels = [
            f"{var_name}[{', '.join(str(i[at]) for i, at in zip(ids, index, strict=True))}]"
            if ids
            else var_name
            for index in np.ndindex(draws.shape[2:])
        ]
        posterior = xr.Dataset(
            {label: (("chain", "draw"), rows[..., i]) for i, label in enumerate(labels)},
            {dim: draws[dim].to_numpy() for dim in ("chain", "draw")},
        )
        chosen = az.rcParams["stats.ci_prob"] if ci_prob is None else ci_prob
        return cls(posterior, named, truth, check_probability(chosen, "ci_prob"))

    def bound(self) -> np.ndarray:
        """The smallest sd that a regular estimator can have, where an estimate reveals it."""
        best_first = sorted(self.estimates.values(), key=lambda e: e.method == "iid")
        for estimate in best_first:
            if estimate.effective_beta is not None:
                theta = np.ravel(best_first[0].theta if self.truth is None else self.truth)
                limit = covariance_matrix(
                    theta / estimate.sigma, estimate.effective_beta, "mean_field"
                )
                return estimate.sigma * np.sqrt(np.diag(limit) / estimate.n)
        exact = [np.ravel(estimate.se) for estimate in best_first if estimate.method == "mle"]
        return exact[0] if exact else np.full(len(self.posterior.data_vars), np.nan)


def compare_estimates(
    idata: Results,
    estimates: Estimates,
    *,
    var_name: str = "theta",
    truth: Any = None,
    ci_prob: float | None = None,
) -> pd.DataFrame:
    """A table of the posterior and the estimates, indexed by (parameter, method).

    theta and -theta fit alike, so every draw and estimate is first turned toward `truth`, or else
    toward the first estimate. All intervals are equal-tailed, with `ci_prob` or ArviZ's default.

    The column `bound_sd` is the efficiency bound sqrt(I_beta⁻¹ / n). Where the paper's limits do
    not apply to the graph, it is the standard error of an "mle" estimate, or else NaN.
    """
    import arviz as az

    found = Comparison.of(idata, estimates, var_name, truth, ci_prob)
    results = build_results({"posterior": found.posterior})
    diagnostics = az.summary(results, kind="diagnostics", round_to="none")[_DIAGNOSTICS]
    tails, bound, rows = [0.5 - found.ci_prob / 2, 0.5 + found.ci_prob / 2], found.bound(), {}
    for i, (label, variable) in enumerate(found.posterior.items()):
        draws, true = variable.to_numpy(), [] if found.truth is None else [found.truth[i]]
        summary = [draws.mean(), draws.std(ddof=1), *np.quantile(draws, tails), bound[i]]
        rows[label, "posterior"] = [*summary, *diagnostics.iloc[i], *true]
        for name, estimate in found.estimates.items():
            interval = estimate.conf_int(found.ci_prob).reshape(-1, 2)[i]
            summary = [np.ravel(estimate.theta)[i], np.ravel(estimate.se)[i], *interval, bound[i]]
            rows[label, name] = [*summary, *[np.nan] * len(_DIAGNOSTICS), *true]
    ends = [f"eti{100 * found.ci_prob:g}_{end}" for end in ("lb", "ub")]
    columns = ["mean", "sd", *ends, "bound_sd", *_DIAGNOSTICS, *["truth"] * (truth is not None)]
    index = pd.MultiIndex.from_tuples(list(rows), names=["parameter", "method"])
    return pd.DataFrame(list(rows.values()), index, columns, dtype=float)


def add_estimates(idata: Results, estimates: Estimates, *, var_name: str = "theta") -> Results:
    """Store the estimates in a group `estimates`, in place. It survives `to_netcdf`.

    The group holds `<var_name>` and, with that prefix, `_se`, `_cov`, `_u` and `_converged`, each
    over a dimension `estimator`.
    """
    draws = variable_of(posterior_of(idata), var_name)
    named, dims, shape = _by_name(estimates, draws), ("estimator", *draws.dims[2:]), draws.shape[2:]
    fits = list(named.values())
    group = xr.Dataset(
        {
            var_name: (dims, [np.reshape(fit.theta, shape) for fit in fits]),
            f"{var_name}_se": (dims, [np.reshape(fit.se, shape) for fit in fits]),
            f"{var_name}_cov": (
                ("estimator", f"{var_name}_row", f"{var_name}_column"),
                [fit.cov for fit in fits],
            ),
            f"{var_name}_u": ("estimator", [fit.u for fit in fits]),
            f"{var_name}_converged": ("estimator", [int(fit.converged) for fit in fits]),
        },
        {"estimator": list(named)} | {dim: draws[dim].to_numpy() for dim in dims[1:]},
    )
    earlier = read_groups(idata).get("estimates")
    idata["estimates"] = group if earlier is None else group.combine_first(earlier)
    return idata
