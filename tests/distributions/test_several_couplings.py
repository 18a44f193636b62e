import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_hidden_ising as pmhi
from tests.cases import SMALL_GRAPHS, SMALL_LISTS, model_logp, posterior_from, value_of
from tests.reference import assert_follows, enumerate_labels, log_likelihood

X, BETAS = np.array([1.2, -0.3, 0.4, 2.0, -1.5, 0.1]), np.array([0.5, 0.2, 0.7])


@pytest.mark.parametrize("name", SMALL_LISTS)
def test_labels_have_the_exact_density_and_draws(name):
    exact = enumerate_labels(SMALL_LISTS[name], BETAS, 0.2)
    dist = pmhi.Ising.dist(SMALL_LISTS[name], BETAS, field=0.2)
    np.testing.assert_allclose(
        np.exp(value_of(pm.logp(dist, 2 * exact.states - 1))), exact.probabilities
    )
    many = pmhi.Ising.dist(SMALL_LISTS[name], BETAS, field=0.2, size=4000)
    assert_follows(pm.draw(many, random_seed=0, mode="FAST_COMPILE") > 0, exact)


@pytest.mark.parametrize(
    ("name", "mode"), [("cancelling", None), ("all_complete", "FAST_COMPILE"), ("forest", "JAX")]
)
def test_the_likelihood_has_a_gradient_for_each_beta(name, mode):
    couplings, densities = SMALL_LISTS[name], stats.norm.logpdf(X[:, None], [-0.8, 0.8])
    with pm.Model() as model:
        pmhi.HiddenIsingNormal(
            "x",
            couplings,
            [pm.HalfFlat(f"b{c}", default_transform=None) for c in range(3)],
            0.8,
            observed=X,
        )
    logp, gradient = model.compile_fn([model.logp(), model.dlogp()], mode=mode)(
        dict(zip(["b0", "b1", "b2"], BETAS, strict=True))
    )
    given, prior = (enumerate_labels(couplings, BETAS, log_densities=d) for d in (densities, 0))
    assert logp == pytest.approx(given.log_z - prior.log_z)
    np.testing.assert_allclose(gradient, given.mean_energy - prior.mean_energy)


def test_leading_axes_of_beta_are_still_a_batch():
    couplings, betas = SMALL_LISTS["shared_edges"], np.stack([BETAS, BETAS[::-1]])
    with pm.Model() as model:
        pmhi.HiddenPotts(
            "x", couplings, betas, pm.Normal.dist([-1, 0, 1]), observed=np.stack([X, X])
        )
    densities = stats.norm.logpdf(X[:, None], [-1, 0, 1])
    assert model_logp(model) == pytest.approx(
        sum(log_likelihood(couplings, b, densities, 0, 3) for b in betas)
    )


def test_a_panel_goes_in_and_comes_out_under_its_ids():
    areas = pmhi.Coupling.from_edgelist([("a", "b")], nodes=["a", "b"])
    couplings = pmhi.graphs.product(pmhi.graphs.chain([1990, 2000, 2010]), areas)
    x = pd.Series(
        X,
        pd.MultiIndex.from_product([[1990, 2000, 2010], ["a", "b"]], names=["year", "area"]),
        name="x",
    )
    with pm.Model():
        with pytest.raises(ValueError, match="another order"):
            pmhi.HiddenIsingNormal("x", couplings, [0.9, 0.3], 1.0, observed=x.sort_values())
        theta = pm.HalfNormal("theta")
        pmhi.HiddenIsingNormal(
            "x", couplings, [0.9, 0.3], theta, observed=couplings[0].align(x.sort_values())
        )
        found = x.to_frame().join(pmhi.label_probabilities(posterior_from(theta=[[1.0]])))
    np.testing.assert_allclose(
        found[1], enumerate_labels(list(couplings), [0.9, 0.3], X).marginals[:, 1]
    )


@pytest.mark.parametrize(
    ("coupling", "beta", "message"),
    [
        (SMALL_LISTS["forest"], 0.3, "one entry for each of the 3 couplings"),
        (SMALL_LISTS["forest"], [0.3, 0.2], "one entry for each of the 3 couplings"),
        (SMALL_LISTS["forest"], [0.3, -0.2, 0], "non-negative"),
        ([], [], "empty"),
        ([SMALL_GRAPHS["chain"], pmhi.graphs.chain(5)], [1, 1], "5 entries"),
        (
            [SMALL_GRAPHS["chain"], SMALL_GRAPHS["chain"].reindex(range(5, -1, -1))],
            [1, 1],
            "another order",
        ),
    ],
)
def test_couplings_and_betas_that_do_not_match_are_refused(coupling, beta, message):
    for build in (pmhi.log_partition, pmhi.Ising.dist):
        with pytest.raises(ValueError, match=message):
            build(coupling, beta)


@pytest.mark.parametrize("beta", [np.ones(5), np.ones(6), np.ones((6, 6))])
def test_a_beta_for_each_edge_or_node_points_to_several_couplings(beta):
    with pm.Model():
        with pytest.raises(ValueError, match="list of couplings"):
            pmhi.HiddenIsingNormal("x", SMALL_GRAPHS["chain"], beta, 1.0, observed=X)
        with pytest.raises(ValueError, match="list of couplings"):
            pmhi.Ising("z", SMALL_GRAPHS["chain"], beta, observed=np.sign(X))
