import numpy as np
import pytest
import torch
from ase import Atoms
from ase.neighborlist import neighbor_list

from atomnn import InputError
from atomnn.geometry.environments import Environments
from atomnn.geometry.neighbors import find_neighbors
from atomnn.reading.labels import structure


def pairs(atoms, cutoff=4.0):
    arrays = find_neighbors(structure(atoms, "test", 0), atoms.numbers - 1, cutoff, np.dtype("float64"))
    found = Environments.join([arrays], 3, torch.device("cpu"))
    i = found.sublist_atoms[found.pair_sublists].numpy()
    j = i + arrays.steps
    assert (atoms.numbers[j] - 1 == arrays.sublist_species[found.pair_sublists.numpy()]).all()
    return i, j, arrays.vectors


def in_order(i, j, vectors):
    table = np.column_stack([i, j, vectors])
    return table[np.lexsort(table.round(6).T)]


@pytest.mark.parametrize("seed", range(48))
def test_pairs_match_ase_in_awkward_cells(seed):
    """Small, sheared and left-handed cells, unwrapped atoms, and zero vectors where nothing repeats."""
    random = np.random.default_rng(seed)
    pbc = np.array([seed & 1, seed & 2, seed & 4], bool)
    cell = np.diag(random.uniform(2, 6, 3) * random.choice([-1, 1], 3)) + random.normal(0, 0.4, (3, 3))
    cell[1] += random.integers(4) * cell[0]
    count = random.integers(1, 7)
    positions = (random.random((count, 3)) + random.integers(-3, 4, (count, 3)) * pbc) @ cell
    atoms = Atoms(random.integers(1, 4, count), positions, cell=cell * (pbc | (seed & 8 > 0))[:, None], pbc=pbc)
    np.testing.assert_allclose(in_order(*pairs(atoms)), in_order(*neighbor_list("ijD", atoms, 4.0)), atol=1e-9)


def test_a_thin_looking_cell_of_an_ordinary_lattice_is_accepted():
    cubic = Atoms("H", cell=3 * np.eye(3), pbc=True)
    sheared = Atoms("H", cell=[[3, 0, 0], [3000, 3, 0], [0, 300, 3]], pbc=True)
    np.testing.assert_allclose(in_order(*pairs(sheared)), in_order(*pairs(cubic)), atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"cell": 1e5 * np.eye(3), "pbc": True}])
def test_far_flung_atoms_cost_nothing(options):
    atoms = Atoms("H3", [[0, 0, 0], [0, 0, 1], [4e4, 4e4, -4e4]], **options)
    assert sorted(pairs(atoms)[0]) == [0, 1]


@pytest.mark.parametrize(
    ("atoms", "message"),
    [
        (Atoms("H3", [[0, 0, 0], [1, 1, 1], [1, 1, 1]]), "atoms 1 and 2 are in the same place"),
        (Atoms("H2", [[0, 0, 0], [3, 0, 0]], cell=[3, 3, 3], pbc=True), "same place across the periodic boundary"),
        (Atoms("H", cell=[3, 3, 1e-6], pbc=True), "nearly flat"),
        (Atoms("H", cell=[[3, 0, 0], [0, 3, 0], [3, 3, 1e-4]], pbc=True), "nearly flat"),
        (Atoms("H", cell=[[3, 0, 0], [0, 3, 0], [1.3, 0.7, 0]], pbc=True), "nearly flat"),
        (Atoms("H", cell=[[30, 0, 0], [0, 30, 0], [13.37, 7.1, 1e-4]], pbc=True), "nearly flat"),
        (Atoms("H", cell=[[3, 0, 0], [6, 1e-7, 0], [0, 0, 0]], pbc=[1, 1, 0]), "nearly flat"),
        (Atoms("H", cell=[0.3, 0.3, 0.3], pbc=True), "not in Å"),
        (Atoms("H", cell=[3, 3, 0], pbc=True), "cell vector 3 is zero"),
    ],
)
def test_impossible_geometry_is_refused(atoms, message):
    with pytest.raises(InputError, match=message):
        pairs(atoms)


@pytest.mark.parametrize("pbc", [False, True])
def test_too_many_neighbours_are_refused_before_the_search(pbc):
    atoms = Atoms(
        "Cu" * 200_000, np.random.default_rng(0).uniform(0, 40 if pbc else 10, (200_000, 3)), cell=[40] * 3, pbc=pbc
    )
    with pytest.raises(InputError, match="where the limit is 5000"):
        find_neighbors(structure(atoms, "a", 0), np.zeros(len(atoms), np.int64), 10.0, np.dtype(np.float32))


@pytest.mark.parametrize("shift", [0, -4.2, 1.3])
def test_a_dense_lump_is_refused_wherever_it_lies(shift):
    atoms = Atoms("Cu8000", np.indices((20, 20, 20)).reshape(3, -1).T * 0.45 + shift)
    with pytest.raises(InputError, match="where the limit is 5000"):
        find_neighbors(structure(atoms, "a", 0), np.zeros(len(atoms), np.int64), 5.0, np.dtype(np.float32))
