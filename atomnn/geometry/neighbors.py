"""Neighbour lists, with the checks that vesin leaves to its caller."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
import vesin
from ase.geometry import minkowski_reduce

from atomnn.errors import InputError
from atomnn.geometry.environments import FrameArrays
from atomnn.geometry.frames import Frame
from atomnn.geometry.sorting import pairs_of_a_molecule, sort_into_sublists
from atomnn.jit.launch import expect_shapes

MIN_DISTANCE = 0.01  # Å
MIN_THICKNESS = 0.1  # Å between lattice planes
MAX_DENSITY = 4.0  # atoms/Å³, over 20 times that of diamond
MAX_NEIGHBORS = 5000
_UNIT_CELL = np.eye(3)
# Starting vesin's threads costs more than a small frame's whole list.
_ATOMS_PER_THREAD = 2000
_SMALL_MOLECULE = 48  # Up to so many atoms, it is quicker to try every pair than to search.
_FEW_ATOMS = 500  # Trying all their pairs is quick.


def find_neighbors(frame: Frame, species: np.ndarray, cutoff: float, dtype: np.dtype) -> FrameArrays:
    """Every pair within the cutoff, periodic images included, sorted into sublists."""
    expect_shapes(species=(species, (len(frame),)))
    cell = search_cell(frame)
    present = np.bincount(species).nonzero()[0]
    kinds = present.searchsorted(species)
    counts = np.zeros((len(frame), len(present)), np.int64)
    with search(frame, frame.positions, cell, cutoff, torch.get_num_threads()) as (pairs, shifts):
        vectors, steps = np.empty((2 * len(pairs), 3), dtype), np.empty(2 * len(pairs), np.int32)
        square, closest = sort_into_sublists(pairs, shifts, frame.positions, cell, kinds, counts, vectors, steps)
        if square < MIN_DISTANCE**2:
            i, j = sorted(pairs[closest])
            where = "the same place across the periodic boundary" if shifts[closest].any() else "the same place"
            raise InputError(f"{frame.name}: atoms {i} and {j} are in {where} ({square**0.5:.2g} Å apart)")
    return FrameArrays.of_sublists(species, present, counts, vectors, steps)


def is_small_molecule(frame: Frame) -> bool:
    """Whether its pairs need no search."""
    return len(frame) <= _SMALL_MOLECULE and True not in frame.pbc.tolist()


@contextmanager
def search(
    frame: Frame, positions: np.ndarray, cell: np.ndarray, cutoff: float, threads: int
) -> Iterator[list[np.ndarray]]:
    """Each pair once, as [pairs, 2] atoms and [pairs, 3] whole cell vectors. Their memory is freed after the block."""
    if is_small_molecule(frame):
        yield list(pairs_of_a_molecule(positions, cutoff))
        return
    _refuse_crowding(frame, positions, cell, cutoff)
    if len(frame) > _FEW_ATOMS:
        positions, cell = _without_voids(positions, cell, frame.pbc, cutoff)
    threads = max(1, min(threads, len(frame) // _ATOMS_PER_THREAD))
    owner = vesin.NeighborList(cutoff=cutoff, full_list=False, n_threads=threads)
    try:
        found = owner.compute(positions, cell, frame.pbc, "PS", copy=False)
    except RuntimeError as error:
        raise InputError(f"{frame.name}: cannot find neighbours: {error}") from error
    yield found


def _without_voids(
    positions: np.ndarray, cell: np.ndarray, pbc: np.ndarray, cutoff: float
) -> tuple[np.ndarray, np.ndarray]:
    """Narrow the empty slabs, which changes no pair. vesin has only so many bins, and would spread them over those."""
    inverse = np.linalg.inv(cell)
    fractions, widths = np.einsum("ax,xy->ya", positions, inverse), 1.1 * cutoff * np.linalg.norm(inverse, axis=0)
    if np.prod(np.where(pbc, 1, np.ptp(fractions, axis=1)) / widths + 1) < max(len(positions), 30_000):
        return positions, cell
    lengths = np.ones(3)
    for axis, own in enumerate(fractions):
        images = np.floor(own) * pbc[axis]
        order = np.argsort(inside := own - images)
        gaps = np.minimum(np.diff(inside[order], prepend=inside[order[-1]] - 1 if pbc[axis] else -np.inf), widths[axis])
        own[order] = np.cumsum(gaps) - gaps[0] / 2
        if pbc[axis]:
            lengths[axis] = gaps.sum()
            own += images * lengths[axis]
    return np.einsum("xa,xy->ay", fractions, cell, order="C"), cell * lengths[:, None]


def _refuse_crowding(frame: Frame, positions: np.ndarray, cell: np.ndarray, cutoff: float) -> None:
    """Estimate the most neighbours of an atom from the fullest of some boxes that are half a cutoff wide."""
    inverse = np.linalg.inv(cell)
    across = 2 / (cutoff * np.linalg.norm(inverse, axis=0))
    boxes = np.where(frame.pbc, np.maximum(np.floor(across), 1), across)
    share = 4 * np.pi / 3 * cutoff**3 * np.prod(boxes) * abs(np.linalg.det(inverse))  # The sphere over a box
    if len(frame) * (share if frame.pbc.any() else 1) <= MAX_NEIGHBORS:
        return
    fractions = np.einsum("ax,xy->ay", positions, inverse)
    places = np.floor((fractions - np.floor(fractions) * frame.pbc) * boxes).astype(np.int64)
    most = share * np.unique(np.einsum("ax,x->a", places % 2**20, [1, 2**20, 2**40]), return_counts=True)[1].max()
    if most > MAX_NEIGHBORS:
        raise InputError(
            f"{frame.name}: an atom has about {most:.0f} neighbours within {cutoff:.3g} Å, where the limit is "
            f"{MAX_NEIGHBORS}; are the positions in Å?"
        )


def search_cell(frame: Frame) -> np.ndarray:
    """A compact cell of the same lattice, with unit vectors along the directions that do not repeat."""
    if True not in frame.pbc.tolist():
        return _UNIT_CELL.copy()
    cell, periodic = _UNIT_CELL.copy(), frame.cell[frame.pbc]
    lengths = np.linalg.norm(periodic, axis=1)
    if not lengths.all():
        axis = np.flatnonzero(frame.pbc)[lengths.argmin()]
        raise InputError(f"{frame.name}: cell vector {axis + 1} is zero, but pbc says that it is periodic")
    _, singular, directions = np.linalg.svd(periodic)
    cell[frame.pbc], cell[~frame.pbc] = periodic, directions[len(periodic) :]
    size = singular.prod()
    if size > 1e-9 * lengths.prod():
        if size < 0.5 * lengths.prod():
            # A strongly sheared cell looks thin, though its lattice may be an ordinary one.
            cell = np.array(minkowski_reduce(cell, frame.pbc)[0], order="C")
        thickness = 1 / np.linalg.norm(np.linalg.inv(cell), axis=0)[frame.pbc].max()
    else:
        thickness = singular.min()
    if thickness < MIN_THICKNESS or size <= 1e-9 * lengths.prod():
        raise InputError(
            f"{frame.name}: the cell is nearly flat: {thickness:.2g} Å thick, below the limit of {MIN_THICKNESS} Å"
        )
    if frame.pbc.all() and len(frame) > MAX_DENSITY * size:
        raise InputError(
            f"{frame.name}: the cell is nearly flat or not in Å: it holds {len(frame) / size:.3g} atoms/Å³, "
            f"where at most {MAX_DENSITY:g} is expected"
        )
    return cell
