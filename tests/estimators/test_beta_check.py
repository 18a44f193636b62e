import re

import networkx as nx
import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize

import pymc_hidden_ising as pmhi
from pymc_hidden_ising import graphs
from pymc_hidden_ising.estimators.beta_check import FALSE_ALARM_RATE
from pymc_hidden_ising.theory.mean_field import label_mean_law

quiet = pytest.mark.filterwarnings("ignore::pymc_hidden_ising.ReliabilityWarning")


def alarms(x, coupling, beta, **options):
    return [p for p in pmhi.estimate(x, coupling, beta, **options).problems if "contradict" in p]


@pytest.mark.parametrize(
    ("coupling", "beta", "method"),
    [
        *((graphs.curie_weiss(10_000), 1.2, m) for m in ("auto", "mean_field", "amle", "mle")),
        (graphs.chain(5000), 0.5, "mle"),
        (graphs.lattice((4, 1000)), 0.3, "auto"),
    ],
)
def test_a_beta_on_the_potts_scale_is_named_and_halving_it_helps(coupling, beta, method):
    x = pmhi.simulate(coupling, beta, [0.6, 0.3], random_seed=0).x
    with pytest.warns(pmhi.ReliabilityWarning, match="halve a Potts beta"):
        (problem,) = pmhi.estimate(x, coupling, 2 * beta, method=method).problems
    assert abs(float(re.search(r"fit (\S+) better", problem)[1]) - beta) < beta / 2
    assert not pmhi.estimate(x, coupling, beta, method=method).problems
    assert not pmhi.estimate(x, method="iid").problems


@quiet
@pytest.mark.parametrize("given", [0, 0.3, 500])
@pytest.mark.parametrize("coupling", [graphs.curie_weiss(2000), graphs.chain(2000)])
def test_a_beta_that_is_far_too_weak_or_strong_is_reported(coupling, given):
    x = pmhi.simulate(coupling, 1.3, 1.0, random_seed=0).x
    (problem,) = alarms(x, coupling, given, method="mle")
    assert ("Potts" in problem) == (given > 1.3)


@quiet
@pytest.mark.parametrize(
    ("coupling", "beta", "theta", "count"),
    [
        (graphs.curie_weiss(300), 1.0, 3.0, 2000),
        (graphs.curie_weiss(300), 1.4, 0.5, 2000),
        (graphs.curie_weiss(300), 3.0, [0.1] * 30, 500),
        (graphs.chain(300), 0.8, 0.8, 500),
    ],
)
def test_a_right_beta_is_rejected_no_more_often_than_stated(coupling, beta, theta, count, rng):
    sets = (pmhi.simulate(coupling, beta, theta, random_seed=rng).x for _ in range(count))
    rejected = sum(bool(alarms(x, coupling, beta)) for x in sets)
    assert rejected <= stats.binom.isf(1e-5, count, FALSE_ALARM_RATE)


@quiet
def test_the_mle_rejects_where_the_likelihood_ratio_of_a_markov_chain_does():
    coupling = graphs.chain(300)
    x = pmhi.simulate(coupling, 0.6, 1.0, random_seed=0).x

    def deviance(theta, beta):
        stay, belief, total = 1 / (1 + np.exp(-2 * beta)), np.full(2, 0.5), 0.0
        for density in stats.norm.pdf(x[:, None], [-theta, theta]):
            belief = density * (stay * belief + (1 - stay) * belief[::-1])
            total, belief = total + np.log(belief.sum()), belief / belief.sum()
        return -2 * total

    best = minimize(lambda point: deviance(*point), [1.0, 0.6]).fun
    for beta in np.linspace(0, 1.5, 16):
        fit = pmhi.estimate(x, coupling, beta, method="mle")
        ratio = deviance(fit.theta, beta) - best
        assert bool(fit.problems) == (ratio > stats.chi2.isf(FALSE_ALARM_RATE, 1))


@pytest.mark.parametrize("n", [1, 7, 400, 20_001])
@pytest.mark.parametrize("beta", [0, 1, 1.05, 3])
def test_the_law_of_the_label_mean_is_a_tilted_binomial(n, beta):
    means = abs(2 * np.arange(n + 1) / n - 1)
    logs = stats.binom.logpmf(np.arange(n + 1), n, 0.5) + n * beta * means**2 / 2
    values, chances = label_mean_law(n, beta)
    expected = np.average(means**2, weights=np.exp(logs - logs.max()))
    assert chances @ values**2 == pytest.approx(expected, rel=5e-3)


def test_unit_weights_on_a_dense_graph_are_sent_to_normalized():
    unit = pmhi.Coupling.from_networkx(nx.gnp_random_graph(400, 0.3, seed=0))
    x = pmhi.simulate(unit.normalized(), 1.5, 0.8, random_seed=0).x
    for run in (
        lambda coupling: pmhi.estimate(x, coupling, 1.5),
        lambda coupling: pmhi.score_test(x, 0.8, coupling, 1.5),
        lambda coupling: pmhi.efficiency_study(coupling, 1.5, 0.8, methods="amle", replicates=2),
    ):
        with pytest.warns(pmhi.ReliabilityWarning, match=r"coupling\.normalized\(\)"):
            run(unit)
        run(unit.normalized())
    assert not pmhi.estimate(x, unit, 1.5 / unit.mean_row_sum).problems
    assert f"{unit.n_edges * 2 / 399:.0f} times" in unit.diagnose().verdict
    assert "normalized" not in unit.normalized().diagnose().verdict


def test_the_score_test_checks_beta_only_where_it_uses_it():
    coupling = graphs.curie_weiss(10_000)
    x = pmhi.simulate(coupling, 1.2, 0.5, random_seed=0).x
    with pytest.warns(pmhi.ReliabilityWarning, match="Potts"):
        pmhi.score_test(x, 0.5, coupling, 2.4)
    assert pmhi.score_test(x, 0.5, coupling, 0.5) == pmhi.score_test(x, 0.5)


@quiet
@pytest.mark.parametrize("coupling", [graphs.curie_weiss(4000), graphs.chain(4000)])
def test_a_wrong_sigma_is_not_blamed_on_beta(coupling):
    x = pmhi.simulate(coupling, 1.5, 3.0, sigma=2, random_seed=0).x
    (problem,) = pmhi.estimate(x, coupling, 1.5).problems
    assert "noise has sd" in problem
