"""A batch's atoms in tiles of one element. A group is the neighbours of one element around the atoms of a tile."""

from typing import NamedTuple

import numpy as np

from atomnn.geometry.sorting import into_tiles
from atomnn.jit.lanes import WIDTH, as_rows
from atomnn.jit.launch import kernel
from atomnn.jit.tiles import inner, unsigned
from atomnn.training.fused.sizes import SLOT_WIDTH

# Short runs share out evenly among threads, but each has sums of its own to collect.
_ATOMS_PER_RUN, _MANY_RUNS = 32, 16


class Tiling(NamedTuple):
    """atoms:         [tile, lane] or −1
    elements:      [tile]
    group_offsets: [tile + 1] where each one's groups start
    neighbors:     [group] their element
    slot_offsets:  [group + 1] where each one's slots start
    pairs:         [group, 2, lane] the first pair of each sublist, and their number
    atom_offsets:  [atom + 1] where each one's pairs start
    most_slots:    of any tile
    """

    atoms: np.ndarray
    elements: np.ndarray
    group_offsets: np.ndarray
    neighbors: np.ndarray
    slot_offsets: np.ndarray
    pairs: np.ndarray
    atom_offsets: np.ndarray
    most_slots: int


@kernel
def arrange(
    species: np.ndarray,
    sublist_counts: np.ndarray,
    sublist_species: np.ndarray,
    pair_counts: np.ndarray,
    n_elements: int,
) -> tuple:
    """The fields of a `Tiling`, from those of `Environments`."""
    sublist_offsets, atom_offsets = np.zeros(len(species) + 1, np.int64), np.zeros(len(species) + 1, np.int64)
    for i in range(len(species)):
        sublist_offsets[i + 1], atom_offsets[i + 1] = sublist_offsets[i] + sublist_counts[i], atom_offsets[i]
        for sublist in range(sublist_offsets[i], sublist_offsets[i + 1]):
            atom_offsets[i + 1] += pair_counts[sublist]
    atoms = into_tiles(species, WIDTH)
    n_tiles, elements = len(atoms), np.empty(len(atoms), np.int64)
    most = min(len(pair_counts), n_tiles * n_elements)
    group_offsets, neighbors = np.zeros(n_tiles + 1, np.int64), np.empty(most, np.int64)
    slot_offsets, pairs = np.zeros(most + 1, np.int64), np.zeros((most, 2, WIDTH), np.int64)
    groups, n_groups, most_slots = np.full(n_elements, -1), 0, 0
    for tile in range(n_tiles):
        elements[tile] = species[atoms[tile, 0]]
        for lane in range(WIDTH):
            atom = atoms[tile, lane]
            if atom < 0:
                continue
            pair = atom_offsets[atom]
            for sublist in range(sublist_offsets[atom], sublist_offsets[atom + 1]):
                other, count = sublist_species[sublist], pair_counts[sublist]
                if groups[other] < group_offsets[tile]:
                    groups[other], neighbors[n_groups] = n_groups, other
                    n_groups += 1
                group = groups[other]
                pairs[group, 0, lane], pairs[group, 1, lane] = pair, count
                slot_offsets[group + 1] = max(slot_offsets[group + 1], count)
                pair += count
        group_offsets[tile + 1] = n_groups
        for group in range(group_offsets[tile], n_groups):
            slot_offsets[group + 1] += slot_offsets[group]
        most_slots = max(most_slots, slot_offsets[n_groups] - slot_offsets[group_offsets[tile]])
    return atoms, elements, group_offsets, neighbors, slot_offsets, pairs, atom_offsets, most_slots


@kernel
def cut_into_runs(elements: np.ndarray, first: int, stop: int) -> np.ndarray:
    """The first tile of each task of the backward pass, and then `stop`. A run has one element."""
    longest, runs, count = (
        max(_ATOMS_PER_RUN // WIDTH, (stop - first) // _MANY_RUNS),
        np.empty(stop - first + 1, np.int64),
        0,
    )
    for tile in range(first, stop):
        if tile == first or elements[tile] != elements[tile - 1] or tile - runs[count - 1] == longest:
            runs[count] = tile
            count += 1
    runs[count] = stop
    return runs[: count + 1]


@inner
def gather(tiling: Tiling, tile: int, rows: np.ndarray, slots: np.ndarray, column: int, filler: float) -> None:
    """Put the [pairs, 3] rows into a tile's slots from this column on. An empty slot gets (filler, 0, 0)."""
    source, target = as_rows(rows, (3,)), as_rows(slots, (SLOT_WIDTH, WIDTH))
    first, x = tiling.slot_offsets[tiling.group_offsets[tile]], unsigned(column)
    y, z = x + unsigned(1), x + unsigned(2)
    for group in range(tiling.group_offsets[tile], tiling.group_offsets[tile + 1]):
        start, stop = unsigned(tiling.slot_offsets[group] - first), unsigned(tiling.slot_offsets[group + 1] - first)
        for lane in range(unsigned(WIDTH)):
            pair, end = unsigned(tiling.pairs[group, 0, lane]), start + unsigned(tiling.pairs[group, 1, lane])
            for slot in range(start, end):
                row = pair + slot - start
                target[slot, x, lane], target[slot, y, lane] = source[row, 0], source[row, 1]
                target[slot, z, lane] = source[row, 2]
            for slot in range(end, stop):
                target[slot, x, lane], target[slot, y, lane], target[slot, z, lane] = filler, 0, 0


@inner
def scatter(tiling: Tiling, tile: int, rows: np.ndarray, slots: np.ndarray) -> None:
    """The reverse of `gather`, from column 0."""
    target, source = as_rows(rows, (3,)), as_rows(slots, (SLOT_WIDTH, WIDTH))
    first = tiling.slot_offsets[tiling.group_offsets[tile]]
    for group in range(tiling.group_offsets[tile], tiling.group_offsets[tile + 1]):
        start = unsigned(tiling.slot_offsets[group] - first)
        for lane in range(unsigned(WIDTH)):
            pair = unsigned(tiling.pairs[group, 0, lane])
            for n in range(unsigned(tiling.pairs[group, 1, lane])):
                target[pair + n, 0], target[pair + n, 1] = source[start + n, 0, lane], source[start + n, 1, lane]
                target[pair + n, 2] = source[start + n, 2, lane]
