"""How each of a likelihood's two terms is handled, and why."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from pymc_hidden_ising._base.checks import check_choice
from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.planning.prepared import PreparedGraph
from pymc_hidden_ising.solvers.interface import Solver

SOLVERS = ("auto", "exact", "sample", "mean_field", "bethe")
MAX_EXCHANGED = 100  # parameters behind the betas and the fields


class Unknowns(NamedTuple):
    """What a model leaves open about the labels' prior."""

    beta: bool
    field: bool
    #: Whether one scalar variable lies behind beta and nothing else, and the field is the same at
    #: every node. Only then is a table both short and right.
    suits_table: bool
    #: The largest strengths that the model makes plausible. It is called only if that matters.
    strongest: Callable[[], np.ndarray]


@dataclass(frozen=True, repr=False)
class Plan:
    """The methods for one set of labels. Print it to read them with their reasons.

    Attributes
    ----------
    labels : {"exact", "sample", "mean_field", "bethe", "observed"}
        Whether the labels are summed out, sampled, summed out approximately, or all known.
    prior : {"constant", "solver", "table", "exchange"}
        What sampling does about the prior's log Z.
    labels_reason, prior_reason : str
    """

    labels: str
    labels_reason: str
    prior: Literal["constant", "solver", "table", "exchange"]
    prior_reason: str

    def __str__(self) -> str:
        return (
            f"labels: {self.labels}, because {self.labels_reason}\n"
            f"prior's log Z: {self.prior}, because {self.prior_reason}"
        )

    __repr__ = __str__


def _can_tabulate(graph: PreparedGraph, unknowns: Unknowns) -> bool:
    return unknowns.suits_table and not unknowns.field and not graph.sweeper.is_frustrated


def choose_for_labels(graph: PreparedGraph, solver: str, unknowns: Unknowns) -> tuple[str, str]:
    """Resolve `solver`, or raise if it cannot serve. Returns the method and the reason."""
    if check_choice(solver, "solver", SOLVERS) != "auto":
        if solver != "sample":
            graph.solver(solver)
        return solver, f"solver={solver!r} was passed"
    exact = graph.exact
    if exact is None:
        return "sample", "the graph is too wide to sum out"
    if exact.cost <= costs.summing_budget(graph):
        return "exact", f"{exact} is faster than sampling the labels"
    if exact.cost <= costs.STRONG_BETA_BUDGET and costs.could_trap(graph, unknowns.strongest()):
        return "exact", f"a strong beta could trap sampled labels, and {exact} cannot be trapped"
    if _prior_needs_solver(graph, unknowns):
        return "exact", f"the prior's log Z needs {exact} anyway"
    return "sample", f"that is faster than {exact}"


def _prior_needs_solver(graph: PreparedGraph, unknowns: Unknowns) -> bool:
    """Exchange is quicker than a costly solver, except where the prior may defy simulation."""
    if not (unknowns.beta or unknowns.field) or graph.exact is None:
        return False
    if graph.sweeper.is_frustrated:
        return True
    return graph.exact.cost <= costs.STRONG_BETA_BUDGET and not _can_tabulate(graph, unknowns)


def prior_solver(graph: PreparedGraph, method: str) -> Solver | None:
    """The solver that goes with a method for the labels, if there is one."""
    if method == "mean_field":
        return graph.surrogate
    return graph.exact if method == "sample" else graph.solver(method)


def make_plan(graph: PreparedGraph, method: str, reason: str, unknowns: Unknowns) -> Plan:
    """Complete a choice for the labels with one for the prior."""
    if not (unknowns.beta or unknowns.field):
        return Plan(method, reason, "constant", "beta and the field are fixed")
    solver = prior_solver(graph, method)
    is_cheap = method != "sample" or graph.exact_within(costs.summing_budget(graph))
    if is_cheap or _prior_needs_solver(graph, unknowns):
        return Plan(method, reason, "solver", f"{solver} computes it at each gradient")
    if _can_tabulate(graph, unknowns):
        return Plan(method, reason, "table", "it depends on one number, and clusters mix well")
    return Plan(
        method, reason, "exchange", "a table suits only one unknown beta under an even field"
    )
