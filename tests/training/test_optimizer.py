import copy

import numpy as np
import pytest
import torch
from support import alloys, make_trainer, train

from atomnn.training.rotation import RotatedMoments


def descend(direction, steps=300):
    """The loss left of a quadratic whose curvatures, along random axes, span a factor of 10⁴."""
    torch.manual_seed(0)
    left, right = (torch.linalg.qr(torch.randn(n, n)).Q * torch.logspace(0, -1, n) for n in (6, 9))
    weights = torch.randn(2, 6, 9, requires_grad=True)
    for step in range(1, steps + 1):
        loss = (left.T @ weights @ right).square().sum()
        weights.data -= 0.1 * (1 - step / steps) * direction(torch.autograd.grad(loss, weights)[0], step)
    return weights.detach().square().mean()


def unrotated(monkeypatch, like):
    monkeypatch.setattr("atomnn.training.rotation._LARGEST_SIDE", 0)
    return RotatedMoments(like)


def test_rotation_removes_the_conditioning_that_slows_adam(monkeypatch):
    like = torch.zeros(2, 6, 9)
    assert descend(RotatedMoments(like).direction) < 0.01 * descend(unrotated(monkeypatch, like).direction)


def test_with_no_side_to_rotate_it_is_torchs_adam(monkeypatch):
    torch.manual_seed(0)
    weights = torch.zeros(2, 3, 4, dtype=torch.float64, requires_grad=True)
    moments, adam = unrotated(monkeypatch, weights.detach()), torch.optim.Adam([weights], lr=1, betas=(0.9, 0.95))
    for step in range(1, 30):
        before, weights.grad = weights.detach().clone(), torch.randn_like(weights).sign() * (1 + step % 3)
        adam.step()
        expected = (before - weights.detach()).clamp(-1, 1)
        torch.testing.assert_close(moments.direction(weights.grad, step), expected, rtol=1e-3, atol=0)


@pytest.mark.parametrize("seed", range(3))
def test_a_step_is_bounded_whatever_the_gradients_do(seed):
    """Gradients that vanish, jump by orders of magnitude and have rank one."""
    torch.manual_seed(seed)
    moments = RotatedMoments(torch.zeros(3, 5, 7))
    for step in range(1, 200):
        sizes = 10.0 ** torch.randint(-12, 3, (3, 1, 1)) * torch.randint(0, 2, (3, 1, 1))
        direction = moments.direction(sizes * torch.randn(3, 5, 1) * torch.randn(3, 1, 7), step)
        assert direction.square().mean((1, 2)).max() <= 1.0001
    for axes in moments.axes.values():
        torch.testing.assert_close(axes.mT @ axes, torch.eye(len(axes[0])).expand_as(axes))


@pytest.mark.parametrize("optimizer", ["soap", "adam"])
def test_every_parameter_moves_and_the_average_trails_them(optimizer):
    trainer = make_trainer(alloys(4), optimizer=optimizer, group_norm=2, epochs=60, batch_size=4, weight_decay=0)
    start = copy.deepcopy(trainer.model.state_dict())
    expected = trainer.model.descriptor.weights.detach().clone()
    for step in range(1, 41):
        trainer.take_step(*trainer.plan([np.arange(4)]))
        expected += min(1, 20 / step) * (trainer.model.descriptor.weights.detach() - expected)
    assert not [name for name, parameter in trainer.model.named_parameters() if parameter.equal(start[name])]
    with trainer.optimizer.averaged():
        torch.testing.assert_close(trainer.model.descriptor.weights, expected, rtol=0, atol=1e-12)
    assert not trainer.model.descriptor.weights.allclose(expected)


def test_soap_fits_better_than_adam_in_the_same_steps(images):
    soap, adam = (train(images, epochs=25, batch_size=3, optimizer=name) for name in ("soap", "adam"))
    assert soap.record["errors"]["train"]["force_rmse"] < 0.8 * adam.record["errors"]["train"]["force_rmse"]
