import numpy as np
import pytest
import torch
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError
from ase.io import read, write
from support import alloy

import atomnn


def test_every_property_matches_predict(potential, model_file):
    atoms = alloy(50)
    atoms.calc, expected = atomnn.Calculator(model_file, threads=1), potential.predict(atoms)
    assert atoms.get_potential_energy() == atoms.get_potential_energy(force_consistent=True) == expected.energies[0]
    np.testing.assert_array_equal(atoms.get_potential_energies(), expected.atom_energies[0])
    np.testing.assert_array_equal(atoms.get_forces(), expected.forces[0])
    np.testing.assert_array_equal(atoms.get_stress(), expected.stresses[0])


def test_one_calculator_follows_changing_structures(potential):
    calculator = atomnn.Calculator(potential)
    for atoms in (alloy(0), alloy(1, (1, 1, 1)), molecule := Atoms("CuAu", [[0, 0, 0], [0, 0, 2.4]])):
        assert calculator.get_potential_energy(atoms) == potential.predict(atoms).energies[0]
    with pytest.raises(PropertyNotImplementedError, match="cell"):
        calculator.get_stress(molecule)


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
    np.testing.assert_array_equal(forces, potential.predict(alloy(0)).forces[0])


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
