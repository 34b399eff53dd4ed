"""Paths through pooling: one for each input of a window, with an average's weight squared.

Each function takes the arguments of torch's, with Σ ∏ w² in place of the input.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gengap._errors import GengapError


def _max_pool2d(
    paths: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    if dilation not in (1, (1, 1)) or return_indices:
        raise GengapError("The path norm does not cover pooling with dilation or indices.")
    return F.avg_pool2d(paths, kernel_size, stride or kernel_size, padding, ceil_mode, True, 1)


def _avg_pool2d(
    paths: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    window, ones = (kernel_size, stride or kernel_size, padding, ceil_mode), torch.ones_like(paths)
    weight = F.avg_pool2d(ones, *window, count_include_pad, divisor_override)
    weight /= F.avg_pool2d(ones, *window, True, 1)
    return weight**2 * F.avg_pool2d(paths, *window, True, 1)


def _adaptive(dimensions: int, power: int) -> Callable[..., Tensor]:
    """For windows of one size A, the sum is A times the mean, and an average weighs it by A⁻²."""

    def rule(paths: Tensor, output_size: Any, return_indices: bool = False) -> Tensor:
        means = getattr(F, f"adaptive_avg_pool{dimensions}d")(paths, output_size)
        if return_indices or any(a % b for a, b in zip(paths.shape, means.shape, strict=True)):
            raise GengapError(
                "The path norm does not cover pooling with uneven windows or indices."
            )
        return means * (paths.numel() / means.numel()) ** power

    return rule


def _mean(paths: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    means = paths.mean(*args, **kwargs)
    return means * means.numel() / paths.numel()


POOLS: dict[str, Callable[..., Tensor]] = {
    "max_pool2d": _max_pool2d,
    "avg_pool2d": _avg_pool2d,
    "mean": _mean,
    **{f"adaptive_avg_pool{d}d": _adaptive(d, power=-1) for d in (1, 2, 3)},
    **{f"adaptive_max_pool{d}d": _adaptive(d, power=1) for d in (1, 2, 3)},
}
