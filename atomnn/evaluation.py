"""Errors of a potential against labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from atomnn.errors import counted
from atomnn.files import PathLike
from atomnn.frames import TERMS, label_counts
from atomnn.potential import Potential, load
from atomnn.reading import Data, Energies, labelled_frames


@dataclass(frozen=True)
class Errors:
    """Energies in eV/atom over frames; forces in eV/Å and stresses in eV/Å³ over components. None if unlabelled."""

    frames: int
    atoms: int
    energy_rmse: float | None
    energy_mae: float | None
    force_rmse: float | None
    force_mae: float | None
    stress_rmse: float | None
    stress_mae: float | None

    @classmethod
    def from_sums(cls, sizes: np.ndarray, counts: np.ndarray, squares: np.ndarray, absolutes: np.ndarray) -> Self:
        """From each frame's atoms [frames], and its labels' count and summed errors [frames, 3]."""
        values: list[float | None] = []
        for count, square, absolute in zip(counts.sum(0), squares.sum(0), absolutes.sum(0), strict=True):
            values += [float(np.sqrt(square / count)), float(absolute / count)] if count else [None, None]
        return cls(len(sizes), int(sizes.sum()), *values)

    def __str__(self) -> str:
        lines = [f"{counted(self.frames, 'frame')}, {counted(self.atoms, 'atom')}", f"{'RMSE':>17}{'MAE':>11}"]
        for term, unit in TERMS.items():
            rmse, mae = getattr(self, f"{term}_rmse"), getattr(self, f"{term}_mae")
            lines.append(
                f"{term:6}" + (f"{1e3 * rmse:11.2f}{1e3 * mae:11.2f}  {unit}" if rmse is not None else "  no labels")
            )
        return "\n".join(lines)


def evaluate(
    potential: Potential | PathLike, images: Data, energies: Energies | None = None, *, max_atoms: int | None = None
) -> Errors:
    """Compare predictions with the labels of Atoms or files, or with the `energies` of precomputed features."""
    if not isinstance(potential, Potential):
        potential = load(potential)
    frames = labelled_frames(images, energies)
    predicted = potential._predict(frames, max_atoms)
    squares, absolutes = np.zeros((2, len(frames), 3))
    for k, frame in enumerate(frames):
        energy = None if frame.energy is None else frame.energy / len(frame)
        values = predicted.energies[k] / len(frame), predicted.forces[k], predicted.stresses[k]
        for term, (value, label) in enumerate(zip(values, (energy, frame.forces, frame.stress), strict=True)):
            if label is not None:
                error = np.abs(np.asarray(value) - label)
                squares[k, term], absolutes[k, term] = (error**2).sum(), error.sum()
    return Errors.from_sums(np.array([len(frame) for frame in frames]), label_counts(frames), squares, absolutes)
