"""Gaussian's log. ASE parses each step, once it has only the geometry and the energy that belong to its forces."""

import re
from collections.abc import Iterator

import ase.io
import numpy as np
from ase import Atoms

from atomnn.errors import InputError
from atomnn.reading.programs.jobs import NUMBER, Log, read_log, split_at, state, without_labels
from atomnn.reading.source import Source, as_stream

_ORIENTATION = r"(?:Input|Z-Matrix|Standard) orientation:"
_FORCES = r"Center +Atomic +Forces"
_RESTORED = "Axes restored to original set"
_EXCITED = rf"Total Energy, E\((?:TD-|CIS|EOM|RPA|TDA)[^)]*\) *= *({NUMBER})"
# These come after the SCFs of their parts, and the forces are theirs.
_COMPOSED = rf"(?:ONIOM: extrapolated|Counterpoise[: ]+corrected) energy *= *({NUMBER})"


def _split(job: str) -> Iterator[list[str]]:
    """Each step, as parts that start with a table of its atoms. One step may have them in several axes."""
    step: list[str] = []
    # A summary that starts with 1\1\ ends each job, and would end ASE's reading.
    for part in split_at(_ORIENTATION, re.sub(r"(?s)\n 1[\\|]1[\\|].*?(?:\n *\n|\Z)", "\n", job) + "\n")[1:]:
        if step and re.search(r"SCF Done:|\n Energy=|Recovered energy=|" + _FORCES, step[-1]):
            yield step
            step = []
        step.append(part)
    if step:
        yield step


def _frame(source: Source, step: list[str]) -> Atoms:
    """Gaussian works in the standard orientation, and turns its forces back to the input's."""
    given = [part for part in step if "Standard" not in part.partition("\n")[0]]
    text = "".join(step)
    if not given and _RESTORED in text:
        text = text.partition(_RESTORED)[0]
        if not re.search(_FORCES, text):
            cause = "its forces are left out: they are in the input's axes, and it has only the standard orientation"
            source.doubt(f"{cause}; run Gaussian with NoSymm or Geom=PrintInputOrient", source.index)
    elif given and _RESTORED in text:
        early, _, late = text.rpartition(_RESTORED)
        text = re.sub(_FORCES, "", early) + late
    # Whatever follows the forces belongs to another calculation.
    if forces := re.search(rf"{_FORCES}.*\n.*\n.*\n(?: +\d+ +-?\d+ .*\n)*", text):
        text = text[: forces.end()]
    geometry = re.match(r"(?:.*\n){5}(?: +\d+ +-?\d+ .*\n)*", (given or step)[-1])
    energies = re.findall(_COMPOSED, text) or re.findall(_EXCITED, text)
    if re.search(_EXCITED, text):
        source.doubt("its labels are those of an excited state", source.index)
    results = re.sub(_ORIENTATION, "", text) + "".join(f"\n Energy= {energy}" for energy in energies[-1:])
    results = re.sub(r"(?<=\.\d{9})-(?=\d)", " -", results)  # Large forces fill their columns.
    (atoms,) = ase.io.iread(as_stream(f"{geometry[0] if geometry else ''}\n{results}\n"), ":", "gaussian-out")
    if len(_results(atoms).get("forces", atoms)) != len(atoms):
        raise InputError("its table of forces lacks some atoms")
    scfs = re.findall(r"(Convergence criterion not met\S*\s+)?SCF Done:", text)
    return without_labels(source, atoms) if (scfs and scfs[-1]) or "Convergence failure" in text else atoms


def _results(atoms: Atoms) -> dict[str, np.ndarray]:
    found = getattr(atoms.calc, "results", {})
    return {name: found[name] for name in ("energy", "forces") if name in found}


def _steps(source: Source, job: str) -> Iterator[Atoms]:
    """An optimisation prints its last geometry once more, with no results."""
    for k, step in enumerate(_split(job)):
        atoms = _frame(source, step)
        if not (k and atoms.calc is not None and not _results(atoms)):
            atoms.info |= state(r"Charge = *(-?\d+) Multiplicity = *(\d+)", job)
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
