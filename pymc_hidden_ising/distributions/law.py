"""A label distribution's fixed parts, its parameters, and the graphs of its log Z."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.blockwise import Blockwise

from pymc_hidden_ising._base.checks import as_finite, check_beta
from pymc_hidden_ising.distributions.beta_prior import check_beta_prior
from pymc_hidden_ising.distributions.graph_tools import (
    Tensor,
    as_tensor,
    evaluate,
    kind_of,
    numpy_function,
    shape_of,
)
from pymc_hidden_ising.distributions.log_partition_op import log_z_graph
from pymc_hidden_ising.distributions.wide_ops import Refused, SimulatedLogZ
from pymc_hidden_ising.graphs.coupling import Coupling, check_couplings, is_list
from pymc_hidden_ising.planning.plan import (
    Plan,
    Unknowns,
    choose_for_labels,
    make_plan,
    prior_solver,
)
from pymc_hidden_ising.planning.prepared import PreparedGraph, prepare
from pymc_hidden_ising.solvers.bethe import BetheSolver
from pymc_hidden_ising.solvers.convention import Convention
from pymc_hidden_ising.solvers.interface import Solver

_PRIOR_DRAWS = 20


@dataclass(frozen=True, repr=False)
class LabelLaw:
    """Everything about a label distribution but beta and the field.

    Beta has the couplings on its last axis, even if there is only one. The field ends in (n,) for
    Ising and (n, K) for Potts, with 1 for n if it is the same at every node.
    """

    couplings: tuple[Coupling, ...]
    convention: Convention
    method: str  # any solver name but "auto"
    reason: str = dataclasses.field(compare=False)

    def __repr__(self) -> str:
        # PyTensor keys its caches on this text, so it must tell any two graphs apart.
        return f"LabelLaw({self.graph.digest}, {self.convention}, {self.method})"

    @property
    def graph(self) -> PreparedGraph:
        return prepare(self.couplings, self.n_states)

    @property
    def n_states(self) -> int:
        return self.convention.n_states

    @property
    def n_nodes(self) -> int:
        return len(self.couplings[0])

    @property
    def solver(self) -> Solver:
        """The solver that sums the labels out of the data."""
        return self.graph.solver("exact" if self.method == "sample" else self.method)

    def plan(self, beta: Tensor, field: Tensor, suits_table: bool) -> Plan:
        unknowns = _unknowns(self.convention, beta, field, suits_table)
        return make_plan(self.graph, self.method, self.reason, unknowns)

    def strengths(self, beta: Tensor) -> Tensor:
        return beta.astype("float64") * self.convention.strength_per_beta

    def potentials(self, field: Tensor) -> Tensor:
        """The field with the states before the nodes."""
        field = field.astype("float64")
        return pt.stack([-field, field], axis=-2) if self.convention.is_ising else field.mT

    def log_z(self, beta: Tensor, potentials: Tensor, solver: Solver | None = None) -> Tensor:
        if potentials.type.shape[-1] == 1:
            potentials = potentials + pt.zeros(self.n_nodes)
        return log_z_graph(self.graph, solver or self.solver, self.strengths(beta), potentials)

    def prior_log_z(self, beta: Tensor, field: Tensor) -> Tensor:
        """The canonical log Z of the labels alone."""
        graph, potentials = self.graph, self.potentials(field)
        is_single = beta.ndim == 1 and potentials.ndim == 2
        has_table = kind_of(field) != "random" and (
            kind_of(beta) != "random" or len(self.couplings) == 1
        )
        solver = prior_solver(graph, self.method)
        if self.method == "sample" and has_table:
            op = SimulatedLogZ(graph, self.convention.strength_per_beta)
            return (op if is_single else Blockwise(op))(self.strengths(beta), potentials)[0]
        if solver is None:
            return Refused(
                "The prior's log Z is unknown on a graph that is too wide to sum out, once the "
                "field or several betas are random. Plain pm.sample() does not need it, and is "
                "exact. nutpie, find_MAP, ADVI, SMC, steps chosen by hand and "
                "pm.compute_log_likelihood do, so use pm.sample() and "
                "pmhi.compute_conditional_log_likelihood. For pm.stats.compute_log_prior, leave "
                "the labels out of var_names."
            )(beta, field)
        if not (is_single and kind_of(beta) == kind_of(field) == "constant"):
            return self.log_z(beta, potentials, solver)
        strengths, given = evaluate(beta) * self.convention.strength_per_beta, evaluate(field)
        log_z = graph.kept(
            (solver, self.convention, strengths.tobytes(), hash(given.tobytes())),
            lambda: solver.solve(strengths, self.field_potentials(given)).log_z,
        )
        return pt.constant(log_z, dtype="float64")

    def field_potentials(self, field: np.ndarray) -> np.ndarray:
        return self.convention.potentials(field.astype(float), self.n_nodes)


def _strongest(convention: Convention, beta: Tensor) -> np.ndarray:
    """The largest strengths among a few draws from beta's prior."""
    try:
        draw = numpy_function([], [beta], random_seed=0)
        betas = np.array([draw()[0] for _ in range(_PRIOR_DRAWS)])
    except Exception:  # an improper or symbolic beta cannot be drawn, and may be anything
        return np.full(shape_of(beta)[-1], 1e100)
    return betas.reshape(-1, betas.shape[-1]).max(axis=0) * convention.strength_per_beta


def _unknowns(convention: Convention, beta: Tensor, field: Tensor, suits_table: bool) -> Unknowns:
    suits_table &= beta.type.shape[-1] == 1 and field.type.shape[-convention.field_ndim] == 1
    strongest = partial(_strongest, convention, beta)
    return Unknowns(kind_of(beta) == "random", kind_of(field) == "random", suits_table, strongest)


def _as_beta(beta: Any, n_listed: int | None) -> Tensor:
    beta = as_tensor(beta)
    if not isinstance(beta, Variable):
        beta = pt.constant(as_finite(beta, "beta").copy(), dtype="float64")
    if kind_of(beta) == "random":
        check_beta_prior(beta)
    else:
        check_beta(evaluate(beta).min())
    if n_listed is None:
        beta = beta[..., None]
    elif shape_of(beta)[-1:] != (n_listed,):
        raise ValueError(
            f"The last axis of beta must have one entry for each of the {n_listed} couplings, got "
            f"shape {shape_of(beta)}. To share one beta, pass [beta] * {n_listed}."
        )
    return pt.specify_shape(beta, shape_of(beta)) if None in beta.type.shape else beta


def _as_field(field: Any, convention: Convention, coupling: Coupling) -> Tensor:
    field, core_ndim = as_tensor(field), convention.field_ndim
    if isinstance(field, Variable):
        convention.check_field_shape(shape_of(field), len(coupling))
    else:
        values = convention.check_field(field, coupling)
        if values.ndim >= core_ndim:
            first = values.take([0], axis=-core_ndim)
            values = first if (values == first).all() else values
        field = pt.constant(values.copy(), dtype="float64")
    field = pt.specify_shape(field, shape_of(field)) if None in field.type.shape else field
    field = pt.atleast_Nd(field, n=core_ndim)
    if not convention.is_ising and field.type.shape[-1] == 1:
        field = field + pt.zeros(convention.n_states)
    return field


def _check_bethe(law: LabelLaw, beta: Tensor, unknowns: Unknowns) -> None:
    """Around loops, Bethe's log Z is wrong in a way that biases what is inferred through it."""
    solver = law.solver
    assert isinstance(solver, BetheSolver)
    if solver.is_exact:
        return
    if unknowns.beta or not solver.is_weak(evaluate(law.strengths(beta))):
        unknown = "beta" if unknowns.beta else "field under a beta this strong"
        raise ValueError(
            f"solver='bethe' cannot infer an unknown {unknown} on a graph with loops: it can be "
            "off by several posterior sds. Use solver='auto', which is exact, or fix its value."
        )


def read_law(
    coupling: Any, convention: Convention, beta: Any, field: Any, solver: str, is_hidden: bool
) -> tuple[LabelLaw, Tensor, Tensor]:
    """Check a distribution's arguments, and resolve its solver. Returns beta and the field too."""
    couplings = check_couplings(coupling)
    convention.check_size(len(couplings[0]))
    beta = _as_beta(beta, len(couplings) if is_list(coupling) else None)
    field = _as_field(field, convention, couplings[0])
    unknowns = _unknowns(convention, beta, field, beta.ndim == 1)
    if not is_hidden:  # labels that are a variable of the model are sampled under any method
        unknowns = unknowns._replace(strongest=lambda: np.zeros(len(couplings)))
    method, reason = choose_for_labels(prepare(couplings, convention.n_states), solver, unknowns)
    law = LabelLaw(couplings, convention, method, reason)
    if method == "bethe" and (unknowns.beta or unknowns.field):
        _check_bethe(law, beta, unknowns)
    return law, beta, field


def explain_batch(law: LabelLaw, beta: Tensor, shape: tuple[int, ...]) -> None:
    """Refuse data that lack the batch axes of a beta, which was probably not meant to have any."""
    batch = shape_of(beta)[:-1]
    if batch and law.n_nodes not in shape[len(batch) :]:
        raise ValueError(
            f"beta has the batch shape {batch}, which stands for independent sets of labels, but "
            f"the data's shape {shape} has no such axes before its {law.n_nodes:,} nodes. For "
            "strengths that differ between edges, pass a list of couplings with one beta for "
            "each; for fixed ones, use coupling.reweighted."
        )
