"""An accelerator that computes on the CPU, and is as strict about devices as CUDA.

It refuses operands on two devices, a CPU generator and `.numpy()`, and counts what makes the host
wait. It cannot show CUDA's own kernels, memory limits or rounding. torch cannot forget a backend,
so `install` belongs in a process of its own.
"""

from collections import Counter
from unittest import mock

import torch
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "simulated"
aten = torch.ops.aten
#: `waits` are values read back by the host, and `uploads` are copies to the device.
traffic = Counter()

_COPIES = (aten._to_copy.default, aten.copy_.default)
# These take their indices from either side.
_INDEXING = (aten.index.Tensor, aten.index_put_.default, aten._index_put_impl_.default)
_WAITING = (aten._local_scalar_dense.default, aten.nonzero.default, aten.equal.default)


class DeviceTensor(torch.Tensor):
    """Claims to lie on the device. Its numbers are in `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, **layout, dtype=host.dtype, device=f"{NAME}:0"
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _compute(operation, args, kwargs or {})

    # What follows reaches for a tensor's memory, and not for an operator.
    def tolist(self):
        return self.detach().cpu().tolist()

    def new_tensor(self, values, dtype=None):
        return torch.tensor(values, dtype=dtype or self.dtype, device=self.device)

    def data_ptr(self):
        return self.host.data_ptr()

    def untyped_storage(self):
        return self.host.untyped_storage()

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        twin = self.detach().clone()
        is_parameter = isinstance(self, torch.nn.Parameter)
        wrap = torch.nn.Parameter if is_parameter else torch.Tensor.requires_grad_
        return memo.setdefault(id(self), wrap(twin, self.requires_grad))

    def __repr__(self):
        return f"{self.host!r} on {NAME}"


def _on_device(value):
    return isinstance(value, DeviceTensor)


def _compute(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    reads_device, asked_for = any(map(_on_device, tensors)), kwargs.get("device")
    writes_device = reads_device if asked_for is None else torch.device(asked_for).type == NAME
    if not (reads_device or writes_device):
        return operation(*args, **kwargs)
    _check(operation, args, kwargs, tensors, writes_device)
    host_args, host_kwargs = tree_map_only(DeviceTensor, lambda t: t.host, (args, kwargs))
    if asked_for is not None:
        host_kwargs["device"] = "cpu" if writes_device else asked_for
    result = operation(*host_args, **host_kwargs)
    if torch.Tag.inplace_view in operation.tags:
        return return_and_correct_aliasing(operation, args, kwargs, args[0])
    changed = {
        id(t.host if _on_device(t) else t): t for t in tensors if operation._schema.is_mutable
    }

    def placed(host):
        if id(host) in changed:
            return changed[id(host)]
        # A view is an inference tensor if its base is, whatever the present mode.
        with torch.inference_mode(host.is_inference()):
            return DeviceTensor(host) if writes_device else host

    return tree_map_only(torch.Tensor, placed, result)


def _check(operation, args, kwargs, tensors, writes_device):
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{operation} on the device got a generator of the CPU")
    if operation in _COPIES:
        in_place = operation is aten.copy_.default
        source, target = (
            _on_device(args[in_place]),
            _on_device(args[0]) if in_place else writes_device,
        )
        if source != target:
            traffic["uploads" if target else "waits"] += 1
        return
    if operation in _INDEXING:
        traffic["waits"] += any(i is not None and i.dtype == torch.bool for i in args[1])
        tensors = [args[0], *args[2:3], *filter(_on_device, args[1])]
    if any(map(_on_device, tensors)) and any(t.ndim and not _on_device(t) for t in tensors):
        raise RuntimeError(f"{operation} got tensors on the CPU and on the device")
    traffic["waits"] += operation in _WAITING


class _Factories(TorchDispatchMode):
    """Catches operations that make a tensor on the device from none that is there."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _compute(operation, args, kwargs or {})


class _Backend:
    """What torch expects of `torch.cuda`. The device draws from the CPU's random stream."""

    def is_available(self):
        return True

    is_initialized = is_available

    def _is_in_bad_fork(self):
        return False

    def device_count(self):
        return 1

    def current_device(self):
        return 0

    def manual_seed_all(self, seed):
        pass

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


class _Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def _by_way_of_the_cpu(factory):
    """`torch.tensor` fills its result below the level at which Python can step in."""

    def make(values, dtype=None, device=None, **options):
        if device is None or torch.device(device).type != NAME:
            return factory(values, dtype=dtype, device=device, **options)
        return (values if _on_device(values) else factory(values, **options)).to(device, dtype)

    return make


def install():
    _setup_privateuseone_for_python_backend(NAME, _Backend())
    torch.autograd.set_multithreading_enabled(False)
    torch.__future__.set_swap_module_params_on_conversion(True)  # Parameters stay themselves.
    torch.tensor, torch.as_tensor = map(_by_way_of_the_cpu, (torch.tensor, torch.as_tensor))

    def placement(device, **options):
        return {"strategy": SingleDeviceStrategy(device, _Accelerator()), "plugins": []}

    mock.patch("gengap.runs.stages._fit.lightning_placement", placement).start()
    _Factories().__enter__()
    return torch.device(NAME, 0)
