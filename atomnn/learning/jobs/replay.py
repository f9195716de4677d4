"""What a job returns when it reads the teacher's energies in place of the student's, whatever it does with them."""

from collections.abc import Callable, Sequence

import numpy as np
from ase import Atoms

from atomnn.learning.jobs import estimates, picking
from atomnn.potential import Potential


def corrections(student: Potential, labelled: Sequence[Atoms]) -> Callable[[Atoms], float]:
    """For any structure, the teacher's energy less the student's on the nearest of the job's labelled frames."""
    frames = [own for own in labelled if own.info["config_type"] == picking.USED]
    frames = [own for own in frames if set(own.symbols) <= set(student.elements)]
    energies = estimates.predictions(student, frames)[0] if frames else ()
    misses = [own.get_potential_energy() - energy for own, energy in zip(frames, energies, strict=True)]

    def correction(atoms: Atoms) -> float:
        alike = [k for k, own in enumerate(frames) if np.array_equal(own.numbers, atoms.numbers)]
        return float(misses[min(alike, key=lambda k: picking.separation(frames[k], atoms))]) if alike else 0.0

    return correction
