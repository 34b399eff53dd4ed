"""Convolutions: a linear layer on patches (Grosse and Martens 2016)."""

import math
from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from gengap.fisher.kfac import FactorSums
from gengap.fisher.rules._calls import KroneckerCall, Site, snapshot
from gengap.fisher.rules._interceptor import Arguments, Function, Interceptor, LayerRule, Rules

# The unfolded input of a convolution is many times the input, so it is built in slices.
_PATCH_VALUES_PER_SLICE = 2**21

_ARGUMENTS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")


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
        self._inputs = self._batched(snapshot(inputs))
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

    def add_inputs(self, factors: FactorSums, keep: Tensor | None) -> None:
        pixels = math.prod(self.grid[1:])
        step = max(1, _PATCH_VALUES_PER_SLICE // (pixels * self._groups * self._patch_size))
        for start in range(0, len(self._inputs), step):
            rows = self._patches(self._inputs[start : start + step])
            if keep is not None:
                rows = rows[:, keep.view(-1, pixels)[start : start + step].T.flatten()]
            factors[self._input_key].add_rows(rows)

    def add_gradient(self, factors: FactorSums, gradient: Tensor, scale: float) -> None:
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


def _convolution(layers: Interceptor, func: Function, given: Arguments) -> Tensor | None:
    weight, bias = given["weight"], given.get("bias")
    site = layers.site(f"convolution with groups={given.get('groups', 1)}", weight, bias)
    if not site.parameters:
        return None
    inputs = given["input"].to(weight.dtype)
    output = func(**given | {"input": inputs} | layers.detach_all(given, "weight", "bias"))
    geometry = given.get("stride", 1), given.get("padding", 0), given.get("dilation", 1)
    call = ConvolutionCall(site, inputs, output, weight, *geometry)
    return layers.tap(output, call)


CONVOLUTION_RULES: Rules = dict.fromkeys(
    (F.conv1d, F.conv2d, F.conv3d), LayerRule(_convolution, _ARGUMENTS)
)
