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
    """Each frame of the files, with the model's results in place of its labels.

    Charges and dipoles come only from a model that has learnt dipoles or Born charges, since only those fix their size.
    """
    knows_field = (potential.electrostatics or {}).get("knows_field")
    knows_born = any(errors.get("born_rmse") is not None for errors in potential.record["errors"].values())
    waiting: deque[tuple[Frame, Atoms]] = deque()

    def frames() -> Iterator[Frame]:
        for frame, atoms in reader.structures(files):
            waiting.append((frame, atoms))
            yield frame

    for result in potential.stream(frames(), knows_born):
        for k, energy in enumerate(result.energies.tolist()):
            image = reader.strip(*waiting.popleft())
            labels = {"energy": energy, "forces": result.forces[k], "stress": result.stresses[k]}
            if knows_field:
                labels |= {"charges": result.charges[k], "dipole": None if image.pbc.any() else result.dipoles[k]}
                labels["born_effective_charges"] = result.born_effective_charges[k]
            image.arrays.pop("energies", None)
            image.info[keys.PREDICTED] = energy
            image.info.pop("force_uncertainty", None)
            # A .traj file keeps no arrays but ASE's own.
            table = image.info if is_trajectory else image.arrays
            table["force_uncertainty"] = np.asarray(result.force_uncertainties[k])
            image.calc = Results({name: own for name, own in labels.items() if own is not None})
            image.calc.results["energies"] = result.atom_energies[k]
            yield image
