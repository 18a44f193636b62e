"""The judge in benchmarks/twins.py: a few of its seeds, and checks of the judge itself."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

from benchmarks.twin_density import Density, LayerDensity, torus_log_z
from benchmarks.twin_exact import exact_posterior
from benchmarks.twin_model import UNKNOWN, Layer, Parameter, Twin
from benchmarks.twin_verdict import compare
from benchmarks.twins import judge
from pymc_hidden_ising import graphs
from tests.reference import Z, enumerate_labels

MU = np.array([-1.0, 1.0])
EXCHANGEABLE = Parameter("mu", "normal", 2.0, 0.0, (2,), "states")
NEARLY_EXCHANGEABLE = replace(EXCHANGEABLE, centre=0.3 * MU)
DISTINCT = replace(EXCHANGEABLE, scale=0.7, centre=MU)


def ising_twin(coupling, x, parameters, **changes):
    n = len(x)
    layer = Layer(
        "x", "hidden", True, 2, [coupling], [coupling], np.ones(1), "normal", "mu", x[:, None],
        np.ones((n, 1)), np.ones(1), np.full(n, UNKNOWN),
    )  # fmt: skip
    truth = {"beta": np.array(0.5), "mu": MU, "sigma": np.array(1.0)}
    return Twin(parameters, [replace(layer, **changes)], truth, False, "")


class Stripes:
    """A chain in stripes, and draws from its exact posterior with the low state first."""

    def __init__(self, prior, n_known=0):
        rng, states = np.random.default_rng(0), np.arange(100) // 10 % 2
        known = np.where(np.arange(100) < n_known, states, UNKNOWN)
        self.twin = ising_twin(graphs.chain(100), rng.normal(MU[states]), [prior], known=known)
        self.exact = exact_posterior(self.twin, rng)
        points, weights, _ = exact_posterior(self.twin, rng)
        points = np.sort(points) if self.twin.is_exchangeable else points
        weights = weights * (points[:, 0] < points[:, 1])
        self.draws = rng.choice(points, (2, 1000), p=weights / weights.sum())
        self.table = Density(self.twin).marginals(self.draws[0]).mean(axis=0)

    def verdict(self, draws, table, warned=()):
        return compare(self.twin, self.exact, draws, [table]).verdict(warned)


@pytest.fixture(scope="module")
def stripes():
    return Stripes(EXCHANGEABLE)


@pytest.mark.parametrize("seed", [0, 6, 10], ids=["pinned lattice", "unknown beta", "hubs"])
def test_the_sampler_is_right(seed):
    outcome = judge(seed)
    assert outcome.verdict == "right", f"{outcome}\n{outcome.details}"


class TestTheExactAnswer:
    @pytest.mark.parametrize("prior", [EXCHANGEABLE, DISTINCT], ids=["exchangeable", "distinct"])
    def test_agrees_with_enumeration_on_a_grid(self, prior, rng):
        coupling, x = graphs.lattice((2, 3)), np.array([-1.9, -1.2, 1.5, np.nan, 0.3, 2.2])
        axis = np.linspace(-9, 9, 181)
        grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
        labels = enumerate_labels(coupling, 0.5)
        densities = np.nansum(stats.norm.logpdf(x, grid[:, labels.states]), axis=2)
        log_prior = stats.norm.logpdf(grid, prior.centre, prior.scale).sum(axis=1)
        chances = softmax(logsumexp(densities, b=labels.probabilities, axis=1) + log_prior)

        twin = ising_twin(coupling, x, [prior])
        exact = exact_posterior(twin, rng)
        fold = np.sort if twin.is_exchangeable else np.array
        for power in (1, 2):
            values = fold(grid) ** power
            error = np.sqrt(chances @ (values - chances @ values) ** 2 / exact.effective_size)
            gap = exact.weights @ fold(exact.points) ** power - chances @ values
            np.testing.assert_array_less(abs(gap), Z * error)

    @pytest.mark.parametrize("by", ["labels", "data"])
    def test_pinning_agrees_with_enumeration(self, by, rng):
        torus, states = graphs.lattice((3, 3), periodic=True), rng.integers(2, size=9)
        pinned = np.arange(9) > 3
        precision = np.where(pinned & (by == "data"), 400.0, 1.0)[:, None]
        known = np.where(pinned & (by == "labels"), states, UNKNOWN)
        x = rng.normal(MU[states], precision[:, 0] ** -0.5)
        twin = ising_twin(
            torus, x, [], pinned=pinned, precision=precision, known=known, torus_side=3
        )
        density, gaps = LayerDensity(twin.layers[0]), []
        for beta, mu in [(0.2, MU), (0.7, 1.1 * MU[::-1])]:
            terms = stats.norm.logpdf(x[:, None], mu, precision**-0.5)
            terms[known != UNKNOWN, 1 - known[known != UNKNOWN]] = -np.inf
            given = enumerate_labels(torus, beta, log_densities=terms)
            values = twin.truth | {"beta": beta, "mu": mu}
            log_likelihood, marginals = density.solve(values)
            np.testing.assert_allclose(marginals, given.marginals, atol=1e-9)
            assert density.pinning_error(values) < 1e-9
            gaps.append(log_likelihood - given.log_z + enumerate_labels(torus, beta).log_z)
        assert gaps[0] == pytest.approx(gaps[1], abs=1e-8)

    def test_the_torus_is_on_the_potts_scale(self):
        exact = enumerate_labels(graphs.lattice((3, 3), periodic=True), 0.8, n_states=2)
        assert torus_log_z(3, 0.8) == pytest.approx(exact.log_z)


class TestTheVerdict:
    def test_exact_draws_are_right_in_any_numbering(self, stripes):
        mixed = np.stack([stripes.draws[0], stripes.draws[1, :, ::-1]])
        assert stripes.verdict(mixed, stripes.table[:, ::-1]) == ("right", "")

    def test_a_shifted_parameter_is_silent(self, stripes):
        shifted = stripes.draws + 0.4 * stripes.draws.std(axis=(0, 1))
        assert stripes.verdict(shifted, stripes.table) == ("SILENT", "parameter")

    def test_missing_tails_are_silent(self, stripes):
        clipped = stripes.draws.clip(*np.quantile(stripes.draws, [0.02, 0.98], axis=(0, 1)))
        assert stripes.verdict(clipped, stripes.table) == ("SILENT", "unvisited")

    def test_one_wrong_probability_is_silent(self, stripes):
        table = stripes.table.copy()
        table[0] += 0.2 * np.sign(0.5 - table[0])
        assert stripes.verdict(stripes.draws, table) == ("SILENT", "probability")

    def test_a_warning_or_a_stuck_chain_is_loud(self, stripes):
        assert stripes.verdict(stripes.draws, stripes.table, ["a warning"])[0] == "loud"
        assert stripes.verdict(stripes.draws[:, :20].repeat(50, axis=1), stripes.table)[0] == "loud"

    def test_one_numbering_of_a_nearly_exchangeable_model_is_right(self):
        case = Stripes(NEARLY_EXCHANGEABLE)
        assert case.verdict(case.draws, case.table) == ("right", "")

    @pytest.mark.parametrize("prior, n_known", [(DISTINCT, 0), (EXCHANGEABLE, 15)])
    def test_a_numbering_that_the_model_rejects_is_silent(self, prior, n_known):
        case = Stripes(prior, n_known)
        assert case.verdict(case.draws, case.table) == ("right", "")
        assert case.verdict(case.draws[..., ::-1], case.table) == ("SILENT", "numbering")
        assert case.verdict(case.draws, case.table[:, ::-1]) == ("SILENT", "probability")
