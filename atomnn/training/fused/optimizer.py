"""The optimiser whose SOAP steps run in kernels."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from atomnn.jit.launch import run
from atomnn.jit.tasks import share
from atomnn.training.fused.stepping import Matrices, step_energies, step_matrices, sum_of_squares
from atomnn.training.optimizer import Optimizer
from atomnn.training.rotation import correction, is_due
from atomnn.training.stacks import Stack


class FusedOptimizer(Optimizer):
    """For a model that `fits`. Plain Adam, and decay toward an earlier model, take the steps of the base class."""

    def __init__(self, threads: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._threads = threads
        self._gradients = [whole.grad.numpy() for whole in self.wholes if whole.grad is not None]

    def _arrays(self, stack: Stack) -> tuple[np.ndarray, ...]:
        """The values, the gradient and the averages."""
        (average,) = (average for average in self._averages if average.dtype == stack.values.dtype)
        return tuple(tensor.numpy() for tensor in (*stack, _like(stack.values, average)))

    @cached_property
    def _views(self) -> tuple[Any, ...]:
        whole, energies, stacks = self.wholes[0], [], []
        assert whole.grad is not None
        for stack in (self.stacks.slopes, self.stacks.intercepts):
            own = [parameter for parameter, its in self.stacks.holding.items() if its is stack]
            state = [torch.stack(part) for part in zip(*map(self._adam.__getitem__, own), strict=True)]
            self._adam |= {parameter: [part[k] for part in state] for k, parameter in enumerate(own)}
            energies.append(((*self._arrays(stack), state[0].numpy(), state[1].numpy()), state[2].numpy()))
        charges = None
        if self.stacks.charges:
            (state,) = (
                self._adam[parameter] for parameter, its in self.stacks.holding.items() if its is self.stacks.charges
            )
            arrays = *(array[0] for array in self._arrays(self.stacks.charges)), state[0].numpy(), state[1].numpy()
            charges = arrays, state[2].numpy()
        for part, moments in zip(self._rotated, self._moments, strict=True):
            places = part.as_matrices(*(_like(stack.values, torch.arange(len(whole))) for stack in part.stacks))
            first, second, *squares = (tensor.numpy() for tensor in moments.padded)
            ends, n_columns = places[..., [0, -1]].contiguous().numpy(), places.shape[2]
            n_decayed = n_columns + 1 - len(part.stacks)
            stacks.append(Matrices(first, second, tuple(squares[:2]), tuple(squares[2:]), ends, n_columns, n_decayed))
        return energies, charges, tuple(stacks), self._arrays(Stack(whole, whole.grad))

    def zero_grad(self) -> None:
        for gradient in self._gradients:
            gradient.fill(0)

    def step(self, rate: float, count: int, present: np.ndarray) -> None:
        if self._anchors or not self._rotated:
            return super().step(rate, count, present)
        energies, charges, stacks, arrays = self._views
        clip = min(self._largest_norm / (math.sqrt(sum(map(sum_of_squares, self._gradients))) + 1e-6), 1.0)
        averaging, (_, energy_share, _) = self._averaging(count), self._groups[-1]
        for own in energies:
            step_energies(*own, present, (clip, rate * energy_share, averaging, self._epsilon))
        if charges:
            steps = np.full(len(charges[0][0]), charges[1])  # Torch counts the steps of a whole tensor.
            step_energies(charges[0], steps, steps >= 0, (clip, rate, averaging, self._epsilon))
            charges[1][...] = steps[0]
        numbers = clip, rate, averaging, 1 - rate * self._decay, correction(count)
        share(step_matrices, sum(len(stack.first) for stack in stacks), self._threads, stacks, arrays, numbers)
        if is_due(count):
            self._renew_axes()

    def _renew_axes(self) -> None:
        # The first layer's matrices take the longest, so each is a task of its own.
        tasks = [(self._moments[0], slice(k, k + 1)) for k in range(len(self._moments[0].first))]
        tasks += [(moments, slice(None)) for moments in self._moments[1:]]
        remaining = iter(tasks)

        def work(*_: int) -> None:
            for moments, matrices in remaining:
                moments.renew_axes(matrices)

        run(work, len(tasks), 1, threads=self._threads)


def _like(view: Tensor, memory: Tensor) -> Tensor:
    """The same part of other memory."""
    return memory.as_strided(view.shape, view.stride(), view.storage_offset())
