"""What a chain consists of, and what every move offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from pymc_hidden_ising.distributions.graph_tools import Point
from pymc_hidden_ising.fitting.symmetry import Share
from pymc_hidden_ising.planning.label_kernel import LabelKernel
from pymc_hidden_ising.structure.state import State

Generator: TypeAlias = np.random.Generator
Info: TypeAlias = dict[str, Any]


@dataclass
class Tuning:
    """All that a chain learns. Nothing changes it once `is_adapting` is over."""

    iteration: int = 0
    is_adapting: bool = True
    kernels: dict[int, LabelKernel] = field(default_factory=dict)  # by batch row
    points: list[Point] = field(default_factory=list)  # some so far, for which to plan blocks
    n_rounds: int = 1  # of all the moves, in an iteration
    n_sweeps: int = 1
    tree_size: float = 4.0  # NUTS's, on average
    block_allowance: float = 0.0
    proposals: list[Any] = field(default_factory=list)  # of the leaps
    beta: Any = None
    normaliser: Any = None
    nuts: Any = None
    shares: list[Share] = field(default_factory=list)

    def keeps(self, old: State, new: State, rng: Generator) -> bool:
        """Whether to keep a move that was reversible for `State.density`."""
        if not self.allows(old, new):
            return False
        gain = new.excess() - old.excess()
        return gain >= 0 or gain > -rng.exponential()

    def allows(self, old: State, new: State) -> bool:
        """Whether the labels have a law at the new state, and it leaves no share."""
        return new.is_proper and all(new in share or old not in share for share in self.shares)


class Move(ABC):
    """A Markov kernel that leaves the posterior unchanged. It keeps nothing of any one chain."""

    @abstractmethod
    def start(self, state: State, modes: list, tuning: Tuning, rng: Generator) -> None:
        """`modes` holds an optimiser and its modes for each group of sets."""

    @abstractmethod
    def __call__(self, state: State, tuning: Tuning, rng: Generator) -> tuple[State, Info]: ...

    @abstractmethod
    def adapt(self, state: State, info: Info, tuning: Tuning, rng: Generator) -> None:
        """Learn from the iteration that ended in this state, and from all its moves' records."""
