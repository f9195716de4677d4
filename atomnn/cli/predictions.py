"""The frames that `predict` writes. Only one batch of them is in memory at a time."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ase import Atoms

from atomnn.geometry.frames import Frame
from atomnn.potential import Potential
from atomnn.reading import Reader, keys
from atomnn.reading.values import Results


def with_predictions(potential: Potential, reader: Reader, files: list[Path], is_trajectory: bool) -> Iterator[Atoms]:
    """Each frame of the files, with the model's results in place of its labels."""
    waiting: deque[tuple[Frame, Atoms]] = deque()

    def frames() -> Iterator[Frame]:
        for frame, atoms in reader.structures(files):
            waiting.append((frame, atoms))
            yield frame

    for result in potential.stream(frames()):
        for k, energy in enumerate(result.energies.tolist()):
            image = reader.strip(*waiting.popleft())
            labels = {"energy": energy, "forces": result.forces[k], "stress": result.stresses[k]}
            image.arrays.pop("energies", None)
            image.info[keys.PREDICTED] = energy
            image.info.pop("force_uncertainty", None)
            # A .traj file keeps no arrays but ASE's own.
            table = image.info if is_trajectory else image.arrays
            table["force_uncertainty"] = np.asarray(result.force_uncertainties[k])
            image.calc = Results({name: own for name, own in labels.items() if own is not None})
            image.calc.results["energies"] = result.atom_energies[k]
            yield image
