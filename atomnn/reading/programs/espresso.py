"""Quantum ESPRESSO's pw.x. ASE's reader also wants bands and moments, whose layout changes with each version."""

import re
from collections.abc import Iterator

import ase.io
import numpy as np
from ase import Atoms
from ase.constraints import FixCartesian
from ase.io.espresso import label_to_symbol
from ase.units import create_units

from atomnn.errors import InputError
from atomnn.reading.programs.jobs import NUMBER, Log, split_at, table, without_labels
from atomnn.reading.source import Source, as_stream
from atomnn.reading.values import numbers

_UNITS = create_units("2006")  # Those of pw.x
_RY, _BOHR = _UNITS["Ry"], _UNITS["Bohr"]
_VECTOR = r" *(-?\d+(?:\.\d*)?(?:[Ee][-+]?\d+)?)(?![\d.])" * 3  # Large numbers fill their columns.
_ENERGY = r"^!+ +total energy"
_LOOSEST = 1e-4  # Ry. A threshold is tightened along a relaxation, so an SCF has failed only far beyond the first.


def _vectors(row: str, title: str, text: str, gap: int, count: int, name: str) -> np.ndarray | None:
    """The table below the first line that has the title."""
    for part in split_at(title, text)[1:2]:
        return numbers(table(row, part, gap), (count, 3), name)
    return None


def _initial(head: str) -> tuple[Atoms, float]:
    """The atoms of the input, and its lattice parameter alat, in Å."""
    alat = float(re.findall(r"celldm\(1\)= *(\S+)", head)[0]) * _BOHR
    cell = numbers(table(rf"a\(\d\) = \({_VECTOR} *\)", split_at("crystal axes:", head)[1], 2), (3, 3), "the cell")
    rows = table(rf"\d+ +(\S+) +tau\( *\d+\) = \({_VECTOR} *\)", split_at(r"positions \(a\w+ units\)", head)[1], 2)
    count = int(re.findall(r"number of atoms/cell += +(\d+)", head)[0])
    positions = numbers([row[1:] for row in rows], (count, 3), "the positions")
    return Atoms([label_to_symbol(row[0]) for row in rows], positions * alat, cell=cell * alat, pbc=True), alat


def _unit(card: str, alat: float) -> float:
    """From a card's title, such as CELL_PARAMETERS (alat= 10.2), which is in Bohr."""
    title = card.partition("\n")[0].lower()
    if stated := re.search(rf"alat *= *({NUMBER})", title):
        return float(stated[1]) * _BOHR
    return 1.0 if "angstrom" in title else _BOHR if "bohr" in title else alat


def _moved(last: Atoms, before: str, step: str, alat: float) -> Atoms:
    """The atoms of a card ATOMIC_POSITIONS, in the cell that was printed last."""
    cell = last.cell.array
    for card in split_at("^CELL_PARAMETERS", before)[1:][-1:]:
        cell = numbers(table(_VECTOR, card, 2), (3, 3), "the cell") * _unit(card, alat)
    rows = table(rf"\S+ {_VECTOR}((?: +[01]){{3}})?", step, 2)
    values = numbers([row[:3] for row in rows], (len(last), 3), "the positions")
    positions = values @ cell if "crystal" in step.partition("\n")[0] else values * _unit(step, alat)
    held = [FixCartesian(k, [flag == "0" for flag in row[3].split()]) for k, row in enumerate(rows) if row[3]]
    return Atoms(last.numbers, positions, cell=cell, pbc=True, constraint=held)


def _labelled(source: Source, atoms: Atoms, step: str, threshold: float) -> Atoms | None:
    """A hybrid functional gives a line with ! for each round of exact exchange, and then the energy, with !!."""
    before = split_at("Forces acting on atoms", step)[0]
    head, *energies = split_at(_ENERGY, before)
    if not energies:
        if "convergence NOT achieved" in head:
            source.warn("an SCF did not converge, so that step is left out")
        return None
    accuracy = re.match(r".*\n(?:.*\n){0,2}? +estimated scf accuracy +< +(\S+)", last := energies[-1])
    if (accuracy and float(accuracy[1]) > max(10 * threshold, _LOOSEST)) or "convergence NOT achieved" in before:
        return without_labels(source, atoms)
    if "EXX: now go back" in last:
        return without_labels(source, atoms, "it stops before its exact exchange has converged")
    atoms.info["energy"] = float(numbers(last.partition("=")[2].split()[0], (), "the energy")) * _RY
    force = rf"atom +\d+ +type +\d+ +force = {_VECTOR}"
    if (forces := _vectors(force, "Forces acting on atoms", step, 12, len(atoms), "the forces")) is not None:
        atoms.arrays["forces"] = forces * (_RY / _BOHR)
    if (stress := _vectors(f"{_VECTOR}.*", "total +stress", step, 2, 3, "the stress")) is not None:
        atoms.info["stress"] = stress * (-_RY / _BOHR**3)
    return atoms


def _steps(source: Source, job: str) -> Iterator[Atoms]:
    parts = split_at("^ATOMIC_POSITIONS", job)
    if not re.search(f"{_ENERGY}|convergence NOT achieved", job, re.MULTILINE):
        return
    atoms, alat = _initial(parts[0])
    threshold = re.search(r"convergence threshold += +(\S+)", job)
    for k, part in enumerate(parts):
        atoms = _moved(atoms, parts[k - 1], part, alat) if k else atoms
        if (frame := _labelled(source, atoms.copy(), part, float(threshold[1]) if threshold else np.inf)) is not None:
            yield frame


def read_input(source: Source) -> Iterator[Atoms]:
    """ASE parses it, and stops after `nat` atoms without a word."""
    source.own_units, text = True, source.text()
    (atoms,) = ase.io.iread(as_stream(text), ":", "espresso-in")
    for card in split_at("(?i)^ *ATOMIC_POSITIONS", text)[1:2]:
        rows = table(r"[A-Za-z]\S*(?:\s+[-+.(\d]\S*){3}.*", re.sub(r"(?m)^\s*(?:[#!].*)?\n", "", card), 2)
        if len(rows) > len(atoms):
            raise InputError(f"it has {len(rows)} rows of positions, but nat is {len(atoms)}")
    yield atoms


LOG = Log("Program PWSCF", "JOB DONE", "ATOMIC_POSITIONS", 0, _steps)
