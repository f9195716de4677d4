"""A model that learns a committee's mean from rattled copies of the frames."""

import re
from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms
from ase.calculators.emt import EMT
from support import alloy, alloys, emt, feature_images, interrupt, make_trainer, same_weights, train
from torch import nn

import atomnn
from atomnn.errors import InputError
from atomnn.reading import Reader
from atomnn.training import augmentation, finishing
from atomnn.training.folder import history_of
from atomnn.training.loop import Trainer

SHORT = {"epochs": 4, "committee": 1, "batch_size": 3, "stress_offset": False}


def frames_of(images):
    return Reader().labelled_frames(images)


@pytest.mark.filterwarnings("ignore::atomnn.errors.ExtrapolationWarning")
def test_it_lowers_the_error_on_new_frames_when_frames_are_few():
    seen, unseen, options = alloys(10), alloys(40, 100), {"epochs": 150, "validation": 0, "stress_offset": False}
    alone, taught = (atomnn.evaluate(train(seen, committee=n, **options), unseen) for n in (0, 3))
    assert taught.force_rmse < 0.9 * alone.force_rmse


def test_frames_that_the_user_set_apart_stay_unseen_and_measure_the_final_model(images, tmp_path):
    seen, held, options = images[:24], images[24:], SHORT | {"epochs": 10}
    potential = train(seen, validation=held, output=tmp_path, **options)
    assert not same_weights(potential, train(seen, validation=held, **options | {"committee": 0}))
    for name, own in (("train", seen), ("validation", held)):
        stated, found = potential.record["errors"][name], vars(atomnn.evaluate(potential, own))
        for key in ("energy_rmse", "force_rmse", "stress_rmse"):
            assert stated[key] == pytest.approx(found[key], 1e-2)
    assert len(history_of(tmp_path / "model.safetensors", potential)) == 11
    other = train(seen, validation=held, **options | {"weight_decay": 0.3})
    assert history_of(tmp_path / "model.safetensors", other) == []


def test_a_committee_that_teaches_nonsense_is_set_aside(images, monkeypatch, capsys):
    def backwards(frames, _):
        return [replace(frame, forces=-20 * frame.forces) for frame in frames]

    monkeypatch.setattr(finishing, "relabelled", backwards)
    options = SHORT | {"epochs": 20, "validation": 0.2}
    assert same_weights(train(images, progress=True, **options), train(images, **options | {"committee": 0}))
    said = capsys.readouterr().err
    before, after = map(float, re.findall(r"went from (\S+) to (\S+)", said)[0])
    assert after > before
    assert "as it was before the committee" in said


def test_a_run_that_is_stopped_among_the_members_resumes_exactly(images, tmp_path, monkeypatch):
    options = SHORT | {"last_stage": 0.25}
    assert interrupt(monkeypatch, Trainer, "run_through", 1, lambda: train(images, output=tmp_path, **options))
    with pytest.warns(UserWarning, match="unfinished run, which stopped after its last epoch"):
        assert atomnn.load(tmp_path / "model.safetensors").record["training"]["epochs_done"] == 4
    assert same_weights(train(images, output=tmp_path, resume=True, **options), train(images, memory=0, **options))


def test_the_copies_stresses_leave_out_the_offset_of_the_labels(images):
    shifted = atomnn.read(images)
    for atoms in shifted:
        atoms.calc.results["stress"][:3] += 0.05
    with pytest.warns(UserWarning, match="more tensile"):
        potential = train(shifted, epochs=60, batch_size=3, committee=1, stress_weight=1, validation=0)
    assert potential.record["errors"]["train"]["stress_rmse"] < 0.003


def test_a_cold_frame_is_rattled_less_than_a_hot_one(potential):
    def change_over_size(rattle):
        atoms = emt(alloy(0, (2, 2, 2), ("Au",), rattle))
        (frame,), moved = frames_of(atoms), atoms.copy()
        moved.calc, changes = EMT(), []
        for copy in augmentation.rattled([frame] * 3, potential.predictor(), np.random.default_rng(0)):
            moved.positions = copy.positions
            changes.append(moved.get_forces() - frame.forces)
        return np.std(changes) / frame.forces.std()

    assert all(0.35 < change_over_size(rattle) < 1 for rattle in (0.01, 0.1))


def test_a_copy_has_the_mean_of_each_label_that_its_frame_has(potential, images):
    models = potential, train(images)
    sparse = [emt(alloy(0), ("energy",)), emt(alloy(1), ("forces", "stress"))]
    first, second = augmentation.relabelled(frames_of(sparse), [model.predictor() for model in models])
    a, b = (model.predict(sparse) for model in models)
    assert (first.forces, first.stress, second.energy) == (None, None, None)
    assert first.energy == pytest.approx((a.energies[0] + b.energies[0]) / 2)
    np.testing.assert_allclose(second.forces, (a.forces[1] + b.forces[1]) / 2)
    np.testing.assert_allclose(second.stress, (a.stresses[1] + b.stresses[1]) / 2)


def test_squeezed_copies_are_found_in_any_batch(potential, images, monkeypatch):
    frames = frames_of(images[:6])
    frames[4].positions[1] = frames[4].positions[0] + [0, 0, 1.2]
    monkeypatch.setattr(augmentation, "_ATOMS_AT_ONCE", 2 * len(frames[0]))
    assert augmentation.unknown(frames, potential.predictor()) == [4]


def test_it_is_refused_where_no_member_could_be_made(images, potential):
    for arguments, options in (
        (feature_images(6), {}),
        ((images,), {"init": potential}),
        ((images,), {"encoder": nn.Identity()}),
    ):
        with pytest.raises(InputError, match="committee"):
            train(*arguments, committee=2, **options)


def test_accurate_has_one_for_few_frames_of_a_solid_and_a_long_run_for_molecules(images):
    def settings(images, **options):
        return make_trainer(images, **{"preset": "accurate", "epochs": None, "group_norm": 1} | options).options

    boxed = [emt(Atoms(atoms.symbols, atoms.positions, cell=[20] * 3, pbc=True)) for atoms in images]
    assert settings(images).committee > 0
    assert settings(boxed).committee == settings(images, epochs=500).committee == 0
    assert settings(images, preset="default").committee == 0
    assert settings(alloys(4, labels=("energy",))).committee == 0
