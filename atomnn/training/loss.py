"""The loss, its derivatives with respect to the predictions, and the errors of each frame."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from atomnn.base.scatter import scatter_sum
from atomnn.evaluation import Errors
from atomnn.geometry.frames import LABELS, frame_errors
from atomnn.model.derivatives import Totals
from atomnn.options import Options
from atomnn.training.dataset import Batch, Dataset


@dataclass(frozen=True)
class Loss:
    """L = Σ_terms weight_t · Σ_frames weight_ft · Σ penalty(error) / count_t.

    The terms are the `LABELS`: components of those of an atom, and of those of a frame per atom. The count is of all
    such labels in a step. The penalty is the square, and grows linearly once √weight_t · |error| is past `huber`.
    """

    weights: tuple[float, ...]
    huber: float | None

    @classmethod
    def of(cls, options: Options) -> Self:
        return cls(tuple(getattr(options, f"{name}_weight") for name in LABELS), options.huber)

    def factors(self, counts: np.ndarray) -> np.ndarray:
        """[..., labels] weight_t / count_t."""
        return self.weights / np.maximum(counts, 1)

    def limits(self) -> list[float]:
        """The error of each term from which its penalty grows linearly."""
        return [self.huber / weight**0.5 if self.huber is not None and weight else math.inf for weight in self.weights]

    def compare(self, predicted: Totals, batch: Batch, factors: np.ndarray, sums: Tensor) -> Totals:
        """The derivatives of Σ_t factors_t · Σ_frames weight_ft · Σ penalty. It also sets the `RunningErrors.sums`."""
        image, derivatives, own = batch.atoms.image, {}, sums.index_select(0, batch.places)
        for kind, ((name, label), limit) in enumerate(zip(LABELS.items(), self.limits(), strict=True)):
            if name not in predicted or name not in batch.labels:
                continue
            values, scales = batch.labels[name]
            error = clipped = (predicted[name] - values) * scales
            square = penalty = error * error
            if limit < math.inf:
                clipped = error.clamp(-limit, limit)
                penalty = clipped * (2 * error - clipped)
            rows, weights = torch.stack([penalty, square, error.abs()], 1).sum(2), batch.weights[:, kind, None]
            own[:, kind] = scatter_sum(rows, image, len(weights)) if label.per_atom else rows
            if label.n_signed:
                own[:, -1] = error[:, : label.n_signed]
            derivatives[name] = (
                2 * float(factors[kind]) * clipped * (weights[image] if label.per_atom else weights) * scales
            )
        sums.index_copy_(0, batch.places, own)
        return derivatives


class RunningErrors:
    """The latest errors of every frame, as [frames, labels + 1, 3].

    Each term has a row (Σ penalty, Σ error², Σ |error|), and the last row holds the errors of the virial's diagonal.
    `sums` is of this rank's frames. It stays on the device, and holds no graph. `collected` is of all frames, on the
    host, as of the last `collect`, and the other methods read it.
    """

    def __init__(self, dataset: Dataset, loss: Loss) -> None:
        self._dataset, self._loss = dataset, loss
        self.sums = torch.zeros(len(dataset.own), len(LABELS) + 1, 3, dtype=torch.float64, device=dataset.device)
        self.collected = np.zeros((len(dataset.frames), *self.sums.shape[1:]))

    def collect(self) -> None:
        """Wait for the device, and for the other ranks."""
        frames, sums = self._dataset.world.gather(self._dataset.own, self.sums.cpu().numpy())
        self.collected[frames] = sums

    def restore(self, collected: Tensor) -> None:
        """Go on from what an earlier run had collected, on any number of ranks."""
        self.collected[:] = collected.numpy()
        self.sums.copy_(collected[self._dataset.own])

    def _host(self, frames: np.ndarray) -> np.ndarray:
        return self.collected[frames, :-1]

    def loss(self, frames: np.ndarray) -> float:
        """The loss of these frames as one batch."""
        penalties = (self._dataset.label_weights[frames] * self._host(frames)[:, :, 0]).sum(0)
        return float(penalties @ self._loss.factors(self._dataset.counts[frames].sum(0)))

    def frame_losses(self, frames: np.ndarray) -> np.ndarray:
        """[frames] each one's loss by itself, without its weight."""
        return (self._host(frames)[:, :, 0] * self._loss.factors(self._dataset.counts[frames])).sum(1)

    def frame_errors(self, frames: np.ndarray) -> np.ndarray:
        """[frames, 2] each one's RMSE of energy per atom and of force."""
        return frame_errors(self._host(frames)[:, :2, 1], self._dataset.counts[frames, :2])

    def hydrostatic_errors(self, frames: np.ndarray) -> np.ndarray:
        """[frames] the mean error of the stress's diagonal, with its sign, in eV/Å³."""
        return self.collected[frames, -1].mean(1) * self._dataset.sizes[frames] / self._dataset.volumes[frames]

    def error_sums(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The squares and absolutes of `ErrorSums`."""
        dataset, sums = self._dataset, self._host(frames)
        units, volumes = np.ones(sums.shape[:2]), dataset.volumes[frames]
        np.divide(dataset.sizes[frames], volumes, out=units[:, list(LABELS).index("stress")], where=volumes > 0)
        units[:, list(LABELS).index("dipole")] = dataset.sizes[frames]
        return sums[:, :, 1] * units**2, sums[:, :, 2] * units

    def errors(self, frames: np.ndarray) -> Errors:
        """The errors of these frames, without any weights."""
        return Errors.from_sums(self._dataset.sizes[frames], self._dataset.counts[frames], *self.error_sums(frames))
