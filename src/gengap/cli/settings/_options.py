"""A job's settings, where the command chooses another option of a group than its preset does.

Hydra merges the preset's values into whichever option is chosen. Here, a value that the preset
gives to its own option is left out if the chosen option has no such setting.
"""

from collections.abc import Sequence
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from gengap._errors import GengapError
from gengap._targets import TARGET
from gengap.cli.settings._arguments import key_of


class Composer:
    """Composes the jobs of one command. `remarks` names, once each, all that it left out."""

    def __init__(self, loader: ConfigLoader, config_name: str, shared: Sequence[str] = ()) -> None:
        self._loader, self._config_name, self._shared = loader, config_name, list(shared)
        self._composed: dict[tuple[str, ...], DictConfig] = {}
        self.remarks: dict[str, None] = {}

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """As Hydra composes it, with the `hydra` section."""
        words = [*self._shared, *overrides]
        return self._loader.load_configuration(self._config_name, words, RunMode.RUN)

    def settings(self, config: DictConfig, overrides: Sequence[str]) -> dict[str, Any]:
        """What `overrides` composed to, without what their options lack. It is not resolved."""
        settings = _plain(config)
        given = {key_of(word): word for word in overrides}
        if preset := given.get("experiment"):
            for group in given:
                if isinstance(settings.get(group), dict) and group in self._choices(preset):
                    self._fit_to_option(settings, group, preset, given)
        return settings

    def _fit_to_option(
        self, settings: dict[str, Any], group: str, preset: str, given: dict[str, str]
    ) -> None:
        option, own = given[group], self._choices(preset)[group]
        if own is None or option.partition("=")[2] == own:
            return
        chosen, presets = (_plain(self._alone(word))[group] for word in (option, f"{group}={own}"))
        lacking = [
            key
            for key in settings[group]
            if key not in (chosen or {})
            and (chosen is None or key in (presets or {}) or TARGET in (presets or {}))
            and not (chosen and given.get(f"{group}.{key}", "").startswith("+"))
        ]
        for key in lacking:
            if (name := f"{group}.{key}") in given:
                raise GengapError(
                    f"{option} has no setting {name}, which the command or {preset} asks for, so "
                    f"choose another {group} or preset"
                    + (f", or add it as +{name}=VALUE." if TARGET in (chosen or {}) else ".")
                )
            del settings[group][key]
        if chosen is None:
            settings[group] = None
        elif lacking:
            names = " and ".join(f"{group}.{key}" for key in lacking)
            self.remarks[f"Left out, since {option} lacks it: {names} of {preset}."] = None

    def _choices(self, preset: str) -> DictConfig:
        return self._alone(preset).hydra.runtime.choices

    def _alone(self, *overrides: str) -> DictConfig:
        if overrides not in self._composed:
            self._composed[overrides] = self.compose(overrides)
        return self._composed[overrides]


def _plain(config: DictConfig) -> dict[str, Any]:
    plain = OmegaConf.to_container(config)
    assert isinstance(plain, dict)
    return {str(key): value for key, value in plain.items() if key != "hydra"}


def resolved(settings: Any) -> dict[Any, Any]:
    try:
        plain = OmegaConf.to_container(
            OmegaConf.create(settings), resolve=True, throw_on_missing=True
        )
    except OmegaConfBaseException as error:
        missing = isinstance(error, MissingMandatoryValue)
        cause = f"{error.full_key} is not set" if missing else str(error).splitlines()[0]
        raise GengapError(f"{cause}. Give it a value: {error.full_key}=VALUE.") from error
    assert isinstance(plain, dict)
    return plain
