"""The random variable of Ising and Potts labels: draws, log-density and starting point."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.shape_utils import rv_size_is_none
from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import numba_njit
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor.random.op import RandomVariable

from pymc_hidden_ising._base.checks import check_betas
from pymc_hidden_ising.distributions.discord_op import discords_graph
from pymc_hidden_ising.distributions.graph_tools import Tensor, evaluate, kind_of
from pymc_hidden_ising.distributions.law import LabelLaw
from pymc_hidden_ising.distributions.pymc_internals import (
    logprob_of,
    name_for_printing,
    support_point_of,
)
from pymc_hidden_ising.distributions.pytensor_internals import keep_missing_as_nan
from pymc_hidden_ising.planning.label_draws import draw_labels


class LabelsRV(RandomVariable):
    """Takes beta and the field as `LabelLaw` describes. No solver changes the law of its draws."""

    __props__ = (*RandomVariable.__props__, "law")

    def __init__(self, law: LabelLaw, **properties: Any) -> None:
        super().__init__(**properties)
        self.law = law
        name_for_printing(self, self.name.capitalize())

    def make_node(self, *inputs: Any) -> Apply:
        """Every way of building or resizing labels, hidden ones too, comes through here."""
        node = super().make_node(*inputs)
        batch = math.prod(length or 1 for length in node.default_output().type.shape[:-1])
        self.law.convention.check_size(self.law.n_nodes, batch)
        return node

    def _supp_shape_from_params(self, *_: Any, **__: Any) -> list[int]:
        return [self.law.n_nodes]

    def draw(self, rng: np.random.Generator, beta: Any, field: np.ndarray, size: int) -> np.ndarray:
        law, betas = self.law, check_betas(beta, len(self.law.couplings))
        states = draw_labels(
            law.graph, law.convention, betas, law.field_potentials(field), rng, size
        )
        return law.convention.values.astype(self.dtype)[states]

    def rng_fn(self, rng: np.random.Generator, beta: Any, field: Any, size: Any) -> np.ndarray:
        core_shape = field.shape[-self.ndims_params[1] :]
        batch = np.broadcast_shapes(beta.shape[:-1], field.shape[: -len(core_shape)])
        shape = batch if size is None else tuple(size)
        if np.prod(batch) == 1:
            draws = self.draw(rng, beta.ravel(), field.reshape(core_shape), int(np.prod(shape)))
        else:
            betas = np.broadcast_to(beta, shape + beta.shape[-1:])
            fields = np.broadcast_to(field, shape + core_shape)
            draws = np.array([self.draw(rng, betas[i], fields[i], 1) for i in np.ndindex(shape)])
        return draws.reshape(*shape, self.law.n_nodes)


class IsingRV(LabelsRV):
    name = "ising"
    signature = "(c),(m)->(n)"


class PottsRV(LabelsRV):
    name = "potts"
    signature = "(c),(m,k)->(n)"


@numba_core_rv_funcify.register(LabelsRV)
def _for_numba(op: LabelsRV, node: Apply) -> tuple[Callable, None]:
    """Calls back into Python, where the choice of method and its errors live. Never cached."""
    labels_type = numba.types.Array(numba.from_dtype(np.dtype(op.dtype)), 1, "C")

    def in_python(seed: int, beta: np.ndarray, field: np.ndarray) -> np.ndarray:
        return op.draw(np.random.default_rng(seed), beta, field, 1)[0]

    @numba_njit
    def draw(rng: np.random.Generator, beta: np.ndarray, field: np.ndarray) -> np.ndarray:
        seed = int(rng.random() * 2.0**53)
        with numba.objmode(labels=labels_type):
            labels = in_python(seed, beta, field)
        return labels

    return draw, None


def labels_rv(
    law: LabelLaw, beta: Tensor, field: Tensor, size: Any = None, dtype: str = "int64"
) -> Tensor:
    keep_missing_as_nan([beta, field])
    op = (IsingRV if law.convention.is_ising else PottsRV)(law, dtype=dtype)
    rng = pytensor.shared(np.random.default_rng())
    return op.make_node(rng, size, beta, field).default_output()


def is_zero(field: Tensor) -> bool:
    return kind_of(field) == "constant" and not evaluate(field).any()


def finish_logp(logp: Tensor, beta: Tensor, size: Tensor) -> Tensor:
    if not rv_size_is_none(size):
        logp = logp + pt.zeros(size)
    return check_parameters(logp, beta >= 0, msg="beta >= 0")


def states_logp(law: LabelLaw, states: Tensor, size: Tensor, beta: Tensor, field: Tensor) -> Tensor:
    """The log-probability of int8 state numbers."""
    logp = -(law.strengths(beta) * discords_graph(law.graph, states)).sum(axis=-1)
    if not is_zero(field):  # by a mask: unlike a gather, that vectorises
        chosen = pt.eq(states[..., None, :], np.arange(law.n_states, dtype=np.int8)[:, None])
        logp += pt.where(chosen, law.potentials(field), 0).sum(axis=(-2, -1))
    return finish_logp(logp - law.prior_log_z(beta, field), beta, size)


@logprob_of.register(LabelsRV)
def _labels_logp(op: LabelsRV, values: list, _rng: Tensor, *parameters: Tensor, **_: Any) -> Tensor:
    law, convention = op.law, op.law.convention
    keep_missing_as_nan([values[0], *parameters])
    value = pt.specify_shape(values[0], (None,) * (values[0].ndim - 1) + (law.n_nodes,))
    if convention.is_ising:
        supported = pt.eq(abs(value), 1)
    else:
        supported = (value >= 0) & (value < law.n_states) & pt.eq(value, pt.floor(value))
    states = pt.where(supported, convention.states(value), 0).astype("int8")
    return pt.where(supported.all(axis=-1), states_logp(law, states, *parameters), -np.inf)


@support_point_of.register(LabelsRV)
def _labels_support_point(
    op: LabelsRV, _rv: Tensor, _rng: Tensor, size: Tensor, beta: Tensor, field: Tensor
) -> Tensor:
    """Independent labels from a fixed seed. If all agreed, an unknown beta would run away."""
    law = op.law
    noise = np.random.default_rng(0).gumbel(size=(law.n_states, law.n_nodes))
    if is_zero(field):
        states = pt.constant(noise.argmax(axis=0).astype(np.int8))
    else:
        states = (law.potentials(field) + noise).argmax(axis=-2)
    batch = size
    if rv_size_is_none(size):
        leading = (beta[..., 0], field[(..., *[0] * law.convention.field_ndim)])
        batch = pt.broadcast_shape(*leading)
    labels = 2 * states - 1 if law.convention.is_ising else states
    return pt.broadcast_to(labels, (*batch, law.n_nodes))
