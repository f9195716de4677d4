"""The methods of `BatchKernels`, in torch: for the models with electrostatics that those kernels cannot compute."""

from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from atomnn.base.runtime import keeping_random_state
from atomnn.geometry.environments import Environments
from atomnn.model.derivatives import Chunk
from atomnn.model.energy import Model


class TorchBatch:
    """Arrays are on the host, and in the atoms' own order. A batch of several chunks is computed anew for each call."""

    def __init__(self, model: Model, atoms: Environments, max_atoms: int) -> None:
        self._model, self._atoms, self._max_atoms = model, atoms, max_atoms
        self._kept: list[tuple[Chunk, Tensor, slice]] = []

    def _chunks(self, with_forces: bool, trainable: bool) -> Iterator[tuple[Chunk, Tensor, slice]]:
        """With their atoms and their pairs. Every pass draws the same random numbers, in case there is dropout."""
        first = 0
        with keeping_random_state(self._model.device) if self._model.encoder else nullcontext():
            for part in self._atoms.chunks(self._max_atoms):
                chunk, pairs = Chunk(self._model, part, with_forces, trainable), slice(first, first + len(part.steps))
                yield chunk, part.order + part.first, pairs
                first = pairs.stop

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._model.device)

    def _by_atom(self) -> Tensor:
        return self._atoms.vectors.new_empty(len(self._atoms), self._model.network.n_outputs, dtype=torch.float64)

    def outputs(self) -> np.ndarray:
        outputs = self._by_atom()
        for chunk, atoms, _ in self._chunks(False, False):
            outputs[atoms] = chunk.outputs
        return outputs.cpu().numpy()

    def pullback(self, d_outputs: np.ndarray, keep: bool) -> tuple[np.ndarray, np.ndarray]:
        """The outputs, and the gradient by pair."""
        outputs, gradients = self._by_atom(), torch.empty_like(self._atoms.vectors)
        self._d_outputs, is_whole, self._kept = self._tensor(d_outputs), len(self._atoms) <= self._max_atoms, []
        for chunk, atoms, pairs in self._chunks(True, keep and is_whole):
            outputs[atoms], gradients[pairs] = chunk.outputs, chunk.pullback(self._d_outputs[atoms]).detach()
            self._kept = [(chunk, atoms, pairs)] * is_whole
        return outputs.cpu().numpy(), gradients.double().cpu().numpy()

    def _again(self) -> Iterator[tuple[Chunk, Tensor, slice]]:
        yield from self._kept
        for chunk, atoms, pairs in () if self._kept else self._chunks(True, True):
            chunk.pullback(self._d_outputs[atoms])
            yield chunk, atoms, pairs

    def pushforward(self, pair_changes: np.ndarray) -> np.ndarray:
        changes, moves = self._by_atom(), self._tensor(pair_changes)
        for chunk, atoms, pairs in self._again():
            changes[atoms] = chunk.pushforward(moves[pairs])
        return changes.cpu().numpy()

    def backward(self, weights: np.ndarray, pair_changes: np.ndarray) -> None:
        rows, moves = self._tensor(weights), self._tensor(pair_changes)
        for chunk, atoms, pairs in self._again():
            chunk.backward(rows[atoms], moves[pairs])
