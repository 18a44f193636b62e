"""The one-dimensional integral behind the Curie-Weiss model (the paper's Lemma .10).

With spins s = ±1, S = Σ s and J the Ising coupling of one edge, exp(J·S²/2) = E exp(y·S) for
y ~ N(0, J). So Z is the Gaussian mean of exp(g(y)), where

    g(y) = Σ_i log(exp(minus_i - y) + exp(plus_i + y))

and y is the paper's beta·u. Three facts make this fast and safe:

1. The integrand is a positive mixture of Gaussians of variance J. So the trapezoid rule with
   step 0.8·sqrt(J) has relative error below 1e-13 for any fields, however many peaks there are.
2. Around a centre c, with t_i = E[s_i | y = c] and τ = tanh(y - c),
   g(y) = g(c) + n·log cosh(y - c) + Σ log(1 + t_i·τ). One pass over the nodes gives the power
   sums of t, and then g anywhere nearby at no cost per node. We call that a window.
3. That series, cut after an odd power, bounds g from above everywhere, and g is convex. So a
   branch-and-bound search proves which grid points matter, with few windows.

A window is a row [c, g(c), Σ max(minus, plus), Σt, Σt², ...], with the third taken out of g.
"""

import math

import numpy as np

from pymc_hidden_ising._base.jit import exp_nonpositive, inline, is_finite, larger
from pymc_hidden_ising._base.numba_internals import to_fixed_tuple

STEP = 0.8  # of the grid, in units of sqrt(J)
N_POWERS = 20
N_MOMENTS = N_POWERS + 1
CENTRE, VALUE, BASE, POWER_SUMS = 0, 1, 2, 3
_BLOCK = 512  # stays in the first-level cache, and 2**512 does not overflow
_RECIPROCALS = 1 / np.arange(1.0, N_POWERS)
_SUBSAMPLE = 256
_TOLERANCE = 1e-11


@inline
def _condition(
    minus: np.ndarray, plus: np.ndarray, centre: float, rarer: np.ndarray
) -> tuple[float, float]:
    """One block's share of a window's base and value.

    Writes the probability of each node's rarer spin given y = centre, signed like its likelier one.
    """
    base, leading, product = 0.0, 0.0, 1.0
    for i in range(len(minus)):
        gap = plus[i] - minus[i]
        base += larger(minus[i], plus[i])
        shifted = larger(gap + centre, -abs(centre))  # how far y raises the larger exponent
        leading += shifted if shifted < abs(centre) else abs(centre)
        odds = exp_nonpositive(-abs(gap + 2 * centre))
        product *= 1 + odds
        rarer[i] = math.copysign(odds / (1 + odds), gap + 2 * centre)
    return base, math.copysign(1.0, centre) * leading + math.log(product)


@inline
def _mean_spin(rarer: float) -> float:
    return math.copysign(1.0, rarer) - 2 * rarer


@inline
def _add_four(sums: tuple, base: float, powers: tuple) -> tuple:
    a, b, c, d = sums
    return a + base * powers[0], b + base * powers[1], c + base * powers[2], d + base * powers[3]


@inline
def open_window(potentials: np.ndarray, centre: float, rarer: np.ndarray) -> np.ndarray:
    """One pass over the nodes. It leaves `rarer` filled in, for `add_marginals` to reuse."""
    window = np.zeros(POWER_SUMS + N_POWERS)
    for start in range(0, potentials.shape[1], _BLOCK):
        stop = start + _BLOCK
        block = rarer[start:stop]
        base, value = _condition(
            potentials[0, start:stop], potentials[1, start:stop], centre, block
        )
        window[BASE] += base
        window[VALUE] += value
        first = second = third = fourth = fifth = (0.0, 0.0, 0.0, 0.0)  # twenty sums in registers
        for i in range(len(block)):
            t = _mean_spin(block[i])
            t2 = t * t
            t4 = t2 * t2
            powers, t8 = (t, t2, t2 * t, t4), t4 * t4
            first, second = _add_four(first, 1.0, powers), _add_four(second, t4, powers)
            third, fourth = _add_four(third, t8, powers), _add_four(fourth, t8 * t4, powers)
            fifth = _add_four(fifth, t8 * t8, powers)
        for offset, total in enumerate(first + second + third + fourth + fifth):
            window[POWER_SUMS + offset] += total
    window[CENTRE] = centre
    return window


@inline
def expand(window: np.ndarray, n: int, y: float) -> tuple[float, float, float]:
    """g, g' and g'' at y: the log-weight, and the mean and variance of S given y."""
    distance = abs(y - window[CENTRE])
    tau = math.tanh(y - window[CENTRE])
    series = slope = bend = 0.0
    for power in range(N_POWERS - 1, 0, -1):
        total = window[POWER_SUMS + power - 1]
        bend = slope - tau * bend
        slope = total - tau * slope
        series = total * _RECIPROCALS[power - 1] - tau * series
    log_cosh = distance - math.log1p(abs(tau)) if distance > 1 else -math.log1p(-tau * tau) / 2
    sech2 = 1 - tau * tau
    value = window[VALUE] + n * log_cosh + tau * series
    return value, n * tau + sech2 * slope, sech2 * (n - 2 * tau * slope - sech2 * bend)


@inline
def reaches(window: np.ndarray, n: int, y: float, share: float) -> bool:
    """Whether the window is accurate at a point that has this share of the peak's weight."""
    error = n * min(abs(y - window[CENTRE]), 1.0) ** N_POWERS  # since |tanh x| <= |x|
    return error < 1e-6 and error * share < _TOLERANCE


@inline
def _neighbours(windows: list, y: float) -> tuple[int, int]:
    """The nearest window at or below y, and the nearest above it; -1 for none."""
    below = above = -1
    for index in range(len(windows)):
        centre = windows[index][CENTRE]
        if centre <= y and (below < 0 or centre > windows[below][CENTRE]):
            below = index
        if centre > y and (above < 0 or centre < windows[above][CENTRE]):
            above = index
    return below, above


@inline
def nearest_window(windows: list, y: float) -> int:
    below, above = _neighbours(windows, y)
    if below < 0 or above < 0:
        return max(below, above)
    return below if y - windows[below][CENTRE] <= windows[above][CENTRE] - y else above


@inline
def _upper_bound(windows: list, n: int, y: float) -> float:
    below, above = _neighbours(windows, y)
    bound = np.inf
    for index in (below, above):
        if index >= 0:
            bound = min(bound, expand(windows[index], n, y)[0])
    if below >= 0 and above >= 0:
        left, right = windows[below], windows[above]
        share = (y - left[CENTRE]) / (right[CENTRE] - left[CENTRE])
        bound = min(bound, left[VALUE] + share * (right[VALUE] - left[VALUE]))
    return bound


@inline
def _cell(
    windows: list, n: int, spacing: float, low: int, high: int
) -> tuple[float, int, int, int]:
    """Grid points low..high, with a bound on their log-weights from a chord of the convex g."""
    at_low, at_high = (
        _upper_bound(windows, n, low * spacing),
        _upper_bound(windows, n, high * spacing),
    )
    slope = (at_high - at_low) / max(high - low, 1)
    peak = min(max(slope / STEP**2, low), high)
    return at_low + slope * (peak - low) - (STEP * peak) ** 2 / 2, low, high, len(windows)


@inline
def _guess_peak(potentials: np.ndarray, coupling: float) -> float:
    """Solve y = J·E[S | y] on a subsample. A good first window is often the only one needed."""
    n = potentials.shape[1]
    if n < 4 * _SUBSAMPLE or not 0.2 < coupling * n < 1e3:
        return 0.0
    minus, plus, rarer = np.empty(_SUBSAMPLE), np.empty(_SUBSAMPLE), np.empty(_SUBSAMPLE)
    for i in range(_SUBSAMPLE):
        minus[i], plus[i] = potentials[0, i * n // _SUBSAMPLE], potentials[1, i * n // _SUBSAMPLE]
    beta, y = coupling * n, 0.0
    for iteration in range(4):
        _condition(minus, plus, y, rarer)
        mean = variance = 0.0
        for i in range(_SUBSAMPLE):
            mean += _mean_spin(rarer[i]) * (1 / _SUBSAMPLE)
            variance += (1 - _mean_spin(rarer[i]) ** 2) * (1 / _SUBSAMPLE)
        if not iteration and beta <= 1 and mean**2 < 9 * (1 - variance) / _SUBSAMPLE:
            return 0.0  # balanced fields: the subsample's noise would only mislead
        # Newton's method, from the far end of the side to which the fields lean.
        step = (beta * mean - y) / max(1 - beta * variance, 0.1)
        y = y + step if iteration else math.copysign(beta, mean)
    return y if abs(y) <= beta else 0.0


@inline
def _edge_coupling(potentials: np.ndarray, strengths: np.ndarray, weights: np.ndarray) -> float:
    """J, lowered to the point past which all spins agree to machine precision.

    Flipping k of n agreeing spins costs at least J·n·k, and gains at most k times the largest
    gap between a node's potentials. Nothing changes past that point but the rounding errors.
    """
    n, coupling = potentials.shape[1], 0.0
    for c in range(len(strengths)):
        coupling += strengths[c] * weights[c] / 2
    if not coupling * n > 60:
        return coupling
    gap = 0.0
    for i in range(n):
        gap = larger(abs(potentials[1, i] - potentials[0, i]), gap)
    return min(coupling, (gap + 60) / n)


@inline
def scan(
    potentials: np.ndarray,
    strengths: np.ndarray,
    weights: np.ndarray,
    depth: float,
    scratch: np.ndarray,
) -> tuple[float, list, list]:
    """Find every grid point whose log-weight is within `depth` of the peak.

    Returns J, the windows, and the points as (log-weight, y, window number). There are no points
    if the potentials define no distribution. `scratch` has their shape.
    """
    coupling = _edge_coupling(potentials, strengths, weights)
    n, spacing = potentials.shape[1], STEP * math.sqrt(coupling)
    start = _guess_peak(potentials, coupling)
    windows, points = [open_window(potentials, start, scratch[1])], [(0.0, 0.0, n)][:0]
    best = windows[0][VALUE] - (start * start / (2 * coupling) if start else 0.0)
    if not (is_finite(best + windows[0][BASE]) and 0 <= coupling * n * n < 1e15):
        return coupling, windows, points
    extent = int((math.sqrt(coupling) * n + 9) / STEP) + 1
    cells = [_cell(windows, n, spacing, -extent, extent)]
    leaf = max(1, int(min(8.0, 0.12 / spacing)))
    while cells:
        top = 0
        for index in range(len(cells)):
            top = index if cells[index][0] > cells[top][0] else top
        bound, low, high, windows_seen = cells[top]
        if bound < best - depth:
            break
        middle = (low + high) // 2
        if windows_seen < len(windows):
            cells[top] = _cell(windows, n, spacing, low, high)
        elif high - low >= leaf:
            cells[top] = _cell(windows, n, spacing, low, middle)
            cells.append(_cell(windows, n, spacing, middle + 1, high))
        else:
            number = nearest_window(windows, middle * spacing)
            window, share = windows[number], math.exp(min(bound - best, 0.0))
            if reaches(window, n, low * spacing, share) & reaches(window, n, high * spacing, share):
                cells.pop(top)
                for point in range(low, high + 1):
                    log_weight = expand(window, n, point * spacing)[0] - (STEP * point) ** 2 / 2
                    if log_weight >= best - depth:
                        points.append((log_weight, point * spacing, number))
                    best = max(best, log_weight)
            else:
                # A window at 0 usually rules out the whole far side at once.
                point = 0 if len(windows) == 1 and middle * spacing * start < -1 else middle
                windows.append(open_window(potentials, point * spacing, scratch[0]))
                best = max(best, windows[-1][VALUE] - (STEP * point) ** 2 / 2)
    return coupling, windows, points


@inline
def _ten_terms(moments: tuple, lowest: int, t: float, tail: float) -> float:
    for power in range(10):
        tail = moments[lowest + 9 - power] - t * tail
    return tail


@inline
def _add_series(
    is_short: bool, moments: tuple, rarer: np.ndarray, first: bool, down: np.ndarray, up: np.ndarray
) -> None:
    for i in range(len(up)):
        t, small = _mean_spin(rarer[i]), abs(rarer[i])
        odd = _ten_terms(moments, 1, t, 0.0 if is_short else _ten_terms(moments, 11, t, 0.0))
        even = moments[0] - t * odd
        up[i] = (0.0 if first else up[i]) + (1 - small if t > 0 else small) * (even + odd)
        down[i] = (0.0 if first else down[i]) + (small if t > 0 else 1 - small) * (even - odd)


@inline
def add_marginals(
    potentials: np.ndarray, centre: float, moments: np.ndarray, first: bool, marginals: np.ndarray
) -> None:
    """Add one window's share of the marginals, given its weighted moments Σ w·τ^p.

    P(s_i = ±1 | y) = P(s_i = ±1 | c) · (1 ± τ) / (1 + t_i·τ), whose mean is a series in t_i.
    The `first` window finds its `rarer` in marginals[1], where `scan` left it.
    """
    rarer, is_short = np.empty(_BLOCK), abs(moments[10]) + abs(moments[11]) < _TOLERANCE
    for start in range(0, potentials.shape[1], _BLOCK):
        stop = start + _BLOCK
        down, up = marginals[0, start:stop], marginals[1, start:stop]
        if first:
            for i in range(len(up)):
                rarer[i] = up[i]
        else:
            _condition(potentials[0, start:stop], potentials[1, start:stop], centre, rarer)
        if is_short:  # two copies of the loop, each unrolled
            _add_series(True, to_fixed_tuple(moments, N_MOMENTS), rarer, first, down, up)
        else:
            _add_series(False, to_fixed_tuple(moments, N_MOMENTS), rarer, first, down, up)
