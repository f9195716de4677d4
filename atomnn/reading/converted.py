"""What dpdata reads and ASE does not: DeePMD folders, CP2K's output, and some OUTCARs."""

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
    sets = [path for path in folder.glob("set.*") if path.is_dir()]
    for label in ("energy", "force", "virial"):
        if len({(path / f"{label}.npy").exists() for path in sets}) > 1:
            raise InputError(f"only some of its sets have {label}.npy")
    is_mixed, named = any(folder.glob("set.*/real_atom_types.npy")), (folder / "type_map.raw").exists()
    kind = "deepmd/npy/mixed" if is_mixed else "deepmd/npy" if sets else "deepmd/raw"
    for data in _load(source, folder, kind):
        yield from _frames(source, data if named else data | {"atom_names": []}, not data.get("nopbc"))


def read_text_with(
    source: Source, text: str, kind: str, pbc: Any = True, symbols: list[str] | None = None
) -> Iterator[Atoms]:
    """dpdata wants a plain file."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "output").write_bytes(text.encode("ascii", "replace"))
        (data,) = _load(source, path, kind)
    return _frames(source, data, pbc, symbols)


def _load(source: Source, path: Path, kind: str) -> list[dict[str, Any]]:
    try:
        from dpdata.format import Format
    except ImportError as error:
        raise InputError(f"{source.name}: reading it takes dpdata: pip install 'atomnn[formats]'") from error
    # The format's own class, since LabeledSystem would turn the frames to another orientation.
    with warnings.catch_warnings(action="ignore"):
        reader = Format.get_formats()[kind]()
        if kind.endswith("mixed"):
            return list(reader.from_labeled_system_mix(str(path)))
        return [reader.from_labeled_system(str(path), convergence_check=False)]


def _frames(source: Source, data: dict[str, Any], pbc: Any, symbols: list[str] | None = None) -> Iterator[Atoms]:
    names = list(map(str, data["atom_names"]))
    symbols = symbols or symbols_of_types(data["atom_types"], names, source.options.elements)
    labels = {"energies": "energy", "forces": "forces", "virials": "virial"}
    present = {key: data[name] for name, key in labels.items() if data.get(name) is not None}
    for key, values in present.items():
        if len(values) != len(data["coords"]):
            raise InputError(f"it has {len(data['coords'])} geometries, but {key} for {len(values)}")
    for k, (positions, cell) in enumerate(zip(data["coords"], data["cells"], strict=True)):
        atoms = Atoms(symbols, positions, cell=cell * np.any(pbc), pbc=pbc)
        for key, values in present.items():
            (atoms.arrays if key == "forces" else atoms.info)[key] = values[k]
        yield atoms
