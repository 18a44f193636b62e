import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_hidden_ising as pmhi
from tests.cases import SMALL_GRAPHS, value_of
from tests.reference import Z, assert_follows, enumerate_labels, torus_log_z


def distribution(coupling, beta, n_states, **options):
    if n_states is None:
        return pmhi.Ising.dist(coupling, beta, **options)
    return pmhi.Potts.dist(coupling, beta, n_states=n_states, **options)


@pytest.mark.parametrize("name", ["curie_weiss", "repelling_complete", "signed"])
@pytest.mark.parametrize("n_states", [None, 3])
@pytest.mark.parametrize("solver", ["exact", "sample"])
def test_logp_and_draws_match_enumeration(name, n_states, solver, rng):
    coupling = SMALL_GRAPHS[name]
    field = rng.normal(size=(len(coupling), n_states) if n_states else len(coupling))
    exact, dist = (
        enumerate_labels(coupling, 0.8, field, n_states),
        distribution(coupling, 0.8, n_states, field=field, solver=solver, size=5000),
    )
    labels = exact.states if n_states else 2 * exact.states - 1
    single = distribution(coupling, 0.8, n_states, field=field, solver=solver)
    np.testing.assert_allclose(np.exp(value_of(pm.logp(single, labels))), exact.probabilities)
    draws = pm.draw(dist, random_seed=1, mode="FAST_COMPILE")
    assert draws.dtype == np.int64
    assert_follows(draws if n_states else draws > 0, exact)


def test_compiled_draws_are_seeded_and_follow_their_own_graph():
    for name in ("chain", "signed"):  # the same size, so a careless cache would confuse them
        dist = pmhi.Ising.dist(SMALL_GRAPHS[name], 0.8, size=3000)
        draws = pm.draw(dist, random_seed=1)
        assert_follows(draws > 0, enumerate_labels(SMALL_GRAPHS[name], 0.8))
    np.testing.assert_array_equal(draws, pm.draw(dist, random_seed=1))


def test_batched_parameters_give_one_density_and_one_draw_each(rng):
    coupling, betas, fields = (
        SMALL_GRAPHS["lattice"],
        np.array([0.1, 0.9]),
        rng.normal(size=(3, 1, 6)),
    )
    dist = pmhi.Ising.dist(coupling, betas, field=fields)
    expected = [
        [enumerate_labels(coupling, b, f[0]).probabilities[0] for b in betas] for f in fields
    ]
    value = pt.lvector()
    logp = pm.logp(dist, value).eval({value: -np.ones(6, int)})
    np.testing.assert_allclose(np.exp(logp), expected)
    assert pm.draw(dist, mode="FAST_COMPILE").shape == (3, 2, 6)


def test_values_outside_the_support_and_negative_beta_have_no_density():
    chain = pmhi.graphs.chain(3)
    assert value_of(pm.logp(pmhi.Ising.dist(chain, 1.0), [1, 0, 1])) == -np.inf
    assert value_of(pm.logp(pmhi.Potts.dist(chain, 1.0, n_states=3), [1, 3, 1])) == -np.inf
    beta = pt.dscalar()
    logp = pm.logp(pmhi.Ising.dist(chain, beta), [1, 1, -1])
    assert pm.pytensorf.compile([beta], logp, mode="FAST_COMPILE")(-0.1) == -np.inf


def test_a_density_on_a_wide_graph_includes_log_z():
    torus = pmhi.graphs.lattice((40, 40), periodic=True)
    logp = value_of(pm.logp(pmhi.Ising.dist(torus, 0.3), np.ones(1600, int)))
    assert logp == pytest.approx(0.3 * 3200 - torus_log_z(40, 0.3), abs=Z * 0.5)


def test_the_starting_point_is_possible_and_not_all_one_state():
    with pm.Model() as model:
        pmhi.Potts("z", pmhi.graphs.chain(40), 1.0, n_states=3, field=[-np.inf, 0, 0])
    assert set(model.initial_point()["z"]) == {1, 2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observed": [0, 1, 1]}, r"2 \* z - 1"),
        ({"observed": [1]}, "3 nodes"),
        ({"observed": pd.Series([1, 1, -1], [2, 1, 0])}, "another order"),
        ({"shape": 4}, "3 nodes"),
        ({"field": pd.Series([1, 1, -1], [2, 1, 0])}, "another order"),
        ({"solver": "gibbs"}, "'auto', 'exact'"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_model_empty(options, message):
    with pm.Model() as model, pytest.raises(ValueError, match=message):
        pmhi.Ising("z", pmhi.graphs.chain(3), 1.0, **options)
    assert not model.named_vars


def test_a_density_that_lacks_its_log_z_is_refused():
    with pm.Model() as model:
        pmhi.Ising("z", pmhi.graphs.lattice((50, 50)), 0.3, field=pm.Normal("h"))
    with pytest.raises(ValueError, match=r"Plain pm.sample"):
        model.compile_logp()
