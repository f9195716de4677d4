"""The split, and what a run says of the frames that its validation error does not speak for."""

import copy
import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.io import write
from support import alloy, alloys, emt, interrupt, same_weights, train, unguarded, with_results

import atomnn
from atomnn.errors import AtomnnWarning
from atomnn.reading import Reader
from atomnn.training import run
from atomnn.training.loop import Trainer
from atomnn.training.split import by_kind

pytestmark = pytest.mark.filterwarnings("error::atomnn.errors.ValidationWarning")


def split(frames, fraction, seed):
    held = by_kind(frames, fraction, seed)
    return [frame for frame in frames if frame.index not in held], [frames[k] for k in held]


def test_validation_frames_come_in_short_blocks_spread_over_the_data():
    frames = Reader().labelled_frames(alloys(1) * 400)
    training, validation = split(frames, 0.1, seed=0)
    held = np.array([frame.index for frame in validation])
    assert (len(training), len(held)) == (360, 40)
    assert (np.diff(held) > 1).sum() == 7
    assert np.bincount(held // 100).tolist() == [10] * 4
    assert [frame.index for frame in split(frames, 0.1, seed=1)[1]] != held.tolist()


@pytest.mark.parametrize("seed", range(5))
def test_the_split_leaves_every_element_and_composition_in_training(seed):
    rare = [emt(Atoms(formula, np.eye(3) * 2)) for formula in ("Ni3", "Ag2Au", "AgAu2")]
    training, validation = split(Reader().labelled_frames(rare + alloys(6, metals=["Cu"])), 0.7, seed)
    assert [frame.index for frame in training[:3]] == [0, 1, 2]
    assert validation


def lopsided(n_small=120, n_large=6, named=False, seed=0):
    """Many cold cells of two atoms, and at the end a few large hot ones that hold most of the atoms."""
    small = [bulk("Cu", a=a) * (2, 1, 1) for a in np.linspace(3.55, 3.7, n_small)]
    for k, atoms in enumerate(small):
        atoms.rattle(0.03, seed=1000 * seed + k)
    images = list(map(emt, small)) + alloys(n_large, 100 * seed, repeat=(3, 3, 2), metals=["Cu"], rattle=0.25)
    for atoms in images * named:
        atoms.info["config_type"] = "cold" if len(atoms) == 2 else "hot"
    return images


def with_noise(images):
    """Labels that only memory can fit."""
    random = np.random.default_rng(0)
    for atoms in images:
        noise = random.normal(0, 0.3, (len(atoms), 3))
        atoms.calc.results["forces"] += noise - noise.mean(0)
    return images


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("shuffled", [False, True])
def test_the_few_large_frames_are_validated_for_every_seed(named, shuffled):
    frames = Reader().labelled_frames(lopsided(named=named))
    frames = [frames[k] for k in np.random.default_rng(0).permutation(126)] if shuffled else frames
    for seed in range(20):
        assert sorted(len(frames[k]) for k in by_kind(frames, 0.05, seed)) == [2] * 5 + [72]


@pytest.mark.parametrize("rare", [{"rattle": 0.4}, {"metals": ["Au"]}, {"repeat": (3, 3, 1)}], ids=str)
def test_frames_that_differ_in_force_composition_or_size_alone_are_validated(rare):
    usual = {"metals": ["Cu"], "rattle": 0.05}
    frames = Reader().labelled_frames(alloys(1, **usual) * 89 + alloys(11, **usual | rare))
    assert all(by_kind(frames, 0.03, seed).max() >= 89 for seed in range(10))


@pytest.mark.parametrize("seed", range(20))
def test_any_mixture_gives_the_fraction_asked_for_and_leaves_each_group_in_training(seed):
    random, (frame,) = np.random.default_rng(seed), Reader().labelled_frames(alloys(1))
    sizes, fraction = random.integers(3, 60, random.integers(1, 9)), random.uniform(0.02, 0.5)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    held = by_kind([replace(frame, group=str(group)) for group in groups], fraction, seed)
    counts = np.bincount(groups[held], minlength=len(sizes))
    assert len(held) == round(fraction * len(groups))
    if len(held) >= len(sizes):
        assert ((counts > 0) & (counts < sizes) & (np.abs(counts - fraction * sizes) < 1 + len(sizes) / 2)).all()


def test_a_kind_that_validation_lacks_is_named():
    with pytest.warns(
        AtomnnWarning, match=r"no frame like '72 atoms of Cu.*\(2 frames\). Such frames hold 5\d% of the training"
    ):
        train(lopsided(60, 2), epochs=1)
    with pytest.warns(AtomnnWarning, match=r"no frame like 'hot' \(6 frames\)"):
        train(lopsided(20, named=True), validation=lopsided(5, 0, named=True, seed=1), epochs=1)
    train(lopsided(20, named=True), validation=lopsided(20, 1, seed=1), epochs=1)


@unguarded
@pytest.mark.filterwarnings("ignore:the force errors are far beyond")
@pytest.mark.parametrize("named", [False, True])
def test_errors_by_group_are_those_of_its_frames_alone_everywhere(cli, named):
    write("data.traj", images := lopsided(60, 3, named))
    status, output, _ = cli("train", "data.traj", "-o", "out", "--epochs", 3)
    errors = atomnn.evaluate(model := "out/model.safetensors", images)
    large = next(name for name, own in errors.groups.items() if own.atoms == 216)
    assert large == "hot" if named else large.startswith("72 atoms")
    assert vars(errors.groups[large]) == pytest.approx(vars(atomnn.evaluate(model, images[60:])))
    assert json.loads(json.dumps(vars(errors)))["frames"] == 63
    assert copy.deepcopy(errors) == errors
    assert sum(own.frames for own in errors.groups.values()) == 63
    assert json.loads(cli("evaluate", model, "data.traj", "--json")[1]) == asdict(errors)
    assert (status, output.count(large), cli("info", model)[1].count(large)) == (0, 2, 2)
    assert f"{1e3 * errors.groups[large].force_rmse:.2f}" in cli("evaluate", model, "data.traj")[1]


def test_the_recorded_errors_include_the_repulsion_on_frames_that_were_not_fitted(images):
    atoms = alloy(0)
    atoms.set_distance(0, 1, 1.5, fix=0)
    data = [*images, emt(atoms)]
    data[-1].info["weight"] = 0
    potential = train(data, validation=0)
    with pytest.warns(atomnn.ExtrapolationWarning, match="ZBL"):
        forces = potential.predict(data).forces
    expected = np.sqrt(np.mean((np.array(forces) - [atoms.get_forces() for atoms in data]) ** 2))
    assert potential.record["errors"]["train"]["force_rmse"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.filterwarnings("ignore:.*(the energy is far|stress labels)")
def test_a_run_that_only_memorises_ends_early_says_so_and_resumes_exactly(tmp_path, monkeypatch):
    images, options = with_noise(alloys(12, labels=["energy", "forces"])), {"epochs": None, "validation": 0.25}
    with pytest.warns(AtomnnWarning, match=r"overfitted.* for '8 atoms of Cu-Ag-Au"):
        whole = train(images, **options)
    done = whole.record["training"]["epochs_done"]
    assert done < whole.record["settings"]["epochs"] / 3
    monkeypatch.setattr(run, "_SAVING_INTERVAL", 2)
    assert interrupt(monkeypatch, Trainer, "run_epoch", done - 3, lambda: train(images, output=tmp_path, **options))
    with pytest.warns(AtomnnWarning, match="overfitted"):
        train(images, output=tmp_path, resume=True, **options)
    assert same_weights(atomnn.load(tmp_path / "model.safetensors"), whole)


def test_evaluate_warns_when_errors_are_far_beyond_the_stated_ones(potential):
    atomnn.evaluate(potential, images := alloys(6, start=100))
    for atoms in images[:3]:
        atoms.calc.results["forces"] += 1
        atoms.info["config_type"] = "field"
    with pytest.warns(AtomnnWarning, match=r"far beyond the stated force_uncertainty for 'field' \([^)]*\)\. "):
        atomnn.evaluate(potential, images)


def test_one_atom_with_images_within_the_automatic_cutoff_is_a_crystal(cli):
    sides = [*np.linspace(5.9, 6.3, 9), 7.0]  # The last has neighbours at 6.06 Å.
    images = [with_results(bulk("Cs", "bcc", a=a), energy=0.1 * (a - 6.1) ** 2 - 0.8) for a in sides]
    for data, expected in (
        (images, {}),
        ([*images, with_results(Atoms("Cs", cell=[12] * 3, pbc=True), energy=0.1)], {"Cs": 0.1}),
    ):
        potential = train(data, validation=0)
        assert (potential.cutoff, potential.record["errors"]["train"]["frames"]) == (9, 10)
        assert potential.describe()["architecture"]["isolated_energies"] == expected
        write("cs.traj", data)
        assert json.loads(cli("inspect", "cs.traj", "--json")[1])["isolated_energies"] == expected
