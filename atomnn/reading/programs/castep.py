"""CASTEP's .castep. ASE's reader gives only the last job, and fails on some versions' headers."""

import re
from collections.abc import Iterator

import numpy as np
from ase import Atoms

from atomnn.base.units import factor
from atomnn.errors import InputError
from atomnn.reading.programs.jobs import NUMBER, VECTOR, Log, split_at, table, without_labels
from atomnn.reading.source import Source
from atomnn.reading.values import numbers

_GEOMETRY = "Fractional coordinates of atoms"
# In rising order of rank: the forces are the gradient of the free energy, with any dispersion.
_ENERGIES = "Final energy", "Final free energy", "Dispersion corrected final energy", "Dispersion corrected final free"


def _boxed(title: str, option: str, row: str, step: str) -> tuple[list[tuple[str, ...]], float]:
    """The rows of the last table in a box of stars, and the factor for its unit. Constrained forces rank lowest."""
    boxes = sorted(split_at(rf"\*\* [\w ]*{title} \*\*", step)[1:], key=lambda box: "Constrained" not in box[:99])
    unit = re.search(r"Cartesian components \((\S+)\)", boxes[-1]) if boxes else None
    return (table(rf"\* +{row} *\*", boxes[-1], 8), factor(option, unit[1])) if unit else ([], 1)


def _label(atoms: Atoms, step: str) -> None:
    """A correction for the finite basis first runs SCFs at lower cutoffs, so only the last one counts."""
    last = split_at(r"^ *Final energy", step)[-1]
    for name in _ENERGIES:
        if found := re.search(rf"^ *{name}.*= +({NUMBER}) +(\S+)", last, re.MULTILINE):
            atoms.info["energy"] = float(found[1]) * factor("energy_unit", found[2])
    rows, unit = _boxed("Forces", "force_unit", r"\S+ +\d+" + rf" +({NUMBER}(?: *\(cons'd\))?)" * 3, step)
    if rows:
        rows = [("nan",) * 3 if "cons" in "".join(row) else row for row in rows]
        atoms.arrays["forces"] = numbers(rows, (len(atoms), 3), "the forces", or_nan=True) * unit
    rows, unit = _boxed("Stress Tensor", "stress_unit", f"[xyz]{VECTOR}", step)
    if rows:
        atoms.info["stress"] = numbers(rows, (3, 3), "the stress") * unit


def _steps(source: Source, job: str) -> Iterator[Atoms]:
    """An optimisation ends by printing its best geometry again, and often only then the forces."""
    cell, (before, *steps), found = None, split_at(_GEOMETRY, job), list[tuple[Atoms, str]]()
    for step in steps:
        for block in split_at(r"Real Lattice\(", before)[1:][-1:]:
            rows = table(rf"({NUMBER}) +({NUMBER}) +({NUMBER}) .*", block, 2)
            cell = numbers(rows, (3, 3), "the lattice") * factor("length_unit", re.split("[()]", block)[1])
        if cell is None:
            raise InputError("it has no lattice before its atoms")
        rows, before = table(rf"x +([A-Z][a-z]?)\S* +\d+{VECTOR} +x", step, 4), step
        fractions = numbers([row[1:] for row in rows], (len(rows), 3), "the coordinates")
        atoms = Atoms([row[0] for row in rows], cell=cell, scaled_positions=fractions, pbc=True)
        own, *later = split_at("Starting MD iteration", step)
        if any("Final energy" in part for part in later):
            source.doubt("steps of MD whose atoms it does not print are left out")
        if re.search("Final energy|Current total energy", own):
            found.append((atoms, own))
        elif same := [k for k, (other, _) in enumerate(found) if _is_same(atoms, other)]:
            found[same[-1]] = atoms, found[same[-1]][1] + own
    for atoms, text in found:
        _label(atoms, text)
        yield without_labels(source, atoms) if "has not reached the groundstate" in text else atoms


def _is_same(first: Atoms, second: Atoms) -> bool:
    arrays = (first.positions, second.positions), (first.cell, second.cell)
    return len(first) == len(second) and all(np.allclose(a, b, 0, 1e-6) for a, b in arrays)


LOG = Log(r"(?:Welcome to|Materials Studio).*CASTEP", r"Total time +=", _GEOMETRY, 1, _steps)
