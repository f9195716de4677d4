"""No command loses labels, advises what it would refuse, or lets a name steer the terminal."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from ase.io import write
from support import alloy, alloys, interrupt, same_weights, train

import atomnn
from atomnn.training import run
from atomnn.training.loop import Trainer


@pytest.fixture(params=["predict", "inspect", "select"])
def command(request, model_file):
    before = [] if request.param == "inspect" else [model_file]
    return lambda data: [request.param, *before, data, *["-n", 2] * (request.param == "select"), "-o"]


def with_key(key, **more):
    atoms = alloy(0)
    atoms.info |= {key: -3.25} | more
    return atoms


PRECIOUS = {
    "labels.traj": lambda path: write(path, alloys(2)),
    "labels.xyz.gz": lambda path: write(path, alloys(2)),
    "pbe.xyz": lambda path: write(path, [alloy(1), with_key("pbe_energy")]),
    "any name.xyz": lambda path: write(path, with_key("E_ccsdt")),
    "labelled in place.xyz": lambda path: write(path, with_key("pbe_energy", selected_from="md.traj")),
    "comment.xyz": lambda path: path.write_text("1\n-76.4\nCu 0 0 0\n"),
    "columns.xyz": lambda path: path.write_text("1\n\nCu 0 0 0 0.1 0.2 0.3\n"),
    "damaged.xyz.gz": lambda path: path.write_bytes(b"not gzip"),
}


@pytest.mark.parametrize("name", PRECIOUS)
def test_a_file_that_may_hold_labels_survives_and_is_named(cli, command, data_file, name):
    PRECIOUS[name](path := Path(name))
    before = path.read_bytes()
    status, _, messages = cli(*command(data_file), name)
    (kept,) = [file for file in Path().iterdir() if file.read_bytes() == before]
    assert status == (2 if kept == path else 0)
    assert f"{kept}" in messages
    assert (kept == path) == (command("")[0] == "select" and name.startswith(("labels", "pbe")))


@pytest.mark.filterwarnings("ignore:.*is not read as a label")
@pytest.mark.parametrize("name", ["out.xyz", "out.xyz.gz", "out.traj"])
def test_a_command_runs_again_over_its_own_output(cli, command, name):
    images = alloys(8)
    for atoms in images:
        atoms.info["pbe_energy"] = 1.5
    write("in.traj", images)
    assert [cli(*command("in.traj"), name)[0] for _ in range(2)] == [0, 0]
    assert sorted(os.listdir()) == ["in.traj", name]
    assert [cli(*command(f"in.traj@{k}::2"), name)[0] for k in range(2)] == [0, 0]
    assert {"out.old1" + name[3:], name} <= set(os.listdir())
    assert all(any(np.allclose(a.positions, b.positions) for b in images[1::2]) for a in atomnn.read(name))


def test_bare_structures_are_simply_replaced(cli, command, data_file):
    write("out.xyz", alloy(0))
    assert cli(*command(data_file), "out.xyz")[0] == 0
    assert os.listdir() == ["out.xyz"]


@pytest.mark.parametrize("stem", [os.fsdecode(b"caf\xe9"), "a\x1b]0;title\x07\x9b\r"])
def test_odd_names_work_and_reach_the_terminal_spelt_out(cli, model_file, data_file, stem):
    shutil.copy(data_file, data := f"{stem}.traj")
    model = f"{stem}/model.safetensors"
    results = [
        cli("train", data, "-o", stem, "--epochs", 2, "--keep", 0.9),
        cli("info", model),
        cli("evaluate", model, data, "--report", f"{stem}.html"),
        cli("inspect", data, data, "-o", f"{stem}-clean.xyz"),
        cli("predict", model, data, "-o", f"{stem}-predicted.xyz"),
        cli("select", model, data, "-n", 1, "-o", f"{stem}.xyz"),
        cli("inspect", f"{stem}-absent.xyz"),
    ]
    assert [status for status, _, _ in results] == [0] * 6 + [2]
    assert all((output + messages).replace("\n", "").isprintable() for _, output, messages in results)
    assert atomnn.read(f"{stem}.xyz")[0].info["selected_from"] == data


@pytest.mark.parametrize("epochs_done", [0, 2])
@pytest.mark.parametrize("overwrite", [["--overwrite"], ["--config", "run.toml"]], ids=["flag", "file"])
def test_the_advice_after_ctrl_c_finishes_the_run(cli, data_file, monkeypatch, overwrite, epochs_done):
    monkeypatch.setattr(run, "_SAVING_INTERVAL", 0)
    monkeypatch.setattr("atomnn.report.write_report", lambda *_: None)
    Path("run.toml").write_text("overwrite = true")
    train(data_file, output="out", seed=1)
    command, results = ["train", data_file, "-o", "out", "--epochs", 4, "--threads", 1, *overwrite], []
    interrupt(monkeypatch, Trainer, "run_epoch", epochs_done, lambda: results.append(cli(*command)))
    ((status, _, advice),) = results
    if "in place of --overwrite" in advice:
        command.remove("--overwrite")
    assert (status, "--resume" in advice) == (130, epochs_done > 0)
    assert cli(*command, *["--resume"] * ("--resume" in advice))[0] == 0
    assert same_weights(atomnn.load("out/model.safetensors"), train(data_file, epochs=4))
