"""The posterior beside the paper's point estimates."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_hidden_ising._base.checks import as_finite, check_probability
from pymc_hidden_ising._base.signs import signs_toward
from pymc_hidden_ising.estimators.point import Estimate, normal_quantile
from pymc_hidden_ising.results.arviz_hosts import Results, build_results, read_groups
from pymc_hidden_ising.results.draws import posterior_of, variable_of
from pymc_hidden_ising.theory import limiting_covariance

#: Results of `estimate`, or the group in which `add_estimates` stored them.
Estimates = Estimate | Sequence[Estimate] | Mapping[str, Estimate] | xr.Dataset | xr.DataTree
_DIAGNOSTICS = ["ess_bulk", "ess_tail", "r_hat", "mcse_mean", "mcse_sd"]
_EFFICIENT = ("mean_field", "mle")


def _as_group(estimates: Estimates, draws: xr.DataArray) -> xr.Dataset:
    """The estimates of this variable, in the form in which they are stored."""
    name, dims, shape = str(draws.name), ("estimator", *draws.dims[2:]), draws.shape[2:]
    if isinstance(estimates, xr.Dataset | xr.DataTree):
        if f"{name}_se" not in estimates.data_vars:
            raise ValueError(
                f"No estimates of {name!r} are stored here. Pass idata['estimates'], with the "
                "var_name that add_estimates had."
            )
        group = xr.Dataset(estimates.data_vars).dropna("estimator", subset=[name])
        _check_sizes({"stored": group[name][0]}, draws)
        return group
    if isinstance(estimates, Estimate):
        estimates = [estimates]
    fits = list(estimates.values() if isinstance(estimates, Mapping) else estimates)
    if not fits or not all(isinstance(fit, Estimate) for fit in fits):
        raise TypeError("estimates must hold results of pmhi.estimate, or be idata['estimates'].")
    names = list(estimates) if isinstance(estimates, Mapping) else [fit.method for fit in fits]
    if len({"posterior", *names}) <= len(names):
        raise ValueError(f"The estimates' names {names} repeat. Pass a dict of name: estimate.")
    _check_sizes({key: fit.theta for key, fit in zip(names, fits, strict=True)}, draws)
    group = xr.Dataset(
        {
            name: (dims, [np.reshape(fit.theta, shape) for fit in fits]),
            f"{name}_se": (dims, [np.reshape(fit.se, shape) for fit in fits]),
            f"{name}_cov": (("estimator", f"{name}_row", f"{name}_column"), [f.cov for f in fits]),
            f"{name}_efficient": ("estimator", [float(fit.method in _EFFICIENT) for fit in fits]),
        },
        {"estimator": names} | {dim: draws[dim].to_numpy() for dim in dims[1:]},
    )
    for key in ("u", "converged", "n", "sigma", "effective_beta"):
        group[f"{name}_{key}"] = "estimator", np.array([getattr(fit, key) for fit in fits], float)
    return group


def _check_sizes(thetas: dict[Any, Any], draws: xr.DataArray) -> None:
    for name, theta in thetas.items():
        if np.size(theta) != draws[0, 0].size:
            raise ValueError(
                f"The {name!r} estimate has shape {np.shape(theta)}, but {draws.name!r} has shape "
                f"{draws.shape[2:]}. Check var_name."
            )


def _bound(group: xr.Dataset, name: str, truth: np.ndarray | None) -> np.ndarray:
    """The smallest sd that a regular estimator can have, where an estimate reveals it."""
    # Groups from before version 0.3 hold no design, and only their names tell the methods.
    flags = group.get(f"{name}_efficient", xr.full_like(group["estimator"], np.nan, float))
    efficient = flags.fillna(group["estimator"].isin(_EFFICIENT)).to_numpy()
    fits = [group.isel(estimator=row) for row in np.argsort(-efficient, kind="stable")]
    theta = np.ravel(fits[0][name] if truth is None else truth)
    for fit in fits:
        n, sigma, beta = (
            float(fit.get(f"{name}_{key}", np.nan)) for key in ("n", "sigma", "effective_beta")
        )
        if not np.isnan(beta):
            covariance = limiting_covariance(theta / sigma, beta, "mean_field")
            return sigma * np.sqrt(np.diag(covariance) / n)
    return np.ravel(fits[0][f"{name}_se"]) if efficient.any() else np.full(theta.size, np.nan)


def compare(
    idata: Results, estimates: Estimates, var_name: str, truth: Any, ci_prob: float | None
) -> tuple[pd.DataFrame, xr.Dataset, float]:
    """The table without diagnostics, the turned draws of each coordinate, and `ci_prob`."""
    import arviz as az

    chosen = az.rcParams["stats.ci_prob"] if ci_prob is None else ci_prob
    ci_prob = check_probability(chosen, "ci_prob")
    draws = variable_of(posterior_of(idata), var_name)
    group, size = _as_group(estimates, draws), draws[0, 0].size
    if truth is not None:
        truth = as_finite(truth, "truth").reshape(-1)
        if truth.size != size:
            raise ValueError(f"truth must have the shape of {var_name!r}, {draws.shape[2:]}.")
    thetas, errors = (group[var_name + end].to_numpy().reshape(-1, size) for end in ("", "_se"))
    reference = next((c for c in (truth, *thetas) if c is not None and c.any()), None)
    thetas = thetas * signs_toward(thetas[None], reference).T
    rows = draws.to_numpy().reshape(*draws.shape[:2], size)
    rows = rows * signs_toward(rows, reference)[..., None]

    ids = itertools.product(*(draws[dim].to_numpy().astype(str) for dim in draws.dims[2:]))
    labels = [f"{var_name}[{', '.join(at)}]" if at else var_name for at in ids]
    methods = ["posterior", *group["estimator"].to_numpy().tolist()]
    lower, upper = np.quantile(rows, [0.5 - ci_prob / 2, 0.5 + ci_prob / 2], axis=(0, 1))
    margins = normal_quantile(ci_prob) * errors
    columns = {
        "mean": [rows.mean(axis=(0, 1)), *thetas],
        "sd": [rows.std(axis=(0, 1), ddof=1), *errors],
        f"eti{100 * ci_prob:g}_lb": [lower, *(thetas - margins)],
        f"eti{100 * ci_prob:g}_ub": [upper, *(thetas + margins)],
        "bound_sd": [_bound(group, var_name, truth)] * len(methods),
    } | ({} if truth is None else {"truth": [truth] * len(methods)})
    index = pd.MultiIndex.from_product([labels, methods], names=["parameter", "method"])
    table = pd.DataFrame({key: np.ravel(values, "F") for key, values in columns.items()}, index)
    posterior = xr.Dataset(
        {label: (("chain", "draw"), rows[..., i]) for i, label in enumerate(labels)},
        {dim: draws[dim].to_numpy() for dim in ("chain", "draw")},
    )
    return table, posterior, ci_prob


def compare_estimates(
    idata: Results,
    estimates: Estimates,
    *,
    var_name: str = "theta",
    truth: Any = None,
    ci_prob: float | None = None,
) -> pd.DataFrame:
    """A table of the posterior and the estimates, indexed by (parameter, method).

    `estimates` are results of `estimate`, or the group `idata["estimates"]` of `add_estimates`.
    theta and -theta fit alike, so every draw and estimate is first turned toward `truth`, or else
    toward the first estimate. All intervals are equal-tailed, with `ci_prob` or ArviZ's default.

    The column `bound_sd` is the efficiency bound sqrt(I_beta⁻¹ / n). Where the paper's limits do
    not apply to the graph, or are not stored, it is the standard error of an efficient estimate
    ("mle" or "mean_field"), or else NaN.
    """
    import arviz as az

    table, posterior, _ = compare(idata, estimates, var_name, truth, ci_prob)
    found = az.summary(build_results({"posterior": posterior}), kind="diagnostics", round_to="none")
    own = table.xs("posterior", level="method", drop_level=False).index
    for position, name in enumerate(_DIAGNOSTICS, start=list(table).index("bound_sd") + 1):
        table.insert(position, name, pd.Series(found[name].to_numpy(float), own))
    return table


def add_estimates(idata: Results, estimates: Estimates, *, var_name: str = "theta") -> Results:
    """Store the estimates in a group `estimates`, in place. It survives `to_netcdf`.

    The group holds `<var_name>` and, with that prefix, `_se`, `_cov`, `_u`, `_converged`, and for
    the bound `_n`, `_sigma`, `_effective_beta` and `_efficient`, each over a dimension `estimator`.
    """
    group = _as_group(estimates, variable_of(posterior_of(idata), var_name))
    if (earlier := read_groups(idata).get("estimates")) is not None:
        order = list(dict.fromkeys([*earlier.indexes["estimator"], *group.indexes["estimator"]]))
        is_kept = ~earlier["estimator"].isin(group["estimator"])
        earlier = earlier.assign({k: earlier[k].where(is_kept) for k in group if k in earlier})
        group = group.combine_first(earlier).sel(estimator=order)
    idata["estimates"] = group
    return idata
