import numpy as np
import pymc as pm
import pytest
from threadpoolctl import threadpool_limits

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.samplers.equilibrium import draw_by_sweeps
from tests.cases import signed_graph, target_of
from tests.reference import Z, assert_chain_mean, torus_log_z


@pytest.mark.parametrize("beta", [0.3, 0.4407, 0.6])
def test_simulated_labels_have_the_exact_mean_energy_on_a_wide_torus(beta, rng):
    torus, h = pmhi.graphs.lattice((40, 40), periodic=True), 1e-4
    low, middle, high = (torus_log_z(40, beta + step) for step in (-h, 0, h))
    draws = [pmhi.simulate(torus, beta, 1.0, random_seed=rng).labels for _ in range(150)]
    energies = [z @ torus.to_scipy() @ z / 2 for z in draws]
    error = np.sqrt((low + high - 2 * middle) / h**2 / len(draws))
    assert abs(np.mean(energies) - (high - low) / (2 * h)) < Z * error


def test_rare_bonds_on_a_dense_graph_give_the_curie_weiss_law(rng):
    weights = (1 - np.eye(80)) / 80
    weights[0, 1] = weights[1, 0] = weights[0, 1] * (1 + 1e-9)  # so that the edges are stored
    draws = (
        2.0 * draw_by_sweeps(target_of(pmhi.Coupling(weights), 2.4, np.zeros((2, 80))), rng, 1000)
        - 1
    )
    exact = pmhi.log_partition(pmhi.graphs.curie_weiss(80), 1.2).mean_energy
    assert_chain_mean((draws.sum(axis=1) ** 2 - 80) / 160, exact)


def test_blocked_sweeps_are_exact_and_do_not_depend_on_threads():
    strip, results = pmhi.graphs.lattice((3, 40_000)), []
    field = np.random.default_rng(0).normal(size=(len(strip), 2))
    exact = pmhi.log_partition(strip, 0.7, field, n_states=2)
    target = target_of(strip, 0.7, field.T)
    for threads in (1, 2):
        labels, rng, energies = (
            exact.draw(random_seed=0)[0].astype(np.int8),
            np.random.default_rng(1),
            [],
        )
        with threadpool_limits(threads):
            for count in range(100):
                target.sweep(labels, rng, reverse=count % 2)
                energies.append(strip.n_edges - target.sweeper.discords(labels)[0])
        results.append(labels)
    np.testing.assert_array_equal(*results)
    assert_chain_mean(energies, exact.mean_energy)


def test_draws_that_cannot_be_assured_are_refused():
    with pytest.raises(ValueError, match=r"assured at beta = 2:.*frustrated"):
        pmhi.simulate(signed_graph(150, seed=0), 2.0, 1.0, random_seed=0)
    at_the_transition = pmhi.Potts.dist(pmhi.graphs.curie_weiss(2000), 4.94, n_states=10)
    with pytest.raises(ValueError, match=r"assured at beta = 4.94:.*first-order"):
        pm.draw(at_the_transition, random_seed=0, mode="FAST_COMPILE")


def test_a_complete_graph_beside_a_sparse_one_stores_no_edges(rng):
    n = 200_000
    target = target_of(
        [pmhi.graphs.curie_weiss(n), pmhi.graphs.pairs(n)], [3.0, 0.0], np.array([[0], [0.02]])
    )
    labels = np.ones(n, np.int8)
    for _ in range(15):
        target.sweep(labels, rng)
    exact = pmhi.log_partition(pmhi.graphs.curie_weiss(n), 1.5, 0.01).marginals[0, 1]
    assert labels.mean() == pytest.approx(exact, abs=Z / np.sqrt(n))
    assert target.sweeper.matrix.nnz == n


def test_a_wide_antiferromagnet_is_not_frustrated():
    repelling = pmhi.Coupling(-pmhi.graphs.lattice((40, 40)).to_scipy())
    labels = pmhi.simulate(repelling, 5.0, 1.0, random_seed=0).labels
    assert labels @ repelling.to_scipy() @ labels == 2 * repelling.n_edges


@pytest.mark.parametrize(
    "labels", [np.full(4, 2, np.int8), np.full(4, -1, np.int8), np.zeros(3, np.int8)]
)
def test_kernels_never_see_an_index_out_of_range(labels, rng):
    with pytest.raises(ValueError, match="abels"):
        target_of(pmhi.graphs.chain(4), 1.0, np.zeros((2, 4))).sweep(labels, rng)
