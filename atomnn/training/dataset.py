"""Labelled frames, featurised once and served in batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from atomnn.base.process_group import SINGLE_PROCESS, ProcessGroup
from atomnn.geometry.compositions import unfixed_compositions
from atomnn.geometry.environments import Environments, FrameArrays
from atomnn.geometry.frames import LABELS, LOCAL_LABELS, Frame, Label, label_counts
from atomnn.model.energy import Model
from atomnn.safeguards.coverage import Coverage, Extremes
from atomnn.training.stores import Ranges, store

_ATOMS_AT_ONCE = 1024


class BatchIndices(NamedTuple):
    """The frames of a batch to come: their indices in the dataset, and on the device their places in `Dataset.own`."""

    frames: np.ndarray
    places: Tensor


class LabelRows(NamedTuple):
    """One kind of label of many frames. A row has the `values`, and then the `scales`, of `BatchLabels`."""

    table: Tensor
    ranges: Ranges


class BatchLabels(NamedTuple):
    """An error is (prediction − values) · scales.

    values: [rows, width], and zero where they are not known
    scales: [rows, 1] zero there too, and otherwise 1 for an atom's label, and 1/atoms for a frame's
    """

    values: Tensor
    scales: Tensor


@dataclass(frozen=True)
class Batch:
    """Some frames of a dataset, on its device.

    places:  [images] as in `BatchIndices`
    labels:  by the names of `LABELS`
    weights: [images, labels] in the loss
    with_forces: whether any has forces or a stress
    """

    places: Tensor
    atoms: Environments
    labels: dict[str, BatchLabels]
    weights: Tensor
    with_forces: bool


class Dataset:
    """Batches come from the frames that are this rank's `own`. The other arrays, on the host, are of all frames.

    sizes, volumes, weights: [frames]
    label_weights: [frames, labels] of each label, with the frame's own
    counts:       [frames, labels] numbers that it has of each
    compositions: [frames, elements]
    weighted:     the training frames that have a weight
    with_energy:  those of them that have an energy
    labels:       on the device, those of the frames of `own` by name, without the electric ones that none has, and
    own_weights:  their rows of `label_weights`
    """

    def __init__(
        self,
        frames: Sequence[Frame],
        n_training: int,
        model: Model,
        budget: float,
        folder: Path | None = None,
        world: ProcessGroup = SINGLE_PROCESS,
        fused: bool = False,
    ) -> None:
        """`fused` tells a trainer to use the generated kernels alone."""
        self.fused, self._budget, self._folder = fused, budget, folder
        self._others: list[Dataset] = []
        n_elements = len(model.network.elements)
        self.frames, self.device, self.world = frames, model.device, world
        self.training, self.validation = np.split(np.arange(len(frames)), [n_training])
        self.sizes = np.array([len(frame) for frame in frames])
        self.volumes = np.array([frame.volume for frame in frames])
        self.weights = np.array([frame.weight for frame in frames])
        self.label_weights = self.weights[:, None] * np.ones(len(LABELS))
        self.label_weights[:, : len(LOCAL_LABELS)] *= [frame.label_weights for frame in frames]
        self.counts = label_counts(frames)
        self.weighted = self.training[self.weights[self.training] > 0]
        self.with_energy = self.weighted[self.counts[self.weighted, 0] > 0]
        self.compositions = np.array([np.bincount(model.species([frame]), minlength=n_elements) for frame in frames])
        self.own = np.concatenate([part[world.deal(self.sizes[part])] for part in (self.training, self.validation)])
        self._places = np.full(len(frames), -1)
        self._places[self.own] = np.arange(len(self.own))

        extremes: list[Extremes] = []
        self.store = store(self._prepared(model, extremes), model, budget, folder)
        self._extremes = Extremes(*world.gather(*map(np.concatenate, zip(*extremes, strict=True))))

        present = zip(LABELS, self.counts.sum(0), strict=True)
        self.labels = {name: self._rows_of(LABELS[name]) for name, has in present if has or name in LOCAL_LABELS}
        self.own_weights = torch.from_numpy(self.label_weights[self.own].astype(np.float64)).to(self.device)
        self._virials = self.labels["stress"].table[:, :3].cpu().numpy().copy()

    def _rows_of(self, label: Label) -> LabelRows:
        sizes = self.sizes[self.own]
        ranges = Ranges(sizes if label.per_atom else np.ones_like(sizes), self.device)
        table = np.full((ranges.lengths.sum(), label.width + 1), np.nan)
        for k, start, length in zip(*(own.tolist() for own in (self.own, ranges.starts, ranges.lengths)), strict=True):
            if (value := label.value(self.frames[k])) is not None:
                table[start : start + length, :-1] = value
        table[:, -1] = ~np.isnan(table[:, 0]) / (1 if label.per_atom else sizes)
        return LabelRows(torch.from_numpy(np.nan_to_num(table, copy=False)).to(self.device), ranges)

    def of_others(self, frames: Sequence[Frame], n_training: int, model: Model) -> "Dataset":
        """Other frames, which are kept in the same way and closed with these."""
        self._others.append(Dataset(frames, n_training, model, self._budget, self._folder, self.world, self.fused))
        return self._others[-1]

    def close(self) -> None:
        """Give back any disk space."""
        for part in (self.store, *self._others):
            part.close()

    def _prepared(self, model: Model, extremes: list[Extremes]) -> Iterator[FrameArrays]:
        for indices in self.pack(self.own, _ATOMS_AT_ONCE):
            arrays = [model.prepare(self.frames[index]) for index in indices]
            extremes.append(Extremes.of(indices, arrays, model.descriptor.cutoff or 0))
            yield from arrays

    def parts(self) -> dict[str, np.ndarray]:
        """The sets that have frames, by the names that errors are recorded under."""
        return {name: part for name, part in (("train", self.training), ("validation", self.validation)) if len(part)}

    def coverage(self, fitted: np.ndarray) -> Coverage:
        """What the data holds. Only these frames, of either set, count for how close atoms come."""
        return self._extremes.coverage(unfixed_compositions(self.compositions[self.with_energy]), self.weighted, fitted)

    def share(self, frames: np.ndarray) -> np.ndarray:
        """Those of these frames that are this rank's, in their order."""
        return frames[self._places[frames] >= 0]

    def choose(self, groups: Sequence[np.ndarray]) -> list[BatchIndices]:
        """Send the device these groups of this rank's frames, all in one copy."""
        if not groups:
            return []
        places = torch.from_numpy(self._places[np.concatenate(groups)]).to(self.device)
        return list(map(BatchIndices, groups, places.split([len(group) for group in groups])))

    def batch(self, indices: BatchIndices) -> Batch:
        """Unless the dataset streams, this copies nothing to the device and does not wait for it."""
        places, labels = self._places[indices.frames], {}
        for name, (table, ranges) in self.labels.items():
            rows = ranges.rows(places, indices.places)[0] if LABELS[name].per_atom else indices.places
            labels[name] = BatchLabels(*table.index_select(0, rows).split([LABELS[name].width, 1], 1))
        return Batch(
            places=indices.places,
            atoms=self.store.select(places, indices.places),
            labels=labels,
            weights=self.own_weights.index_select(0, indices.places),
            with_forces=bool(self.counts[indices.frames, 1:].any()),
        )

    def packed(self, frames: np.ndarray, max_atoms: int) -> list[BatchIndices]:
        """This rank's share of these frames, as `pack` splits it."""
        return self.choose(list(self.pack(self.share(frames), max_atoms)))

    def batches(self, frames: np.ndarray, max_atoms: int) -> Iterator[Batch]:
        """Those of `packed`."""
        return map(self.batch, self.packed(frames, max_atoms))

    def chunks(self, frames: np.ndarray, max_atoms: int) -> Iterator[Environments]:
        """The atoms of this rank's share of these frames, at most `max_atoms` at a time."""
        for batch in self.batches(frames, max_atoms):
            yield from batch.atoms.chunks(max_atoms)

    def offset_stress(self, offset: float) -> None:
        """From now on, serve the stress labels less this hydrostatic stress."""
        self.labels["stress"].table[:, :3] = torch.from_numpy(self._virials - offset * self.volumes[self.own, None])

    def pack(self, frames: np.ndarray, max_atoms: int) -> Iterator[np.ndarray]:
        """Split frames, in order, into groups of at most `max_atoms` atoms. A larger frame stands alone."""
        ends = np.cumsum(self.sizes[frames])
        start = 0
        while start < len(frames):
            limit = ends[start] - self.sizes[frames[start]] + max_atoms
            stop = max(start + 1, int(np.searchsorted(ends, limit, side="right")))
            yield frames[start:stop]
            start = stop
