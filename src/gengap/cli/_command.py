"""What all commands share."""

import atexit
import functools
import gc
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from gengap._errors import GengapError
from gengap.runs import is_lead_process

T = TypeVar("T")


def command(main: Callable[[], T]) -> Callable[[], T]:
    """Decorate a command, so that bad input ends it with its message alone, and status 1."""

    @functools.wraps(main)
    def wrapped() -> T:
        logging.basicConfig(format="%(message)s")
        atexit.register(gc.freeze)  # Collecting every object on the way out takes half a second.
        try:
            return main()
        except (GengapError, OSError) as error:
            sys.exit(f"Error: {error}")
        except KeyboardInterrupt:
            sys.exit(130)

    return wrapped


def short_path(path: Path) -> Path:
    """`path` relative to the working folder, if it lies inside."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def say(*lines: str) -> None:
    """Print the lines once, however many copies of the command srun or torchrun has started."""
    for line in lines if is_lead_process() else ():
        print(line, flush=True)
