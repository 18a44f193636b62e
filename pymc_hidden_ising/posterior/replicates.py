"""Drawing again the variables that labels bear on."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
import xarray as xr

from pymc_hidden_ising.distributions.graph_tools import (
    Model,
    Tensor,
    as_tensor,
    numpy_function,
    substitute,
    values_behind,
)
from pymc_hidden_ising.results.draws import draws_of
from pymc_hidden_ising.structure.label_sets import LabelSet, label_sets, reads


def _graphs(model: Model, wholes: dict[Tensor, Tensor], chained: bool) -> dict[str, Tensor]:
    """A graph by name for each variable that labels bear on. `wholes` holds the given labels."""
    drawn: dict[Tensor, Tensor] = {}  # for the variables that are drawn again
    results, owners = {}, {rv: labels for labels in label_sets(model) for rv in labels.parts}
    is_new, wholes = not wholes, dict(wholes)

    def again(outputs: list[Tensor]) -> list[Tensor]:
        return substitute(outputs, {rv: model.rvs_to_values[rv] for rv in model.basic_RVs} | drawn)

    def copy(rv: Tensor) -> Tensor:
        node = rv.owner.clone_with_new_inputs(again(rv.owner.inputs), strict=False)
        return node.outputs[rv.index]

    # A model names its variables in an order in which each comes after those that it reads.
    for name, rv in ((k, v) for k, v in model.named_vars.items() if v in model.basic_RVs):
        labels = owners.get(rv)
        if labels and rv is not labels.summary and (chained or labels.labels in wholes):
            if labels.labels not in wholes:
                wholes[labels.labels] = copy(labels.labels)
            whole = wholes[labels.labels]
            if labels.hidden is not None:
                results[name] = drawn[rv] = rv.owner.op.draw_graph(whole, again(labels.components))
                continue
            kind, mask = rv.type, labels.free_mask if rv is labels.variable else ~labels.free_mask
            whole = whole.astype(kind.dtype)
            drawn[rv] = kind.filter_variable(whole if rv is labels.labels else whole[mask])
            if rv is labels.observed:
                results[labels.name] = whole
        elif not labels and any(reads(model, rv.owner.inputs, parent) for parent in drawn):
            if rv in model.observed_RVs:
                results[name] = copy(rv)
                drawn |= {rv: results[name]} if chained else {}
            elif is_new:  # a parameter that depends on the labels is new with them
                drawn[rv] = copy(rv)
    return {name: as_tensor(graph) for name, graph in results.items()}


class Replicates:
    """A function of a draw's position, with the chains end to end, and of the labels of `given`.

    If `chained`, the other sets get new labels, and each variable reads the replicates of those
    before it. If not, all else stays as it is in the draw and in the data.
    """

    def __init__(
        self,
        model: Model,
        posterior: xr.Dataset,
        given: Sequence[LabelSet],
        rng: np.random.Generator,
        chained: bool = True,
    ) -> None:
        wholes = {labels.labels: pt.tensor(dtype="int8", shape=labels.shape) for labels in given}
        self.graphs = _graphs(model, wholes, chained)
        values = values_behind(model, self.graphs.values())
        self._draws = draws_of(posterior, values)
        inputs, seed = [*values, *wholes.values()], int(rng.integers(2**30))
        # NumPy draws as quickly as compiled code would, and needs no compiling.
        self._function = numpy_function(inputs, list(self.graphs.values()), random_seed=seed)

    def __call__(self, draw: int, labels: Sequence[np.ndarray]) -> dict:
        point = (values[draw, ...] for values in self._draws)
        found = self._function(*point, *(own.astype(np.int8, copy=False) for own in labels))
        return dict(zip(self.graphs, found, strict=True))
