"""Posterior predictive draws, with new labels or with the fitted ones."""

from collections.abc import Iterator

import numpy as np
import pytensor.tensor as pt

from pymc_hidden_ising._base.checks import Seed, check_choice
from pymc_hidden_ising._base.messages import progress_bar
from pymc_hidden_ising.distributions.graph_tools import (
    Model,
    Tensor,
    as_tensor,
    numpy_function,
    shape_of,
    substitute,
    values_behind,
)
from pymc_hidden_ising.posterior.arviz_hosts import Results
from pymc_hidden_ising.posterior.draws import (
    add_to_group,
    axes_of,
    draws_of,
    empty_draws,
    node_axes,
    posterior_of,
)
from pymc_hidden_ising.posterior.label_laws import LabelLaws, model_of_draws
from pymc_hidden_ising.posterior.labellings import label_draws
from pymc_hidden_ising.structure.label_sets import LabelSet, label_sets, reads


def _replicates(model: Model, sets: list[LabelSet], given: dict[LabelSet, Tensor]) -> dict:
    """A graph by name for each variable that labels bear on, with `given` labels or new ones."""
    drawn: dict[Tensor, Tensor] = {}  # for the variables that are drawn again
    results, owners = {}, {rv: labels for labels in sets for rv in labels.parts}
    wholes = dict(given)

    def again(outputs: list[Tensor]) -> list[Tensor]:
        return substitute(outputs, {rv: model.rvs_to_values[rv] for rv in model.basic_RVs} | drawn)

    def copy(rv: Tensor) -> Tensor:
        return rv.owner.clone_with_new_inputs(again(rv.owner.inputs), strict=False).outputs[
            rv.index
        ]

    # A model names its variables in an order in which each comes after those that it reads.
    for name, rv in ((k, v) for k, v in model.named_vars.items() if v in model.basic_RVs):
        if (labels := owners.get(rv)) and rv is not labels.summary:
            if labels not in wholes:
                wholes[labels] = copy(labels.labels)
            whole = wholes[labels]
            if labels.hidden is not None:
                op = labels.hidden.owner.op
                results[name] = drawn[rv] = op.draw_graph(whole, again(labels.components))
                continue
            kind, mask = rv.type, labels.free_mask if rv is labels.variable else ~labels.free_mask
            whole = whole.astype(kind.dtype)
            drawn[rv] = kind.filter_variable(whole if rv is labels.labels else whole[mask])
            if rv is labels.observed:
                results[labels.name] = whole
        elif rv not in owners and any(reads(model, rv.owner.inputs, parent) for parent in drawn):
            if rv in model.observed_RVs:
                results[rv.name] = drawn[rv] = copy(rv)
            elif not given:  # a parameter that depends on the labels is new with them
                drawn[rv] = copy(rv)
    return results


def sample_predictive(
    idata: Results,
    *,
    labels: str,
    model: Model | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Results:
    """Add draws to the `posterior_predictive` group, in place.

    It draws each Hidden variable, each observed Ising or Potts variable, and the observed
    variables that read labels. `model` may be another model with the same parameters.

    Parameters
    ----------
    labels : {"new", "fitted"}
        "new" draws labels from the graph's prior: a replicate of the whole study. "fitted" draws
        them given the model's data: new data at the same nodes, to impute or forecast.
    """
    check_choice(labels, "labels", ("new", "fitted"))
    model, posterior = model_of_draws(model), posterior_of(idata)
    rng = np.random.default_rng(random_seed)
    sets, given = label_sets(model), {}
    streams: dict[Tensor, Iterator[np.ndarray]] = {}
    own: LabelSet | None
    for own in sets if labels == "fitted" else ():
        given[own] = (
            pt.tensor(dtype="int8", shape=own.shape)
            if own.is_latent
            else model.rvs_to_values[own.labels]
        )
        if own.is_latent:
            streams[given[own]] = label_draws(LabelLaws(own, idata), rng, progressbar=False)
    graphs = {name: as_tensor(graph) for name, graph in _replicates(model, sets, given).items()}
    if not graphs:
        raise ValueError(
            "The model has no Hidden distribution, no observed labels, and no observed variable "
            "that reads labels. Use pm.sample_posterior_predictive."
        )
    by_name, results = {own.name: own for own in sets}, {}
    for name, graph in graphs.items():
        own = by_name.get(name)
        shape = own.shape if own and own.hidden is None else shape_of(as_tensor(model[name]))
        axes = node_axes(own, name, shape) if own else axes_of(model, name, shape)
        results[name] = empty_draws(posterior, shape, graph.dtype, *axes)
    inputs = values_behind(model, graphs.values())
    # NumPy draws as quickly as compiled code would, and needs no compiling.
    function = numpy_function(
        [*inputs, *streams], list(graphs.values()), random_seed=int(rng.integers(2**30))
    )
    rows, arrays = draws_of(posterior, inputs), [result.to_numpy() for result in results.values()]
    indices = list(np.ndindex(arrays[0].shape[:2]))
    with progress_bar("Predictive draws", len(indices), progressbar) as advance:
        for draw, (index, *states) in enumerate(zip(indices, *streams.values(), strict=True)):
            for array, value in zip(
                arrays, function(*(row[draw, ...] for row in rows), *states), strict=True
            ):
                array[index] = value
            advance()
    add_to_group(idata, "posterior_predictive", results)
    return idata
