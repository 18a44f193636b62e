"""Draw a model that a user could write, and data for it."""

import numpy as np

from benchmarks import twin_graphs
from benchmarks.twin_data import with_data
from benchmarks.twin_graphs import choose
from benchmarks.twin_model import BASE_SIZE, SIGNS, UNKNOWN, Layer, Parameter, Twin
from pymc_hidden_ising import graphs

MAX_FREE = 5  # unknowns, for the exact answer's sake
MAX_BETA = 3.0  # in critical betas
WIDE_SHARE = 0.3
FAMILIES = {"normal": 10, "student": 2, "poisson": 3, "binomial": 1.5, "gamma": 1.5}
LOADING = np.array([0.8, 0.5, -0.3])  # of a state's location on three features
SLOPE_BY_STATE = np.array([0.0, 1.0, 0.4, -0.7])  # no renumbering maps this to a multiple of itself


class Quantities:
    """The true values of a model's quantities, and the priors of those that are unknown."""

    def __init__(self):
        self.truth, self.parameters = {}, []

    def add(self, name, value, prior=None, scale=None, centre=0.0, follows=None):
        """The quantity stays known if it has no prior, or if there is no room for it."""
        self.truth[name] = value = np.asarray(value, float)
        parameter = Parameter(name, prior, scale, centre, value.shape, follows)
        if prior and sum(p.n_free for p in [*self.parameters, parameter]) <= MAX_FREE:
            self.parameters.append(parameter)


def _add_beta(rng, quantities, critical, n_couplings, is_unknown):
    """Returns each coupling's multiple of beta, and beta in critical betas."""
    ratio = rng.uniform(0, MAX_BETA) if rng.random() < 0.6 else rng.uniform(0.5, 1.5)
    ratio *= is_unknown or rng.random() > 0.04
    factors, beta = np.linspace(1, 0.5, n_couplings), ratio * critical
    if n_couplings > 1 and rng.random() < 0.6:
        factors, beta = np.ones(n_couplings), beta * factors
    match choose(rng, {"uniform": 3, "halfnormal": 1.5, "lognormal": 0.5}) if is_unknown else None:
        case "uniform":
            quantities.add("beta", beta, "uniform", critical * rng.choice([1, 2, MAX_BETA]))
        case "halfnormal":
            quantities.add("beta", beta, "halfnormal", critical)
        case "lognormal":
            quantities.add("beta", beta, "lognormal", 0.5, np.log(0.8 * critical))
        case None:
            quantities.add("beta", beta)
    return factors, ratio


def _add_locations(rng, quantities, n_states, family, may_be_known):
    """Returns the quantity's name, and a word for its prior."""
    unit = 1 / np.sqrt(BASE_SIZE.get(family, 1)) * (2 if family == "binomial" else 1)
    gap = unit * rng.uniform(0.8, 3.0)
    locations = gap * (np.arange(n_states) - (n_states - 1) / 2)
    odds = {"known": 2 * may_be_known, "exchangeable": 3, "ordered": 2, "distinct": 2.5}
    style, scale = choose(rng, odds), unit * rng.choice([2.0, 4.0])
    if n_states == 2 and rng.random() < (0.6 if family == "normal" else 0.2):
        prior = {
            "known": (),
            "exchangeable": ("normal", scale, 0.0, "sign"),
            "ordered": ("halfnormal", scale),
            "distinct": ("normal", unit * rng.choice([0.1, 0.5, 2.0]), gap / 2, "sign"),
        }[style]
        quantities.add("theta", gap / 2, *prior)
        return "theta", style
    spread = gap * rng.choice([0.15, 0.4, 1.5] if n_states < 4 else [0.15, 0.4])
    prior = {
        "known": (),
        "exchangeable": ("normal", scale, 0.0, "states"),
        "ordered": ("ordered", scale),
        "distinct": ("normal", spread, locations + rng.normal(0, spread / 2, n_states), "states"),
    }[style]
    quantities.add("mu", locations, *prior)
    return "mu", style


def _add_sigma(rng, quantities, n_states, is_possible):
    match choose(rng, {"known": 5, "shared": 3, "by state": 1.5}) if is_possible else "known":
        case "known":
            quantities.add("sigma", 1.0)
        case "shared":
            quantities.add("sigma", 1.0, "halfnormal", 2.0)
        case "by state":
            quantities.add("sigma", np.ones(n_states), "lognormal", 0.4, follows="states")


def _add_field(rng, quantities, graph, n_states, is_ising, locations_from, may_be_unknown):
    """Returns the field's terms, and a word for it."""
    n = len(graph.couplings[0])
    odds = {"no": 14, "fixed even": 1, "fixed covariate": 1.5}
    if may_be_unknown:
        can_renumber = any(p.follows and p.name == locations_from for p in quantities.parameters)
        odds |= {"even": 2, "covariate": 2 * (n_states == 2 or not can_renumber)}
        odds |= {"tied": 2 * (locations_from == "theta")}
    style = choose(rng, odds)
    prior = () if style.startswith("fixed") else ("normal", 0.3, 0.0, "sign")
    by_state = 1.0 if is_ising else SIGNS if n_states == 2 else SLOPE_BY_STATE[:n_states]
    if style == "no":
        return (), style
    if style == "tied":
        return (("theta", 0.2 * np.asarray(by_state)),), style
    if style.endswith("covariate"):
        steps = twin_graphs.distances(graph.couplings, 0)
        covariate = rng.normal(size=n) if rng.random() < 0.5 else np.cos(steps / 4)
        quantities.add("slope", rng.normal(0, 0.3), *(prior if n_states == 2 else prior[:2]))
        return (("slope", np.multiply.outer(covariate, by_state)),), style
    if is_ising:
        quantities.add("shares", rng.normal(0, 0.1), *prior)
    else:
        prior = prior and ("zerosum", 0.3, 0.0, "states")
        shares = rng.normal(0, 0.1, n_states)
        quantities.add("shares", shares - shares.mean(), *prior)
    return (("shares", np.array(1.0)),), style


def _companion(rng, first, quantities, shares_components):
    """A second set of labels, on a chain that stays narrow, with the first one's beta."""
    n, locations_from = twin_graphs.SMALL, first.locations_from
    if not shares_components:
        locations_from = "other_mu"
        quantities.add(locations_from, first.locations(quantities.truth))
    chain = [graphs.chain(n)]
    layer = Layer(
        "y", choose(rng, {"hidden": 1, "variable": 1}), first.is_ising, first.n_states, chain,
        chain, np.ones(1), first.family, locations_from, np.zeros((n, 1)), np.ones((n, 1)),
        np.ones(1), np.full(n, UNKNOWN),
    )  # fmt: skip
    return with_data(rng, layer, quantities.truth)[0]


def draw_twin(rng):
    quantities = Quantities()
    n_states = choose(rng, {2: 13, 3: 6, 4: 1})
    is_ising = n_states == 2 and rng.random() < 0.7
    is_wide = rng.random() < WIDE_SHARE
    graph = (twin_graphs.wide_graph if is_wide else twin_graphs.narrow_graph)(rng, n_states)
    n, family = len(graph.couplings[0]), choose(rng, FAMILIES)
    form = choose(rng, {"hidden": 15, "variable": 4, "observed": 0 if is_wide else 1})
    has_data = form != "observed"
    pinned_by = None if has_data else "labels"
    if is_wide:  # heavy tails pin nothing
        pinned_by = "labels" if family == "student" or rng.random() < 0.35 else "data"

    chance = 0.8 if graph.torus_side else 0 if is_wide else 0.45
    has_unknown_beta = not has_data or rng.random() < chance
    critical = twin_graphs.critical_beta(graph.couplings, n_states, is_ising)
    factors, ratio = _add_beta(rng, quantities, critical, len(graph.couplings), has_unknown_beta)
    if has_data:
        locations_from, style = _add_locations(rng, quantities, n_states, family, has_unknown_beta)
    else:
        locations_from, style = "mu", "no"
        quantities.add("mu", np.arange(n_states))
    field_terms, field_style = (), "no"
    if not (is_wide and has_unknown_beta):
        field_terms, field_style = _add_field(
            rng, quantities, graph, n_states, is_ising, locations_from, not is_wide
        )
    _add_sigma(rng, quantities, n_states, has_data and family in ("normal", "student"))

    has_features = form == "hidden" and family == "normal" and rng.random() < 0.2
    loading = LOADING if has_features else np.ones(1)
    precision = np.ones((n, 1))
    if family in BASE_SIZE and rng.random() < 0.5:
        precision = rng.choice([0.25, 0.5, 1, 2], (n, 1))
    couplings = list(graph.couplings)
    if not is_wide:
        couplings[0] = twin_graphs.widened(couplings[0], rng)
    layer = Layer(
        "x", form, is_ising, n_states, couplings, graph.couplings, factors, family, locations_from,
        np.zeros((n, len(loading))), precision, loading, np.full(n, UNKNOWN), field_terms,
        graph.pinned, graph.torus_side if has_unknown_beta else None,
    )  # fmt: skip
    known_share = (
        0.0 if is_wide else choose(rng, {0.0: 17, 0.01: 1.5, 0.15: 1.5}) if has_data else 1.0
    )
    layer, words = with_data(
        rng, layer, quantities.truth, pinned_by if is_wide else None, known_share
    )

    layers, truth = [layer], quantities.truth
    can_share = truth["beta"].ndim == truth["sigma"].ndim == 0 and has_data
    if can_share and rng.random() < (0.25 if has_unknown_beta else 0.1):
        shares_components = style != "known" and (not has_unknown_beta or rng.random() < 0.3)
        layers.append(_companion(rng, layer, quantities, shares_components))
        words.append(f"a chain shares {'components' if shares_components else 'beta'}")
    if has_data and not is_wide and known_share:
        words.append(f"{(layer.known != UNKNOWN).sum()} known")
    description = ", ".join([
        f"{graph.name} {n} " + (f"pinned by {pinned_by}" if is_wide else "widened"),
        f"{form} {'Ising' if is_ising else f'Potts {n_states}'}",
        *([f"{family}{' x3' * has_features} {style}"] if has_data else []),
        f"beta {ratio:.1f} critical",
        *([f"{field_style} field"] if field_terms else []),
        "unknown " + "+".join(parameter.name for parameter in quantities.parameters),
        *words,
    ])  # fmt: skip
    return Twin(quantities.parameters, layers, truth, bool(rng.random() < 0.85), description)
