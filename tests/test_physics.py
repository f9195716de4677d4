import custom
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc111
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.md.verlet import VelocityVerlet
from ase.stress import voigt_6_to_full_3x3_stress
from scipy.spatial.transform import Rotation
from support import alloy, alloys, emt, train, unguarded, with_results

import atomnn
from atomnn.descriptors import DESCRIPTORS

pytestmark = unguarded


def rattled(atoms):
    atoms.rattle(0.05, seed=1)
    return atoms


def left_handed():
    atoms = alloy(1)
    atoms.set_cell(atoms.cell[[1, 0, 2]])
    return atoms


def wire():
    return Atoms("CuAu", [[0, 0, 0], [0.4, 0.2, 2.4]], cell=[0, 0, 4.9], pbc=[0, 0, 1])


STRUCTURES = {
    "alloy": alloy(100),
    "smaller than the cutoff": Atoms("Au", cell=[[0, 2, 2.1], [2, 0.1, 2], [2.05, 2, 0]], pbc=True),
    "left-handed": left_handed(),
    "slab with a zero vector": rattled(fcc111("Ag", (2, 1, 3))),
    "wire": wire(),
    "collinear": Atoms("CuAuCu", [[0, 0, -2.3], [0, 0, 0], [0, 0, 2.5]]),
    "nearly alone": Atoms("CuAu", [[0, 0, 0], [2, 2, 2]]),
}
each_structure = pytest.mark.parametrize("atoms", STRUCTURES.values(), ids=STRUCTURES)


def predict(potential, atoms):
    result = potential.predict([atoms])
    return result.energies[0], result.forces[0], result.stresses[0]


@each_structure
def test_forces_and_stress_match_finite_differences(precise, atoms, back_end):
    atoms = atoms.copy()
    atoms.calc = atomnn.Calculator(precise)
    np.testing.assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms, 1e-5), rtol=1e-6, atol=1e-6)
    if atoms.cell.rank == 3:
        np.testing.assert_allclose(atoms.get_stress(), calculate_numerical_stress(atoms, 1e-6), rtol=1e-6, atol=1e-7)


@each_structure
def test_float32_is_close_to_float64(potential, precise, atoms):
    for low, high in zip(predict(potential, atoms)[:2], predict(precise, atoms)[:2], strict=True):
        np.testing.assert_allclose(low, high, atol=2e-5 * max(1, np.abs(high).max()))


@each_structure
@pytest.mark.parametrize("mirror", [1, -1])
def test_rotation_reflection_translation_and_permutation(precise, atoms, mirror):
    random = np.random.default_rng(len(atoms))
    matrix, order = mirror * Rotation.random(rng=random).as_matrix(), random.permutation(len(atoms))
    moved = atoms[order]
    moved.positions = moved.positions @ matrix + random.normal(0, 10, 3)
    moved.set_cell(atoms.cell @ matrix)
    (energy, forces, stress), after = predict(precise, atoms), predict(precise, moved)
    assert after[0] == pytest.approx(energy, abs=1e-9)
    np.testing.assert_allclose(after[1], forces[order] @ matrix, atol=1e-9)
    if stress is not None:
        expected = matrix.T @ voigt_6_to_full_3x3_stress(stress) @ matrix
        np.testing.assert_allclose(voigt_6_to_full_3x3_stress(after[2]), expected, atol=1e-10)


@each_structure
def test_a_supercell_has_the_multiple_of_the_energy(precise, atoms):
    repeat = np.where(atoms.pbc, [2, 3, 4], 1)
    (energy, forces, stress), larger = predict(precise, atoms), predict(precise, atoms * tuple(repeat))
    assert larger[0] == pytest.approx(repeat.prod() * energy, abs=1e-8)
    np.testing.assert_allclose(larger[1], np.tile(forces, (repeat.prod(), 1)), atol=1e-9)
    assert larger[2] == pytest.approx(stress, abs=1e-10)


@each_structure
def test_a_periodic_atom_has_the_energy_that_it_has_inside_a_cluster(precise, atoms):
    repeat = np.where(atoms.pbc, 7, 1)
    cluster = atoms * tuple(repeat)
    cluster.pbc = False
    inside = precise.predict(cluster).atom_energies[0].reshape(-1, len(atoms))[repeat.prod() // 2]
    np.testing.assert_allclose(precise.predict(atoms).atom_energies[0], inside, atol=1e-9)


def test_unwrapped_atoms_in_a_sheared_cell_are_the_same_crystal(potential):
    atoms, other = alloy(5), alloy(5)
    other.positions += np.random.default_rng(0).integers(-1000, 1000, (len(atoms), 3)) @ atoms.cell
    other.set_cell(np.array([[1, 0, 0], [5, 1, 0], [-3, 4, 1]]) @ atoms.cell)
    for first, second in zip(predict(potential, atoms), predict(potential, other), strict=True):
        np.testing.assert_allclose(first, second, atol=1e-5)


def test_energy_and_forces_are_continuous_at_the_cutoff(precise):
    def at(distance):
        return predict(precise, Atoms("CuAuAg", [[-2.5, 0, 0], [0, 0, 0], [distance, 0, 0]]))

    inside, outside = at(5 - 1e-7), at(5 + 1e-7)
    assert inside[0] == pytest.approx(outside[0], abs=1e-10)
    np.testing.assert_allclose(inside[1], outside[1], atol=1e-5)
    assert not outside[1][2].any()
    assert np.abs(at(4.5)[1][2]).max() > 1e-3


@pytest.mark.parametrize("max_atoms", [1, 5, 1000])
def test_a_frame_has_the_same_energy_alone_and_in_any_batch(precise, max_atoms):
    images = [*STRUCTURES.values(), Atoms("Ag")]
    together = precise.predict(images, max_atoms=max_atoms)
    for k, atoms in enumerate(images):
        energy, forces, stress = predict(precise, atoms)
        assert together.energies[k] == pytest.approx(energy, abs=1e-10)
        assert together.atom_energies[k].sum() == pytest.approx(energy, abs=1e-10)
        np.testing.assert_allclose(together.forces[k], forces, atol=1e-10)
        assert together.stresses[k] == pytest.approx(stress, abs=1e-12)


def test_dynamics_conserve_energy(potential):
    atoms = alloy(3, (2, 2, 2))
    atoms.calc = atomnn.Calculator(potential)
    start = atoms.get_total_energy()
    VelocityVerlet(atoms, 2 * units.fs).run(200)
    assert atoms.get_kinetic_energy() > 0.5
    assert atoms.get_total_energy() == pytest.approx(start, abs=2e-3)


def test_features_that_never_vary_do_not_amplify_rounding():
    """In perfect fcc crystals the density vanishes for l = 1 to 3."""
    crystals = [emt(bulk("Cu", a=a)) for a in np.linspace(3.4, 3.8, 12)]
    potential = train(crystals, epochs=300, validation=0)
    assert atomnn.evaluate(potential, crystals).energy_rmse < 0.005
    turned = bulk("Cu", a=3.6) * 2
    turned.rotate(37, (1, 2, 3), rotate_cell=True)
    energy, forces, _ = predict(potential, turned)
    assert energy / 8 == pytest.approx(predict(potential, bulk("Cu", a=3.6))[0], abs=1e-5)
    assert np.abs(forces).max() < 1e-3


def test_totals_of_a_hundred_thousand_electronvolts_keep_their_precision():
    images = alloys(12)
    offsets = np.array([-1234.5678 * atoms.numbers.sum() / 4 for atoms in images])
    shifted = [
        with_results(atoms, **atoms.calc.results | {"energy": atoms.get_potential_energy() + offset})
        for atoms, offset in zip(images, offsets, strict=True)
    ]
    assert offsets.max() < -1e5 * 0.7
    plain, large = (train(data, epochs=5).predict(images).energies for data in (images, shifted))
    np.testing.assert_allclose(large - offsets, plain, atol=1e-4)


# A check from above, and a descriptor that it must catch
FAULTS = {
    "forces": (lambda p: test_forces_and_stress_match_finite_differences(p, alloy(100), None), custom.WrongSlope),
    "dynamics": (test_dynamics_conserve_energy, custom.WrongSlope),
    "rotation": (lambda p: test_rotation_reflection_translation_and_permutation(p, alloy(100), 1), custom.Anisotropic),
    "cutoff": (test_energy_and_forces_are_continuous_at_the_cutoff, custom.Abrupt),
    "supercell": (lambda p: test_a_supercell_has_the_multiple_of_the_energy(p, alloy(100)), custom.Nonlocal),
    "cluster": (lambda p: test_a_periodic_atom_has_the_energy_that_it_has_inside_a_cluster(p, wire()), custom.Nonlocal),
    "batch": (lambda p: test_a_frame_has_the_same_energy_alone_and_in_any_batch(p, 1000), custom.Nonlocal),
}


@pytest.mark.parametrize(("check", "broken"), FAULTS.values(), ids=FAULTS)
def test_the_checks_pass_a_sound_model_and_catch_a_broken_one(images, monkeypatch, tmp_path, check, broken):
    monkeypatch.setitem(DESCRIPTORS, "custom", custom.Moments)
    options = {"isolated_energies": {"Cu": 3.51, "Ag": 2.96, "Au": 3.8}, "epochs": 10, "batch_size": 3}
    train(images, descriptor="custom", dtype="float64", **options).save(path := tmp_path / "model.safetensors")
    check(atomnn.load(path))
    monkeypatch.setitem(DESCRIPTORS, "custom", broken)
    with pytest.raises(AssertionError):
        check(atomnn.load(path))
