"""A `ProcessGroup` of the processes that torchrun starts. Nothing that they send each other is pickled."""

import atexit
import json
import os
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors.torch
import torch
import torch.distributed as dist
from torch import Tensor, nn

from atomnn import storage
from atomnn.base.process_group import SINGLE_PROCESS, Parcel, ProcessGroup
from atomnn.base.runtime import resolve_device
from atomnn.errors import AtomnnWarning, InputError, TrainingError, warn

_SHARED = {kind.__name__: kind for kind in (InputError, TrainingError)}
_PATIENCE = 30.0  # Seconds


class Ranks(ProcessGroup):
    """Gradients travel by the device's own back end, and all else by gloo, on the host.

    Each exchange on the host starts by asking whether a rank has failed, so that all stop with its message.
    """

    def __init__(self) -> None:
        self.rank, self.size, self._ended = dist.get_rank(), dist.get_world_size(), False
        with _telling_of_a_wait(), self._connected():
            self._host = self._device = dist.new_group(backend="gloo")

    @contextmanager
    def using(self, device: Any) -> Iterator[torch.device]:
        own = rank_device(device)
        self.meet()
        with torch.accelerator.device_index(own.index):
            with self._connected():
                self._device = dist.new_group(backend=dist.get_default_backend_for_device(own))
            yield own

    def gather(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        own = storage.packed({str(k): torch.tensor(array) for k, array in enumerate(arrays)})
        parts = list(map(safetensors.torch.load, self._exchange(own)))
        return [torch.cat([part[str(k)] for part in parts]).numpy() for k in range(len(arrays))]

    def total(self, tensor: Tensor) -> Tensor:
        self.meet()
        on_host = tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        with self._connected():
            dist.all_reduce(on_host, group=self._host)
        return on_host.to(tensor.device)

    def from_first(self, parcel: Parcel) -> Parcel:
        header = self._exchange(b"" if self.rank else json.dumps(parcel[0]).encode())[0]
        tensors = self._exchange(b"" if self.rank else storage.packed(parcel[1]))[0]
        return json.loads(header), safetensors.torch.load(tensors)

    def align(self, module: nn.Module) -> None:
        module.load_state_dict(self.from_first(({}, module.state_dict()))[1])

    def pool_gradients(self, parameters: Sequence[Tensor]) -> None:
        gradients = []
        for parameter in parameters:
            parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            gradients.append(parameter.grad)
        # The intercepts alone are float64 in a float32 model, and would double the traffic.
        dtype = min((gradient.dtype for gradient in gradients), key=lambda dtype: dtype.itemsize)
        flat = torch.cat([gradient.flatten().to(dtype) for gradient in gradients])
        with self._connected():
            dist.all_reduce(flat, group=self._device)
        parts = flat.split([gradient.numel() for gradient in gradients])
        torch._foreach_copy_(gradients, [part.view_as(g) for part, g in zip(parts, gradients, strict=True)])

    def meet(self) -> None:
        """Wait for all ranks."""
        self._exchange(b"")

    def tell(self, error: Exception) -> None:
        """Make the other ranks raise this error too, unless it came from them."""
        if not self._ended:
            kind = next(name for name, kind in _SHARED.items() if isinstance(error, kind))
            self._exchange(json.dumps([kind, str(error)]).encode(), failed=True)

    def leave(self) -> None:
        """Close the connections, so that no rank waits for this one."""
        for group in dict.fromkeys([self._host, self._device]):
            dist.destroy_process_group(group)
        del self._host, self._device

    def _exchange(self, payload: bytes, failed: bool = False) -> list[bytes]:
        """Every rank's payload."""
        heads, payloads = torch.zeros(self.size, 2, dtype=torch.int64), []
        heads[self.rank] = torch.tensor([len(payload), failed])
        with self._connected():
            dist.all_reduce(heads, group=self._host)
            for rank, length in enumerate(heads[:, 0].tolist()):
                buffer = bytearray(payload if rank == self.rank else length)
                if length:
                    dist.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), rank, group=self._host)
                payloads.append(bytes(buffer))
        if heads[:, 1].any() and not failed:
            self._ended = True
            kind, text = json.loads(payloads[int(heads[:, 1].argmax())])
            raise _SHARED[kind](text)
        return payloads

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            self._ended = True
            raise TrainingError(f"rank {self.rank} lost contact with another rank, which has probably died") from error


def under_torchrun() -> bool:
    """Whether torchrun started this process, with others."""
    return "TORCHELASTIC_RUN_ID" in os.environ and _number("WORLD_SIZE") > 1


def is_first() -> bool:
    """Whether this process is the one that speaks for its group."""
    return not _has_group() or dist.get_rank() == 0


@contextmanager
def joined(distributed: bool | None) -> Iterator[ProcessGroup]:
    """The processes that train. Only rank 0 warns."""
    if distributed is None and under_torchrun():
        warn("each of torchrun's ranks trains a model of its own; distributed=True makes them train one")
    if not distributed or (dist.get_world_size() if _has_group() else _number("WORLD_SIZE")) < 2:
        yield SINGLE_PROCESS
        return
    if not _has_group():
        try:
            with _telling_of_a_wait():
                dist.init_process_group("gloo")
        except (ValueError, RuntimeError) as error:
            raise InputError(f"cannot join the other ranks, which torchrun should start: {error}") from error
        # It stays for later runs, because a second group of the same name would find the first one's addresses.
        atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
    with warnings.catch_warnings():
        world = Ranks()
        if world.rank:
            warnings.simplefilter("ignore", AtomnnWarning)
        try:
            yield world
            world.meet()
        except (InputError, TrainingError) as error:
            world.tell(error)
            raise
        finally:
            world.leave()


def rank_device(name: Any) -> torch.device:
    """`cuda` means the GPU with this rank's number on its node."""
    kind, _, index = str(name).partition(":")
    if kind not in ("cuda", "xpu"):
        return resolve_device(name)
    if index and isinstance(name, str) and _number("LOCAL_WORLD_SIZE") > 1:
        raise InputError(f"the ranks of a node cannot share {name}; give the device as {kind}, and each takes its own")
    return resolve_device(name if index else f"{kind}:{_number('LOCAL_RANK')}")


@contextmanager
def _telling_of_a_wait() -> Iterator[None]:
    """Torch waits half an hour for a rank that never comes, and says nothing."""
    text = "Still waiting for the other ranks. With distributed=True, every rank must call train."
    timer = threading.Timer(_PATIENCE, print, [text], {"file": sys.stderr, "flush": True})
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _has_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def _number(variable: str) -> int:
    return int(os.environ.get(variable) or 0)
