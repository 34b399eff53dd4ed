"""Running a user's model without changing it or anything around it."""

import random
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gengap._compat import TENSOR_REGISTRIES, compiler_is_loaded
from gengap._precision import ieee_arithmetic
from gengap._threads import GLOBAL_STATE


def working_dtype(tensor: Tensor) -> torch.dtype:
    """Half precision is measured in float32; every other type as it is."""
    return torch.float32 if tensor.dtype in (torch.float16, torch.bfloat16) else tensor.dtype


def working_device(device: torch.device) -> torch.device:
    """The CPU stands in for a device without float64, such as Apple's MPS."""
    try:
        torch.empty(0, dtype=torch.float64, device=device)
    except TypeError:
        return torch.device("cpu")
    return device


@contextmanager
def substituted(model: nn.Module, stand_ins: Mapping[int, Tensor]) -> Iterator[None]:
    """Put `model` in eval mode with some tensors replaced, keyed by the `id` of the original.

    Every module's attributes come back afterwards, also those that a forward pass sets.
    `model.eval()` is not called, since some models override it to rewrite their weights.
    """
    cudnn: Any = torch.backends.cudnn
    with GLOBAL_STATE:
        saved = [(vars(module), dict(vars(module))) for module in model.modules()]
        used_cudnn = cudnn.enabled
        try:
            if any(isinstance(module, nn.RNNBase) for module in model.modules()):
                # cuDNN cannot run a recurrent layer backwards in eval mode.
                cudnn.enabled = False
            for state, _ in saved:
                state["training"] = False
                for kind in TENSOR_REGISTRIES:
                    state[kind] = {name: stand_ins.get(id(t), t) for name, t in state[kind].items()}
            yield
        finally:
            cudnn.enabled = used_cudnn
            for state, before in saved:
                state.clear()
                state.update(before)


@contextmanager
def measuring_conditions(device: torch.device, seed: int) -> Iterator[None]:
    """Gradients on, full precision, eager execution, and random streams of our own."""
    with GLOBAL_STATE, ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        # TF32 and bfloat16 keep three digits, and their noise would count as small eigenvalues.
        stack.enter_context(ieee_arithmetic(device))
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        # Data sets that augment draw from these, and so does a loader that shuffles.
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)

        backends: Any = torch.backends
        # The fused attention path has no gradients, and drops padding by a route of its own.
        stack.callback(backends.mha.set_fastpath_enabled, backends.mha.get_fastpath_enabled())
        backends.mha.set_fastpath_enabled(False)
        if compiler_is_loaded():
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield
