"""Mixtures whose labels are hidden and follow an Ising or Potts law."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_hidden_ising._base.checks import as_finite, check_positive
from pymc_hidden_ising.distributions.graph_tools import (
    Model,
    Tensor,
    as_tensor,
    evaluate,
    kind_of,
    shape_of,
)
from pymc_hidden_ising.distributions.hidden_rv import (
    HiddenIsingRV,
    HiddenPottsRV,
    HiddenRV,
    SymmetricNormalRV,
)
from pymc_hidden_ising.distributions.mixture import add_summary, as_value, mixture_rv
from pymc_hidden_ising.distributions.registration import Dims, OnGraph
from pymc_hidden_ising.graphs.coupling import Couplings, check_couplings, is_list
from pymc_hidden_ising.graphs.nodes import as_index, check_labelled


class _Hidden(OnGraph):
    _builds: ClassVar[type[HiddenRV]]  # rv_type, which PyMC resets in every subclass

    @classmethod
    def _for_model(
        cls, model: Model, name: str, rv: Tensor, data: Any, index: Any, dims: Dims
    ) -> tuple:
        op, (latent, *components) = rv.owner.op, rv.owner.inputs
        data, dtype = (None, rv.dtype) if data is None else as_value(model, rv, data)
        if is_sampled := op.law.method == "sample":
            add_summary(model, name, latent, dims)
        is_named = hasattr(index, "names") and latent.ndim == 1
        index_name = as_index(index[:0]).name if is_named else None
        return op.build(latent, components, dtype, op.known, is_sampled, index_name), data

    @classmethod
    def dist(
        cls,
        coupling: Couplings,
        beta: Any,
        comp_dists: Any,
        *,
        field: Any = 0.0,
        labels: Any = None,
        solver: str = "auto",
        **kwargs: Any,
    ) -> Tensor:
        """The same distribution outside a model. Its `pm.logp` refuses a graph that is too wide."""
        return mixture_rv(cls._builds, coupling, beta, comp_dists, field, labels, solver, kwargs)


class HiddenIsing(_Hidden):
    """A two-component mixture whose labels follow `Ising`.

    The log-density is exact and fully normalised:
    log p(x) = log Z(beta, field + log-densities) - log Z(beta, field).

    Parameters
    ----------
    name, coupling, beta, field
        As for `Ising`. Beta and the field may be random.
    comp_dists : list of two distributions, or one whose last batch axis is the state
        `[minus, plus]`, made with `.dist()`. Their parameters broadcast against the data, so they
        may vary by node.
    labels : array, Series or dict, optional
        The labels that are known: by node id, or for every node with NaN for the rest. They are
        data: the density is that of x and these labels together, and forward draws ignore them.
    solver : {"auto", "exact", "sample", "mean_field", "bethe"}
        "exact" sums the labels out. "sample" leaves them to `LabelStep`, and adds only
        `<name>_summary` to the model. "auto" chooses between those two, and `plan` says why. The
        last two approximate.
    **kwargs
        `observed`, `dims`, `shape`, `size` and `initval`, as in PyMC. The first axis of the data
        is the node, after any batch axes of beta, the field or `size`. NaN is summed out.

    Examples
    --------
    >>> with pm.Model():
    ...     rate = pm.Gamma("rate", 2, 0.2, shape=2)
    ...     HiddenIsing("y", coupling, 0.4, pm.Poisson.dist(rate), observed=counts)
    """

    rv_type = _builds = HiddenIsingRV


class HiddenPotts(_Hidden):
    """A K-component mixture whose labels follow `Potts`.

    Takes the arguments of `HiddenIsing`, with one component for each state and a `field` that is
    a scalar or has shape (K,) or (n, K).
    """

    rv_type = _builds = HiddenPottsRV


class HiddenIsingNormal(_Hidden):
    """The paper's model (1): x_i ~ N(theta · z_i, sigma² I), with `Ising` labels z.

    The other arguments are as for `HiddenIsing`. Without a field, theta and -theta fit equally
    well; `compare_estimates` and `align_signs` account for that.

    Parameters
    ----------
    theta : float, array or tensor
        A scalar for data of shape (n,), or shape (d,) for data of shape (n, d).
    sigma : float, array or tensor
        Broadcasts against the data.
    """

    rv_type = _builds = SymmetricNormalRV

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        coupling: Couplings,
        beta: Any,
        theta: Any,
        *,
        sigma: Any = 1.0,
        field: Any = 0.0,
        labels: Any = None,
        solver: str = "auto",
        **kwargs: Any,
    ) -> Tensor:
        """The same distribution outside a model, for `pm.logp` and `pm.draw`."""
        nodes = check_couplings(coupling)[0].nodes
        if np.shape(getattr(sigma, "index", ()))[:1] == (len(nodes),):
            check_labelled(sigma, nodes, "sigma")
        theta, sigma = _as_parameter(theta, "theta"), _as_parameter(sigma, "sigma")
        if kind_of(sigma) == "constant":
            check_positive(evaluate(sigma).min(), "sigma")
        batch, own_shape = shape_of(theta)[:-1], shape_of(theta)[-1:]
        if batch:  # whose axes come before the nodes
            theta = theta[..., None, :]
            beta = pt.as_tensor(as_tensor(beta)) + pt.zeros(batch + (1,) * is_list(coupling))
        components = [pm.Normal.dist(-theta, sigma), pm.Normal.dist(theta, sigma)]
        return mixture_rv(
            cls._builds, coupling, beta, components, field, labels, solver, kwargs, own_shape
        )


def _as_parameter(value: Any, name: str) -> Tensor:
    if isinstance(value := as_tensor(value), Variable):
        return value
    return pt.constant(as_finite(value, name).astype(pytensor.config.floatX))
