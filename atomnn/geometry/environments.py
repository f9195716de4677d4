"""The atoms of several frames with their pair vectors, as flat tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from atomnn.base.scatter import scatter_sum


class FrameArrays(NamedTuple):
    """One frame's share of `Environments`, on the host. `atom_rows` has no columns unless the user gave features."""

    species: np.ndarray
    shell_counts: np.ndarray
    shell_species: np.ndarray
    pair_counts: np.ndarray
    vectors: np.ndarray
    steps: np.ndarray
    atom_rows: np.ndarray

    @classmethod
    def of_features(cls, species: np.ndarray, features: np.ndarray) -> Self:
        """Atoms that have their features already, and so need no neighbours."""
        none, vectors = np.empty(0, np.int64), np.empty((0, 3), features.dtype)
        return cls(species, np.zeros_like(species), none, none, vectors, none.astype(np.int32), features)

    @classmethod
    def of_shells(
        cls, species: np.ndarray, kinds: np.ndarray, counts: np.ndarray, vectors: np.ndarray, steps: np.ndarray
    ) -> Self:
        """From sorted pairs, and their [atoms, kinds] counts. `kinds` has the species of each column."""
        atoms, shells = np.nonzero(counts)
        shell_counts, no_rows = np.bincount(atoms, minlength=len(species)), np.empty((len(species), 0), vectors.dtype)
        return cls(species, shell_counts, kinds[shells], counts[atoms, shells], vectors, steps, no_rows)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The numbers of atoms, shells and pairs."""
        return len(self.species), len(self.shell_species), len(self.steps)


@dataclass(frozen=True)
class Environments:
    """Pairs are sorted by their central atom, then by the neighbour's element.

    A shell is one such run: the neighbours of one element around one atom. Only shells with a neighbour exist, so
    the size follows the elements around an atom and not those in the model.

    species:        [atoms] index into the model's elements
    image:          [atoms] the frame of each atom
    shell_counts:   [atoms] shells of each atom
    shell_species:  [shells] the element of the neighbours
    pair_counts:    [shells] pairs in each shell
    vectors:        [pairs, 3] x_j − x_i
    steps:          [pairs] j − i, which stays valid when frames are regrouped
    atom_rows:      [atoms, ...] and
    shell_rows:     [shells, ...] a descriptor's expansion, where it is stored
    element_counts: atoms of each element, on the host
    n_images:       the number of frames
    first:          where these atoms start, if they are a chunk of more
    n_triplets:     on the host, the sum of `triplet_counts` for the descriptor's angles, where it is stored
    """

    species: Tensor
    image: Tensor
    shell_counts: Tensor
    shell_species: Tensor
    pair_counts: Tensor
    vectors: Tensor
    steps: Tensor
    atom_rows: Tensor | None
    shell_rows: Tensor | None
    element_counts: tuple[int, ...]
    n_images: int
    first: int = 0
    n_triplets: int | None = None

    @classmethod
    def join(cls, frames: Sequence[FrameArrays], n_elements: int, device: torch.device) -> Self:
        """Concatenate frames and move them to a device."""
        host = frames[0] if len(frames) == 1 else FrameArrays(*map(np.concatenate, zip(*frames, strict=True)))
        species, *pairs, atom_rows = (torch.from_numpy(array).to(device) for array in host)
        shell_counts, shell_species, pair_counts, vectors, steps = pairs
        image = np.repeat(np.arange(len(frames)), [len(frame.species) for frame in frames])
        return cls(
            species=species,
            image=torch.from_numpy(image).to(device),
            shell_counts=shell_counts,
            shell_species=shell_species,
            pair_counts=pair_counts,
            vectors=vectors,
            steps=steps,
            atom_rows=atom_rows if atom_rows.shape[1] else None,
            shell_rows=None,
            element_counts=tuple(np.bincount(host.species, minlength=n_elements).tolist()),
            n_images=len(frames),
        )

    def __len__(self) -> int:
        return len(self.species)

    def take(self, atoms: Tensor | slice, shells: Tensor | slice, pairs: Tensor | slice) -> Self:
        """Index every tensor. The caller sets the fields that describe the whole."""

        def pick(tensor: Tensor, index: Tensor | slice) -> Tensor:
            return tensor[index] if isinstance(index, slice) else tensor.index_select(0, index)

        return replace(
            self,
            species=pick(self.species, atoms),
            image=pick(self.image, atoms),
            shell_counts=pick(self.shell_counts, atoms),
            shell_species=pick(self.shell_species, shells),
            pair_counts=pick(self.pair_counts, shells),
            vectors=pick(self.vectors, pairs),
            steps=pick(self.steps, pairs),
            atom_rows=None if self.atom_rows is None else pick(self.atom_rows, atoms),
            shell_rows=None if self.shell_rows is None else pick(self.shell_rows, shells),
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
        shells = self.shell_offsets[atoms].tolist()
        pairs = self.pair_offsets[shells].tolist()
        for k in range(n_chunks):
            chunk = self.take(slice(*atoms[k : k + 2]), slice(*shells[k : k + 2]), slice(*pairs[k : k + 2]))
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
    def shell_offsets(self) -> Tensor:
        """[atoms + 1] where each atom's shells start."""
        return _offsets(self.shell_counts)

    @cached_property
    def pair_offsets(self) -> Tensor:
        """[shells + 1] where each shell's pairs start."""
        return _offsets(self.pair_counts)

    @cached_property
    def shell_atoms(self) -> Tensor:
        """[shells] the central atom of each shell."""
        return torch.repeat_interleave(self.shell_counts, output_size=len(self.shell_species))

    @cached_property
    def pair_shells(self) -> Tensor:
        """[pairs] the shell of each pair."""
        return torch.repeat_interleave(self.pair_counts, output_size=len(self.steps))

    @cached_property
    def pair_atoms(self) -> Tensor:
        """[pairs] the central atom of each pair."""
        return self.shell_atoms.index_select(0, self.pair_shells)


def _offsets(counts: Tensor) -> Tensor:
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))
