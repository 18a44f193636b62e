"""Small graphs and model helpers that many tests share."""

import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from scipy import sparse

import pymc_hidden_ising as pmhi
from pymc_hidden_ising.planning.prepared import prepare
from pymc_hidden_ising.results.arviz_hosts import build_results
from pymc_hidden_ising.structure.compiled import CompiledModel
from pymc_hidden_ising.structure.label_sets import label_sets
from pymc_hidden_ising.structure.state import State


def signed_graph(n, seed, density=0.6):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.normal(size=(n, n)) * (rng.random((n, n)) < density), 1)
    upper[0, 1] = -0.8
    return pmhi.Coupling(upper + upper.T)


SMALL_GRAPHS = {
    "curie_weiss": pmhi.graphs.curie_weiss(6),
    "repelling_complete": pmhi.Coupling(np.eye(5) / 2 - 0.5),
    "chain": pmhi.graphs.chain(6),
    "pairs": pmhi.graphs.pairs(6),
    "lattice": pmhi.graphs.lattice((2, 3)),
    "eight_neighbours": pmhi.graphs.lattice((2, 3), diagonal=True),
    "triangles_and_island": pmhi.Coupling.from_edgelist(
        [(0, 1), (1, 2), (0, 2), (2, 3), (3, 4), (2, 4)], nodes=range(6)
    ),
    "signed": signed_graph(6, seed=1),
    "weighted": pmhi.Coupling(abs(signed_graph(6, seed=2).to_scipy())),
}


#: Three couplings each: with shared edges, with signs that cancel, and with complete graphs.
SMALL_LISTS = {
    "shared_edges": [SMALL_GRAPHS[name] for name in ("chain", "lattice", "pairs")],
    "cancelling": [
        SMALL_GRAPHS["signed"],
        SMALL_GRAPHS["eight_neighbours"],
        pmhi.Coupling(-SMALL_GRAPHS["signed"].to_scipy()),
    ],
    "forest": [
        SMALL_GRAPHS["chain"],
        SMALL_GRAPHS["pairs"],
        pmhi.Coupling(-SMALL_GRAPHS["chain"].to_scipy()),
    ],
    "complete_and_sparse": [SMALL_GRAPHS[name] for name in ("curie_weiss", "signed", "chain")],
    "repelling_and_sparse": [
        SMALL_GRAPHS["chain"],
        pmhi.Coupling(np.eye(6) / 3 - 1 / 3),
        SMALL_GRAPHS["pairs"],
    ],
    "all_complete": [pmhi.Coupling((1 - np.eye(6)) * weight) for weight in (0.1, 0.05, 0.2)],
}


def widened(coupling):
    """The same law, to 1e-6, on a graph that is too wide to sum out."""
    n = len(coupling)
    ends = np.random.default_rng(0).integers(n, size=(2, 3 * n))
    faint = sparse.coo_array((1e-9 * (ends[0] != ends[1]), tuple(ends)), shape=(n, n))
    return pmhi.Coupling(coupling.to_scipy() + faint + faint.T, nodes=coupling.nodes)


def target_of(coupling, strengths, potentials):
    return prepare(coupling, len(potentials)).target(strengths, potentials)


def value_of(graph):
    """Evaluate without waiting for a compiler."""
    return pm.pytensorf.compile([], graph, mode="FAST_COMPILE")()


def model_logp(model, point=None):
    return model.compile_logp(mode="FAST_COMPILE")(point or {})


def sample(draws=1000, tune=300, **options):
    defaults = {"chains": 2, "cores": 1, "random_seed": 1, "nuts_sampler": "pymc"}
    quiet = {"progressbar": False}
    return pm.sample(draws, tune=tune, **{**defaults, **quiet, **options})


def posterior_from(**variables):
    """Results that hold these arrays of shape (chain, draw, ...)."""
    arrays = {name: np.asarray(values) for name, values in variables.items()}
    shape = next(iter(arrays.values())).shape
    posterior = xr.Dataset(
        {
            name: (["chain", "draw", *(f"{name}_dim_{i}" for i in range(a.ndim - 2))], a)
            for name, a in arrays.items()
        },
        {"chain": range(shape[0]), "draw": range(shape[1])},
    )
    return build_results({"posterior": posterior})


def draws_of(idata, name):
    """All chains end to end."""
    values = idata["posterior"][name].to_numpy()
    return values.reshape(-1, *values.shape[2:])


def state_of(model, point=None):
    """The label step's view of a model, at a point."""
    point = point or initial_point(model)
    compiled = CompiledModel(model, label_sets(model), model.value_vars, point, {})
    return State.initial(compiled, point)


def initial_point(model):
    """Without waiting for a compiler."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        return model.initial_point(0)


def log_joint(state, labels):
    """Of the parameters and these labels, less the prior's log Z."""
    rows = np.array(labels, np.int8).reshape(len(state.labels), -1)
    return state.labelled(dict(enumerate(rows))).log_joint()
