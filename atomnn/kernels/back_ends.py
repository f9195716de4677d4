"""The device decides which back end runs. Each has `add_forces` and `pair_tangents`."""

import importlib
import os
from types import ModuleType

import torch

from atomnn.base.validators import choice
from atomnn.errors import InputError
from atomnn.geometry.environments import Environments
from atomnn.kernels import cpu, reference


def backend(atoms: Environments) -> ModuleType:
    """The back end for these atoms."""
    return backend_on(atoms.vectors.device)


def backend_on(device: torch.device) -> ModuleType:
    """The compiled kernels on a CPU and the reference elsewhere, unless ATOMNN_BACKEND asks for another."""
    if asked := os.environ.get("ATOMNN_BACKEND"):
        if choice("reference", "triton")("ATOMNN_BACKEND", asked) == "reference":
            return reference
        if device.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1":
            try:
                return importlib.import_module("atomnn.kernels.cuda")
            except ImportError as error:
                raise InputError(f"ATOMNN_BACKEND is triton, but Triton cannot be imported: {error}") from error
    return cpu if device.type == "cpu" else reference


def tensor_backend(atoms: Environments) -> ModuleType:
    """One that has the density's `expand` and its derivatives by themselves. `cpu` has them only within its passes."""
    return reference if backend(atoms) is cpu else backend(atoms)
