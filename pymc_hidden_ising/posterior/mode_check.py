"""Whether a fit whose labels were summed out sits in a mode of negligible mass.

NUTS stays where it starts, and chains that all found one poor mode agree with each other.
"""

import hashlib
import weakref

import numpy as np

from pymc_hidden_ising._base.messages import warn
from pymc_hidden_ising.distributions.graph_tools import Model, Point, starting_point
from pymc_hidden_ising.fitting.optimiser import Fit
from pymc_hidden_ising.fitting.search import Search, optimisers, with_possible_labels
from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.posterior.label_laws import LabelLaws, changed_data
from pymc_hidden_ising.results.arviz_hosts import read_groups
from pymc_hidden_ising.results.draws import point_of
from pymc_hidden_ising.structure.compiled import CompiledModel
from pymc_hidden_ising.structure.label_sets import label_sets
from pymc_hidden_ising.structure.state import State

_NEGLIGIBLE = 10.0  # nats behind another mode, which allows a few for the error of each mass
#: By model, the last draws that were checked, and by how much each chain's mode is behind.
_CHECKED: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


def _gaps(model: Model, draws: list[Point]) -> np.ndarray:
    """The log-mass of the heaviest mode that a search finds, less that of each draw's mode."""
    rng, points = (
        np.random.default_rng(0),
        [starting_point(model, model.free_RVs, d) for d in draws],
    )
    compiled = CompiledModel(model, label_sets(model), model.value_vars, points[0], {})
    states = [with_possible_labels(State.initial(compiled, point), rng) for point in points]
    gaps = np.zeros(len(states))
    for optimiser in optimisers(states[0], rng):
        masses = [optimiser.mode(Fit(optimiser.swept(state))).log_mass for state in states]
        search = Search(optimiser, states[np.argmax(masses)])
        gaps = np.fmax(gaps, search.largest_mass(costs.ANSWER_BUDGET / 4) - np.array(masses))
    return gaps


def check_mode(laws: LabelLaws) -> None:
    """Only for the results of a sampler, on the data that it was given."""
    model, posterior = laws.labels.model.original, laws.posterior
    is_summed = all(
        not labels.is_sampled and labels.law.method == "exact" for labels in label_sets(model)
    )
    is_fit = {"sample_stats", "observed_data"} <= set(read_groups(laws.idata))
    if not (is_summed and is_fit and laws.labels.data_parents) or changed_data(model, laws.idata):
        return
    if not all(rv.name in posterior and rv.dtype.startswith("float") for rv in model.free_RVs):
        return
    chains = range(posterior.sizes["chain"])
    draws = [point_of(posterior.isel(chain=[c], draw=[-1]), model.free_RVs) for c in chains]
    key = hashlib.sha256(b"".join(v.tobytes() for draw in draws for v in draw.values())).digest()
    if _CHECKED.get(model, [None])[0] != key:
        _CHECKED[model] = key, _gaps(model, draws)
    if (gaps := _CHECKED[model][1]).min() > _NEGLIGIBLE:
        warn(
            f"Every chain sits in a mode of negligible mass: a search found another with about "
            f"exp({gaps.min():.0f}) times as much. Fit again from there, with "
            'pm.sample(initvals=pmhi.find_starts(chains=4), chains=4, init="adapt_diag").',
        )
