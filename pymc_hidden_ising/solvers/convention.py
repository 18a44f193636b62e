"""How Ising and Potts parameters map to the solvers' canonical form."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_hidden_ising._base.checks import MAX_STATES, as_floats, check_count
from pymc_hidden_ising.graphs import Coupling
from pymc_hidden_ising.graphs.nodes import check_labelled

MAX_POTENTIALS = 250_000_000


@dataclass(frozen=True)
class Convention:
    """Labels in {-1, +1} with a field per node, or in 0..K-1 with a field per node and state."""

    n_states: int
    is_ising: bool

    @classmethod
    def potts(cls, n_states: Any) -> "Convention":
        return cls(check_count(n_states, "n_states", 2, MAX_STATES), is_ising=False)

    @property
    def values(self) -> np.ndarray:
        """The label that users see for each state number."""
        return np.array([-1, 1]) if self.is_ising else np.arange(self.n_states)

    @property
    def strength_per_beta(self) -> float:
        return 2.0 if self.is_ising else 1.0

    @property
    def field_ndim(self) -> int:
        """The axes of one field: nodes, and for Potts states too. Any before them are a batch."""
        return 1 if self.is_ising else 2

    def states(self, labels: Any) -> Any:
        """State numbers from labels, for arrays and tensors alike."""
        return labels > 0 if self.is_ising else labels

    def offset(self, coupling: Coupling) -> float:
        """log Z = canonical log Z + beta · offset."""
        attracting, repelling = coupling.weight_totals
        return attracting + repelling if self.is_ising else attracting

    def check_size(self, n_nodes: int, batch: int = 1) -> None:
        if (count := batch * n_nodes * self.n_states) > MAX_POTENTIALS:
            raise ValueError(
                f"The number of nodes times states must be at most {MAX_POTENTIALS:,}, got "
                f"{count:,}"
                + f" over a batch of {batch:,}. Use smaller batches" * (batch > 1)
                + "."
            )

    def check_field_shape(self, shape: tuple[int | None, ...], n_nodes: int) -> None:
        """Check the trailing axes. None stands for a length that is not known yet."""
        if self.is_ising:
            fits, expected = shape[-1:] in [(), (None,), (n_nodes,)], f"({n_nodes},)"
        else:
            per_state = shape[-1:] in [(), (None,), (self.n_states,)]
            fits = per_state and shape[-2:-1] in [(), (None,), (1,), (n_nodes,)]
            expected = f"({self.n_states},) or ({n_nodes}, {self.n_states})"
        if not fits:
            raise ValueError(f"field must be a scalar or have shape {expected}, got {shape}.")

    def check_field(self, field: Any, coupling: Coupling) -> np.ndarray:
        """A field given as numbers. Under Potts, -inf rules a state out."""
        array = as_floats(field, "field")
        self.check_field_shape(array.shape, len(coupling))
        node_axis = array.ndim - self.field_ndim
        if node_axis >= 0 and array.shape[node_axis] == len(coupling):
            check_labelled(field, coupling.nodes, "field", node_axis)
        if np.isfinite(array).all():
            return array
        ruled_out = np.isneginf(array) & (not self.is_ising)
        if not (np.isfinite(array) | ruled_out).all() or np.atleast_1d(ruled_out).all(-1).any():
            raise ValueError(
                "field must be finite; a Potts field may also be -inf at all but one state of a "
                "node. Replace its missing or infinite values."
            )
        return array

    def potentials(self, field: np.ndarray, n_nodes: int) -> np.ndarray:
        """A checked field as potentials of shape (..., K, n)."""
        batch = field.shape[: -self.field_ndim]
        shape = (*batch, self.n_states, n_nodes)
        self.check_size(n_nodes, math.prod(batch))
        if self.is_ising:
            signs = np.array([[-1.0], [1.0]])
            return np.multiply(signs, np.atleast_1d(field)[..., None, :], out=np.empty(shape))
        return np.array(np.broadcast_to(np.atleast_2d(field).swapaxes(-1, -2), shape), order="C")


ISING = Convention(2, is_ising=True)
