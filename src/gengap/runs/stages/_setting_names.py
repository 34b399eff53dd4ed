"""The library's messages name its arguments. The command's user needs the settings instead."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from gengap._errors import GengapError
from gengap.runs.config import CallbackConfig

_NAMES = "|".join(CallbackConfig.model_fields)
# An argument is written `name`, name=value, or bare if an underscore sets it apart from a word.
_ARGUMENT = re.compile(
    rf"`(?P<quoted>{_NAMES})`|(?<![\w.(])(?P<name>{_NAMES})\b(?:=(?P<value>\[.*?\]|\"\w*\"|\w+))?"
)
_WORDS = {"True": "true", "False": "false", "None": "null"}


def as_settings(message: str) -> str:
    def setting(match: re.Match[str]) -> str:
        name, value = match["quoted"] or match["name"], match["value"]
        if value is None:
            return f"callbacks.{name}" if match["quoted"] or "_" in name else name
        override = f"callbacks.{name}=" + re.sub("['\" ]", "", _WORDS.get(value, value))
        return f"'{override}'" if value.startswith("[") else override

    return _ARGUMENT.sub(setting, message)


@contextmanager
def naming_settings() -> Iterator[None]:
    """Rewrite the errors and warnings that come out of the block."""
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    except GengapError as error:
        raise GengapError(as_settings(str(error))) from error
    finally:
        for warning in caught:
            message = as_settings(str(warning.message))
            warnings.warn_explicit(message, warning.category, warning.filename, warning.lineno)
