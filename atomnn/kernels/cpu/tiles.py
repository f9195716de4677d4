"""Between the arrays of atoms and of pairs, and a tile, which has an atom of one element in each lane."""

from typing import Any, NamedTuple

import numpy as np

from atomnn.geometry.verlet import SkinList
from atomnn.jit.arrays import as_rows, empty_rows, shaped, unsigned
from atomnn.jit.launch import allocating_inner, inlined, inner
from atomnn.jit.processor import WIDTH
from atomnn.kernels.cpu.arguments import Weights
from atomnn.kernels.stages.density import SLOT_WIDTH

_ZERO, _ONE = unsigned(0), unsigned(1)


class Neighbors(NamedTuple):
    """A tile's pairs. Each neighbouring element has `room` slots, and is a group if it has a pair.

    slots:    [element · room · SLOT_WIDTH, lane] as in `stages.density`
    sources:  [element · room · lane] the pair in each slot
    counts:   [lane, element] pairs
    nearest:  [lane] the square of the shortest
    elements: [group]
    depths:   [group] slots in use
    candidates, is_within: [room · 3] and [room] one atom's pair vectors, and whether each is within the cutoff
    """

    slots: Any
    sources: Any
    counts: Any
    nearest: Any
    elements: Any
    depths: Any
    candidates: Any
    is_within: Any
    room: Any


@allocating_inner
def room_for(pairs: SkinList, n_elements: int, like: np.ndarray) -> Neighbors:
    room = pairs.longest + 1
    slots, sources = empty_rows(n_elements * room * SLOT_WIDTH, like), np.empty(n_elements * room * WIDTH, np.int64)
    counts, nearest = shaped(np.empty(WIDTH * n_elements, np.int64), (WIDTH, n_elements)), np.empty(WIDTH, np.float64)
    elements, depths = np.empty(n_elements, np.int64), np.empty(n_elements, np.int64)
    candidates, is_within = np.empty(3 * room, like.dtype), np.empty(room, np.int64)
    return Neighbors(slots, sources, counts, nearest, elements, depths, candidates, is_within, room)


@inlined
def _measure(pairs: SkinList, i: int, cutoff: float, out: Neighbors) -> float:
    """Fill `candidates` and `is_within` with one atom's pairs. Returns the square of the shortest."""
    positions, shifts, found = (
        as_rows(pairs.positions, (3,)),
        as_rows(pairs.shifts, (3,)),
        as_rows(out.candidates, (3,)),
    )
    pair, stop, shortest, n = unsigned(pairs.offsets[i]), unsigned(pairs.offsets[i + 1]), np.inf, _ZERO
    x0, y0, z0 = (positions[i, 0], positions[i, 1], positions[i, 2]) if len(positions) else (0.0, 0.0, 0.0)
    while pair < stop:
        j = pairs.neighbors[pair]
        if len(pairs.shift_index):  # `pair_vector`, with less to load
            shift = pairs.shift_index[pair]
            x, y = positions[j, 0] - x0 + shifts[shift, 0], positions[j, 1] - y0 + shifts[shift, 1]
            z = positions[j, 2] - z0 + shifts[shift, 2]
        elif len(positions):
            x, y, z = positions[j, 0] - x0, positions[j, 1] - y0, positions[j, 2] - z0
        else:
            x, y, z = shifts[pair, 0], shifts[pair, 1], shifts[pair, 2]
        square = x * x + y * y + z * z
        found[n, 0], found[n, 1], found[n, 2], out.is_within[n] = x, y, z, square < cutoff * cutoff
        shortest, pair, n = square if square < shortest else shortest, pair + _ONE, n + _ONE
    return shortest


@inlined
def _gather_within(pairs: SkinList, i: int, lane: int, out: Neighbors) -> None:
    """Those that `_measure` found within the cutoff. In one loop with it, each pair would wait for the one before.

    `counts` has each element's next slot.
    """
    vectors, origins = as_rows(out.slots, (SLOT_WIDTH, WIDTH)), as_rows(out.sources, (WIDTH,))
    found, cursors, kind, slot, n = as_rows(out.candidates, (3,)), out.counts[lane], _ZERO, _ZERO, _ZERO
    pair, stop = unsigned(pairs.offsets[i]), unsigned(pairs.offsets[i + 1])
    while pair < stop:
        x, y, z, step = found[n, 0], found[n, 1], found[n, 2], unsigned(out.is_within[n])
        if len(cursors) > 1:  # The only element's cursor stays in a register.
            kind = unsigned(pairs.species[pairs.neighbors[pair]])
            slot = unsigned(cursors[kind])
        # A pair beyond the cutoff is written too, and then overwritten: a branch would be mispredicted.
        vectors[slot, 0, lane], vectors[slot, 1, lane], vectors[slot, 2, lane], origins[slot, lane] = x, y, z, pair
        slot = cursors[kind] = slot + step
        pair, n = pair + _ONE, n + _ONE


@inlined
def _gather_all(pairs: SkinList, i: int, lane: int, out: Neighbors) -> None:
    """The same for listed vectors that need no check, and that are mostly in runs of one neighbouring site."""
    listed, pair, stop = as_rows(pairs.shifts, (3,)), unsigned(pairs.offsets[i]), unsigned(pairs.offsets[i + 1])
    vectors, origins = as_rows(out.slots, (SLOT_WIDTH, WIDTH)), as_rows(out.sources, (WIDTH,))
    while pair < stop:
        j = pairs.neighbors[pair]
        slot = unsigned(out.counts[lane, pairs.species[j]])
        while pair < stop and pairs.neighbors[pair] == j:
            vectors[slot, 0, lane], vectors[slot, 1, lane] = listed[pair, 0], listed[pair, 1]
            vectors[slot, 2, lane], origins[slot, lane] = listed[pair, 2], pair
            pair, slot = pair + _ONE, slot + _ONE
        out.counts[lane, pairs.species[j]] = slot


@inner
def gather(pairs: SkinList, atoms: np.ndarray, weights: Weights, out: Neighbors) -> int:
    """Put the vectors within the cutoff into the slots. Returns the number of groups."""
    vectors, room, beyond = as_rows(out.slots, (SLOT_WIDTH, WIDTH)), out.room, 2 * weights.constants[1]
    for lane in range(unsigned(WIDTH)):
        for element in range(len(out.elements)):
            out.counts[lane, element] = element * room
        if atoms[lane] >= 0 and weights.cutoff == np.inf:
            _gather_all(pairs, atoms[lane], lane, out)
        elif atoms[lane] >= 0:
            out.nearest[lane] = _measure(pairs, atoms[lane], weights.cutoff, out)
            _gather_within(pairs, atoms[lane], lane, out)

    n_groups = 0
    for element in range(len(out.elements)):
        first = stop = element * room
        for other in range(WIDTH):
            stop = out.counts[other, element] if out.counts[other, element] > stop else stop
        for lane in range(unsigned(WIDTH)):
            # Fill up with pairs beyond the cutoff, which add nothing.
            for slot in range(unsigned(out.counts[lane, element]), unsigned(stop)):
                vectors[slot, 0, lane], vectors[slot, 1, lane], vectors[slot, 2, lane] = beyond, 0, 0
            out.counts[lane, element] -= first
        if stop > first:
            out.elements[n_groups], out.depths[n_groups] = element, stop - first
            n_groups += 1
    return n_groups


@inner
def gather_rows(rows: np.ndarray, tile: Neighbors, group: int, out: np.ndarray) -> None:
    """Put a group's share of the [pairs, 3] rows into memory that is laid out like the slots."""
    source, target, origins = as_rows(rows, (3,)), as_rows(out, (SLOT_WIDTH, WIDTH)), as_rows(tile.sources, (WIDTH,))
    element = tile.elements[group]
    first = element * tile.room
    for lane in range(unsigned(WIDTH)):
        stop = unsigned(first + tile.counts[lane, element])
        for slot in range(unsigned(first), stop):
            pair = unsigned(origins[slot, lane])
            target[slot, 0, lane], target[slot, 1, lane] = source[pair, 0], source[pair, 1]
            target[slot, 2, lane] = source[pair, 2]
        for slot in range(stop, unsigned(first + tile.depths[group])):
            target[slot, 0, lane] = target[slot, 1, lane] = target[slot, 2, lane] = 0


@inner
def scatter(pairs: SkinList, atoms: np.ndarray, tile: Neighbors, element: int, out: np.ndarray, by_pair: bool) -> None:
    """Add a group's forces to those of the atoms, or write ∂E/∂r of each pair."""
    gradients, origins = as_rows(tile.slots, (SLOT_WIDTH, WIDTH)), as_rows(tile.sources, (WIDTH,))
    rows, first = as_rows(out, (3,)), element * tile.room
    for lane in range(unsigned(WIDTH)):
        fx = fy = fz = 0.0
        for slot in range(unsigned(first), unsigned(first + tile.counts[lane, element])):
            x, y, z = gradients[slot, 0, lane], gradients[slot, 1, lane], gradients[slot, 2, lane]
            pair = unsigned(origins[slot, lane])
            if by_pair:
                rows[pair, 0], rows[pair, 1], rows[pair, 2] = x, y, z
            else:
                j = pairs.neighbors[pair]
                rows[j, 0], rows[j, 1], rows[j, 2] = rows[j, 0] - x, rows[j, 1] - y, rows[j, 2] - z
                fx, fy, fz = fx + x, fy + y, fz + z
        if tile.counts[lane, element] and not by_pair:
            i = atoms[lane]
            rows[i, 0], rows[i, 1], rows[i, 2] = rows[i, 0] + fx, rows[i, 1] + fy, rows[i, 2] + fz


@inner
def load(rows: np.ndarray, atoms: np.ndarray, out: np.ndarray, first: int) -> None:
    """Put each atom's row into its lane of `out`, from row `first` on. A single row serves all atoms."""
    for k in range(unsigned(rows.shape[1])):
        for lane in range(unsigned(WIDTH)):
            i = atoms[lane]
            out[unsigned(first) + k, lane] = rows[unsigned(i if len(rows) > 1 else 0), k] if i >= 0 else 0


@inner
def store(rows: np.ndarray, atoms: np.ndarray, source: np.ndarray, first: int) -> None:
    """The reverse of `load`."""
    for lane in range(unsigned(WIDTH)):
        if atoms[lane] >= 0:
            for k in range(unsigned(rows.shape[1])):
                rows[unsigned(atoms[lane]), k] = source[unsigned(first) + k, lane]
