import json
import warnings

import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from ase.io import write
from ase.neighborlist import neighbor_list
from support import alloy, alloys, assert_same, emt, train, with_results
from typer.testing import CliRunner

import atomnn
from atomnn.cli import app
from atomnn.errors import AtomnnWarning, recording_warnings
from atomnn.inspection import check
from atomnn.reading import Reader

SOUND = [emt(atoms) for atoms in (alloy(seed, metals=["Au"]) for seed in range(40))]
LONE = with_results(Atoms("Au"), energy=3.8, forces=np.zeros((1, 3)))


def said(*parts):
    with recording_warnings() as messages, warnings.catch_warnings(action="ignore"):
        check({f"set {k}": Reader().labelled_frames(part) for k, part in enumerate(parts)})
    return messages


def changed(atoms, energy=1, forces=1, stress=1, shift=0, **info):
    labels = atoms.calc.results
    scaled = {name: labels[name] * f for name, f in (("forces", forces), ("stress", stress)) if name in labels}
    copy = with_results(atoms, energy=labels["energy"] * energy + shift * len(atoms), **scaled)
    copy.info.update(info)
    return copy


def test_sound_data_raise_nothing():
    assert said([*SOUND, LONE, LONE], alloys(30)) == []


@pytest.mark.parametrize(
    ("factors", "words"),
    [
        ({"forces": -1}, "the forces have the opposite sign"),
        ({"energy": 23.06, "stress": 23.06}, "the forces are about 0.0"),
        ({"forces": 1 / 51.4}, "the forces are about 0.0"),
        ({"energy": 23.06, "forces": 23.06, "stress": 23.06}, "kcal/mol"),
        ({"stress": -1}, "the stresses have the opposite sign"),
        ({"stress": 160.2}, "--stress-unit"),
        ({"stress": -1602}, "with the opposite sign"),
    ],
)
def test_a_wrong_sign_or_unit_is_named(factors, words):
    assert words in " ".join(said([changed(atoms, **factors) for atoms in SOUND]))


def test_gradients_do_not_put_the_blame_on_the_stress():
    assert len(said([changed(atoms, forces=-1) for atoms in SOUND])) == 1


def test_gradients_of_a_molecule_are_named():
    images = [molecule("C2H6") for _ in range(60)]
    for seed, atoms in enumerate(images):
        atoms.rattle(0.03, seed=seed)
    images = list(map(emt, images))
    assert said(images) == []
    [message] = said([changed(atoms, forces=-1) for atoms in images])
    assert "gradients" in message


def test_a_fault_is_traced_to_its_file(tmp_path):
    write(tmp_path / "good.traj", SOUND[:20])
    write(tmp_path / "bad.traj", [changed(atoms, stress=-1) for atoms in SOUND[20:]])
    [message] = said(tmp_path)
    assert message.startswith(f"{tmp_path / 'bad.traj'}: the stresses")


def test_a_duplicate_is_found_in_any_order_and_wrapping():
    copy = SOUND[3][::-1]
    copy.positions[0] += copy.cell[0]
    [message] = said([*SOUND, emt(copy)])
    assert "frame 40: 1 duplicate" in message
    assert "repeats the given Atoms, frame 3" in message
    with pytest.warns(AtomnnWarning, match="frames 0 and 1: 2 duplicates of frames in the training set"):
        train(SOUND, validation=SOUND[5:7], epochs=1)


def test_overlapping_atoms_are_named():
    atoms = SOUND[0].copy()
    atoms.positions[5] = atoms.positions[2] + atoms.cell[1] + [0.3, 0, 0]
    [message] = said([*SOUND[1:], with_results(atoms, energy=5.0)])
    assert "frame 39: atoms overlap" in message
    assert "atoms 2 and 5 are 0.30 Å" in message


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (changed(SOUND[0], forces=np.arange(8)[:, None] > 3), "the forces do not sum to zero"),
        (changed(SOUND[0], shift=-2), "the energy is far from the rest"),
        (changed(SOUND[0], charge=-1), "the charge is -1, where most frames have 0"),
        (changed(SOUND[0], multiplicity=3), "the spin is 3, where most frames have 1"),
    ],
)
def test_one_odd_frame_is_named(frame, words):
    [message] = said([*(changed(atoms, multiplicity=1) for atoms in SOUND[1:]), frame])
    assert f"frame 39: {words}" in message


def test_training_names_a_shift_that_is_too_small_to_see_without_a_model():
    images = [changed(atoms, shift=0.25 * (k in (4, 17))) for k, atoms in enumerate(SOUND)]
    assert said(images) == []
    with pytest.warns(AtomnnWarning, match="frames (4 and 17|17 and 4): the energy is far from the trained model's"):
        train(images, epochs=15, batch_size=4, validation=0, stress_offset=False, huber=0.1)


def test_inspect_sums_up_and_writes_clean_frames(tmp_path):
    images = [*alloys(4), LONE]
    write(tmp_path / "raw.traj", [changed(atoms, 1e3, 1e3, 1e3) for atoms in [*images, images[0]]])
    arguments = ["inspect", str(tmp_path / "raw.traj"), "--energy-unit", "meV", "-o", str(tmp_path / "clean.xyz")]
    with pytest.warns(AtomnnWarning, match="duplicate"):
        summary, text = (CliRunner().invoke(app, arguments + more).stdout for more in (["--json"], []))
    summary = json.loads(summary)
    assert (summary["frames"], summary["atoms"], summary["labels"]["stress"]) == (6, 41, 5)
    assert summary["isolated_energies"] == {"Au": pytest.approx(3.8)}
    assert len(summary["warnings"]) == 1
    shortest = min(neighbor_list("d", atoms, {("Cu", "Ag"): 6}).min() for atoms in images[:4])
    assert summary["shortest_distances"]["Cu-Ag"] == pytest.approx(shortest)
    assert f"Cu-Ag  {shortest:.3f}" in text
    assert_same(atomnn.read(tmp_path / "clean.xyz"), [*images, images[0]])
