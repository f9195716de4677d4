"""Compiled loops that put the pairs of a neighbour search in order."""

import numpy as np
from ase.data import chemical_symbols

from atomnn.jit.launch import allocating_kernel, kernel
from atomnn.jit.processor import WIDTH

_MOST_ELEMENTS = len(chemical_symbols)


@allocating_kernel
def pairs_of_a_molecule(positions: np.ndarray, cutoff: float) -> tuple[np.ndarray, np.ndarray]:
    """A half neighbour list and its shifts, in the types of vesin's, from trying every pair."""
    pairs, count = np.empty((len(positions) ** 2 // 2, 2), np.uint64), 0
    for i in range(len(positions)):
        for j in range(i + 1, len(positions)):
            square = 0.0
            for axis in range(3):
                square += (positions[j, axis] - positions[i, axis]) ** 2
            if square < cutoff * cutoff:
                pairs[count, 0], pairs[count, 1] = i, j
                count += 1
    return pairs[:count], np.zeros((count, 3), np.int32)


@allocating_kernel
def sort_into_sublists(
    pairs: np.ndarray,
    shifts: np.ndarray,
    positions: np.ndarray,
    cell: np.ndarray,
    kinds: np.ndarray,
    counts: np.ndarray,
    vectors: np.ndarray,
    steps: np.ndarray,
) -> tuple[float, int]:
    """Write both directions of a half neighbour list, sorted by atom and then by the neighbour's kind.

    `counts` is [atoms, kinds] zeros, and receives the size of each sublist. Returns the shortest squared distance and
    the pair that has it.
    """
    for pair in range(len(pairs)):
        i, j = pairs[pair, 0], pairs[pair, 1]
        counts[i, kinds[j]] += 1
        counts[j, kinds[i]] += 1
    cursors = np.empty(counts.shape, np.int64)
    filled = 0
    for i in range(counts.shape[0]):
        for kind in range(counts.shape[1]):
            cursors[i, kind] = filled
            filled += counts[i, kind]
    shortest, closest = np.inf, -1
    for pair in range(len(pairs)):
        i, j = pairs[pair, 0], pairs[pair, 1]
        forward = cursors[i, kinds[j]]
        cursors[i, kinds[j]] += 1
        backward = cursors[j, kinds[i]]
        cursors[j, kinds[i]] += 1
        steps[forward], steps[backward] = j - i, i - j
        square = 0.0
        for axis in range(3):
            shift = shifts[pair, 0] * cell[0, axis] + shifts[pair, 1] * cell[1, axis] + shifts[pair, 2] * cell[2, axis]
            component = positions[j, axis] - positions[i, axis] + shift
            vectors[forward, axis], vectors[backward, axis] = component, -component
            square += component * component
        if square < shortest:
            shortest, closest = square, pair
    return shortest, closest


@kernel
def both_ways(
    pairs: np.ndarray,
    images: np.ndarray,
    sizes: np.ndarray,
    strides: np.ndarray,
    offsets: np.ndarray,
    neighbors: np.ndarray,
    shift_index: np.ndarray,
) -> int:
    """Fill the last three arrays of `SkinList` from the frames' half lists, and return its `longest`.

    `sizes` has the numbers of atoms, pairs and shifts of each frame. `offsets` starts as zeros.
    """
    first_atom = first_pair = first_shift = longest = filled = 0
    for frame in range(len(sizes)):
        n_atoms, n_pairs, n_shifts = sizes[frame, 0], sizes[frame, 1], sizes[frame, 2]
        # Each atom's count, then its next free place, and in the end the next atom's offset.
        cursors, own = offsets[first_atom + 1 :], pairs[first_pair:]
        for pair in range(n_pairs):
            cursors[own[pair, 0]] += 1
            cursors[own[pair, 1]] += 1
        for atom in range(n_atoms):
            longest = max(longest, cursors[atom])
            cursors[atom], filled = filled, filled + cursors[atom]
        middle, a, b, c = first_shift + n_shifts // 2, strides[frame, 0], strides[frame, 1], strides[frame, 2]
        for pair in range(first_pair, first_pair + n_pairs):
            i, j, shift = (
                pairs[pair, 0],
                pairs[pair, 1],
                a * images[pair, 0] + b * images[pair, 1] + c * images[pair, 2],
            )
            neighbors[cursors[i]], shift_index[cursors[i]] = first_atom + j, middle + shift
            cursors[i] += 1
            neighbors[cursors[j]], shift_index[cursors[j]] = first_atom + i, middle - shift
            cursors[j] += 1
        first_atom, first_pair, first_shift = first_atom + n_atoms, first_pair + n_pairs, first_shift + n_shifts
    return longest


@allocating_kernel
def into_tiles(species: np.ndarray) -> np.ndarray:
    """[tiles, WIDTH] the atoms in order, with one element in each tile and −1 to fill up. Species −1 is left out."""
    cursors, filled = np.zeros(_MOST_ELEMENTS, np.int64), 0
    for own in species:
        if own >= 0:
            cursors[own] += 1
    for element in range(len(cursors)):
        cursors[element], filled = filled, filled + (cursors[element] + WIDTH - 1) // WIDTH * WIDTH
    tiles = np.full((filled // WIDTH, WIDTH), -1)
    for i, own in enumerate(species):
        if own >= 0:
            tiles[cursors[own] // WIDTH, cursors[own] % WIDTH] = i
            cursors[own] += 1
    return tiles
