"""The atoms of several frames with their pair vectors, as flat tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from atomnn.base.scatter import scatter_sum


class FrameArrays(NamedTuple):
    """One frame's share of `Environments`, on the host. The last two have no columns where it has None."""

    species: np.ndarray
    sublist_counts: np.ndarray
    sublist_species: np.ndarray
    pair_counts: np.ndarray
    vectors: np.ndarray
    steps: np.ndarray
    inputs: np.ndarray
    atom_rows: np.ndarray

    @classmethod
    def of_features(cls, species: np.ndarray, features: np.ndarray) -> Self:
        """Atoms that have their features already, and so need no neighbours."""
        none, vectors = np.empty(0, np.int64), np.empty((0, 3), features.dtype)
        return cls(
            species, np.zeros_like(species), none, none, vectors, none.astype(np.int32), features[:, :0], features
        )

    @classmethod
    def of_sublists(
        cls, species: np.ndarray, kinds: np.ndarray, counts: np.ndarray, vectors: np.ndarray, steps: np.ndarray
    ) -> Self:
        """From sorted pairs, and their [atoms, kinds] counts. `kinds` has the species of each column."""
        atoms, sublists = np.nonzero(counts)
        sublist_counts, no_rows = np.bincount(atoms, minlength=len(species)), np.empty((len(species), 0), vectors.dtype)
        return cls(species, sublist_counts, kinds[sublists], counts[atoms, sublists], vectors, steps, no_rows, no_rows)

    @classmethod
    def join(cls, frames: Sequence[Self]) -> Self:
        """One frame after another."""
        return frames[0] if len(frames) == 1 else cls(*map(np.concatenate, zip(*frames, strict=True)))

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The numbers of atoms, sublists and pairs."""
        return len(self.species), len(self.sublist_species), len(self.steps)


@dataclass(frozen=True)
class Environments:
    """Pairs are sorted by their central atom, then by the neighbour's element.

    A sublist is one such run: the neighbours of one element around one atom. Only sublists with a neighbour exist, so
    the size follows the elements around an atom and not those in the model.

    species:         [atoms] index into the model's elements
    image:           [atoms] the frame of each atom
    sublist_counts:  [atoms] sublists of each atom
    sublist_species: [sublists] the element of the neighbours
    pair_counts:     [sublists] pairs in each sublist
    vectors:         [pairs, 3] x_j − x_i
    steps:           [pairs] j − i, which stays valid when frames are regrouped
    inputs:          [atoms, inputs] what the networks take from each atom's frame, if anything
    atom_rows:       [atoms, ...] and
    sublist_rows:    [sublists, ...] a descriptor's expansion, where it is stored
    element_counts:  atoms of each element, on the host
    n_images:        the number of frames
    first:           where these atoms start, if they are a chunk of more
    n_triplets:      on the host, the sum of `triplet_counts` for the descriptor's angles, where it is stored
    """

    species: Tensor
    image: Tensor
    sublist_counts: Tensor
    sublist_species: Tensor
    pair_counts: Tensor
    vectors: Tensor
    steps: Tensor
    inputs: Tensor | None
    atom_rows: Tensor | None
    sublist_rows: Tensor | None
    element_counts: tuple[int, ...]
    n_images: int
    first: int = 0
    n_triplets: int | None = None

    @classmethod
    def join(cls, frames: Sequence[FrameArrays], n_elements: int, device: torch.device) -> Self:
        """Concatenate frames and move them to a device."""
        host = FrameArrays.join(frames)
        tensors: dict[str, Any] = {
            name: torch.from_numpy(array).to(device) if array.shape[1:] != (0,) else None
            for name, array in host._asdict().items()
        }
        image = np.repeat(np.arange(len(frames)), [len(frame.species) for frame in frames])
        return cls(
            **tensors,
            image=torch.from_numpy(image).to(device),
            sublist_rows=None,
            element_counts=tuple(np.bincount(host.species, minlength=n_elements).tolist()),
            n_images=len(frames),
        )

    def on_host(self) -> FrameArrays:
        """The neighbour lists and the inputs which are in the same memory if the device is the host."""
        arrays = [getattr(self, name).detach().cpu().contiguous().numpy() for name in FrameArrays._fields[:-2]]
        no_rows = np.empty((len(self), 0), arrays[-2].dtype)
        return FrameArrays._make([*arrays, no_rows if self.inputs is None else self.inputs.cpu().numpy(), no_rows])

    def __len__(self) -> int:
        return len(self.species)

    def take(self, atoms: Tensor | slice, sublists: Tensor | slice, pairs: Tensor | slice) -> Self:
        """Index every tensor. The caller sets the fields that describe the whole."""

        def pick(tensor: Tensor, index: Tensor | slice) -> Tensor:
            return tensor[index] if isinstance(index, slice) else tensor.index_select(0, index)

        return replace(
            self,
            species=pick(self.species, atoms),
            image=pick(self.image, atoms),
            sublist_counts=pick(self.sublist_counts, atoms),
            sublist_species=pick(self.sublist_species, sublists),
            pair_counts=pick(self.pair_counts, sublists),
            vectors=pick(self.vectors, pairs),
            steps=pick(self.steps, pairs),
            inputs=None if self.inputs is None else pick(self.inputs, atoms),
            atom_rows=None if self.atom_rows is None else pick(self.atom_rows, atoms),
            sublist_rows=None if self.sublist_rows is None else pick(self.sublist_rows, sublists),
            n_triplets=None,
        )

    def by_atom(self, first: int) -> Self:
        """These atoms as a chunk that starts at `first`, each an image of its own, so that it gets its own virial."""
        return replace(self, image=torch.arange(len(self), device=self.image.device), n_images=len(self), first=first)

    def chunks(self, max_atoms: int) -> Iterator[Self]:
        """Views of at most `max_atoms` consecutive atoms each. A chunk's neighbours may lie outside it."""
        n_chunks = -(-len(self) // max_atoms)
        if n_chunks == 1:
            yield self
            return
        atoms = [len(self) * k // n_chunks for k in range(n_chunks + 1)]
        sublists = self.sublist_offsets[atoms].tolist()
        pairs = self.pair_offsets[sublists].tolist()
        for k in range(n_chunks):
            chunk = self.take(slice(*atoms[k : k + 2]), slice(*sublists[k : k + 2]), slice(*pairs[k : k + 2]))
            counts = torch.bincount(chunk.species, minlength=len(self.element_counts))
            yield replace(chunk, element_counts=tuple(counts.tolist()), first=self.first + atoms[k])

    def within(self, cutoff: float) -> Tensor:
        """[pairs] whether shorter than this. It has no reduction, so a pair's answer is the same in any batch."""
        x, y, z = self.vectors.square().unbind(1)
        return x + y + z < cutoff**2

    def triplet_counts(self, cutoff: float) -> Tensor:
        """[atoms] the pairs of neighbours within a cutoff."""
        counts = scatter_sum(self.within(cutoff).long(), self.pair_atoms, len(self))
        return counts * (counts - 1) // 2

    @cached_property
    def order(self) -> Tensor:
        """[atoms] the permutation that groups the atoms by element."""
        return torch.argsort(self.species, stable=True)

    @cached_property
    def sublist_offsets(self) -> Tensor:
        """[atoms + 1] where each atom's sublists start."""
        return _offsets(self.sublist_counts)

    @cached_property
    def pair_offsets(self) -> Tensor:
        """[sublists + 1] where each sublist's pairs start."""
        return _offsets(self.pair_counts)

    @cached_property
    def sublist_atoms(self) -> Tensor:
        """[sublists] the central atom of each sublist."""
        return torch.repeat_interleave(self.sublist_counts, output_size=len(self.sublist_species))

    @cached_property
    def pair_sublists(self) -> Tensor:
        """[pairs] the sublist of each pair."""
        return torch.repeat_interleave(self.pair_counts, output_size=len(self.steps))

    @cached_property
    def pair_atoms(self) -> Tensor:
        """[pairs] the central atom of each pair."""
        return self.sublist_atoms.index_select(0, self.pair_sublists)


def _offsets(counts: Tensor) -> Tensor:
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))
