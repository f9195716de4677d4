"""Errors of a potential against labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from atomnn.base.files import PathLike
from atomnn.engine.prediction import Prediction
from atomnn.errors import counted
from atomnn.geometry.frames import TERMS, Frame, label_counts
from atomnn.options import Reading
from atomnn.potential import Potential, load
from atomnn.reading import Data, Energies, Reader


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


@dataclass(frozen=True)
class Comparison:
    """Labelled frames beside a model's predictions. `squares` and `absolutes` are [frames, 3] sums of errors."""

    frames: Sequence[Frame]
    predicted: Prediction
    squares: np.ndarray
    absolutes: np.ndarray

    @classmethod
    def of(cls, frames: Sequence[Frame], predicted: Prediction) -> Self:
        comparison = cls(frames, predicted, *np.zeros((2, len(frames), 3)))
        for term in range(len(TERMS)):
            for k, label, value in comparison.values(term):
                error = np.abs(value - label)
                comparison.squares[k, term], comparison.absolutes[k, term] = (error**2).sum(), error.sum()
        return comparison

    def values(self, term: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each frame that has a kind of label, by its place in `TERMS`, with the label and the prediction."""
        predicted = self.predicted
        for k, frame in enumerate(self.frames):
            label = (frame.energy, frame.forces, frame.stress)[term]
            if label is not None:
                value = (predicted.energies[k], predicted.forces[k], predicted.stresses[k])[term]
                size = 1 if term else len(frame)
                yield k, np.atleast_1d(label) / size, np.atleast_1d(np.asarray(value)) / size

    def errors(self, chosen: Sequence[int] | None = None) -> Errors:
        """Of all the frames, or of some."""
        rows = list(range(len(self.frames)) if chosen is None else chosen)
        frames = [self.frames[k] for k in rows]
        sizes = np.array([len(frame) for frame in frames])
        return Errors.from_sums(sizes, label_counts(frames), self.squares[rows], self.absolutes[rows])


def evaluate(
    potential: Potential | PathLike,
    images: Data,
    energies: Energies | None = None,
    *,
    max_atoms: int | None = None,
    **options: Any,
) -> Errors:
    """Compare predictions with the labels of Atoms or files, or with the `energies` of precomputed features.

    `options` are those of `atomnn.read`.
    """
    if not isinstance(potential, Potential):
        potential = load(potential)
    frames = Reader(Reading.checked(options)).labelled_frames(images, energies)
    return Comparison.of(frames, potential.predict_frames(frames, max_atoms)).errors()
