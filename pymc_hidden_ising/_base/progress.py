"""Showing what long work is doing, and how far it is."""

import multiprocessing
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any, Literal, TypeVar

from numba.core import event
from rich.console import Console
from rich.progress import Progress

#: "lines" is for work that runs beside another library's bar.
Style = Literal["bar", "lines", "nothing"]
Function = TypeVar("Function", bound=Callable)

_BAR_AFTER, _LINE_EVERY, _TICK = 1.0, 4.0, 0.2  # seconds
COMPILING = "Compiling kernels, once for this machine"


@dataclass
class _Task:
    title: str
    total: float | None
    done: float = 0.0
    is_over: bool = False

    def __str__(self) -> str:
        return f"{self.title} ({min(self.done / self.total, 1):.0%})" if self.total else self.title


_STYLE: ContextVar[Style] = ContextVar("style", default="bar")
_TASKS: ContextVar[list[_Task] | None] = ContextVar("tasks", default=None)


def _heading(tasks: list[_Task]) -> str:
    """Of tasks with one title it shows the outermost that has a total, so no count starts again."""
    shown: dict[str, _Task] = {}
    for task in tuple(tasks):
        if task.title not in shown or not shown[task.title].total:
            shown[task.title] = task
    return ": ".join(map(str, shown.values()))


def _display(tasks: list[_Task], style: Style, is_over: threading.Event) -> None:
    """In a thread of its own, so that one long call does not look like a hang."""
    console, begun = Console(stderr=True), time.monotonic()
    can_redraw = (
        console.is_terminal or console.is_jupyter
    ) and not multiprocessing.parent_process()
    if style == "lines" or not can_redraw:
        while not is_over.wait(_LINE_EVERY):
            print(f"{_heading(tasks)}, {time.monotonic() - begun:.0f} s", file=sys.stderr)
        return
    with Progress(
        console=console, auto_refresh=False, redirect_stdout=False, transient=True
    ) as bar:
        line = bar.add_task("", total=None)
        while not is_over.wait(_TICK):
            if measured := next((task for task in tasks if task.total), None):
                bar.update(line, total=measured.total, completed=measured.done)
            bar.update(line, description=_heading(tasks), refresh=True)


def _after_a_while(tasks: list[_Task], style: Style, is_over: threading.Event) -> None:
    if not is_over.wait(_BAR_AFTER):
        _display(tasks, style, is_over)


@contextmanager
def shown_as(style: Style) -> Iterator[None]:
    token = _STYLE.set(style)
    try:
        yield
    finally:
        _STYLE.reset(token)


@contextmanager
def progress(
    title: str, total: float | None = None, show: bool = True
) -> Iterator[Callable[..., None]]:
    """Yield a function that advances the work, which shows on standard error if it takes long.

    Work inside other work is named after that, on the same line. Without `show`, neither is.
    """
    task, outer, is_over = _Task(title, total), _TASKS.get(), threading.Event()
    tasks, thread = [] if outer is None else outer, None
    tasks.append(task)
    is_main = threading.current_thread() is threading.main_thread()
    if outer is None and show and is_main and _STYLE.get() != "nothing":
        thread = threading.Thread(
            target=_after_a_while, args=(tasks, _STYLE.get(), is_over), daemon=True
        )
        thread.start()
    _TASKS.set(tasks)

    def advance(steps: float = 1) -> None:
        if task.is_over:  # which ends any thread that Ctrl-C left behind
            raise KeyboardInterrupt
        task.done += steps

    try:
        yield advance
    finally:
        task.is_over = True
        is_over.set()
        if thread:  # no thread outlives the work, so a later fork is safe
            thread.join()
        tasks[:] = [other for other in tasks if other is not task]
        _TASKS.set(outer if outer else None)


def titled(title: str) -> Callable[[Function], Function]:
    """For a function with the keyword `progressbar`, which then governs all work inside it."""

    def decorate(function: Any) -> Any:
        @wraps(function)
        def shown(*arguments: Any, **keywords: Any) -> Any:
            with progress(title, show=keywords.get("progressbar", True)):
                return function(*arguments, **keywords)

        return shown

    return decorate


class _Compiling(event.Listener):
    """Numba compiles one function at a time, and those that it calls meanwhile."""

    def __init__(self) -> None:
        self._stacks: list[ExitStack] = []

    def on_start(self, happening: Any) -> None:
        self._stacks.append(stack := ExitStack())
        module = happening.data["dispatcher"].py_func.__module__ or ""
        if module.startswith(__name__.split(".")[0]):
            stack.enter_context(progress(COMPILING))

    def on_end(self, happening: Any) -> None:
        self._stacks.pop().close()


event.register("numba:compile", _Compiling())
