"""Conversion and validation of users' numbers at the public boundary."""

import math
from collections.abc import Collection
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None

MAX_STATES = 127  # labels are stored as int8
_MAX_DENSIFIED = 500_000_000  # 4 GB of floats, which a small sparse matrix could ask for unnoticed


def _holds_symbolic(values: Any) -> bool:
    if isinstance(values, pd.DataFrame | pd.Series | np.ndarray):
        values = np.ravel(values).tolist()
    if isinstance(values, list | tuple):
        return any(map(_holds_symbolic, values))
    return type(values).__module__.startswith("pytensor")


def as_floats(values: Any, name: str) -> np.ndarray:
    """`values` as a C-ordered float64 array, with NaN for every kind of missing value."""
    if sparse.issparse(values):
        if math.prod(values.shape) > _MAX_DENSIFIED:
            raise ValueError(
                f"{name} is a sparse matrix of shape {values.shape}, and its zeros count too: that "
                f"is past the limit of {_MAX_DENSIFIED:,} values. Keep fewer columns."
            )
        values = values.toarray()
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, as_floats(values.data, name))
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"got {array.dtype} values")
        if array.dtype == object:
            array = np.where(pd.isna(array), np.nan, array)
        return np.asarray(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        if _holds_symbolic(values):
            remedy = (
                " To estimate the strength of some edges, make them a coupling of their own, and "
                "pass a list of couplings with a beta for each."
            )
            raise TypeError(
                f"{name} must be fixed numbers, not random or symbolic variables."
                + remedy * (name == "weights")
            ) from None
        raise ValueError(
            f"{name} must be a rectangular array of real numbers ({error}). "
            "Convert text first, for example with pandas.to_numeric."
        ) from None


def as_finite(values: Any, name: str) -> np.ndarray:
    """Like `as_floats`, but NaN and infinity are errors."""
    array = as_floats(values, name)
    if not np.isfinite(array).all():
        position = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0]
        raise ValueError(
            f"{name} must be finite, but holds {np.atleast_1d(array)[tuple(position)]} "
            f"at position {position.tolist()}. Replace or remove that value."
        )
    return array


def as_number(value: Any, name: str) -> float:
    array = as_finite(value, name)
    if array.ndim:
        raise ValueError(f"{name} must be a single number, got shape {array.shape}.")
    return float(array)


def check_beta(beta: Any) -> float:
    value = as_number(beta, "beta")
    if value < 0:
        raise ValueError(
            f"beta must be non-negative, got {value}. For repulsion, use negative weights."
        )
    return value


def check_betas(beta: Any, n_couplings: int) -> np.ndarray:
    """One beta for each of a list of couplings."""
    betas = as_finite(beta, "beta")
    if betas.shape != (n_couplings,):
        raise ValueError(
            f"beta must have one entry for each of the {n_couplings} couplings, "
            f"got shape {betas.shape}."
        )
    check_beta(betas.min())
    return betas


def check_positive(value: Any, name: str) -> float:
    number = as_number(value, name)
    if number <= 0:
        raise ValueError(f"{name} must be positive, got {number}.")
    return number


def check_probability(value: Any, name: str) -> float:
    number = as_number(value, name)
    if not 0 < number < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, got {number}.")
    return number


def check_count(value: Any, name: str, minimum: int = 1, maximum: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}.")
    count = int(value)
    if count < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {count}.")
    if maximum is not None and count > maximum:
        raise ValueError(f"{name} must be at most {maximum:,}, got {count:,}.")
    return count


def check_choice(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def check_theta(theta: Any) -> np.ndarray:
    array = as_finite(theta, "theta")
    if array.ndim > 1 or array.size == 0:
        raise ValueError(f"theta must be a scalar or have shape (d,), got shape {array.shape}.")
    return array


def check_sample(x: Any, theta: np.ndarray | None = None) -> np.ndarray:
    """The paper's data, of shape (n,) or (n, d) to match `theta`."""
    array = as_floats(x, "x")
    if array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(f"x must have shape (n,) or (n, d) with n >= 1, got {array.shape}.")
    if theta is not None and array[0].size != theta.size:
        raise ValueError(
            f"x has shape {array.shape}, which does not match theta's {theta.shape}. "
            "Give x one row per node and one column per coordinate of theta."
        )
    if not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(array))[0, 0]
        raise ValueError(
            f"x must be finite, but row {row} holds a missing or infinite value. The paper's "
            "estimators need complete data; HiddenIsingNormal sums missing values out."
        )
    return array
