"""A safetensors file with a versioned JSON header and a checksum."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from atomnn.base.files import PathLike, replacing
from atomnn.errors import InputError
from atomnn.storage.migrations import migrate

FORMAT_VERSION = 6
_LARGEST_HEADER = 10**8  # bytes, as in safetensors itself


def write(path: PathLike, kind: str, header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Store a "model" or a "checkpoint", atomically."""
    tensors = _on_host(tensors)
    header = json.loads(json.dumps({"kind": kind, **header, "format_version": FORMAT_VERSION}))
    # One entry only: safetensors writes several in a random order, and equal models should be equal files.
    metadata = {"atomnn": json.dumps({**header, "sha256": _checksum(header, tensors)})}
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(tensors, metadata))


def packed(tensors: dict[str, Tensor]) -> bytes:
    """Tensors as bytes, for `safetensors.torch.load`."""
    return safetensors.torch.save(_on_host(tensors))


def _on_host(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    # Copies, because safetensors refuses tensors that share memory, as tied weights do.
    return {name: t.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) for name, t in tensors.items()}


def read(path: PathLike, kind: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header and the tensors, on the CPU and in today's form, of a file that is whole and of this kind."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected one {kind}, got {type(path).__name__}")
    if not Path(path).is_file():
        inside = Path(path) / f"{kind}.safetensors"
        raise InputError(f"{path}: no such {kind} file" + (f"; did you mean {inside}?" if inside.is_file() else ""))
    try:
        entry = _metadata(Path(path)).get("atomnn")
        if not entry:
            raise InputError(f"{path} is a safetensors file, but not an atomnn {kind}")
        header = json.loads(entry)
        if header["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {header['format_version']}, and this atomnn reads up to "
                f"{FORMAT_VERSION}; upgrade atomnn"
            )
        tensors = {name: tensor.clone() for name, tensor in safetensors.torch.load(Path(path).read_bytes()).items()}
        if header.pop("sha256") != _checksum(header, tensors):
            raise InputError(f"{path} is damaged: its contents do not match its checksum")
        if header["kind"] != kind:
            raise InputError(f"{path} is a {header['kind']}, where a {kind} is expected")
        migrate(header, tensors, FORMAT_VERSION)
    except InputError:
        raise
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or not an atomnn {kind}: {error}") from error
    return header, tensors


def _metadata(path: Path) -> dict[str, str]:
    """By the format's specification, since `safetensors.safe_open` takes only names that are UTF-8."""
    with path.open("rb") as file:
        if (size := int.from_bytes(file.read(8), "little")) > _LARGEST_HEADER:
            raise ValueError("its header is too large")
        return dict(dict(json.loads(file.read(size))).get("__metadata__", {}))


def _checksum(header: dict[str, Any], tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Put tensors into a named section."""
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def section(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The reverse of `prefixed`."""
    return {name.removeprefix(f"{prefix}."): t for name, t in tensors.items() if name.startswith(f"{prefix}.")}
