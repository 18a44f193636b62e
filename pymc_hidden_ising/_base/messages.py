"""How the library speaks to users: one logger, its warning classes and one progress bar."""

import logging
import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

# A child of PyMC's logger, so that our lines appear, and are silenced, together with PyMC's.
logger = logging.getLogger("pymc.hidden_ising")

_PATIENCE = 1.0  # seconds


class ReliabilityWarning(UserWarning):
    """A result was returned, but a condition that it relies on does not hold."""


class MisfitWarning(ReliabilityWarning):
    """The computing is right, but the data contradict the model, so its answer may mislead."""


class NotAssuredError(ValueError):
    """Simulation of the labels' prior could not be shown to reach equilibrium."""


def warn(message: str, stacklevel: int = 2, category: type[Warning] = ReliabilityWarning) -> None:
    warnings.warn(message, category, stacklevel=stacklevel + 1)


@contextmanager
def progress_bar(description: str, total: int, show: bool = True) -> Iterator[Callable[..., None]]:
    """Yield a function that advances a bar on standard error, shown only for long work."""
    bar = Progress(console=Console(stderr=True), redirect_stdout=False, transient=True)
    task, begun = bar.add_task(description, total=total), time.monotonic()
    is_shown, is_over = show and not multiprocessing.parent_process(), False

    def advance(steps: int = 1) -> None:
        if is_over:  # which ends any thread that Ctrl-C left behind
            raise KeyboardInterrupt
        bar.advance(task, steps)
        if is_shown and not bar.live.is_started and time.monotonic() - begun > _PATIENCE:
            bar.start()

    try:
        yield advance
    finally:
        is_over = True
        if bar.live.is_started:
            bar.stop()
