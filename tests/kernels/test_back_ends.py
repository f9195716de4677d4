"""The compiled kernels and the torch reference against autograd on the definition."""

import platform
import subprocess
import sys

import pytest
import torch
from back_ends import SHAPES, assert_close, by_autograd, by_back_end, environments

import atomnn
from atomnn.base.runtime import using_threads
from atomnn.kernels import cpu, reference
from atomnn.kernels.back_ends import backend_on


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 2e-5)])
@pytest.mark.parametrize(("basis", "shape"), SHAPES)
def test_the_reference_equals_autograd_through_the_second_derivative(basis, shape, dtype, tolerance):
    atoms = environments(basis.cutoff, dtype)
    assert_close(by_back_end(reference, atoms, basis, shape), by_autograd(atoms, basis, shape), tolerance)


@pytest.mark.parametrize(
    ("basis", "shape", "dtype", "tolerance"),
    [
        (*SHAPES[0], torch.float32, 2e-5),
        *((*sizes, torch.float64, 1e-12) for sizes in SHAPES[:3]),
        pytest.param(*SHAPES[3], torch.float32, 2e-5, marks=pytest.mark.slow),
    ],
)
def test_the_generated_kernels_equal_autograd_through_the_second_derivative(basis, shape, dtype, tolerance):
    atoms = environments(basis.cutoff, dtype)
    assert_close(by_back_end(cpu, atoms, basis, shape), by_autograd(atoms, basis, shape), tolerance)


def test_threads_change_no_bit():
    atoms = environments(5.0, torch.float64, repeat=(5, 5, 5))
    with using_threads(3):
        threaded = by_back_end(cpu, atoms, *SHAPES[0])
    assert_close(threaded, by_back_end(cpu, atoms, *SHAPES[0]), 0)


def test_pair_tangents_are_the_transpose_of_forces_in_both_back_ends():
    whole = environments(5.0, torch.float64)
    torch.manual_seed(0)
    for atoms in whole.chunks(20):
        gradients = torch.randn_like(atoms.vectors)
        weights = torch.randn(len(whole), 3).double(), torch.randn(3, 6).double()
        results = []
        for back_end in (cpu, reference):
            forces, virials = map(torch.zeros_like, weights)
            back_end.add_forces(atoms, gradients, forces, virials)
            tangents = back_end.pair_tangents(atoms, *weights)
            total = (forces * weights[0]).sum() + (virials * weights[1]).sum()
            assert (tangents * gradients).sum().item() == pytest.approx(total.item(), rel=1e-12)
            results.append((forces, virials, tangents))
        assert_close(*results, 1e-13)


def test_the_device_picks_the_back_end_and_triton_must_be_asked_for(monkeypatch):
    host, gpu = torch.device("cpu"), torch.device("cuda")
    monkeypatch.delenv("ATOMNN_BACKEND", raising=False)
    assert (backend_on(host), backend_on(gpu)) == (cpu, reference)
    monkeypatch.setenv("ATOMNN_BACKEND", "reference")
    assert (backend_on(host), backend_on(gpu)) == (reference, reference)
    monkeypatch.setenv("ATOMNN_BACKEND", "triton")
    monkeypatch.setitem(sys.modules, "atomnn.kernels.cuda", None)
    assert backend_on(host) is cpu
    with pytest.raises(atomnn.InputError, match="Triton cannot be imported"):
        backend_on(gpu)
    monkeypatch.setenv("ATOMNN_BACKEND", "cuda")
    with pytest.raises(atomnn.InputError, match=r"ATOMNN_BACKEND.*triton"):
        backend_on(host)


def test_importing_the_kernels_leaves_malloc_alone():
    """glibc maps a large block by itself, until a larger one has been freed. mallinfo counts the mapped blocks."""
    code = """
import ctypes, numba, torch, numpy as np
class Info(ctypes.Structure):
    _fields_ = [(f"field{k}", ctypes.c_size_t) for k in range(10)]
info = ctypes.CDLL(None).mallinfo2
info.restype = Info
import atomnn.kernels.cpu.batches
before = info().field3
block = np.empty(24 << 20, np.uint8)
assert info().field3 == before + 1
"""
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("needs glibc")
    subprocess.run([sys.executable, "-c", code], check=True)
