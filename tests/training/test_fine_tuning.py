from contextlib import nullcontext

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk
from ase.cluster import Octahedron
from support import alloys, emt, feature_images, interrupt, same_weights, train, unguarded, with_results

import atomnn
from atomnn.errors import AtomnnWarning
from atomnn.reading import Reader
from atomnn.training import run
from atomnn.training.loop import Trainer
from atomnn.training.reference_energies import find_shifts

OLD = {"metals": ["Cu", "Au"]}


def shifted(images, zero):
    def moved(atoms):
        return atoms.get_potential_energy() + sum(zero.get(symbol, 0) for symbol in atoms.symbols)

    return [with_results(atoms, **atoms.calc.results | {"energy": moved(atoms)}) for atoms in images]


@pytest.fixture(scope="module")
def old():
    return train(alloys(24, **OLD), epochs=25, batch_size=3, dtype="float64")


@pytest.mark.parametrize("metals", [["Cu"], ["Cu", "Au"], ["Ni", "Cu", "Ag", "Au"], ["Al"]], ids="".join)
@pytest.mark.parametrize("zero", [{}, {"Cu": -5000.0, "Au": 12.0, "Ni": -300.0}], ids=["same zero", "other zero"])
@pytest.mark.filterwarnings("ignore:.*arbitrary offset")
def test_before_any_step_it_predicts_what_the_old_model_did(old, metals, zero, tmp_path):
    data = shifted(alloys(12, start=50, metals=metals), zero)
    with pytest.warns(AtomnnWarning, match="eV for Cu") if zero and "Cu" in metals else nullcontext():
        train(data, init=old, epochs=0, output=tmp_path)
    new, test = atomnn.load(tmp_path / "model.safetensors"), alloys(5, **OLD)
    assert set(new.elements) == {"Cu", "Au", *metals}
    before, after = old.predict(test), new.predict(test)
    for name in ("forces", "stresses", "force_uncertainties"):
        np.testing.assert_allclose(getattr(after, name), getattr(before, name), atol=1e-7)
    changes = np.concatenate(after.atom_energies) - np.concatenate(before.atom_energies)
    numbers = np.concatenate([atoms.numbers for atoms in test])
    for symbol, number in (("Cu", 29), ("Au", 79)):
        assert np.ptp(changes[numbers == number]) < 1e-7
        expected = zero.get(symbol, 0) * (symbol in metals)
        assert changes[numbers == number][0] == pytest.approx(expected, abs=1.5 if expected else 1e-7)


@pytest.mark.filterwarnings("ignore::atomnn.ExtrapolationWarning")
def test_the_errors_stored_before_any_step_are_those_of_the_model(old):
    data = alloys(4, metals=["Cu", "Ni"])
    new = train(data, init=old, epochs=0, validation=0)
    assert new.record["errors"]["train"] == pytest.approx(vars(atomnn.evaluate(new, data)))


@unguarded
def test_fine_tuning_learns_a_new_element_and_beats_a_fresh_start(old):
    metals = {"metals": ["Cu", "Ag", "Au"]}
    data, test = (shifted(alloys(8, start=start, **metals), {"Cu": -100}) for start in (50, 100))
    before = {name: tensor.clone() for name, tensor in old.model.state_dict().items()}
    with pytest.warns(AtomnnWarning, match="another zero"):
        tuned, fresh = (train(data, epochs=40, batch_size=2, validation=0, **init) for init in ({"init": old}, {}))
    assert atomnn.evaluate(tuned, test).force_rmse < atomnn.evaluate(fresh, test).force_rmse
    assert atomnn.evaluate(tuned, test).energy_rmse < 0.02
    assert all(tensor.equal(before[name]) for name, tensor in old.model.state_dict().items())


@pytest.mark.parametrize("optimizer", ["soap", "adam"])
def test_an_element_that_the_new_data_lacks_stays_as_it_was(old, optimizer):
    tuned = train(alloys(12, start=50, metals=["Cu"]), init=old, optimizer=optimizer, learning_rate=1e-4)
    gold = np.concatenate([atoms.symbols == "Au" for atoms in alloys(3, **OLD)])
    with pytest.warns(atomnn.ExtrapolationWarning, match="Cu"):  # Copper may have forgotten gold.
        after = np.concatenate(tuned.predict(alloys(3, **OLD)).atom_energies)
    np.testing.assert_allclose(
        after[gold], np.concatenate(old.predict(alloys(3, **OLD)).atom_energies)[gold], atol=1e-9
    )


@unguarded
def test_an_element_left_on_the_old_zero_gets_a_warning(old):
    with pytest.warns(AtomnnWarning, match="another zero"):
        tuned = train(shifted(alloys(6, metals=["Cu"]), {"Cu": -100}), init=old, epochs=0)
    with pytest.warns(atomnn.ExtrapolationWarning, match="arbitrary offset"):
        tuned.predict(bulk("Au"))


def test_lone_energies_move_with_the_zero_unless_they_are_given(potential, images):
    with pytest.warns(AtomnnWarning, match="a lone Cu and Au has moved"):
        tuned = train(
            shifted(images, {"Cu": -10, "Ag": -20}), init=potential, epochs=0, isolated_energies={"Ag": -17.0}
        )
    lone = tuned.predict([Atoms("Cu"), Atoms("Ag"), Atoms("Au")]).energies
    np.testing.assert_allclose(lone, [3.51 - 10, -17, 3.8], atol=0.02)


def test_shifts_fall_on_new_elements_unless_they_cannot():
    is_new, counts = np.array([False, False, True]), np.array([[4, 4, 0], [2, 2, 4], [1, 1, 6], [6, 1, 1]])
    for rows, truth in ((slice(3), [0, 0, -7]), (slice(3), [3, 3, -7]), (slice(4), [50, -30, -7])):
        np.testing.assert_allclose(find_shifts(counts[rows], counts[rows] @ truth, is_new), truth, atol=1e-9)
    np.testing.assert_allclose(find_shifts(counts[1:2], np.array([-8.0]), is_new), [0, 0, -2])


def test_other_kinds_of_model_go_on_from_where_they_were(images):
    def encoder():
        return torch.nn.Sequential(torch.nn.Linear(6, 5), torch.nn.Tanh())

    features, energies = feature_images(20)
    first = train(features, energies, encoder=encoder(), epochs=300)
    second = train(features, energies, encoder=encoder(), init=first, epochs=0, seed=1)
    np.testing.assert_allclose(second.predict(features).energies, first.predict(features).energies, atol=1e-5)
    first = train(images, descriptor="behler", group_norm=2, hidden=[6])
    second = train(images[:9], init=first, epochs=0)
    np.testing.assert_allclose(second.predict(images).forces, first.predict(images).forces, atol=1e-6)
    with pytest.raises(atomnn.InputError, match="cannot learn Ni"):
        train(alloys(3, metals=["Ni"]), init=first)


def test_a_fine_tuning_resumes_exactly_and_only_from_the_same_model(old, model_file, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_SAVING_INTERVAL", 0)
    data, options = alloys(8, metals=["Cu", "Ag"]), {"epochs": 4, "init": model_file, "learning_rate": 1e-4}
    assert interrupt(monkeypatch, Trainer, "run_epoch", 2, lambda: train(data, output=tmp_path, **options))
    with pytest.raises(atomnn.InputError, match="init: was"):
        train(data, output=tmp_path, resume=True, epochs=4, init=old)
    assert same_weights(train(data, output=tmp_path, resume=True, **options), train(data, **options))


def test_contradictions_are_refused(old, images, tmp_path):
    old.save(tmp_path / "model.safetensors")
    for options, cause in [
        ({"cutoff": 4}, "cutoff is 4.0, but the model to start from has 5.0"),
        ({"hidden": [8]}, "hidden is"),
        ({"preset": "fast"}, "preset is"),
        ({"descriptor_settings": {"degree": 2}}, "degree is"),
        ({"encoder": torch.nn.Identity()}, "encoder"),
        ({"init": 3}, "init must be"),
        ({"init": None, "epochs": 0}, "epochs must be"),
        ({"init": tmp_path / "model.safetensors", "output": tmp_path, "overwrite": True}, "would be lost"),
    ]:
        with pytest.raises(atomnn.InputError, match=cause):
            train(images, **{"init": old} | options)
    with pytest.raises(atomnn.InputError, match="takes structures"):
        train(*feature_images(4), init=old)


def clusters(count):
    images = [Octahedron("Cu", 2) for _ in range(count)]
    for seed, atoms in enumerate(images):
        atoms.rattle(0.05, seed=seed)
    return list(map(emt, images))


@unguarded
@pytest.mark.parametrize(
    "data", [clusters(12), [emt(bulk("Cu", a=a)) for a in np.linspace(4.6, 4.8, 6)]], ids=["Cu6", "wide"]
)
def test_weights_that_do_not_move_give_the_old_energies_whatever_the_new_data(old, data):
    with pytest.warns(AtomnnWarning, match="treated as its error, and not as another zero"):
        tuned = train(data, init=old, learning_rate=1e-12, validation=0)
    before, after = (model.predict(alloys(24, **OLD)) for model in (old, tuned))
    np.testing.assert_allclose(after.energies, before.energies, atol=1e-6)
    np.testing.assert_allclose(after.forces, before.forces, atol=1e-6)


@pytest.mark.filterwarnings("ignore::atomnn.errors.AtomnnWarning")
def test_no_safeguard_acts_on_the_old_data_once_the_weights_have_moved(old):
    tuned = train(clusters(12), init=old, epochs=60, validation=0)
    atoms = tuned.predictor().on_frames(Reader().labelled_frames(alloys(24, **OLD)), 1).atoms
    assert not (atoms.below_floor | atoms.squeezed).any()
    assert np.isfinite(tuned.safeguards.floor.start).all()


@pytest.mark.filterwarnings("ignore:the loss is higher")
def test_the_floor_does_not_sink_round_after_round_if_the_old_data_is_given_too(old):
    tuned = old
    for _ in range(3):
        tuned = train(alloys(24, **OLD), init=tuned, epochs=3, batch_size=3, learning_rate=5e-4)
    np.testing.assert_allclose(tuned.safeguards.floor.start, old.safeguards.floor.start, atol=0.15)


@unguarded
def test_a_large_shift_on_unfamiliar_frames_is_still_another_zero(old):
    with pytest.warns(AtomnnWarning, match="has moved by -1?[09]"):
        train(shifted(clusters(6), {"Cu": -100}), init=old, epochs=0)


def test_frames_that_the_model_knows_show_that_the_zero_is_the_same(old):
    tuned = train([*alloys(4, **OLD), *clusters(20)], init=old, epochs=0, validation=0)
    np.testing.assert_allclose(*(model.predict(alloys(4, **OLD)).energies for model in (tuned, old)), atol=1e-9)
