"""Plots of estimates. Each returns its matplotlib Figure."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_hidden_ising.estimators.point import normal_quantile
from pymc_hidden_ising.reporting.comparison import Estimates, compare
from pymc_hidden_ising.results.arviz_hosts import Results, plot_densities

MAX_PANELS = 40
_ROW_HEIGHT = 0.09  # of each interval's row, as a share of the density's height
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

    The arguments are those of `compare_estimates`. Where the efficiency bound is known, the last
    row is the interval that it implies, around the posterior mean.
    """
    import matplotlib.pyplot as plt

    table, posterior, ci_prob = compare(idata, estimates, var_name, truth, ci_prob)
    if (n_panels := len(posterior)) > MAX_PANELS:
        raise ValueError(f"{n_panels} coordinates are too many to plot. Use compare_estimates.")
    with plt.rc_context(PLAIN_TEXT):
        axes, entries = plot_densities(posterior, min(n_panels, 3)), {}
        for axis, label in zip(axes, posterior, strict=True):
            rows, height = table.loc[label], axis.get_ylim()[1]
            lower, upper = rows.filter(like="eti").T.to_numpy()
            intervals = list(zip(map(str, rows.index), lower, rows["mean"], upper, strict=True))
            styles = [f"C{row % 10}o-" for row in range(len(rows))]
            centre, bound = rows.loc["posterior", ["mean", "bound_sd"]]
            if np.isfinite(margin := normal_quantile(ci_prob) * bound):
                intervals.append(("efficiency bound", centre - margin, centre, centre + margin))
                styles.append("k|-")
            for row, ((name, *points), style) in enumerate(zip(intervals, styles, strict=True)):
                level = -_ROW_HEIGHT * (row + 1) * height
                (entries[name],) = axis.plot(points, [level] * 3, style, markevery=[1])
                if np.isinf(points).any():
                    axis.axhline(level, color=entries[name].get_color())
            if truth is not None:
                entries["truth"] = axis.axvline(rows["truth"].iloc[0], color="black", linestyle=":")
            axis.set_ylim(level - _ROW_HEIGHT * height, height)
            axis.autoscale(axis="x")
            axis.locator_params(axis="x", nbins=5)
        figure, title = axes[0].figure, f"{100 * ci_prob:g}% intervals"
        figure.set_layout_engine("constrained")
        place = {"loc": "outside right center", "frameon": False, "title": title}
        legend = figure.legend(entries.values(), entries, **place)
        figure.set_figwidth(figure.get_figwidth() + legend.get_window_extent().width / figure.dpi)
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
        legend = ax.legend(handles, map(str, methods), loc="upper center", ncols=3, frameon=False)
        # Raise the top until the legend has a strip of its own.
        (low, high), share = ax.get_ylim(), legend.get_window_extent().height / ax.bbox.height
        ax.update_datalim([(0, low + (high - low) / max(1 - share, 0.3))], updatex=False)
        ax.autoscale_view()
    return ax.figure
