import numpy as np
import pytest

import pymc_hidden_ising as pmhi
from pymc_hidden_ising import graphs
from tests.reference import Z

REPLICATES = 1000


def assert_rate(events, rate):
    assert abs(np.mean(events) - rate) < Z * np.sqrt(rate * (1 - rate) / len(events))


def data_sets(coupling, beta, theta, rng, count=REPLICATES):
    return (pmhi.simulate(coupling, beta, theta, random_seed=rng).x for _ in range(count))


@pytest.mark.parametrize(
    ("coupling", "beta"),
    [(graphs.curie_weiss(1000), 0.5), (graphs.curie_weiss(1000), 1.5), (graphs.chain(1000), 1.5)],
)
@pytest.mark.filterwarnings("ignore:The data contradict beta")
@pytest.mark.parametrize("direction", [None, [1, 1]])
def test_the_score_test_holds_its_level_and_has_power(coupling, beta, direction, rng):
    def p_values(truth, count):
        sets = data_sets(coupling, beta, truth, rng, count)
        return np.array(
            [
                pmhi.score_test(x, [0.8, 0.3], coupling, beta, direction=direction).p_value
                for x in sets
            ]
        )

    null = p_values([0.8, 0.3], REPLICATES)
    assert_rate(null < 0.05, 0.05)
    assert_rate(null < 0.5, 0.5)
    assert (p_values([1.0, 0.5], 20) < 0.05).all()


@pytest.mark.parametrize(("n", "theta"), [(200, 1.5), (2000, [0.8, 0.5, 0])])
def test_the_test_of_beta_is_calibrated_at_the_critical_point(n, theta, rng):
    sets = data_sets(graphs.curie_weiss(n), 1.0, theta, rng)
    p_values = np.array([pmhi.estimate_beta(x).p_value for x in sets])
    assert_rate(p_values < 0.05, 0.05)
    assert_rate(p_values < 0.5, 0.5)


def test_estimates_of_beta_have_their_stated_error(rng):
    fits = [pmhi.estimate_beta(x) for x in data_sets(graphs.curie_weiss(5000), 1.4, 1.0, rng, 600)]
    spread = np.std([fit.beta for fit in fits])
    assert np.mean([fit.se for fit in fits]) == pytest.approx(spread, rel=Z / np.sqrt(2 * 600))
    assert_rate([fit.conf_int(0.9)[0] < 1.4 < fit.conf_int(0.9)[1] for fit in fits], 0.9)


def test_labels_that_all_agree_give_an_infinite_beta_with_a_lower_limit(rng):
    noise = rng.normal(size=2000)
    found = pmhi.estimate_beta(2 + 0.97 * (noise - noise.mean()) / noise.std())
    lower, upper = found.conf_int()
    assert found.p_value < 1e-10
    assert found.m == 1 or found.beta > 3
    assert 1.5 < lower < upper == np.inf


def test_a_test_on_data_of_the_wrong_scale_is_reported(rng):
    with pytest.warns(pmhi.ReliabilityWarning, match="noise has sd"):
        pmhi.score_test(rng.normal(35, 15, 100), 35.0)


def test_a_null_of_zero_is_refused():
    with pytest.raises(ValueError, match="must not be 0"):
        pmhi.score_test([1.0, 2.0], 0.0)
