"""The mean-field variational fit of a user's model."""

from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from pymc.blocking import DictToArrayBijection, RaveledVars
from pymc.logprob.basic import transformed_conditional_logp
from scipy.linalg import solve_triangular

from pymc_hidden_ising._base.checks import Seed, check_count
from pymc_hidden_ising._base.messages import warn
from pymc_hidden_ising.distributions.graph_tools import (
    Model,
    Tensor,
    current_model,
    numpy_function,
    starting_point,
)
from pymc_hidden_ising.distributions.hidden_rv import summed_logp
from pymc_hidden_ising.distributions.pymc_internals import distinct
from pymc_hidden_ising.distributions.pytensor_internals import without_named_dims
from pymc_hidden_ising.fitting.bound_fit import evidence_bound, fit_gaussian
from pymc_hidden_ising.results.approximation import data_groups, paired_noise, posterior_at
from pymc_hidden_ising.results.arviz_hosts import Results, build_results
from pymc_hidden_ising.results.draws import node_axes
from pymc_hidden_ising.structure.conditional import Conditional
from pymc_hidden_ising.structure.densities import Densities
from pymc_hidden_ising.structure.hidden_data import HiddenData
from pymc_hidden_ising.structure.label_sets import LabelSet, latent_sets

MAX_PARAMETERS = 5000  # the covariance is dense
_N_JITTERED_STARTS = 4


def _parameters(model: Model, sets: list[LabelSet]) -> list[Tensor]:
    """The free variables that are left once the labels are profiled out."""
    for labels in sets:
        labels.law.graph.solver("mean_field")
        if labels.hidden not in model.observed_RVs:
            raise ValueError(
                f"fit_mean_field needs the labels of {labels.name!r} to be read by one observed "
                "HiddenIsing, HiddenIsingNormal or two-state HiddenPotts variable. Use pm.sample()."
            )
    rvs = [rv for rv in model.free_RVs if all(rv is not labels.summary for labels in sets)]
    discrete = [rv.name for rv in rvs if not rv.dtype.startswith("float")]
    if discrete or not rvs:
        raise ValueError(f"fit_mean_field needs continuous parameters, got {discrete or 'none'}.")
    return rvs


def _log_bound(model: Model, sets: list[LabelSet], rvs: list[Tensor]) -> Tensor:
    """The model's log-density with each set's likelihood replaced by -n·min_u M_n + constants."""
    others = rvs + [
        rv for rv in distinct(model.observed_RVs) if all(rv is not f.hidden for f in sets)
    ]
    priors = transformed_conditional_logp(
        others,
        rvs_to_values={rv: model.rvs_to_values[rv] for rv in others},
        rvs_to_transforms=model.rvs_to_transforms,
    )
    likelihoods = [
        summed_logp(
            rv.owner.op,
            replace(labels.law, method="mean_field"),
            model.rvs_to_values[rv],
            *rv.owner.inputs,
        )
        for labels in sets
        if (rv := labels.hidden) is not None
    ]
    terms = [*priors, *model.replace_rvs_by_values([*likelihoods, *model.potentials])]
    return pt.add(*(term.sum() for term in terms))


def _label_summary(labels: LabelSet, values: list[Tensor], mode: list[np.ndarray]) -> dict:
    conditional, solver = (
        Conditional(labels, Densities(HiddenData(labels)), [], {}),
        labels.law.graph.solver("mean_field"),
    )
    rows = conditional.rows(iter(numpy_function(values, conditional.outputs, rewrite=False)(*mode)))
    laws = ((row.strengths, row.by_node(labels.law.n_nodes).potentials) for row in rows)
    marginals = np.array([solver.solve(*law).marginals.T for law in laws])
    dims, coords = node_axes(labels, labels.name, labels.shape)
    probabilities = xr.DataArray(
        marginals.reshape(*labels.shape, 2),
        coords | {"state": labels.law.convention.values},
        [*dims, "state"],
    )
    u = probabilities.mean(dims[-1]).diff("state").squeeze("state", drop=True)
    return {"u": u, "label_probabilities": probabilities}


def fit_mean_field(
    *, model: Model | None = None, draws: int = 1000, random_seed: Seed = None
) -> Results:
    """Fit the model by the paper's variational approximation, with any priors and emissions.

    The labels are profiled out of the bound, which leaves -n·min_u M_n. The parameters get a
    Gaussian, on their unconstrained scale, at that bound's maximum and with its curvature: the
    linear-response covariance. A factorised fit's would be too small.

    Returns
    -------
    What `pm.sample()` would, with one chain, and a group `mean_field` that holds `u`,
    `label_probabilities`, `converged`, and `bound`, which on Curie-Weiss is a lower bound on
    the log evidence. With several sets of labels, the first two carry each set's name as a prefix.
    """
    model, rng = current_model(model), np.random.default_rng(random_seed)
    draws, sets = check_count(draws, "draws", maximum=10**6), latent_sets(model)
    rvs = _parameters(model, sets)
    values = [model.rvs_to_values[rv] for rv in rvs]
    raveled = DictToArrayBijection.map(starting_point(model, rvs))
    start = raveled.data.astype(float)
    check_count(start.size, "The number of parameters", maximum=MAX_PARAMETERS)

    def unravel(point: np.ndarray) -> list[np.ndarray]:
        return list(DictToArrayBijection.rmap(RaveledVars(point, raveled.point_map_info)).values())

    # A few dozen evaluations do not repay compiling.
    log_bound = without_named_dims(_log_bound(model, sets, rvs))
    outputs = [log_bound, *pt.grad(log_bound, values, disconnected_inputs="ignore")]
    function = numpy_function(values, outputs)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, *gradients = function(*unravel(point))
        gradient = np.concatenate([np.ravel(part) for part in gradients]).astype(float)
        valid = np.isfinite(value) and np.isfinite(gradient).all()
        return (-float(value), -gradient) if valid else (np.inf, np.zeros_like(point))

    # The initial point is often a saddle. Fixed jitter keeps the centre the same for every seed.
    jitter = np.random.default_rng(0).uniform(-1, 1, (_N_JITTERED_STARTS // 2, start.size))
    mode, factor, converged = fit_gaussian(objective, [start, *(start + jitter), *(start - jitter)])
    if not converged:
        warn("fit_mean_field did not converge. Give the variables an initval, or use pm.sample().")

    points = mode + solve_triangular(factor.T, paired_noise(rng, draws, start.size).T).T
    summary = {"bound": evidence_bound(objective, mode, factor), "converged": int(converged)}
    for labels in sets:
        found = _label_summary(labels, values, unravel(mode))
        summary |= {f"{labels.name}_{k}" if len(sets) > 1 else k: v for k, v in found.items()}
    posterior = posterior_at(model, sets, raveled, points)
    return build_results(
        {"posterior": posterior, "mean_field": xr.Dataset(summary), **data_groups(model)}
    )
