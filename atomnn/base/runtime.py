"""Where and how a calculation runs: device, precision, threads and random state."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch

from atomnn.errors import InputError, counted, warn


def resolve_device(name: str | torch.device) -> torch.device:
    """The device, once it is known to be there and to have the float64 that energies need."""
    try:
        probe = torch.zeros(1, dtype=torch.float64, device=name)
        probe.cpu()
    except Exception as error:  # The type depends on the device and on how torch was built.
        reason = _absence(str(name)) or str(error).partition("\n")[0].partition(". ")[0]
        raise InputError(f"cannot use the device {str(name)!r}: {reason}") from error
    doubt_precision(probe.device)
    return probe.device


def doubt_precision(device: torch.device) -> None:
    """Warn if the program has told torch to round the products of a GPU."""
    if device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32":
        warn(
            "TF32 is turned on, so float32 energies and forces will have only about three digits; "
            "call torch.set_float32_matmul_precision('highest'), or use float64"
        )


def _absence(name: str) -> str | None:
    """Why there is no such device, where torch's own message would not tell."""
    kind, _, index = name.partition(":")
    if kind.removeprefix("torch.") in ("float32", "float64"):
        return "that is a precision; give it as dtype="
    if kind == "mps":
        return "it has no float64, which energies need; use 'cpu'"
    if kind != "cuda":
        try:
            torch.device(name)
        except RuntimeError:
            return "expected a name such as 'cpu', 'cuda' or 'cuda:1'"
        return None
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA; install a CUDA build of it, or use 'cpu'"
    if not (count := torch.cuda.device_count()):
        return "torch finds no GPU; check the driver and CUDA_VISIBLE_DEVICES, or use 'cpu'"
    return (
        f"torch finds {counted(count, 'GPU')}, numbered from 0" if index.isdecimal() and int(index) >= count else None
    )


def resolve_dtype(dtype: Any) -> torch.dtype:
    """float32 or float64, from a name or from torch's or NumPy's type."""
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    if name not in ("float32", "float64"):
        raise InputError(f"dtype must be float32 or float64, got {dtype!r}")
    return getattr(torch, name)


def numpy_dtype(dtype: torch.dtype) -> np.dtype:
    """NumPy's name for a precision."""
    return np.dtype(str(dtype).removeprefix("torch."))


def default_max_atoms(device: torch.device) -> int:
    """Atoms to work on at once: few enough for a CPU's cache, and enough to occupy a GPU."""
    return 1024 if device.type == "cpu" else 8192


def available_cpus() -> int:
    """The CPUs that this process may run on, which on a cluster are the job's and not the whole node's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    """Run a block on so many threads, which torch, the kernels and the neighbour list all follow."""
    before = torch.get_num_threads()
    if threads in (None, before):
        yield
        return
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def keeping_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Leave torch's random state as the block found it."""
    if device.type == "cpu":
        return torch.random.fork_rng(devices=[])
    return torch.random.fork_rng(devices=[device], device_type=device.type)


@contextmanager
def seeded(device: torch.device, *seeds: int) -> Iterator[None]:
    """Run a block with a random state that depends on `seeds` alone."""
    seed = int(np.random.SeedSequence(seeds).generate_state(1)[0])
    with keeping_random_state(device):
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            with torch.accelerator.device_index(device.index):
                torch.get_device_module(device).manual_seed(seed)
        yield
