"""Random graphs for twins: narrow ones to widen, and wide ones with a narrow part in doubt."""

from typing import NamedTuple

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

import pymc_hidden_ising as pmhi
from pymc_hidden_ising import graphs

#: Few node counts, so that compiled code is shared between seeds.
SMALL_SIDE, LARGE_SIDE = 16, 24
SMALL, LARGE = SMALL_SIDE**2, LARGE_SIDE**2
FAINT_WEIGHT = 1e-9
#: The widest part that a twin sums out, by the number of states.
MAX_WIDTH = {2: 7, 3: 4, 4: 3}
NARROW_KINDS = {
    "strip": 5, "two-axis strip": 2, "diagonal strip": 1, "panel": 1, "chain": 2, "points": 3,
    "hubs": 3, "communities": 2, "complete": 1,
}  # fmt: skip
WIDE_KINDS = {
    "lattice": 3, "two-axis lattice": 1, "torus": 4, "points": 2, "hubs": 2, "communities": 1,
}  # fmt: skip
#: Ising's critical beta on the square lattice, over that on a tree of the same degree.
LOOP_FACTOR = 1.27
#: Stands in for the critical beta where there is none, as on a chain.
CHAIN_BETA = 0.7


class Graph(NamedTuple):
    name: str
    couplings: list
    pinned: np.ndarray | None = None
    torus_side: int | None = None


def choose(rng, odds):
    """One key of a dict, in proportion to its value."""
    chances = np.array(list(odds.values()), float)
    return list(odds)[rng.choice(len(odds), p=chances / chances.sum())]


def adjacency(couplings):
    return sparse.csr_array(sum(abs(coupling.to_scipy()) for coupling in couplings))


def distances(couplings, sources):
    """In edges, of shape (sources, n). Nodes out of reach are at distance n."""
    found = csgraph.shortest_path(adjacency(couplings), unweighted=True, indices=sources)
    return np.minimum(found, found.shape[-1]).astype(int)


def critical_beta(couplings, n_states, is_ising):
    """Roughly, from the branching number and the mean weight."""
    weights = adjacency(couplings)
    degrees = np.diff(weights.indptr)
    branching = degrees @ (degrees - 1.0) / degrees.sum()
    ising = LOOP_FACTOR * np.arctanh(1 / branching) if branching > 2 else CHAIN_BETA
    potts_scale = 2 * np.log1p(np.sqrt(n_states)) / np.log1p(np.sqrt(2))
    return float(ising / weights.data.mean() * (1 if is_ising else potts_scale))


def widened(coupling, rng):
    """The same distribution, to a part in a million, on a graph that is too wide to sum out."""
    n = len(coupling)
    a, b = rng.integers(n, size=(2, 2 * n))
    faint = sparse.coo_array((FAINT_WEIGHT * (a != b), (a, b)), shape=(n, n))
    return pmhi.Coupling(coupling.to_scipy() + faint + faint.T)


def _width(couplings):
    width = pmhi.Coupling(adjacency(couplings)).diagnose().width
    return np.inf if width is None else width


def _hubs(rng, n, links):
    network = nx.barabasi_albert_graph(n, links, seed=int(rng.integers(2**31)))
    return pmhi.Coupling.from_networkx(network, nodelist=range(n))


def _narrow_couplings(rng, kind, n, width):
    rows = int(rng.choice([rows for rows in range(2, width + 1) if n % rows == 0]))
    match kind:
        case "strip":
            return [graphs.lattice((rows, n // rows))]
        case "two-axis strip":
            return list(graphs.lattice((rows, n // rows), by_axis=True))
        case "diagonal strip":
            return [graphs.lattice((rows, n // rows), diagonal=True)]
        case "panel":
            return list(graphs.product(graphs.chain(n // rows), _hubs(rng, rows, 1)))
        case "chain":
            return [graphs.chain(n)]
        case "points":
            places = rng.random((n, 2)) * [n / width, width / 2]
            return [graphs.nearest_neighbors(places, min(width - 1, 4))]
        case "hubs":
            return [_hubs(rng, n, 1)]
        case "communities":  # cliques, joined in a tree
            cliques = np.arange(n) // (width + 1)
            weights = (cliques[:, None] == cliques) & ~np.eye(n, dtype=bool)
            for first in range(width + 1, n, width + 1):
                other = rng.integers(first)
                weights[first, other] = weights[other, first] = True
            return [pmhi.Coupling(weights.astype(float))]
        case "complete":
            return [graphs.curie_weiss(SMALL)]


def _wide_couplings(rng, kind):
    match kind:
        case "lattice":
            return [graphs.lattice((LARGE_SIDE, LARGE_SIDE), diagonal=bool(rng.random() < 0.3))]
        case "two-axis lattice":
            return list(graphs.lattice((LARGE_SIDE, LARGE_SIDE), by_axis=True))
        case "torus":
            return [graphs.lattice((SMALL_SIDE, SMALL_SIDE), periodic=True)]
        case "points":
            return [graphs.nearest_neighbors(rng.random((LARGE, 2)), 10)]
        case "hubs":
            return [_hubs(rng, SMALL, 3)]
        case "communities":
            chances = np.where(np.eye(4), 0.08, 0.005)
            network = nx.stochastic_block_model(
                [SMALL // 4] * 4, chances, seed=int(rng.integers(2**31))
            )
            return [pmhi.Coupling(nx.to_scipy_sparse_array(network, range(SMALL), dtype=float))]


def _reweighted(rng, graph):
    style = choose(rng, {"unit": 7, "weighted": 2, "signed": 1.2})
    if style == "unit" or graph.name in ("complete", "torus"):
        return graph
    couplings = []
    for coupling in graph.couplings:
        upper = sparse.triu(coupling.to_scipy(), format="coo")
        upper.data = rng.lognormal(0, 0.5, upper.nnz)
        if style == "signed":
            upper.data *= rng.choice([-1, 1], upper.nnz, p=[0.25, 0.75])
        couplings.append(pmhi.Coupling(upper + upper.T))
    return graph._replace(name=f"{style} {graph.name}", couplings=couplings)


def narrow_graph(rng, n_states):
    kind = choose(rng, NARROW_KINDS | ({} if n_states == 2 else {"complete": 0}))
    n = LARGE if n_states == 2 and rng.random() < 0.25 else SMALL
    while True:
        couplings = _narrow_couplings(rng, kind, n, MAX_WIDTH[n_states])
        if kind == "complete" or _width(couplings) <= MAX_WIDTH[n_states] + 1:
            return _reweighted(rng, Graph(kind, couplings))


def _doubtful_part(rng, couplings, max_width):
    """A few regions, each grown from a node for as long as the whole stays narrow."""
    weights, n = adjacency(couplings), len(couplings[0])
    centres = [np.diff(weights.indptr).argmax(), *rng.integers(n, size=rng.integers(1, 4))]
    nearest_first = np.argsort(distances(couplings, centres).min(axis=0), kind="stable")
    doubtful, step = np.zeros(n, bool), 4
    for nodes in nearest_first[: n // 2].reshape(-1, step):
        trial = doubtful.copy()
        trial[nodes] = True
        inner = weights[trial][:, trial]
        if not inner.nnz or _width([pmhi.Coupling(inner)]) <= max_width:
            doubtful = trial
    return doubtful


def wide_graph(rng, n_states):
    kind = choose(rng, WIDE_KINDS)
    couplings = _wide_couplings(rng, kind)
    pinned = ~_doubtful_part(rng, couplings, MAX_WIDTH[n_states])
    side = SMALL_SIDE if kind == "torus" and n_states == 2 else None
    return _reweighted(rng, Graph(kind, couplings, pinned, side))
