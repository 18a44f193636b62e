"""Second derivatives as differences of exact gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Stencil = dict[int, float]

CENTRAL: Stencil = {-1: -1 / 2, 1: 1 / 2}
#: Of the fourth order, and never steps backward.
ONE_SIDED: Stencil = {0: -25 / 12, 1: 4.0, 2: -3.0, 3: 4 / 3, 4: -1 / 4}


def slopes(along: Callable[[Any], Sequence], step: Any, stencil: Stencil = CENTRAL) -> list:
    """The derivative at 0 of each output of `along`, in NumPy, PyTensor or JAX."""
    outputs = zip(*(along(distance * step) for distance in stencil), strict=True)
    return [
        sum(weight * value for weight, value in zip(stencil.values(), values, strict=True)) / step
        for values in outputs
    ]


def hessian(
    gradient: Callable[[np.ndarray], np.ndarray], point: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    def row(axis: np.ndarray, step: float) -> np.ndarray:
        return slopes(lambda distance: [gradient(point + distance * axis)], step)[0]

    rows = np.array(list(map(row, np.eye(len(point)), steps)))
    return (rows + rows.T) / 2
