"""A torch device named "sim", which is as strict as a GPU and computes on the host.

Its tensors point into host memory, but torch and NumPy treat them as foreign. It refuses what CUDA refuses, and notes
each operation for which the host would wait. Importing it changes torch for good, so it needs a process of its own.
"""

from contextlib import nullcontext

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten
waits = []  # The names of the operations that copied to or from the host, or whose size depends on their data


class _Module(_DummyBackendModule):
    """It draws from the host's generator."""

    def get_rng_state(self, device):
        return torch.get_rng_state()

    def set_rng_state(self, state, device):
        torch.set_rng_state(state)

    def manual_seed(self, seed):
        torch.default_generator.manual_seed(seed)

    def device(self, index):
        return nullcontext()


_setup_privateuseone_for_python_backend("sim", _Module())
DEVICE = torch.device("sim", 0)
_HOST_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


def _is_ours(value):
    return isinstance(value, torch.Tensor) and value.device.type == "sim"


def _on_host(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if not _is_ours(value):
        return value
    memory = value.untyped_storage().memory
    return torch.empty(0, dtype=value.dtype).set_(memory, value.storage_offset(), value.shape, value.stride())


def _point(tensor, host, storage=None):
    memory = host.untyped_storage()
    if storage is None:
        storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), DEVICE, memory.nbytes())
        storage.memory = memory
    place = host.storage_offset(), host.shape, host.stride()
    aten.set_.source_Storage_storage_offset.redispatch(_HOST_KEYS, tensor, storage, *place)
    return tensor


def _run(op, *args, **kwargs):
    tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
    strays = [tensor for tensor in tensors if not _is_ours(tensor) and tensor.ndim]
    indexing = op.overloadpacket in (aten.index, aten._index_put_impl_)
    if strays and not (indexing and _is_ours(args[0]) and not any(t.is_floating_point() for t in strays)):
        raise RuntimeError(f"{op} has tensors on two devices")
    if strays or _waits(op, args, kwargs, indexing):
        waits.append(str(op))
    pairs = []

    def lower(value):
        host = _on_host(value)
        if _is_ours(value):
            pairs.append((value, host))
        return host

    def lift(host):
        if not isinstance(host, torch.Tensor):
            return host
        for tensor, lowered in pairs:
            if lowered is host:
                return tensor
        shared = (t.untyped_storage() for t, h in pairs if h.untyped_storage() is host.untyped_storage())
        return _point(torch._C._acc.create_empty_tensor((0,), host.dtype), host, next(shared, None))

    # Torch hands a number over as a number, also where the operation takes a tensor.
    takes_tensor = [str(argument.type) == "Tensor" for argument in op._schema.arguments]
    args = [torch.from_numpy(np.array(a)) if takes_tensor[k] and np.isscalar(a) else a for k, a in enumerate(args)]
    result = op(*tree_map(lower, args), **tree_map(lower, kwargs))
    for tensor, host in pairs:
        if host.shape != tensor.shape or host.stride() != tensor.stride():  # It was resized.
            _point(tensor, host)
    return tree_map(lift, result)


def _waits(op, args, kwargs, indexing):
    if indexing:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    if op is aten.repeat_interleave.Tensor:
        return kwargs.get("output_size") is None
    return bool({torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & set(op.tags))


def _copy(source, target, non_blocking=False):
    if _is_ours(source) != _is_ours(target):
        waits.append("a copy to the device" if _is_ours(target) else "a copy to the host")
    _on_host(target).copy_(_on_host(source))
    return target


_libraries = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_libraries[0].fallback(_run, "PrivateUse1")
_libraries[1].impl("_copy_from", _copy, "PrivateUse1")
