import csv

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import fcc111
from support import alloy, alloys, emt, feature_images, same_weights, train, unguarded
from torch import nn

import atomnn
from atomnn import InputError
from atomnn.base.runtime import using_threads
from atomnn.descriptors.density import Density
from atomnn.model.energy import Model
from atomnn.training.loop import Trainer


def history(folder):
    with (folder / "history.csv").open() as file:
        return [{name: float(value) if value else None for name, value in row.items()} for row in csv.DictReader(file)]


@unguarded
def test_it_learns_energy_forces_and_stress_of_unseen_frames(potential):
    errors = atomnn.evaluate(potential, test := alloys(10, start=100))
    assert errors.energy_rmse < 0.3 * np.std([atoms.get_potential_energy() / 8 for atoms in test])
    assert errors.force_rmse < 0.25 * np.std([atoms.get_forces() for atoms in test])
    assert errors.stress_rmse < 0.25 * np.std([atoms.get_stress() for atoms in test])


def test_energies_alone_train():
    images = alloys(60, labels=["energy"], metals=["Cu"])
    errors = train(images, epochs=40, batch_size=4).record["errors"]["validation"]
    assert errors["energy_rmse"] < 0.5 * np.std([atoms.get_potential_energy() / 8 for atoms in images])
    assert errors["force_rmse"] is None


def test_molecules_slabs_wires_and_crystals_mix():
    images = []
    for seed in range(4):
        wire = Atoms("CuAu", [[0, 0, 0], [0.5, 0, 2.4]], cell=[0, 0, 4.9], pbc=[0, 0, 1])
        for atoms in (Atoms("Au2", [[0, 0, 0], [0, 0, 2.4]]), fcc111("Cu", (2, 2, 2)), wire, alloy(seed)):
            atoms.rattle(0.05, seed=seed)
            images.append(emt(atoms))
    errors = atomnn.evaluate(train(images, epochs=150, validation=0), images)
    assert errors.energy_rmse < 0.02
    assert errors.force_rmse < 0.1


@pytest.mark.parametrize("validation", [0, 0.1, 0.9])
def test_one_frame_trains(validation):
    (atoms,) = alloys(1)
    potential = train(atoms, epochs=100, validation=validation)
    assert "validation" not in potential.record["errors"]
    assert atomnn.evaluate(potential, atoms).force_rmse < 0.05 * atoms.get_forces().std()


def test_the_best_model_is_kept_and_its_errors_are_recorded(images, tmp_path):
    # Validation labels with the wrong sign get worse as training goes on, so the best epoch is an early one.
    # Of three frames none is left out of the ranking, so the history shows the loss that decides.
    wrong = alloys(3, start=50, labels=["forces"])
    for atoms in wrong:
        atoms.calc.results["forces"] *= -1
    potential = train(images, validation=wrong, epochs=12, output=tmp_path)
    lowest = min(row["validation_loss"] for row in history(tmp_path)[1:])
    best = [row for row in history(tmp_path) if row["validation_loss"] <= 1.25 * lowest][-1]
    assert potential.record["training"]["best_epoch"] == best["epoch"] < 12
    assert same_weights(atomnn.load(tmp_path / "model.safetensors"), potential)
    assert atomnn.evaluate(potential, wrong).force_rmse == pytest.approx(best["validation_force_rmse"])
    for name, value in vars(atomnn.evaluate(potential, images)).items():
        assert potential.record["errors"]["train"][name] == (value and pytest.approx(value, rel=1e-5))


def test_more_epochs_search_and_expand_no_more(images, monkeypatch, back_end):
    """Plain torch keeps the expansion. The fused kernels have their own, and keep only the neighbours."""
    calls = []
    for owner, name in ((Density, "expand"), (Model, "prepare")):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, f=original, name=name: calls.append(name) or f(*a))
    train(images, epochs=1)
    short, calls[:] = list(calls), []
    train(images, epochs=3)
    assert calls == short
    assert calls.count("prepare") == len(images)


def test_a_streamed_dataset_gives_the_same_bits(images, tmp_path, capsys):
    streamed = train(images, memory=1e-4, output=tmp_path, progress=True)
    assert "stream from disk" in capsys.readouterr().err
    assert same_weights(streamed, train(images))
    assert len(list(tmp_path.iterdir())) == 4


def test_the_seed_alone_decides_the_weights(images):
    torch.manual_seed(1)
    before = torch.get_rng_state()
    first = train(images, seed=5)
    assert torch.get_rng_state().equal(before)
    torch.manual_seed(2)
    assert same_weights(train(images, seed=5), first)
    assert not same_weights(train(images, seed=6), first)


def test_epoch_zero_does_not_depend_on_the_shuffle_or_the_batches(images, tmp_path):
    train(images, output=tmp_path / "a", validation=0, dtype="float64")
    train(images[::-1], output=tmp_path / "b", validation=0, dtype="float64", batch_size=2, accumulate=3, keep=0.5)
    first, second = history(tmp_path / "a")[0], history(tmp_path / "b")[0]
    assert (first["epoch"], first["step"]) == (0, 0)
    assert first["train_loss"] == pytest.approx(second["train_loss"], rel=1e-9)


@pytest.mark.parametrize(
    "options", [{}, {"accumulate": 3, "batch_size": 5, "keep": 0.95, "group_norm": 1, "memory": 0}]
)
def test_precomputed_features_train_save_and_predict(tmp_path, options):
    (images, energies), (unseen, expected) = feature_images(400), feature_images(30, seed=1)
    potential = train(images, energies, epochs=40, output=tmp_path, **{"batch_size": 15} | options)
    predicted = atomnn.load(tmp_path / "model.safetensors").predict(unseen)
    np.testing.assert_array_equal(predicted.energies, potential.predict(unseen).energies)
    assert predicted.forces == predicted.stresses == [None] * 30
    assert atomnn.evaluate(potential, unseen, energies=list(expected.values())).energy_rmse < 0.05


def test_constant_and_oddly_scaled_features_do_no_harm():
    images, energies = feature_images(20)
    scaled = {key: [(s, row * [1e-6, 1e6, 1, 1, 0, 0] + 7.3) for s, row in atoms] for key, atoms in images.items()}
    plain = {key: [(s, row * [1, 1, 1, 1, 0, 0]) for s, row in atoms] for key, atoms in images.items()}
    scaled = {key: [(s, row - [7.3, 0, 0, 0, 0, 0]) for s, row in atoms] for key, atoms in scaled.items()}
    first, second = (train(data, energies, dtype="float64").predict(data).energies for data in (plain, scaled))
    np.testing.assert_allclose(first, second, atol=1e-6, rtol=0)


def test_a_model_with_an_encoder_loads_into_a_module_of_the_same_shape(tmp_path):
    images, energies = feature_images(20)
    encoder = nn.Sequential(nn.Linear(6, 4), nn.Dropout(0.1))
    before = encoder[0].weight.clone()
    potential = train(images, energies, encoder=encoder, output=tmp_path, max_atoms=8)
    assert not encoder[0].weight.equal(before)
    loaded = atomnn.load(path := tmp_path / "model.safetensors", encoder=nn.Sequential(nn.Linear(6, 4), nn.Dropout()))
    np.testing.assert_array_equal(loaded.predict(images).energies, potential.predict(images).energies)
    for wrong, message in ((None, "with encoder="), (nn.Linear(6, 4), "do not fit this encoder")):
        with pytest.raises(InputError, match=message):
            atomnn.load(path, encoder=wrong)


def test_features_and_structures_are_not_confused(potential):
    images, energies = feature_images(5)
    of_features = train(images, energies)
    for message, call in {
        "takes structures": lambda: potential.predict(images),
        "takes a dict": lambda: of_features.predict(alloy(0)),
        "cannot be a calculator": lambda: atomnn.Calculator(of_features),
        "takes 6 features": lambda: of_features.predict(feature_images(1, width=7)[0]),
        "need energies": lambda: train(images),
        "one energy for each": lambda: train(images, [1.0]),
        "no entry": lambda: train(images, {}),
        "take no descriptor": lambda: train(images, energies, cutoff=4),
    }.items():
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize(
    "options",
    [
        {"epochs": 0},
        {"epochs": 2.5},
        {"cutoff": float("nan")},
        {"hidden": 32},
        {"descriptor": "soap"},
        {"isolated_energies": {"Xx": 1}},
        {"group_weights": {"surface": 2}},
        {"resume": True},
        {"learning_rate": "fast"},
        {"colour": 1},
    ],
)
def test_a_bad_option_is_named(images, options):
    with pytest.raises(InputError, match=next(iter(options))):
        train(images, **options)


@pytest.mark.parametrize(
    ("options", "in_torch", "in_kernels"),
    [
        ({}, 1, 3),
        ({"batch_size": 2}, 1, 1),
        ({"threads": 2}, 1, 2),
        ({"group_norm": 1}, 1, None),
        ({"group_norm": 1, "hidden": [1024]}, 3, None),
        ({"group_norm": 1, "threads": 2}, 2, None),
    ],
)
def test_threads_follow_the_work_in_a_batch(images, monkeypatch, options, in_torch, in_kernels):
    seen = set()

    def note(trainer, _):
        seen.add((torch.get_num_threads(), getattr(trainer.optimizer, "_threads", None)))

    monkeypatch.setattr(Trainer, "take_step", note)
    with using_threads(3):
        train(images, **{"threads": None} | options)
    assert seen == {(in_torch, in_kernels)}
