"""Refusing a prior on beta that reaches below 0, where the labels' density would cut it off."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.graph.traversal import ancestors
from scipy.special import softmax

from pymc_hidden_ising._base.messages import logger
from pymc_hidden_ising.distributions.graph_tools import (
    Model,
    Tensor,
    as_tensor,
    numpy_function,
    shape_of,
    substitute,
)
from pymc_hidden_ising.distributions.pytensor_internals import op_name

REMEDY = (
    "Beta cannot be negative. Give it a positive prior, such as pm.HalfNormal or "
    "pm.TruncatedNormal(..., lower=0). For repulsion, use negative weights, as in "
    "coupling.reweighted(lambda i, j: -1)."
)

_NEGLIGIBLE = 0.01  # Normal(0.3, 0.1) has an eighth of this below 0, and Normal(0.4, 0.2) twice it
_FIRST_DRAWS = 300  # if none is negative, a share of 2% is ruled out at odds of 400 to 1
_DRAWS = 2000  # which measure a share of 1% to within a quarter of itself


def _weighted_draw(model: Model, beta: Tensor) -> list[Tensor]:
    """Beta under its prior, and log-weights for what forward draws ignore.

    That is a Potential, a transform that narrows the support, and the density of a variable that
    cannot be drawn. Wide noise stands in for such a variable.
    """
    read = set(ancestors([beta], blockers=model.observed_RVs))
    others = set(model.basic_RVs) - read
    weights = [term for term in model.potentials if others.isdisjoint(ancestors([term]))]
    given = {
        rv: model.rvs_to_values[rv].astype(rv.dtype) for rv in model.observed_RVs if rv in read
    }
    for rv in (rv for rv in model.free_RVs if rv in read):
        if transform := model.rvs_to_transforms[rv]:
            is_outside = pt.isnan(as_tensor(transform.forward(rv, *rv.owner.inputs)))
            weights.append(pt.where(is_outside, -np.inf, 0))
        if hasattr(rv.owner.op, "law"):  # labels, which may take long to draw
            given[rv] = support_point(rv)
        try:
            numpy_function([], substitute([rv], given))()
        except NotImplementedError:
            noise = pm.Cauchy.dist(0, 1, size=shape_of(as_tensor(rv))).astype(rv.dtype)
            given[rv] = rv.type.filter_variable(noise)
            weights.append(pm.logp(rv, given[rv], warn_rvs=False))
    return substitute([beta, pt.add(0.0, 0.0, *(as_tensor(w).sum() for w in weights))], given)


def _share_below_zero(model: Model, beta: Tensor) -> float:
    """The largest among beta's entries."""
    draw = numpy_function([], _weighted_draw(model, beta), random_seed=0)
    draws = [draw() for _ in range(_FIRST_DRAWS)]
    if not any((value < 0).any() for value, _ in draws):
        return 0.0
    draws += [draw() for _ in range(_DRAWS - _FIRST_DRAWS)]
    values, log_weights = map(np.array, zip(*draws, strict=True))
    kept = np.isfinite(log_weights)
    return np.tensordot(softmax(log_weights[kept]), values[kept] < 0, 1).max() if kept.any() else 0


def check_beta_prior(beta: Tensor) -> None:
    if (model := pm.Model.get_context(error_if_none=False)) is None:
        return
    if any(v.owner and op_name(v.owner.op) == "HalfFlatRV" for v in ancestors([beta])):
        logger.warning(
            "An improper prior on beta can give an improper posterior, since the likelihood "
            "flattens once all labels agree. pm.HalfNormal or pm.Uniform is safe."
        )
    try:
        share = _share_below_zero(model.root, beta)
    except Exception:  # a placeholder, or a prior whose draws fail, cannot be judged
        return
    if share > _NEGLIGIBLE:
        raise ValueError(
            f"About {share:.0%} of beta's prior is negative, and would be cut off. {REMEDY}"
        )
