"""All that differs between ArviZ 1 (with PyMC 6) and ArviZ 0: the container, and the plots."""

from importlib.metadata import version
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
import xarray as xr

if TYPE_CHECKING:
    from arviz import InferenceData

#: What `pm.sample()` returns on PyMC 6, and on PyMC 5.
Results: TypeAlias = Union[xr.DataTree, "InferenceData"]

_ARVIZ_1 = not version("arviz").startswith("0.")


def build_results(groups: dict[str, xr.Dataset]) -> Results:
    if _ARVIZ_1:
        return xr.DataTree.from_dict(groups)
    import arviz as az

    return az.InferenceData(**groups)


def read_groups(results: Results) -> dict[str, xr.Dataset]:
    if isinstance(results, xr.DataTree):
        return {name: child.to_dataset() for name, child in results.children.items()}
    if hasattr(results, "groups"):
        return {name: results[name] for name in results.groups()}
    raise TypeError(f"idata must be the result of pm.sample(), got {type(results).__name__}.")


def plot_densities(posterior: xr.Dataset, n_columns: int) -> list[Any]:
    """ArviZ's density plot of each scalar variable in the first colour. Returns the axes."""
    import arviz as az

    n_rows = -(-len(posterior.data_vars) // n_columns)
    size = (max(4.2 * n_columns, 6), 3.2 * n_rows + 0.5)
    results = build_results({"posterior": posterior})
    if _ARVIZ_1:
        plots = az.plot_dist(
            results,
            backend="matplotlib",
            col_wrap=n_columns,
            figure_kwargs={"figsize": size},
            visuals=dict.fromkeys(
                ["credible_interval", "point_estimate", "point_estimate_text"], False
            ),
        )
        return [plots.get_viz("plot", name) for name in posterior.data_vars]
    axes = az.plot_posterior(
        results,
        backend="matplotlib",
        hdi_prob="hide",
        point_estimate=None,
        grid=(n_rows, n_columns),
        figsize=size,
        textsize=11,
    )
    return list(np.ravel(axes)[: len(posterior.data_vars)])
