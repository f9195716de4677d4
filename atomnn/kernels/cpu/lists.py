"""From a batch's sublists to the neighbour list, the tape and the tasks of `passes`."""

from typing import NamedTuple, Self

import numpy as np

from atomnn.jit.arrays import shaped, unsigned
from atomnn.jit.launch import kernel
from atomnn.jit.processor import WIDTH

# Short runs share out evenly among threads, but each has sums of its own to collect.
_ATOMS_PER_RUN, _MANY_RUNS = 32, 16


class Lists(NamedTuple):
    """Room that serves one batch after another, so all but `present` may be longer than needed.

    The first four are those of a `SkinList`, in which one site stands for each element's neighbours.

    present: [element, neighbouring element + 1] whether the pair occurs, and last, whether the element does
    starts:  [tiles + 1] of a `Tape`
    groups:  [sublists] the first float of each one's density on that tape
    """

    species: np.ndarray
    vectors: np.ndarray
    offsets: np.ndarray
    neighbors: np.ndarray
    present: np.ndarray
    starts: np.ndarray
    groups: np.ndarray
    scratch: np.ndarray

    @classmethod
    def empty(cls, n_elements: int, n_atoms: int, n_sublists: int, n_pairs: int) -> Self:
        species, offsets, starts, scratch = np.zeros((4, n_atoms + n_elements + 1), np.int64)
        present, groups = np.empty((n_elements, n_elements + 1), bool), np.empty(n_sublists, np.int64)
        return cls(
            species, np.empty((n_pairs, 3)), offsets, np.empty(n_pairs, np.uint32), present, starts, groups, scratch
        )


@kernel
def fill(atoms: tuple[np.ndarray, ...], tiles: np.ndarray, rows: tuple[int, int], out: Lists) -> int:
    """From the first five of `FrameArrays`. Returns the most pairs that an atom has.

    On the tape, a tile takes `rows` before its densities and for each of them.
    """
    species, sublist_counts, sublist_species, pair_counts, vectors = atoms
    n_atoms, n_elements, offsets, longest = len(species), len(out.present), out.offsets, 0
    sublists, places = out.scratch[: n_atoms + 1], out.scratch[n_atoms + 1 :]
    source, target = shaped(vectors, (vectors.size,)), shaped(out.vectors, (vectors.size,))
    for k in range(unsigned(vectors.size)):
        target[k] = source[k]
    for element in range(n_elements):
        out.species[n_atoms + element] = element
        for other in range(n_elements + 1):
            out.present[element, other] = False
    for i in range(n_atoms):
        out.species[i], sublists[i + 1], stop = species[i], sublists[i] + sublist_counts[i], offsets[i]
        for sublist in range(sublists[i], sublists[i + 1]):
            first, stop, site = stop, stop + pair_counts[sublist], n_atoms + sublist_species[sublist]
            for pair in range(unsigned(first), unsigned(stop)):
                out.neighbors[pair] = site
            out.present[species[i], sublist_species[sublist]] = True
        offsets[i + 1], out.present[species[i], n_elements] = stop, True
        longest = stop - offsets[i] if stop - offsets[i] > longest else longest
    for tile in range(len(tiles)):
        for element in range(n_elements):
            places[element] = 0
        row = out.starts[tile] + rows[0]
        # The first turn marks the elements that are there, and the second finds their places.
        for is_placed in range(2):
            for lane in range(WIDTH):
                i = tiles[tile, lane]
                for sublist in range(sublists[i] if i >= 0 else 0, sublists[i + 1] if i >= 0 else 0):
                    out.groups[sublist] = places[sublist_species[sublist]] * WIDTH + lane
                    places[sublist_species[sublist]] |= 1 - is_placed
            for element in range(0 if is_placed else n_elements):
                if places[element]:
                    places[element], row = row, row + rows[1]
        out.starts[tile + 1] = row
    return longest


@kernel
def cut_into_runs(species: np.ndarray, tiles: np.ndarray, out: np.ndarray) -> int:
    """Count the tasks of the backward pass. Row 0 receives their `Backward.runs`, and row 1 their elements."""
    longest, count = max(_ATOMS_PER_RUN // WIDTH, len(tiles) // _MANY_RUNS), 0
    for tile in range(len(tiles)):
        element = species[tiles[tile, 0]]
        if tile == 0 or element != out[1, count - 1] or tile - out[0, count - 1] == longest:
            out[0, count], out[1, count] = tile, element
            count += 1
    out[0, count] = len(tiles)
    return count
