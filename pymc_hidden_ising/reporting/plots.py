"""Plots of estimates. Each returns its matplotlib Figure."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_hidden_ising.posterior.arviz_hosts import Results, plot_densities
from pymc_hidden_ising.reporting.comparison import Comparison, Estimates

MAX_PANELS = 40
#: Users' names are drawn as they are, even if they hold dollar signs.
PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False}


def plot_comparison(
    idata: Results,
    estimates: Estimates,
    *,
    var_name: str = "theta",
    truth: Any = None,
    ci_prob: float | None = None,
) -> Any:
    """ArviZ's posterior density of each coordinate, above each estimate and its interval.

    Signs are aligned and intervals chosen as in `compare_estimates`.
    """
    import matplotlib.pyplot as plt
    from matplotlib.lines import Line2D

    found = Comparison.of(idata, estimates, var_name, truth, ci_prob)
    n_panels = len(found.posterior.data_vars)
    if n_panels > MAX_PANELS:
        raise ValueError(f"{n_panels} coordinates are too many to plot. Use compare_estimates.")
    with plt.rc_context(PLAIN_TEXT):
        axes = plot_densities(found.posterior, found.ci_prob, min(n_panels, 3))
        for i, axis in enumerate(axes):
            height, handles = axis.get_ylim()[1], [Line2D([], [], color="C0")]
            for row, estimate in enumerate(found.estimates.values(), start=1):
                level, style = -0.09 * row * height, {"color": f"C{row}"}
                axis.plot(estimate.conf_int(found.ci_prob).reshape(-1, 2)[i], [level] * 2, **style)
                handles += axis.plot(np.ravel(estimate.theta)[i], level, marker="o", **style)
            if found.truth is not None:
                handles.append(axis.axvline(found.truth[i], color="black", linestyle=":"))
            axis.set_ylim(level - 0.09 * height, height)
            axis.autoscale(axis="x")
            axis.locator_params(axis="x", nbins=5)
        names = ["posterior", *map(str, found.estimates), "truth"][: len(handles)]
        figure = axes[0].figure
        figure.set_layout_engine("constrained")
        title = f"{100 * found.ci_prob:g}% intervals"
        figure.legend(
            handles, names, loc="outside lower center", ncols=4, frameon=False, title=title
        )
    return figure


def plot_efficiency(study: xr.Dataset, *, coordinate: int = 0, ax: Any = None) -> Any:
    """Each method's simulated n · variance, ± 2 Monte Carlo errors, over its limit, by beta."""
    import matplotlib.pyplot as plt

    if not isinstance(study, xr.Dataset) or "scaled_variance" not in study:
        raise TypeError("study must be the result of efficiency_study.")
    shown = study.sel(coordinate=coordinate) if "coordinate" in study.dims else study
    shown = shown.sortby("beta")
    with plt.rc_context(PLAIN_TEXT):
        ax = ax or plt.subplots(figsize=(6, 4), layout="constrained")[1]
        handles, methods = [], shown["estimator"].to_numpy()
        for number in range(len(methods)):
            own, color = shown.isel(estimator=number), f"C{number}"
            # A small sideways shift keeps equal results from hiding each other.
            shift = 0.006 * np.ptp(own["beta"].to_numpy()) * (number - (len(methods) - 1) / 2)
            ax.plot(own["beta"], own["limiting_variance"], color=color, linewidth=1, marker="_")
            points = own["beta"] + shift, own["scaled_variance"], 2 * own["scaled_variance_mcse"]
            handles.append(ax.errorbar(*points, fmt="o", color=color, markersize=4))
        ax.set(xlabel="beta", ylabel="n · variance (lines: limits)")
        ax.legend(handles, list(map(str, methods)), loc="lower left", frameon=False)
    return ax.figure
