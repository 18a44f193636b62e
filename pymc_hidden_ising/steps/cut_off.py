"""Refusing a posterior that presses against beta = 0, under a prior that goes on below it."""

from dataclasses import dataclass, field

import numpy as np

from pymc_hidden_ising.distributions.beta_prior import REMEDY
from pymc_hidden_ising.distributions.graph_tools import Tensor, as_tensor, numpy_function
from pymc_hidden_ising.structure.state import State

_KEPT, _FEWEST = 200, 20  # draws
_LOW, _BEYOND = 0.02, 0.25  # a quarter past this quantile lies a Normal's lowest 0.5%


def _variables(state: State) -> list[Tensor]:
    parents = (value for own in state.model.sets for value in own.set.prior_parents)
    return [value for value in dict.fromkeys(parents) if value.dtype.startswith("float")]


def _strengths(state: State) -> np.ndarray:
    return np.concatenate([row.strengths for row in state.rows])


def _prior_allows(state: State) -> bool:
    model, point = state.model.model, state.shown()
    terms = [*(model.values_to_rvs[value] for value in _variables(state)), *model.potentials]
    logp = numpy_function(model.value_vars, [as_tensor(model.logp(terms))])
    return bool(np.isfinite(logp(*(point[value.name] for value in model.value_vars))[0]))


@dataclass
class CutOff:
    """A prior with little mass below 0 is accepted, but the data may want that very part."""

    draws: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)

    def record(self, state: State) -> None:
        if variables := _variables(state):
            self.draws = [*self.draws[1 - _KEPT :], (state.values(variables), _strengths(state))]

    def check(self, state: State) -> None:
        """Step a little past each beta's lowest draws, and see whether that is negative."""
        if len(self.draws) < _FEWEST:
            return
        values, strengths = map(np.array, zip(*self.draws, strict=True))
        ranks = strengths.argsort(axis=0)[[int(_LOW * len(values)), len(values) // 2]]
        for low, middle in values[np.unique(ranks.T, axis=0)]:
            beyond = state.with_values(_variables(state), low + _BEYOND * (low - middle))
            if (_strengths(beyond) < 0).any() and _prior_allows(beyond):
                raise ValueError(
                    f"Beta's posterior reaches 0, where its prior is cut off. {REMEDY}"
                )
