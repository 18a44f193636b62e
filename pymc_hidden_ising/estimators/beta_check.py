"""Whether the data agree with the beta that was given."""

import math

import numpy as np
from scipy.optimize import minimize
from scipy.special import chdtri, ndtr

from pymc_hidden_ising.estimators.maximum_likelihood import Likelihood
from pymc_hidden_ising.estimators.objectives import minimise_iid
from pymc_hidden_ising.estimators.sample import Sample
from pymc_hidden_ising.graphs import Coupling
from pymc_hidden_ising.graphs.diagnostics import LIMITS, SCALE_TOLERANCE
from pymc_hidden_ising.theory.mean_field import beta_minus_one, label_mean_law, m_of_beta

FALSE_ALARM_RATE = 0.001  # rare enough to act on, even for someone who fits many data sets
_CRITICAL = chdtri(1, FALSE_ALARM_RATE)
_STEP = 1e-4  # in beta at a mean row sum of 1: far above rounding, far below a standard error
_NATS = 0.001  # a gain in log-likelihood that is too small to search on for


def _rival_by_moments(sample: Sample, coupling: Coupling, beta: float) -> float | None:
    """A better beta if the data reject this one on a mean-field graph, with no pass over them.

    The second moment gives |theta|² whatever the labels are. Given their mean M, |mean(x)|²
    estimates M²·|theta|², and the gap between the two is nearly normal, even for a weak signal.
    The p-value averages over the exact Curie-Weiss law of M, which other graphs follow to within
    a small shift of beta.
    """
    (n, d), top = sample.x.shape, sample.eigenvalues[-1]
    noise = (d - 1) / n  # what the other directions add to |mean(x)|²
    # Invert top = (1 + signal)(1 + noise/signal), the limit of a spiked eigenvalue.
    signal = excess = top - 1 - noise
    if d > 1:
        signal = (excess + math.sqrt(max(max(excess, 0) ** 2 - 4 * noise, 0))) / 2
    length, known = math.sqrt(sample.mean @ sample.mean), max(signal, 0)
    # Near sqrt(noise) the inversion magnifies errors, and a weaker signal leaves no spike at all.
    blur = 6 * noise / max(known**2, noise, 1e-300) / n + noise * sample.theta_is_indistinct(0.0)

    def below(effective: float) -> float:
        means, chances = label_mean_law(n, effective)
        shared, rest = means**2, 1 - means**2
        spread = rest * (length + np.sqrt(shared * known + noise))
        variances = (spread**2 + shared**2 * (2 + 4 * rest * known)) / n + shared**2 * blur
        return chances @ ndtr((length**2 - noise - shared * signal) / np.sqrt(variances + 1e-300))

    slack = 0 if coupling.complete_weight else LIMITS["critical_shift"][0] / math.sqrt(n)
    tails = [below(coupling.effective_beta(beta) * factor) for factor in {1 - slack, 1 + slack}]
    if 2 * min(max(tails), 1 - min(tails)) >= FALSE_ALARM_RATE:
        return None
    m = math.sqrt(max(length**2 - noise, 0) / max(signal, length**2, 1e-300))
    return (1 + beta_minus_one(min(m, 1 - 1 / n))) / coupling.effective_beta(1.0)


def _rival_by_likelihood(
    sample: Sample, coupling: Coupling, beta: float, theta: np.ndarray, covariance: np.ndarray
) -> float | None:
    """The best beta if a likelihood-ratio test rejects this one, given the MLE under it."""
    likelihood, n = Likelihood(sample, coupling), len(sample.x)
    unit = n / (2 * sum(coupling.weight_totals))  # the beta that is 1 at a mean row sum of 1

    def deviance(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = likelihood.joint(point[:-1], unit * point[-1])
        return value, np.append(gradient[:-1], unit * gradient[-1])

    # One step in beta gives the score statistic, which spares most right betas the search. It
    # says nothing where the likelihood is flat, as under a beta that is far too strong.
    (value, here), (_, there) = (deviance(np.append(theta, beta / unit + h)) for h in (0, _STEP))
    slopes = (there - here) / _STEP
    information = n * (slopes[-1] - slopes[:-1] @ np.nan_to_num(covariance, posinf=0) @ slopes[:-1])
    if information > _CRITICAL and (n * here[-1]) ** 2 / information < _CRITICAL / 2:
        return None
    start = np.append(minimise_iid(sample).theta, min(beta / unit, 1.0))
    start[:-1] = start[:-1] if start[:-1].any() else theta
    bounds = [(None, None)] * len(theta) + [(0, None)]
    best = minimize(deviance, start, jac=True, bounds=bounds, options={"ftol": _NATS / n})
    return unit * best.x[-1] if 2 * n * (value - best.fun) > _CRITICAL else None


def scale_problems(coupling: Coupling, beta: float) -> tuple[str, ...]:
    """On a mean-field graph, heavy weights that leave no mixture: no label would ever differ."""
    effective = coupling.effective_beta(beta)
    is_frozen = len(coupling) * (1 - m_of_beta(effective)) < FALSE_ALARM_RATE
    if coupling._mean_field_problems or not is_frozen or effective < 2 * beta:
        return ()
    return (
        f"The weights turn beta = {beta:g} into an effective {effective:.3g}, at which all labels "
        "agree. For a beta on the paper's scale, pass coupling.normalized()",
    )


def _rejection(coupling: Coupling, beta: float, rival: float | None) -> tuple[str, ...]:
    """What to tell someone whose beta lost to a rival."""
    if rival is None:
        return ()
    scale, causes = coupling.effective_beta(1.0), []
    if rival < beta:
        causes.append("beta is on the Potts scale (halve a Potts beta)")
    if abs(scale - 1) > SCALE_TOLERANCE and (scale > 1) == (rival < beta):
        causes.append("beta is meant for coupling.normalized()")
    causes.append("sigma is wrong, or x is not centred on the midpoint between the classes")
    return (
        f"The data contradict beta = {beta:g} (at a false-alarm rate of {FALSE_ALARM_RATE:.1%}), "
        f"and fit {rival:.3g} better. Likely causes: {'; '.join(causes)}. 'iid' needs no beta",
    )


def contradictions(
    sample: Sample,
    theta: np.ndarray,
    coupling: Coupling | None,
    beta: float,
    mle_covariance: np.ndarray | None = None,
) -> tuple[str, ...]:
    """What the data say against the model. Off mean-field graphs, beta's test needs the MLE."""
    found: tuple[str, ...] = ()
    if coupling and not coupling._mean_field_problems:
        rival = _rival_by_moments(sample, coupling, beta)
        found = scale_problems(coupling, beta) or _rejection(coupling, beta, rival)
    elif coupling and coupling.n_edges and mle_covariance is not None:
        rival = _rival_by_likelihood(sample, coupling, beta, theta, mle_covariance)
        found = _rejection(coupling, beta, rival)
    # A wrong sigma or centre also fails beta's test, and a wrong beta distorts theta. So the
    # estimate that needs no beta decides which to blame.
    return sample.misfits(minimise_iid(sample).theta if found else theta) or found
