"""Coverage of mean-field intervals on graphs either side of `diagnose`'s limits.

python -m benchmarks.thresholds
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np

import pymc_hidden_ising as pmhi
from benchmarks.harness import print_header, print_row
from pymc_hidden_ising import graphs
from pymc_hidden_ising.graphs.diagnostics import LIMITS

BETAS, THETAS = (0.8, 1.1, 1.2, 1.6), (0.5, 1.0)


def blocks(n, ratio):
    across = 0.6 * (1 - ratio) / (1 + ratio)
    return graphs.stochastic_block([n // 2] * 2, [[0.6, across], [across, 0.6]], random_seed=0)


def uneven(n, spread):
    """Half the nodes have row sums 1 + spread, and half 1 - spread."""
    pull = np.array([1 + spread, 1 - spread])
    return graphs.stochastic_block([n // 2] * 2, 0.4 * np.outer(pull, pull), random_seed=0)


GRAPHS = {
    "Curie-Weiss, n = 1,000": lambda: graphs.curie_weiss(1000),
    "G(2000, 0.2)": lambda: graphs.erdos_renyi(2000, 0.2, random_seed=0),
    "G(1000, 0.05)": lambda: graphs.erdos_renyi(1000, 0.05, random_seed=0),
    "64-regular, n = 1,000": lambda: graphs.random_regular(1000, 64, random_seed=0),
    "Two blocks, well joined": lambda: blocks(1000, 0.79),
    "Row sums 1 ± 0.15": lambda: uneven(1000, 0.15),
    "G(1000, 0.02)": lambda: graphs.erdos_renyi(1000, 0.02, random_seed=0),
    "35-regular, n = 1,000": lambda: graphs.random_regular(1000, 35, random_seed=0),
    "Two blocks, nearly apart": lambda: blocks(1000, 0.98),
    "Row sums 1 ± 0.3": lambda: uneven(1000, 0.3),
}


def measure(name, replicates):
    coupling = GRAPHS[name]()
    found = coupling.diagnose()
    options = {"methods": ["mean_field"], "replicates": replicates, "progressbar": False}
    with mock.patch.object(pmhi.Coupling, "_mean_field_problems", ()):
        studies = [
            pmhi.efficiency_study(coupling, BETAS, t, random_seed=0, **options) for t in THETAS
        ]
    worst = min(study["coverage"].min().item() for study in studies)
    quantities = (f"{getattr(found, quantity):.2f}" for quantity in LIMITS)
    return name, *quantities, "yes" if found.mean_field_valid else "no", f"{100 * worst:.1f}%"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=2000)
    replicates = parser.parse_args().replicates
    print_header("Graph", *(f"`{name}`" for name in LIMITS), "Accepted", "Lowest coverage")
    with ProcessPoolExecutor() as pool:
        for row in pool.map(measure, GRAPHS, [replicates] * len(GRAPHS)):
            print_row(*row)
