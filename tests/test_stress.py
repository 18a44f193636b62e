"""Extreme but legal inputs, in a process with capped memory and time."""

import itertools
import resource
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_hidden_ising as pmhi
from tests.cases import draws_of, posterior_from, sample
from tests.reference import assert_chain_mean, enumerate_labels, log_likelihood

BETAS, SIGNALS = (0, 1e-12, 1, 1000), (0, 1, 1000)


def graphs():
    yield from (pmhi.graphs.curie_weiss(n) for n in (1, 2, 7))
    yield from (pmhi.graphs.chain(n) for n in (1, 2))
    yield pmhi.Coupling(np.zeros((3, 3)))
    yield pmhi.Coupling.from_edgelist([(0, 1), (1, 2), (0, 2), (3, 4)], nodes=range(6))


def check_densities_and_answers():
    for coupling, missing in itertools.product(graphs(), (False, True)):
        with pm.Model() as model:
            data = pm.Data("data", np.zeros(len(coupling)))
            beta = pm.HalfFlat("beta", default_transform=None)
            pmhi.HiddenIsingNormal("x", coupling, beta, pm.Flat("theta"), observed=data)
        function = model.compile_fn([model.logp(), model.dlogp()], mode="FAST_COMPILE")
        for beta, theta in itertools.product(BETAS, SIGNALS):
            x = pmhi.simulate(coupling, beta, theta, random_seed=0).x + (np.nan if missing else 0)
            data.set_value(x)
            densities = np.nan_to_num(stats.norm.logpdf(x[:, None], [-theta, theta]))
            logp, gradient = function({"beta": float(beta), "theta": float(theta)})
            assert logp == pytest.approx(log_likelihood(coupling, beta, densities), abs=1e-7)
            assert np.isfinite(gradient).all()
            if theta and beta in (0, 1000):
                idata = posterior_from(beta=[[float(beta)]], theta=[[float(theta)]])
                exact = enumerate_labels(coupling, beta, log_densities=densities).marginals
                np.testing.assert_allclose(
                    pmhi.label_probabilities(idata, model=model), exact, atol=1e-8
                )
                terms = pmhi.compute_conditional_log_likelihood(idata, model=model)
                assert np.isfinite(terms["log_likelihood"]["x"]).all()


def expected_refusal(coupling, method):
    if method in ("mean_field", "amle") and not coupling.diagnose().mean_field_valid:
        return "mean-field approximation is not valid"
    return "too wide to sum out" if method == "mle" and len(coupling) == 1600 else None


def check_estimators():
    couplings = [*graphs(), pmhi.graphs.curie_weiss(500), pmhi.graphs.lattice((40, 40))]
    for coupling, beta, theta in itertools.product(couplings, BETAS, SIGNALS):
        x = pmhi.simulate(coupling, beta, [theta, 0], random_seed=0).x
        for method in ("auto", "iid", "mean_field", "amle", "mle"):
            if refusal := expected_refusal(coupling, method):
                with pytest.raises(ValueError, match=refusal):
                    pmhi.estimate(x, coupling, beta, method=method)
                continue
            found = pmhi.estimate(x, coupling, beta, method=method)
            assert np.isfinite(found.theta).all()
            assert not np.isnan(found.conf_int()).any()
            assert found.converged or found.problems
            if theta == 1000:
                assert found.theta[0] == pytest.approx(1000, abs=5)
        test = pmhi.estimate_beta(x)
        assert not np.isnan([test.p_value, test.beta, test.se, *test.conf_int()]).any()
        assert not theta or 0 <= pmhi.score_test(x, [theta, 0], coupling, beta).p_value <= 1


def check_sampled_labels():
    wide, options = pmhi.graphs.lattice((25, 25)), {"draws": 400, "tune": 200, "chains": 1}
    with pm.Model():
        data, beta = pm.Data("data", np.zeros(len(wide))), pm.Data("beta", 0.0)
        mu = pm.Normal("mu", [-1000, 0, 1000], 1)
        pmhi.HiddenPotts("x", wide, beta, pm.Normal.dist(mu), observed=data)
        for value, x in ((0, np.nan), (1000, np.nan), (0.5, 1000.0), (1000, 1000.0)):
            pm.set_data({"beta": value, "data": np.full(len(wide), x)})
            idata = sample(**options)
            # Empty classes, and all classes when there are no data, keep their prior.
            assert_chain_mean(draws_of(idata, "mu"), [-1000, 0, 1000])
            probabilities = pmhi.label_probabilities(idata)
            assert np.isfinite(probabilities.to_numpy()).all()
            assert np.isnan(x) or (probabilities[2] == 1).all()
    for coupling in graphs():
        with pm.Model():
            pmhi.Ising("z", coupling, 1000.0, field=0.1, solver="sample")
            labels = draws_of(sample(**options, compile_kwargs={"mode": "FAST_COMPILE"}), "z")
        assert_chain_mean(labels > 0, enumerate_labels(coupling, 1000, 0.1).marginals[:, 1])


def check_absurd_sizes_are_refused():
    builders, solve = pmhi.graphs, pmhi.log_partition
    for message, call in (
        ("n must be at most", lambda: builders.curie_weiss(10**12)),
        ("limit of .* for random families", lambda: builders.random_regular(10**6, 10**4)),
        ("too wide to sum out", lambda: solve(builders.lattice((26, 26)), 1.0)),
        (
            "edges is past the limit",
            lambda: solve(builders.curie_weiss(10**5), 1.0, solver="bethe"),
        ),
        (
            "nodes times states must be at most",
            lambda: solve(builders.curie_weiss(10**8), 1.0, n_states=100),
        ),
        ("size must be at most", lambda: solve(builders.chain(10**6), 1.0).draw(10**6)),
        (
            "limit of .* values",
            lambda: pmhi.simulate(builders.curie_weiss(10**8), 1.0, np.ones(1000)),
        ),
        ("columns, past the limit", lambda: pmhi.estimate(np.ones((2, 10**6)))),
    ):
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("check", [name for name in list(globals()) if name.startswith("check_")])
def test_extreme_inputs_give_the_right_answer_or_a_clear_error(check):
    command = [sys.executable, "-m", "tests.test_stress", check]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[1], timeout=400, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (4 * 2**30, 4 * 2**30))
    warnings.simplefilter("ignore", pmhi.ReliabilityWarning)
    globals()[sys.argv[1]]()
