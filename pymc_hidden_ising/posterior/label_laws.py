"""The law of a set's labels at each posterior draw, under whichever model is given."""

import math
from collections.abc import Iterator

import numpy as np
import xarray as xr

from pymc_hidden_ising.distributions.graph_tools import (
    Model,
    Point,
    Tensor,
    as_tensor,
    current_model,
    evaluate,
    values_behind,
)
from pymc_hidden_ising.distributions.pymc_internals import without_transforms
from pymc_hidden_ising.distributions.registration import is_label_variable
from pymc_hidden_ising.posterior.state_traits import States
from pymc_hidden_ising.results.arviz_hosts import Results, read_groups
from pymc_hidden_ising.results.draws import evaluate_draws, point_of, posterior_of, variable_of
from pymc_hidden_ising.structure.class_tables import densities_of
from pymc_hidden_ising.structure.conditional import Conditional, Row
from pymc_hidden_ising.structure.hidden_data import HiddenData
from pymc_hidden_ising.structure.label_sets import LabelSet, latent_sets


def model_of_draws(model: Model | None) -> Model:
    """The model, with value variables that a posterior holds under their names."""
    return without_transforms(current_model(model))


def one_set(model: Model | None, var_name: str | None) -> LabelSet:
    sets = latent_sets(model_of_draws(model), var_name)
    if len(sets) > 1:
        raise ValueError(f"Choose one set of labels with var_name: {[s.name for s in sets]}.")
    return sets[0]


def changed_data(model: Model, idata: Results) -> str | None:
    """The name of any data that are not what they were in the fit."""
    groups = read_groups(idata)
    present = {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
    present |= {variable.name: variable for variable in model.data_vars}
    stored = {**groups.get("observed_data", {}), **groups.get("constant_data", {})}
    for key, variable in present.items():
        if key in stored:
            old, new = stored[key].to_numpy().ravel(), np.ravel(evaluate(as_tensor(variable)))
            if not np.array_equal(old, new, equal_nan=True):
                return key
        elif "observed_data" in groups and variable not in model.data_vars:
            return key
    return None


class LabelLaws:
    """Streams a set's laws one draw at a time, so memory does not grow with the draws."""

    def __init__(self, labels: LabelSet, idata: Results) -> None:
        self.labels, self.idata, self.posterior = labels, idata, posterior_of(idata)
        model, readers, self.states = labels.model, labels.readers, States(labels)
        #: The log-density of each reader, unless one has sampled labels of its own.
        self.terms: list[Tensor] = []
        is_hidden = any(getattr(reader.owner.op, "is_sampled", False) for reader in readers)
        if readers and not is_hidden:
            self.terms = [as_tensor(term) for term in model.logp(readers, sum=False)]
        self.point = self._first_point()
        self.data = None if labels.hidden is None else HiddenData(labels)
        densities = densities_of(self.data, self.point) if self.data else None
        self.conditional = Conditional(labels, densities, self.terms, self.point)
        known = self.conditional.known
        #: The state of each label that is data, and -1 for the others.
        self.known = np.full(labels.free_mask.size, -1, np.int8) if known is None else known.ravel()
        #: Whether the potentials say all there is. If not, only the stored labels do.
        self.is_local = not is_hidden and self.conditional.remainder is None
        needed = values_behind(model, self.conditional.outputs)
        needed += [] if self.is_local else [labels.value]
        stored = [value.name for value in needed if is_label_variable(model.values_to_rvs[value])]
        if stored and (key := changed_data(model, idata)):
            raise ValueError(
                f"{key!r} is not what it was in the fit, and the stored labels {stored[0]!r} "
                "belong to the old data. They cannot be drawn again here, because the model has "
                "terms that read several labels at once. Run pm.sample() on the new data."
            )

    def _first_point(self) -> Point:
        """The first draw, with made-up labels, which need not have been stored."""
        labels, own = self.labels, self.labels.value
        values = values_behind(labels.model, self.terms) + (
            [] if labels.hidden is None else labels.data_parents
        )
        point = point_of(self.posterior, [value for value in values if value is not own])
        if own is not None:
            shape = labels.shape if labels.variable is labels.labels else labels.free_mask.sum()
            point[own.name] = np.ones(shape, own.dtype)
        return point

    def at(self, posterior: xr.Dataset, *extra: Tensor) -> Iterator[tuple[list[Row], list]]:
        """At each of these draws, a law for each batch row, and the values of any extra graphs."""
        labels, outputs, data = self.labels, [*self.conditional.outputs, *extra], self.data
        size = math.prod(labels.shape) * math.prod(data.own_shape if data else ())
        if data and data.distinct is not None:
            size = data.distinct.get_value(borrow=True).size
        size = labels.law.n_states * max(size, labels.free_mask.size if labels.prior_parents else 0)
        inputs = values_behind(labels.model, outputs)
        for values in map(iter, evaluate_draws(posterior, inputs, outputs, size)):
            yield self.conditional.rows(values), list(values)

    def local_potentials(self, readers: list[Tensor]) -> Tensor:
        """What some of the readers say about each label, of shape (K, rows · n)."""
        terms = [self.terms[self.labels.readers.index(reader)] for reader in readers]
        local = Conditional(self.labels, None, terms, self.point).outputs[-1]
        return local.swapaxes(0, 1).reshape((self.labels.law.n_states, -1))

    def stored_states(self) -> np.ndarray:
        """The sampled labels, as state numbers of shape (chain, draw, rows · n)."""
        labels = self.labels
        assert labels.value is not None
        stored = variable_of(self.posterior, labels.value.name).to_numpy()
        states = np.tile(self.known, (*stored.shape[:2], 1))
        given = labels.law.convention.states(stored).reshape(*stored.shape[:2], -1)
        states[..., labels.free_mask.ravel()] = given
        return states

    def stored_shares(self, orders: np.ndarray | None) -> np.ndarray:
        """How often the sampled labels are in each state, over (chain, state, label)."""
        states = self.stored_states()
        if orders is not None:
            ranks = orders.argsort(axis=1).astype(np.int8)
            for own, rank in zip(states.reshape(len(ranks), -1), ranks, strict=True):
                own[:] = rank[own]
        return np.stack([(states == k).mean(axis=1) for k in range(self.states.count)], axis=1)
