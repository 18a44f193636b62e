"""Exact posteriors in PyMC for mixtures whose labels depend on each other through a graph."""

from importlib.metadata import version

from pymc_hidden_ising import graphs, theory
from pymc_hidden_ising._base.messages import MisfitWarning, ReliabilityWarning
from pymc_hidden_ising.distributions import (
    HiddenIsing,
    HiddenIsingNormal,
    HiddenPotts,
    Ising,
    Potts,
)
from pymc_hidden_ising.estimators.point import Estimate, estimate
from pymc_hidden_ising.estimators.score import score_test
from pymc_hidden_ising.estimators.simulation import simulate
from pymc_hidden_ising.estimators.unknown_beta import estimate_beta
from pymc_hidden_ising.fitting.laplace import fit_laplace
from pymc_hidden_ising.fitting.mean_field import fit_mean_field
from pymc_hidden_ising.fitting.starts import find_starts
from pymc_hidden_ising.graphs import Coupling
from pymc_hidden_ising.planning.partition import log_partition
from pymc_hidden_ising.planning.plan import Plan
from pymc_hidden_ising.posterior.alignment import align_components, align_signs
from pymc_hidden_ising.posterior.labellings import most_probable_labels, recover_labels
from pymc_hidden_ising.posterior.leave_one_out import compute_conditional_log_likelihood
from pymc_hidden_ising.posterior.predictive import sample_predictive
from pymc_hidden_ising.posterior.probabilities import (
    compare_chains,
    discoveries,
    label_probabilities,
)
from pymc_hidden_ising.reporting.comparison import add_estimates, compare_estimates
from pymc_hidden_ising.reporting.label_plots import plot_labels
from pymc_hidden_ising.reporting.plots import plot_comparison, plot_efficiency
from pymc_hidden_ising.reporting.study import efficiency_study
from pymc_hidden_ising.steps.label_step import LabelStep
from pymc_hidden_ising.structure.label_sets import plan

__version__ = version("pymc-hidden-ising")

__all__ = [
    "Coupling",
    "Estimate",
    "HiddenIsing",
    "HiddenIsingNormal",
    "HiddenPotts",
    "Ising",
    "LabelStep",
    "MisfitWarning",
    "Plan",
    "Potts",
    "ReliabilityWarning",
    "add_estimates",
    "align_components",
    "align_signs",
    "compare_chains",
    "compare_estimates",
    "compute_conditional_log_likelihood",
    "discoveries",
    "efficiency_study",
    "estimate",
    "estimate_beta",
    "find_starts",
    "fit_laplace",
    "fit_mean_field",
    "graphs",
    "label_probabilities",
    "log_partition",
    "most_probable_labels",
    "plan",
    "plot_comparison",
    "plot_efficiency",
    "plot_labels",
    "recover_labels",
    "sample_predictive",
    "score_test",
    "simulate",
    "theory",
]
