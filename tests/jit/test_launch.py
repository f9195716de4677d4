import multiprocessing
import os
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, alloy

import atomnn


def run_training(data_file, output, cache, **environment):
    command = [sys.executable, "-m", "atomnn", "train", data_file, "-o", output, "--epochs", "3", "--threads", "2"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)} | environment
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stderr


def test_compilation_is_announced_once_and_a_warm_cache_gives_the_same_bits(data_file, tmp_path):
    cold, warm = (run_training(data_file, tmp_path / name, tmp_path / "cache") for name in ("cold", "warm"))
    assert cold.count("Compiling") == 1
    assert "Compilation took 0.0 s" not in cold
    assert "Compiling" not in warm
    assert "Compilation took 0.0 s" in warm
    assert (tmp_path / "cold/model.safetensors").read_bytes() == (tmp_path / "warm/model.safetensors").read_bytes()


def test_kernels_compile_for_a_plain_processor_and_without_a_cache(model_file, potential, tmp_path):
    """The only cache locator left is the one for notebooks, so Numba finds nowhere to write."""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    alloy(0).write(tmp_path / "in.traj")
    command = [sys.executable, "-m", "atomnn", "predict", model_file, "in.traj", "-o", "out.traj"]
    process = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "NUMBA_CACHE_DIR" in process.stderr
    forces = atomnn.read(tmp_path / "out.traj")[0].get_forces()
    np.testing.assert_allclose(forces, potential.predict(alloy(0)).forces[0], atol=1e-5)


def _threads_used():
    from atomnn.base.runtime import using_threads
    from atomnn.jit.launch import run

    with using_threads(2):
        return run(lambda thread, _: thread, 10, 1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_threads_of_its_own():
    assert _threads_used() == [0, 1]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_threads_used).get(timeout=60) == [0, 1]


def test_the_name_of_a_kernels_cache_follows_the_modules_that_it_can_see(tmp_path):
    shutil.copytree(ROOT / "atomnn", tmp_path / "atomnn", ignore=shutil.ignore_patterns("__pycache__"))

    def after_changing(name):
        with (tmp_path / "atomnn" / name).open("a") as file:
            file.write("CHANGED = 1\n")
        return runpy.run_path(tmp_path / "atomnn/jit/cache.py")["source_hash"]("atomnn.kernels.cpu.passes")

    assert len({after_changing(name) for name in ("learning/loop.py", "training/run.py", "model/energy.py")}) == 1
    seen = "kernels/cpu/passes.py", "kernels/stages/sphere.py", "kernels/stages/features.py", "jit/products.py"
    assert len({after_changing(name) for name in (*seen, "geometry/verlet.py")}) == 5
