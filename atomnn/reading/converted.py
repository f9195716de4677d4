"""What dpdata reads and ASE does not: DeePMD folders, CP2K's output, and some OUTCARs."""

import re
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from atomnn.errors import InputError
from atomnn.reading.source import Source
from atomnn.reading.values import symbols_of_types


def read_deepmd(source: Source) -> Iterator[Atoms]:
    """A folder with type.raw, and its frames in .raw files or in set.* folders."""
    folder = source.path
    if any(folder.glob("set.*/real_atom_types.npy")):
        raise ValueError("it is in DeePMD's mixed-type form; split it into ordinary systems with dpdata")
    sets = [path for path in folder.glob("set.*") if path.is_dir()]
    for label in ("energy", "force", "virial"):
        if len({(path / f"{label}.npy").exists() for path in sets}) > 1:
            raise ValueError(f"only some of its sets have {label}.npy")
    data = _load(source, folder, "deepmd/npy" if sets else "deepmd/raw")
    named = (folder / "type_map.raw").exists()
    yield from _frames(source, data if named else data | {"atom_names": []}, not data.get("nopbc"))


def read_cp2k(source: Source) -> Iterator[Atoms]:
    """One calculation of energy and forces."""
    source.own_units = True
    text = source.text()
    if (n_steps := text.count("ENERGY| Total")) != 1:
        raise ValueError(f"expected CP2K's output for one geometry (RUN_TYPE ENERGY_FORCE), got {n_steps} energies")
    if "SCF run converged" not in text:
        raise ValueError("its SCF run did not converge")
    axes = re.search(r"POISSON\| Periodicity +(\w+)", text)
    for atoms in read_text_with(source, text, "cp2k/output", [not axes or axis in axes[1] for axis in "XYZ"]):
        for key, value in re.findall(r"DFT\| (Charge|Multiplicity) +(-?\d+)", text):
            atoms.info[key.lower()] = int(value)
        if "STRESS|" in text and "virial" not in atoms.info:
            source.doubt("dpdata does not read the stress of this version of CP2K")
        yield atoms


def read_text_with(source: Source, text: str, kind: str, pbc: Any = True) -> Iterator[Atoms]:
    """dpdata wants a plain file."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "output").write_bytes(text.encode("ascii", "replace"))
        return _frames(source, _load(source, path, kind), pbc)


def _load(source: Source, path: Path, kind: str) -> dict[str, Any]:
    try:
        from dpdata.format import Format
    except ImportError as error:
        raise InputError(f"{source.name}: reading it takes dpdata: pip install 'atomnn[formats]'") from error
    # The format's own class, since LabeledSystem would turn the frames to another orientation.
    with warnings.catch_warnings(action="ignore"):
        return Format.get_formats()[kind]().from_labeled_system(str(path), convergence_check=False)


def _frames(source: Source, data: dict[str, Any], pbc: Any) -> Iterator[Atoms]:
    symbols = symbols_of_types(data["atom_types"], list(map(str, data["atom_names"])), source.options.elements)
    labels = {"energies": "energy", "forces": "forces", "virials": "virial"}
    present = {key: data[name] for name, key in labels.items() if data.get(name) is not None}
    for key, values in present.items():
        if len(values) != len(data["coords"]):
            raise ValueError(f"it has {len(data['coords'])} geometries, but {key} for {len(values)}")
    for k, (positions, cell) in enumerate(zip(data["coords"], data["cells"], strict=True)):
        atoms = Atoms(symbols, positions, cell=cell * np.any(pbc), pbc=pbc)
        for key, values in present.items():
            (atoms.arrays if key == "forces" else atoms.info)[key] = values[k]
        yield atoms
