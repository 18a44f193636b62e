"""Random graphs, scaled to mean row sum 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pymc_hidden_ising._base.checks import Seed, as_finite, as_number, check_count
from pymc_hidden_ising.graphs.coupling import Coupling
from pymc_hidden_ising.graphs.matrices import unit_matrix

MAX_RANDOM_EDGES = 20_000_000  # networkx holds about 300 bytes for each edge


def erdos_renyi(n: int, p: float, *, random_seed: Seed = None) -> Coupling:
    """G(n, p), scaled to mean row sum 1."""
    return stochastic_block([check_count(n, "n")], [[as_number(p, "p")]], random_seed=random_seed)


def random_regular(n: int, degree: int, *, random_seed: Seed = None) -> Coupling:
    """A random graph in which every node has `degree` neighbours, scaled to row sum 1."""
    n = check_count(n, "n", minimum=2)
    degree = check_count(degree, "degree", maximum=n - 1)
    if n * degree % 2:
        raise ValueError(f"n · degree must be even, got {n} · {degree}.")
    nx = _networkx(n, n * degree / 2)
    # The pairing method stalls on nearly complete graphs, whose complements are easy.
    graph = nx.random_regular_graph(min(degree, n - 1 - degree), n, seed=_seed(random_seed))
    return _scaled(nx.complement(graph) if degree > n - 1 - degree else graph)


def stochastic_block(sizes: Sequence[int], p: Any, *, random_seed: Seed = None) -> Coupling:
    """Blocks of the given sizes, in order, scaled to mean row sum 1.

    `p[a][b]` is the probability of an edge between a node of block a and one of block b.
    """
    counts = np.array([check_count(size, "sizes") for size in sizes])
    chances = as_finite(p, "p")
    if chances.shape != (len(counts), len(counts)) or (chances != chances.T).any():
        raise ValueError(f"p must be a symmetric {len(counts)} × {len(counts)} matrix.")
    if chances.min() < 0 or chances.max() > 1:
        raise ValueError("p must hold probabilities, between 0 and 1.")
    nx = _networkx(int(counts.sum()), counts @ chances @ counts / 2)
    rng, starts, graph = np.random.default_rng(random_seed), np.cumsum(counts) - counts, nx.Graph()
    graph.add_nodes_from(range(counts.sum()))
    # Block by block: networkx's own block model visits every pair within a block, edge or not.
    for a, b in zip(*np.triu_indices(len(counts)), strict=True):
        size, other_size, chance = int(counts[a]), int(counts[b]), float(chances[a, b])
        if a == b:
            block, shift = nx.fast_gnp_random_graph(size, chance, _seed(rng)), int(starts[a])
        else:
            block = nx.bipartite.random_graph(size, other_size, chance, _seed(rng))
            shift = int(starts[b]) - size
        if len(counts) == 1:
            return _scaled(block)
        start = int(starts[a])
        graph.add_edges_from((min(edge) + start, max(edge) + shift) for edge in block.edges)
    return _scaled(graph)


def _networkx(n: int, expected_edges: float) -> Any:
    if max(n, expected_edges) > MAX_RANDOM_EDGES:
        raise ValueError(
            f"This graph would have {n:,} nodes and about {expected_edges:,.0f} edges, past the "
            f"limit of {MAX_RANDOM_EDGES:,} for random families. Make it smaller or sparser."
        )
    import networkx

    return networkx


def _seed(random_seed: Seed) -> int:
    return int(np.random.default_rng(random_seed).integers(2**63))


def _scaled(graph: Any) -> Coupling:
    edges = np.fromiter(graph.edges, dtype=(np.int32, 2))
    coupling = Coupling(unit_matrix(edges[:, 0], edges[:, 1], len(graph)))
    return coupling.normalized() if coupling.n_edges else coupling
