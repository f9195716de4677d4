import gc

import numpy as np
import pytest
from ase import Atoms
from ase.io import read, write
from support import alloy, alloys, emt, feature_images, train
from typer.testing import CliRunner

import atomnn
from atomnn import selection
from atomnn.cli import app
from atomnn.errors import AtomnnWarning


def indices(images):
    return [atoms.info["selected_index"] for atoms in images]


def haystack():
    """Ordinary frames, three hot ones at 5, 40 and 77, and near copies of the hottest from 10 to 29."""
    frames = [alloy(seed, rattle=0.05) for seed in range(100, 180)]
    frames[5], frames[40], frames[77] = alloy(1, rattle=0.35), alloy(2, rattle=0.25), alloy(3, rattle=0.25)
    for k in range(10, 30):
        frames[k] = frames[5].copy()
        frames[k].rattle(0.003, seed=k)
        frames[k].rotate(10 * k, "z", rotate_cell=True)
    return frames


@pytest.mark.parametrize("per_round", [1000, 7])
def test_it_picks_the_novel_frames_and_one_of_each_kind(potential, monkeypatch, per_round):
    monkeypatch.setattr(selection, "_FRAMES_PER_ROUND", per_round)
    picked = indices(atomnn.select(potential, haystack(), 3))
    assert sorted(5 if 10 <= k < 30 else k for k in picked) == [5, 40, 77]


def test_one_strange_spot_in_a_large_frame_is_found(potential):
    frames = [alloy(seed, (1, 1, 1), rattle=0.05) * (7, 7, 7) for seed in range(4)] + [alloy(9, (1, 1, 1))]
    frames[2].set_distance(1300, 1301, 1.7)
    assert indices(atomnn.select(potential, frames, 1)) == [2]


def test_elements_that_never_met_are_news():
    potential = train(alloys(10, metals=["Cu"]) + alloys(10, metals=["Au"]))
    frames = [alloy(seed, metals=["Cu"]) for seed in range(50, 60)]
    frames[6].symbols[0] = "Au"
    assert indices(atomnn.select(potential, frames, 1)) == [6]


def test_it_holds_few_frames_at_once(potential, monkeypatch):
    monkeypatch.setattr(selection, "_FRAMES_PER_ROUND", 20)
    alive = []

    def frames():
        for seed in range(1500):
            if seed % 1499 == 0:
                alive.append(sum(type(thing) is Atoms for thing in gc.get_objects()))
            atoms = start.copy()
            atoms.rattle(0.05, seed=seed)
            yield atoms

    start = alloy(0)
    assert len(atomnn.select(potential, frames(), 5)) == 5
    assert alive[1] - alive[0] < 400


def test_repeats_and_collapsed_frames_are_left_out_with_a_warning(potential):
    collapsed = alloy(2)
    collapsed.positions[1] = collapsed.positions[0]
    with pytest.warns(AtomnnWarning) as caught:
        picked = atomnn.select(potential, [alloy(0), collapsed, alloy(1), alloy(0)[::-1]], 3)
    assert sorted(k % 3 for k in indices(picked)) == [0, 2]
    assert "frame 1: atoms overlap" in str(caught[0].message)
    assert "only 2 distinct frames" in str(caught[1].message)


@pytest.mark.parametrize("name", ["out.xyz", "out.traj"])
def test_the_command_writes_the_frames_with_their_origin_and_no_labels(model_file, tmp_path, name):
    frames = [emt(atoms) for atoms in haystack()[35:45]]
    frames[5].info["charge"] = 0
    write(source := tmp_path / "md.xyz", frames)
    arguments = ["select", model_file, source, "-n", 1, "-o", tmp_path / name]
    CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    (picked,) = read(tmp_path / name, ":")
    np.testing.assert_allclose(picked.positions, frames[5].positions, atol=1e-7)
    assert picked.info == {"charge": 0, "selected_from": str(source), "selected_index": 5}
    assert picked.calc is None


def test_what_it_cannot_do_is_refused(potential):
    for model, images, n, cause in [
        (potential, [alloy(0)], 0, "n must"),
        (potential, [alloy(0)], 10**6, "n must"),
        (potential, [], 1, "no frame"),
        (potential, [alloy(0, metals=["Ni"])], 1, "does not know Ni"),
        (train(*feature_images(5)), [alloy(0)], 1, "precomputed features"),
    ]:
        with pytest.raises(atomnn.InputError, match=cause):
            atomnn.select(model, images, n)


def test_a_large_frame_gives_cuts_round_its_strangest_atoms(potential):
    crystal = alloy(0, (5, 5, 5), rattle=0.03)
    crystal.positions[[7, 300]] += 0.6
    picked = atomnn.select(potential, [crystal], 2, cell_atoms=48)
    assert [(len(atoms) <= 48, atoms.info["selected_index"]) for atoms in picked] == [(True, 0)] * 2
    for atoms in picked:
        assert np.sort(atoms.get_distances(0, range(len(atoms)), mic=True))[1] < 2.3
    assert [len(atoms) for atoms in atomnn.select(potential, [crystal], 1, cell_atoms=500)] == [500]
