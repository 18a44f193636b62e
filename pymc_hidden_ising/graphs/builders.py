"""Regular graphs. Curie-Weiss has mean row sum 1; the others have unit weights."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_hidden_ising._base.checks import as_finite, check_count
from pymc_hidden_ising.graphs.coupling import Coupling, check_coupling
from pymc_hidden_ising.graphs.matrices import MAX_NODES, check_size, unit_matrix
from pymc_hidden_ising.graphs.nodes import as_index, node_index


def curie_weiss(n: int) -> Coupling:
    """The complete graph with weights 1/n. No matrix is stored."""
    n = check_count(n, "n", maximum=MAX_NODES)
    return Coupling._trusted(1 / n, pd.RangeIndex(n))


def chain(n: int | Iterable[Any]) -> Coupling:
    """A path of n nodes, or through the given ids, such as years: a Markov chain of labels."""
    if not isinstance(n, Iterable):
        return lattice((check_count(n, "n"),))
    nodes = node_index(n)
    return Coupling._trusted(lattice((len(nodes),))._weights, nodes)


def pairs(n: int) -> Coupling:
    """n nodes in disjoint pairs (0, 1), (2, 3), ...: the paper's Example 2.2."""
    n = check_count(n, "n", minimum=2, maximum=MAX_NODES)
    if n % 2:
        raise ValueError(f"n counts nodes and must be even to form pairs, got {n}.")
    first = np.arange(0, n, 2)
    return Coupling._trusted(unit_matrix(first, first + 1, n), pd.RangeIndex(n))


def lattice(
    shape: int | Sequence[int],
    *,
    mask: Any = None,
    diagonal: bool = False,
    periodic: bool = False,
    by_axis: bool = False,
) -> Any:
    """A grid in any number of dimensions, with its nodes in `ravel()` order.

    Parameters
    ----------
    shape : int or sequence of int
        The extent of each axis, such as `image.shape`.
    mask : boolean array of that shape, optional
        True at the cells to keep, so that the data are `image[mask]`. Each node's id is its
        position in the flattened full grid.
    diagonal : bool
        Also join cells that touch at a corner: eight neighbours in two dimensions.
    periodic : bool
        Wrap each axis around.
    by_axis : bool
        Return a tuple with one coupling for each axis, so that each can have its own beta.
    """
    if np.ndim(shape) > 1:
        raise TypeError("shape must list the extent of each axis. For an image, pass image.shape.")
    if by_axis and diagonal:
        raise ValueError("A diagonal edge lies along no one axis. Drop diagonal or by_axis.")
    extents = tuple(check_count(extent, "shape") for extent in np.atleast_1d(shape).tolist())
    n, ndim = math.prod(extents), check_count(len(extents), "The number of axes")
    long_axes = sum(extent > 1 for extent in extents)
    check_size(n, n * ((3**long_axes - 1) // 2 if diagonal else long_axes))
    if mask is None:
        nodes, position = pd.RangeIndex(n), np.arange(n, dtype=np.int32).reshape(extents)
    else:
        kept = _checked_mask(mask, extents)
        nodes = pd.Index(np.flatnonzero(kept))
        position = np.where(kept, np.cumsum(kept, dtype=np.int32).reshape(extents) - 1, -1)
    if diagonal:
        steps = itertools.product(*((-1, 0, 1) if extent > 1 else (0,) for extent in extents))
        offsets = [step for step in steps if step > (0,) * ndim] or [(1,) * ndim]
    else:
        offsets = [tuple(step) for step in np.eye(ndim, dtype=int).tolist()]
    edges = [_edges_along(position, offset, periodic) for offset in offsets]

    def coupling_of(parts: list[tuple[np.ndarray, np.ndarray]]) -> Coupling:
        first, second = map(np.concatenate, zip(*parts, strict=True))
        return Coupling._trusted(unit_matrix(first, second, len(nodes)), nodes, extents)

    if by_axis:
        return tuple(coupling_of([part])._warn_if_empty() for part in edges)
    return coupling_of(edges)._warn_if_empty()


def _edges_along(
    position: np.ndarray, offset: tuple[int, ...], periodic: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of kept cells that are `offset` apart."""
    if periodic:
        here, there = position, np.roll(position, offset, tuple(range(position.ndim)))
    else:
        window = {-1: slice(None, -1), 0: slice(None), 1: slice(1, None)}
        here, there = (position[tuple(window[sign * s] for s in offset)] for sign in (-1, 1))
    joined = (here >= 0) & (there >= 0) & (here != there)
    return here[joined], there[joined]


def product(a: Coupling, b: Coupling) -> tuple[Coupling, Coupling]:
    """Two couplings on all pairs (a's id, b's id): along a's edges, and along b's.

    The pairs are in the order of `pd.MultiIndex.from_product([a.nodes, b.nodes])`. For a panel,
    `time, space = product(chain(years), areas)`.
    """
    a, b = check_coupling(a), check_coupling(b)
    check_size(len(a) * len(b), a.n_edges * len(b) + b.n_edges * len(a))
    nodes = as_index(pd.MultiIndex.from_product([a.nodes, b.nodes]))
    along_a = sparse.kron(a._matrix(), sparse.eye_array(len(b)), format="csr")
    along_b = sparse.kron(sparse.eye_array(len(a)), b._matrix(), format="csr")
    return Coupling._trusted(along_a, nodes), Coupling._trusted(along_b, nodes)


def _checked_mask(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    values = as_finite(mask, "mask")
    if values.shape != shape:
        raise ValueError(f"mask has shape {values.shape}, but the lattice has shape {shape}.")
    if not ((values == 0) | (values == 1)).all() or not values.any():
        raise ValueError(
            "mask must be boolean, and True at one cell or more: the cells to keep. "
            "Build it with a comparison, such as image > 0."
        )
    return values == 1
