"""DeePMD's systems: folders of .npy or .raw files, and HDF5 files that have the same layout inside."""

from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

import h5py
import numpy as np
from ase import Atoms

from atomnn.errors import InputError
from atomnn.reading.source import Source
from atomnn.reading.values import symbols_of_types

_ARRAYS = "coord", "box", "energy", "force", "virial", "atom_pref", "real_atom_types"


def read_folder(source: Source) -> Iterator[Atoms]:
    """A folder with type.raw, and its frames in set.* folders or else in .raw files."""
    folder = source.path
    types = np.array((folder / "type.raw").read_text("utf-8-sig").split(), float)
    names = path.read_text("utf-8-sig").split() if (path := folder / "type_map.raw").exists() else []
    is_periodic = not (folder / "nopbc").exists()
    sets = sorted(path for path in folder.glob("set.*") if path.is_dir())
    for part in sets or [folder]:
        paths = {name: path for name in _ARRAYS if (path := part / f"{name}.{'npy' if sets else 'raw'}").exists()}
        arrays = {
            name: np.load(path, allow_pickle=False) if sets else np.loadtxt(path, ndmin=2, encoding="utf-8-sig")
            for name, path in paths.items()
        }
        yield from _frames(source, arrays, types, names, is_periodic)


def _contents(file: h5py.File) -> dict[PurePosixPath, dict[str, Any]]:
    """What each group holds. Links and data that lead to other files are not followed."""
    groups: dict[PurePosixPath, dict[str, Any]] = {}

    def note(name: str, item: Any) -> None:
        if isinstance(item, h5py.Group) or (isinstance(item, h5py.Dataset) and not (item.external or item.is_virtual)):
            groups.setdefault(PurePosixPath(name).parent, {})[PurePosixPath(name).name] = item

    file.visititems(note)
    return groups


def has_systems(source: Source) -> bool:
    with h5py.File(source.path, "r", locking=False) as file:
        return bool(file.visit(lambda name: PurePosixPath(name).name == "type.raw" or None))


def read_hdf5(source: Source) -> Iterator[Atoms]:
    """Every group that has a type.raw is a system."""
    with h5py.File(source.path, "r", locking=False) as file:
        groups = _contents(file)
        for path, system in groups.items():
            if "type.raw" not in system:
                continue
            names = list(system["type_map.raw"].asstr()[:]) if "type_map.raw" in system else []
            is_periodic = "nopbc" not in system or not np.all(system["nopbc"][()])
            for part in sorted(name for name in system if name.startswith("set.")):
                held = groups.get(path / part, {})
                arrays = {name: held[f"{name}.npy"][()] for name in _ARRAYS if f"{name}.npy" in held}
                yield from _frames(source, arrays, system["type.raw"][()].ravel(), names, is_periodic)


def _frames(
    source: Source, arrays: Mapping[str, np.ndarray], types: np.ndarray, names: list[str], is_periodic: bool
) -> Iterator[Atoms]:
    """One set. With mixed types each frame has its own, and -1 pads it with an atom that is not there."""
    for name in ("coord", "box")[: 1 + is_periodic]:
        if name not in arrays:
            raise InputError(f"it has no {name}.npy or {name}.raw" + ", and no file nopbc" * (name == "box"))
    n_atoms = len(types)
    n_frames = arrays["coord"].size // max(3 * n_atoms, 1)
    shapes = {"coord": (n_atoms, 3), "box": (3, 3), "energy": (), "force": (n_atoms, 3), "virial": (3, 3)}
    shapes |= {"atom_pref": (n_atoms,), "real_atom_types": (n_atoms,)}
    if "atom_pref" in arrays and arrays["atom_pref"].size == arrays["coord"].size:  # One for each component
        arrays = {**arrays, "atom_pref": arrays["atom_pref"].reshape(-1, 3).min(1)}
    columns = {}
    for name, values in arrays.items():
        if values.size != n_frames * np.prod(shapes[name]):
            raise InputError(f"its {name} has {values.size} numbers, for {n_frames} frames of {n_atoms} atoms")
        columns[name] = values.reshape(n_frames, *shapes[name])
    for k in range(n_frames):
        row = {name: np.array(values[k], np.float64) for name, values in columns.items()}
        kinds = row.get("real_atom_types", types).astype(int)
        real = kinds != -1
        symbols = symbols_of_types(kinds[real].tolist(), names, source.options.elements)
        atoms = Atoms(symbols, row["coord"][real], cell=row["box"] if is_periodic else None, pbc=is_periodic)
        atoms.info |= {name: row[name] for name in ("energy", "virial") if name in row}
        if "force" in row:
            weights = row.get("atom_pref", np.ones(n_atoms))[real]
            atoms.arrays["forces"] = np.where(weights[:, None] == 0, np.nan, row["force"][real])
            if len(np.unique(weights[weights != 0])) > 1:
                source.warn(
                    "its atom_pref gives atoms unequal weights, which are not used: forces with a weight of 0 are "
                    "left out, and all others count the same"
                )
        yield atoms
