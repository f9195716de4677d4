import numpy as np
import pytest
from ase import Atoms
from ase.build import add_adsorbate, bulk, fcc111, molecule
from ase.constraints import FixAtoms
from oracles import cu3au, disguised

from atomnn import InputError
from atomnn.inspection.topology import covalent_bonds
from atomnn.learning import cells
from atomnn.learning.systems import alloys, seeds, systems_of
from atomnn.options import Learning
from atomnn.reading.state import state_of


def systems(*structures, **options):
    return systems_of(structures, Learning.checked(options))


def shortest(atoms):
    return (atoms.get_all_distances(mic=True) + 9 * np.eye(len(atoms))).min()


@pytest.mark.parametrize("unit", [bulk("Cu"), bulk("Mg"), bulk("LiCl", "rocksalt", a=5.1), cu3au(3.7)], ids=str)
@pytest.mark.parametrize("most", [8, 30, 64])
def test_any_cell_of_a_crystal_gives_the_same_small_one(unit, most):
    (plain,), (other,) = systems(unit, cell_atoms=most), systems(disguised(unit, 0).repeat(3), cell_atoms=most)
    assert most / 2 <= len(plain.atoms) == len(other.atoms) <= most
    assert plain.atoms.get_volume() / len(plain.atoms) == pytest.approx(unit.get_volume() / len(unit))
    assert shortest(plain.atoms) == pytest.approx(shortest(unit.repeat(3)))


def test_an_antiferromagnet_keeps_its_moments():
    atoms = bulk("Cr", cubic=True)
    atoms.set_initial_magnetic_moments([1, -1])
    (system,), options = systems(atoms, cell_atoms=16), Learning.checked({})
    for image in seeds(system, 2, options, np.random.default_rng(0)):
        moments, distances = image.get_initial_magnetic_moments(), image.get_all_distances(mic=True)
        assert sorted(moments) == [-1] * 8 + [1] * 8
        assert (moments[distances.argsort()[:, 1]] == -moments).mean() > 0.8


@pytest.mark.parametrize("seed", range(3))
def test_seeds_keep_a_molecules_bonds_and_differ(seed):
    (system,), options = systems(molecule("trans-butane")), Learning.checked({"temperature": 600})
    found = list(seeds(system, 6, options, np.random.default_rng(seed)))
    assert all(system.bonds <= covalent_bonds(atoms, 1.55) and shortest(atoms) > 0.8 for atoms in found)
    assert np.ptp([np.cos(np.radians(atoms.get_dihedral(0, 1, 2, 3))) for atoms in found]) > 0.3


def test_a_molecule_becomes_a_liquid_only_on_request():
    (alone,), (liquid,) = systems(molecule("H2O")), systems(molecule("H2O"), explore="melt")
    assert (alone.dimensions, liquid.dimensions, liquid.n_molecules) == (0, 3, 21)
    assert len(covalent_bonds(liquid.atoms, 1.5)) == 42


def test_two_metals_give_alloys_of_every_composition_and_a_fitting_volume():
    found = [own.atoms for own in alloys(systems(bulk("Cu"), bulk("Au")), 8, np.random.default_rng(0))]
    shares = np.array([np.mean(atoms.symbols == "Au") for atoms in found])
    assert np.diff(np.sort([0, *shares, 1])).max() < 0.4
    volumes = np.interp(shares, [0, 1], [bulk("Cu").get_volume(), bulk("Au").get_volume()])
    assert [atoms.get_volume() / len(atoms) for atoms in found] == pytest.approx(volumes, rel=0.02)


def test_a_salt_is_cut_only_where_it_has_no_dipole():
    (system,) = systems(bulk("NaCl", "rocksalt", a=5.6))
    slabs = system.slabs(64)
    assert len(slabs) == 2
    for slab in slabs:
        assert np.where(slab.symbols == "Na", 1, -1) @ slab.positions[:, 2] == pytest.approx(0, abs=1e-6)


def test_a_slab_is_repeated_only_within_its_plane():
    slab = fcc111("Cu", (1, 1, 4), vacuum=8, periodic=True)
    repeated = cells.roundest(slab, 40)
    assert len(repeated) == 36
    assert np.ptp(repeated.positions[:, 2]) == pytest.approx(np.ptp(slab.positions[:, 2]))


def test_a_slab_is_used_as_it_is_unless_it_is_one_cell_wide():
    slab = fcc111("Pt", (3, 3, 3), vacuum=7, periodic=True)
    add_adsorbate(slab, "O", 1.3, "fcc")
    assert systems(slab)[0].atoms == slab
    narrow = fcc111("Pt", (1, 1, 3), vacuum=7, periodic=True)
    narrow.constraints = FixAtoms([0])
    atoms = systems(narrow)[0].atoms
    assert len(atoms) > 12
    assert sorted(atoms.constraints[0].index) == np.flatnonzero(atoms.positions[:, 2] < 7.1).tolist()


def test_fixed_atoms_hold_a_crystals_cell_too():
    crystal = bulk("Cu", cubic=True).repeat(2)
    crystal.constraints = FixAtoms([0, 5])
    for atoms in seeds(systems(crystal)[0], 3, Learning.checked({}), np.random.default_rng(0)):
        assert np.flatnonzero((atoms.positions == crystal.positions).all(1)).tolist() == [0, 5]


def test_a_neutral_salt_may_lose_an_ion():
    (salt := bulk("NaCl", "rocksalt", a=5.6)).info["charge"] = 0
    salt.set_initial_charges([1, -1])
    assert state_of(systems(salt)[0].atoms[1:]).charge is None


def test_what_cannot_be_learnt_from_is_refused():
    glass = bulk("Cu").repeat(7)
    glass.rattle(0.1)
    for atoms, words in ((Atoms("Cu"), "a lone atom"), (glass, "343 atoms.*--cell-atoms 343")):
        with pytest.raises(InputError, match=words):
            systems(atoms)
