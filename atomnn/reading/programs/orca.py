"""ORCA's output. ASE's reader takes a scan or several jobs for one step, and knows only one kind of gradient."""

import re
from collections.abc import Iterator

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers
from ase.units import Bohr, Hartree

from atomnn.errors import InputError
from atomnn.reading.programs.jobs import NUMBER, VECTOR, Log, split_at, state, table, without_labels
from atomnn.reading.source import Source
from atomnn.reading.values import numbers

_GEOMETRY = r"CARTESIAN COORDINATES \(ANGSTROEM\)"
_GRADIENT = r"(?i)^ *(?:CARTESIAN GRADIENT|The final \S*MP2 gradient|The cartesian numerical gradient)"
_ORIGIN = rf"(?:origin for moment calculation.*= *\(|Position of electric origin +\.+){f' *({NUMBER}),?' * 3}"
_BEYOND_SCF = r"MP2 TOTAL ENERGY|E\(CORR\)|DE\(CIS\)|Total Energy Correction"


def _dipole(step: str, charge: int | None) -> np.ndarray | None:
    """ORCA's is about the centre of mass, unless told otherwise. It is the SCF's even if the energy is not."""
    dipoles, origins = set(re.findall(rf"Total Dipole Moment +:{VECTOR}", step)), re.findall(_ORIGIN, step)
    if len(dipoles) != 1 or charge is None or (charge and not origins) or re.search(_BEYOND_SCF, step):
        return None
    return Bohr * (np.array(dipoles.pop(), float) + charge * np.array(origins[-1] if charge else 0, float))


def _steps(source: Source, job: str) -> Iterator[Atoms]:
    known: dict[str, int] = {}
    for step in split_at(_GEOMETRY, job)[1:]:
        rows = table(rf"(\S+){VECTOR}", step, 3)
        symbols = [re.sub(r"\(\d+\)$|>$", "", row[0]) for row in rows]  # A fragment's number, or a core potential
        if odd := [symbol for symbol in symbols if symbol not in atomic_numbers]:
            raise InputError(f"{odd[0]!r} is a ghost or a dummy atom, or no element")
        known = state(r"Charge +\.+ +(-?\d+) *\n.*Mult +\.+ +(\d+)", step) or known
        atoms = Atoms(symbols, numbers([row[1:] for row in rows], (len(rows), 3), "the coordinates"), info=known)
        energies = re.findall(rf"FINAL SINGLE POINT ENERGY +({NUMBER})(.*)", step)
        if "SCF NOT CONVERGED" in step or any("not fully converged" in remark for _, remark in energies):
            yield without_labels(source, atoms)
        elif re.search(r"FINAL SINGLE POINT ENERGY \(QM/", step):
            yield without_labels(source, atoms, "it is a multiscale job, whose regions have energies of their own")
        elif energies and max(abs(float(own) - float(energies[0][0])) for own, _ in energies) > 1e-6:
            yield without_labels(source, atoms, "it has several energies for one geometry")
        elif energies:
            atoms.info["energy"] = float(energies[0][0]) * Hartree
            if (dipole := _dipole(step, known.get("charge"))) is not None:
                atoms.info["dipole"] = dipole
            for gradient in split_at(_GRADIENT, step)[1:][-1:]:
                rows = table(rf"\d+ *[^\s:]* *:{VECTOR}", gradient, 4)
                atoms.arrays["forces"] = numbers(rows, (len(atoms), 3), "the gradient") * (-Hartree / Bohr)
            yield atoms


LOG = Log(r"\* O   R   C   A \*", "ORCA TERMINATED NORMALLY", _GEOMETRY, 1, _steps)
