"""Whether a graph is one piece of one material, so that all of it has the same phase."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pymc_hidden_ising.samplers.target import Target

_MOST_ODD, _ODD = (
    0.35,
    0.1,
)  # the share of nodes whose load is this far off
_LEAST_NECK = 0.1  # times the root of the nodes, in units of a node's weight; a square has 0.25
_ISLAND = 30  # nodes, too few to have a phase
_SMOOTHINGS = 300


def changes_phase_at_once(law: Target) -> bool:
    """Slides side by side, or loosely joined communities, may each be in a phase of their own."""
    sweeper, loads = law.sweeper, law.loads()
    if np.mean(abs(loads / np.median(loads) - 1) > _ODD) > _MOST_ODD:
        return False
    if not sweeper.matrix.nnz or law.pull:
        return not sweeper.matrix.nnz
    pattern, weights = sweeper.matrix, law.scale * law.entry_weights
    matrix = sparse.csr_array((weights, pattern.indices, pattern.indptr), pattern.shape)
    pieces = csgraph.connected_components(matrix)[1]
    if np.count_nonzero((sizes := np.bincount(pieces)) > _ISLAND) > 1:
        return False
    nodes = np.flatnonzero(pieces == sizes.argmax())
    matrix, loads = matrix[nodes][:, nodes], loads[nodes]
    # Averaging with the neighbours leaves a step at each neck, and distances find far ones.
    hops = csgraph.dijkstra(matrix, indices=0, unweighted=True)
    values = csgraph.dijkstra(matrix, indices=hops.argmax(), unweighted=True)
    for _ in range(_SMOOTHINGS):
        values = values + matrix @ values / loads
        values = (values - values.mean()) / (values.std() + 1e-300)
    order = np.argsort(values, kind="stable")
    cuts = np.cumsum(loads[order] - 2 * sparse.tril(matrix[order][:, order]).sum(axis=1))
    neck = cuts[len(nodes) // 10 : -len(nodes) // 10].min()
    return bool(neck >= _LEAST_NECK * np.sqrt(len(nodes)) * np.median(loads))
