"""The files that hold a certified classifier. The certificate's format covers them too."""

import hashlib
import math
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from gengap._errors import GengapError
from gengap.pacbayes.coding import Design, decode_levels
from gengap.pacbayes.proof._gaussian import Gaussian

POSTERIOR, CODE, PRIOR = "posterior.safetensors", "weights.code", "prior.safetensors"

Files = Mapping[str, bytes]


def pack(tensors: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save({k: v.detach().cpu().contiguous() for k, v in tensors.items()})


def hash_files(files: Files) -> dict[str, str]:
    return {name: hashlib.sha256(files[name]).hexdigest() for name in sorted(files)}


def read_files(folder: Path, design: Design) -> Files:
    names = [CODE if design.inequality == "occam" else POSTERIOR]
    try:
        return {n: (folder / n).read_bytes() for n in names + [PRIOR] * bool(design.learnt_prior)}
    except OSError as error:
        raise GengapError(f"{error.filename} cannot be read. Restore it.") from error


def unpack_prior_mean(files: Files, design: Design, k: int) -> Tensor:
    if design.learnt_prior is None:
        return torch.zeros(k)
    (mean,) = _unpack(files, PRIOR, "mean")
    if mean.shape != (k,) or not mean.isfinite().all():
        raise GengapError(f"{PRIOR} does not hold {k} finite numbers. Restore it.")
    return mean.float()


def unpack_weights(
    files: Files, design: Design, k: int, rows: int
) -> tuple[Tensor | Gaussian, float]:
    """v or its posterior, and the KL from the prior. A code's KL is its length, in nats."""
    prior_mean = unpack_prior_mean(files, design, k)
    if design.inequality == "occam":
        levels = torch.tensor(decode_levels(files[CODE], k))
        return prior_mean + design.width * levels, 8 * len(files[CODE]) * math.log(2)
    stored = Gaussian(*_unpack(files, POSTERIOR, "mean", "log_variance", "factor"))
    posterior = stored.to(prior_mean.device)
    posterior.check(k, rows)
    return posterior, posterior.kl(prior_mean, design.width)


def _unpack(files: Files, name: str, *keys: str) -> list[Tensor]:
    try:
        tensors = safetensors.torch.load(files[name])
        return [tensors[key] for key in keys]
    except (SafetensorError, KeyError) as error:
        raise GengapError(f"{name} is damaged ({error!r}). Restore it.") from error
