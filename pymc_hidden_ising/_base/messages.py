"""How the library speaks to users: one logger, and its warnings and errors."""

import inspect
import logging
import warnings
from itertools import takewhile
from traceback import walk_stack

_PACKAGE = __name__.split(".")[0]

# A child of PyMC's logger, so that our lines appear, and are silenced, together with PyMC's.
logger = logging.getLogger("pymc.hidden_ising")


class ReliabilityWarning(UserWarning):
    """A result was returned, but a condition that it relies on does not hold."""


class MisfitWarning(ReliabilityWarning):
    """The computing is right, but the data contradict the model, so its answer may mislead."""


class NotAssuredError(ValueError):
    """Simulation of the labels' prior could not be shown to reach equilibrium."""


def warn(message: str, category: type[Warning] = ReliabilityWarning) -> None:
    """Attributed to the nearest caller outside this package."""
    modules = (
        frame.f_globals.get("__package__") for frame, _ in walk_stack(inspect.currentframe())
    )
    depth = sum(1 for _ in takewhile(lambda name: str(name).startswith(_PACKAGE), modules))
    warnings.warn(message, category, stacklevel=depth + 1)
