"""Two ranks under torchrun, on the loopback interface, against one process."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import on_ranks
import pytest
import torch
from safetensors.torch import load_file
from support import ROOT, same_weights, train

import atomnn
from atomnn import storage
from atomnn.errors import AtomnnWarning
from atomnn.training import ranks

ENVIRONMENT = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "PYTHONPATH": str(ROOT / "tests")}
two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command = [*launcher, "--master-addr", "127.0.0.1", "--master-port", free_port(), *map(str, arguments)]
    run = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr
    return run


@pytest.fixture(scope="module")
def one_process():
    return on_ranks.gradients()[0]


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=two_gpus)])
def folders(request, tmp_path_factory, one_process, potential):
    """What each rank made. The last two fixtures compile the kernels of both precisions, so that the ranks need not."""
    folder = tmp_path_factory.mktemp("ranks")
    torchrun(on_ranks.__file__, folder, request.param)
    return folder / "0", folder / "1"


def test_two_ranks_give_the_gradient_and_the_whitening_of_one_process(folders, one_process):
    assert one_process["0.network.slope_Ag"] != 0
    assert one_process["1.network.slope_Ag"] == 0
    for folder in folders:
        found = load_file(folder / "gradients")
        assert found.keys() == one_process.keys()
        for name, tensor in one_process.items():
            assert (found[name] - tensor).abs().max() <= 1e-11 * tensor.abs().max(), name


def test_each_rank_holds_only_its_share_and_a_step_has_one_reduction(folders):
    first, second = (load_file(folder / "held") for folder in folders)
    assert sorted([*first["frames"].tolist(), *second["frames"].tolist()]) == list(range(11))
    assert (len(first["frames"]), len(second["frames"])) == (6, 5)
    assert len(first["species"]) + len(second["species"]) == sum(map(len, on_ranks.unequal()))
    assert [len(held["species"].unique()) for held in (first, second)] == [3, 2]
    assert first["reductions"] == second["reductions"] == len(on_ranks.STEPS)


def leaves(errors):
    groups = {"all": errors} | errors.get("groups", {})
    return {(group, key): value for group, own in groups.items() for key, value in own.items() if key != "groups"}


@pytest.mark.filterwarnings("ignore::atomnn.errors.AtomnnWarning")
@pytest.mark.parametrize("name", on_ranks.runs())
def test_a_whole_run_ends_where_that_of_one_process_does(folders, name, tmp_path):
    on_ranks.runs()[name]().save(tmp_path / name)
    (header, expected), *found = (storage.read(folder / name, "model") for folder in (tmp_path, *folders))
    for own_header, tensors in found:
        for axes in (own["uncertainty.axes"] for own in (tensors, expected)):
            axes.abs_()  # An eigenvector has no sign.
        torch.testing.assert_close(tensors, expected, rtol=1e-5, atol=1e-6, equal_nan=True)
        torch.testing.assert_close(*(storage.section("model", t) for t in (tensors, expected)), rtol=0, atol=1e-8)
        assert own_header["training"] == header["training"]
        for part, errors in header["errors"].items():
            assert leaves(own_header["errors"][part]) == pytest.approx(leaves(errors))


def test_only_rank_zero_writes(folders):
    assert (folders[0] / "output/report.html").exists()
    assert not (folders[1] / "output").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a file", "InputError: .*absent.traj"),
        ("a frame", "InputError: .*frame 1.*atoms 0 and 1"),
        ("the folder", "InputError: .*0/taken/model.safetensors exists"),
        ("the options", "InputError: .*ranks 0 and 1 differ. seed: 0 against 1"),
        ("an option", "InputError: epochs must be"),
        ("a device", "InputError: cannot use the device 'gpu':"),
        ("the data", "InputError: .*ranks 0 and 1 differ"),
        ("too few", "InputError: 2 ranks need a training frame each"),
        ("NaN", "TrainingError: the loss turned NaN"),
    ],
)
def test_a_fault_on_one_rank_stops_both_with_its_message(folders, name, message):
    first, second = ((folder / f"{name}.txt").read_text() for folder in folders)
    assert first == second
    assert re.match(message, first)


@pytest.mark.slow
def test_a_rank_that_dies_ends_the_job_and_the_run_resumes(data_file, tmp_path):
    """The ranks start without torchrun, which would itself kill the survivor."""
    config, output, copy = tmp_path / "options.toml", tmp_path / "run", tmp_path / "copy"
    config.write_text('dtype = "float64"\npreset = "fast"\nbatch_size = 6\nepochs = 30\nthreads = 1\n')
    arguments = ["-m", "atomnn", "train", data_file, "-o", output, "--config", config]
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "TORCHELASTIC_RUN_ID": "test"}
    first, second = (
        subprocess.Popen(
            [sys.executable, *arguments], env=ENVIRONMENT | shared | {"RANK": rank}, stderr=subprocess.PIPE
        )
        for rank in "01"
    )
    try:
        while not (output / "checkpoint.safetensors").exists() and first.poll() is None:
            time.sleep(0.002)
        second.kill()
        assert b"lost contact with another rank" in first.communicate(timeout=120)[1]
        assert first.returncode == 1
    finally:
        for process in (first, second):
            process.kill()
            process.communicate()
    shutil.copytree(output, copy)

    run = torchrun(*arguments, "--resume")
    assert run.stderr.count("Resuming after epoch") == run.stdout.count("The model is in") == 1
    assert "warning" not in run.stderr
    with pytest.warns(AtomnnWarning, match="is from 2 ranks of cpu with 1 thread,"):
        alone = atomnn.train(data_file, config=config, output=copy, resume=True, progress=False)
    expected = atomnn.train(data_file, config=config, progress=False).predict(data_file).forces
    for potential in (alone, atomnn.load(output / "model.safetensors")):
        np.testing.assert_allclose(potential.predict(data_file).forces, expected, rtol=0, atol=1e-7)


def test_a_rank_that_is_left_waiting_says_so(images, monkeypatch, capsys):
    def give_up(_):
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):
                thread.join()
        raise torch.distributed.DistStoreError("timed out")

    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(ranks, "_PATIENCE", 0.05)
    monkeypatch.setattr(torch.distributed, "init_process_group", give_up)
    with pytest.raises(atomnn.InputError, match="cannot join the other ranks"):
        train(images, distributed=True)
    assert "every rank must call train" in capsys.readouterr().err


def test_each_rank_of_a_node_takes_its_own_gpu(monkeypatch):
    monkeypatch.setattr(ranks, "resolve_device", torch.device)
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert [str(ranks.rank_device(name)) for name in ("cpu", "cuda")] == ["cpu", "cuda:3"]
    with pytest.raises(atomnn.InputError, match="cannot share cuda:0"):
        ranks.rank_device("cuda:0")


def test_a_script_under_torchrun_trains_alone_unless_it_asks(images, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.warns(AtomnnWarning, match="distributed=True") as caught:
        assert same_weights(train(images), train(images, distributed=False))
    assert [warning.filename for warning in caught] == [train.__code__.co_filename]
