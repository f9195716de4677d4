"""Quantum ESPRESSO's pw.x. ASE parses it, once all but each step's geometry and labels is taken out."""

import re
from collections.abc import Iterator

import ase.io
from ase import Atoms

from atomnn.reading.programs.jobs import Log, split_at, without_labels
from atomnn.reading.source import Source, as_stream

# ASE would go on to read bands, dipoles and moments, whose layout changes from version to version.
_OF_NO_USE = re.compile(
    "End of (self-consistent|band structure) calculation|number of k points|Debye|Computed dipole|"
    "Magnetic moment per site|the Fermi energy is|highest occupied"
)
_ENERGY = re.compile(r"^!+ +total energy", re.MULTILINE)
_LOOSEST = 1e-4  # Ry. A threshold is tightened along a relaxation, so an SCF has failed only far beyond the first.


def _steps(source: Source, job: str) -> Iterator[Atoms]:
    """A hybrid functional gives a line with ! for each round of exact exchange, and then the energy, with !!."""
    parts, failed = split_at("ATOMIC_POSITIONS", _OF_NO_USE.sub("", job)), []
    threshold = re.search(r"convergence threshold += +(\S+)", job)
    for k, part in enumerate(parts):
        before, mark, after = part.partition("Forces acting on atoms")
        *earlier, last = _ENERGY.split(before)
        if earlier:
            parts[k] = f"{''.join(earlier)}!    total energy{last}{mark}{_ENERGY.sub('', after)}"
        if earlier or mark or "total   stress" in part:
            accuracy = re.search(r"\A.*\n(?:.*\n){0,2}? +estimated scf accuracy +< +(\S+)", last) if earlier else None
            is_loose = accuracy and threshold and float(accuracy[1]) > max(10 * float(threshold[1]), _LOOSEST)
            failed.append(bool(is_loose) or "convergence NOT achieved" in before)
        elif "convergence NOT achieved" in part:
            source.doubt("an SCF did not converge, so that step is left out")
    images = ase.io.iread(as_stream("".join(parts)), ":", "espresso-out") if failed else ()
    for atoms, has_failed in zip(images, failed, strict=True):
        yield without_labels(source, atoms) if has_failed else atoms


LOG = Log("Program PWSCF", "JOB DONE", "ATOMIC_POSITIONS", 0, _steps)
