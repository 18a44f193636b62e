import re

import numpy as np
import pymc as pm
import pytest

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.planning.prepared import prepare
from pymc_hidden_ising.solvers.knots import StuckError
from pymc_hidden_ising.solvers.path_sampling import PathTable
from tests.cases import value_of, widened
from tests.reference import Z, curie_weiss_potts_log_z, torus_log_z

DENSE = pmhi.graphs.curie_weiss(1000)


def torus_table(side):
    return prepare(pmhi.graphs.lattice((side, side), periodic=True), 2).table(
        [1.0], np.zeros((2, 1))
    )


def test_the_table_matches_the_closed_form_on_a_torus():
    table = torus_table(40)

    def exact(strength):
        return torus_log_z(40, strength / 2) - strength * 1600

    for strength in (0.1, 0.5, 0.8, 0.86, 0.8814, 0.9, 1.0, 1.4, 2.0, 3.0):
        log_z, error = table.log_z(strength)
        assert abs(log_z - exact(strength)) < Z * error
    assert table.log_z(0)[0] == pytest.approx(1600 * np.log(2))
    log_z, error = table.log_z(2000)
    assert abs(log_z - np.log(2)) < Z * error


@pytest.mark.parametrize("sd", [0.35, 2.0])
@pytest.mark.parametrize("beta", [0.3, 0.75, 1.5])
def test_a_density_under_a_varying_field_is_right_or_refused(sd, beta, rng):
    narrow, field = pmhi.graphs.lattice((7, 45)), rng.normal(0, sd, 315)
    right, wide = (
        pm.logp(pmhi.Ising.dist(c, beta, field=field), np.ones(315, int))
        for c in (narrow, widened(narrow))
    )
    try:
        assert value_of(wide) == pytest.approx(value_of(right), abs=1)
    except ValueError as error:
        assert beta > 0.44
        assert "cannot be assured from beta" in str(error)


@pytest.mark.parametrize("beta", [2.5, 3.3, 3.5, 4.5])
def test_around_a_first_order_transition_a_density_is_right_or_inside_the_named_range(beta):
    n = len(DENSE)
    exact = -curie_weiss_potts_log_z(n, beta)
    logp = pm.logp(pmhi.Potts.dist(DENSE, beta, n_states=4), np.zeros(n, int))
    try:
        assert value_of(logp) == pytest.approx(exact, abs=1)
    except ValueError as error:
        low, high = re.search(r"assured from beta = ([\d.]+) to ([\d.]+)", str(error)).groups()
        assert 2.6 < float(low) <= beta <= float(high) < 4.4


def test_a_cell_that_never_passes_its_test_is_never_used(monkeypatch):
    monkeypatch.setattr(PathTable, "_fit", lambda *_: None)
    table = prepare(pmhi.graphs.lattice((6, 7)), 2).table([1.0], np.zeros((2, 1)))
    with pytest.raises(StuckError):
        table.log_z(0.4)
