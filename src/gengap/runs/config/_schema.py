"""The base of all settings, and readable errors from it."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, TypeVar

import pydantic

from gengap._errors import GengapError
from gengap.runs.store import flatten


class Section(pydantic.BaseModel):
    """A validated part of the config.

    Values that equal a field's default are left out of a run's name. So a field that is added after
    a release gets a default that keeps the old behaviour, and no default ever changes. The values
    that users start from stand in conf/.
    """

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class TargetSection(Section):
    """A part that names code by `_target_`. Its other keys are that code's arguments."""

    model_config = pydantic.ConfigDict(extra="allow")

    def spec(self) -> dict[str, Any]:
        """The target and its arguments, without gengap's own keys."""
        return dict(self.model_extra or {})


SectionT = TypeVar("SectionT", bound=Section)


def parse(section: type[SectionT], config: Mapping[Any, Any]) -> SectionT:
    try:
        return section.model_validate(config)
    except pydantic.ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors():
            key = _key(problem, config)
            problems.setdefault(
                key, _describe(key, problem, config)
            )  # A union fails once for each member.
        raise GengapError(" ".join(problems.values())) from None


def _key(problem: Mapping[str, Any], config: Any) -> str:
    """The key as users write it; pydantic's location also names the members of unions."""
    parts = []
    for part in problem["loc"]:
        if isinstance(config, Mapping) and part in config:
            parts.append(part)
            config = config[part]
    if problem["type"] == "missing":
        parts.append(problem["loc"][-1])
    return ".".join(map(str, parts))


def _describe(key: str, problem: Mapping[str, Any], config: Any) -> str:
    if key == "experiment":
        return "An experiment's file must start with the line `# @package _global_`. Add it."
    if problem["type"] == "extra_forbidden":
        nearest = get_close_matches(key, flatten(config).keys() - {key}, n=1, cutoff=0.8)
        hint = f"Did you mean {nearest[0]}?" if nearest else "`gengap --cfg job` lists them all."
        return f"There is no setting {key}. {hint}"
    if problem["type"] == "missing":
        return f"{key} is not set. Add +{key}=VALUE."
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    return f"{key} is {problem['input']!r}. {problem['msg'].replace('Input should', 'It must')}."
