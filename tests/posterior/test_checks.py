"""The warnings that answers give, and their remedies."""

import re

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import ndimage, stats

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.results.arviz_hosts import build_results, read_groups
from tests.cases import posterior_from, sample
from tests.reference import Z

LATTICE = pmhi.graphs.lattice((40, 40))


def noise(rng, smoothing, side=40):
    values = ndimage.gaussian_filter(rng.normal(size=(side, side)), smoothing, mode="wrap")
    return values.ravel() / values.std()


def spatial_model(kind, errors, rng, gap=3.0, coupling=LATTICE):
    """A model that is right if the errors are independent, and draws at the truth."""
    n, mu = len(coupling), np.array([0, gap])
    states = pm.draw(pmhi.Potts.dist(coupling, 0.8, n_states=2), random_seed=0, mode="FAST_COMPILE")
    x, offsets = mu[states] + errors, np.exp(np.linspace(1, 4, n))
    with pm.Model() as model:
        means = pm.Flat("mu", shape=2)
        classes = pm.Normal.dist(means)
        if kind == "reader":
            order, z = rng.permutation(n), pmhi.Potts("z", coupling, 0.8, n_states=2)
            pm.Normal("x", means[z[order]] + offsets, observed=x[order] + offsets)
            return model, posterior_from(mu=[[mu]])
        if kind == "vector":
            x = np.c_[mu[states, None] + rng.normal(size=(n, 3)), x]
            classes = [pm.MvNormal.dist(means[k] * np.ones(4), np.eye(4)) for k in range(2)]
        elif kind == "counts":
            x = stats.poisson.ppf(stats.norm.cdf(errors), offsets * np.exp(mu[states] / 4))
            classes = pm.Poisson.dist(offsets[:, None] * pm.math.exp(means / 4))
        x[::17] = np.nan
        pmhi.HiddenPotts("x", coupling, 0.8, classes, observed=x)
    return model, posterior_from(mu=[[mu]])


@pytest.mark.parametrize("kind", ["scalar", "vector", "counts", "reader"])
def test_correlated_residuals_get_one_warning_with_their_size(kind, rng):
    errors = noise(rng, 0.6)
    model, idata = spatial_model(kind, errors, rng, gap=6.0)
    with pytest.warns(pmhi.MisfitWarning, match="correlated") as caught:
        pmhi.label_probabilities(idata, model=model)
    (size,) = [float(re.search(r"\d\.\d\d", str(w.message))[0]) for w in caught]
    pairs = LATTICE.to_scipy().nonzero()
    assert size == pytest.approx(
        stats.spearmanr(errors[pairs[0]], errors[pairs[1]])[0], abs=Z / LATTICE.n_edges**0.5
    )


@pytest.mark.parametrize("gap", [0.5, 1.5, 4.0])
@pytest.mark.parametrize("kind", ["scalar", "vector", "counts", "reader"])
def test_a_right_model_is_quiet_however_its_classes_overlap(kind, gap, rng):
    model, idata = spatial_model(kind, noise(rng, 0), rng, gap)
    pmhi.recover_labels(idata, model=model, random_seed=0)


def test_a_trivial_correlation_is_quiet_though_significant(rng):
    coupling, errors = pmhi.graphs.lattice((150, 150)), noise(rng, 0.39, 150)
    assert 10 / coupling.n_edges**0.5 < np.mean(errors[1:] * errors[:-1]) < 0.1
    model, idata = spatial_model("scalar", errors, rng, coupling=coupling)
    pmhi.recover_labels(idata, model=model, random_seed=0)


@pytest.mark.parametrize("remedy", ["components", "spacing"])
def test_the_remedies_for_a_misfit_work(remedy, rng):
    smooth, states = noise(rng, 1, 80), np.repeat([-3, 3], 3200)
    x = states + smooth + rng.normal(size=6400)

    def answer(x, offsets=0.0):
        with pm.Model():
            classes = [pm.Normal.dist(offsets - 3), pm.Normal.dist(offsets + pm.Flat("a"))]
            side = int(x.size**0.5)
            pmhi.HiddenIsing(
                "x", pmhi.graphs.lattice((side, side)), 0.4, classes, observed=x.ravel()
            )
            pmhi.recover_labels(posterior_from(a=[[3.0]]), random_seed=0)

    with pytest.warns(pmhi.MisfitWarning):
        answer(x)
    answer(x, smooth) if remedy == "components" else answer(x.reshape(80, 80)[::4, ::4])


def counts_answer(family):
    with pm.Model():
        rates = pm.Uniform("a") * np.arange(5.0, 25)
        classes = [family(rates), family(rates / 2)]
        pmhi.HiddenIsing("x", pmhi.graphs.chain(20), 0.5, classes, observed=np.ones(20))
        return pmhi.label_probabilities(posterior_from(a=[[0.5]]), align=False)


@pytest.mark.filterwarnings("ignore:The class .* is empty")
@pytest.mark.filterwarnings("ignore:Scan return signature")  # inside PyMC 5's Truncated
@pytest.mark.parametrize(
    "family",
    [
        lambda rate: pm.CustomDist.dist(rate, logp=lambda x, mu: -abs(x - mu), dtype="int64"),
        lambda rate: pm.Truncated.dist(pm.Poisson.dist(rate / 1e6), lower=1, max_n_steps=5),
        lambda rate: pm.Binomial.dist(pm.math.ceil(rate), 0.5),
        lambda rate: pm.NegativeBinomial.dist(rate * 1e17, 1e-4),
    ],
    ids=["no random", "rejects too often", "float n", "huge rate"],
)
def test_components_that_cannot_be_drawn_from_still_get_answers(family):
    np.testing.assert_allclose(counts_answer(family).sum(axis=1), 1)


def test_a_reader_without_observations_leaves_the_prior():
    with pm.Model():
        z = pmhi.Ising("z", pmhi.graphs.chain(20), 0.5)
        pm.Normal("x", pm.Flat("a") * z[np.arange(0)], observed=np.empty(0))
        found = pmhi.label_probabilities(posterior_from(a=[[1.0]]), align=False)
    np.testing.assert_allclose(found, 0.5)


def test_the_residual_check_hides_no_error_but_that_of_a_draw(monkeypatch):
    def broken(laws):
        raise ValueError("not from a draw")

    monkeypatch.setattr("pymc_hidden_ising.posterior.misfit.observations", broken)
    with pytest.raises(ValueError, match="not from a draw"):
        counts_answer(lambda rate: pm.Poisson.dist(rate / 3))


def with_statistics(mu, **statistics):
    count = np.shape(mu)[1]
    group = {k: (("chain", "draw"), np.outer(v, np.ones(count))) for k, v in statistics.items()}
    posterior = posterior_from(mu=mu)["posterior"]["mu"].to_dataset()
    return build_results(
        {"posterior": posterior, "sample_stats": xr.Dataset(group, {"chain": range(len(mu))})}
    )


def steps_model(beta, n_states=2, prior=0):
    """Three levels of data, which two classes can share out in two ways."""
    x = np.random.default_rng(0).normal(np.repeat([-4, 3, 5], 30), 2)
    with pm.Model() as model:
        classes = pm.Normal.dist(pm.Normal("mu", prior, 5, shape=n_states), 2)
        pmhi.HiddenPotts("x", pmhi.graphs.lattice((30, 3)), beta, classes, observed=x)
    return model


MODES = np.array([[0, 5.5], [-4, 4.0]])[:, None]


@pytest.mark.filterwarnings("ignore::pymc_hidden_ising.MisfitWarning")
@pytest.mark.parametrize(
    ("statistics", "columns"),
    [
        ({"lp": [-9, -2]}, {"lp": [-9, -2]}),
        ({"sampler_0__model_logp": [0, -5], "sampler_1__model_logp": [-9, -2]}, {"lp": [-9, -2]}),
        ({"lp": [5, 1], "mode_mass": [-9, -2]}, {"lp": [5, 1], "mode_mass": [-9, -2]}),
        ({"lp": [-9, -2], "mode_mass": [np.nan] * 2}, {"lp": [-9, -2]}),
    ],
)
def test_the_best_chain_has_the_most_mass_or_else_the_highest_lp(statistics, columns):
    idata = with_statistics(MODES, **statistics)
    with steps_model(1.0):
        table = pmhi.compare_chains(idata)
        with pytest.warns(pmhi.ReliabilityWarning, match=r"lower by 7\.0.*chain=\[1\]") as caught:
            pmhi.label_probabilities(idata)
        pmhi.label_probabilities(idata.sel(chain=[1]))
    assert table.iloc[:, :-3].to_dict("list") == columns
    assert table["agreement"][1] == 1
    assert not re.search("fewer|[Bb]eta", str(caught[0].message))


def test_chains_that_cannot_be_ranked_are_not():
    with steps_model(1.0), pytest.warns(pmhi.ReliabilityWarning, match="no lp to rank"):
        pmhi.label_probabilities(posterior_from(mu=MODES))


def quick_sample(**options):
    quick = {"compile_kwargs": {"mode": "FAST_COMPILE"}, "compute_convergence_checks": False}
    return sample(20, 30, **quick, **options)


def test_a_beta_far_above_the_critical_one_is_named_and_the_advised_one_works():
    stuck = with_statistics(np.array([[1, 30], [-4, 4.0]])[:, None], lp=[-9, -2])
    with steps_model(6.0), pytest.warns(pmhi.ReliabilityWarning) as caught:
        pmhi.label_probabilities(stuck)
    empty, disagreement = (str(w.message) for w in caught)
    assert "critical" in empty
    assert "fewer" not in empty + disagreement
    with steps_model(float(re.search(r"at most (\d+\.?\d*)", disagreement)[1])):
        pmhi.label_probabilities(quick_sample(initvals={"mu": [-1, 1]}))


def test_fewer_classes_are_advised_only_for_more_than_two_and_then_work():
    with steps_model(1.0, 3), pytest.warns(pmhi.ReliabilityWarning, match="empty.*fewer"):
        pmhi.label_probabilities(posterior_from(mu=[[[-4, 4, 30.0]]]))
    with steps_model(1.0):
        pmhi.label_probabilities(posterior_from(mu=[[[-4, 4.0]]]))


@pytest.mark.filterwarnings("ignore::UserWarning:zarr")
@pytest.mark.skipif(pm.__version__ < "6", reason="PyMC 5 needs zarr 2, and nutpie zarr 3")
def test_chains_in_a_zarr_trace_have_their_lp():
    zarr = pytest.importorskip("zarr")
    from pymc.backends.zarr import ZarrTrace

    with steps_model(1.0, prior=[-4, 4]):
        idata = quick_sample(trace=ZarrTrace(zarr.storage.MemoryStore()))
        found = pmhi.compare_chains(idata)["lp"]
    expected = read_groups(idata)["sample_stats"]["sampler_0__model_logp"].mean("draw")
    np.testing.assert_allclose(found, expected)
