"""`gengap-measure`: measure a saved run again with other settings, without training."""

import argparse
from pathlib import Path

from hydra import compose, initialize_config_module
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf

from gengap._errors import GengapError
from gengap.cli._command import command
from gengap.cli._run import run_alone
from gengap.runs.store import Record

_MAY_CHANGE = (
    "data.root",
    "output_dir",
    "fresh",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.threads",
)


@command
def main() -> None:
    parser = argparse.ArgumentParser(
        prog="gengap-measure",
        description="Measure a finished run's network again. The result is a new run beside it.",
    )
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("overrides", nargs="*", help="such as callbacks.fisher=empirical")
    arguments = parser.parse_args()
    source = arguments.run_dir.resolve()
    record = Record.read(source)
    if record.status != "finished" or "train" not in record.config["stages"]:
        raise GengapError(
            f"{source} holds no finished network from a `train` stage. If it is unfinished, "
            "repeat the command that started it."
        )
    config = OmegaConf.create(record.config)
    config.callbacks = config.callbacks or _default_callbacks()
    config.callbacks.every_n_epochs = None
    config.pop("pacbayes", None)
    config.merge_with(
        {"stages": ["train"], "output_dir": str(source.parent), "fresh": False, "logger": None}
    )
    for key, value in _parse(arguments.overrides).items():
        OmegaConf.update(config, key, value, merge=False)
    run_alone(OmegaConf.to_container(config), weights_from=source)  # type: ignore[arg-type]


def _default_callbacks() -> object:
    with initialize_config_module("gengap.conf", version_base="1.3"):
        return OmegaConf.to_container(compose("config").callbacks)


def _parse(words: list[str]) -> dict[str, object]:
    try:
        overrides = OverridesParser.create().parse_overrides(words)
    except HydraException as error:
        raise GengapError(f"{str(error).splitlines()[0]}. Write each as key=value.") from error
    for override in overrides:
        key = override.key_or_group
        measures = key.startswith("callbacks.") and key != "callbacks.every_n_epochs"
        if not measures and key not in _MAY_CHANGE:
            raise GengapError(
                f"Changing {key} needs training. gengap-measure takes callbacks.* (but for "
                f"every_n_epochs) and {', '.join(_MAY_CHANGE)}."
            )
        if override.is_sweep_override():
            raise GengapError(f"{key} has several values. Give one, or for n and gamma a [list].")
    return {override.key_or_group: override.value() for override in overrides}
