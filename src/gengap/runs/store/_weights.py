"""`weights.safetensors`: the trained network's `state_dict`."""

from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import nn

from gengap._errors import GengapError
from gengap._files import write_atomically

WEIGHTS_FILE = "weights.safetensors"
_FORMAT = "1"


def write_weights(run_dir: Path, model: nn.Module) -> None:
    content = safetensors.torch.save(model.state_dict(), {"gengap_format": _FORMAT})
    write_atomically(run_dir / WEIGHTS_FILE, content)


def load_weights(run_dir: Path, model: nn.Module) -> None:
    path = run_dir / WEIGHTS_FILE
    try:
        with safe_open(path, "pt") as file:
            version = (file.metadata() or {}).get("gengap_format")
        model.load_state_dict(safetensors.torch.load_file(path))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise GengapError(
            f"{path} cannot be read ({error}). Restore it, or train again."
        ) from error
    if version != _FORMAT:
        raise GengapError(f"{path} has the unknown format {version}. Upgrade gengap.")
