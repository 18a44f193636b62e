"""Refusing a prior on beta that reaches below 0, where the labels' density would cut it off.

However little of its mass lies there, enough data can want that very part.
"""

import contextlib

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.graph.utils import MissingInputError

from pymc_hidden_ising._base.messages import logger
from pymc_hidden_ising.distributions.graph_tools import (
    Model,
    Tensor,
    as_tensor,
    numpy_function,
    starting_point,
)
from pymc_hidden_ising.tape.op_names import op_name

_REACHES = np.geomspace(0.01, 50, 200)  # of the probes, relative to the initial values
_ROUNDING = 1e-9


def _can_be_negative(model: Model, beta: Tensor) -> bool:
    """Probe around the initial values, on a sampler's scale, for a negative beta with density."""
    read = set(ancestors([beta], blockers=model.observed_RVs))
    rvs, others = [rv for rv in model.free_RVs if rv in read], set(model.basic_RVs) - read
    moved = [rv for rv in rvs if not hasattr(rv.owner.op, "law")]  # labels stay as they start
    terms = moved + [term for term in model.potentials if others.isdisjoint(ancestors([term]))]
    density = as_tensor(model.logp(terms)) if terms else pt.zeros(())
    values = [model.rvs_to_values[rv] for rv in rvs]
    function = numpy_function(values, [*model.replace_rvs_by_values([beta]), density])
    start, rng = list(starting_point(model, rvs).values()), np.random.default_rng(0)
    for reach in _REACHES:
        probe = [
            x + (reach * np.maximum(abs(x), 1) * rng.normal(size=x.shape)).astype(x.dtype)
            if rv in moved and rng.random() < 0.7  # so that one tight variable blocks no other
            else x
            for rv, x in zip(rvs, start, strict=True)
        ]
        with contextlib.suppress(IndexError):  # a discrete variable outside its support
            found, logp = function(*probe)
            if logp > -np.inf and found.min() < -_ROUNDING:
                return True
    return False


def check_beta_prior(beta: Tensor) -> None:
    if (model := pm.Model.get_context(error_if_none=False)) is None:
        return
    if any(v.owner and op_name(v.owner.op) == "HalfFlatRV" for v in ancestors([beta])):
        logger.warning(
            "An improper prior on beta can give an improper posterior, since the likelihood "
            "flattens once all labels agree. pm.HalfNormal or pm.Uniform is safe."
        )
    # A placeholder, or a prior without a density, leaves no posterior to get wrong.
    with contextlib.suppress(MissingInputError, NotImplementedError):
        if _can_be_negative(model.root, beta):
            raise ValueError(
                "Beta cannot be negative, but its prior reaches below 0 and would be cut off. Give "
                "it a positive prior, such as pm.HalfNormal or pm.TruncatedNormal(..., lower=0). "
                "For repulsion, use negative weights, as in coupling.reweighted(lambda i, j: -1)."
            )
