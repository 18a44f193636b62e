"""A Gaussian at the mode of the exact marginal posterior."""

from functools import partial

import numpy as np
import xarray as xr

from pymc_hidden_ising._base.checks import Seed, check_count
from pymc_hidden_ising._base.messages import logger, warn
from pymc_hidden_ising._base.progress import progress, titled
from pymc_hidden_ising.distributions.graph_tools import (
    Model,
    current_model,
    quickest,
    starting_point,
)
from pymc_hidden_ising.distributions.pymc_internals import function_behind
from pymc_hidden_ising.distributions.registration import check_exchanged
from pymc_hidden_ising.fitting.marginal import Peak, SimulatedPeak, exact_peak
from pymc_hidden_ising.fitting.mean_field import MAX_PARAMETERS
from pymc_hidden_ising.fitting.search import search
from pymc_hidden_ising.fitting.shared_search import SAME_MODE, Found, best_of_searches, is_frozen
from pymc_hidden_ising.results.approximation import data_groups, paired_noise, posterior_at
from pymc_hidden_ising.results.arviz_hosts import Results, build_results
from pymc_hidden_ising.results.draws import MAX_RESULT_BYTES
from pymc_hidden_ising.structure.compiled import CompiledModel
from pymc_hidden_ising.structure.label_sets import label_sets
from pymc_hidden_ising.structure.refusals import refuse_unsupported
from pymc_hidden_ising.structure.state import State, ravel

_CHECKED = 200  # points of the Gaussian
_MOST_SKEW = 0.5  # of a 95% interval about the median, on the variable's own scale
_MOST_MISFIT = 2.0  # nats by which the density at two sds may differ from a Gaussian's
_MOST_ERROR = 0.3  # from Monte Carlo, in sds
_RIVAL = 2.5  # nats behind, from which another mode holds little mass
_FEWEST_MEMBERS = 2


def _compiled(model: Model) -> State:
    """The model at its initial point, unless a Gaussian cannot stand for it."""
    if not (sets := label_sets(model)):
        raise ValueError("The model has no Hidden distribution, and no Ising or Potts variable.")
    for labels in sets:
        refuse_unsupported(labels)
    point = starting_point(model, model.free_RVs)
    compiled = CompiledModel(model, sets, model.value_vars, point, {}, for_nuts=False)
    if others := [
        model.values_to_rvs[v].name for own in compiled.other_steps.values() for v in own
    ]:
        raise ValueError(
            f"fit_laplace needs parameters with a smooth density, but {others} are discrete, have "
            "no gradient or need a step of their own, as BART does. Use pm.sample()."
        )
    if not compiled.is_local:
        raise ValueError(
            "Some terms of this model read several labels at once, so its answers need the draws "
            "of the labels, which fit_laplace does not make. Use pm.sample()."
        )
    if not compiled.differentiated:
        raise ValueError("The model has no continuous parameter to fit. Use pm.sample().")
    check_exchanged(sum(point[value.name].size for value in compiled.prior_variables))
    size = sum(point[value.name].size for value in compiled.differentiated)
    check_count(size, "The number of parameters", maximum=MAX_PARAMETERS)
    return State.initial(compiled, point)


def _peak(state: State, rng: np.random.Generator) -> Peak:
    compiled, model = state.model, state.model.model
    if compiled.prior_variables or any(own.set.is_sampled for own in compiled.sets):
        return SimulatedPeak(state, rng)(state)
    make = partial(
        model.logp_dlogp_function, compiled.smooth, ravel_inputs=True, initial_point=state.point
    )
    with model:
        function = quickest(make, {}, function_behind)
    function.set_extra_values({})

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function([values.astype(function.dtype)])
        return -float(value), -gradient.astype(float)

    return exact_peak(state, objective, rng)


def _names(state: State, is_chosen: np.ndarray) -> list[str]:
    """Of the variables that have a chosen entry."""
    variables, model = state.model.differentiated, state.model.model
    owners = np.repeat(np.arange(len(variables)), [state.point[v.name].size for v in variables])
    return [model.values_to_rvs[variables[i]].name for i in np.unique(owners[is_chosen])]


def _is_possible(state: State, values: np.ndarray) -> bool:
    return bool(np.isfinite(state.with_values(state.model.differentiated, values).density()))


def _misshapen(peak: Peak) -> list[str]:
    """The variables in which even the density given the labels is far from quadratic."""
    state, sds = peak.state, np.linalg.norm(peak.root, axis=1)
    middle, is_off = state.density(), np.zeros(len(sds), bool)
    for axis in np.argsort(-sds)[: _CHECKED // 8]:
        step = sds[axis] * (np.arange(len(sds)) == axis)
        near, far = (
            np.array(
                [
                    state.with_values(
                        state.model.differentiated, peak.centre + sign * size * step
                    ).density()
                    for sign in (1, -1)
                ]
            )
            - middle
            for size in (0.5, 2.0)
        )
        quadratic = 8 * near.sum() + 2 * (near - near[::-1])
        is_off[axis] = not abs(far - quadratic).max() < _MOST_MISFIT * max(
            1, abs(quadratic.mean()) / 2
        )
    return _names(state, is_off)


def _faults(peak: Peak, found: Found, checked: xr.Dataset) -> list[str]:
    """Why a Gaussian is plainly wrong here."""
    faults, model, skewed = [], peak.state.model.model, _misshapen(peak)
    for rv in (rv for rv in model.free_RVs if rv.name in checked and rv.name not in skewed):
        low, middle, high = np.quantile(checked[rv.name][0], [0.025, 0.5, 0.975], axis=0)
        skewed += [rv.name] * bool((abs(low + high - 2 * middle) > _MOST_SKEW * (high - low)).any())
    if skewed:
        faults.append(f"the posterior of {skewed} lies at a bound or is very skewed")
    for optimiser, modes in found.modes:
        name, sizes = optimiser.sets[0].name, peak.state.class_sizes(optimiser.rows)
        if optimiser.sets[0].has_parameters_by_state and sizes.min() < _FEWEST_MEMBERS:
            faults.append(f"a class of {name!r} is empty or nearly so")
        if modes[1:] and modes[1].log_mass > modes[0].log_mass - _RIVAL:
            faults.append(f"the labels of {name!r} have another mode with about as much mass")
    if found.agreement < SAME_MODE:
        faults.append("independent searches ended in different modes")
    if peak.error > _MOST_ERROR:
        faults.append("the data say so little about the labels that the mode could not be placed")
    return faults


@titled("Fitting a Gaussian")
def fit_laplace(
    model: Model | None = None,
    draws: int = 1000,
    random_seed: Seed = None,
    *,
    progressbar: bool = True,
) -> Results:
    """An approximate posterior in seconds, on any graph: a Gaussian at the heaviest mode.

    The mode and the curvature are those of the exact posterior with the labels summed out, on the
    variables' unconstrained scale. On a wide graph they come from stochastic EM, also for an
    unknown beta or field. It warns where a Gaussian is plainly wrong, as at a bound or with an
    empty class. It refuses a model with no such mode: discrete parameters, BART or a funnel.

    Returns
    -------
    What `pm.sample()` would, with one chain and without the labels. Every answer takes it.
    """
    model, rng = current_model(model), np.random.default_rng(random_seed)
    draws = check_count(draws, "draws", maximum=10**6)
    with progress("Preparing the model"):
        state = _compiled(model)
    layout = ravel(state.point, state.model.differentiated)
    check_count(draws, "draws", maximum=MAX_RESULT_BYTES // 32 // len(layout.data))
    found = Found(*(best_of_searches if is_frozen(state) else search)(state, rng))
    peak = _peak(found.state, rng)
    if peak.error == np.inf:
        raise ValueError(
            "No mode was found at which a Gaussian fits. That is the sign of a funnel, as between "
            "random effects and their unknown scale, or of a parameter that nothing identifies or "
            "that sits on a bound. Use pm.sample(), or give such a scale a fixed value."
        )
    noise = np.vstack([paired_noise(rng, count, len(peak.centre)) for count in (_CHECKED, draws)])
    points = peak.centre + noise @ peak.root.T
    if not all(_is_possible(peak.state, point) for point in points[:_CHECKED]):
        for point in points:  # a bound that no transform keeps
            while not _is_possible(peak.state, point):
                point[:] = peak.centre + rng.random() * (point - peak.centre)
    posterior = posterior_at(model, label_sets(model), layout, points)
    faults = _faults(peak, found, posterior.isel(draw=slice(_CHECKED)))
    logger.info("fit_laplace is approximate. pm.sample() gives the exact posterior.")
    if faults:
        warn(f"A Gaussian does not describe this posterior: {'; '.join(faults)}. Use pm.sample().")
    posterior = posterior.isel(draw=slice(_CHECKED, None)).assign_coords(draw=np.arange(draws))
    posterior.attrs = {"approximation": "Laplace", "monte_carlo_error": peak.error}
    return build_results({"posterior": posterior, **data_groups(model)})
