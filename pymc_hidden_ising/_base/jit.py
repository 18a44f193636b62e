"""Numba settings, and elementary functions that LLVM can vectorise."""

import math
from typing import Any

import numba
import numpy as np

# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
_INTERNAL: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

#: Called from Python; cached on disk.
kernel = numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True, **OPTIONS)
#: Called only from compiled code, and copied into each caller. Constant arguments then specialise
#: it, and a run that compiles rounds exactly like a run that loads the cache, which would
#: otherwise link to a copy with its sums in another order.
inline = numba.njit(forceinline=True, **_INTERNAL, **OPTIONS)


def keep_freed_memory() -> None:
    """Until it has freed one large block, glibc hands big temporaries back to the system after each
    call, and faulting them in again costs several times the arithmetic."""
    np.empty(31 * 2**20, np.uint8)


_ROUNDER = 1.5 * 2.0**52
_INVERSE_FACTORIALS = tuple(1 / math.factorial(order) for order in range(12, -1, -1))


@numba.njit(forceinline=True, fastmath={"contract"}, **_INTERNAL)
def exp_nonpositive(x: float) -> float:
    """exp(x) for x <= 0, to a few units in the last place, without a call to libm.

    Splits x = k·log 2 + r and sums the Taylor series of exp(r). Results below 1e-307 are 0.
    """
    rounded = x * 1.4426950408889634 + _ROUNDER
    k = rounded - _ROUNDER
    r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10
    c = _INVERSE_FACTORIALS
    series = ((((((c[0] * r + c[1]) * r + c[2]) * r + c[3]) * r + c[4]) * r + c[5]) * r + c[6]) * r
    series = (((((series + c[7]) * r + c[8]) * r + c[9]) * r + c[10]) * r + c[11]) * r + c[12]
    value = series * np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return 0.0 if x < -707.0 else value


@numba.njit(forceinline=True, fastmath={"contract"}, error_model="numpy", **_INTERNAL)
def log_positive(x: float) -> float:
    """log(x) for a normal positive x, without a call to libm.

    Splits x = 2**k · m with m near 1, and sums the series of log m = 2 atanh((m - 1)/(m + 1)).
    """
    bits = np.float64(x).view(np.int64)
    k = (bits - 0x3FE6A09E667F3BCD) >> 52  # the bits of sqrt(1/2)
    m = np.int64(bits - (k << 52)).view(np.float64)
    s = (m - 1) / (m + 1)
    q = s * s
    series = (((1 / 17 * q + 1 / 15) * q + 1 / 13) * q + 1 / 11) * q + 1 / 9
    series = (((series * q + 1 / 7) * q + 1 / 5) * q + 1 / 3) * q + 1
    return np.int32(k) * 0.6931471805599453 + 2 * s * series


@inline
def larger(a: float, b: float) -> float:
    """max(a, b) as a plain select, which vectorises."""
    return a if a > b else b


@inline
def is_finite(x: float) -> bool:
    """Numba's own test subtracts x from itself, which reordering folds to 0 when x is a sum."""
    return abs(x) < np.inf
