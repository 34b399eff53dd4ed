"""A bar with the time left, for a long library call."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

_QUIET_SECONDS = 2


@contextmanager
def progress_bar(label: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the work done since its last call.

    The bar shows in a terminal or notebook and never in a log, and only once the call proves long.
    """
    console, started = Console(stderr=True), time.monotonic()
    bar = Progress(console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
    task = bar.add_task(label, total=total)

    def advance(work: float) -> None:
        bar.advance(task, work)
        if time.monotonic() - started > _QUIET_SECONDS and (
            console.is_terminal or console.is_jupyter
        ):
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
