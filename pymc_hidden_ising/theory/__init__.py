"""The paper's limits: m(beta), M_n, the information and the limiting covariances.

Here beta is on the Curie-Weiss scale, with its critical point at 1. For another dense graph,
pass `coupling.effective_beta(beta)`.
"""

from pymc_hidden_ising.theory.limits import information, limiting_covariance, pairs_covariance
from pymc_hidden_ising.theory.mean_field import magnetization, mean_field_objective

__all__ = [
    "information",
    "limiting_covariance",
    "magnetization",
    "mean_field_objective",
    "pairs_covariance",
]
