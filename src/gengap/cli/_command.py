"""What all commands share."""

import functools
import logging
import sys
from collections.abc import Callable

from gengap._errors import GengapError


def command(main: Callable[[], None]) -> Callable[[], None]:
    """Bad input ends the command with its message alone, and status 1."""

    @functools.wraps(main)
    def wrapped() -> None:
        logging.basicConfig(format="%(message)s")
        try:
            main()
        except (GengapError, OSError) as error:
            sys.exit(f"Error: {error}")
        except KeyboardInterrupt:
            sys.exit(130)

    return wrapped
