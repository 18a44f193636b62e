"""The Ising and Potts distributions."""

from typing import Any

import numpy as np
import pymc as pm

from pymc_hidden_ising.distributions import registration
from pymc_hidden_ising.distributions.data_checks import known_states
from pymc_hidden_ising.distributions.graph_tools import Tensor, evaluate, shape_of
from pymc_hidden_ising.distributions.labels_rv import IsingRV, PottsRV, labels_rv
from pymc_hidden_ising.distributions.law import explain_batch, read_law
from pymc_hidden_ising.graphs.coupling import Couplings
from pymc_hidden_ising.graphs.nodes import check_labelled, check_length
from pymc_hidden_ising.solvers.convention import ISING, Convention


def _build(
    coupling: Couplings,
    convention: Convention,
    beta: Any,
    field: Any,
    solver: str,
    shape: tuple[int, ...] | None,
    size: Any = None,
) -> Tensor:
    law, beta, field = read_law(coupling, convention, beta, field, solver, is_hidden=False)
    if shape is not None:
        explain_batch(law, beta, shape)
        flat = len(shape) < 2 or law.n_nodes not in shape[-1:]
        check_length(shape, law.n_nodes, "The variable", 0 if flat else len(shape) - 1)
        if shape[-1] != law.n_nodes:
            raise ValueError(f"The last axis of labels runs over the nodes, got shape {shape}.")
        size = shape[:-1] or None
    return labels_rv(law, beta, field, registration.as_shape(size))


def _checked_labels(data: Any, convention: Convention) -> Any:
    """Observed labels as integers, masked where they are missing."""
    if data is None:
        return None
    values = data if isinstance(data, np.ndarray) else evaluate(data)
    missing = known_states(values, convention, "Observed labels") < 0
    if values is not data:
        return data
    labels = np.ma.MaskedArray(np.where(missing, 0, values).astype(np.int64), missing)
    return None if missing.all() else labels


def _add_to_model(
    name: str,
    coupling: Couplings,
    convention: Convention,
    beta: Any,
    field: Any,
    solver: str,
    *,
    observed: Any = None,
    dims: Any = None,
    shape: Any = None,
    size: Any = None,
    initval: Any = None,
    **others: Any,
) -> Tensor:
    registration.check_keywords(others)
    model, data = pm.modelcontext(None), registration.read_observed(observed)
    shape = registration.requested_shape(model, data, shape, dims)
    rv = _build(coupling, convention, beta, field, solver, shape, size)
    law, axis = rv.owner.op.law, len(shape_of(rv)) - 1
    check_labelled(observed, law.couplings[0].nodes, "observed", axis)
    data = _checked_labels(data, convention)
    dims = registration.checked_dims(model, name, dims, observed, law, rv, axis)
    registration.check_plan(model, name, rv, speak=False)
    return registration.register(model, name, rv, dims, law, axis, observed=data, initval=initval)


class Ising(pm.Discrete):
    """Labels z in {-1, +1} on a graph, with p(z) ∝ exp(beta/2 · z'Az + field'z).

    `pm.sample()` assigns `LabelStep` to a free or partly observed Ising variable. Use the labels
    in arithmetic, as in `z * theta`; to index by label, use `Potts`.

    Parameters
    ----------
    name : str
    coupling : Coupling, or a list of them on the same nodes
        The weights A. With a list, beta · A stands for Σ beta[c] · A[c].
    beta : float or tensor
        Non-negative; may be random. For a list of couplings, its last axis runs over them.
    field : float, array or tensor
        A scalar or shape (n,); may be random. Leading axes of beta and the field are batch axes.
    solver : {"auto", "exact", "sample", "mean_field", "bethe"}
        How log Z is found. "sample" never sums; the last two approximate.
    **kwargs
        `observed` (NaN where missing), `dims`, `shape`, `size` and `initval`, as in PyMC.
    """

    rv_type = IsingRV

    def __new__(
        cls,
        name: str,
        coupling: Couplings,
        beta: Any,
        *,
        field: Any = 0.0,
        solver: str = "auto",
        **kwargs: Any,
    ) -> Tensor:
        return _add_to_model(name, coupling, ISING, beta, field, solver, **kwargs)

    @classmethod
    def dist(
        cls,
        coupling: Couplings,
        beta: Any,
        *,
        field: Any = 0.0,
        solver: str = "auto",
        shape: Any = None,
        size: Any = None,
        **others: Any,
    ) -> Tensor:
        """The same distribution outside a model, for `pm.logp` and `pm.draw`."""
        registration.check_keywords(others)
        return _build(coupling, ISING, beta, field, solver, registration.as_shape(shape), size)


class Potts(pm.Discrete):
    """Labels z in 0..K-1, with p(z) ∝ exp(beta · Σ_{i<j} A_ij [z_i = z_j] + Σ field[i, z_i]).

    Two-state Potts at 2·beta is `Ising` at beta. The other arguments are as for `Ising`.

    Parameters
    ----------
    n_states : int
        K, from 2 to 127.
    field : float, array or tensor
        A scalar, or shape (K,) or (n, K). -inf rules a state out.
    """

    rv_type = PottsRV

    def __new__(
        cls,
        name: str,
        coupling: Couplings,
        beta: Any,
        *,
        n_states: int,
        field: Any = 0.0,
        solver: str = "auto",
        **kwargs: Any,
    ) -> Tensor:
        convention = Convention.potts(n_states)
        return _add_to_model(name, coupling, convention, beta, field, solver, **kwargs)

    @classmethod
    def dist(
        cls,
        coupling: Couplings,
        beta: Any,
        *,
        n_states: int,
        field: Any = 0.0,
        solver: str = "auto",
        shape: Any = None,
        size: Any = None,
        **others: Any,
    ) -> Tensor:
        """The same distribution outside a model, for `pm.logp` and `pm.draw`."""
        registration.check_keywords(others)
        convention = Convention.potts(n_states)
        return _build(coupling, convention, beta, field, solver, registration.as_shape(shape), size)
