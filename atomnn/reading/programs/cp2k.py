"""CP2K: its output for single geometries, which dpdata parses, and the files that its molecular dynamics leaves."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from ase.units import Bohr, Hartree

from atomnn.errors import InputError
from atomnn.reading.converted import read_text_with
from atomnn.reading.extxyz import read_extxyz
from atomnn.reading.programs.jobs import NUMBER, jobs, split_at, table, without_labels
from atomnn.reading.source import Source
from atomnn.reading.values import numbers

_BANNER = " DBCSR| Multiplication driver"
TRAJECTORY = re.compile(r"(.+)-(pos|frc)-(\d+)\.xyz((?:\.\w+)?)")


def read_output(source: Source) -> Iterator[Atoms]:
    """CP2K adds each job to its output file."""
    source.own_units = True
    for job in jobs(r"^ CP2K\| version", source.text()):
        if (n_steps := job.count("ENERGY| Total")) > 1:
            raise InputError(f"a job has {n_steps} energies for one geometry; for MD, give its PROJECT-pos-1.xyz")
        if n_steps:
            yield _frame(source, job)
        else:
            source.doubt("a job that stopped before its energy, as when its SCF fails, is left out")
    if not source.index:
        raise InputError("it has no energy: its SCF did not converge, or the job did not finish")


def _frame(source: Source, job: str) -> Atoms:
    """dpdata would take the elements from the names of the kinds, which are free."""
    block = split_at(r"Atom +Kind +Element +X +Y +Z", job)[1:2] or [""]
    elements = [chemical_symbols[int(row[0])] for row in table(rf"\d+ +\d+ +\S+ +(\d+) +{NUMBER} .*", block[0], 3)]
    if not elements:
        raise InputError("it has no table of atoms; run CP2K with PRINT_LEVEL MEDIUM")
    # dpdata reads from the last banner on, which may be the next job's, and gives nothing of an SCF that failed.
    text = f"{_BANNER}\n SCF run converged\n{job.replace(_BANNER, '')}"
    axes = re.search(r"POISSON\| Periodicity +(\w+)", job)
    (atoms,) = read_text_with(source, text, "cp2k/output", [not axes or axis in axes[1] for axis in "XYZ"], elements)
    atoms.info |= {key.lower(): int(value) for key, value in re.findall(r"DFT\| (Charge|Multiplicity) +(-?\d+)", job)}
    if "STRESS|" in job and "virial" not in atoms.info:
        source.doubt("dpdata does not read the stress of this version of CP2K")
    # With OT, an inner loop may run out of steps before the outer one converges.
    verdicts = re.findall(r"(?:SCF run|outer SCF loop) (converged|NOT converged|FAILED)|Leaving inner SCF", job)
    return atoms if verdicts[-1:] == ["converged"] else without_labels(source, atoms)


def read_trajectory(source: Source) -> Iterator[Atoms]:
    """PROJECT-pos-1.xyz, with PROJECT-frc-1.xyz and PROJECT-1.cell, each of which may hold other steps.

    After a restart, a step comes twice. PROJECT-1.stress is not read, since it includes the atoms' motion.
    """
    source.own_units, name = True, TRAJECTORY.fullmatch(source.path.name)
    assert name
    project, kind, number, ending = name.groups()
    if kind == "frc":
        raise InputError(f"it holds forces; give {project}-pos-{number}.xyz{ending}, and it is read with that")
    forces = _by_step(_beside(source, f"{project}-frc-{number}.xyz", ending))
    cells = _cells(_beside(source, f"{project}-{number}.cell", ending))
    if not cells:
        source.doubt(f"there is no {project}-{number}.cell beside it, so its frames are taken to be not periodic")
    for step, frame in _by_step(source).items():
        if cells and step not in cells:
            source.doubt("steps that have no cell in its .cell file are left out")
            continue
        atoms = Atoms(frame.numbers, frame.positions, cell=cells.get(step), pbc=bool(cells))
        atoms.info["energy"] = float(numbers(frame.info["E"], (), "E")) * Hartree
        if step in forces:
            if not np.array_equal(forces[step].numbers, frame.numbers) or forces[step].info["E"] != frame.info["E"]:
                raise InputError(f"at step {step}, its file of forces has other atoms or another energy")
            atoms.arrays["forces"] = forces[step].positions * (Hartree / Bohr)
        elif forces:
            source.doubt("its file of forces lacks this step", source.index)
        yield atoms


def _beside(source: Source, name: str, ending: str) -> Source | None:
    for own in (name + ending, name):
        if source.path.with_name(own).is_file():
            return replace(source, name=str(Path(source.name).with_name(own)), path=source.path.with_name(own))
    return None


def _by_step(source: Source | None) -> dict[int, Atoms]:
    return {int(str(atoms.info["i"]).rstrip(",")): atoms for atoms in read_extxyz(source)} if source else {}


def _cells(source: Source | None) -> dict[int, np.ndarray]:
    rows = [line.split() for line in source.text().split("\n")[:-1]] if source else []
    rows = [row for row in rows if row and not row[0].startswith("#")]
    return {int(row[0]): numbers(row[2:11], (9,), "the cell").reshape(3, 3) for row in rows}
