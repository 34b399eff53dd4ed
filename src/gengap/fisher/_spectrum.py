"""The eigenvalues of a Fisher matrix, and the effective dimension that follows from them."""

import json
import math
from dataclasses import dataclass, field, fields
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
import torch

from gengap._errors import GengapError
from gengap._files import write_atomically
from gengap.bounds import kappa

_FORMAT = 1
_METADATA_KEY = "gengap.spectrum"
_VALUES_PER_SLICE = 2**20


@dataclass(frozen=True, eq=False)
class BlockSpectrum:
    """The eigenvalues of G ⊗ A for each group: all products `outputs[g, i] · inputs[g, j]`."""

    parameter: str
    outputs: np.ndarray
    inputs: np.ndarray

    @property
    def size(self) -> int:
        return self.outputs.size * self.inputs.shape[1]

    @property
    def trace(self) -> float:
        return float(self.outputs.sum(1) @ self.inputs.sum(1))

    def eigenvalues(self) -> np.ndarray:
        return (self.outputs[:, :, None] * self.inputs[:, None, :]).ravel()

    def log_determinant(self, scale: float, trace: float) -> float:
        """ln det(I + scale · block / trace), without holding all the eigenvalues at once."""
        slices = math.ceil(self.size / _VALUES_PER_SLICE)
        return math.fsum(
            np.log1p(outputs[:, :, None] * self.inputs[:, None, :]).sum()
            for outputs in np.array_split(self.outputs / trace * scale, slices, axis=1)
        )


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The eigenvalues of a model's Fisher matrix, stored as those of its Kronecker factors.

    Attributes:
        num_examples: The examples that the Fisher is averaged over, and the default n.
        fisher: `exact`, `empirical` or `mc`.
        backend: `native` or `backpack`.
        likelihood: `categorical`, `bernoulli` or `gaussian`.
        dense: Whether this is the whole Fisher and not its K-FAC approximation.
        dropped_mass: The fraction of the output Hessians' trace that `tolerance` left out.
        directions_per_example: The mean number of vectors sent backwards for each example.
    """

    _blocks: tuple[BlockSpectrum, ...] = field(repr=False)
    num_examples: int
    fisher: str
    backend: str
    likelihood: str
    dense: bool
    dropped_mass: float
    directions_per_example: float

    @property
    def num_parameters(self) -> int:
        """d: the number of parameters covered, which is the number of eigenvalues."""
        return sum(block.size for block in self._blocks)

    @property
    def trace(self) -> float:
        """The sum of the eigenvalues."""
        return math.fsum(block.trace for block in self._blocks)

    def eigenvalues(self) -> torch.Tensor:
        """All d eigenvalues, not normalised: descending, float64, on the CPU."""
        values = -np.concatenate([block.eigenvalues() for block in self._blocks])
        values.sort()
        return torch.from_numpy(np.negative(values, out=values))

    def effective_dimension(self, n: float | None = None, gamma: float = 1.0) -> float:
        """Σ ln(1 + κλ̄ᵢ) / ln κ, with κ = γn / (2π ln n) and the λ̄ᵢ scaled to a mean of 1.

        This is the local effective dimension (Abbas et al. 2021, Definition 3.4) at the midpoint of
        the ball. It can exceed d slightly. `n` defaults to `num_examples`.
        """
        resolution = kappa(self.num_examples if n is None else n, gamma)
        return self.log_determinant(resolution, self.trace) / math.log(resolution)

    def log_determinant(self, resolution: float, trace: float) -> float:
        """ln det(I + κF̄) for κ = `resolution` and the normalised Fisher F̄ = d · F / `trace`."""
        scale = resolution * self.num_parameters
        return math.fsum(block.log_determinant(scale, trace) for block in self._blocks)

    def layer_shares(self, n: float | None = None, gamma: float = 1.0) -> dict[str, float]:
        """The fraction of the effective dimension that each layer's eigenvalues contribute."""
        if self.dense:
            raise GengapError(
                "A dense Fisher's eigenvalues belong to no single layer. Measure with dense=False."
            )
        scale = kappa(self.num_examples if n is None else n, gamma) * self.num_parameters
        trace = self.trace
        terms: dict[str, float] = {}
        for block in self._blocks:
            layer = block.parameter.rpartition(".")[0] or block.parameter
            terms[layer] = terms.get(layer, 0.0) + block.log_determinant(scale, trace)
        total = math.fsum(terms.values())
        return {layer: term / total for layer, term in terms.items()}

    def save(self, path: str | Path) -> None:
        """Write a safetensors file; an existing one is replaced whole or not at all."""
        tensors = {
            f"{number}.{side}": np.array(getattr(block, side), order="C")
            for number, block in enumerate(self._blocks)
            for side in ("outputs", "inputs")
        }
        header = {
            "format": _FORMAT,
            "parameters": [block.parameter for block in self._blocks],
            **{item.name: getattr(self, item.name) for item in fields(self)[1:]},
        }
        content = safetensors.numpy.save(tensors, {_METADATA_KEY: json.dumps(header)})
        write_atomically(Path(path), content)

    @classmethod
    def load(cls, path: str | Path) -> "Spectrum":
        """Read what `save` wrote."""
        remedy = "Check the path, or measure the model again."
        try:
            with safetensors.safe_open(path, "numpy") as file:
                header = json.loads((file.metadata() or {})[_METADATA_KEY])
                if header["format"] > _FORMAT:
                    remedy = "Upgrade gengap."
                    raise ValueError(f"it has format {header['format']}, newer than {_FORMAT}")
                blocks = tuple(
                    BlockSpectrum(
                        name, file.get_tensor(f"{i}.outputs"), file.get_tensor(f"{i}.inputs")
                    )
                    for i, name in enumerate(header["parameters"])
                )
            spectrum = cls(blocks, **{item.name: header[item.name] for item in fields(cls)[1:]})
            negative = any(min(b.outputs.min(), b.inputs.min()) < 0 for b in blocks)
            if negative or not 0 < spectrum.trace < math.inf:
                raise ValueError("its eigenvalues are not those of a Fisher matrix")
        except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise GengapError(f"{path} is no readable spectrum: {cause}. {remedy}") from error
        return spectrum
