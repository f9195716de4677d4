"""The lists with a skin, against ASE's neighbour list."""

import numpy as np
import pytest
from ase import Atoms
from ase.neighborlist import neighbor_list

from atomnn.geometry import neighbors, verlet
from atomnn.geometry.verlet import VerletList, find_candidates
from atomnn.reading.labels import structure

CUTOFF = 3.5


def random_atoms(random):
    count = random.choice([1, 2, 7, 20, 60])
    side = 2.5 * np.cbrt(count)
    cell, pbc = side * (np.eye(3) + random.normal(0, 0.15, (3, 3))), random.random(3) < 0.6
    cell[1] += random.integers(-2, 3) * cell[0] * pbc[0]
    positions = (random.random((count, 3)) + random.integers(-3, 4, (count, 3)) * pbc) @ cell
    return Atoms(random.integers(1, 4, count), positions, cell=cell * (pbc | (random.random() < 0.5))[:, None], pbc=pbc)


def check(pairs, images):
    i = np.repeat(np.arange(len(pairs.species)), np.diff(pairs.offsets))
    vectors = pairs.positions[pairs.neighbors] - pairs.positions[i] + pairs.shifts[pairs.shift_index]
    found = np.column_stack([i, pairs.neighbors, vectors])[np.linalg.norm(vectors, axis=1) < CUTOFF]
    expected, first = [], 0
    for atoms in images:
        a, b, between = neighbor_list("ijD", atoms, CUTOFF)
        expected.extend(np.column_stack([first + a, first + b, between]))
        first += len(atoms)

    def in_order(rows):
        rows = np.reshape(rows, (-1, 5))
        return rows[np.lexsort([rows[:, 2:] @ [0.31, 0.57, 0.83], rows[:, 1], rows[:, 0]])]

    np.testing.assert_allclose(in_order(found), in_order(expected), atol=1e-9)
    assert pairs.longest == np.diff(pairs.offsets).max()
    assert sorted(pairs.tiles[pairs.tiles >= 0]) == list(range(first))
    assert all(len(set(pairs.species[tile[tile >= 0]])) == 1 for tile in pairs.tiles)


@pytest.mark.parametrize("many_atoms", [20_000, 0])
def test_a_batch_of_any_frames(monkeypatch, many_atoms):
    monkeypatch.setattr(verlet, "_MANY_ATOMS", many_atoms)
    random = np.random.default_rng(0)
    images = [random_atoms(random) for _ in range(25)]
    species = np.concatenate([atoms.numbers for atoms in images])
    check(find_candidates([structure(atoms, "test", 0) for atoms in images], species, CUTOFF, 1), images)


@pytest.mark.parametrize("seed", range(8))
def test_narrowing_the_voids_between_lumps_changes_no_pair(seed, monkeypatch):
    monkeypatch.setattr(neighbors, "_FEW_ATOMS", 0)
    random = np.random.default_rng(seed)
    cell, pbc = 160 * (np.eye(3) + random.normal(0, 0.1, (3, 3))), random.random(3) < 0.6
    centres = np.vstack([[0, 0, 0], random.random((3, 3))]) @ cell  # The first lump lies across the boundaries.
    positions = np.repeat(centres, 30, 0) + random.normal(0, 2.5, (120, 3))
    atoms = Atoms("H120", positions + (random.integers(-2, 3, (120, 3)) * pbc) @ cell, cell=cell, pbc=pbc)
    frame = structure(atoms, "test", 0)
    check(pairs := find_candidates([frame], atoms.numbers, CUTOFF, 1), [atoms])
    unwrapped = neighbors.find_neighbors(frame, np.zeros(120, np.int64), CUTOFF, np.dtype(float))
    assert unwrapped.sizes[2] == len(pairs.neighbors) > 300
    assert np.linalg.norm(unwrapped.vectors, axis=1).max() < CUTOFF


def numbers_of(frames):
    return frames[0].numbers


@pytest.mark.parametrize("seed", range(12))
def test_no_pair_is_missed_whatever_happens_between_steps(seed):
    random, follow = np.random.default_rng(seed), VerletList(CUTOFF, numbers_of)
    atoms, lists = random_atoms(random), []
    velocities = random.normal(0, 0.04, atoms.positions.shape)
    for _ in range(30):
        atoms.positions += velocities
        event = random.integers(12)
        if event < 4:
            strain = np.eye(3) * 0.98 + random.normal(0, 0.015, (3, 3))
            atoms.set_cell(atoms.cell @ strain)
            atoms.positions = atoms.positions @ strain if event else atoms.positions
        elif event == 4:
            atoms.wrap()
        elif event == 5:
            atoms = atoms[random.permutation(len(atoms))]
        elif event == 6:
            atoms.pbc = (random.random(3) < 0.6) & atoms.cell.any(1)
        check(pairs := follow(structure(atoms, "test", 0), 1), [atoms])
        lists.append(pairs.neighbors)
    assert len(set(map(id, lists))) < 25


def test_a_steady_squeeze_brings_in_far_pairs():
    atoms, follow = Atoms("H", cell=[4.6, 4.6, 4.6], pbc=True), VerletList(CUTOFF, numbers_of)
    for _ in range(16):
        check(follow(structure(atoms, "test", 0), 1), [atoms])
        atoms.set_cell(atoms.cell * 0.96, scale_atoms=True)
