"""Turning mirrored draws to one side."""

from typing import Any

import numpy as np

from pymc_hidden_ising._base.checks import as_finite


def signs_toward(draws: np.ndarray, reference: Any = None) -> np.ndarray:
    """±1 for each of the draws, of shape (chain, draw, ...), to turn it toward `reference`.

    The default is the draws' principal axis, pointed by its first coordinate that is clearly not 0.
    """
    rows = draws.reshape(draws.shape[0] * draws.shape[1], -1).astype(float)
    if reference is None:
        axis = np.linalg.svd(rows, full_matrices=False)[2][0]
        turned = rows * np.where(rows @ axis < 0, -1, 1)[:, None]
        clear = abs(turned.mean(axis=0)) > 3 * turned.std(axis=0)
        direction = axis * np.sign(axis[clear.argmax() if clear.any() else abs(axis).argmax()])
    else:
        direction = as_finite(reference, "reference").reshape(-1)
        if direction.size != rows.shape[1] or not direction.any():
            raise ValueError(f"reference must be non-zero and have shape {draws.shape[2:]}.")
    return np.where(rows @ direction < 0, -1, 1).astype(np.int8).reshape(draws.shape[:2])
