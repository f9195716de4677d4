"""The file from which LAMMPS makes a pair style. Importing this module must not import torch; see `pair_style`."""

import contextlib
import ctypes
import os
import pickle
import re
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import atomnn
from atomnn.base.files import replacing
from atomnn.errors import InputError


def export(model: Path, output: Path) -> str:
    """Write the file for LAMMPS, and return the lines of input that use it."""
    potential = atomnn.load(model)
    if potential.cutoff is None:
        raise InputError(f"{model} takes precomputed features, so LAMMPS cannot run it")
    if potential.electrostatics:
        raise InputError(
            f"{model} has electrostatics, which ML-IAP cannot compute; export it --to native, or train a model with "
            "--no-electrostatics"
        )
    if inputs := potential.model.architecture.inputs:
        raise InputError(
            f"{model} must be told the {' and the '.join(inputs)}, which ML-IAP cannot do; export it --to native, or "
            "train a model on one state"
        )
    if output.suffix == ".safetensors" or (output.exists() and output.samefile(model)):
        raise InputError(f"{output} is the name of a model; choose another, such as model.mliap")
    if output.suffix in (".pt", ".pth") or str(output) == "EXISTS" or re.search(r'["\x00-\x1f]', str(output)):
        raise InputError(f"LAMMPS would misread the name {str(output)!r}; choose another, such as model.mliap")
    if output.is_file():
        with output.open("rb") as file:
            if __name__.encode() not in file.read(64):
                raise InputError(f"{output} exists, and is not an exported model; choose another name")
    with replacing(output) as temporary:
        temporary.write_bytes(pickle.dumps(_Exported(model.read_bytes()), protocol=4))
    return (
        "units metal\n"
        "newton on\n"
        "# Make the box here, with read_data or create_box.\n"
        "special_bonds lj/coul 1 1 1\n"
        f'pair_style mliap unified "{output}" 0\n'
        "# One element for each atom type, in the order of your types:\n"
        f"pair_coeff * * {' '.join(potential.elements)}"
    )


class _Exported:
    """LAMMPS takes only a pickle. This one is a single call, `pair_style(model file)`, so it outlives our classes."""

    def __init__(self, model: bytes) -> None:
        self._model = model

    def __reduce__(self) -> tuple[Any, ...]:
        return pair_style, (self._model,)


def pair_style(model: bytes) -> Any:
    """Exported files call this function by its name, which therefore cannot change."""
    _give_torch_its_own_blas()
    from atomnn.export.mliap import PairStyle

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "exported.safetensors"
        path.write_bytes(model)
        return PairStyle(atomnn.load(path))


def _give_torch_its_own_blas() -> None:
    """Otherwise Linux binds torch to the BLAS that LAMMPS has loaded, and OpenBLAS's batched products crash."""
    spec = find_spec("torch")
    if spec and spec.origin and hasattr(os, "RTLD_DEEPBIND"):
        with contextlib.suppress(OSError):  # A torch that keeps its library elsewhere uses the system's BLAS anyway.
            ctypes.CDLL(str(Path(spec.origin).parent / "lib/libtorch_cpu.so"), os.RTLD_DEEPBIND)
