"""Hydra's errors, told as what the user mistyped and what was probably meant."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import yaml
from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gengap._errors import GengapError
from gengap._targets import TARGET
from gengap.cli.settings._arguments import is_override, key_of


@contextmanager
def explaining_mistakes(words: list[str]) -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise GengapError(_explain(error, [word for word in words if is_override(word)])) from error


def _explain(error: Exception, overrides: list[str]) -> str:
    text = str(error)
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override}. Write key=value, with no spaces around the =."
    if isinstance(error, MissingConfigException) and error.options:
        folder, _, option = str(error.missing_cfg_file).rpartition("/")
        # A group's name may hold a slash, as hydra/launcher does, and so may a preset's.
        start = f"{folder}=" if "experiment/" not in folder else f"{folder.replace('/', '=', 1)}/"
        return (
            f"There is no {start}{option}.{_guess(option, error.options, start)} The options are "
            f"{', '.join(error.options)}. Your own go in conf/{folder}/NAME.yaml."
        )
    if unknown := re.search(r"Could not override '([^']+)'", text):
        with suppress(HydraException):
            return _explain_key(unknown[1], overrides)
    cause = str(error.__cause__ or "").partition("\n")[0]
    return f"{text.partition('Config search path')[0].strip()} {cause}".strip()


def _explain_key(key: str, overrides: list[str]) -> str:
    with initialize_config_module("gengap.conf", version_base="1.3"):
        loader = GlobalHydra.instance().config_loader()
        groups = [*loader.list_groups(""), "hydra/launcher"]
        chosen = [word.partition(",")[0] for word in overrides if key_of(word) in groups]
        config = compose("config", chosen, return_hydra_config=True)
        group = key.partition(".")[0]
        options = [option for option in loader.get_group_options(group) if option != "none"]
    choices = {name: f"{name}={option}" for name, option in config.hydra.runtime.choices.items()}
    if key in (config.hydra.sweeper.params or {}) and group in choices:
        return f"{choices['experiment']} sweeps over {key}, which {choices[group]} lacks."
    if "." in key and group in groups and options and config.get(group) is None:
        return f"{key} is a setting of {group}, which is off. Add {group}={' or '.join(options)}."
    settings = dict(_walk(OmegaConf.to_container(config)))
    parent = key.rpartition(".")[0]
    known = [k for k in [*settings, *groups] if k.startswith("hydra") == key.startswith("hydra")]
    if isinstance(section := settings.get(parent), Mapping) and group != "hydra":
        if TARGET in section:
            near = _guess(key, (f"{parent}.{name}" for name in section), cutoff=0.9)
            return f"There is no setting {key}.{near} A new argument is written +{key}=VALUE."
        if elsewhere := _other_options(key, options, chosen):
            return f"There is no setting {key} with {choices[group]}. It belongs to {elsewhere}."
    return f"There is no setting {key}.{_guess(key, known)} `gengap --cfg job` lists the settings."


def _other_options(key: str, options: list[str], chosen: list[str]) -> str:
    group = key.partition(".")[0]
    with initialize_config_module("gengap.conf", version_base="1.3"):
        configs = {f"{group}={name}": compose("config", [f"{group}={name}"]) for name in options}
    having = (word for word, c in configs.items() if key in dict(_walk(OmegaConf.to_container(c))))
    return " and ".join(word for word in having if word not in chosen)


def _walk(section: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        yield f"{prefix}{name}", value
        if isinstance(value, Mapping):
            yield from _walk(value, f"{prefix}{name}.")


def _guess(typed: str, known: Iterable[str], prefix: str = "", cutoff: float = 0.6) -> str:
    """The nearest name, by its whole spelling or by its last part: `lr` finds `optimizer.lr`."""

    def likeness(name: str) -> tuple[float, float]:
        whole = difflib.SequenceMatcher(None, typed.lower(), name).ratio()
        ours, theirs = (text.rpartition(".")[2] for text in (typed.lower(), name))
        return max(whole, difflib.SequenceMatcher(None, ours, theirs).ratio() - 0.01), whole

    best = max(known, key=likeness, default=None)
    return f" Did you mean {prefix}{best}?" if best and likeness(best)[0] >= cutoff else ""
