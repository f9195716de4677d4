"""Adam with decoupled weight decay, in the parameters' own basis or, as SOAP, in a rotated one."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from atomnn import storage
from atomnn.model.energy import Model
from atomnn.options import Options
from atomnn.training.rotation import RotatedMoments

_CLIP = 1.0  # Of the gradient's norm, in units of the squared energy scale
_AVERAGED = 0.05  # Share of the steps so far that the averaged weights remember


class Optimizer:
    """With "soap", the element networks' layers and the descriptor's `pair_weights` are rotated, and nothing else."""

    def __init__(self, model: Model, options: Options, scale: float, absent: np.ndarray | None = None) -> None:
        """The weights of the [elements] that are `absent` from the data do not decay, which would erase them."""
        assert options.weight_decay is not None
        self.parameters: list[Tensor] = [parameter for parameter in model.parameters() if parameter.requires_grad]
        owners = {p: k for k, symbol in enumerate(model.network.elements) for p in _parameters_of(model, symbol)}
        self._owners = [owners.get(parameter) for parameter in self.parameters]
        self._decay, self._largest_norm = options.weight_decay, _CLIP * scale**2
        self._averages = [parameter.detach().clone() for parameter in self.parameters]
        self._stacks: list[_Layers | _Mixing] = []
        if options.optimizer == "soap":
            depths = zip(*model.network.linears.values(), strict=True)
            self._stacks += [_Layers(layers) for layers in depths if isinstance(layers[0], nn.Linear)]
            self._stacks += [_Mixing(weights) for weights in model.descriptor.pair_weights()]
        self._moments = [RotatedMoments(stack.gradient()) for stack in self._stacks]
        rotated = [parameter for stack in self._stacks for parameter in stack.parameters]
        anchored = absent is not None and absent.any()
        self._decaying = [parameter for parameter in (self.parameters if anchored else rotated) if parameter.ndim > 1]
        self._anchors = _anchors(model, self._decaying, absent) if absent is not None and anchored else []

        # Only matrices decay. Slopes and intercepts are energies, so their steps go with the energy scale.
        energies = list(model.network.parameters(recurse=False))
        taken = {*rotated, *energies}
        rest = [parameter for parameter in self.parameters if parameter not in taken]
        groups = [
            {"params": [p for p in rest if p.ndim > 1], "share": 1.0, "weight_decay": 0.0 if anchored else self._decay},
            {"params": [p for p in rest if p.ndim <= 1], "share": 1.0},
            {"params": energies, "share": 0.1 * scale},
        ]
        groups = [group for group in groups if group["params"]]
        self._adam = torch.optim.AdamW(groups, lr=0.0, weight_decay=0.0, eps=1e-8 * scale**2, fused=True)

    def concerned(self, present: np.ndarray) -> list[Tensor]:
        """The parameters that have a gradient when these [elements] are in a step."""
        return [p for p, owner in zip(self.parameters, self._owners, strict=True) if owner is None or present[owner]]

    @torch.no_grad()
    def step(self, rate: float, count: int) -> None:
        """Clip the gradient, take step number `count` (from 1) at this learning rate."""
        torch.nn.utils.clip_grad_norm_(self.parameters, self._largest_norm, foreach=True)
        for group in self._adam.param_groups:
            group["lr"] = rate * group["share"]
        self._adam.step()
        if self._anchors:
            torch._foreach_lerp_(self._decaying, self._anchors, rate * self._decay)
        elif self._decaying:
            torch._foreach_mul_(self._decaying, 1 - rate * self._decay)
        for stack, moments in zip(self._stacks, self._moments, strict=True):
            parts = stack.split(moments.direction(stack.gradient(), count))
            torch._foreach_add_(stack.parameters, parts, alpha=-rate)
        torch._foreach_lerp_(self._averages, self.parameters, min(1, 1 / (_AVERAGED * count)))

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Give the model the running average of its weights, which is free of the last steps' jitter."""
        current = [parameter.data for parameter in self.parameters]
        try:
            for parameter, average in zip(self.parameters, self._averages, strict=True):
                parameter.data = average
            yield
        finally:
            for parameter, data in zip(self.parameters, current, strict=True):
                parameter.data = data

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def tensors(self) -> dict[str, Tensor]:
        """All of the state."""
        tensors = {f"average.{index}": average for index, average in enumerate(self._averages)}
        for index, moments in self._adam.state_dict()["state"].items():
            tensors |= storage.prefixed(f"adam.{index}", moments)
        for index, rotated in enumerate(self._moments):
            tensors |= storage.prefixed(f"soap.{index}", rotated.tensors())
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """The reverse of `tensors`."""
        for index, average in enumerate(self._averages):
            average.copy_(tensors[f"average.{index}"])
        moments: dict[int, dict[str, Tensor]] = {}
        for key, tensor in storage.section("adam", tensors).items():
            number, name = key.split(".")
            moments.setdefault(int(number), {})[name] = tensor
        self._adam.load_state_dict(self._adam.state_dict() | {"state": moments})
        for index, rotated in enumerate(self._moments):
            for name, tensor in rotated.tensors().items():
                tensor.copy_(tensors[f"soap.{index}.{name}"])


def _parameters_of(model: Model, symbol: str) -> list[Tensor]:
    network = model.network
    return [*network.linears[symbol].parameters(), *(getattr(network, f"{n}_{symbol}") for n in ("slope", "intercept"))]


def _anchors(model: Model, matrices: list[Tensor], absent: np.ndarray) -> list[Tensor]:
    """What each matrix decays toward: zero, or its first value where it may belong to an absent element."""
    networks = [*itertools.compress(model.network.linears.values(), absent), model.descriptor]
    shares: dict[Tensor, Tensor] = {
        parameter: torch.ones(()) for network in networks for parameter in network.parameters()
    }
    pairs = torch.from_numpy(absent[:, None] | absent)[..., None, None, None].to(model.device)
    shares |= dict.fromkeys(model.descriptor.pair_weights(), pairs)
    return [matrix.detach() * shares.get(matrix, 0) for matrix in matrices]


def _gradient(parameter: Tensor) -> Tensor:
    """An element that a step does not hold has none."""
    return torch.zeros_like(parameter) if parameter.grad is None else parameter.grad


class _Layers:
    """The same layer of every element's network, as [elements, outputs, inputs + 1] with the bias last."""

    def __init__(self, layers: tuple[nn.Linear, ...]) -> None:
        self.parameters: list[Tensor] = [*(layer.weight for layer in layers), *(layer.bias for layer in layers)]
        self._count = len(layers)

    def gradient(self) -> Tensor:
        parts = [_gradient(parameter) for parameter in self.parameters]
        return torch.cat([torch.stack(parts[: self._count]), torch.stack(parts[self._count :])[..., None]], 2)

    def split(self, stack: Tensor) -> list[Tensor]:
        return [*stack[:, :, :-1].unbind(), *stack[:, :, -1].unbind()]


class _Mixing:
    """A descriptor's [element, neighbour, l, k, channel] weights, as [element · l, neighbour · k, channel]."""

    def __init__(self, weights: Tensor) -> None:
        self.parameters, self._shape = [weights], weights.transpose(1, 2).shape

    def gradient(self) -> Tensor:
        return _gradient(self.parameters[0]).transpose(1, 2).flatten(2, 3).flatten(0, 1)

    def split(self, stack: Tensor) -> list[Tensor]:
        return [stack.view(self._shape).transpose(1, 2)]
