import json
import warnings

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.io import write
from ase.neighborlist import neighbor_list
from ase.stress import full_3x3_to_voigt_6_stress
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


def two_isomers(seed):
    """Sound labels of a molecule in two wells, between which no frame lies, so that forces cannot tell their depths."""
    random, images = np.random.default_rng(seed), []
    for k in range(40):
        atoms = Atoms("CNH", [[0, 0, 0], [1.15, 0, 0], [2.2 if k % 3 else -1.1, 0, 0]])
        atoms.rattle(0.04, rng=random)
        images.append(changed(emt(atoms, ("energy", "forces")), shift=(-1) ** seed * 3.0 * bool(k % 3)))
    return images


@pytest.mark.parametrize("seed", range(4))
def test_the_gap_between_isomers_neither_accuses_sound_forces_nor_hides_gradients(seed):
    images = two_isomers(seed)
    assert not [text for text in said(images) if "-unit" in text]
    assert "gradients" in " ".join(said([changed(atoms, forces=-1) for atoms in images]))


def test_the_large_labels_of_squeezed_matter_are_not_taken_for_another_unit():
    dimers = [emt(Atoms("N2", [[0, 0, 0], [0, 0, r]]), ("energy", "forces")) for r in np.linspace(0.65, 0.9, 12)]
    crystals = [emt(bulk("Cu", a=a)) for a in np.linspace(2.7, 2.9, 12)]
    assert min(np.abs(atoms.get_forces()).max() for atoms in dimers[:7]) > 5 * 3**0.5
    assert min(np.abs(atoms.get_stress()).max() for atoms in crystals) > 1
    assert said(dimers) == said(crystals) == []


@pytest.mark.parametrize("tension", [3.0, -3.0])
def test_stresses_that_the_forces_of_small_cells_leave_open_are_not_accused(tension):
    """A tension between each atom and its own images adds to the stress, and to no force."""
    random, images = np.random.default_rng(0), []
    for _ in range(40):
        atoms = Atoms("CuAu", scaled_positions=[[0] * 3, [0.5] * 3], cell=[2.8, 2.8, 3.6], pbc=True)
        atoms.set_cell(atoms.cell @ (np.eye(3) + random.normal(0, 0.01, (3, 3))), scale_atoms=True)
        atoms.rattle(0.05, rng=random)
        labels, lengths = emt(atoms).calc.results, atoms.cell.lengths()[:2]
        virial = atoms.cell[:2].T * (tension / lengths) @ atoms.cell[:2]
        stress = labels["stress"] + full_3x3_to_voigt_6_stress(virial) / atoms.get_volume()
        images.append(with_results(atoms, forces=labels["forces"], stress=stress))
    assert said(images) == []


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
