import gc
import signal
import sys
import warnings

import pytest
import torch
from ase.io import write
from ions import cubes_and_rods
from support import alloys, train

from atomnn.cli import main

torch.set_num_threads(1)
gc.set_threshold(50_000)  # Compiling kernels makes many objects, and each full collection visits all of torch's.


@pytest.fixture(scope="session")
def images():
    return alloys(30)


@pytest.fixture(scope="session")
def potential(images):
    """Cu, Ag and Au, in float32."""
    return train(images, epochs=30, batch_size=3, isolated_energies={"Cu": 3.51, "Ag": 2.96, "Au": 3.8})


@pytest.fixture(scope="session")
def precise(potential):
    return potential.to(dtype="float64")


@pytest.fixture(scope="session")
def ionic():
    """MgO of point charges, in float32. It has electrostatics by default."""
    return train(cubes_and_rods(16), epochs=60, batch_size=2)


@pytest.fixture(scope="session")
def model_file(potential, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    potential.save(path)
    return path


@pytest.fixture(scope="session")
def data_file(images, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "alloy.traj"
    write(path, images)
    return path


@pytest.fixture(params=["compiled", "reference"])
def back_end(request, monkeypatch):
    if request.param == "reference":
        monkeypatch.setenv("ATOMNN_BACKEND", "reference")


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, and returns its status, output and messages."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["atomnn", *map(str, arguments)])
        with warnings.catch_warnings():
            warnings.simplefilter("default")
            with pytest.raises(SystemExit) as stop:
                main()
        return stop.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return run
