"""The error that users are meant to read."""


class GengapError(ValueError):
    """Bad input. The message names the cause and the remedy, and commands print it alone."""
