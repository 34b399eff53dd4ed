"""The files that hold a certified classifier. The certificate's format covers them too."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from gengap._errors import GengapError
from gengap._files import stored_file
from gengap.pacbayes.coding import Design
from gengap.pacbayes.proof._gaussian import Gaussian

POSTERIOR, PRIOR = "posterior.safetensors", "prior.safetensors"

Files = Mapping[str, bytes]


def pack(tensors: Mapping[str, Tensor]) -> bytes:
    """The content of a safetensors file that holds these tensors."""
    # Copies, since safetensors refuses tied weights and strided ones.
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    return safetensors.torch.save(copies)


def hash_files(files: Files) -> dict[str, str]:
    """The SHA-256 of each file, by its name."""
    return {name: hashlib.sha256(files[name]).hexdigest() for name in sorted(files)}


def read_files(folder: Path, names: Iterable[str]) -> Files:
    """The content of each file, by its name."""
    try:
        return {name: stored_file(folder, name).read_bytes() for name in names}
    except OSError as error:
        raise GengapError(f"{error.filename} cannot be read. Restore it.") from error


def unpack_prior_mean(files: Files, design: Design, k: int) -> Tensor:
    """The mean of the prior over v: zero, unless it was learnt."""
    if design.learnt_prior is None:
        return torch.zeros(k)
    (mean,) = unpack(files, PRIOR, "mean")
    if mean.shape != (k,) or not mean.isfinite().all():
        raise GengapError(f"{PRIOR} does not hold {k} finite numbers. Restore it.")
    return mean.float()


def unpack_posterior(files: Files, k: int, rows: int) -> Gaussian:
    """The stored posterior, checked against a subspace of `k` dimensions in `rows` rows."""
    stored = Gaussian(*unpack(files, POSTERIOR, "mean", "log_variance", "factor"))
    posterior = stored.to(torch.device("cpu"))
    posterior.check(k, rows)
    return posterior


def unpack(files: Files, name: str, *keys: str) -> list[Tensor]:
    """The tensors with these keys, from the safetensors file called `name`."""
    try:
        tensors = safetensors.torch.load(files[name])
        return [tensors[key] for key in keys]
    except (SafetensorError, KeyError) as error:
        raise GengapError(f"{name} is damaged ({error!r}). Restore it.") from error
