import numpy as np
import pytest
from ase.build import bulk, make_supercell, molecule
from ase.calculators.emt import EMT
from scipy.spatial.transform import Rotation
from support import alloy

from atomnn.learning.matching import matched
from atomnn.teachers import single_point


def as_a_program_leaves_it(atoms, random):
    image = atoms.copy()
    if image.pbc.all():
        basis = np.eye(3, dtype=int)[random.permutation(3)]
        basis[0] += random.integers(-2, 3) * basis[1]
        image = make_supercell(image, basis * round(np.linalg.det(basis)))
    turn = Rotation.random(rng=random).as_matrix()
    image.cell, image.positions = image.cell.array @ turn, image.positions @ turn + random.normal(size=3)
    image.wrap()
    image.positions = image.positions.round(5)
    return image[random.permutation(len(image))]


def rattled(atoms):
    atoms.rattle(0.05)
    return atoms


STRUCTURES = {
    "alloy": lambda seed: alloy(seed, (2, 1, 1)),
    "cubic cell": lambda seed: rattled(bulk("Cu", cubic=True).repeat(2)),
    "perfect": lambda seed: bulk("Cu", "hcp", a=2.5).repeat((2, 2, 1)),
    "molecule": lambda seed: rattled(molecule("CH3CH2OH")),
    "symmetric": lambda seed: molecule("C6H6"),
    "linear": lambda seed: molecule("HCN"),
}


@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.parametrize("seed", range(4))
def test_labels_come_back_in_the_axes_and_order_that_were_asked_for(name, seed):
    wanted = STRUCTURES[name](seed)
    found = as_a_program_leaves_it(wanted, np.random.default_rng(seed))
    labels, expected = matched(wanted, found, single_point(EMT(), found)), single_point(EMT(), wanted)
    assert labels.forces == pytest.approx(expected.forces, abs=5e-3)
    assert labels.stress is None if expected.stress is None else np.allclose(labels.stress, expected.stress, atol=1e-4)


@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.parametrize("change", ["moved", "exchanged", "scaled"])
def test_another_structure_does_not_match(name, change):
    wanted, found = STRUCTURES[name](0), STRUCTURES[name](0)
    if change == "moved":
        found.positions[0] += 0.02
    elif change == "exchanged":
        found.symbols[0] = "Ni"
    else:
        found.cell, found.positions = 1.01 * found.cell.array, 1.01 * found.positions
    assert matched(wanted, found, single_point(EMT(), found)) is None


def test_a_molecule_may_come_back_in_a_box_and_across_its_walls():
    wanted = rattled(molecule("CH3CH2OH"))
    found = wanted.copy()
    found.cell, found.pbc = [16, 16, 16], True
    found.wrap()
    labels = matched(wanted, found, single_point(EMT(), found))
    assert labels.stress is None
    assert labels.forces == pytest.approx(single_point(EMT(), wanted).forces, abs=1e-6)
