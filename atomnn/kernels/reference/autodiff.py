"""Derivatives by autograd, in the form that a descriptor gives them."""

from collections.abc import Callable

import torch
from torch import Tensor


class Autodiff:
    """A `Contraction` for any differentiable function of one tensor."""

    def __init__(self, function: Callable[[Tensor], Tensor], argument: Tensor) -> None:
        with torch.enable_grad():
            self._argument = argument.detach().requires_grad_()
            self._output = function(self._argument)
        self.values = self._output.detach()

    def vjp(self, cotangent: Tensor) -> Tensor:
        return torch.autograd.grad(self._output, self._argument, cotangent, retain_graph=True)[0]

    def jvp(self, tangent: Tensor) -> Tensor:
        # The vector-Jacobian product is linear in its vector, and its transpose is the product wanted.
        with torch.enable_grad():
            vector = torch.zeros_like(self._output, requires_grad=True)
            (pulled,) = torch.autograd.grad(self._output, self._argument, vector, create_graph=True)
            (self._pushed,) = torch.autograd.grad(pulled, vector, tangent, create_graph=True)
        return self._pushed.detach()

    def backward(self, weight: Tensor, cotangent: Tensor | None) -> None:
        if cotangent is None:
            self._output.backward(weight)
        else:
            torch.autograd.backward([self._output, self._pushed], [weight, cotangent])
