import os
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from support import same_weights

import atomnn
from atomnn import InputError, storage


def test_a_saved_model_predicts_the_same(potential, model_file, images):
    loaded = atomnn.load(model_file)
    assert same_weights(loaded, potential)
    assert loaded.describe() == potential.describe()
    before, after = potential.predict(images), loaded.predict(images)
    for name in ("energies", "forces", "stresses"):
        np.testing.assert_array_equal(getattr(after, name), getattr(before, name))


def test_the_file_records_version_units_settings_and_errors(model_file):
    header, _ = storage.read(model_file, "model")
    assert (header["format_version"], header["units"]["energy"], header["settings"]["epochs"]) == (6, "eV", 30)
    assert header["errors"]["validation"]["frames"] == 2


@pytest.mark.parametrize("seed", range(40))
def test_any_damage_is_noticed(model_file, tmp_path, seed):
    random, data = np.random.default_rng(seed), bytearray(model_file.read_bytes())
    place = int(random.integers(int.from_bytes(data[:8], "little") if seed % 2 else len(data)))
    if seed % 5:
        data[place] ^= 1 << random.integers(8)
    else:
        del data[place:]
    (tmp_path / "model").write_bytes(data)
    with pytest.raises(InputError, match=r"damaged|not an atomnn model"):
        atomnn.load(tmp_path / "model")


def test_other_files_are_refused_by_name(tmp_path, monkeypatch):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    (tmp_path / "pickle").write_bytes(pickle.dumps(Trap()))
    safetensors.torch.save_file({"x": torch.zeros(1)}, tmp_path / "foreign")
    storage.write(tmp_path / "checkpoint", "checkpoint", {}, {})
    with monkeypatch.context() as patch:
        patch.setattr(storage.container, "FORMAT_VERSION", 99)
        storage.write(tmp_path / "newer", "model", {}, {})
    messages = {"pickle": "damaged", "foreign": "not an atomnn", "checkpoint": "is a checkpoint", "newer": "upgrade"}
    for name, message in (messages | {"absent": "no such"}).items():
        with pytest.raises(InputError, match=message):
            atomnn.load(tmp_path / name)
    with pytest.raises(InputError, match="expected one model, got list"):
        atomnn.evaluate(["a", "b"], "c")
    assert not (tmp_path / "unpickled").exists()


def test_a_failed_save_leaves_the_old_file(potential, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model.safetensors").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.safetensors"):
        potential.save(path)
    assert (os.listdir(tmp_path), path.read_bytes()) == ([path.name], b"old")


@pytest.mark.parametrize(
    "sizes",
    [
        {"hidden": [10**6, 10**6]},
        {"hidden": [4] * 10**5},
        {"elements": ["Cu"] * 10**5},
        {"descriptor": "given", "descriptor_settings": {"n_features": 10**9}},
    ],
)
def test_a_header_with_huge_sizes_is_refused(model_file, tmp_path, sizes):
    header, tensors = storage.read(model_file, "model")
    header["architecture"] |= sizes
    storage.write(tmp_path / "huge", "model", header, tensors)
    with pytest.raises(InputError, match=r"huge: .*where the limit is"):
        atomnn.load(tmp_path / "huge")


@pytest.mark.parametrize("name", ["repulsion.onset", "floor.start", "uncertainty.axes", "coverage.met"])
def test_an_array_of_the_wrong_size_is_refused(model_file, tmp_path, name):
    header, tensors = storage.read(model_file, "model")
    storage.write(tmp_path / "short", "model", header, tensors | {name: tensors[name][1:]})
    with pytest.raises(InputError, match=f"{name} has the shape"):
        atomnn.load(tmp_path / "short")
