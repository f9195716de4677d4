"""The weights of all elements side by side in memory, so that a step takes as many operations for any number."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from atomnn.model.energy import Model


class Stack(NamedTuple):
    """[elements, ...] the same parameter of every element's network, or [1, ...] one that no element owns."""

    values: Tensor
    gradient: Tensor


class Stacks:
    """The model keeps its parameters, but they and their gradients are views of the stacks until `release`.

    wholes:    the memory of all stacks, one tensor with its gradient for each precision
    layers:    the weights and the biases of each linear layer
    pairs:     the descriptor's `pair_weights`
    charges:   what `Electrostatics` learns, if the model has any
    owners:    the element of each parameter of the networks
    """

    def __init__(self, model: Model) -> None:
        network, symbols = model.network, model.network.elements
        owned = [
            [*network.linears[s].parameters(), getattr(network, f"slope_{s}"), getattr(network, f"intercept_{s}")]
            for s in symbols
        ]
        self.owners = {parameter: element for element, own in enumerate(owned) for parameter in own}
        groups = [*zip(*owned, strict=True), *((weights,) for weights in model.descriptor.pair_weights())]
        groups += [(model.electrostatics.learnt,)] if model.electrostatics else []
        self.wholes: list[Tensor] = []
        self.holding: dict[Tensor, Stack] = {}
        for dtype in dict.fromkeys(group[0].dtype for group in groups):
            self._pack([group for group in groups if group[0].dtype == dtype])
        linears = [layer for layer in network.linears[symbols[0]].children() if isinstance(layer, nn.Linear)]
        self.layers = [(self.holding[layer.weight], self.holding[layer.bias]) for layer in linears]
        self.pairs = [self.holding[weights] for weights in model.descriptor.pair_weights()]
        self.slopes, self.intercepts = (self.holding[parameter] for parameter in owned[0][-2:])
        self.charges = self.holding[model.electrostatics.learnt] if model.electrostatics else None

    def _pack(self, groups: list[tuple[Tensor, ...]]) -> None:
        whole = torch.cat([parameter.detach().flatten() for group in groups for parameter in group])
        whole.grad, lengths = torch.zeros_like(whole), [len(group) * group[0].numel() for group in groups]
        self.wholes.append(whole)
        for group, *parts in zip(groups, whole.split(lengths), whole.grad.split(lengths), strict=True):
            stack = Stack(*(part.view(len(group), *group[0].shape) for part in parts))
            for parameter, values, gradient in zip(group, *stack, strict=True):
                parameter.data, parameter.grad = values, gradient
                self.holding[parameter] = stack

    def release(self) -> None:
        """Give each parameter memory of its own again, and no gradient."""
        for parameter in self.holding:
            parameter.data, parameter.grad = parameter.detach().clone(), None
