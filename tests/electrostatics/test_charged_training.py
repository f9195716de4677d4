"""Training with electrostatics: its gradient, its default, and the rest of training around it."""

import numpy as np
import pytest
import torch
from ions import cubes_and_rods, magnesia, point_charges, shaken, with_every_label
from support import alloys, interrupt, make_trainer, same_weights, train

import atomnn
from atomnn.errors import InputError, ValidationWarning
from atomnn.training.loop import Trainer


def ready(**options):
    trainer = make_trainer(with_every_label(), electrostatics=True, charge_weight=0.5, **options)
    trainer.model.electrostatics.free.copy_(torch.eye(3))
    for network in trainer.model.network.linears.values():
        network[-1].weight.data.mul_(10)
    trainer.model.electrostatics.learnt.data += torch.tensor([-0.2, 0.1, 0.02])
    return trainer


def gradient(trainer):
    """The mean over the three directions of the field."""
    total = 0
    for step in range(3):
        trainer.step = step
        trainer.compute_gradient(trainer.plan([trainer.dataset.training])[0])
        total += torch.cat([parameter.grad.flatten() for parameter in trainer.model.parameters()]) / 3
    return total


@pytest.mark.parametrize("options", [{}, {"group_norm": 2}, {"huber": 0.5, "born_weight": 0}], ids=str)
def test_the_gradient_is_that_of_the_loss(options):
    trainer = ready(**options)
    found, first, generator = gradient(trainer), 0, torch.Generator().manual_seed(0)
    for name, parameter in trainer.model.named_parameters():
        direction, losses = torch.randn(parameter.shape, generator=generator, dtype=torch.float64), []
        for step in (1e-6, -2e-6):
            parameter.data += step * direction
            trainer.measure(trainer.dataset.training)
            losses.append(trainer.metrics.loss(trainer.dataset.training))
        parameter.data += 1e-6 * direction
        slope = found[first : first + parameter.numel()] @ direction.flatten()
        assert slope.item() == pytest.approx((losses[0] - losses[1]) / 2e-6, rel=2e-5, abs=1e-6), name
        first += parameter.numel()


@pytest.mark.parametrize("options", [{"batch_size": 1}, {"max_atoms": 7}, {"memory": 0}], ids=str)
def test_batches_chunks_and_streaming_change_no_gradient(options, back_end):
    assert gradient(ready(**options)).numpy() == pytest.approx(gradient(ready()).numpy(), rel=1e-6, abs=1e-7)


@pytest.mark.filterwarnings("ignore::atomnn.errors.AtomnnWarning")
@pytest.mark.parametrize("options", [{}, {"group_norm": 2}, {"committee": 1, "last_stage": 0.5}], ids=str)
def test_the_recorded_errors_are_those_of_evaluate(options):
    images = with_every_label()
    potential = train(images, charge_weight=1, validation=0, dtype="float64", **options)
    assert potential.record["errors"]["train"]["born_rmse"] > 0.5
    recorded = {name: value for name, value in potential.record["errors"]["train"].items() if name != "groups"}
    assert recorded == pytest.approx(vars(atomnn.evaluate(potential, images)))


def test_the_data_decides(ionic, capsys):
    assert ionic.record["settings"]["electrostatics"] is True
    assert train(shaken("H2O", 8)).electrostatics["knows_field"]
    assert train(shaken("H2O", 8), electrostatics=False).electrostatics is None
    assert train(alloys(4) + alloys(4, repeat=(5, 1, 1))).electrostatics is None
    # The same cells, whose forces are now short-ranged
    neutral = [point_charges(atoms, charge=1e-6) for atoms in cubes_and_rods(16)]
    assert train(neutral, epochs=30, progress=True).electrostatics is None
    assert "so the model has none" in capsys.readouterr().err


def test_ionic_cells_of_one_shape_get_a_warning_and_no_charges():
    with pytest.warns(ValidationWarning, match="that cell alone.*30 Å long"):
        assert train([point_charges(magnesia((1, 1, 2), k)) for k in range(6)]).electrostatics is None


def test_born_charges_and_long_cells_give_the_dielectric_constant():
    images = [point_charges(atoms, 3.0, 3.5) for atoms in cubes_and_rods(16)]
    for atoms in images:
        atoms.new_array("born_charges", np.outer(np.where(atoms.numbers == 12, 3.0, -3.0), np.eye(3)))
    potential = train(images, epochs=100, batch_size=2)
    assert potential.electrostatics["dielectric_constant"] == pytest.approx(3.5, rel=0.08)
    assert atomnn.evaluate(potential, images).born_rmse < 0.05
    assert train(images, dielectric_constant=2.0).electrostatics["dielectric_constant"] == pytest.approx(2.0)


def test_dipoles_are_learnt():
    potential, unseen = train(shaken("CH3OH", 40), epochs=100, batch_size=8), shaken("CH3OH", 10, start=100)
    size = np.sqrt(np.mean([atoms.get_dipole_moment() ** 2 for atoms in unseen]))
    assert atomnn.evaluate(potential, unseen).dipole_rmse < 0.05 * size


def test_fine_tuning_starts_from_the_same_charges(ionic):
    images = cubes_and_rods(4)
    same = train(images, init=ionic, epochs=0)
    assert same.electrostatics["charges"] == pytest.approx(ionic.electrostatics["charges"])
    assert same.predict(images[1]).forces[0] == pytest.approx(ionic.predict(images[1]).forces[0], abs=1e-5)
    tuned = train(images[::2], init=ionic, learning_rate=1e-4, epochs=30)
    assert tuned.electrostatics["knows_long_range"]
    assert tuned.electrostatics["charges"] == pytest.approx(ionic.electrostatics["charges"], abs=0.01)
    with pytest.raises(InputError, match="electrostatics is False"):
        train(images, init=ionic, electrostatics=False)


def test_a_resumed_run_ends_with_the_same_weights(tmp_path, monkeypatch):
    images, options = shaken("H2O", 12), {"epochs": 4, "batch_size": 4}
    interrupt(monkeypatch, Trainer, "run_epoch", 2, lambda: train(images, output=tmp_path, **options))
    assert same_weights(train(images, output=tmp_path, resume=True, **options), train(images, **options))
