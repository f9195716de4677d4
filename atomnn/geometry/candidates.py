"""Neighbour lists for prediction: the pairs that may be within the cutoff, for a batch or along a trajectory."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from atomnn.geometry.frames import Frame
from atomnn.geometry.neighbors import search, search_cell
from atomnn.geometry.sorting import both_ways
from atomnn.jit.lanes import WIDTH
from atomnn.jit.launch import expect_shapes, kernel

SKIN = 1.0  # Å
_FEW_ATOMS = 48  # Up to here, it is quicker to try every pair of a molecule than to search.
_MANY_ATOMS = 20_000  # From here, positions outgrow the cache, so atoms are visited region by region.


class Candidates(NamedTuple):
    """The vector of a pair is positions[j] − positions[i] + shifts[shift_index].

    positions:   [sites, 3] float64. The atoms come first. Any other site is only a neighbour, as in LAMMPS.
    species:     [sites] index into the model's elements
    shifts:      [shifts, 3] float64
    offsets:     [atoms + 1] where each atom's pairs start
    neighbors:   [pairs] uint32, j
    shift_index: [pairs] uint32
    tiles:       [tiles, WIDTH] atoms of one element, with −1 for an unused lane
    longest:     the most pairs that an atom has
    """

    positions: np.ndarray
    species: np.ndarray
    shifts: np.ndarray
    offsets: np.ndarray
    neighbors: np.ndarray
    shift_index: np.ndarray
    tiles: np.ndarray
    longest: int

    @classmethod
    def of_vectors(cls, own: np.ndarray, counts: np.ndarray, others: np.ndarray, vectors: np.ndarray) -> Self:
        """From each atom's species and number of pairs, and each pair's other species and vector."""
        # One site for each element stands for all the neighbours, since the vectors say where they are.
        if min(own.min(), others.min(initial=0)) < 0:
            raise ValueError("an atom has no element")
        species = np.concatenate([own, np.arange(others.max(initial=0) + 1)])
        return cls(
            positions=np.zeros((len(species), 3)),
            species=species,
            shifts=np.ascontiguousarray(vectors),
            offsets=np.concatenate([[0], np.cumsum(counts)]),
            neighbors=np.add(others, len(own), dtype=np.uint32, casting="unsafe"),
            shift_index=np.arange(len(others), dtype=np.uint32),
            tiles=_tiles(own),
            longest=int(counts.max()),
        ).checked(len(own), len(others))

    def checked(self, n_atoms: int, n_shifts: int) -> Self:
        """Itself, if the sizes of its arrays agree."""
        expect_shapes(
            offsets=(self.offsets, (n_atoms + 1,)),
            positions=(self.positions, (len(self.species), 3)),
            shifts=(self.shifts, (n_shifts, 3)),
            neighbors=(self.neighbors, (self.offsets[-1],)),
            shift_index=(self.shift_index, (self.offsets[-1],)),
        )
        return self

    def around(self, atoms: np.ndarray, cutoff: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pairs of some atoms within a cutoff: each one's place in `atoms`, its own place, and its vector."""
        counts = self.offsets[atoms + 1] - self.offsets[atoms]
        centres = np.repeat(np.arange(len(atoms)), counts)
        pairs = np.arange(len(centres)) + (self.offsets[atoms + 1] - counts.cumsum())[centres]
        vectors = self.positions[self.neighbors[pairs]] - self.positions[atoms[centres]]
        vectors += self.shifts[self.shift_index[pairs]]
        near = np.einsum("px,px->p", vectors, vectors) < cutoff**2
        return centres[near], pairs[near], vectors[near]


@kernel
def within_cutoff(
    pairs: Candidates,
    first: int,
    cutoff: float,
    counts: np.ndarray,
    nearest: np.ndarray,
    vectors: np.ndarray,
    sources: np.ndarray,
) -> int:
    """Sort the pairs within the cutoff into sublists, for the atoms from `first` on. Returns their number.

    `counts` is [atoms, elements] zeros, and receives the size of each sublist. `sources` says which pair each is.
    """
    positions, species, shifts, offsets = pairs.positions, pairs.species, pairs.shifts, pairs.offsets
    cursors, filled = np.empty(counts.shape[1], np.int64), 0
    for atom in range(len(counts)):
        i, shortest = first + atom, np.inf
        for writing in (False, True):
            for pair in range(offsets[i], offsets[i + 1]):
                j, shift = pairs.neighbors[pair], pairs.shift_index[pair]
                x = positions[j, 0] - positions[i, 0] + shifts[shift, 0]
                y = positions[j, 1] - positions[i, 1] + shifts[shift, 1]
                z = positions[j, 2] - positions[i, 2] + shifts[shift, 2]
                square = x * x + y * y + z * z
                if square < cutoff * cutoff and writing:
                    place = cursors[species[j]]
                    vectors[place, 0], vectors[place, 1], vectors[place, 2], sources[place] = x, y, z, pair
                    cursors[species[j]] += 1
                elif square < cutoff * cutoff:
                    counts[atom, species[j]] += 1
                    shortest = min(shortest, square)
            for element in range(0 if writing else len(cursors)):
                cursors[element], filled = filled, filled + counts[atom, element]
        nearest[i] = np.sqrt(shortest)
    return filled


class _HalfList(NamedTuple):
    """One frame's pairs in one direction.

    pairs:   [pairs, 2] i and j
    images:  [pairs, 3] the cell of j, in whole cell vectors
    strides: [3] such that `shifts`[middle + strides · image] is that cell's origin
    shifts:  [shifts, 3]
    wraps:   [atoms, 3] the lattice vectors that were taken off the positions, or None
    """

    pairs: np.ndarray
    images: np.ndarray
    strides: np.ndarray
    shifts: np.ndarray
    wraps: np.ndarray | None


@cache
def _every_pair(n_atoms: int) -> _HalfList:
    pairs = np.column_stack(np.triu_indices(n_atoms, 1)).astype(np.uint32)
    return _HalfList(pairs, np.zeros((len(pairs), 3), np.int32), np.zeros(3, np.int64), np.zeros((1, 3)), None)


def _is_small_molecule(frame: Frame) -> bool:
    return len(frame) <= _FEW_ATOMS and True not in frame.pbc.tolist()


def _times(vectors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ax,xy->ay", vectors, matrix)  # Unlike @, this starts no threads of its own.


def _half_list(frame: Frame, reach: float, threads: int) -> _HalfList:
    if _is_small_molecule(frame):
        return _every_pair(len(frame))
    cell = search_cell(frame)
    wraps = _times(np.floor(_times(frame.positions, np.linalg.inv(cell))) * frame.pbc, cell)
    with search(frame, frame.positions - wraps, cell, reach, threads) as (found, images):
        pairs, images = found.astype(np.uint32), images.copy()
    # Wrapped atoms are less than a cell apart, and one more allows for rounding.
    extent = (reach * np.linalg.norm(np.linalg.inv(cell), axis=0) + 2).astype(np.int64) * frame.pbc
    sides = 2 * extent + 1
    shifts = _times(np.indices(sides.tolist()).reshape(3, -1).T - extent, cell)
    return _HalfList(pairs, images, np.array([sides[1] * sides[2], sides[2], 1]), np.ascontiguousarray(shifts), wraps)


def _tiles(species: np.ndarray, positions: np.ndarray | None = None) -> np.ndarray:
    if positions is not None and len(species) > _MANY_ATOMS:
        order = np.lexsort([*np.floor(positions.T / 12), species])
    else:
        order = np.argsort(species, kind="stable")
    counts = np.bincount(species)
    unused = -counts % WIDTH
    tiles = np.full(len(species) + unused.sum(), -1)
    tiles[np.arange(len(species)) + np.repeat(np.cumsum(unused) - unused, counts)] = order
    return tiles.reshape(-1, WIDTH)


def _join(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _candidates(frames: Sequence[Frame], halves: Sequence[_HalfList], species: np.ndarray) -> Candidates:
    both = list(zip(frames, halves, strict=True))
    positions = _join([f.positions if half.wraps is None else f.positions - half.wraps for f, half in both])
    expect_shapes(species=(species, (len(positions),)))
    sizes = np.array([(len(f.numbers), len(half.pairs), len(half.shifts)) for f, half in both])
    pairs, images = _join([half.pairs for half in halves]), _join([half.images for half in halves])
    strides, shifts = _join([half.strides for half in halves]), _join([half.shifts for half in halves])
    offsets, (neighbors, index) = np.zeros(len(species) + 1, np.int64), np.empty((2, 2 * len(pairs)), np.uint32)
    longest = both_ways(pairs, images, sizes, strides.reshape(-1, 3), offsets, neighbors, index)
    found = Candidates(positions, species, shifts, offsets, neighbors, index, _tiles(species, positions), longest)
    return found.checked(len(species), len(shifts))


def find_candidates(frames: Sequence[Frame], species: np.ndarray, cutoff: float, threads: int) -> Candidates:
    """The pairs of several frames, whose atoms follow one another."""
    return _candidates(frames, [_half_list(frame, cutoff, threads) for frame in frames], species)


class VerletList:
    """Gives the candidates of one frame after another, and searches anew only when a pair could be missing."""

    def __init__(self, cutoff: float) -> None:
        self._cutoff = cutoff
        self._last: tuple[Frame, np.ndarray | None, Candidates] | None = None

    def __call__(self, frame: Frame, species: np.ndarray, threads: int) -> Candidates:
        candidates = self._moved(frame, species)
        if candidates is None:
            self._last = None  # Frees the old list first.
            half = _half_list(frame, self._cutoff + SKIN, threads)
            candidates = _candidates([frame], [half], species)
            self._last = frame, half.wraps, candidates
        return candidates

    def _moved(self, frame: Frame, species: np.ndarray) -> Candidates | None:
        if self._last is None:
            return None
        old, wraps, candidates = self._last
        if not np.array_equal(species, candidates.species) or frame.pbc.tolist() != old.pbc.tolist():
            return None
        if wraps is None:
            return candidates._replace(positions=frame.positions)
        expected, shifts, reach = old.positions, candidates.shifts, self._cutoff + SKIN
        if (change := (frame.cell - old.cell)[frame.pbc]).any():
            # The strain takes the old lattice to the new one. It shortens no vector by more than its smallest
            # singular value, and what it does not explain counts as the atoms' own motion.
            strain = np.eye(3) + np.linalg.pinv(old.cell[frame.pbc]) @ change
            reach *= np.linalg.svd(strain, compute_uv=False)[-1]
            expected, shifts, wraps = _times(expected, strain), _times(shifts, strain), _times(wraps, strain)
        motion = frame.positions - expected
        if reach - 2 * np.sqrt(np.einsum("ax,ax->a", motion, motion).max()) < self._cutoff:
            return None
        return candidates._replace(positions=frame.positions - wraps, shifts=shifts)
