"""A model answers only for the charges and spins that it was trained on."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from ase.io import read, write
from support import VERSIONS, alloy, emt, train, with_results

import atomnn
from atomnn import ExtrapolationWarning, InputError

pytestmark = pytest.mark.filterwarnings("ignore::atomnn.errors.AtomnnWarning")


def stating(name, **info):
    atoms = molecule(name) if isinstance(name, str) else name.copy()
    atoms.info = info
    atoms.set_initial_magnetic_moments(None)
    return atoms


def frames(atoms, count=4):
    found = [atoms.copy() for _ in range(count)]
    for seed, image in enumerate(found):
        image.rattle(0.05, seed=seed)
    return list(map(emt, found))


def fit(images, **options):
    return train(images, validation=0, epochs=1, **options)


def energy(model, atoms):
    """By both ways in, which must agree, also in refusing."""
    try:
        expected = model.predict(atoms).energies[0]
    except InputError as error:
        with pytest.raises(InputError, match=str(error).partition(": ")[2][:30]):
            atomnn.Calculator(model).get_potential_energy(atoms)
        raise
    assert atomnn.Calculator(model).get_potential_energy(atoms) == pytest.approx(expected, abs=1e-4)
    return expected


@pytest.fixture(scope="module")
def neutral(tmp_path_factory):
    fit(frames(stating("H2O"))).save(path := tmp_path_factory.mktemp("neutral") / "model.safetensors")
    return atomnn.load(path)


@pytest.mark.parametrize("info", [{"charge": 1}, {"total_charge": -1}, {"multiplicity": 3}, {"total_spin": 2}])
def test_another_state_is_refused(neutral, info):
    with pytest.raises(InputError, match="only with charge 0 and the lowest spin"):
        energy(neutral, stating("H2O", **info))


def test_its_own_state_may_be_stated(neutral):
    assert energy(neutral, stating("H2O", charge=0, spin=1)) == energy(neutral, stating("H2O"))
    assert energy(neutral, stating("OH", multiplicity=2)) == energy(neutral, stating("OH"))


def test_a_calculator_notices_a_state_that_changes_alone(neutral):
    atoms = stating("H2O")
    atoms.calc = atomnn.Calculator(neutral)
    atoms.get_forces()
    atoms.info["charge"] = 1
    with pytest.raises(InputError, match="a charge of 1"):
        atoms.get_forces()
    del atoms.info["charge"]
    atoms.set_initial_charges([1, 0, 0])
    with pytest.raises(InputError, match="a charge of 1"):
        atoms.get_forces()


def test_moments_of_a_higher_spin_do_not_pass_in_silence(neutral):
    (atoms := stating("H2O")).set_initial_magnetic_moments([2, 0, 0])
    with pytest.warns(ExtrapolationWarning, match="suggest a multiplicity of 3"):
        energy(neutral, atoms)


def test_the_commands_refuse_too_and_info_names_the_state(neutral, cli):
    neutral.save("model.safetensors")
    write("ions.xyz", frames(stating("H2O", charge=1)))
    for command in (["predict", "-o", "out.xyz"], ["evaluate"]):
        status, _, said = cli(command[0], "model.safetensors", "ions.xyz", *command[1:])
        assert (status, "ions.xyz, frame 0: it states a charge of 1" in " ".join(said.split())) == (2, True)
    assert "charge 0 and the lowest spin" in cli("info", "model.safetensors")[1]


def test_no_state_means_the_only_one_trained(tmp_path):
    lone = [with_results(stating(Atoms(symbol), multiplicity=m), energy=-1.0) for symbol, m in (("O", 3), ("H", 2))]
    model = fit(frames(stating("H2O", charge=1)) + lone)
    expected = energy(model, stating("H2O", charge=1, multiplicity=2))
    assert energy(model, stating("H2O")) == energy(model, stating("H2O", spin=2)) == expected
    with pytest.raises(InputError, match="only with charge 1"):
        energy(model, stating("H2O", charge=0))
    assert energy(model, stating(Atoms("O"), charge=0, multiplicity=3)) == pytest.approx(-1)
    with pytest.raises(InputError, match="lone O atom only for a multiplicity of 3"):
        energy(model, stating(Atoms("O"), multiplicity=1))
    # Frames that the guard saves go to a teacher, which must learn of the charge.
    stretched = stating("H2O", total_charge=1)
    stretched.positions *= 3
    atomnn.Calculator(model, save_extrapolations=tmp_path / "new.xyz").get_forces(stretched)
    assert read(tmp_path / "new.xyz").info["charge"] == 1


def test_each_composition_keeps_its_own_state():
    model = fit(
        frames(stating("H2O")) + frames(stating("OH", charge=-1)) + frames(stating("CH2_s3B1d", multiplicity=3))
    )
    for atoms in (stating("OH", charge=-1), stating("CH2_s3B1d", multiplicity=3), stating("H2O2", charge=0)):
        assert energy(model, atoms) == energy(model, stating(atoms))
    for atoms in (stating("H2O", charge=-1), stating("OH", charge=0), stating("CH2_s3B1d", multiplicity=1)):
        with pytest.raises(InputError, match=f"trained on {atoms.get_chemical_formula()} only with"):
            energy(model, atoms)


def test_the_moments_of_all_frames_of_a_molecule_give_its_state():
    model = fit(frames(stating("H2O")) + frames(molecule("O2")))
    assert energy(model, stating("O2", multiplicity=3)) == energy(model, stating("O2"))
    with pytest.raises(InputError, match="trained on O2 only with"):
        energy(model, stating("O2", multiplicity=1))


def test_a_composition_in_two_states_is_ambiguous_and_a_blend_if_the_networks_are_not_told(neutral):
    images = frames(stating("H2O")) + frames(stating("H2O", charge=1))
    with pytest.raises(InputError, match="say which is meant"):
        energy(model := fit(images), stating("H2O"))
    assert energy(model, stating("H2O", charge=1)) != energy(model, stating("H2O", charge=0))
    with pytest.warns(ExtrapolationWarning, match="a blend"):
        energy(fit(images, init=neutral), stating("H2O", charge=1))


def test_fine_tuning_moves_a_composition_to_its_new_state(neutral):
    tuned = fit(frames(stating("H2O", charge=1)), init=neutral)
    assert energy(tuned, stating("H2O", charge=1)) == energy(tuned, stating("H2O"))
    with pytest.raises(InputError, match="only with charge 1"):
        energy(tuned, stating("H2O", charge=0))


@pytest.mark.parametrize("with_neutral", [True, False])
def test_a_lone_ion_sets_no_energy(with_neutral):
    ion, atom = with_results(stating(Atoms("O"), charge=-1), energy=-9.0), with_results(Atoms("O"), energy=-7.0)
    with pytest.warns(atomnn.errors.AtomnnWarning, match="frame 4: a lone ion is left out"):
        model = fit([*frames(stating("OH", charge=-1)), ion, *[atom] * with_neutral])
    assert model.describe()["architecture"]["isolated_energies"] == ({"O": -7.0} if with_neutral else {})
    with pytest.raises(InputError, match="lone ion"):
        energy(model, ion)


def test_a_file_that_records_none_answers_as_before():
    model, atoms = atomnn.load(VERSIONS[3] / "density.safetensors"), alloy(0, metals=["Cu", "Au"])
    assert np.isfinite(expected := energy(model, atoms))
    assert energy(model, stating(atoms, charge=1)) == expected
