"""FHI-aims's output. A relaxation prints each geometry before its SCF, and dynamics prints it afterwards."""

import itertools
import re
from collections.abc import Iterator

from ase import Atoms
from ase.constraints import FixCartesian

from atomnn.reading.programs.jobs import NUMBER, Log, split_at, table, without_labels
from atomnn.reading.source import Source
from atomnn.reading.values import numbers, symbol_in

_VECTOR = r" +(-?\d\S*)" * 3
# Each round of an SCF prints it in Hartree first, and the summary of a step of dynamics with fewer spaces.
_RESULTS = r"\| Electronic free energy {5,}: +(\S+) eV"
_NEXT = "Updated atomic structure"
_PRECEDING = "Atomic structure .*used in the preceding time step"
_STRESS = "Analytical stress tensor - Symmetrized|Numerical stress tensor"
_DIPOLE = rf"\| Total dipole moment \[eAng\] +:{_VECTOR}"
_CORRELATED = rf"Total energy after the post-s\.c\.f\. correlation calculation +: +({NUMBER})"


def _atoms(rows: list[tuple[str, ...]], vectors: list[tuple[str, ...]]) -> Atoms:
    """From rows of a species and its position."""
    positions = numbers([row[1:] for row in rows], (len(rows), 3), "the positions")
    cell = numbers(vectors, (3, 3), "the cell") if vectors else None
    return Atoms([symbol_in(row[0]) for row in rows], positions, cell=cell, pbc=bool(vectors))


def _initial(head: str) -> Atoms:
    vectors = [row for part in split_at(r"\| Unit cell:", head)[1:2] for row in table(rf"\|{_VECTOR}", part, 2)]
    return _atoms(table(rf"\| *\d+: Species +(\S+){_VECTOR}", split_at(r"\| Atomic structure:", head)[1], 3), vectors)


def _moved(last: Atoms, part: str) -> Atoms:
    """The geometry at the start of a text, as geometry.in would have it. A cell that stays may not be printed."""
    block = split_at(r"^ *-{5}|Next atomic structure|Fractional coordinates", part)[0]
    rows = re.findall(rf"^ *atom{_VECTOR}", block, re.MULTILINE)
    vectors = re.findall(rf"^ *lattice_vector{_VECTOR}", block, re.MULTILINE)
    cell = numbers(vectors, (3, 3), "the cell") if vectors else last.cell
    return Atoms(last.numbers, numbers(rows, (len(last), 3), "the positions"), cell=cell, pbc=last.pbc)


def _results(job: str) -> list[tuple[Atoms, str, str]]:
    """Each geometry, with the text of its SCF and that of its results."""
    parts = split_at(_RESULTS, job)
    found: list[tuple[Atoms, str, str]] = []
    atoms, is_new = _initial(parts[0]), True
    for before, after in itertools.pairwise(parts):
        for part in split_at(_NEXT, before)[1:][-1:]:
            atoms, is_new = _moved(atoms, part), True
        if re.findall("restarting mixer|Self-consistency cycle converged", before)[-1:] == ["restarting mixer"]:
            continue  # The SCF goes on.
        # Numerical stress runs SCFs in strained cells, and then one in the original.
        if "Calculation of numerical stress completed" in before and found and not is_new:
            del found[-1]
            is_new = True
        for part in split_at(_PRECEDING, after)[1:2]:
            atoms, is_new = _moved(atoms, part), True
        if is_new:
            found.append((atoms, before, after))
        is_new = False
    return found


def _steps(source: Source, job: str) -> Iterator[Atoms]:
    if not re.search(_RESULTS, job):
        return
    charge = re.search(rf"(?:Charged system requested: Charge =|^ +Charge =) *({NUMBER})", job, re.MULTILINE)
    fixed = re.findall(r"Found relaxation constraint for atom +(\d+): +(All|[xyz]) coordinates? fixed", job)
    # It is printed before each step's results. The output does not say about which point an ion's is.
    has_dipoles = re.search(_DIPOLE, split_at(_RESULTS, job)[0]) and not (charge and float(charge[1]))
    for geometry, scf, results in _results(job):
        atoms = geometry.copy()
        atoms.info |= {"charge": float(charge[1])} if charge else {}
        if "SELF-CONSISTENCY CYCLE DID NOT CONVERGE" in scf:
            yield without_labels(source, atoms)
            continue
        atoms.constraints = [FixCartesian(int(k) - 1, [held in ("All", axis) for axis in "xyz"]) for k, held in fixed]
        atoms.info["energy"] = re.findall(_RESULTS, results)[0]
        for part in split_at("Total atomic forces", results)[1:2]:
            atoms.arrays["forces"] = numbers(table(rf"\| *\d+{_VECTOR}", part, 2), (len(atoms), 3), "the forces")
        for part in split_at(_STRESS, scf)[1:][-1:]:
            atoms.info["stress"] = numbers(table(rf"\| +[xyz]{_VECTOR} +\|", part, 6), (3, 3), "the stress")
        # MP2 and RPA follow the SCF. They have no forces, so where there are any, the SCF's energy is theirs.
        if "forces" not in atoms.arrays and (correlated := re.search(_CORRELATED, results)):
            atoms.info["energy"] = correlated[1]
        elif has_dipoles and (dipoles := re.findall(_DIPOLE, scf)):
            atoms.info["dipole"] = dipoles[-1]
        yield atoms


LOG = Log("Invoking FHI-aims", "Have a nice day", "Begin self-consistency loop: Re-initialization", 0, _steps)
