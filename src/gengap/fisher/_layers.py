"""How one call of each kind of layer adds to the Kronecker factors.

Weight sharing follows K-FAC-expand: every token, pixel or repeated call is one more row of a
layer's input and of its output gradient.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from gengap.fisher._factors import FactorKey, Factors

# The unfolded input of a convolution is many times the input, so it is built in slices.
_PATCH_VALUES_PER_SLICE = 2**21


@dataclass(frozen=True)
class Site:
    """The measured parameters of a layer; `None` for one that is absent or not measured."""

    kind: str
    weight: str | None
    bias: str | None
    part: int = 0

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(name for name in (self.weight, self.bias) if name is not None)


class Call(ABC):
    """One call of a layer in a forward pass. `grid` is its output's shape without the features."""

    def __init__(self, site: Site, grid: Sequence[int]) -> None:
        self.site = site
        self.grid = tuple(grid)

    @abstractmethod
    def factor_shapes(self) -> dict[FactorKey, tuple[int, ...]]:
        """The sums that this call adds to."""

    def features_last(self, gradient: Tensor) -> Tensor:
        """The gradient at the output, shaped (*grid, features)."""
        return gradient

    def reached(self, gradient: Tensor) -> Tensor:
        """For each row of the grid, whether any of its gradient is non-zero."""
        return self.features_last(gradient).abs().sum(-1) != 0


class KroneckerCall(Call):
    """A call whose weight has the block G ⊗ A and whose bias has the block G."""

    def __init__(
        self, site: Site, grid: Sequence[int], inputs: tuple[int, ...], outputs: tuple[int, ...]
    ) -> None:
        super().__init__(site, grid)
        self._input_key = FactorKey("inputs", site.parameters[:1], site.kind, site.part)
        self._output_key = FactorKey("outputs", site.parameters, site.kind, site.part)
        self._shapes = {self._output_key: outputs}
        if site.weight is not None:
            self._shapes[self._input_key] = inputs

    def factor_shapes(self) -> dict[FactorKey, tuple[int, ...]]:
        return self._shapes

    @abstractmethod
    def add_inputs(self, factors: Factors, keep: Tensor | None) -> None:
        """Add the input rows to A: all, or those where the flattened grid `keep` is true."""

    @abstractmethod
    def add_gradient(self, factors: Factors, gradient: Tensor, scale: float) -> None:
        """Add the rows of the gradient at the output to G."""


class LinearCall(KroneckerCall):
    def __init__(self, site: Site, inputs: Tensor, num_outputs: int, copy: bool = True) -> None:
        size = inputs.shape[-1]
        super().__init__(site, inputs.shape[:-1], (1, size, size), (1, num_outputs, num_outputs))
        self._inputs = (_snapshot(inputs) if copy else inputs).reshape(1, -1, size)

    def add_inputs(self, factors: Factors, keep: Tensor | None) -> None:
        factors[self._input_key].add_rows(self._inputs if keep is None else self._inputs[:, keep])

    def add_gradient(self, factors: Factors, gradient: Tensor, scale: float) -> None:
        factors[self._output_key].add_rows(gradient.reshape(1, -1, gradient.shape[-1]), scale)


class EmbeddingCall(KroneckerCall):
    """A linear layer on one-hot inputs, so A is diagonal and holds the tokens' frequencies."""

    def __init__(
        self, site: Site, tokens: Tensor, weight: Tensor, padding: Tensor | None = None
    ) -> None:
        self._vocabulary, width = weight.shape
        super().__init__(site, tokens.shape, (1, self._vocabulary), (1, width, width))
        self._tokens = _snapshot(tokens).view(-1)
        # torch gives the row at `padding_idx` no gradient.
        self._rows = slice(None) if padding is None else ~padding.reshape(-1)

    def add_inputs(self, factors: Factors, keep: Tensor | None) -> None:
        tokens = self._tokens[self._rows]
        tokens = tokens if keep is None else tokens[keep[self._rows]]
        counts = torch.bincount(tokens, minlength=self._vocabulary)
        factors[self._input_key].add_sum(counts, len(tokens))

    def add_gradient(self, factors: Factors, gradient: Tensor, scale: float) -> None:
        rows = gradient.reshape(-1, gradient.shape[-1])[self._rows]
        factors[self._output_key].add_rows(rows[None], scale)


class ConvolutionCall(KroneckerCall):
    """A linear layer on patches, with one block for each group of channels."""

    def __init__(
        self,
        site: Site,
        inputs: Tensor,
        output: Tensor,
        weight: Tensor,
        stride: int | Sequence[int],
        padding: int | str | Sequence[int],
        dilation: int | Sequence[int],
    ) -> None:
        self._kernel = weight.shape[2:]
        self._stride, self._dilation = (self._per_axis(value) for value in (stride, dilation))
        self._spans = [d * (k - 1) + 1 for k, d in zip(self._kernel, self._dilation, strict=True)]
        if padding == "same":
            self._margins = [((span - 1) // 2, span // 2) for span in self._spans]
        else:
            widths = self._per_axis(0 if isinstance(padding, str) else padding)
            self._margins = [(width, width) for width in widths]
        self._inputs = self._batched(_snapshot(inputs))
        self._groups = self._inputs.shape[1] // weight.shape[1]
        self._patch_size, channels = weight[0].numel(), len(weight) // self._groups
        super().__init__(
            site,
            (len(self._inputs), *self._batched(output).shape[2:]),
            (self._groups, self._patch_size, self._patch_size),
            (self._groups, channels, channels),
        )

    def features_last(self, gradient: Tensor) -> Tensor:
        return self._batched(gradient).movedim(1, -1)

    def add_inputs(self, factors: Factors, keep: Tensor | None) -> None:
        pixels = math.prod(self.grid[1:])
        step = max(1, _PATCH_VALUES_PER_SLICE // (pixels * self._groups * self._patch_size))
        for start in range(0, len(self._inputs), step):
            rows = self._patches(self._inputs[start : start + step])
            if keep is not None:
                rows = rows[:, keep.view(-1, pixels)[start : start + step].T.flatten()]
            factors[self._input_key].add_rows(rows)

    def add_gradient(self, factors: Factors, gradient: Tensor, scale: float) -> None:
        gradient = self._batched(gradient)
        channels, pixels = gradient.shape[1] // self._groups, math.prod(self.grid[1:])
        if gradient.is_contiguous() and channels <= min(32, pixels):
            # With few channels, a product for each image costs less than transposing them all.
            rows = gradient.view(len(gradient), self._groups, channels, pixels).mT
        else:
            rows = gradient.movedim(1, -1).reshape(-1, self._groups, channels).transpose(0, 1)
        factors[self._output_key].add_rows(rows, scale)

    def _patches(self, inputs: Tensor) -> Tensor:
        """(groups, pixels · images, channels of a group · kernel)."""
        axes = len(self._kernel)
        margins = [width for pair in reversed(self._margins) for width in pair]
        padded = F.pad(inputs, margins) if any(margins) else inputs
        # With the images last, the patches are copied in long runs even if the images are small.
        windows = padded.movedim(0, -1).contiguous()
        for axis in range(axes):
            windows = windows.unfold(1 + axis, self._spans[axis], self._stride[axis])
            windows = windows[..., :: self._dilation[axis]]
        windows = windows.permute(0, *range(2 + axes, 2 + 2 * axes), *range(1, 2 + axes))
        return windows.reshape(self._groups, self._patch_size, -1).mT

    def _batched(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.ndim == len(self._kernel) + 2 else tensor[None]

    def _per_axis(self, value: int | Sequence[int]) -> list[int]:
        values = [value] if isinstance(value, int) else list(value)
        return values * (len(self._kernel) // len(values))


class NormCall(Call):
    """The scale and shift of a normalisation. Each is one dense block of the true Fisher."""

    def __init__(self, site: Site, normalised: Tensor, trailing_dims: int | None) -> None:
        self._trailing_dims = trailing_dims
        self._normalised = self.features_last(normalised)
        super().__init__(site, self._normalised.shape[:-1])

    def factor_shapes(self) -> dict[FactorKey, tuple[int, ...]]:
        size = self._normalised.shape[-1]
        return {self._key(name): (1, size, size) for name in self.site.parameters}

    def features_last(self, gradient: Tensor) -> Tensor:
        if self._trailing_dims is None:
            return gradient.movedim(1, -1)
        return gradient.flatten(-self._trailing_dims)

    def example_gradients(self, gradient: Tensor, axis: int | None) -> dict[FactorKey, Tensor]:
        """Each parameter's gradient for every example along `axis` (`None`: a single example)."""
        shift = self.features_last(gradient)
        terms = {} if self.site.bias is None else {self.site.bias: shift}
        if self.site.weight is not None:
            terms[self.site.weight] = shift * self._normalised
        others = [dim for dim in range(len(self.grid)) if dim != axis]
        return {
            self._key(name): (term.sum(others) if others else term).reshape(-1, term.shape[-1])
            for name, term in terms.items()
        }

    def _key(self, name: str) -> FactorKey:
        return FactorKey("outputs", (name,), self.site.kind)


def _snapshot(tensor: Tensor) -> Tensor:
    """A copy that later in-place operations of the model cannot change."""
    return tensor.detach().clone(memory_format=torch.contiguous_format)
