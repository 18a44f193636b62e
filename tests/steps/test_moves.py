"""Each move keeps the exact posterior, and does not once it is broken on purpose.

Independent exact draws are each moved a few times. So the tolerance is that of independent draws,
however well or badly a move mixes.
"""

import copy
import functools
import itertools

import numpy as np
import pymc as pm
import pytest
from scipy.special import expit, logsumexp, softmax

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.distributions.pymc_internals import model_with_logp
from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.planning.blocks import Block
from pymc_hidden_ising.planning.prepared import PreparedGraph
from pymc_hidden_ising.samplers import annealing
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.solvers.local_table import LocalTable
from pymc_hidden_ising.steps import leap, normalisers
from pymc_hidden_ising.steps.beta_move import BetaMove
from pymc_hidden_ising.steps.label_move import LabelMove
from pymc_hidden_ising.steps.leap import Leap
from pymc_hidden_ising.steps.other_steps import OtherSteps
from pymc_hidden_ising.steps.parameter_move import ParameterMove
from pymc_hidden_ising.steps.proposals import Proposal
from pymc_hidden_ising.structure.state import State
from tests.reference import Z, enumerate_labels

X = np.array([1.2, 0.7, -0.4, -1.6, 2.0, -0.3, 0.4, -1.1])
U, T = np.meshgrid(np.linspace(-9, 9, 181), np.linspace(-2.5, 3.5, 121), indexing="ij")
COUNT = 500


def graph():
    return pmhi.graphs.lattice((2, 4), diagonal=True)


@functools.cache
def exact_posterior(has_field):
    """Labellings, their energies, and the probabilities of (labelling, logit beta, theta)."""
    spins = 2 * enumerate_labels(graph(), 0.0).states - 1
    energies = np.einsum("si,ij,sj->s", spins, graph().to_scipy().toarray(), spins) / 2
    prior = np.multiply.outer(energies, 0.6 * expit(U))
    prior += has_field * np.multiply.outer(spins.sum(axis=1), 0.2 * T)
    scores = prior - logsumexp(prior, axis=0) + np.multiply.outer(spins @ X, T) - 4 * T**2
    scores += np.log(expit(U) * expit(-U)) - (T - 0.5) ** 2 / 2
    return spins, energies, softmax(scores)


class OwnSlice(pm.Slice):
    """Stands for another library's step, which reads only the density of the data."""

    def __init__(self, vars, model, **options):
        view = model_with_logp(model, model.datalogp - (vars[0] - 0.5) ** 2 / 2, None)
        super().__init__(vars, model=view, **options)

    @staticmethod
    def competence(var, has_grad=False):
        return 3 * (var.name == "theta")


@functools.cache
def tuned_step(kind):
    with pm.Model() as model:
        beta = pm.Uniform("beta", 0, 0.6)
        theta = pm.Flat("theta") if kind == "guest" else pm.Normal("theta", 0.5)
        field = 0.2 * theta if kind == "exchange" else 0.0
        pmhi.HiddenIsingNormal("x", graph(), beta, theta, field=field, observed=X, solver="sample")
        assert pmhi.plan().prior == ("exchange" if kind == "exchange" else "table")
        step = pmhi.LabelStep(model.value_vars, rng=0)
    point = model.initial_point()
    for _ in range(60):
        point, _ = step.step(point)
    step.stop_tuning()
    step.step(point)
    return step


@pytest.fixture(autouse=True)
def as_if_wide(monkeypatch):
    monkeypatch.setattr(PreparedGraph, "exact_within", lambda *_: None)
    monkeypatch.setattr(costs, "STRONG_BETA_BUDGET", 0)


def largest_error(kind, move_type, rng, changes):
    """In standard errors, over some moments of the parameters and the labels."""
    step, (spins, energies, chances) = tuned_step(kind), exact_posterior(kind == "exchange")
    move, tuning = next(m for m in step.moves if isinstance(m, move_type)), step.chain.tuning
    tuning = copy.deepcopy(tuning)
    changes(tuning)

    def moments(u, theta, energy, fit):
        return [u, u**2, theta, theta**2, energy, fit, u * energy, theta * fit]

    found, n_moved = [], 0
    for index in rng.choice(chances.size, COUNT, p=chances.ravel()):
        row, *cell = np.unravel_index(index, chances.shape)
        u, theta = np.array([U[*cell], T[*cell]]) + rng.uniform(-0.5, 0.5, 2) * [0.1, 0.05]
        point = step.chain.state.point | {"beta_interval__": np.array(u), "theta": np.array(theta)}
        state = first = State(step.compiled, point, ((spins[row] > 0).astype(np.int8),))
        for _ in range(4):
            state = move(state, tuning, rng)[0]
        n_moved += state.point != first.point or (state.labels[0] != first.labels[0]).any()
        row = state.labels[0] @ 2 ** np.arange(8)[::-1]
        values = state.point["beta_interval__"], state.point["theta"]
        found.append(moments(*values, energies[row], spins[row] @ X))
    assert n_moved > COUNT / 2
    exact = moments(U, T, energies[:, None, None], (spins @ X)[:, None, None])
    means, squares = (np.array([(chances * m**power).sum() for m in exact]) for power in (1, 2))
    return (abs(np.mean(found, axis=0) - means) / np.sqrt((squares - means**2) / COUNT)).max()


def as_tuned(tuning):
    tuning.n_sweeps = 2
    for proposal in tuning.proposals:
        proposal.rate = 1


def without_blocks(tuning):
    as_tuned(tuning)
    tuning.kernels = {0: type(tuning.kernels[0])(tuning.kernels[0].graph)}


def with_two_modes(tuning):
    old = tuning.proposals[-1]
    centres, roots = np.array([[-1.0, 1.2], [1, 0.0]]), np.array([np.eye(2), np.diag([1.5, 0.4])])
    tuning.proposals = [
        Proposal(old.names, old.rows, centres[:, ::-1], roots, np.array([0.8, 0.2]), 1, 0.8)
    ]


def between_signs(tuning):
    without_blocks(tuning)
    old = tuning.proposals[-1]
    centres, roots = np.array([[0.7, 0.0], [-0.7, 0.0]]), np.array([np.diag([0.3, 1.5])] * 2)
    tuning.proposals = [Proposal(old.names, old.rows, centres, roots, np.array([0.5, 0.5]), 2)]


def wrapped(owner, name, change):
    """A fault: the function's result is changed."""
    original = getattr(owner, name)
    return owner, name, lambda *arguments: change(original(*arguments))


def unswept_labels(self, state, row, own, rng):
    return [rng.integers(2, size=8, dtype=np.int8)]


#: name: (model, move, its tuning, a fault)
CASES = {
    "labels": (
        "exchange",
        LabelMove,
        without_blocks,
        (Target, "_powers", property(lambda _: np.ones(9))),
    ),
    "beta": (
        "table",
        BetaMove,
        as_tuned,
        wrapped(LocalTable, "change", lambda change: 0.6 * change),
    ),
    "summed leap": ("table", Leap, as_tuned, wrapped(Block, "carry", lambda _: 0.0)),
    "between modes": (
        "table",
        Leap,
        with_two_modes,
        wrapped(Proposal, "__call__", lambda r: (r[0], 0, r[2])),
    ),
    "annealed leap": (
        "exchange",
        Leap,
        without_blocks,
        wrapped(leap, "anneal", lambda heat: -abs(heat) - 3),
    ),
    "renaming leap": (
        "table",
        Leap,
        between_signs,
        wrapped(leap, "_nearest_numbering", lambda found: (found[0][::-1], found[1])),
    ),
    "exchange": ("exchange", Leap, as_tuned, (normalisers, "annealed_ratio", lambda *_: 0.0)),
    "auxiliary draw": ("exchange", Leap, as_tuned, (normalisers.Exchange, "draw", unswept_labels)),
    "NUTS": ("table", ParameterMove, as_tuned, (State, "shown", lambda state: state.point)),
    "another library": ("guest", OtherSteps, as_tuned, (State, "shown", lambda state: state.point)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_move_keeps_the_posterior_unless_it_is_broken(name, rng, monkeypatch):
    kind, move_type, changes, fault = CASES[name]
    if kind == "guest":
        monkeypatch.setattr(
            "pymc_hidden_ising.distributions.pymc_internals.step_methods",
            lambda: [pm.NUTS, OwnSlice],
        )
    assert largest_error(kind, move_type, rng, changes) < Z
    monkeypatch.setattr(*fault)
    if name == "auxiliary draw":
        monkeypatch.setattr(annealing, "anneal", lambda *_: 0.0)
    assert largest_error(kind, move_type, rng, changes) > Z


@pytest.mark.parametrize("kind", ["table", "exchange"])
def test_nothing_adapts_after_tuning(kind):
    step = tuned_step(kind)

    def learned():
        tuning = step.chain.tuning
        proposals = [
            (p.centres, p.roots, p.weights, p.rate, p.reach, p.levels) for p in tuning.proposals
        ]
        nuts = tuning.nuts and (tuning.nuts.step_adapt.current(False), len(tuning.nuts.metrics))
        return repr(
            [proposals, nuts, tuning.beta, tuning.normaliser, tuning.n_sweeps, tuning.kernels]
        )

    before, point = learned(), step.chain.state.point
    for _ in range(120):
        point, _ = step.step(point)
    assert learned() == before


def test_a_proposal_leads_back_from_the_bound_of_a_flat_likelihood(rng):
    """In logits the posterior there falls exponentially, far past the peak's own width."""
    proposal = Proposal(["u"], [], np.zeros((1, 1)), np.full((1, 1, 1), 0.4), np.ones(1), 1)

    def log_density(u):
        return np.logaddexp(-((u / 0.4) ** 2) / 2, -4 - abs(u))[0]

    def escape_time(u):
        for time in itertools.count(1):
            new, hastings, _ = proposal(u, rng)
            if np.log(rng.random()) < hastings + log_density(new) - log_density(u):
                u = new
            if abs(u[0]) < 1:
                return time

    assert np.mean([escape_time(np.array([5.0])) for _ in range(200)]) < 3


def test_a_proposal_for_an_ordered_vector_keeps_its_law(rng):
    """Three sorted standard normals, as a first entry and two log-gaps."""
    runs, centres = [np.arange(3)], np.array([[-1.0, 0, 0]])
    proposal = Proposal(["mu"], [], centres, 0.6 * np.eye(3)[None], np.ones(1), 1, runs=runs)

    def entries(values):
        return np.cumsum([values[0], *np.exp(values[1:])])

    def log_density(values):
        return -(entries(values) ** 2).sum() / 2 + values[1:].sum()

    found = []
    for start in np.sort(rng.normal(size=(2000, 3))):
        values = np.array([start[0], *np.log(np.diff(start))])
        for _ in range(5):
            new, hastings, _ = proposal(values, rng)
            if np.log(rng.random()) < hastings + log_density(new) - log_density(values):
                values = new
        found.append(entries(values))
    errors = np.mean(found, axis=0) - np.array([-1.5, 0, 1.5]) / np.sqrt(np.pi)
    assert abs(errors).max() < Z * 0.75 / np.sqrt(2000)
