"""Coupling matrices: the `Coupling` class and builders for standard graphs."""

from pymc_hidden_ising.graphs.builders import chain, curie_weiss, lattice, pairs, product
from pymc_hidden_ising.graphs.coupling import Coupling
from pymc_hidden_ising.graphs.points import hexagonal, nearest_neighbors, within_distance
from pymc_hidden_ising.graphs.random_families import erdos_renyi, random_regular, stochastic_block

__all__ = [
    "Coupling",
    "chain",
    "curie_weiss",
    "erdos_renyi",
    "hexagonal",
    "lattice",
    "nearest_neighbors",
    "pairs",
    "product",
    "random_regular",
    "stochastic_block",
    "within_distance",
]
