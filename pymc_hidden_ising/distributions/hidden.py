"""Mixtures whose labels are hidden and follow an Ising or Potts law."""

from typing import Any, ClassVar

import pymc as pm

from pymc_hidden_ising.distributions.graph_tools import Tensor
from pymc_hidden_ising.distributions.hidden_rv import (
    HiddenIsingRV,
    HiddenPottsRV,
    SymmetricNormalRV,
)
from pymc_hidden_ising.distributions.mixture import Mixture
from pymc_hidden_ising.graphs.coupling import Couplings


class _Hidden(pm.Distribution):
    _is_ising: ClassVar[bool]

    def __new__(
        cls,
        name: str,
        coupling: Couplings,
        beta: Any,
        comp_dists: Any,
        *,
        field: Any = 0.0,
        labels: Any = None,
        solver: str = "auto",
        **kwargs: Any,
    ) -> Tensor:
        mixture = Mixture.of(coupling, beta, comp_dists, field, solver, cls._is_ising)
        return mixture.add_to_model(name, labels, **kwargs)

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
        return Mixture.of(coupling, beta, comp_dists, field, solver, cls._is_ising).dist(
            labels, **kwargs
        )


class HiddenIsing(_Hidden):
    """A two-component mixture whose labels follow `Ising`.

    The log-density is exact and fully normalised:
    log p(x) = log Z(beta, field + log-densities) - log Z(beta, field).

    Parameters
    ----------
    name : str
    coupling : Coupling, or a list of them on the same nodes
    beta : float or tensor
        Non-negative; may be random. For a list of couplings, its last axis runs over them.
    comp_dists : list of two distributions, or one whose last batch axis is the state
        `[minus, plus]`, made with `.dist()`. Their parameters broadcast against the data, so they
        may vary by node.
    field : float, array or tensor
        A scalar or shape (n,); may be random.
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

    rv_type = HiddenIsingRV
    _is_ising = True


class HiddenPotts(_Hidden):
    """A K-component mixture whose labels follow `Potts`.

    Takes the arguments of `HiddenIsing`, with one component for each state and a `field` that is
    a scalar or has shape (K,) or (n, K).
    """

    rv_type = HiddenPottsRV
    _is_ising = False


class HiddenIsingNormal(pm.Distribution):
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

    rv_type = SymmetricNormalRV

    def __new__(
        cls,
        name: str,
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
        mixture = Mixture.symmetric_normal(coupling, beta, theta, sigma, field, solver)
        return mixture.add_to_model(name, labels, **kwargs)

    @classmethod
    def dist(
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
        return Mixture.symmetric_normal(coupling, beta, theta, sigma, field, solver).dist(
            labels, **kwargs
        )
