import copy
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch
from ase import Atom, Atoms, units
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from ase.filters import FrechetCellFilter
from ase.io import read, write
from ase.md.nptberendsen import NPTBerendsen
from ase.optimize import FIRE
from ase.stress import voigt_6_to_full_3x3_strain
from support import alloy, train, unguarded

import atomnn


def agrees(atoms, potential, tolerance=1e-9):
    """Compare the calculator, whatever it has been through, with a prediction from nothing."""
    expected = potential.predict(atoms)
    assert atoms.get_potential_energy() == pytest.approx(expected.energies[0], abs=tolerance)
    np.testing.assert_allclose(atoms.get_potential_energies(), expected.atom_energies[0], atol=tolerance)
    np.testing.assert_allclose(atoms.get_forces(), expected.forces[0], atol=tolerance)
    if atoms.cell.rank == 3:
        np.testing.assert_allclose(atoms.get_stress(), expected.stresses[0], atol=tolerance)


def test_every_property_matches_predict(potential, model_file):
    atoms = alloy(50)
    atoms.calc = atomnn.Calculator(model_file, threads=1)
    agrees(atoms, potential, 1e-5)
    # The free energy is the one whose slope is the force.
    force, energies = atoms.get_forces()[3, 0], []
    for step in (0.01, -0.02):
        atoms.positions[3, 0] += step
        energies.append(atoms.get_potential_energy(force_consistent=True))
    assert abs(force) > 0.05
    assert (energies[1] - energies[0]) / 0.02 == pytest.approx(force, abs=2e-3)


@unguarded
def test_one_calculator_follows_changing_structures(precise):
    atoms = alloy(0, (2, 2, 1))
    atoms.calc = calculator = atomnn.Calculator(precise)
    changes = [
        lambda: atoms.set_positions(atoms.positions[::-1]),
        lambda: atoms.set_atomic_numbers(atoms.numbers[::-1]),
        lambda: atoms.translate([-7, 0.1, 30]),
        atoms.wrap,
        atoms.pop,
        lambda: atoms.append(Atom("Cu", atoms.positions[0] + 1.2)),
        lambda: atoms.set_cell(atoms.cell * 1.02),
        lambda: atoms.set_pbc([True, False, True]),
        lambda: atoms.set_pbc(False),
        lambda: atoms.set_pbc(True),
        lambda: atoms.set_positions(atoms.positions + 1e-7 * np.eye(len(atoms), 3)),
    ]
    for change in changes:
        agrees(atoms, precise)
        change()
    agrees(atoms, precise)
    for name in ("stress", "stresses"):
        with pytest.raises(PropertyNotImplementedError, match="cell"):
            calculator.get_property(name, Atoms("CuAu", [[0, 0, 0], [0, 0, 2.4]]))


@unguarded
def test_it_stays_right_through_relaxation_and_npt(precise):
    atoms = alloy(4, (2, 2, 2))
    atoms.set_cell(atoms.cell * 1.06, scale_atoms=True)
    atoms.calc, start = atomnn.Calculator(precise), atoms.get_volume()
    relaxation = FIRE(FrechetCellFilter(atoms), logfile=None)
    relaxation.attach(lambda: agrees(atoms, precise), 3)
    assert relaxation.run(fmax=0.02, steps=300)
    assert atoms.get_volume() < 0.95 * start
    atoms.set_velocities(np.random.default_rng(0).normal(0, 0.05, (len(atoms), 3)))
    dynamics = NPTBerendsen(atoms, 4 * units.fs, temperature_K=1500, pressure_au=0.05, compressibility_au=5, taup=50)
    dynamics.attach(lambda: agrees(atoms, precise), 3)
    dynamics.run(100)


def test_an_atoms_stress_is_the_derivative_of_its_own_energy(precise, back_end):
    atoms = alloy(2)
    atoms.calc = atomnn.Calculator(precise)

    def energies(strain):
        strained = atoms.copy()
        strained.set_cell(atoms.cell @ voigt_6_to_full_3x3_strain(strain), scale_atoms=True)
        return precise.predict(strained).atom_energies[0]

    expected = np.array([energies(strain) - energies(-strain) for strain in 1e-6 * np.eye(6)]).T / 2e-6
    np.testing.assert_allclose(atoms.get_stresses() * atoms.get_volume(), expected, atol=1e-6)
    np.testing.assert_allclose(atoms.get_stresses().sum(0), atoms.get_stress(), atol=1e-12)


@unguarded
def test_copies_are_independent_and_work_in_another_process(potential):
    atoms = alloy(0)
    atoms.calc = atomnn.Calculator(potential)
    atoms.get_forces()
    twin = copy.deepcopy(atoms)
    twin.rattle(0.05)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_array_equal(pool.submit(Atoms.get_forces, twin).result(), twin.get_forces())
    agrees(twin, potential, 1e-5)
    agrees(atoms, potential, 1e-5)


@pytest.mark.parametrize(
    "options", [{"activation": "tanh", "hidden": [5]}, {"group_norm": 2}, {"descriptor": "behler"}]
)
def test_models_that_the_fused_kernel_does_not_fit(images, options):
    atoms = alloy(3, (1, 1, 1))
    atoms.calc = atomnn.Calculator(train(images, dtype="float64", **options))
    np.testing.assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms, 1e-5), atol=1e-6)
    np.testing.assert_allclose(atoms.get_stress(), calculate_numerical_stress(atoms, 1e-6), atol=1e-7)


@unguarded
def test_atoms_that_meet_between_two_searches_are_named(potential):
    atoms = alloy(0)
    atoms.positions[5] = atoms.positions[2] + [0.3, 0, 0]
    atoms.calc = atomnn.Calculator(potential)
    atoms.get_forces()
    atoms.positions[5] = atoms.positions[2]
    with pytest.raises(atomnn.InputError, match="atoms 2 and 5 are in the same place"):
        atoms.get_forces()


def test_a_refused_structure_leaves_no_stale_result(potential):
    atoms = alloy(0)
    atoms.calc = atomnn.Calculator(potential)
    atoms.get_potential_energy()
    atoms.positions[0] = np.nan
    for _ in range(2):
        with pytest.raises(atomnn.InputError, match="NaN"):
            atoms.get_potential_energy()


def test_no_global_state_changes(potential, model_file):
    before = torch.get_num_threads(), torch.get_rng_state().tolist()
    atomnn.Calculator(model_file, threads=2).get_forces(alloy(0))
    atomnn.Calculator(potential, dtype=np.float64, device="cpu").get_forces(alloy(0))
    assert (torch.get_num_threads(), torch.get_rng_state().tolist()) == before
    assert potential.describe()["architecture"]["dtype"] == "float32"


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_forces_come_with_autograd_switched_off(potential, model_file, mode):
    with mode():
        forces = atomnn.Calculator(model_file, dtype="float32").get_forces(alloy(0))
    np.testing.assert_allclose(forces, potential.predict(alloy(0)).forces[0], atol=1e-5)


@pytest.mark.parametrize("name", ["md.traj", "md.xyz"])
def test_ase_writes_its_results(potential, tmp_path, name):
    atoms = alloy(0)
    atoms.calc = atomnn.Calculator(potential)
    energy = atoms.get_potential_energy()
    write(tmp_path / name, atoms)
    assert read(tmp_path / name).get_potential_energy() == energy


@pytest.mark.parametrize("options", [{"device": "cuda:99"}, {"device": "abacus"}, {"dtype": "int8"}, {"threads": 0}])
def test_bad_options_are_refused(potential, options):
    with pytest.raises(atomnn.InputError, match=next(iter(options))):
        atomnn.Calculator(potential, **options)


def test_ase_takes_the_results_after_atomnns_own_properties_were_asked_for(potential):
    atoms = alloy(0)
    atoms.calc = calculator = atomnn.Calculator(potential)
    for name in ("force_uncertainty", "committee_energies"):
        value = calculator.get_property(name, atoms)
        assert name in calculator.results
        np.testing.assert_array_equal([calculator.results[name], calculator.results.get(name)], [value, value])
    assert calculator.export_properties()["energy"] == atoms.get_potential_energy()
    np.testing.assert_array_equal(SinglePointCalculator(atoms, **calculator.results).get_forces(), atoms.get_forces())
    atoms.rattle(0.02)
    atoms.get_forces()
    assert "force_uncertainty" not in calculator.results


def test_it_keeps_a_copy_of_the_last_structure(potential):
    atoms = alloy(50)
    atoms.calc, atoms.info = atomnn.Calculator(potential), {"steps": [1]}
    atoms.set_constraint(FixAtoms([2]))
    atoms.set_momenta(np.ones((len(atoms), 3)))
    energy, before = atoms.get_potential_energy(), atoms.copy()
    atoms.rattle()
    atoms.info["steps"].append(2)
    kept = atoms.calc.atoms
    assert (kept, kept.info, kept.constraints[0].index.tolist()) == (before, before.info, [2])
    assert (kept.get_momenta() == before.get_momenta()).all()
    assert atoms.calc.check_state(before) == []
    assert atoms.calc.check_state(atoms) == ["positions"]
    assert atoms.calc.check_state(atoms, 0.1) == []
    assert atoms.calc.get_potential_energy() == energy
