"""Accumulation and chunks against one large batch, and that batch against the loss written out."""

import copy
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from ase import Atoms
from support import alloy, emt, feature_images, make_trainer, train
from torch import nn

import atomnn
from atomnn.potential import Potential
from atomnn.safeguards import Safeguards
from atomnn.training.loop import Step


@pytest.fixture(scope="module")
def mixed():
    """Unequal frames with missing labels and weights. Silver is absent from some, and one has no cell."""
    labels = [("energy", "forces", "stress"), ("energy",), ("forces",), ("energy", "stress")]
    images = [emt(alloy(k, (1 + k % 3, 1, 1), ("Cu", "Au", "Ag")[: 2 + k % 2]), labels[k % 4]) for k in range(10)]
    images.append(emt(Atoms("Cu2Au", [[0, 0, 0], [0, 0, 2.4], [0, 4, 0]])))
    images[2].info["weight"], images[4].info["config_type"] = 3.0, "rare"
    return images


def gradient(trainer, batches):
    groups = [np.array(frames) for frames in batches]
    trainer.compute_gradient(Step(np.concatenate(groups), trainer.dataset.choose(groups)))
    return torch.cat([parameter.grad.flatten() for parameter in trainer.model.parameters()])


def assert_equal(first, second):
    assert (first - second).abs().max() <= 1e-10 * min(1, second.abs().max())


def written_out(trainer, images, huber):
    """The documented loss, from `predict` and NumPy alone."""
    coverage = replace(trainer.dataset.coverage(trainer.dataset.training), unfixed=np.zeros((3, 3)))
    result = Potential(trainer.model, Safeguards.unfitted(trainer.model, coverage), {}).predict(images)
    terms = {"energy": [], "forces": [], "stress": []}
    for k, atoms in enumerate(images):
        weight = atoms.info.get("weight", 1) * (0.5 if atoms.info.get("config_type") == "rare" else 1)
        predicted = {"energy": result.energies[k], "forces": result.forces[k], "stress": result.stresses[k]}
        units = {"energy": 1 / len(atoms), "forces": 1, "stress": atoms.cell.volume / len(atoms)}
        for name, label in atoms.calc.results.items():
            errors = np.ravel(predicted[name] - label) * units[name] * {"energy": 5, "forces": 1, "stress": 2}[name]
            terms[name] += list(weight * np.where(abs(errors) < huber, errors**2, 2 * huber * abs(errors) - huber**2))
    return sum(np.mean(values) for values in terms.values())


@pytest.mark.parametrize("huber", [None, 0.2])
def test_the_gradient_is_that_of_the_documented_loss(mixed, huber, back_end):
    options = {"energy_weight": 25, "stress_weight": 4, "group_weights": {"rare": 0.5}, "isolated_energies": {"Au": 3}}
    trainer = make_trainer(mixed, huber=huber, **options)
    gradient(trainer, [range(11)])
    assert trainer.first_row()["train_loss"] == pytest.approx(written_out(trainer, mixed, huber or 1e9), rel=1e-10)
    torch.manual_seed(0)
    for name, parameter in trainer.model.named_parameters():
        step, losses = 1e-6 * torch.randn_like(parameter), []
        for move in (step, -2 * step, step):
            parameter.data += move
            losses.append(written_out(trainer, mixed, huber or 1e9))
        expected = (losses[0] - losses[1]) / 2
        assert (parameter.grad * step).sum().item() == pytest.approx(expected, rel=1e-5, abs=1e-13), name


@pytest.mark.parametrize("options", [{}, {"group_norm": 4, "huber": 0.1}, {"memory": 0}])
def test_accumulation_gives_the_gradient_of_one_large_batch(mixed, options):
    whole = gradient(make_trainer(mixed, **options | {"memory": 1}), [range(11)])
    trainer = make_trainer(mixed, **options)
    assert_equal(gradient(trainer, [[3, 0, 9, 7], [1], [2, 5], [10, 8, 6], [4]]), whole)


@pytest.mark.parametrize("max_atoms", [1, 7, 50])
@pytest.mark.parametrize("options", [{"group_norm": 2}, {"isolated_energies": {"Au": 3}}])
def test_chunks_give_the_unchunked_gradient(mixed, max_atoms, options, back_end):
    whole = gradient(make_trainer(mixed, **options), [range(11)])
    assert_equal(gradient(make_trainer(mixed, max_atoms=max_atoms, **options), [range(11)]), whole)


@pytest.mark.filterwarnings("ignore:.*needs more data or epochs")
@pytest.mark.parametrize("optimizer", ["soap", "adam"])
def test_a_run_with_accumulation_ends_where_one_with_large_batches_does(mixed, optimizer):
    """11 frames in steps of 4 end on a short step. Clipping, the schedule and Adam's count must follow the steps."""
    common = {"epochs": 3, "validation": 0, "dtype": "float64", "group_norm": 2, "optimizer": optimizer}
    large = train(mixed, batch_size=4, **common)
    for options in ({"batch_size": 2, "accumulate": 2}, {"batch_size": 1, "accumulate": 4, "max_atoms": 5}):
        small = train(mixed, **options, **common)
        torch.testing.assert_close(small.model.state_dict(), large.model.state_dict(), rtol=0, atol=1e-9)
    trainer = make_trainer(mixed, batch_size=2, accumulate=2)
    trainer.first_row()
    trainer.run_epoch()
    assert trainer.step == trainer.optimizer.tensors()["adam.0.step"] == 3
    assert not trainer.metrics.sums.requires_grad


@pytest.mark.parametrize("kind", ["structures", "features"])
def test_an_encoder_is_fed_in_chunks_and_gets_the_whole_gradient(mixed, kind):
    data, width = ((mixed,), 160) if kind == "structures" else (feature_images(11), 6)
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(width, 16), nn.Tanh(), nn.Linear(16, 5))
    whole = gradient(make_trainer(*data, encoder=copy.deepcopy(encoder)), [range(11)])
    trainer = make_trainer(*data, encoder=encoder, max_atoms=7)
    outputs, alive = [], []

    def watch(_, __, output):  # Tanh's output lives as long as the graph that it is saved in.
        outputs.append(weakref.ref(output))
        alive.append(sum(len(tensor) for tensor in (ref() for ref in outputs) if tensor is not None))

    encoder[1].register_forward_hook(watch)
    assert_equal(gradient(trainer, [range(11)]), whole)
    assert 0 < max(alive) <= 7
    assert encoder[0].weight.grad.abs().min() > 0


def test_both_passes_see_the_same_dropout():
    encoder = nn.Dropout(0.5)
    trainer, outputs = make_trainer(*feature_images(5), encoder=encoder, max_atoms=4), []
    encoder.register_forward_hook(lambda _, __, output: outputs.append(output.detach()))
    gradient(trainer, [range(5)])
    first, second = torch.cat(outputs).chunk(2)
    assert first.equal(second)
    assert not first.all()


def test_batch_norm_in_an_encoder_is_refused():
    with pytest.raises(atomnn.InputError, match="BatchNorm"):
        train(*feature_images(5), encoder=nn.BatchNorm1d(6))
