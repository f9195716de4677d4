"""Gaussian's log. Each step gives the energy of the method that its forces belong to."""

import re
from collections.abc import Iterator

import numpy as np
from ase import Atoms
from ase.units import Bohr, Debye, Hartree
from scipy.linalg import orthogonal_procrustes

from atomnn.reading.electric import moved_dipole
from atomnn.reading.programs.jobs import NUMBER, VECTOR, Log, read_log, split_at, state, table, without_labels
from atomnn.reading.source import Source
from atomnn.reading.values import numbers

_ORIENTATION = r"(?:Input|Z-Matrix|Standard) orientation:"
_FORCES = r"Center +Atomic +(?:Integrated )?Forces"
_RESTORED = "Axes restored to original set"
# What starts the results of one calculation: an SCF, a semi-empirical method or force field, or an external program
_REFERENCE = r"SCF Done: +\S+ *=|^ Energy=|^ Recovered energy="
_EXCITED = r"Total Energy, E\((?:TD-|CIS|EOM|RPA|TDA).*\) *="
# In rising order of rank, since a method prints the energies of those below it on its way.
_METHODS = (
    _REFERENCE,
    r"^ +ITN= *\d+ +MaxIt= *\d+ +E=",  # CASSCF
    r"EUMP2 *=|\bE\(MP2\) *=|^ E2\(\S+\) *= *\S+ +E\(\S+\) *=",  # The last is a double hybrid.
    r"EUMP3 *=|\bE\(MP3\) *=",
    r"UMP4\(\w+\) *=|\bE\(MP4\S*\) *=",
    r"DEMP5 *= *\S+ +MP5 *=",
    r"\bE\((?:CORR|Corr|CI)\) *=",
    r"^ (?:CCSD|QCISD|BD)\(TQ?\) *=",
    _EXCITED,
)
# These are sums over parts, each of which prints an energy of its own, and may print forces.
_PART = "ONIOM: generating point|Counterpoise: doing"
_COMPOSED = rf"(?:ONIOM: extrapolated|Counterpoise[: ]+corrected) energy *= *({NUMBER})"
_NUMERICAL = r"Numerical(?:ly)? (?:differentiat|evaluation)|D[12]Numr|Original coordinates restored"
_FINISHED = rf"Normal termination|Population analysis|{_FORCES}|{_COMPOSED}"
_WITH_FORCES = r"^ Dipole +=" + r" *(-?\d\.\d+D[-+]\d\d)" * 3  # With #P, in atomic units
_ANALYSED = r"Dipole moment \((?:field-independent basis, )?Debye\):\s+" + r" *[XYZ]= *(-?\d+\.\d+)" * 3


def _split(job: str) -> Iterator[list[str]]:
    """Each step, as parts that start with a table of its atoms. One step may have them in several axes."""
    step: list[str] = []
    # A summary that starts with 1\1\ ends each job, and repeats its energies with fewer digits.
    for part in split_at(_ORIENTATION, re.sub(r"(?s)\n 1[\\|]1[\\|].*?(?:\n *\n|\Z)", "\n", job))[1:]:
        if step and re.search(f"{_METHODS[0]}|{_METHODS[1]}|{_FORCES}", step[-1], re.MULTILINE):
            yield step
            step = []
        step.append(part)
    if step:
        yield step


def _geometry(part: str) -> Atoms:
    """The atomic number -1 is a dummy atom, and -2 a lattice vector."""
    rows = table(rf"\d+ +(-?\d+)(?: +-?\d+)?{VECTOR}", part, 6)
    values = numbers(rows, (len(rows), 4), "the coordinates")
    kinds, vectors = values[:, 0].astype(int), values[:, 1:]
    periodic = np.arange(3) < np.count_nonzero(kinds == -2)
    cell = np.zeros((3, 3))
    cell[periodic] = vectors[kinds == -2]
    return Atoms(kinds[kinds >= 0], vectors[kinds >= 0], cell=cell, pbc=periodic)


def _has_failed(text: str) -> bool:
    scfs = re.findall(r"(Convergence criterion not met\S*\s+)?SCF Done:", text)
    return bool(scfs and scfs[-1]) or "Convergence failure" in text


def _calculation(step: str) -> str:
    """The text that has a step's energy. Whatever follows the forces belongs to another calculation."""
    text = split_at(_FORCES, step)[0]
    head, *calculations = split_at(_REFERENCE, text)
    if re.search(_NUMERICAL, step):  # Only the first SCF that converges is at the geometry that was printed.
        for k, calculation in enumerate(calculations):
            if not _has_failed((calculations[k - 1] if k else head)[-200:] + calculation):
                return calculation
    return text


def _energy(calculation: str) -> str | None:
    text = split_at(_REFERENCE, calculation)[-1]
    for method in reversed(_METHODS):
        if found := re.findall(rf"(?:{method}) *({NUMBER})", text, re.MULTILINE):
            return found[-1]
    return None


def _forces(source: Source, text: str, is_input: bool) -> list[tuple[str, ...]] | None:
    """Gaussian works in the standard orientation, and turns its forces back to the input's."""
    standard, restored, turned = text.partition(_RESTORED)
    for part in split_at(_FORCES, turned if restored and is_input else standard)[1:2]:
        return table(r"\d+ +\d+" + r" *(-?\d+\.\d+)" * 3, part, 4)  # Large forces fill their columns.
    if not is_input and re.search(_FORCES, turned):
        cause = (
            "its forces are left out: they are in the input's axes, but the file has positions only in the standard "
            "orientation"
        )
        source.warn(f"{cause}; run Gaussian with NoSymm or Geom=PrintInputOrient", source.index)
    return None


def _dipole(calculation: str, own: Atoms, atoms: Atoms, charge: int | None) -> np.ndarray | None:
    """From the axes of `own`, in which Gaussian works. It may analyse the SCF's density for any method."""
    text = split_at(_REFERENCE, calculation)[-1]
    is_of_scf = re.search("(?i)using the SCF density", text)
    if found := re.findall(_WITH_FORCES, text, re.MULTILINE):
        dipole = numbers(" ".join(found[-1]), (3,), "the dipole") * Bohr
    elif (found := re.findall(_ANALYSED, text)) and not (is_of_scf and re.search("|".join(_METHODS[2:]), text, re.M)):
        dipole = numbers(found[-1], (3,), "the dipole") * Debye
    else:
        return None
    if charge is None or not np.array_equal(own.numbers, atoms.numbers):
        return None
    before, after = (image.positions - image.positions.mean(0) for image in (own, atoms))
    rotation = orthogonal_procrustes(before, after)[0]
    is_same = np.allclose(before @ rotation, after, 0, 0.01)
    return moved_dipole(dipole, rotation, own, atoms, charge) if is_same else None


def _frame(source: Source, step: list[str], is_alone: bool, charge: int | None) -> Atoms | None:
    """None if it has no results, as when an optimisation prints its last geometry once more."""
    given = [part for part in step if "Standard" not in part.partition("\n")[0]]
    atoms, text = _geometry((given or step)[-1]), "".join(step)
    if composed := re.search(_COMPOSED, text):
        calculation, text = text[: composed.start()], text[composed.start() :]
        energy = re.findall(_COMPOSED, split_at(_FORCES, text)[0])[-1]
    else:
        calculation = _calculation(text)
        energy = _energy(calculation)
    if any(map(_has_failed, split_at(_PART, calculation))):
        return without_labels(source, atoms)
    if energy is None:
        return None
    is_cut_off = is_alone and not re.search(_FINISHED, split_at(_REFERENCE, text)[-1])
    if not composed and (is_cut_off or re.search(_PART, text)):
        return without_labels(source, atoms, "it stops before the final energy of its method")
    if re.search(_EXCITED, calculation):
        source.warn("its labels are those of an excited state", source.index)
    atoms.info["energy"] = float(numbers(energy, (), "the energy")) * Hartree
    if (rows := _forces(source, text, bool(given))) is not None:
        atoms.arrays["forces"] = numbers(rows, (len(atoms), 3), "the forces") * (Hartree / Bohr)
    is_plain = not composed and not re.search(_NUMERICAL, text)
    if is_plain and (dipole := _dipole(calculation, _geometry(step[-1]), atoms, charge)) is not None:
        atoms.info["dipole"] = dipole
    return atoms


def _results(atoms: Atoms) -> dict[str, np.ndarray]:
    found = atoms.info | atoms.arrays
    return {name: found[name] for name in ("energy", "forces") if name in found}


def _steps(source: Source, job: str) -> Iterator[Atoms]:
    stated, steps = state(r"Charge = *(-?\d+) Multiplicity = *(\d+)", job), list(_split(job))
    for k, step in enumerate(steps):
        atoms = _frame(source, step, len(steps) == 1, stated.get("charge"))
        if atoms is None and not k:
            atoms = _geometry(step[0])
        if atoms is not None:
            atoms.info |= stated
            yield atoms


def read_gaussian(source: Source) -> Iterator[Atoms]:
    """The frequencies of an `opt freq` are a job of their own, whose frame repeats the one before."""
    last = None
    for atoms in read_log(source, LOG):
        if last is None or not _repeats(atoms, last):
            yield (last := atoms)


def _repeats(atoms: Atoms, last: Atoms) -> bool:
    new, old = _results(atoms), _results(last)
    if not np.array_equal(atoms.numbers, last.numbers) or not np.allclose(atoms.positions, last.positions, 0, 1e-5):
        return False
    return bool(new) and new.keys() <= old.keys() and all(np.allclose(new[key], old[key], 0, 1e-3) for key in new)


_START = r"Entering Gaussian System(?:(?s:.{0,999}?)Initial command:)?|^ Initial command:|^ Link1: +Proceeding"
LOG = Log(_START, "Normal termination", _ORIENTATION, 2, _steps)
