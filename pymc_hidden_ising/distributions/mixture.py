"""A hidden model's variable: laying out its arguments, and giving it data in a model."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_hidden_ising._base.checks import as_floats
from pymc_hidden_ising.distributions import data_checks, registration
from pymc_hidden_ising.distributions.components import as_components, check_custom
from pymc_hidden_ising.distributions.emissions import node_log_densities
from pymc_hidden_ising.distributions.graph_tools import (
    Model,
    Tensor,
    evaluate,
    given_data,
    shape_of,
)
from pymc_hidden_ising.distributions.hidden_rv import (
    HiddenIsingRV,
    HiddenRV,
    SummaryRV,
    SymmetricNormalRV,
)
from pymc_hidden_ising.distributions.labels_rv import labels_rv
from pymc_hidden_ising.distributions.law import LabelLaw, explain_batch, read_law
from pymc_hidden_ising.distributions.pytensor_internals import keep_missing_as_nan
from pymc_hidden_ising.graphs.coupling import check_couplings
from pymc_hidden_ising.graphs.nodes import check_labelled, check_length, locate, node_index
from pymc_hidden_ising.solvers.convention import ISING, Convention

Shape = tuple[int, ...]


def mixture_rv(
    rv_type: type[HiddenRV],
    coupling: Any,
    beta: Any,
    comp_dists: Any,
    field: Any,
    labels: Any,
    solver: str,
    keywords: dict[str, Any],
    own_shape: Shape | None = None,
) -> Tensor:
    """`own_shape` is that of one node's data, where the arguments settle it."""
    shape, size = registration.shape_and_size(**keywords)
    is_ising = issubclass(rv_type, HiddenIsingRV)
    components = as_components(comp_dists, len(check_couplings(coupling)[0]), is_ising)
    keep_missing_as_nan(components)
    convention = ISING if is_ising else Convention.potts(len(components))
    law, beta, field = read_law(coupling, convention, beta, field, solver, is_hidden=True)
    latent = labels_rv(law, beta, field, size or None, "int8")
    batch, n = shape_of(latent)[:-1], law.n_nodes
    if shape is None:
        shape = (*batch, n, *(_own_shape(components, batch, n) if own_shape is None else own_shape))
    explain_batch(law, beta, shape)
    check_length(shape, n, "The data", len(batch))
    if own_shape is not None and math.prod(own_shape) != math.prod(shape[latent.ndim :]):
        raise ValueError(
            f"The data have shape {shape}, which does not match theta's {own_shape}. "
            "Give theta one coordinate for each column of the data."
        )
    common = np.result_type(*(component.dtype for component in components))
    # A component's own integers may be too small for the data.
    dtype = np.result_type(common, pytensor.config.floatX).name if common.kind == "f" else "int64"
    resized = [_resized(component, shape, latent.ndim) for component in components]
    return rv_type.build(latent, resized, dtype, known=_known(labels, law, batch))


def _own_shape(components: list[Tensor], batch: Shape, n_nodes: int) -> Shape:
    """The components' axes after any that stand for the batch and the nodes."""
    common = np.broadcast_shapes(*map(shape_of, components))
    leading = common[: len(common) - components[0].owner.op.ndim_supp]
    if batch and leading[len(batch) :][:1] in [(n_nodes,), (1,)]:
        return common[len(batch) + 1 :]
    return common[leading[:1] == (n_nodes,) :]


def _resized(component: Tensor, shape: Shape, n_leading: int) -> Tensor:
    own, ndim_supp = shape_of(component), component.owner.op.ndim_supp
    fits = all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))
    same_core = own[len(own) - ndim_supp :] == shape[len(shape) - ndim_supp :]
    if not (fits and same_core) or max(len(own), n_leading + ndim_supp) > len(shape):
        raise ValueError(
            f"A component of shape {own} does not broadcast to the data's shape {shape}. "
            "Nodes are on the first axis, so for data of shape (n, d) a parameter that "
            "varies by node needs shape (n, 1). A single comp_dists has the state on its "
            "last batch axis; a list of components is plainer."
        )
    resized = change_dist_size(component, shape[: len(shape) - ndim_supp])
    check_custom(resized)
    return resized


def _known(labels: Any, law: LabelLaw, batch: Shape) -> np.ndarray | None:
    if labels is None:
        return None
    if sparse.issparse(labels):
        raise TypeError(
            "labels cannot be sparse, since an absent entry could mean state 0 or an unknown "
            "label. Pass a dict from node id to label, or an array with NaN where unknown."
        )
    nodes = law.couplings[0].nodes
    if isinstance(labels, Mapping) or (isinstance(labels, pd.Series) and len(labels) < len(nodes)):
        given, labels = pd.Series(labels), np.full(len(nodes), np.nan)
        labels[locate(node_index(given.index), nodes, "labels")] = as_floats(given, "labels")
    values = as_floats(labels, "labels")
    if values.shape not in ((len(nodes),), (*batch, len(nodes))):
        check_length(values.shape, len(nodes), "labels", len(batch))
        raise ValueError(f"labels must hold one label for each node, got shape {values.shape}.")
    check_labelled(labels, nodes, "labels", values.ndim - 1)
    states = data_checks.known_states(values, law.convention, "labels")
    return states if states.max() >= 0 else None


def as_value(model: Model, rv: Tensor, data: Any) -> tuple[Tensor, str]:
    """Checked data as a tensor, which bypasses PyMC's imputation, and the dtype to hold them."""
    op, (latent, *components) = rv.owner.op, rv.owner.inputs
    is_tensor, coupling = isinstance(data, Variable), op.law.couplings[0]
    values = evaluate(data) if is_tensor else data
    data_checks.check_values(values, components, coupling, latent.ndim - 1)
    may_hold_nan = values.dtype.kind == "f" and (is_tensor or np.isnan(values).any())
    dtype = "float64" if may_hold_nan and rv.dtype == "int64" else rv.dtype
    data = data if is_tensor else pt.constant(data.astype(dtype, copy=False))
    if not isinstance(op, SymmetricNormalRV) or op.known is not None:
        inputs, (field, *given) = given_data(model, [latent.owner.inputs[-1], *components])
        potentials = node_log_densities(given, data, op.ndim_supp - 1) + op.law.potentials(field)
        if op.known is not None:
            potentials += data_checks.pins(op.known, op.law.n_states)
        try:
            data_checks.check_possible(model, inputs, potentials, coupling)
        except ValueError:
            data_checks.check_known_inputs(given)  # the likelier cause, if it is there
            raise
    return data, dtype


def add_summary(model: Model, name: str, labels: Tensor, dims: registration.Dims) -> None:
    for added in (f"{name}_summary", f"{name}_statistic"):
        registration.check_name(model, added)
    law, prefix = labels.owner.op.law, model.name_for(name)
    several = len(law.couplings) > 1
    statistics = [f"agreement {c}" if several else "agreement" for c in range(len(law.couplings))]
    statistics += [f"size {rank + 1}" for rank in range(law.n_states)]
    model.add_coord(f"{prefix}_statistic", statistics)
    batch = shape_of(labels)[:-1]
    leading = (dims or [f"{prefix}_dim_{axis}" for axis in range(len(batch))])[: len(batch)]
    for dim, length in zip(leading, batch, strict=True):
        if dim not in model.dim_lengths:
            model.add_coord(dim, length=length)
    registration.Ready(
        f"{name}_summary", SummaryRV.build(labels), dims=(*leading, f"{prefix}_statistic")
    )
