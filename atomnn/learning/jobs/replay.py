"""What a job returns when it reads the teacher's energies and dipoles in place of the student's."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from ase import Atoms

from atomnn.calculator import Calculator
from atomnn.learning.jobs import picking
from atomnn.learning.jobs.recording import Correction
from atomnn.potential import Potential


def corrections(student: Potential, labelled: Sequence[Atoms]) -> Correction:
    """For any structure, the teacher's value less the student's on the nearest of the job's labelled frames."""
    frames = [own for own in labelled if own.info["config_type"] == picking.USED]
    calculator = Calculator(student, on_extrapolation="ignore")

    @cache
    def miss(k: int, name: str) -> Any:
        return frames[k].calc.results[name] - calculator.get_property(name, frames[k])

    def correction(atoms: Atoms, name: str) -> Any:
        alike = [k for k, own in enumerate(frames) if name in own.calc.results and picking.is_alike(own, atoms)]
        return miss(min(alike, key=lambda k: picking.separation(frames[k], atoms)), name) if alike else 0.0

    return correction
