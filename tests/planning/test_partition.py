import networkx as nx
import numpy as np
import pytest

import pymc_hidden_ising as pmhi
from tests.cases import SMALL_GRAPHS, signed_graph
from tests.reference import torus_log_z


@pytest.mark.parametrize("beta", [0.2, 0.4407, 3])
def test_elimination_matches_the_closed_form_on_a_torus(beta):
    found = pmhi.log_partition(pmhi.graphs.lattice((8, 8), periodic=True), beta)
    assert found.log_z == pytest.approx(torus_log_z(8, beta), rel=1e-12)


@pytest.mark.parametrize("graph", [nx.path_graph(100_000), nx.star_graph(20_000)])
@pytest.mark.parametrize("beta", [0.01, 1, 800])
def test_large_trees_match_their_closed_form(graph, beta):
    found = pmhi.log_partition(pmhi.Coupling.from_networkx(graph), beta)
    assert found.log_z == pytest.approx(np.log(2) + (len(graph) - 1) * np.logaddexp(beta, -beta))
    assert found.mean_energy == pytest.approx((len(graph) - 1) * np.tanh(beta))


@pytest.mark.parametrize("solver", ["exact", "bethe", "mean_field"])
def test_marginals_and_energy_are_the_derivatives_of_log_z(solver, rng):
    coupling = (
        pmhi.graphs.curie_weiss(90) if solver == "mean_field" else pmhi.graphs.lattice((9, 10))
    )
    field, direction, h = rng.normal(size=90), rng.normal(size=90), 1e-5

    def log_z(beta, step=0.0):
        return pmhi.log_partition(coupling, beta, field + step * direction, solver=solver).log_z

    found = pmhi.log_partition(coupling, 0.4, field, solver=solver)
    assert found.mean_energy == pytest.approx((log_z(0.4 + h) - log_z(0.4 - h)) / (2 * h), abs=1e-6)
    slope = (log_z(0.4, h) - log_z(0.4, -h)) / (2 * h)
    assert direction @ found.marginals @ [-1, 1] == pytest.approx(slope, abs=1e-6)


def test_bethe_counts_both_ordered_phases_without_a_field():
    found = pmhi.log_partition(pmhi.graphs.lattice((30, 30), periodic=True), 0.8, solver="bethe")
    assert found.log_z == pytest.approx(torus_log_z(30, 0.8), rel=1e-4)


@pytest.mark.parametrize("varying", [False, True])
def test_bethe_has_no_kink_at_a_field_of_zero(varying, rng):
    strip, h = pmhi.graphs.lattice((10, 12)), 1e-7
    direction = 1 + rng.normal(size=120) * varying
    for field in (0, 1e-3, -0.02):
        low, found, high = (
            pmhi.log_partition(strip, 0.8, (field + step) * direction, solver="bethe")
            for step in (-h, 0, h)
        )
        slope = direction @ found.marginals @ [-1, 1]
        np.testing.assert_allclose(
            np.diff([low.log_z, found.log_z, high.log_z]) / h, slope, atol=0.01
        )
        np.testing.assert_allclose(
            found.marginals, pmhi.log_partition(strip, 0.8, field * direction).marginals, atol=0.03
        )


def test_bethe_reports_non_convergence(rng):
    with pytest.warns(pmhi.ReliabilityWarning, match="did not converge"):
        pmhi.log_partition(signed_graph(30, seed=0), 3.0, rng.normal(size=30), solver="bethe")


def test_untidy_arrays_give_the_same_result():
    coupling, field = SMALL_GRAPHS["lattice"], np.array([1.0, -2, 0, 3, 1, 1])
    frozen = field.copy()
    frozen.flags.writeable = False
    forms = [
        field.tolist(),
        field.astype(int),
        field.astype("f4"),
        frozen,
        np.repeat(field, 2)[::2],
    ]
    assert len({pmhi.log_partition(coupling, 1, form).log_z for form in [field, *forms]}) == 1


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((pmhi.graphs.lattice((70, 70)), 1), {}, "width 70.*solver='sample'"),
        ((pmhi.graphs.curie_weiss(10**6), 1), {"n_states": 3}, "too wide"),
        ((pmhi.graphs.lattice((9, 9)), 1), {"solver": "mean_field"}, "too sparse.*solver='auto'"),
        ((pmhi.graphs.chain(3), -1), {}, "non-negative"),
        ((pmhi.graphs.chain(3), np.nan), {}, "finite"),
        ((pmhi.graphs.chain(3), 1, [1, 2]), {}, r"shape \(3,\)"),
        ((pmhi.graphs.chain(3), 1, [1]), {}, r"shape \(3,\)"),
        ((pmhi.graphs.chain(3), 1, [1, np.nan, 0]), {}, "finite"),
        ((pmhi.graphs.chain(3), 1, [-np.inf] * 2), {"n_states": 2}, "all but one"),
        ((pmhi.graphs.chain(3), 1), {"solver": "fast"}, "'exact', 'mean_field', 'bethe'"),
        ((np.zeros((3, 3)), 1), {}, "must be a Coupling"),
    ],
)
def test_bad_input_gets_an_error_that_names_the_cause(arguments, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pmhi.log_partition(*arguments, **options)
