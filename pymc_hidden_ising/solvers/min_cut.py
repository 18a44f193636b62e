"""The minimum cut of a graph with real capacities (Boykov and Kolmogorov, 2004).

Two search trees grow from the source and from the sink. Where they touch, flow is pushed along the
path, and nodes that lose the edge to their parent look for another.
"""

import numpy as np

from pymc_hidden_ising._base.jit import inline, kernel

_TERMINAL, _NONE = -1, -2  # in place of the entry that leads to a node's parent


@inline
def _upward(reverse: np.ndarray, entry: int, side: int) -> int:
    """Of an entry from child to parent and its reverse, the one that runs from source to sink."""
    return reverse[entry] if side > 0 else entry


@inline
def _push(graph: tuple, state: tuple, bridge: int, orphans: list) -> None:
    """Saturate the path through an entry from the source's tree to the sink's."""
    (_, indices, reverse, residual), (excess, _, parent, _, _) = graph, state
    ends, flow = ((indices[reverse[bridge]], 1), (indices[bridge], -1)), residual[bridge]
    for node, side in ends:
        while parent[node] != _TERMINAL:
            flow = min(flow, residual[_upward(reverse, parent[node], side)])
            node = indices[parent[node]]
        flow = min(flow, side * excess[node])
    residual[bridge] -= flow
    residual[reverse[bridge]] += flow
    for node, side in ends:
        while parent[node] != _TERMINAL:
            entry, above = _upward(reverse, parent[node], side), indices[parent[node]]
            residual[entry] -= flow
            residual[reverse[entry]] += flow
            if residual[entry] <= 0:
                parent[node] = _NONE
                orphans.append(np.int64(node))
            node = above
        excess[node] -= side * flow
        if excess[node] == 0:
            parent[node] = _NONE
            orphans.append(np.int64(node))


@inline
def _distance(indices: np.ndarray, state: tuple, start: int, time: int) -> int:
    """Steps to the terminal, or 0 if the way is cut. Stamps the way, to shorten later walks."""
    _, _, parent, stamp, depth = state
    node, steps = start, 0
    while stamp[node] != time and parent[node] >= 0:
        node, steps = indices[parent[node]], steps + 1
    if stamp[node] != time:
        if parent[node] == _NONE:
            return 0
        stamp[node], depth[node] = time, 1
    node, steps = start, steps + depth[node]
    while stamp[node] != time:
        stamp[node], depth[node] = time, steps
        node, steps = indices[parent[node]], steps - 1
    return depth[start]


@inline
def _adopt(graph: tuple, state: tuple, node: int, time: int, orphans: list, active: list) -> None:
    (indptr, indices, reverse, residual), (_, sides, parent, stamp, depth) = graph, state
    side, nearest = sides[node], 0
    chosen = _NONE
    for entry in range(indptr[node], indptr[node + 1]):
        if sides[indices[entry]] == side and residual[_upward(reverse, entry, side)] > 0:
            steps = _distance(indices, state, np.int64(indices[entry]), time)
            if steps and (not nearest or steps < nearest):
                nearest, chosen = steps, entry
    if nearest:
        parent[node], stamp[node], depth[node] = chosen, time, nearest + 1
        return
    sides[node] = 0
    for entry in range(indptr[node], indptr[node + 1]):
        other = np.int64(indices[entry])
        if sides[other] == side:
            if residual[_upward(reverse, entry, side)] > 0:
                active.append(other)
            if parent[other] == reverse[entry]:
                parent[other] = _NONE
                orphans.append(other)


@kernel
def best_subset(
    indptr: np.ndarray,
    indices: np.ndarray,
    reverse: np.ndarray,
    capacities: np.ndarray,
    gains: np.ndarray,
) -> np.ndarray:
    """The nodes whose total gain, less the capacity of the edges that leave them, is largest."""
    n = len(gains)
    sides, parent, active = np.zeros(n, np.int8), np.full(n, _NONE), [n][:0]
    for node in range(n):
        if gains[node] != 0:
            sides[node], parent[node] = 1 if gains[node] > 0 else -1, _TERMINAL
            active.append(node)
    graph = indptr, indices, reverse, capacities.copy()
    state = gains.copy(), sides, parent, np.zeros(n, np.int64), np.ones(n, np.int64)
    residual, orphans, time = graph[3], [n][:0], 0
    while active:
        front, active = active, [n][:0]
        for node in front:
            entry = np.int64(indptr[node])
            while sides[node] and entry < indptr[node + 1]:
                other, side = np.int64(indices[entry]), sides[node]
                onward = _upward(reverse, reverse[entry], side)
                if residual[onward] <= 0 or sides[other] == side:
                    entry += 1
                elif not sides[other]:
                    sides[other], parent[other] = side, reverse[entry]
                    active.append(other)  # type: ignore[arg-type]
                else:
                    time += 1
                    _push(graph, state, onward, orphans)
                    while orphans:
                        _adopt(graph, state, orphans.pop(), time, orphans, active)
    return sides > 0
