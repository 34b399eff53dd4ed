"""Large float32 products on AMD's Zen 5, where oneDNN is twice as fast as torch's own.

torch's products are MKL's, which leaves AVX-512 unused on AMD's processors.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gengap._compat import onednn_linear

# oneDNN compiles a kernel for each new shape, which smaller products do not repay.
_MIN_MULTIPLICATIONS = 2**25
_CPU = torch.cpu.get_capabilities()
# Only AMD has SSE4a, and its processors have VP2INTERSECT from Zen 5 on.
_IS_ZEN_5 = _CPU.get("sse4a", False) and _CPU.get("avx512_vp2intersect", False)


def suits_onednn(matrix: Tensor) -> bool:
    """Whether large products of this matrix are faster in oneDNN."""
    is_on = _IS_ZEN_5 and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    return bool(is_on) and matrix.is_cpu and matrix.dtype == torch.float32


def repays_onednn(inputs: Tensor, weight: Tensor) -> bool:
    """Whether this `F.linear` is faster in oneDNN."""
    return inputs.numel() * len(weight) >= _MIN_MULTIPLICATIONS and suits_onednn(inputs)


def fast_linear_layers() -> AbstractContextManager[object]:
    """Within this, linear layers take the faster way, unless gradients are recorded."""
    return _LinearByOneDNN() if _IS_ZEN_5 else nullcontext()


class _LinearByOneDNN(TorchFunctionMode):
    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if function is F.linear and not (types or kwargs or torch.is_grad_enabled()):
            inputs, weight, bias, *_ = *args, None
            is_dense = inputs.layout == weight.layout == torch.strided and not inputs.is_nested
            if is_dense and inputs.ndim >= weight.ndim == 2 and repays_onednn(inputs, weight):
                output = onednn_linear(inputs, weight)
                return output if bias is None else output.add_(bias)
        return function(*args, **(kwargs or {}))
