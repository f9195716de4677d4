"""Files that earlier versions wrote. Running this module adds those of the current format version."""

import json
import shutil

import numpy as np
import pytest
from ase.io import write
from support import ROOT, alloys, feature_images, interrupt, train

import atomnn
from atomnn.storage import FORMAT_VERSION
from atomnn.training import run
from atomnn.training.loop import Trainer

STORED = ROOT / "tests" / "stored"
VERSIONS = [STORED / str(version) for version in range(1, FORMAT_VERSION + 1)]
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
def test_a_stored_checkpoint_resumes_to_the_model_it_would_have_reached(folder, tmp_path):
    shutil.copy(folder / "checkpoint.safetensors", tmp_path)
    resumed = train(folder / "data.traj", output=tmp_path, resume=True, **RUN)
    expected = json.loads((folder / "expected.json").read_text())["resumed"]
    np.testing.assert_allclose(predictions(resumed, folder), expected, atol=1e-6)


if __name__ == "__main__":
    (folder := VERSIONS[-1]).mkdir(parents=True)
    write(data := folder / "data.traj", alloys(12, metals=["Cu", "Au"]))
    images, energies = feature_images(4)
    (folder / "features.json").write_text(json.dumps(images, default=np.ndarray.tolist))
    expected = {"resumed": predictions(train(data, **RUN), folder)}
    for name, options in MODELS.items():
        potential = train(*((images, energies) if name == "given" else (data,)), hidden=[4], **options)
        potential.save(folder / f"{name}.safetensors")
        expected[name] = predictions(potential, folder)
    (folder / "expected.json").write_text(json.dumps(expected))
    run._SAVING_INTERVAL = 0
    interrupt(pytest.MonkeyPatch(), Trainer, "run_epoch", 3, lambda: train(data, output=folder, **RUN))
    for unwanted in ("model.safetensors", "history.csv"):
        (folder / unwanted).unlink()
