"""The paper's conditions on a graph (Assumptions 2.1 and 2.2), judged at finite n."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from pymc_hidden_ising.graphs.weights import Weights, joint_tree, joint_width

#: Each quantity's limit, and what exceeding it means. See benchmarks/thresholds.py.
LIMITS = {
    "sparsity": (2.5, "it is too sparse"),
    "critical_shift": (0.5, "its degrees are too low for its size"),
    "irregularity": (0.8, "its row sums vary too much"),
    "eigenvalue_ratio": (0.8, "it is poorly connected"),
}
SCALE_TOLERANCE = 0.05  # normalising by n or by n - 1 both count as the paper's scale


@dataclass(frozen=True)
class Diagnosis:
    """What `Coupling.diagnose` found. The paper's quantities refer to A at mean row sum 1.

    Attributes
    ----------
    n_components : int
        The number of connected components.
    islands : Index
        The nodes without edges.
    width : int
        The width of the best elimination order found. Exact work grows as K**width.
    scale : float
        The effective beta for each unit of the given one: 1 on the paper's scale.
    alpha : float
        max_i Σ_j A_ij², from (10).
    sparsity : float
        alpha · sqrt(n log n), which Assumption 2.1 sends to 0.
    irregularity : float
        Σ_i (R_i - 1)² / sqrt(n) over the row sums R_i, which Assumption 2.2 sends to 0.
    critical_shift : float
        sqrt(n) · (mean_i Σ_j A_ij² - var R): how far finite degrees raise the critical beta, on
        the scale of a standard error. It decides between graphs of equal sparsity.
    eigenvalue_ratio : float
        λ2 / λ1, which Assumption 2.2 keeps below 1. NaN on a large graph that already fails.
    problems : tuple of str
        Why the mean-field methods refuse this graph; empty if they accept it.
    """

    n_nodes: int
    n_edges: int
    n_components: int
    islands: pd.Index
    width: int
    is_curie_weiss: bool
    scale: float
    alpha: float
    sparsity: float
    irregularity: float
    critical_shift: float
    eigenvalue_ratio: float
    problems: tuple[str, ...]

    @property
    def mean_field_valid(self) -> bool:
        """Whether M_n can be trusted on this graph."""
        return not self.problems

    @property
    def verdict(self) -> str:
        """Which estimators are valid and optimal, after the paper's Table 1."""
        if self.problems:
            return (
                f"'mean_field' and 'amle' are not valid: {'; '.join(self.problems)}. 'iid' is "
                "valid, and 'mle' is optimal if the width allows it."
            )
        above = "optimal" if self.is_curie_weiss else "better than 'iid'"
        rescale = (
            f"These weights make the effective beta {self.scale:.3g} times the given one, so a "
            "beta on the paper's scale needs coupling.normalized(). With that, "
        )
        return rescale * (abs(self.scale - 1) > SCALE_TOLERANCE) + (
            "'iid', 'mean_field' and 'amle' are all valid. Up to an effective beta of 1, 'iid' "
            f"is optimal; above it, 'mean_field' is {above}."
        )

    def __str__(self) -> str:
        return "\n".join(
            [
                f"{self.n_nodes:,} nodes, {self.n_edges:,} edges, {self.n_components:,} "
                f"component(s), {len(self.islands):,} island(s), elimination width {self.width:,}",
                *(f"{name} {getattr(self, name):.3g} (limit {LIMITS[name][0]})" for name in LIMITS),
                self.verdict,
            ]
        )

    __repr__ = __str__


def _eigenvalue_ratio(matrix: sparse.csr_array) -> float:
    n = matrix.shape[0]
    if n <= 200:
        second, first = np.linalg.eigvalsh(matrix.toarray())[-2:]
    else:
        start = np.random.default_rng(0).uniform(size=n)
        second, first = np.sort(sparse.linalg.eigsh(matrix, 2, which="LA", v0=start, tol=1e-3)[0])
    return float(second / first)


def _failures(quantities: dict[str, float]) -> tuple[str, ...]:
    return tuple(
        f"{meaning} ({name} {quantities[name]:.3g} > {limit})"
        for name, (limit, meaning) in LIMITS.items()
        if quantities[name] > limit
    )


def conditions(coupling: Weights) -> tuple[dict[str, float], tuple[str, ...]]:
    """The quantities of a Diagnosis, and the conditions that fail."""
    n, (attracting, repelling) = len(coupling), coupling.weight_totals
    found = dict.fromkeys(["alpha", *LIMITS], math.nan)
    if repelling or not attracting:
        return found, ("it has negative weights" if repelling else "it has no edges",)
    if coupling.complete_weight is not None:
        matrix, squares, row_sums = None, np.array([1 / (n - 1)]), np.ones(1)
    else:
        matrix = coupling.to_scipy() / coupling.mean_row_sum
        squares, row_sums = matrix.power(2).sum(axis=1), matrix.sum(axis=1)
    found["alpha"] = float(squares.max())
    found["sparsity"] = found["alpha"] * math.sqrt(n * math.log(n))
    found["irregularity"] = math.sqrt(n) * float(row_sums.var())
    found["critical_shift"] = math.sqrt(n) * float(squares.mean()) - found["irregularity"]
    if matrix is None:  # the paper's own model, at any n
        return found | {"eigenvalue_ratio": -1 / (n - 1)}, ()
    if csgraph.connected_components(matrix, directed=False)[0] > 1 and not _failures(found):
        found["eigenvalue_ratio"] = 1.0  # Lanczos can miss a repeated eigenvalue
    elif n <= 5000 or not _failures(found):  # a large sparse graph's spectrum is slow to resolve
        found["eigenvalue_ratio"] = _eigenvalue_ratio(matrix)
    return found, _failures(found)


def require_mean_field(problems: tuple[str, ...], alternative: str) -> None:
    if problems:
        raise ValueError(
            f"The mean-field approximation is not valid on this graph: {'; '.join(problems)}. "
            f"Use {alternative} instead; coupling.diagnose() has the details."
        )


def diagnose(coupling: Weights) -> Diagnosis:
    if coupling.complete_weight is not None:
        n_components, islands = 1, coupling.nodes[:0]
    else:
        matrix = coupling.to_scipy()
        n_components = int(csgraph.connected_components(matrix, directed=False)[0])
        islands = coupling.nodes[np.diff(matrix.indptr) == 0]
    quantities, problems = conditions(coupling)
    return Diagnosis(
        n_nodes=len(coupling),
        n_edges=coupling.n_edges,
        n_components=n_components,
        islands=islands,
        width=joint_width([coupling], joint_tree([coupling], 2)),
        is_curie_weiss=(coupling.complete_weight or 0) > 0,
        scale=coupling.effective_beta(1.0),
        problems=problems,
        **quantities,
    )
