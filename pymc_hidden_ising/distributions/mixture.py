"""A hidden model's arguments: checking them, and adding the variable to a model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_hidden_ising._base.checks import as_finite, as_floats, check_positive
from pymc_hidden_ising.distributions import data_checks, registration
from pymc_hidden_ising.distributions.components import as_components, check_custom
from pymc_hidden_ising.distributions.emissions import node_log_densities
from pymc_hidden_ising.distributions.graph_tools import (
    Model,
    Tensor,
    as_tensor,
    evaluate,
    given_data,
    kind_of,
    shape_of,
)
from pymc_hidden_ising.distributions.hidden_rv import (
    HiddenIsingRV,
    HiddenPottsRV,
    HiddenRV,
    SummaryRV,
    SymmetricNormalRV,
)
from pymc_hidden_ising.distributions.labels_rv import labels_rv
from pymc_hidden_ising.distributions.law import LabelLaw, batch_shape, explain_batch, read_law
from pymc_hidden_ising.distributions.pytensor_internals import keep_missing_as_nan
from pymc_hidden_ising.graphs.coupling import check_couplings, is_list
from pymc_hidden_ising.graphs.nodes import (
    as_index,
    check_labelled,
    check_length,
    locate,
    node_index,
)
from pymc_hidden_ising.solvers.convention import ISING, Convention

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Mixture:
    """A hidden model's checked arguments."""

    law: LabelLaw
    beta: Tensor
    field: Tensor
    components: list[Tensor]
    is_automatic: bool  # whether the solver was left to "auto"
    rv_type: type[HiddenRV]
    own_shape: Shape | None = None  # of one node's data, where the arguments settle it

    @classmethod
    def of(
        cls, coupling: Any, beta: Any, comp_dists: Any, field: Any, solver: str, is_ising: bool
    ) -> "Mixture":
        components = as_components(comp_dists, len(check_couplings(coupling)[0]), is_ising)
        keep_missing_as_nan(components)
        convention = ISING if is_ising else Convention.potts(len(components))
        parts = read_law(coupling, convention, beta, field, solver, is_hidden=True)
        return cls(
            *parts, components, solver == "auto", HiddenIsingRV if is_ising else HiddenPottsRV
        )

    @classmethod
    def symmetric_normal(
        cls, coupling: Any, beta: Any, theta: Any, sigma: Any, field: Any, solver: str
    ) -> "Mixture":
        nodes = check_couplings(coupling)[0].nodes
        if np.shape(getattr(sigma, "index", ()))[:1] == (len(nodes),):
            check_labelled(sigma, nodes, "sigma")
        theta, sigma = _as_parameter(theta, "theta"), _as_parameter(sigma, "sigma")
        if kind_of(sigma) == "constant":
            check_positive(evaluate(sigma).min(), "sigma")
        theta_shape = shape_of(theta)
        if theta.ndim > 1:  # batch axes come before the nodes
            theta = theta[..., None, :]
            beta = pt.as_tensor(as_tensor(beta)) + pt.zeros(
                theta_shape[:-1] + (1,) * is_list(coupling)
            )
        components = [pm.Normal.dist(-theta, sigma), pm.Normal.dist(theta, sigma)]
        mixture = cls.of(coupling, beta, components, field, solver, is_ising=True)
        return replace(mixture, rv_type=SymmetricNormalRV, own_shape=theta_shape[-1:])

    def layout(self, shape: Shape | None, size: Any) -> tuple[Shape, Shape]:
        """The batch shape, and the data's full shape: batch axes, nodes, each node's own axes."""
        n, ndim_supp = self.law.n_nodes, self.components[0].owner.op.ndim_supp
        batch = registration.as_shape(size) or batch_shape(
            self.law.convention, self.beta, self.field
        )
        shapes = [shape_of(component) for component in self.components]
        if shape is None:
            common = np.broadcast_shapes(*shapes)
            if self.own_shape is not None:
                shape = (*batch, n, *self.own_shape)
            elif common[len(batch) : len(common) - ndim_supp][:1] in [(n,), (1,)] and batch:
                shape = (*batch, n, *common[len(batch) + 1 :])
            else:
                per_node = common[: len(common) - ndim_supp][:1] == (n,)
                shape = (*batch, n, *common[per_node:])
        explain_batch(self.law, self.beta, shape)
        check_length(shape, n, "The data", len(batch))
        if self.own_shape is not None and math.prod(self.own_shape) != math.prod(
            shape[len(batch) + 1 :]
        ):
            raise ValueError(
                f"The data have shape {shape}, which does not match theta's {self.own_shape}. "
                "Give theta one coordinate for each column of the data."
            )
        for own in shapes:
            fits = all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))
            same_core = own[len(own) - ndim_supp :] == shape[len(shape) - ndim_supp :]
            if not (fits and same_core) or max(len(own), len(batch) + 1 + ndim_supp) > len(shape):
                raise ValueError(
                    f"A component of shape {own} does not broadcast to the data's shape {shape}. "
                    "Nodes are on the first axis, so for data of shape (n, d) a parameter that "
                    "varies by node needs shape (n, 1). A single comp_dists has the state on its "
                    "last batch axis; a list of components is plainer."
                )
        return shape[: len(batch)], shape

    def resized_components(self, shape: Shape) -> list[Tensor]:
        size = shape[: len(shape) - self.components[0].owner.op.ndim_supp]
        components = [change_dist_size(component, size) for component in self.components]
        for component in components:
            check_custom(component)
        return components

    @property
    def dtype(self) -> str:
        """A component's own integers may be too small for the data."""
        common = np.result_type(*(component.dtype for component in self.components))
        return (
            np.result_type(common, pytensor.config.floatX).name if common.kind == "f" else "int64"
        )

    def known(self, labels: Any, batch: Shape) -> np.ndarray | None:
        if labels is None:
            return None
        if sparse.issparse(labels):
            raise TypeError(
                "labels cannot be sparse, since an absent entry could mean state 0 or an unknown "
                "label. Pass a dict from node id to label, or an array with NaN where unknown."
            )
        nodes = self.law.couplings[0].nodes
        if isinstance(labels, Mapping) or (
            isinstance(labels, pd.Series) and len(labels) < len(nodes)
        ):
            given, labels = pd.Series(labels), np.full(len(nodes), np.nan)
            labels[locate(node_index(given.index), nodes, "labels")] = as_floats(given, "labels")
        values = as_floats(labels, "labels")
        if values.shape not in ((len(nodes),), (*batch, len(nodes))):
            check_length(values.shape, len(nodes), "labels", len(batch))
            raise ValueError(f"labels must hold one label for each node, got shape {values.shape}.")
        check_labelled(labels, nodes, "labels", values.ndim - 1)
        states = data_checks.known_states(values, self.law.convention, "labels")
        return states if states.max() >= 0 else None

    def dist(self, labels: Any, shape: Any = None, size: Any = None, **others: Any) -> Tensor:
        registration.check_keywords(others)
        batch, shape = self.layout(registration.as_shape(shape), size)
        latent = labels_rv(self.law, self.beta, self.field, batch or None, "int8")
        components = self.resized_components(shape)
        return self.rv_type.build(latent, components, self.dtype, known=self.known(labels, batch))

    def add_to_model(
        self,
        name: str,
        labels: Any,
        *,
        observed: Any = None,
        dims: Any = None,
        shape: Any = None,
        size: Any = None,
        initval: Any = None,
        **others: Any,
    ) -> Tensor:
        """Every check comes before the first change to the model."""
        registration.check_keywords(others)
        model, law, coupling = pm.modelcontext(None), self.law, self.law.couplings[0]
        data, is_sampled = registration.read_observed(observed), law.method == "sample"
        batch, shape = self.layout(registration.requested_shape(model, data, shape, dims), size)
        latent = labels_rv(law, self.beta, self.field, batch or None, "int8")
        axis, components, dtype = len(batch), self.resized_components(shape), self.dtype
        check_labelled(observed, coupling.nodes, "observed", axis)
        known = self.known(labels, batch)
        dims = registration.checked_dims(model, name, dims, observed, law, components[0], axis)
        for added in (f"{name}_summary", f"{name}_statistic") if is_sampled else ():
            registration.check_name(model, added)

        if data is not None:
            data, dtype = _as_value(data, components, law, axis, dtype)
            if self.rv_type is not SymmetricNormalRV or known is not None:
                inputs, (field, *given) = given_data(model, [self.field, *components])
                potentials = node_log_densities(given, data, len(shape) - axis - 1)
                potentials += law.potentials(field)
                if known is not None:
                    potentials += data_checks.pins(known, law.n_states)
                data_checks.check_possible(model, inputs, potentials, coupling)

        registration.check_plan(model, name, latent, speak=self.is_automatic)
        if is_sampled:
            _add_summary(model, name, latent, dims)
        index: Any = getattr(observed, "index", None)
        index_name = as_index(index[:0]).name if hasattr(index, "names") and not batch else None
        rv = self.rv_type.build(
            latent, components, dtype, known=known, is_sampled=is_sampled, index_name=index_name
        )
        return registration.register(
            model, name, rv, dims, law, axis, observed=data, initval=initval
        )


def _add_summary(model: Model, name: str, labels: Tensor, dims: registration.Dims) -> None:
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


def _as_value(
    data: Any, components: list[Tensor], law: LabelLaw, axis: int, dtype: str
) -> tuple[Tensor, str]:
    """Checked data as a tensor, which bypasses PyMC's imputation, and the variable's dtype."""
    is_tensor = isinstance(data, Variable)
    values = evaluate(data) if is_tensor else data
    data_checks.check_values(values, components, law.couplings[0], axis)
    may_hold_nan = values.dtype.kind == "f" and (is_tensor or np.isnan(values).any())
    if may_hold_nan and np.dtype(dtype).kind != "f":
        dtype = "float64"
    return data if is_tensor else pt.constant(data.astype(dtype, copy=False)), dtype


def _as_parameter(value: Any, name: str) -> Tensor:
    if isinstance(value := as_tensor(value), Variable):
        return value
    return pt.constant(as_finite(value, name).astype(pytensor.config.floatX))
