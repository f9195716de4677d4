"""Recognising a structure after a program has sorted its atoms, wrapped them, turned it or changed its cell's basis."""

import itertools
from collections.abc import Iterator

import numpy as np
from ase import Atoms
from ase.geometry import minkowski_reduce
from ase.stress import full_3x3_to_voigt_6_stress, voigt_6_to_full_3x3_stress
from scipy.linalg import orthogonal_procrustes
from scipy.spatial import KDTree

from atomnn.inspection.topology import extended_axes, in_one_piece
from atomnn.reading.electric import moved_dipole
from atomnn.reading.state import state_of
from atomnn.teachers import Labels

_PRINTED = 1.5e-3  # Å. Programs print four decimals or more, and the least displacement for a frequency is 0.005.
_NEIGHBOURS = np.array(list(itertools.product(range(-2, 3), repeat=3)))


def matched(wanted: Atoms, found: Atoms, labels: Labels, tolerance: float = _PRINTED) -> Labels | None:
    """The labels of `found`, in the axes and the order of `wanted`, if it is the same structure."""
    if not np.array_equal(np.sort(wanted.numbers), np.sort(found.numbers)):
        return None
    for rotation, order in (_in_cells if extended_axes(wanted).any() else _in_space)(wanted, found, tolerance):
        if np.array_equal(found.numbers[order], wanted.numbers) and len(set(order)) == len(order):
            stress = None
            if labels.stress is not None and wanted.pbc.all() and found.cell.rank == 3:
                turned = rotation.T @ voigt_6_to_full_3x3_stress(labels.stress) @ rotation
                stress = full_3x3_to_voigt_6_stress(turned) * found.get_volume() / wanted.get_volume()
            dipole, born = None, labels.born_effective_charges
            if labels.dipole is not None and not (wanted.pbc.any() or found.pbc.any()):
                dipole = moved_dipole(labels.dipole, rotation, found, wanted, state_of(wanted).charge or 0.0)
            if born is not None:
                born = rotation.T @ born[order] @ rotation
            return Labels(labels.energy, labels.forces[order] @ rotation, stress, dipole, born)
    return None


def _in_cells(wanted: Atoms, found: Atoms, tolerance: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rotations that take `found` to `wanted`, with the atom of `found` that lands on each of the other's."""
    if found.cell.rank < 3 or not np.isclose(found.get_volume(), wanted.get_volume(), rtol=2e-3):
        return
    cell, vectors = minkowski_reduce(wanted.cell)[0], _NEIGHBOURS @ minkowski_reduce(found.cell)[0]
    lengths = np.linalg.norm(vectors, axis=1)
    targets = wanted.positions @ np.linalg.inv(cell)
    anchor = int(np.bincount(wanted.numbers)[wanted.numbers].argmin())
    for triple in itertools.product(*(vectors[np.abs(lengths - np.linalg.norm(v)) < tolerance] for v in cell)):
        rotation = orthogonal_procrustes(triple, cell)[0]
        if np.abs(triple @ rotation - cell).max() > tolerance:
            continue
        places = found.positions @ np.linalg.inv(triple)
        origins = places[found.numbers == wanted.numbers[anchor]] - targets[anchor]
        tree = KDTree(places % 1 % 1, boxsize=1)  # Twice, since a tiny negative number first gives 1.
        for origin in origins:
            order = tree.query((targets + origin) % 1 % 1)[1]
            misses = places[order] - targets - origin
            if np.abs((misses - misses.round()) @ cell).max() < tolerance:
                yield rotation, order


def _in_space(wanted: Atoms, found: Atoms, tolerance: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Two atoms that are far from the centre, and not in line with it, fix the rotation but for a mirror."""
    targets, places = (atoms.positions - atoms.positions.mean(0) for atoms in map(in_one_piece, (wanted, found)))
    radii = np.linalg.norm(targets, axis=1)
    first = int(radii.argmax())
    anchors = [first, int(np.linalg.norm(np.cross(targets, targets[first]), axis=1).argmax())]
    alike = [np.flatnonzero(np.abs(np.linalg.norm(places, axis=1) - radii[k]) < 2 * tolerance) for k in anchors]
    for pair, hand in itertools.product(itertools.product(*alike), (1, -1)):
        own, theirs = targets[anchors], places[list(pair)]
        rough = orthogonal_procrustes([*theirs, hand * np.cross(*theirs)], [*own, np.cross(*own)])[0]
        order = KDTree(places @ rough).query(targets)[1]
        if np.abs(places[order] @ rough - targets).max() < tolerance:
            yield rough, order
