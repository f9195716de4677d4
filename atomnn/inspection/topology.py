"""What kind of matter a structure is: along which axes it goes on, and whether it is made of molecules."""

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, covalent_radii
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from atomnn.inspection.geometry import pairs_within
from atomnn.reading.labels import structure

_VACUUM = 6.0  # Å of empty space between two planes
_BONDED = 1.2  # Of the summed covalent radii
_NONMETALS = [
    atomic_numbers[symbol] for symbol in ("H", "B", "C", "N", "O", "F", "Si", "P", "S", "Cl", "Se", "Br", "I")
]
_NO_METALS = [*_NONMETALS, *(atomic_numbers[symbol] for symbol in ("He", "Ne", "Ar", "Kr", "Xe", "Ge", "As", "Te"))]


def is_metal(numbers: np.ndarray) -> np.ndarray:
    return ~np.isin(numbers, _NO_METALS)


def widths(cell: np.ndarray) -> np.ndarray:
    """[3] Å between opposite faces of a cell."""
    return 1 / np.linalg.norm(np.linalg.inv(cell), axis=0)


def extended_axes(atoms: Atoms) -> np.ndarray:
    """[3] whether an axis is periodic and crosses no vacuum. A molecule in a box has none, and a slab two."""
    return atoms.pbc & (_gaps(atoms)[0] * widths(atoms.cell.complete()) < _VACUUM)


def in_one_piece(atoms: Atoms) -> Atoms:
    """A copy, centred in its vacuum so that the cell's faces do not cut it."""
    whole, boxed = atoms.copy(), atoms.pbc & ~extended_axes(atoms)
    if boxed.any():
        (gaps, starts), scaled = _gaps(atoms), atoms.get_scaled_positions(wrap=False)
        scaled[:, boxed] = ((scaled - starts - gaps / 2) % 1)[:, boxed]
        whole.positions = scaled @ atoms.cell.complete()
    return whole


def _gaps(atoms: Atoms) -> tuple[np.ndarray, np.ndarray]:
    """The widest empty stretch along each axis, and where it starts, in fractions of the cell."""
    scaled = np.sort(atoms.get_scaled_positions(wrap=False) % 1, 0)
    gaps = np.diff(scaled, axis=0, append=scaled[:1] + 1)
    return gaps.max(0), scaled[gaps.argmax(0), range(3)]


def contacts(atoms: Atoms, reach: float = _BONDED) -> tuple[np.ndarray, np.ndarray]:
    """The [pairs, 2] atoms that are within `reach` times their covalent radii, and the [pairs, 3] vectors between."""
    radii = covalent_radii[atoms.numbers]
    pairs, vectors = pairs_within(structure(atoms, "the structure", None), 2 * reach * radii.max())
    near = np.linalg.norm(vectors, axis=1) < reach * radii[pairs].sum(1)
    return pairs[near], vectors[near]


def spacing(atoms: Atoms) -> float:
    """The median distance to the nearest neighbour, in Å."""
    pairs, vectors = contacts(atoms, 2.5)
    nearest = np.full(len(atoms), 5 * covalent_radii[atoms.numbers].max())
    np.minimum.at(nearest, pairs, np.linalg.norm(vectors, axis=1)[:, None])
    return float(np.median(nearest))


def covalent_bonds(atoms: Atoms, reach: float = _BONDED) -> set[tuple[int, int]]:
    """The contacts between non-metals, the lower index first."""
    pairs, _ = contacts(atoms, reach)
    return set(map(tuple, np.sort(pairs[np.isin(atoms.numbers[pairs], _NONMETALS).all(1)]).tolist()))


def molecules(atoms: Atoms) -> tuple[np.ndarray, np.ndarray] | None:
    """Each atom's molecule, and positions at which all are whole. None if the atoms form a network, or no bond."""
    if not covalent_bonds(atoms):
        return None
    pairs, vectors = contacts(atoms)
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(atoms),) * 2).tocsr()
    _, members = connected_components(graph, directed=False)
    steps = {(i, j): vector for (i, j), vector in zip(pairs.tolist(), vectors, strict=True)}
    positions = atoms.get_positions()
    for first in np.unique(members, return_index=True)[1]:
        order, parents = breadth_first_order(graph, first, directed=False)
        for i, j in zip(parents[order[1:]].tolist(), order[1:].tolist(), strict=True):
            positions[j] = positions[i] + (steps[i, j] if (i, j) in steps else -steps[j, i])
    # In a network, some bond reaches an image of an atom that is already placed.
    closed = np.allclose(positions[pairs[:, 1]] - positions[pairs[:, 0]], vectors, atol=1e-3)
    return (members, positions) if closed else None
