"""Answers on really wide graphs, where a narrow or nearly frozen part is in doubt."""

import networkx as nx
import numpy as np
import pymc as pm
import pytest
from scipy.special import expit, logsumexp

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.planning import slow_regions
from pymc_hidden_ising.planning.prepared import prepare
from tests.cases import draws_of, posterior_from, sample

LATTICE = pmhi.graphs.lattice((48, 48))
TOLERANCE = 0.1  # over three times the Monte Carlo error of 250 independent draws


def box(height, width):
    inside = np.zeros((48, 48), bool)
    inside[10 : 10 + height, 10 : 10 + width] = True
    return inside.ravel()


def given_the_rest(coupling, beta, x, inside):
    """The exact solver's result on some nodes, where the others have the signs of their data."""
    matrix = coupling.to_scipy()[inside]
    field = x[inside] + beta * matrix[:, ~inside] @ np.sign(x[~inside])
    return pmhi.log_partition(pmhi.Coupling(matrix[:, inside]), beta, field)


def balanced(inside, beta, outside, rng):
    """Data under which the patch, against the pull of all around it, is in doubt."""
    x = np.where(inside, rng.normal(0, 0.3, len(inside)), outside)
    border = LATTICE.to_scipy()[inside][:, ~inside].sum()
    x[inside] += (beta * border - 1.0 - x[inside].sum()) / inside.sum()
    return x


def probabilities(coupling, beta, x):
    with pm.Model():
        pmhi.HiddenIsingNormal("x", coupling, beta, pm.HalfNormal("theta"), observed=x)
        assert pmhi.plan().labels_reason == "the graph is too wide to sum out"
        return pmhi.label_probabilities(posterior_from(theta=np.ones((2, 500))))[1].to_numpy()


pytestmark = pytest.mark.filterwarnings("ignore::pymc_hidden_ising.MisfitWarning")


@pytest.mark.parametrize("outside", [-12.0, -1.5], ids=["pinned around it", "soft around it"])
def test_a_narrow_patch_in_doubt_is_redrawn_exactly(outside, rng):
    x = balanced(inside := box(6, 14), 1.5, outside, rng)
    exact = given_the_rest(LATTICE, 1.5, x, inside).marginals[:, 1]
    assert 0.15 < np.median(exact) < 0.85
    np.testing.assert_allclose(probabilities(LATTICE, 1.5, x)[inside], exact, atol=TOLERANCE)


def wide_patch(rng):
    """The patch's corners are held by their data, so only its two uniform labellings count."""
    inside, x = box(28, 28), np.full(48 * 48, -3.0)
    border = LATTICE.to_scipy()[inside][:, ~inside].sum(axis=1)
    x[inside] = 3.0 * border + rng.normal(0, 0.2, inside.sum())
    x[inside] -= (x[inside].sum() - 3.0 * border.sum() + 0.25) / inside.sum()
    return inside, x


def test_a_wide_patch_in_doubt_is_weighed_by_annealing_it_alone(rng):
    inside, x = wide_patch(rng)
    np.testing.assert_allclose(probabilities(LATTICE, 3.0, x)[inside], expit(-0.5), atol=TOLERANCE)


def test_a_region_that_no_block_moves_is_named(rng, monkeypatch):
    monkeypatch.setattr(slow_regions, "blocks_for", lambda *_: [])
    with pytest.warns(pmhi.ReliabilityWarning, match="784 labels.*do not mix.* 490, 491"):
        probabilities(LATTICE, 3.0, wide_patch(rng)[1])


def test_a_chain_moves_a_patch_on_which_a_parameter_depends(rng):
    x = balanced(inside := box(6, 14), 1.5, -1.5, rng)
    shifts, log_z = np.linspace(-0.05, 0.05, 41), []
    for shift in shifts:
        log_z.append(given_the_rest(LATTICE, 1.5, x + shift * inside, inside).log_z)
    weights = np.exp((scores := log_z - shifts**2 / 2e-4) - logsumexp(scores))
    with pm.Model():
        shift = pm.Normal("shift", 0, 0.01)
        z = pmhi.Ising("z", LATTICE, 1.5)
        pm.Potential("data", (x + shift * inside) * z)
        idata = sample(600, 150, compute_convergence_checks=False)
    assert draws_of(idata, "shift").mean() == pytest.approx(weights @ shifts, abs=0.0025)
    for chain in idata["posterior"]["z"].to_numpy()[..., 13 * 48 + 16]:
        assert np.count_nonzero(np.diff(chain)) > 30


def test_hubs_flip_with_their_followers_in_a_wide_network(rng):
    core = nx.random_regular_graph(6, 400, seed=0)
    for hub in range(400, 406):
        followers = range(406 + 60 * (hub - 400), 466 + 60 * (hub - 400))
        core.add_edges_from([(hub, hub - 400), *((hub, node) for node in followers)])
    coupling, inside = pmhi.Coupling.from_networkx(core, nodelist=range(766)), np.arange(766) >= 400
    x = np.where(inside, rng.normal(0, 0.15, 766), 2.0)
    exact = given_the_rest(coupling, 0.9, x, inside).marginals[:, 1]
    assert prepare(coupling, 2).exact is None and (abs(exact[:6] - 0.5) < 0.4).sum() >= 2
    np.testing.assert_allclose(probabilities(coupling, 0.9, x)[inside], exact, atol=TOLERANCE)


def test_leave_one_out_sees_that_missing_neighbours_follow_the_datum(rng):
    """Each island of missing data has one datum in its middle, and shores of both signs."""
    rows, columns = np.indices((48, 48)).reshape(2, -1)
    x = np.where(columns % 16 < 8, 9.0, -9.0) * np.where(rows % 16 < 8, 1, -1)
    centres = np.flatnonzero((rows % 16 == 8) & (columns % 16 == 8))
    islands = [(abs(rows - rows[c]) <= 2) & (abs(columns - columns[c]) <= 2) for c in centres]
    x[np.any(islands, axis=0)] = 0
    exact = []
    for island in islands:
        cavity = given_the_rest(LATTICE, 2.0, x, island).marginals[12]
        exact.append(
            np.log(cavity @ np.exp(-((9 - np.array([-1, 1])) ** 2) / 2) / np.sqrt(2 * np.pi))
        )
    x[x == 0], x[centres] = np.nan, 9.0
    with pm.Model():
        pmhi.HiddenIsingNormal("x", LATTICE, 2.0, pm.HalfNormal("theta"), observed=x)
        idata = pmhi.compute_conditional_log_likelihood(posterior_from(theta=np.ones((1, 40))))
    found = idata["log_likelihood"]["x"].sel(x_dim_0=centres).to_numpy()[0]
    np.testing.assert_allclose(np.log(40) - logsumexp(-found, axis=0), exact, atol=0.05)


@pytest.mark.filterwarnings("ignore::pymc_hidden_ising.ReliabilityWarning")
@pytest.mark.parametrize("first", [np.argmin, np.argmax])
def test_a_patch_that_the_first_draw_rules_out_is_still_found(first, rng):
    x = balanced(inside := box(6, 14), 1.5, -1.5, rng)
    thetas = rng.normal(1, 0.4, 300).clip(0.3)
    thetas = np.roll(thetas, -first(thetas))
    exact = np.mean(
        [given_the_rest(LATTICE, 1.5, t * x, inside).marginals[:, 1] for t in thetas], 0
    )
    with pm.Model():
        pmhi.HiddenIsingNormal("x", LATTICE, 1.5, pm.HalfNormal("theta"), observed=x)
        found = pmhi.label_probabilities(posterior_from(theta=[thetas]))[1].to_numpy()
    np.testing.assert_allclose(found[inside], exact, atol=TOLERANCE)
