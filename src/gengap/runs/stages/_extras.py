"""The Lightning callbacks and loggers that a user adds to a run."""

from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers import Logger

from gengap._errors import GengapError
from gengap._targets import TARGET, instantiate
from gengap.runs.config import TrainerConfig


def users_callbacks(options: TrainerConfig) -> list[pl.Callback]:
    callbacks = _build(options.specs("callbacks"), "Callback", {})
    for callback in callbacks:
        if str(monitor := getattr(callback, "monitor", "")).startswith("val"):
            raise GengapError(
                f"{type(callback).__name__} monitors {monitor}, but a run has no validation set. "
                "Monitor train_loss or train_error; test_error would make the test set one."
            )
    return callbacks


def users_loggers(options: TrainerConfig, run_dir: Path) -> list[Logger]:
    return _build(options.specs("loggers"), "Logger", {"save_dir": run_dir})


def _build(specs: dict[str, dict[str, Any]], base: str, offered: dict[str, Any]) -> list[Any]:
    extras = []
    for key, spec in specs.items():
        # Lightning's two packages hold the same classes, which work with their own Trainer only.
        if str(spec.get(TARGET)).startswith("lightning.pytorch."):
            spec[TARGET] = spec[TARGET].replace("lightning.pytorch", "pytorch_lightning", 1)
        extras.append(extra := instantiate(spec, key, offered=offered))
        if base not in (kind.__name__ for kind in type(extra).__mro__):
            raise GengapError(
                f"{key}: {spec[TARGET]} returns a {type(extra).__name__}. Name one that returns a "
                f"Lightning {base}."
            )
    return extras
