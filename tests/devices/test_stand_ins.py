"""What a machine without a GPU can check of the code for one."""

import os
import subprocess
import sys
from unittest.mock import Mock

import pytest
import torch
from back_ends import SHAPES, environments
from support import ROOT

import atomnn
from atomnn.base.runtime import doubt_precision


def passes_whole(name, *flags, **environment):
    """Run a test module in a process of its own. Nothing in it may skip."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *flags, f"tests/devices/{name}.py"]
    run = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "skipped" not in run.stdout


def test_everything_works_on_a_simulated_device():
    passes_whole("test_device", "-p", "simulated")


def test_the_triton_kernels_are_right_under_the_interpreter():
    pytest.importorskip("triton", reason="needs Triton")
    passes_whole("test_triton", TRITON_INTERPRET="1")


@pytest.mark.parametrize(
    ("dtype", "basis"), [(torch.float32, SHAPES[0][0]), (torch.float64, SHAPES[1][0]), (torch.float32, SHAPES[2][0])]
)
def test_the_triton_kernels_compile_for_an_h100(dtype, basis, tmp_path, monkeypatch):
    """With the arguments of a real launch, and a driver that only names its GPU."""
    triton = pytest.importorskip("triton", reason="needs Triton")
    from atomnn.kernels import cuda

    target, codes, run = triton.backends.compiler.GPUTarget("cuda", 90, 32), [], triton.JITFunction.run
    driver = Mock(get_current_target=lambda: target, get_current_device=lambda: "absent")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "run", lambda *a, **k: codes.append(run(*a, **k | {"warmup": True}).asm))
    atoms = environments(basis.cutoff, dtype, (1, 1, 1))
    cuda.expand_jvp(atoms, basis, cuda.expand_vjp(atoms, basis, cuda.expand(atoms, basis)))
    assert len(codes) == 3
    for code in codes:
        assert code["cubin"].startswith(b"\x7fELF")
        assert ".target sm_90" in code["ptx"]
        # A number that slips in at the other precision would cost speed, or accuracy.
        assert (".f64" if dtype == torch.float32 else ".f32") not in code["ptx"]


@pytest.mark.parametrize(
    ("name", "built", "count", "message"),
    [
        ("cuda:99", False, 0, "built without CUDA"),
        ("cuda:99", True, 0, "finds no GPU"),
        ("cuda:99", True, 2, "finds 2 GPUs, numbered from 0"),
        *((name, True, 1, "such as 'cpu', 'cuda' or 'cuda:1'$") for name in ("gpu", "CUDA:0", "cdua", "0")),
        ("mps", False, 0, "no float64"),
        (torch.float64, False, 0, "give it as dtype="),
        ("meta", True, 1, "no data"),
    ],
)
def test_an_absent_device_is_explained(model_file, images, monkeypatch, name, built, count, message):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    for use, subject in ((atomnn.load, model_file), (atomnn.Calculator, model_file), (atomnn.train, images)):
        with pytest.raises(atomnn.InputError, match=f"cannot use the device '{name}': .*{message}"):
            use(subject, device=name)


def test_tf32_is_warned_of_on_a_gpu_alone():
    doubt_precision(torch.device("cuda"))
    torch.set_float32_matmul_precision("high")
    try:
        doubt_precision(torch.device("cpu"))
        with pytest.warns(atomnn.errors.AtomnnWarning, match="TF32"):
            doubt_precision(torch.device("cuda"))
    finally:
        torch.set_float32_matmul_precision("highest")
