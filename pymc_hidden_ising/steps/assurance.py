"""What a chain does when the labels' prior defies simulation: count, report, or stop."""

import numpy as np
from pymc.stats.convergence import SamplerWarning, WarningType

from pymc_hidden_ising.planning.prepared import not_assured
from pymc_hidden_ising.samplers.equilibrium import assured_share
from pymc_hidden_ising.steps.prior_parameters import Failure

_RECENT, _MOST_RECENT = 50, 12  # iterations, and the failures among them that stop a chain at once
_MOST_IN_TUNING = 0.03  # the share of failures that its second half may have


class Assurance:
    def __init__(self) -> None:
        self.failed: list[bool] = []
        self.n_reported = 0
        self._ranges: list[np.ndarray] = []
        self._last: Failure | None = None

    def __getstate__(self) -> dict:
        return vars(self) | {"_last": None}

    def _stop(self, count: int) -> None:
        if self._last is None:
            return
        labels, row, ranges = self._last.labels, self._last.row, np.array(self._ranges[-count:])
        what = f"The posterior of the prior's parameters of {labels.set.name!r}"
        prior, low = row.prior_target(labels.graph), ranges.min(axis=(0, 1))
        # The chain may have run far into the range, so look for where the range begins.
        if (share := assured_share(prior)) < 1:
            per_beta = labels.set.law.convention.strength_per_beta
            low = np.minimum(low, share * row.strengths / per_beta)
        raise not_assured(what, prior, low, ranges.max(axis=(0, 1)))

    def record(self, failure: Failure | None, tune: bool) -> SamplerWarning | None:
        self.failed.append(failure is not None)
        if failure is None:
            return None
        if self._last and self._last.labels is not failure.labels:
            self._ranges = []
        betas = np.array(failure[2:]) / failure.labels.set.law.convention.strength_per_beta
        self._last, self._ranges = failure, [*self._ranges, betas]
        if (count := sum(self.failed[-_RECENT:])) >= _MOST_RECENT:
            self._stop(count)
        self.n_reported += not tune
        if tune or self.n_reported not in (1, 10, 100, 1000):
            return None
        message = (
            f"{self.n_reported} move(s) after tuning could not be assured, most recently near beta "
            f"= {betas[0].round(4).tolist()}, and were rejected. The posterior may lack mass "
            "there. sample_stats['unassured'] marks them."
        )
        return SamplerWarning(WarningType.BAD_PARAMS, message, "warn")

    def end_tuning(self) -> None:
        later = self.failed[len(self.failed) // 2 :]
        if (count := sum(later)) > max(1, _MOST_IN_TUNING * len(later)):
            self._stop(count)
