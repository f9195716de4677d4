"""Where a dataset's neighbour lists live: on the device, or in a temporary file if they are too large for that."""

import itertools
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from atomnn.base.files import naming
from atomnn.base.runtime import default_max_atoms
from atomnn.geometry.environments import Environments, FrameArrays
from atomnn.jit.arrays import copy_rows
from atomnn.jit.launch import kernel
from atomnn.model.energy import Model

_LEVELS = 0, 0, 1, 1, 2, 2, 0, 0  # Whether each of `FrameArrays` has a row for an atom, a sublist or a pair


@kernel
def _take(source: FrameArrays, starts: np.ndarray, sizes: np.ndarray, frames: np.ndarray, out: FrameArrays) -> None:
    """`starts` and `sizes` are [frames, 3] atoms, sublists and pairs."""
    atoms = sublists = pairs = 0
    for frame in frames:
        start, size = starts[frame], sizes[frame]
        copy_rows(source.species, start[0], out.species, atoms, size[0])
        copy_rows(source.sublist_counts, start[0], out.sublist_counts, atoms, size[0])
        copy_rows(source.inputs, start[0], out.inputs, atoms, size[0])
        copy_rows(source.sublist_species, start[1], out.sublist_species, sublists, size[1])
        copy_rows(source.pair_counts, start[1], out.pair_counts, sublists, size[1])
        copy_rows(source.vectors, start[2], out.vectors, pairs, size[2])
        copy_rows(source.steps, start[2], out.steps, pairs, size[2])
        atoms, sublists, pairs = atoms + size[0], sublists + size[1], pairs + size[2]


class Ranges:
    """Consecutive runs of rows, one for each frame, and the rows of any choice of frames."""

    def __init__(self, lengths: np.ndarray, device: torch.device) -> None:
        self.lengths, self.starts = lengths, np.cumsum(lengths) - lengths
        self._lengths = torch.from_numpy(lengths).to(device)
        self._ends = self._lengths.cumsum(0)

    def run(self, frame: int) -> slice:
        """The rows of one frame."""
        return slice(self.starts[frame], self.starts[frame] + self.lengths[frame])

    def rows(self, frames: np.ndarray, on_device: Tensor) -> tuple[Tensor, Tensor]:
        """The rows of these frames in order, and which of the frames each row is from."""
        # The size comes from the host, so nothing waits for the device.
        size, lengths = int(self.lengths[frames].sum()), self._lengths.index_select(0, on_device)
        owner = torch.repeat_interleave(lengths, output_size=size)
        shifts = (self._ends.index_select(0, on_device) - lengths.cumsum(0)).index_select(0, owner)
        return torch.arange(size, device=owner.device) + shifts, owner


class ResidentStore:
    """Frames that may be expanded once, move to the device once, and are batched by indexing there."""

    def __init__(self, frames: list[FrameArrays], model: Model) -> None:
        """Empties `frames`, to free their memory before the expansion takes its own."""
        n_elements, descriptor = len(model.network.elements), model.descriptor
        self._ranges = [Ranges(np.array(n), model.device) for n in zip(*(f.sizes for f in frames), strict=True)]
        self._compositions = np.array([np.bincount(frame.species, minlength=n_elements) for frame in frames])
        atoms = Environments.join(frames, n_elements, model.device)
        frames.clear()
        triplets = atoms.image.new_zeros(atoms.n_images)
        if descriptor.reuses_expansion and atoms.atom_rows is None:
            n_rows = len(atoms.pair_counts) if descriptor.per_sublist else len(atoms)
            rows, filled = atoms.vectors.new_empty(n_rows, descriptor.row_width), 0
            for chunk in atoms.chunks(default_max_atoms(model.device)):
                part = descriptor.expand(chunk)
                rows[filled : filled + len(part)] = part
                filled += len(part)
                if descriptor.triplet_cutoff:
                    triplets.index_add_(0, chunk.image, chunk.triplet_counts(descriptor.triplet_cutoff))
            atoms = replace(atoms, sublist_rows=rows) if descriptor.per_sublist else replace(atoms, atom_rows=rows)
        self._atoms, self._triplets = atoms, triplets.cpu().numpy()

    def select(self, frames: np.ndarray, on_device: Tensor) -> Environments:
        """These frames, in this order."""
        if len(frames) == 1:  # A view, since one structure may be most of the dataset.
            atoms = self._atoms.take(*(ranges.run(frames[0]) for ranges in self._ranges))
            image = torch.zeros_like(atoms.image)
        else:
            (rows, image), (sublists, _), (pairs, _) = (ranges.rows(frames, on_device) for ranges in self._ranges)
            atoms = self._atoms.take(rows, sublists, pairs)
        counts, n_triplets = tuple(self._compositions[frames].sum(0).tolist()), int(self._triplets[frames].sum())
        return replace(atoms, image=image, element_counts=counts, n_images=len(frames), n_triplets=n_triplets)

    @cached_property
    def _host(self) -> tuple[FrameArrays, np.ndarray, np.ndarray]:
        sizes = np.column_stack([ranges.lengths for ranges in self._ranges])
        return self._atoms.on_host(), sizes.cumsum(0) - sizes, sizes

    def arrays(self, frames: np.ndarray) -> FrameArrays:
        """The neighbour lists of these frames, if the device is the host."""
        host, starts, sizes = self._host
        totals = sizes[frames].sum(0).tolist()
        out = [np.empty((totals[level], *own.shape[1:]), own.dtype) for own, level in zip(host, _LEVELS, strict=True)]
        _take(host, starts, sizes, frames, found := FrameArrays._make(out))
        return found

    def close(self) -> None:
        """There is nothing to release."""


class StreamedStore:
    """Neighbour lists in a file with no name, which goes when the process does. Batches are expanded as they come.

    The file is read and not mapped, so that it does not count as the process's memory.
    """

    def __init__(self, frames: Iterable[FrameArrays], model: Model, folder: Path | None) -> None:
        self._n_elements, self._device = len(model.network.elements), model.device
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._places: list[tuple[int, list[int]]] = []
        with naming(folder or Path(tempfile.gettempdir())):
            for frame in frames:
                self._layout = [(array.dtype, array.shape[1:]) for array in frame]
                self._places.append((self._file.tell(), [len(array) for array in frame]))
                for array in frame:
                    self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()

    def _read(self, frame: int) -> FrameArrays:
        start, lengths = self._places[frame]
        self._file.seek(start)
        arrays = [np.empty((n, *shape), dtype) for n, (dtype, shape) in zip(lengths, self._layout, strict=True)]
        for array in arrays:
            self._file.readinto(array.data)
        return FrameArrays(*arrays)

    def select(self, frames: Sequence[int] | np.ndarray, on_device: Tensor) -> Environments:
        """These frames, in this order."""
        return Environments.join([self._read(frame) for frame in frames], self._n_elements, self._device)

    def arrays(self, frames: np.ndarray) -> FrameArrays:
        """The neighbour lists of these frames."""
        return FrameArrays.join([self._read(frame) for frame in frames])

    def close(self) -> None:
        """Give the disk space back."""
        self._file.close()


def store(
    frames: Iterable[FrameArrays], model: Model, budget: float, folder: Path | None
) -> ResidentStore | StreamedStore:
    """A resident store if the frames fit in `budget` bytes, and a streamed one if not."""
    descriptor, remaining = model.descriptor, iter(frames)
    held: list[FrameArrays] = []
    lists, expansion, is_expanded = 0, 0, descriptor.reuses_expansion
    for frame in remaining:
        held.append(frame)
        lists += sum(array.nbytes for array in frame)
        n_rows = len(frame.sublist_species if descriptor.per_sublist else frame.species)
        expansion += n_rows * descriptor.row_width * frame.vectors.itemsize
        # The lists count twice: joining them makes a copy, and the allocator may keep the originals' pages.
        if 2 * lists + is_expanded * expansion > budget:
            return StreamedStore(itertools.chain(held, remaining), model, folder)
    return ResidentStore(held, model)
