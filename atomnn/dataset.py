"""Labelled frames, featurised once and served in batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from atomnn.coverage import Coverage, Extremes, meetings, unfixed_compositions
from atomnn.derivatives import Response
from atomnn.environments import Environments, FrameArrays
from atomnn.frames import Frame, label_counts
from atomnn.model import Model
from atomnn.stores import Ranges, store


@dataclass(frozen=True)
class Batch:
    """Some frames of a dataset, on its device.

    frames:  [images] their indices in the dataset
    labels:  zero where a frame has none
    present: [images, 3] 1 where it has an energy, forces, a stress
    sizes:   [images] atoms
    weights: [images] in the loss
    """

    frames: Tensor
    atoms: Environments
    labels: Response
    present: Tensor
    sizes: Tensor
    weights: Tensor


class Dataset:
    """Besides batches, it gives these arrays on the host.

    sizes, volumes, weights: [frames]
    counts:       [frames, 3] numbers in its energy, forces and stress
    compositions: [frames, elements]
    with_energy:  the training frames that have an energy and a weight
    met:          as in `Coverage`, over the first `n_training` frames
    """

    def __init__(
        self, frames: Sequence[Frame], n_training: int, model: Model, budget: float, folder: Path | None = None
    ) -> None:
        n_elements = len(model.network.elements)
        self.frames, self.device = frames, model.device
        self.training, self.validation = np.split(np.arange(len(frames)), [n_training])
        self.sizes = np.array([len(frame) for frame in frames])
        self.volumes = np.array([frame.volume for frame in frames])
        self.weights = np.array([frame.weight for frame in frames])
        self.counts = label_counts(frames)
        self.with_energy = self.training[(self.weights * self.counts[:, 0])[self.training] > 0]
        self.compositions = np.array([np.bincount(model.species([frame]), minlength=n_elements) for frame in frames])
        self.met, self._alone = np.zeros((n_elements, n_elements), bool), np.zeros(n_elements, bool)
        self._extremes: list[Extremes] = []
        self.store = store(self._prepared(model), model, budget, folder)

        def on_device(values: object) -> Tensor:
            return torch.from_numpy(np.asarray(values, np.float64)).to(self.device)

        forces = [np.zeros((len(f), 3)) if f.forces is None else f.forces for f in frames]
        self._stresses = np.array([np.zeros(6) if f.stress is None else f.stress for f in frames])
        virials = self._stresses * self.volumes[:, None]
        self._forces = on_device(np.concatenate(forces))
        self._atom_ranges = Ranges(self.sizes, self.device)
        energies = [frame.energy or 0.0 for frame in frames]
        self._table = on_device(np.column_stack([energies, self.sizes, self.weights, self.counts > 0, virials]))

    def _prepared(self, model: Model) -> Iterator[FrameArrays]:
        for index, frame in enumerate(self.frames):
            arrays = model.prepare(frame)
            if index < len(self.training) and frame.weight:
                self.met |= meetings(arrays, len(self.met))
                self._alone[arrays.species[arrays.shell_counts == 0]] = True
            self._extremes.append(Extremes.of(arrays, model.descriptor.cutoff or 0))
            yield arrays

    def coverage(self, fitted: np.ndarray) -> Coverage:
        """What the data holds. Only these frames, of either set, count for how close atoms come."""
        shortest, fewest, crowding = np.full(self.met.shape, np.inf), np.full(len(self.met), np.inf), 0.0
        for frame in (self._extremes[k] for k in fitted):
            np.minimum.at(shortest, tuple(frame.pairs), frame.shortest)
            np.minimum.at(fewest, frame.elements, frame.fewest)
            crowding = max(crowding, frame.crowding)
        unfixed = unfixed_compositions(self.compositions[self.with_energy])
        return Coverage(unfixed, self.met, self._alone, np.minimum(shortest, shortest.T), np.array(crowding), fewest)

    def batch(self, frames: np.ndarray) -> Batch:
        """These frames, in this order."""
        on_device = torch.from_numpy(frames).to(self.device, non_blocking=True)
        table = self._table[on_device]
        forces = self._forces.index_select(0, self._atom_ranges.rows(frames, on_device)[0])
        return Batch(
            frames=on_device,
            atoms=self.store.select(frames, on_device),
            labels=Response(table[:, 0], forces, table[:, 6:]),
            present=table[:, 3:6],
            sizes=table[:, 1],
            weights=table[:, 2],
        )

    def offset_stress(self, offset: float) -> None:
        """From now on, serve the stress labels less this hydrostatic stress."""
        self._table[:, 6:9] = torch.from_numpy((self._stresses[:, :3] - offset) * self.volumes[:, None])

    def has_gradients(self, frames: np.ndarray) -> bool:
        """Whether any of these frames has forces or a stress."""
        return bool(self.counts[frames, 1:].any())

    def pack(self, frames: np.ndarray, max_atoms: int) -> Iterator[np.ndarray]:
        """Split frames, in order, into groups of at most `max_atoms` atoms. A larger frame stands alone."""
        ends = np.cumsum(self.sizes[frames])
        start = 0
        while start < len(frames):
            limit = ends[start] - self.sizes[frames[start]] + max_atoms
            stop = max(start + 1, int(np.searchsorted(ends, limit, side="right")))
            yield frames[start:stop]
            start = stop

    def chunks(self, frames: np.ndarray, max_atoms: int) -> Iterator[Environments]:
        """The atoms of these frames, at most `max_atoms` at a time."""
        for group in self.pack(frames, max_atoms):
            yield from self.batch(group).atoms.chunks(max_atoms)
