"""The min-fill heuristic for elimination orders."""

import heapq

import numpy as np

from pymc_hidden_ising._base.jit import inline, kernel


@inline
def _remaining_neighbours(
    node: int, head: np.ndarray, links: list, eliminated: np.ndarray, out: np.ndarray
) -> int:
    """Copy a node's linked list of neighbours to `out`, unlinking the eliminated ones."""
    count, previous, link = 0, -1, head[node]
    while link >= 0:
        neighbour, following = links[link]
        if not eliminated[neighbour]:
            out[count] = neighbour
            count += 1
            previous = link
        elif previous < 0:
            head[node] = following
        else:
            links[previous] = (links[previous][0], following)
        link = following
    return count


@inline
def _join(a: int, b: int, head: np.ndarray, links: list, degree: np.ndarray, edges: set) -> None:
    key = _edge_key(a, b)
    if key not in edges:
        edges.add(key)
        for source, target in ((a, b), (b, a)):
            links.append((target, head[source]))
            head[source] = len(links) - 1
            degree[source] += 1


@inline
def _edge_key(a: int, b: int) -> int:
    """A key that is unique to the pair, scrambled so that a lattice's keys do not collide."""
    # Unsigned, since the compiler may assume that a signed product never overflows.
    key = np.int64(np.uint64((min(a, b) << 32) + max(a, b)) * np.uint64(0x2545F4914F6CDD1D))
    return int(key ^ ((key >> 32) & 0xFFFFFFFF))


@kernel
def min_fill_order(indptr: np.ndarray, indices: np.ndarray, max_width: int) -> np.ndarray:
    """Repeatedly eliminate the node whose neighbours lack the fewest edges among themselves.

    Only the neighbours of an eliminated node are rescored. Returns fewer than n nodes if every
    remaining one has more than `max_width` neighbours.
    """
    n = len(indptr) - 1
    head, degree = np.full(n, -1), np.zeros(n, np.int64)
    links, edges, queue = [(n, n)][:0], {-n}, [n][:0]  # the items only tell Numba the types
    edges.clear()
    for a in range(n):
        for entry in range(indptr[a], indptr[a + 1]):
            _join(a, np.int64(indices[entry]), head, links, degree, edges)

    eliminated, score = np.zeros(n, np.bool_), np.full(n, -1)
    order, n_done = np.empty(n, np.int32), 0
    changed, n_changed = np.arange(n), n
    around = np.empty(max_width, np.int64)
    while True:
        for node in changed[:n_changed]:
            score[node] = -1
            if degree[node] <= max_width:
                count = _remaining_neighbours(node, head, links, eliminated, around)
                fill = 0
                for i in range(count):
                    for j in range(i):
                        fill += _edge_key(around[i], around[j]) not in edges
                score[node] = (fill << 40) + (count << 32) + node
                heapq.heappush(queue, score[node])
        best = -1
        while queue and best < 0:
            entry = heapq.heappop(queue)
            if score[entry & 0xFFFFFFFF] == entry:
                best = entry & 0xFFFFFFFF
        if best < 0:
            return order[:n_done]
        order[n_done], score[best], eliminated[best] = best, -1, True
        n_done += 1
        n_changed = _remaining_neighbours(best, head, links, eliminated, changed)
        for i in range(n_changed):
            degree[changed[i]] -= 1
            for j in range(i):
                _join(changed[i], changed[j], head, links, degree, edges)
