"""Which frames an epoch trains on, and in which steps."""

import math

import numpy as np
from scipy import ndimage

from atomnn.options import Options
from atomnn.training.dataset import Dataset
from atomnn.training.loss import RunningErrors

FEWEST_OF_A_KIND = 10
_MOST_ALLOWANCE = 10.0  # A kind whose loss is higher still is more likely spoilt than hard.


class Sampler:
    """An epoch's frames depend only on the seed, the epoch and the running errors, so a resumed run draws the same.

    With `keep`, frames are ranked by their latest loss relative to `baseline`, the size of their own labels. A hot
    frame has large errors but large forces too, so it ranks no worse than a cold one. A kind of frame that is
    hard to learn gets an allowance, or it would be dropped whole and so stay unlearnt.

    kinds: [frames] equal for frames with the same config_type and composition
    """

    def __init__(self, dataset: Dataset, options: Options, scale: float) -> None:
        assert options.batch_size and options.epochs is not None
        self._options, self._step_size = options, options.batch_size * options.accumulate
        # Until the model has learnt something, a high loss says nothing about a label, so every frame trains.
        self._warm_up = options.epochs // 10
        n_frames = len(dataset.training)
        all_steps, kept_steps = (math.ceil(n / self._step_size) for n in (n_frames, self._n_kept(n_frames)))
        self.n_steps = self._warm_up * all_steps + (options.epochs - self._warm_up) * kept_steps
        forces = np.array([frame.mean_square_force for frame in dataset.frames])
        self._baseline = forces + scale**2
        self._groups = np.unique([frame.group for frame in dataset.frames], return_inverse=True)[1]
        self.kinds = np.unique(np.column_stack([self._groups, dataset.compositions]), axis=0, return_inverse=True)[1]

    def _n_kept(self, n_frames: int) -> int:
        return max(1, round(self._options.keep * n_frames))

    def partition(
        self, frames: np.ndarray, metrics: RunningErrors, epoch: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The frames that are kept and those that are dropped: in a given epoch, or else once the warm-up is over."""
        n_kept = self._n_kept(len(frames))
        if n_kept >= len(frames) or (epoch is not None and epoch <= self._warm_up):
            return frames, frames[:0]
        losses = self.relative_losses(frames, metrics)
        _, kinds, counts = np.unique(self.kinds[frames], return_inverse=True, return_counts=True)
        hardness = ndimage.median(losses, kinds, np.arange(len(counts))) / (np.median(losses) or 1.0)
        allowances = np.where(counts >= FEWEST_OF_A_KIND, np.clip(hardness, 1, _MOST_ALLOWANCE), 1)
        ranked = frames[np.argsort(losses / allowances[kinds], kind="stable")]
        return np.sort(ranked[:n_kept]), np.sort(ranked[n_kept:])

    def relative_losses(self, frames: np.ndarray, metrics: RunningErrors) -> np.ndarray:
        """[frames] what `partition` ranks by, before any allowance."""
        return metrics.frame_losses(frames) / self._baseline[frames]

    def steps(self, frames: np.ndarray, epoch: int) -> list[np.ndarray]:
        """Shuffle frames into optimiser steps. The last may be short."""
        random = np.random.default_rng([self._options.seed, epoch])
        order = random.permutation(frames)
        if self._options.balance:
            # Evenly spaced draws along the groups laid end to end, so that each group gets its share to within one.
            order = order[np.argsort(self._groups[order], kind="stable")]
            ends = np.cumsum(1 / np.bincount(self._groups[order])[self._groups[order]])
            draws = (np.arange(len(order)) + random.random()) * ends[-1] / len(order)
            order = random.permutation(order[np.searchsorted(ends, draws).clip(max=len(order) - 1)])
        return cut(order, self._step_size)


def cut(frames: np.ndarray, size: int) -> list[np.ndarray]:
    """Runs of `size` frames, and the rest."""
    return [frames[start : start + size] for start in range(0, len(frames), size)]
