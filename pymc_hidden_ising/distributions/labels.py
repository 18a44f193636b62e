"""The Ising and Potts distributions."""

from typing import Any

import numpy as np
import pymc as pm

from pymc_hidden_ising.distributions.data_checks import known_states
from pymc_hidden_ising.distributions.graph_tools import Model, Tensor, evaluate
from pymc_hidden_ising.distributions.labels_rv import IsingRV, PottsRV, labels_rv
from pymc_hidden_ising.distributions.law import explain_batch, read_law
from pymc_hidden_ising.distributions.registration import Dims, OnGraph, shape_and_size
from pymc_hidden_ising.graphs.coupling import Couplings
from pymc_hidden_ising.graphs.nodes import check_length
from pymc_hidden_ising.solvers.convention import ISING, Convention


def _build(
    coupling: Couplings, convention: Convention, beta: Any, field: Any, solver: str, keywords: dict
) -> Tensor:
    shape, size = shape_and_size(**keywords)
    law, beta, field = read_law(coupling, convention, beta, field, solver, is_hidden=False)
    if shape is not None:
        explain_batch(law, beta, shape)
        flat = len(shape) < 2 or law.n_nodes not in shape[-1:]
        check_length(shape, law.n_nodes, "The variable", 0 if flat else len(shape) - 1)
        if shape[-1] != law.n_nodes:
            raise ValueError(f"The last axis of labels runs over the nodes, got shape {shape}.")
        size = shape[:-1] or None
    return labels_rv(law, beta, field, size)


class _Labels(OnGraph, pm.Discrete):
    @classmethod
    def _for_model(
        cls, model: Model, name: str, rv: Tensor, data: Any, index: Any, dims: Dims
    ) -> tuple:
        """Observed labels become integers, masked where they are missing."""
        if data is None:
            return rv, None
        values = data if isinstance(data, np.ndarray) else evaluate(data)
        missing = known_states(values, rv.owner.op.law.convention, "Observed labels") < 0
        if values is not data:
            return rv, data
        labels = np.ma.MaskedArray(np.where(missing, 0, values).astype(np.int64), missing)
        return rv, None if missing.all() else labels


class Ising(_Labels):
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

    @classmethod
    def dist(
        cls,
        coupling: Couplings,
        beta: Any,
        *,
        field: Any = 0.0,
        solver: str = "auto",
        **kwargs: Any,
    ) -> Tensor:
        """The same distribution outside a model, for `pm.logp` and `pm.draw`."""
        return _build(coupling, ISING, beta, field, solver, kwargs)


class Potts(_Labels):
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

    @classmethod
    def dist(
        cls,
        coupling: Couplings,
        beta: Any,
        *,
        n_states: int,
        field: Any = 0.0,
        solver: str = "auto",
        **kwargs: Any,
    ) -> Tensor:
        """The same distribution outside a model, for `pm.logp` and `pm.draw`."""
        return _build(coupling, Convention.potts(n_states), beta, field, solver, kwargs)
