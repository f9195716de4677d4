"""The .npz files of MD17, MD22 and sGDML, and those of revised MD17. Each is one molecule along a trajectory."""

import zipfile
from collections.abc import Iterator

import numpy as np
from ase import Atoms

from atomnn.base.units import factor
from atomnn.errors import InputError, listed
from atomnn.reading.scales import spelt
from atomnn.reading.source import Source
from atomnn.reading.values import numbers

# The keys of the atomic numbers, the positions, the energies and the forces
_LAYOUTS = ("z", "R", "E", "F"), ("nuclear_charges", "coords", "energies", "forces")
# Only the published files, and those that sGDML writes, have these. Anyone may use the others, with any units.
_MARKS = {"md5", "theory", "old_indices", "e_unit", "r_unit"}


def _keys(source: Source) -> list[str]:
    with zipfile.ZipFile(source.path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def layout(source: Source) -> tuple[str, ...] | None:
    keys = set(_keys(source))
    return next((names for names in _LAYOUTS if keys.issuperset(names[:2])), None)


def read_npz(source: Source) -> Iterator[Atoms]:
    """In kcal/mol and Å, unless the file states other units, or it is not a published one and the options do."""
    keys, options = _keys(source), source.options
    if (names := layout(source)) is None:
        wanted = " or ".join(", ".join(names) for names in _LAYOUTS)
        raise InputError(f"it has the arrays {listed(keys, 12)}, where MD17's have {wanted}")
    with np.load(source.path, allow_pickle=False) as archive:
        arrays = {}
        for key in {*names, "lattice", "e_unit", "r_unit"}.intersection(keys):
            try:
                arrays[key] = archive[key]
            except ValueError as error:
                raise InputError(f"its {key} is damaged, or holds Python objects, which are never loaded") from error
    source.own_units = bool(_MARKS.intersection(keys)) or not (options.energy_unit or options.force_unit)
    stated = {key: str(arrays[key].astype(str).item()) for key in ("e_unit", "r_unit") if key in arrays}
    energy = factor("energy_unit", spelt(stated.get("e_unit") or "kcal/mol")) if source.own_units else 1.0
    length = factor("length_unit", stated.get("r_unit") or "Å")
    species, positions, energies, forces = arrays[names[0]], arrays[names[1]], *map(arrays.get, names[2:])
    species = numbers(species, (species.size,), names[0]).astype(int)
    positions = numbers(positions, (len(positions), len(species), 3), names[1])
    if energies is not None:
        energies = numbers(energies.ravel(), (len(positions),), names[2], or_nan=True)
    if forces is not None:
        forces = numbers(forces, positions.shape, names[3], or_nan=True)
    # sGDML keeps the lattice vectors in columns.
    cell = numbers(arrays["lattice"], (3, 3), "lattice").T * length if "lattice" in arrays else None
    for k, own in enumerate(positions):
        atoms = Atoms(species, own * length, cell=cell, pbc=cell is not None)
        if energies is not None:
            atoms.info["energy"] = energies[k] * energy
        if forces is not None:
            atoms.arrays["forces"] = forces[k] * (energy / length)
        yield atoms
