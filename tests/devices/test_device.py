"""Work on a GPU against the same on the CPU. `test_stand_ins` also runs these on the device of `simulated`."""

import copy
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.io import read, write
from back_ends import SHAPES, assert_close, by_back_end, environments
from support import ROOT, alloy, alloys, feature_images, interrupt, make_trainer, train
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from typer.testing import CliRunner

import atomnn
from atomnn.cli import app
from atomnn.kernels import cpu, reference
from atomnn.training.loop import Trainer

simulated = sys.modules.get("simulated")
DEVICE = "sim" if simulated else "cuda"
SMALL = {"dtype": "float64", "hidden": [8], "batch_size": 4, "preset": "fast"}
pytestmark = [
    pytest.mark.skipif(not (simulated or torch.cuda.is_available()), reason="needs a CUDA device"),
    pytest.mark.filterwarnings("ignore::atomnn.ExtrapolationWarning"),
]


class Counting(TorchDispatchMode):
    """Counts the operations that are not views."""

    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.count += not op.is_view
        return op(*args, **(kwargs or {}))


@contextmanager
def never_waiting():
    """Raises RuntimeError if the block copies to or from the host, or waits for the device."""
    if simulated:
        simulated.waits.clear()
        yield
        if simulated.waits:
            raise RuntimeError(f"it synchronises: {simulated.waits}")
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def assert_alike(first, second):
    states = [{name: tensor.cpu() for name, tensor in p.model.state_dict().items()} for p in (first, second)]
    torch.testing.assert_close(*states, rtol=0, atol=1e-8)
    for name, array in vars(first.safeguards.coverage).items():
        np.testing.assert_array_equal(array, getattr(second.safeguards.coverage, name))
    for name in ("limits.novelty", "uncertainty.size", "floor.start"):
        np.testing.assert_allclose(first.safeguards.arrays()[name], second.safeguards.arrays()[name], rtol=1e-6)


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: x.cpu(),
        lambda x: x.new_tensor([1, 2]),
        lambda x: x[x > 0],
        lambda x: x[torch.tensor([0, 1])],
        lambda x: torch.repeat_interleave(x.long()),
    ],
)
def test_a_wait_is_noticed(wait):
    tensor = torch.ones(3, device=DEVICE)
    with pytest.raises(RuntimeError, match="synchroni"), never_waiting():
        wait(tensor)


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({}, 700),
        ({"group_norm": 2, "huber": 0.1, "isolated_energies": {"Au": 3}, "accumulate": 2}, 1600),
        ({"descriptor": "behler"}, 1150),
        ({"descriptor": "ani"}, 1050),
        ({"descriptor": None}, 215),
    ],
    ids=str,
)
def test_a_step_never_waits_and_its_operations_do_not_grow_with_the_batch(options, most):
    """Each operation is a launch on a GPU. `most` is a few percent above what a step takes."""
    structures = [*alloys(16), *alloys(2, repeat=(2, 2, 2))]
    data = [structures] if options.get("descriptor", "density") else feature_images(18)
    trainer = make_trainer(*data, device=DEVICE, dtype="float32", optimizer="adam", batch_size=16, epochs=9, **options)
    whole = np.flatnonzero(trainer.dataset.compositions.all(1))
    first, *steps = trainer.plan([whole[:2], whole[:1], whole[:2], whole[-2:], whole[-16:]])
    trainer.take_step(first)  # Adam makes its moments.
    counts = []
    for step in steps:
        with never_waiting(), Counting() as counting:
            trainer.take_step(step)
        counts.append(counting.count)
    assert 0 < counts[0] <= counts[1] == counts[2] == counts[3]
    assert counts[1] <= most


def test_nan_is_caught_when_the_losses_are_logged():
    trainer = make_trainer(alloys(6), device=DEVICE, optimizer="adam", **SMALL | {"batch_size": 2})
    trainer.first_row()
    trainer.run_epoch()
    trainer.model.descriptor.scale.fill_(np.nan)
    with pytest.raises(atomnn.TrainingError, match="NaN or infinite in epoch 2"):
        trainer.run_epoch()
    assert trainer.step == 6


@pytest.mark.parametrize(("basis", "shape"), SHAPES[:3])
def test_the_reference_equals_the_compiled_kernels(basis, shape):
    here, there = (environments(basis.cutoff, torch.float64, (2, 1, 1), device) for device in ("cpu", DEVICE))
    found = [tensor.cpu() for tensor in by_back_end(reference, there, basis, shape)]
    assert_close(found, by_back_end(cpu, here, basis, shape), 1e-11)


@pytest.mark.parametrize(
    "options", [{}, {"memory": 0, "max_atoms": 20, "keep": 0.8}, {"descriptor": "ani", "optimizer": "adam"}], ids=str
)
def test_a_model_is_the_same_on_either_device_and_loads_on_the_other(options, tmp_path):
    images, path = alloys(8), tmp_path / "model.safetensors"
    here, there = (train(images, device=device, **SMALL | options) for device in ("cpu", DEVICE))
    assert there.model.device.type == DEVICE
    assert_alike(there, here)
    for potential, other in ((here, DEVICE), (there, "cpu")):
        potential.save(path)
        loaded = atomnn.load(path, other)
        assert loaded.model.device.type == other
        np.testing.assert_allclose(loaded.predict(images).forces, potential.predict(images).forces, atol=1e-9)


def test_features_and_an_encoder_train_and_predict():
    (images, energies), encoder = feature_images(8), nn.Sequential(nn.Linear(6, 4), nn.Tanh())
    runs = [train(images, energies, encoder=copy.deepcopy(encoder), device=d, **SMALL) for d in ("cpu", DEVICE)]
    np.testing.assert_allclose(*(run.predict(images).energies for run in runs), rtol=0, atol=1e-8)


@pytest.mark.filterwarnings("ignore:.*another zero of energy")
@pytest.mark.parametrize(("origin", "device"), [("cpu", DEVICE), (DEVICE, "cpu"), (DEVICE, DEVICE)])
def test_fine_tuning_starts_from_a_model_on_any_device(origin, device):
    old = train(alloys(6, metals=("Cu", "Ag")), isolated_energies={"Cu": 3.5}, **SMALL)
    images, options = alloys(4, metals=("Cu", "Au")), {"epochs": 1, "validation": 0}
    assert_alike(train(images, init=old.to(origin), device=device, **options), train(images, init=old, **options))


@pytest.mark.parametrize(("first", "second"), [("cpu", DEVICE), (DEVICE, "cpu")])
def test_a_run_resumes_on_another_device(first, second, tmp_path, monkeypatch):
    images = alloys(8)
    assert interrupt(
        monkeypatch, Trainer, "run_epoch", 1, lambda: train(images, output=tmp_path, device=first, **SMALL)
    )
    with pytest.warns(atomnn.errors.AtomnnWarning, match=f"is from {first}.*goes on with {second}"):
        resumed = train(images, output=tmp_path, resume=True, device=second, **SMALL)
    assert_alike(resumed, train(images, **SMALL))


@pytest.mark.parametrize("name", ["density", "behler"])
def test_the_calculator_and_select_agree_with_the_cpu(name):
    potential = atomnn.load(ROOT / f"tests/stored/1/{name}.safetensors").to(dtype="float64")
    images = [alloy(seed, metals=potential.elements, rattle=0.1 + 0.1 * seed) for seed in range(4)]
    squeezed = Atoms([potential.elements[0]] * 3, [[0, 0, 0], [0, 0, 0.9], [0, 9, 0]], cell=[20] * 3)
    here, there = (atomnn.Calculator(potential, device=device) for device in ("cpu", DEVICE))
    for atoms in (images[0], images[3], squeezed):
        for key in here.implemented_properties:
            np.testing.assert_allclose(there.get_property(key, atoms), here.get_property(key, atoms), 1e-5, 1e-9)
    picks = [[a.info["selected_index"] for a in atomnn.select(c.potential, images, 3)] for c in (here, there)]
    assert picks[0] == picks[1]


@pytest.mark.parametrize("preset", ["default", "fast"])
def test_the_commands_take_the_device(tmp_path, monkeypatch, preset):
    write(data := tmp_path / "data.traj", images := alloys(12))
    model, out, devices, expand = tmp_path / "model.safetensors", tmp_path / "out.traj", set(), reference.expand
    monkeypatch.setattr(reference, "expand", lambda a, basis: devices.add(a.vectors.device.type) or expand(a, basis))
    for command in (
        ["train", data, "-o", tmp_path, "--epochs", 1, "--preset", preset],
        ["evaluate", model, data],
        ["select", model, data, "-n", 1, "-o", out],
        ["predict", model, data, "-o", out],
    ):
        devices.clear()
        CliRunner().invoke(app, [*map(str, command), "--device", DEVICE], catch_exceptions=False)
        assert devices == {DEVICE}
    np.testing.assert_allclose(read(out).get_forces(), atomnn.load(model).predict(images).forces[-1], atol=1e-4)
