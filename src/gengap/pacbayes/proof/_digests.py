"""The hash by which a certificate names tensors. Stored certificates depend on its every byte."""

import hashlib

from torch import Tensor


def tensor_digest(*tensors: Tensor) -> bytes:
    """SHA-256 of each tensor's dtype, shape and values, in turn."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.digest()
