"""How the library speaks to users: one logger, and its warnings and errors."""

import logging
import warnings

# A child of PyMC's logger, so that our lines appear, and are silenced, together with PyMC's.
logger = logging.getLogger("pymc.hidden_ising")


class ReliabilityWarning(UserWarning):
    """A result was returned, but a condition that it relies on does not hold."""


class MisfitWarning(ReliabilityWarning):
    """The computing is right, but the data contradict the model, so its answer may mislead."""


class NotAssuredError(ValueError):
    """Simulation of the labels' prior could not be shown to reach equilibrium."""


def warn(message: str, stacklevel: int = 2, category: type[Warning] = ReliabilityWarning) -> None:
    warnings.warn(message, category, stacklevel=stacklevel + 1)
