"""The Triton kernels: on a GPU, or on the CPU under TRITON_INTERPRET=1, as `test_stand_ins` runs them."""

import os

import numpy as np
import pytest
import torch
from ase import Atoms
from back_ends import SHAPES, assert_close, by_autograd, by_back_end, environments
from support import ROOT, alloy, alloys, make_trainer

import atomnn
from atomnn import kernels

cuda = pytest.importorskip("atomnn.kernels.cuda.launch", reason="needs Triton")
DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"
pytestmark = pytest.mark.skipif(
    DEVICE == "cuda" and not torch.cuda.is_available(), reason="needs a CUDA device, or TRITON_INTERPRET=1"
)


@pytest.fixture
def few_programs(monkeypatch):
    """The interpreter's time goes with the number of programs."""
    if DEVICE == "cpu":
        monkeypatch.setattr(cuda, "_TILE", 2**17)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 2e-5)])
@pytest.mark.parametrize(("basis", "shape"), SHAPES)
def test_kernels_equal_the_reference_through_the_second_derivative(basis, shape, dtype, tolerance, few_programs):
    atoms = environments(basis.cutoff, dtype, (2, 1, 1), DEVICE)
    found = by_back_end(cuda, atoms, basis, shape)
    assert_close(found, by_back_end(kernels.reference, atoms, basis, shape), tolerance)
    assert_close(found, by_autograd(atoms, basis, shape), tolerance)


def test_several_programs_share_the_sublists_of_a_chunk():
    basis, shape = SHAPES[0]
    *_, atoms = environments(3.2, torch.float64, (2, 1, 1), DEVICE).chunks(6)
    programs, rest = divmod(len(atoms.pair_counts), cuda.sizes(basis)["SUBLISTS"])
    assert programs > 1
    assert rest
    assert_close(by_back_end(cuda, atoms, basis, shape), by_autograd(atoms, basis, shape), 1e-12)


@pytest.mark.filterwarnings("ignore::atomnn.ExtrapolationWarning")
def test_training_and_prediction_go_through_the_kernels(monkeypatch, few_programs):
    images, launches, launch = alloys(3, repeat=(1, 1, 1)), [], cuda._launch

    def results():
        trainer = make_trainer(images, device=DEVICE, cutoff=3.5)
        trainer.compute_gradient(trainer.plan([np.arange(3)])[0])
        potential = atomnn.load(ROOT / "tests/stored/1/density.safetensors").to(DEVICE, "float64")
        atoms = alloy(0, (1, 1, 1), potential.elements)
        gradient = torch.cat([parameter.grad.flatten() for parameter in trainer.model.parameters()])
        lone = potential.predict(Atoms(potential.elements[0])).energies
        return gradient, torch.from_numpy(potential.predict(atoms).forces[0]), torch.from_numpy(lone)

    expected = results()
    monkeypatch.setenv("ATOMNN_BACKEND", "triton")
    monkeypatch.setattr(cuda, "_launch", lambda kernel, *args: launches.append(kernel) or launch(kernel, *args))
    assert_close(results(), expected, 1e-10)
    assert set(launches) == {cuda.density.expand, cuda.density.expand_vjp, cuda.density.expand_jvp}
