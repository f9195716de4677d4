"""Files that earlier versions wrote. `PYTHONPATH=tests python` on this module adds the current version's."""

import json
import pickle
import shutil
import warnings
from types import SimpleNamespace

import numpy as np
import pinned
import pytest
from ase.io import write
from ase.neighborlist import neighbor_list
from ions import shaken
from support import VERSIONS, alloys, change_the_defaults, feature_images, interrupt, train

import atomnn
from atomnn.safeguards import floor, limits, packing, repulsion, uncertainty
from atomnn.training import run
from atomnn.training.loop import Trainer

MODELS = {
    "density": {"isolated_energies": {"Au": 3.8}},
    "behler": {"descriptor": "behler", "group_norm": 2},
    "ani": {"descriptor": "ani", "activation": "celu"},
    "given": {},
}
RUN = {"preset": "fast", "hidden": [4], "epochs": 6, "keep": 0.9, "dtype": "float64"}


def predictions(potential, folder):
    if potential.cutoff is None:
        return potential.predict(json.loads((folder / "features.json").read_text())).energies.tolist()
    result = potential.predict(atomnn.read(folder / "data.traj")[0])
    return [*result.energies, *result.forces[0].ravel(), *result.stresses[0]]


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model_predicts_what_it_did(folder, name):
    expected = json.loads((folder / "expected.json").read_text())[name]
    np.testing.assert_allclose(predictions(atomnn.load(folder / f"{name}.safetensors"), folder), expected, atol=1e-4)


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", pinned.NAMES)
def test_its_safeguards_answer_as_they_did_whatever_the_constants_are_now(folder, name, monkeypatch):
    for module in (floor, limits, packing, repulsion, uncertainty):
        for key, value in vars(module).items():
            if key.isupper() and key.startswith("_"):
                monkeypatch.setattr(module, key, value // 2 if isinstance(value, int) else 0.7 * np.array(value))
    found = pinned.answers(folder / f"{name}.safetensors")
    for probe, expected in json.loads((folder / "safeguards.json").read_text())[name].items():
        for key, values in expected.items():
            np.testing.assert_allclose(found[probe][key], values, rtol=1e-6, atol=1e-7, err_msg=f"{probe}: {key}")


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", MODELS)
def test_it_is_whole_once_saved_anew(folder, name, tmp_path):
    (old := atomnn.load(folder / f"{name}.safetensors")).save(tmp_path / "new")
    new = atomnn.load(tmp_path / "new")
    assert new.describe() == old.describe()
    np.testing.assert_equal(new.safeguards.arrays(), old.safeguards.arrays())
    assert predictions(new, folder) == predictions(old, folder)


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_export_gives_a_pair_style_with_the_same_energies(folder, monkeypatch):
    """With a stand-in for LAMMPS. `test_lammps` has the real one."""
    monkeypatch.setattr("atomnn.lammps._give_torch_its_own_blas", lambda: None)
    style, atoms = pickle.loads((folder / "density.mliap").read_bytes()), pinned.PROBES["close pair"]
    (i, j, vectors), species = neighbor_list("ijD", atoms, 2 * style.rcutfac), (atoms.numbers == 79).astype(np.int32)
    sizes = {"natomneigh": len(atoms), "nlistatoms": len(atoms), "npairs": len(i), "numneighs": np.bincount(i)}
    data = SimpleNamespace(**sizes, ielems=species, jelems=species[j], rij=vectors, update_pair_forces=len)
    style._compute(data)
    expected = json.loads((folder / "safeguards.json").read_text())["density"]["close pair"]["energies"]
    np.testing.assert_allclose(data.eatoms, expected, atol=1e-4)


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("options", [RUN, {}], ids=["the same options", "no options"])
def test_a_stored_checkpoint_resumes_to_the_model_it_would_have_reached(folder, options, tmp_path, monkeypatch):
    change_the_defaults(monkeypatch)
    shutil.copy(folder / "checkpoint.safetensors", tmp_path)
    resumed = atomnn.train(folder / "data.traj", output=tmp_path, resume=True, progress=False, **options)
    expected = json.loads((folder / "expected.json").read_text())["resumed"]
    np.testing.assert_allclose(predictions(resumed, folder), expected, atol=1e-6)


def test_a_run_that_was_stopped_in_its_committee_resumes_to_the_model_it_would_have_reached(tmp_path):
    folder, data = shutil.copytree(VERSIONS[3] / "committee", tmp_path / "run"), VERSIONS[3] / "data.traj"
    resumed = atomnn.train(data, output=folder, resume=True, progress=False)
    with warnings.catch_warnings(action="ignore"):  # The guard's, of a model that is hardly trained
        found = resumed.predict(data).energies
    np.testing.assert_allclose(found, json.loads((folder / "expected.json").read_text()), atol=1e-6)


def with_charges(folder):
    result = atomnn.load(folder / "charges.safetensors").predict(folder / "states.traj", born=True)
    return np.concatenate([result.energies, *result.dipoles, *result.forces, *result.born_effective_charges], None)


@pytest.mark.parametrize("folder", VERSIONS[5:], ids=lambda folder: folder.name)
def test_a_stored_model_of_charges_and_states_predicts_what_it_did(folder):
    np.testing.assert_allclose(with_charges(folder), json.loads((folder / "charges.json").read_text()), atol=1e-4)


def write_charges(folder):
    states = {"multiplicity": 1}, {"multiplicity": 3}, {"charge": 1}
    images = [atoms for state in states for atoms in shaken("CH2_s1A1d", 4, **state)]
    write(folder / "states.traj", images[::4])
    train(images, hidden=[4], preset="fast", epochs=100, validation=0).save(folder / "charges.safetensors")
    (folder / "charges.json").write_text(json.dumps(with_charges(folder).tolist()))


if __name__ == "__main__":
    (folder := VERSIONS[-1]).mkdir(parents=True)
    write_charges(folder)
    write(data := folder / "data.traj", alloys(12, metals=["Cu", "Au"]))
    images, energies = feature_images(4)
    (folder / "features.json").write_text(json.dumps(images, default=np.ndarray.tolist))
    expected = {"resumed": predictions(train(data, **RUN), folder)}
    for name, options in MODELS.items():
        potential = train(*((images, energies) if name == "given" else (data,)), hidden=[4], **options)
        potential.save(folder / f"{name}.safetensors")
        expected[name] = predictions(potential, folder)
    (folder / "expected.json").write_text(json.dumps(expected))
    pinned.write(folder)
    run._SAVING_INTERVAL = 0
    interrupt(pytest.MonkeyPatch(), Trainer, "run_epoch", 3, lambda: train(data, output=folder, **RUN))
    for unwanted in ("model.safetensors", "history.csv"):
        (folder / unwanted).unlink()
