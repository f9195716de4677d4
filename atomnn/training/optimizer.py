"""Adam with decoupled weight decay, in the parameters' own basis or, as SOAP, in a rotated one."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from atomnn import storage
from atomnn.model.energy import Model
from atomnn.options import Options
from atomnn.training.rotation import RotatedMoments
from atomnn.training.stacks import Stack, Stacks

_CLIP = 1.0  # Of the gradient's norm, in units of the squared energy scale
_AVERAGED = 0.05  # Share of the steps so far that the averaged weights remember
ADAMS_DECAYS = 0.9, 0.999
_ADAM = {"beta1": ADAMS_DECAYS[0], "beta2": ADAMS_DECAYS[1], "amsgrad": False, "maximize": False, "fused": True}
_ADAMS_STATE = "exp_avg", "exp_avg_sq", "step"


class Optimizer:
    """With "soap", the element networks' layers and the descriptor's `pair_weights` are rotated, and nothing else."""

    def __init__(self, model: Model, options: Options, scale: float, absent: np.ndarray | None = None) -> None:
        """The weights of the [elements] that are `absent` from the data do not decay, which would erase them."""
        assert options.weight_decay is not None
        self._parameters: list[Tensor] = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.stacks = stacks = Stacks(model)
        self._loose = [parameter for parameter in self._parameters if parameter not in stacks.holding]
        self.wholes = stacks.wholes + self._loose
        self._decay, self._largest_norm, self._epsilon = options.weight_decay, _CLIP * scale**2, 1e-8 * scale**2
        self._averages = [whole.detach().clone() for whole in self.wholes]
        self._rotated: list[_Layers] = []
        if options.optimizer == "soap":
            self._rotated = [*itertools.starmap(_Layers, stacks.layers), *map(_Mixing, stacks.pairs)]
        self._moments = [RotatedMoments(_gradient(part)) for part in self._rotated]
        if anchored := absent is not None and bool(absent.any()):
            self._decaying = [parameter for parameter in self._parameters if parameter.ndim > 1]
        else:
            self._decaying = [part.stacks[0].values for part in self._rotated]
        self._anchors = _anchors(model, self._decaying, absent) if absent is not None and anchored else []

        # Only matrices decay. Slopes and intercepts are energies, so their steps go with the energy scale.
        energies: list[Tensor] = list(model.network.parameters(recurse=False))
        rotated = {id(stack) for part in self._rotated for stack in part.stacks}
        rest = [p for p in self._parameters if p not in set(energies) and id(stacks.holding.get(p)) not in rotated]
        self._groups: list[tuple[list[Tensor], float, float]] = [
            ([p for p in rest if p.ndim > 1], 1.0, 0.0 if anchored else self._decay),
            ([p for p in rest if p.ndim <= 1], 1.0, 0.0),
            (energies, 0.1 * scale, 0.0),
        ]
        self._adam = {
            p: [torch.zeros_like(p), torch.zeros_like(p), p.new_zeros((), dtype=torch.float32)]
            for group, *_ in self._groups
            for p in group
        }

    @torch.no_grad()
    def step(self, rate: float, count: int, present: np.ndarray) -> None:
        """Clip the gradient, and take step number `count` (from 1). Adam passes over the elements not `present`."""
        gradients = [whole.grad for whole in self.wholes if whole.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        torch._foreach_mul_(gradients, (self._largest_norm / (norm + 1e-6)).clamp_(max=1))
        owners = self.stacks.owners
        for group, share, decay in self._groups:
            if moved := [p for p in group if (present[owners[p]] if p in owners else p.grad is not None)]:
                first, second, steps = map(list, zip(*map(self._adam.__getitem__, moved), strict=True))
                settings = {"lr": rate * share, "weight_decay": decay, "eps": self._epsilon}
                adamw(moved, [p.grad for p in moved], first, second, [], steps, **settings, **_ADAM)  # type: ignore
        if self._anchors:
            torch._foreach_lerp_(self._decaying, self._anchors, rate * self._decay)
        elif self._decaying:
            torch._foreach_mul_(self._decaying, 1 - rate * self._decay)
        for part, moments in zip(self._rotated, self._moments, strict=True):
            part.add(moments.direction(_gradient(part), count), -rate)
        torch._foreach_lerp_(self._averages, self.wholes, self._averaging(count))

    @staticmethod
    def _averaging(count: int) -> float:
        return min(1.0, 1 / (_AVERAGED * count))

    @torch.no_grad()
    def _swap(self) -> None:
        for whole, average in zip(self.wholes, self._averages, strict=True):
            current = whole.clone()
            whole.copy_(average)
            average.copy_(current)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Give the model the running average of its weights, which is free of the last steps' jitter."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def zero_grad(self) -> None:
        torch._foreach_zero_([whole.grad for whole in self.stacks.wholes])  # type: ignore[misc]
        for parameter in self._loose:
            parameter.grad = None

    def _state(self) -> dict[str, Tensor]:
        """While the weights are averaged."""
        tensors = {f"average.{index}": parameter.detach() for index, parameter in enumerate(self._parameters)}
        for index, moments in enumerate(self._adam.values()):
            tensors |= storage.prefixed(f"adam.{index}", dict(zip(_ADAMS_STATE, moments, strict=True)))
        for index, rotated in enumerate(self._moments):
            tensors |= storage.prefixed(f"soap.{index}", rotated.tensors())
        return tensors

    def tensors(self) -> dict[str, Tensor]:
        """A copy of all of the state."""
        with self.averaged():
            return {name: tensor.clone() for name, tensor in self._state().items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """The reverse of `tensors`. A checkpoint may lack Adam's state of a parameter that has never moved."""
        with self.averaged():
            for name, tensor in self._state().items():
                if name in tensors or not name.startswith("adam"):
                    tensor.copy_(tensors[name])


def _anchors(model: Model, matrices: list[Tensor], absent: np.ndarray) -> list[Tensor]:
    """What each matrix decays toward: zero, or its first value where it may belong to an absent element."""
    networks = [*itertools.compress(model.network.linears.values(), absent), model.descriptor]
    shares: dict[Tensor, Tensor] = {
        parameter: torch.ones(()) for network in networks for parameter in network.parameters()
    }
    pairs = torch.from_numpy(absent[:, None] | absent)[..., None, None, None].to(model.device)
    shares |= dict.fromkeys(model.descriptor.pair_weights(), pairs)
    return [matrix.detach() * shares.get(matrix, 0) for matrix in matrices]


class _Layers:
    """The same layer of every element's network, as [elements, outputs, inputs + 1] with the bias last."""

    def __init__(self, *stacks: Stack) -> None:
        self.stacks = stacks

    def as_matrices(self, *tensors: Tensor) -> Tensor:
        return torch.cat([tensors[0], tensors[1][..., None]], 2)

    def add(self, change: Tensor, factor: float) -> None:
        self.stacks[0].values.add_(change[..., :-1], alpha=factor)
        self.stacks[1].values.add_(change[..., -1], alpha=factor)


class _Mixing(_Layers):
    """A descriptor's [element, neighbour, l, k, channel] weights, as [element · l, neighbour · k, channel]."""

    def as_matrices(self, *tensors: Tensor) -> Tensor:
        return tensors[0][0].transpose(1, 2).flatten(2, 3).flatten(0, 1)

    def add(self, change: Tensor, factor: float) -> None:
        values = self.stacks[0].values[0].transpose(1, 2)
        values.add_(change.reshape(values.shape), alpha=factor)


def _gradient(part: _Layers) -> Tensor:
    return part.as_matrices(*(stack.gradient for stack in part.stacks))
