import os
import resource
import signal
import subprocess
import sys
import time
import warnings

import pytest
import torch
from support import alloys, change_the_defaults, feature_images, interrupt, same_weights, train
from torch import nn

import atomnn
from atomnn import InputError, TrainingError, storage
from atomnn.errors import AtomnnWarning
from atomnn.training import run
from atomnn.training.loop import Trainer

OPTIONS = {"epochs": 4, "batch_size": 4, "accumulate": 2, "keep": 0.8}


@pytest.fixture(autouse=True)
def save_every_epoch(monkeypatch):
    monkeypatch.setattr(run, "_SAVING_INTERVAL", 0)


@pytest.fixture
def empty_report(monkeypatch):
    """Drawing the figures would take most of each short run."""
    monkeypatch.setattr("atomnn.report.write_report", lambda path, *_: path.touch())


def without_times(folder):
    return [line.rpartition(",")[0] for line in (folder / "history.csv").read_text().splitlines()]


@pytest.mark.parametrize(("owner", "name"), [(Trainer, "take_step"), (os, "fsync")])
def test_a_run_stopped_at_any_step_or_write_resumes_exactly(images, tmp_path, monkeypatch, empty_report, owner, name):
    train(images, output=(whole := tmp_path / "whole"), **OPTIONS)
    for calls in range(100):
        out = tmp_path / str(calls)
        if not interrupt(monkeypatch, owner, name, calls, lambda out=out: train(images, output=out, **OPTIONS)):
            break
        train(images, output=out, resume=True, **OPTIONS)
        for file in ("model.safetensors", "dropped.csv"):
            assert (out / file).read_bytes() == (whole / file).read_bytes()
        assert without_times(out) == without_times(whole)
    assert calls >= 10


@pytest.mark.parametrize("optimizer", ["soap", "adam"])
def test_an_encoder_with_dropout_resumes_exactly(tmp_path, monkeypatch, optimizer):
    def start(**options):
        torch.manual_seed(0)
        options["optimizer"] = optimizer
        return train(*feature_images(20), encoder=nn.Sequential(nn.Linear(6, 6), nn.Dropout()), **OPTIONS, **options)

    assert interrupt(monkeypatch, Trainer, "run_epoch", 2, lambda: start(output=tmp_path))
    assert same_weights(start(output=tmp_path, resume=True), start())


@pytest.mark.slow
def test_real_signals_one_after_another(data_file, tmp_path):
    train(data_file, output=tmp_path / "whole", epochs=200)
    out = tmp_path / "out"
    command = [sys.executable, "-m", "atomnn", "train", data_file, "-o", out, "--epochs=200", "--threads=1", "--resume"]
    for lines, number, status in ((30, signal.SIGINT, 130), (70, signal.SIGTERM, 130), (110, signal.SIGKILL, -9)):
        # A shell's background job inherits an ignored SIGINT.
        listen = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=listen)
        while process.poll() is None and not ((out / "history.csv").exists() and len(without_times(out)) > lines):
            time.sleep(0.005)
        process.send_signal(number)
        messages = process.communicate()[1]
        assert process.returncode == status
        assert "Traceback" not in messages
        with pytest.warns(AtomnnWarning, match="unfinished run"):
            atomnn.load(out / "model.safetensors")
    assert "Resuming after epoch" in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert (out / "model.safetensors").read_bytes() == (tmp_path / "whole/model.safetensors").read_bytes()
    assert without_times(out) == without_times(tmp_path / "whole")


def test_other_data_or_settings_are_refused_by_name(images, tmp_path):
    train(images, output=tmp_path, validation=0)
    changed = atomnn.read(images)
    changed[7].calc.results["forces"][0, 0] += 1e-9
    for message, data, options in (
        ("seed: was 0, is now 1", images, {"seed": 1}),
        ("epochs: was 2, is now 3", images, {"epochs": 3}),
        ("training data: was 30 frames.*is now 29", images[1:], {}),
        ("training data", changed, {}),
        ("validation data", images, {"validation": alloys(1, start=99)}),
    ):
        with pytest.raises(InputError, match=message):
            train(data, output=tmp_path, resume=True, **{"validation": 0} | options)


def test_other_threads_are_warned_of_only_where_they_change_the_rounding(images, tmp_path):
    train(images, output=tmp_path)
    train(images, output=tmp_path, resume=True, threads=2)
    train(images, output=tmp_path, overwrite=True, group_norm=1)
    with pytest.warns(AtomnnWarning, match="2 threads"):
        train(images, output=tmp_path, resume=True, threads=2)


@pytest.mark.parametrize("validation", [0, 0.1])
def test_a_loss_that_turns_nan_leaves_the_last_good_model(images, tmp_path, monkeypatch, validation):
    take_step = Trainer.take_step

    def poisoned(trainer, step):
        take_step(trainer, step)
        if trainer.epoch == 3:
            trainer.model.descriptor.weights.data *= float("nan")

    monkeypatch.setattr(run, "_SAVING_INTERVAL", 1e9)
    monkeypatch.setattr(Trainer, "take_step", poisoned)
    with pytest.raises(TrainingError, match=r"NaN.*in epoch 4.*holds epoch [123]"):
        train(images, output=tmp_path, epochs=9, validation=validation, batch_size=30)
    with pytest.warns(AtomnnWarning, match="3 epochs of 9"):
        assert atomnn.evaluate(tmp_path / "model.safetensors", images).force_rmse < 2


def test_a_full_disk_leaves_the_last_good_model(images, data_file, tmp_path):
    train(images, output=tmp_path)
    before = (tmp_path / "model.safetensors").read_bytes()
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))  # noqa: E731
    command = [sys.executable, "-m", "atomnn", "train", data_file, "-o", tmp_path, "--overwrite"]
    process = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit)
    assert process.returncode == 1
    assert f"cannot write {tmp_path / 'checkpoint.safetensors'}" in process.stderr.splitlines()[-1]
    assert (tmp_path / "model.safetensors").read_bytes() == before
    assert not list(tmp_path.glob(".*"))


def test_a_second_run_cannot_write_to_a_folder_in_use(images, tmp_path, monkeypatch):
    run_epoch, refusals = Trainer.run_epoch, []

    def with_a_rival(*args):
        with pytest.raises(atomnn.InputError, match="another run is writing to") as caught:
            train(images, output=tmp_path, overwrite=True, seed=1)
        refusals.append(caught)
        return run_epoch(*args)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run_epoch", with_a_rival)
        first = train(images, output=tmp_path)
    assert len(refusals) == 2
    assert same_weights(first, train(images, output=tmp_path, resume=True))


@pytest.mark.parametrize("kind", ["structures", "features"])
def test_what_is_not_given_again_comes_from_the_checkpoint(images, tmp_path, monkeypatch, empty_report, kind):
    data, options = feature_images(20), OPTIONS | {"seed": 3, "validation": 0.2, "hidden": [5], "optimizer": "adam"}
    if kind == "structures":
        data, options = [images], options | {"descriptor_settings": {"n_cubic": 2}, "energy_unit": "Ry", "cutoff": 4.5}
    with warnings.catch_warnings(action="ignore"):  # Forces in Ry are large.
        expected = train(*data, **options)
        assert interrupt(monkeypatch, Trainer, "run_epoch", 2, lambda: train(*data, output=tmp_path, **options))
        change_the_defaults(monkeypatch)
        monkeypatch.setattr("atomnn.training.data.by_kind", None)
        resumed = atomnn.train(*data, output=tmp_path, resume=True, progress=False)
    assert same_weights(resumed, expected)
    assert resumed.record == expected.record


def test_a_checkpoint_that_is_older_than_an_option_resumes(images, tmp_path, monkeypatch, empty_report):
    assert interrupt(monkeypatch, Trainer, "run_epoch", 1, lambda: train(images, output=tmp_path))
    header, tensors = storage.read(path := tmp_path / "checkpoint.safetensors", "checkpoint")
    del header["identity"]["balance"], header["identity"]["descriptor_settings"]["cubic_degree"]
    storage.write(path, "checkpoint", header, tensors)
    assert same_weights(train(images, output=tmp_path, resume=True), train(images))


def test_files_that_the_run_had_must_be_given_again(images, model_file, tmp_path, empty_report):
    files = {"validation": alloys(2, start=99), "init": model_file}
    train(images, output=tmp_path, learning_rate=1e-4, **files)
    for name in files:
        with pytest.raises(InputError, match=f"again as {name}"):
            train(images, output=tmp_path, resume=True, **files | {name: None})
