"""The label step's search, for models whose labels are summed out."""

from typing import Any

import numpy as np

from pymc_hidden_ising._base.checks import Seed, check_count
from pymc_hidden_ising._base.progress import progress, titled
from pymc_hidden_ising.distributions.graph_tools import Model, current_model, numpy_function
from pymc_hidden_ising.fitting.search import search
from pymc_hidden_ising.structure.compiled import CompiledModel
from pymc_hidden_ising.structure.label_sets import label_sets, latent_sets
from pymc_hidden_ising.structure.state import State


@titled("Searching for starts")
def find_starts(
    *,
    model: Model | None = None,
    chains: int = 4,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> list[dict[str, Any]]:
    """Initial values for each chain, each from a search of its own for the best mode.

    Use them as `pm.sample(initvals=starts, chains=len(starts), init="adapt_diag")`, in which the
    last argument keeps PyMC from adding jitter. A model whose labels are sampled makes this search
    by itself.
    """
    model, chains = current_model(model), check_count(chains, "chains", maximum=1000)
    latent_sets(model)
    sets, point = label_sets(model), model.initial_point(0)
    initial = State.initial(CompiledModel(model, sets, model.value_vars, point, {}), point)
    shown = [rv for rv in model.free_RVs if all(rv is not labels.summary for labels in sets)]
    constrain = numpy_function(model.value_vars, model.replace_rvs_by_values(shown))
    starts = []
    with progress("Searching for starts", chains) as advance:
        for rng in np.random.default_rng(random_seed).spawn(chains):
            found = search(initial, rng)[0].shown()
            values = constrain(*(found[value.name] for value in model.value_vars))
            starts.append({rv.name: np.array(v) for rv, v in zip(shown, values, strict=True)})
            advance()
    return starts
