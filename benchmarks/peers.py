"""The library beside its peers. Each case yields (work, peer, ours, theirs, unit, target ratio)."""

from contextlib import nullcontext
from functools import partial
from unittest import mock

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from threadpoolctl import threadpool_limits

import pymc_hidden_ising as pmhi
from benchmarks import harness
from benchmarks.harness import draws_per_second, gradient_call, sample, seconds, warm_seconds
from pymc_hidden_ising import graphs
from pymc_hidden_ising.planning.prepared import prepare
from pymc_hidden_ising.steps import leap

RNG = np.random.default_rng(2027)
RATES = "/s"  # units that end in this are better when larger


def paper_model(coupling, beta, x):
    with pm.Model() as model:
        theta = pm.Normal("theta", 0, 3, shape=x.shape[1:], initval=np.full(x.shape[1:], 0.7))
        pmhi.HiddenIsingNormal("x", coupling, beta, theta, observed=x)
    return model


def curie_weiss_gradient():
    for n, beta in ((10**4, 0.8), (10**4, 1.5), (10**4, 3), (10**5, 1.5), (10**6, 1.5)):
        coupling, repeats = graphs.curie_weiss(n), 10**7 // n
        x = pmhi.simulate(coupling, beta, 0.7, random_seed=RNG).x
        with pm.Model() as peer:
            theta = pm.Normal("theta", 0, 3, initval=0.7)
            pm.Mixture("x", [0.5, 0.5], [pm.Normal.dist(-theta), pm.Normal.dist(theta)], observed=x)
        times = (
            warm_seconds(gradient_call(m), repeats) * 1e9 / n
            for m in (paper_model(coupling, beta, x), peer)
        )
        yield (
            f"Curie-Weiss logp and gradient, n = {n:,}, beta {beta}",
            "pm.Mixture",
            *times,
            "ns a node",
            5,
        )


def curie_weiss_posterior():
    n, beta, coupling = 10_000, 1.5, graphs.curie_weiss(10_000)
    for truth in ([0.6, 0.4], 0.7):
        x = pmhi.simulate(coupling, beta, truth, random_seed=RNG).x
        with pm.Model() as by_hand:
            theta = pm.Normal("theta", 0, 3, shape=x.shape[1:], initval=truth)
            u = pm.Uniform("u", -1, 1, initval=0.8 * np.sign(x.mean()))
            field = beta * u + pt.dot(theta, x.T.copy())
            penalty = n * ((theta**2).sum() + beta * u**2) / 2
            pm.Potential("m_n", (pt.softplus(2 * field) - field).sum() - penalty)
        ours, theirs = (
            draws_per_second(sample(model, 20_000, nuts_sampler="nutpie"), "theta")
            for model in (paper_model(coupling, beta, x), by_hand)
        )
        work = f"Effective draws of theta, n = 10,000, d = {np.size(truth)}"
        yield work, "-n·M_n as a Potential, nutpie", ours, theirs, "/s", 2
    with pm.Model() as naive:
        theta = pm.Normal("theta", 0, 3, initval=0.7)
        z = 2 * pm.Bernoulli("z", 0.5, shape=n, initval=x > 0) - 1
        pm.Potential("ising", beta * z.sum() ** 2 / (2 * n))
        pm.Normal("x", theta * z, observed=x)
    idata = sample(naive, 100, tune=30)
    drawing = harness.sampling_seconds(idata) * 100 / 130
    theirs = harness.effective_draws(idata, "theta") / drawing
    yield work, "Bernoulli labels, a Potential", ours, theirs, "/s", 1000


def chain_gradient():
    from hmmlearn.hmm import GaussianHMM

    peer, stay = GaussianHMM(2, implementation="scaling"), 1 / (1 + np.exp(-2))
    peer.startprob_, peer.transmat_ = (
        np.full(2, 0.5),
        np.array([[stay, 1 - stay], [1 - stay, stay]]),
    )
    peer.means_, peer.covars_ = np.array([[-0.7], [0.7]]), np.ones((2, 1))
    for n in (10**4, 10**6):
        x = pmhi.simulate(graphs.chain(n), 1.0, 0.7, random_seed=RNG).x
        calls = (
            gradient_call(paper_model(graphs.chain(n), 1.0, x)),
            lambda x=x: peer.score_samples(x[:, None]),
        )
        times = (warm_seconds(call, 10**7 // n) * 1e9 / n for call in calls)
        yield f"Chain logp and gradient, n = {n:,}", "hmmlearn", *times, "ns a node", 2


def chain_posterior():
    from pymc_extras import marginalize
    from pymc_extras.distributions import DiscreteMarkovChain

    n, stay = 1000, 1 / (1 + np.exp(-2))
    x = pmhi.simulate(graphs.chain(n), 1.0, 0.7, random_seed=RNG).x
    with pm.Model() as peer:
        transitions, first = (
            np.array([[stay, 1 - stay], [1 - stay, stay]]),
            pm.Categorical.dist([0.5, 0.5]),
        )
        z = DiscreteMarkovChain("z", P=transitions, init_dist=first, steps=n - 1)
        pm.Normal("x", pm.Normal("theta", 0, 3) * (2 * z - 1), observed=x)
    models = paper_model(graphs.chain(n), 1.0, x), marginalize(peer, ["z"])
    rates = (draws_per_second(sample(m, 5000, nuts_sampler="nutpie"), "theta") for m in models)
    yield "Chain posterior, effective draws, n = 1,000", "pymc-extras", *rates, "/s", 10


def elimination():
    import dimod
    from dwave.samplers import TreeDecompositionSampler

    for shape in ((12, 100), (16, 16)):
        coupling = graphs.lattice(shape)
        field, edges = RNG.normal(size=len(coupling)), coupling.to_networkx().edges
        model = dimod.BQM(dict(enumerate(-field)), dict.fromkeys(edges, -0.4), 0, "SPIN")
        best_order = np.arange(len(coupling)).reshape(shape).T.ravel().tolist()

        def ours(shape=shape, field=field):  # a new graph, so its search for an order is timed too
            return pmhi.log_partition(graphs.lattice(shape), 0.4, field).log_z

        for label, order in (("its own order", None), ("given the best order", best_order)):

            def theirs(model=model, order=order):
                found = TreeDecompositionSampler().sample(
                    model, beta=1, marginals=True, elimination_order=order
                )
                return found.info["log_partition_function"]

            assert np.isclose(ours(), theirs())
            work = f"log Z and marginals, {shape[0]}×{shape[1]}"
            yield (
                work,
                f"dwave-samplers, {label}",
                1e3 * seconds(ours, 5),
                1e3 * seconds(theirs),
                "ms",
                20,
            )


def sweeps():
    for side, figures in ((128, (832, 949)), (512, (47, 53))):
        graph, labels = prepare(graphs.lattice((side, side)), 2), np.zeros(side * side, np.int8)
        critical = graph.target([np.log(1 + np.sqrt(2))], np.zeros((2, 1)))
        for _ in range(100):
            critical.sweep(labels, RNG)
        kernels = {
            "Swendsen-Wang": partial(critical.clusters, labels, RNG),
            "Gibbs": partial(critical.sites, labels, RNG),
        }
        for (name, kernel), figure in zip(kernels.items(), figures, strict=True):
            yield (
                f"{name} sweeps, {side}×{side}",
                "bayesImageS †",
                1 / seconds(kernel, 200),
                figure,
                "/s",
                4,
            )


def annealed_exchange():
    """Plain exchange is our own move with nothing annealed, so its kernels and tuning are ours."""
    rng = np.random.default_rng(2027)
    coupling, covariates = graphs.lattice((40, 40)), rng.normal(size=(1600, 2))
    labels = pm.draw(pmhi.Ising.dist(coupling, 0.3, field=covariates @ [0.3, -0.2]), random_seed=1)
    plain = mock.patch.object(leap.Leap, "_n_levels", lambda *arguments: 0)
    x, rates = rng.normal(0.8 * labels), []
    for patch in (nullcontext(), plain):
        with pm.Model(), patch:
            beta, slopes = pm.Uniform("beta", 0, 0.6), pm.Normal("slopes", 0, 0.5, shape=3)
            field = slopes[0] + covariates @ slopes[1:]
            theta = pm.HalfNormal("theta", 2)
            pmhi.HiddenIsingNormal("x", coupling, beta, theta, field=field, observed=x)
            idata, drawing = harness.timed_sample(
                draws=15_000 if rates else 4000, chains=1, cores=1
            )
        effective = harness.effective_draws_by_chain(idata, ["beta", "slopes"]).min()
        rates.append((effective / drawing, effective / idata["posterior"].sizes["draw"]))
    (ours, per_draw), (theirs, _) = rates
    work = f"Effective draws of 4 prior parameters, 40×40 ({per_draw:.2f} a draw)"
    yield work, "plain exchange", ours, theirs, "/s", 5


def second_run():
    script = """
import numpy as np, pymc as pm
{imports}
x = np.random.default_rng(0).normal(np.repeat([-1, 1], [100, 400]))
with pm.Model():
    theta = pm.Normal("theta", 0, 3)
    {likelihood}
    pm.sample(random_seed=1)
"""
    ours = 'pmhi.HiddenIsingNormal("x", pmhi.graphs.curie_weiss(500), 1.2, theta, observed=x)'
    theirs = 'pm.NormalMixture("x", [0.5, 0.5], pm.math.stack([-theta, theta]), 1, observed=x)'
    sources = (
        script.format(imports="import pymc_hidden_ising as pmhi", likelihood=ours),
        script.format(imports="", likelihood=theirs),
    )
    times = (
        warm_seconds(lambda source=source: harness.run_script(source), 3) for source in sources
    )
    yield "A small model's second run, whole script", "pm.NormalMixture", *times, "s", 0.8


def point_estimate():
    from sklearn.mixture import GaussianMixture

    coupling = graphs.curie_weiss(10**6)
    x = pmhi.simulate(coupling, 1.5, RNG.normal(0, 0.3, 10), random_seed=RNG).x
    theirs = seconds(lambda: GaussianMixture(2, covariance_type="spherical", random_state=0).fit(x))
    ours = warm_seconds(lambda: pmhi.estimate(x, coupling, 1.5))
    yield "`estimate`, n = 1,000,000, d = 10", "scikit-learn", ours, theirs, "s", 10


def variational_fit():
    coupling = graphs.curie_weiss(5000)
    with paper_model(coupling, 1.5, pmhi.simulate(coupling, 1.5, [0.5, 0.4], random_seed=RNG).x):
        ours = warm_seconds(pmhi.fit_mean_field)
        theirs = warm_seconds(lambda: pm.fit(progressbar=False).sample(1000), 1)
    yield "`fit_mean_field`, n = 5,000", "pm.fit (ADVI)", ours, theirs, "s", 10


def study():
    def run(replicates):
        options = {"methods": ["iid", "mean_field"], "replicates": replicates, "progressbar": False}
        return seconds(
            lambda: pmhi.efficiency_study(graphs.curie_weiss(2000), [1.5], [0.5, 0.4], **options)
        )

    run(2)
    yield "10,000 replicates of two methods, n = 2,000", "the target", run(10_000), 10, "s", 1


CASES = [
    curie_weiss_gradient,
    curie_weiss_posterior,
    chain_gradient,
    chain_posterior,
    elimination,
    sweeps,
    annealed_exchange,
    second_run,
    point_estimate,
    variational_fit,
    study,
]


def run(only):
    harness.print_header("Work", "Peer", "Ours", "Peer's", "Unit", "Ratio", "Target")
    for case in CASES:
        if only and case.__name__ not in only:
            continue
        with threadpool_limits(1):
            for work, peer, ours, theirs, unit, target in case():
                ratio = ours / theirs if unit.endswith(RATES) else theirs / ours
                verdict = f"{target:,}×" + ("" if ratio >= target else ", **missed**")
                cells = map(harness.number, (ours, theirs))
                harness.print_row(work, peer, *cells, unit, harness.number(ratio) + "×", verdict)
