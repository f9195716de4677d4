"""CASTEP's .castep, read in order: each SCF belongs to the cell and the atoms that were printed last."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from ase import Atoms

from atomnn.base.units import factor
from atomnn.errors import InputError
from atomnn.reading.programs.jobs import NUMBER, VECTOR, Log, split_at, table, without_labels
from atomnn.reading.source import Source
from atomnn.reading.values import numbers

_FAILED = "has not reached the groundstate"
_SECTIONS = {
    "lattice": r".*Real Lattice\(",
    # The product of a search for a transition state is printed at the start, but is not the geometry of the first SCF.
    "atoms": r"(?: *x +(?:Product|Intermediate) +x.*\n.*\n)?.*Fractional coordinates of atoms",
    "move": r" *Starting MD iteration",
    "cutoff": r" *Calculating total energy with cut-off",
    "scf": rf"(?:.*{_FAILED}.*\s+)?(?: *(?:Final|Current total) energy.*\n)+",
    "search": r" *Coordinates: Fractional components",
    "box": r" *\*+ [\w ]*(?:Forces|Stress Tensor) \*\*",
}
_SECTION = re.compile("|".join(f"^(?P<{name}>{pattern})" for name, pattern in _SECTIONS.items()), re.MULTILINE)
# In rising order of rank: the forces are the gradient of the free energy, with any dispersion.
_ENERGIES = "Final energy", "Final free energy", "Dispersion corrected final energy", "Dispersion corrected final free"
_SEARCH_ENERGY = rf"^ *Energy(?: of (?!reactant|product|reaction)[\w ]+)?: +({NUMBER})"


@dataclass
class _Scf:
    """Its text, the boxes of forces and stress that belong to it, and its geometry where the file gives that."""

    text: str
    atoms: Atoms | None
    boxes: list[str] = field(default_factory=list)


def _sections(job: str) -> Iterator[tuple[str | None, str]]:
    starts = list(_SECTION.finditer(job))
    ends = [match.start() for match in starts[1:]] + [len(job)]
    return ((match.lastgroup, job[match.start() : end]) for match, end in zip(starts, ends, strict=False))


def _scfs(job: str) -> list[_Scf]:
    """A relaxation prints only what it changes. Phonons and searches for transition states move atoms unseen."""
    scfs: list[_Scf] = []
    by_geometry: dict[bytes, _Scf] = {}
    cell, rows, current = None, list[tuple[str, ...]](), None
    is_new, before, search_start = False, ("", ""), 0
    for kind, text in _sections(job):
        if kind == "lattice":
            vectors = table(rf"({NUMBER}) +({NUMBER}) +({NUMBER}) .*", text, 2)
            cell = numbers(vectors, (3, 3), "the lattice") * factor("length_unit", re.split("[()]", text)[1])
            is_new = True
        elif kind == "atoms" and "Fractional" in text.partition("\n")[0]:
            rows, is_new = table(rf"x +([A-Z][a-z]?)\S* +\d+{VECTOR} +x", text, 4), True
        elif kind == "move":
            rows = []
        elif kind == "scf":
            # A correction for the finite basis first runs SCFs at lower cutoffs, and only its last one counts.
            if before[0] != "cutoff" or "dEtot/dlog" in text:
                scfs.append(current := _Scf(text, _atoms(cell, rows) if is_new and rows else None))
                if current.atoms is not None:
                    by_geometry[_key(current.atoms)] = current
                is_new = False
        elif kind == "search":
            current = _found_by_search(scfs[search_start:], before[1])
            search_start = len(scfs)
            if current is not None:
                current.atoms = _atoms(cell, table(rf"\+ *([A-Z][a-z]?)\S* +\d+{VECTOR} +\+", text, 6))
                current.boxes += split_at("Forces: Cartesian", text)[1:2]
                if (earlier := by_geometry.get(_key(current.atoms))) and earlier is not current and not earlier.boxes:
                    earlier.text = ""  # The reactant is computed again, now with forces.
        elif kind == "box":
            if is_new:  # An optimisation ends by printing its best geometry again, and often only then the forces.
                current = by_geometry.get(_key(_atoms(cell, rows)))
            if current is not None:
                current.boxes.append(text)
        before = kind or "", text
    return [scf for scf in scfs if scf.text]


def _found_by_search(scfs: list[_Scf], summary: str) -> _Scf | None:
    """A search prints a geometry after its SCF, and not always after the latest, so the stated energy decides."""
    for stated in re.findall(_SEARCH_ENERGY, summary, re.MULTILINE)[-1:]:
        for scf in reversed(scfs):
            if any(abs(float(own) - float(stated)) < 6e-6 for own in re.findall(rf"energy.*= +({NUMBER})", scf.text)):
                return scf
    return None


def _atoms(cell: np.ndarray | None, rows: list[tuple[str, ...]]) -> Atoms:
    if cell is None:
        raise InputError("it has no lattice before its atoms")
    fractions = numbers([row[1:] for row in rows], (len(rows), 3), "the coordinates")
    return Atoms([row[0] for row in rows], cell=cell, scaled_positions=fractions, pbc=True)


def _key(atoms: Atoms) -> bytes:
    return (np.vstack([atoms.cell.array, atoms.positions]) + 0.0).tobytes()  # The sum turns -0.0 into 0.0.


def _boxed(title: str, option: str, row: str, boxes: list[str]) -> tuple[list[tuple[str, ...]], float]:
    """The rows of the last box with that title, and the factor for its unit. Constrained forces rank lowest."""
    titled = [box for box in boxes if title in box.partition("\n")[0]]
    for box in sorted(titled, key=lambda box: "Constrained" not in box.partition("\n")[0])[-1:]:
        if unit := re.search(r"Cartesian components:? \(?([^\s)]+)", box):
            return table(rf"[*+] *{row} *[*+]", box, 8), factor(option, unit[1])
    return [], 1


def _labelled(atoms: Atoms, scf: _Scf) -> Atoms:
    for name in _ENERGIES:
        for value, unit in re.findall(rf"^ *{name}.*= +({NUMBER}) +(\S+)", scf.text, re.MULTILINE):
            atoms.info["energy"] = float(value) * factor("energy_unit", unit)
    rows, scale = _boxed("Forces", "force_unit", r"\S+ +\d+" + rf" +({NUMBER}(?: *\(cons'd\))?)" * 3, scf.boxes)
    if rows:
        rows = [("nan",) * 3 if "cons" in "".join(row) else row for row in rows]
        atoms.arrays["forces"] = numbers(rows, (len(atoms), 3), "the forces", or_nan=True) * scale
    rows, scale = _boxed("Stress Tensor", "stress_unit", f"[xyz]{VECTOR}", scf.boxes)
    if rows:
        atoms.info["stress"] = numbers(rows, (3, 3), "the stress") * scale
    return atoms


def _steps(source: Source, job: str) -> Iterator[Atoms]:
    charge = re.search(rf"net charge of system +: +({NUMBER})", job)
    for scf in _scfs(job):
        if scf.atoms is None:
            source.warn("steps for which the file has no positions are left out")
            continue
        scf.atoms.info |= {"charge": float(charge[1])} if charge else {}
        has_failed = _FAILED in scf.text or "Current total energy" in scf.text
        yield without_labels(source, scf.atoms) if has_failed else _labelled(scf.atoms, scf)


_GEOMETRY = r"Real Lattice\(|Fractional coordinates of atoms|Coordinates: Fractional components"
LOG = Log(r"(?:Welcome to|Materials Studio).*CASTEP", r"Total time +=", _GEOMETRY, 2, _steps)
