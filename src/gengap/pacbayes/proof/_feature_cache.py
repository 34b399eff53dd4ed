"""A frozen backbone's features on disk, one file for each batch, so that no work is lost."""

import hashlib
import io
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from gengap._errors import GengapError
from gengap._files import write_atomically

_is_on = ContextVar("feature cache", default=False)


@contextmanager
def feature_cache(on: bool) -> Iterator[None]:
    token = _is_on.set(on)
    try:
        yield
    finally:
        _is_on.reset(token)


def through_cache(module: nn.Module, inputs: Tensor, weights_hash: Callable[[], str]) -> Tensor:
    if not _is_on.get():
        return module(inputs)
    key = hashlib.sha256(f"{inputs.dtype}{tuple(inputs.shape)}".encode())
    key.update(inputs.cpu().contiguous().numpy().data)
    root = Path(os.environ.get("GENGAP_CACHE") or "~/.cache/gengap").expanduser()
    path = root / "features" / weights_hash()[:16] / f"{key.hexdigest()[:32]}.npz"
    stored = _read(path)
    # The key covers the weights and not the code around them, so one example is computed anew.
    if stored is not None and _agree(stored[:1], module(inputs[:1].clone()).cpu()):
        return stored.to(inputs.device)
    features, content = module(inputs), io.BytesIO()
    np.savez(content, features=features.cpu().numpy())
    try:
        write_atomically(path, content.getvalue())
    except OSError as error:
        raise GengapError(
            f"Cannot keep features in {root} ({error}). Set GENGAP_CACHE to a folder with room."
        ) from error
    return features


def _read(path: Path) -> Tensor | None:
    """None if the file is missing, or if its checksum shows damage."""
    try:
        with zipfile.ZipFile(path) as archive:
            return torch.from_numpy(np.load(io.BytesIO(archive.read("features.npy"))))
    except (OSError, KeyError, zipfile.BadZipFile):
        return None


def _agree(stored: Tensor, found: Tensor) -> bool:
    tolerance = 1e-4 * float(found.abs().max())
    return stored.shape == found.shape and torch.allclose(stored, found, 0, tolerance)
