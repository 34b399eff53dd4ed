"""`gengap-measure`: measure saved runs again with other settings, without training."""

import argparse
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf

from gengap._errors import GengapError
from gengap._listing import listed
from gengap._targets import require_trust
from gengap.cli._command import command, short_path
from gengap.cli.jobs import run_alone
from gengap.cli.settings import quoted
from gengap.runs import store


@command
def main() -> None:
    parser = argparse.ArgumentParser(
        prog="gengap-measure",
        description="Measure finished runs again. Each result is a new run beside its source.",
    )
    parser.add_argument(
        "words",
        nargs="+",
        metavar="RUN_DIR|KEY=VALUE",
        help="run folders, and settings such as callbacks.fisher=empirical",
    )
    parser.add_argument(
        "--trust-code", action="store_true", help="import the code and read the paths in a run"
    )
    arguments = parser.parse_intermixed_args()
    overrides = [word for word in arguments.words if "=" in word and not Path(word).is_dir()]
    sources = [Path(word).resolve() for word in arguments.words if word not in overrides]
    if not sources:
        raise GengapError("Name the folder of at least one run.")
    changes, failures = _parse(overrides), []
    for source in sources:
        if len(sources) > 1:
            print(f"\n{short_path(source)}:", flush=True)
        try:
            _measure(source, changes, arguments.trust_code)
        except GengapError as error:
            failures.append(f"{short_path(source)}: {error}" if len(sources) > 1 else str(error))
    if failures:
        raise GengapError("\n".join(failures))


def _measure(source: Path, changes: dict[str, object], trust_code: bool) -> None:
    record = store.Record.read(source)
    with store.explaining_damage(source):
        _check(record, source, trust_code)
        config = _settings(record, source, changes, trust_code)
    run_alone(config, weights_from=source)


def _check(record: store.Record, source: Path, trust_code: bool) -> None:
    if record.status != "finished" or "train" not in record.config["stages"]:
        raise GengapError(
            f"{source} holds no finished network from a `train` stage. If it is unfinished, "
            "repeat the command that started it."
        )
    store.require_whole(record, source, store.WEIGHTS_FILE)
    used = {key: value for key, value in record.config.items() if key in store.USED_IN_MEASURING}
    require_trust(used, trust_code)
    if not trust_code:
        store.require_confirmed_backbone(record, source)
    # The start weights no longer matter, since the trained ones replace them.
    changed = store.Inputs.of(used).changed_since(record.provenance)
    if changed := [name for name in changed if name != "weights"]:
        raise GengapError(
            f"{listed(changed)} changed since this run was trained. Restore that, or measure the "
            f"weights as a new run: gengap ... weights={source / store.WEIGHTS_FILE} "
            "trainer.max_epochs=0"
        )


def _settings(
    record: store.Record, source: Path, changes: dict[str, Any], trust_code: bool
) -> dict[str, Any]:
    """Those of the new run: the stored ones, made safe to follow, with the command's changes."""
    config, root = dict(record.config), changes.get("data.root")
    config["data"] = store.confirmed_data(
        record, source, root, trusted=trust_code, option="data.root={}"
    )
    config["callbacks"] = (config["callbacks"] or _default_callbacks()) | {"every_n_epochs": None}
    config["trainer"] = config["trainer"] | {"num_nodes": 1, "in_process": False}
    for section in ("pacbayes", "holdout", "bound"):
        config.pop(section, None)
    config |= {
        "stages": ["train"],
        "output_dir": str(source.parent),
        "fresh": False,
        "logger": None,
    }
    changed = OmegaConf.create(config)
    for key, value in changes.items():
        OmegaConf.update(changed, key, value, merge=False)
    return OmegaConf.to_container(changed)  # type: ignore[return-value]


def _default_callbacks() -> Any:
    with initialize_config_module("gengap.conf", version_base="1.3"):
        return OmegaConf.to_container(compose("config").callbacks)


def _parse(words: list[str]) -> dict[str, object]:
    from gengap.runs.config import Role, roles_of  # Here, so that --help need not wait for torch.

    try:
        overrides = OverridesParser.create().parse_overrides([quoted(word) for word in words])
    except HydraException as error:
        raise GengapError(f"{str(error).splitlines()[0]}. Write each as key=value.") from error
    for override in overrides:
        key = override.key_or_group
        if Role.AFTER_TRAINING not in roles_of(key) or key == "callbacks.every_n_epochs":
            raise GengapError(
                f"Changing {key} needs training. gengap-measure takes the settings under "
                "callbacks, data.root, and those of the output and the devices."
            )
        if override.is_sweep_override():
            raise GengapError(f"{key} has several values. Give one, or for n and gamma a [list].")
    return {override.key_or_group: override.value() for override in overrides}
