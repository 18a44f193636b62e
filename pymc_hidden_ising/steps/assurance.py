"""What a chain does when the labels' prior defies simulation: count, report, or stop."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pymc.stats.convergence import SamplerWarning, WarningType

from pymc_hidden_ising.planning.prepared import not_assured
from pymc_hidden_ising.samplers.equilibrium import assured_share
from pymc_hidden_ising.structure.state import State

_RECENT, _MOST_RECENT = 50, 12  # iterations, and the failures among them that stop a chain at once
_MOST_IN_TUNING = 0.03  # the share of failures that its second half may have


class Unassured(Exception):
    """A batch row, and the lowest and highest strengths at which its prior defied simulation."""

    def __init__(self, row: int, low: Any, high: Any) -> None:
        super().__init__(row, low, high)
        self.row, self.ends = row, np.array([low, high])


@dataclass
class Assurance:
    #: What went wrong in each iteration so far, if anything.
    failures: list[Unassured | None] = field(default_factory=list)
    n_reported: int = 0

    def _stop_past(self, most: float, count: int, state: State) -> None:
        """Raise an error if more than `most` of the last `count` iterations failed."""
        failed = list(filter(None, self.failures[len(self.failures) - count :]))
        if len(failed) <= most:
            return
        row, labels = failed[-1].row, state.model.owners[failed[-1].row].set
        ends = np.concatenate([failure.ends for failure in failed if failure.row == row])
        prior, low = state.prior(row).at(failed[-1].ends[0]), ends.min(axis=0)
        # The chain may have run far into the range, so look for where the range begins.
        if (share := assured_share(prior)) < 1:
            low = np.minimum(low, share * prior.strengths)
        betas = np.array([low, ends.max(axis=0)]) / labels.law.convention.strength_per_beta
        what = f"The posterior of the prior's parameters of {labels.name!r}"
        raise not_assured(what, prior, *betas)

    def record(self, failure: Unassured | None, state: State, tune: bool) -> SamplerWarning | None:
        self.failures.append(failure)
        if failure is None:
            return None
        self._stop_past(_MOST_RECENT - 1, min(_RECENT, len(self.failures)), state)
        self.n_reported += not tune
        if tune or self.n_reported not in (1, 10, 100, 1000):
            return None
        per_beta = state.model.owners[failure.row].set.law.convention.strength_per_beta
        message = (
            f"{self.n_reported} move(s) after tuning could not be assured, most recently near beta "
            f"= {(failure.ends[0] / per_beta).round(4).tolist()}, and were rejected. The posterior "
            "may lack mass there. sample_stats['unassured'] marks them."
        )
        return SamplerWarning(WarningType.BAD_PARAMS, message, "warn")

    def end_tuning(self, state: State) -> None:
        count = len(self.failures) // 2
        self._stop_past(max(1, _MOST_IN_TUNING * count), count, state)
