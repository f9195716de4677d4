"""From a batch of frames to their errors and the loss's gradient, with no torch on the way."""

import itertools
import math
from typing import cast

import numpy as np
import torch

from atomnn.descriptors.density import Density
from atomnn.engine.fused.folding import why_not_fused
from atomnn.jit.lanes import WIDTH
from atomnn.jit.tasks import share
from atomnn.kernels import backend_on, cpu
from atomnn.kernels.cpu.pairs import add_forces, pair_tangents
from atomnn.model.energy import Model
from atomnn.training.dataset import BatchIndices, Dataset
from atomnn.training.fused.kernels import compiled
from atomnn.training.fused.loss import Labels, compare
from atomnn.training.fused.sizes import Sizes
from atomnn.training.fused.tiling import Tiling, arrange, cut_into_runs
from atomnn.training.fused.weights import Weights, Whitened, collect, fold
from atomnn.training.loss import Loss, RunningErrors
from atomnn.training.stacks import Stacks


def fits(model: Model) -> bool:
    """Whether the kernels can train this model."""
    return backend_on(model.device) is cpu and not why_not_fused(model)


class FusedPass:
    """It sees the weights and the labels as they are, since it shares their memory.

    What the backward pass needs is kept for about `max_atoms` atoms. That of a larger batch is computed again.
    """

    def __init__(
        self,
        model: Model,
        stacks: Stacks,
        dataset: Dataset,
        loss: Loss,
        metrics: RunningErrors,
        max_atoms: int,
        threads: int,
    ) -> None:
        labels = dataset.table.numpy(), dataset.forces.numpy(), dataset.atom_ranges.starts
        self._labels, self._store = Labels(*labels, metrics.sums.numpy(), np.array(loss.limits())), dataset.store
        self._sizes = dataset.sizes[dataset.own]
        descriptor, architecture = cast(Density, model.descriptor), model.architecture
        shape, n_elements, dtype = descriptor.channels, len(architecture.elements), architecture.dtype
        n_radial, cutoff = descriptor.basis.n_radial, descriptor.basis.cutoff
        sizes = Sizes(n_radial, shape, tuple(architecture.hidden), dtype, architecture.lone_count)
        self._forward, self._backward = compiled(sizes)
        self._threads, self._most_tiles = threads, max_atoms // WIDTH + n_elements
        self._n_kept, _, n_sums = sizes.fixed
        self._n_density = math.prod(sizes.density)
        self._kept = np.empty((0, WIDTH), dtype)
        self._sums = np.empty((0, n_sums + n_elements * math.prod(sizes.mixing), WIDTH), dtype)

        with torch.no_grad():
            mixing, bias = descriptor.folded()
        self._folded = mixing.unflatten(0, (n_elements, n_elements)).numpy(), bias.numpy()
        buffers = descriptor.whitening.numpy(), descriptor.centre.numpy()
        self._density, gradient = (Whitened(*buffers, tensor[0].numpy()) for tensor in stacks.pairs[0])
        matrices, biases = zip(*stacks.layers, strict=True)
        self._gradients = (
            gradient,
            *(tuple(stack.gradient.numpy() for stack in kind) for kind in (matrices, biases)),
            *(stack.gradient.numpy() for stack in (stacks.slopes, stacks.intercepts)),
        )
        self._lone = np.column_stack([model.has_lone_energy, model.lone_energies]).astype(dtype)
        self._energies = stacks.slopes.values.numpy(), stacks.intercepts.values.numpy(), model.lone_energies.numpy()
        self._weights = Weights(
            constants=np.array([1 / cutoff, cutoff], dtype),
            mixing=self._folded[0].reshape(-1),
            bias=self._folded[1].reshape(-1),
            lone=self._lone.reshape(-1),
            mean=descriptor.mean.view(-1).numpy(),
            scale=descriptor.scale.view(-1).numpy(),
            matrices=tuple(stack.values.view(-1).numpy() for stack in matrices),
            biases=tuple(stack.values.view(-1).numpy() for stack in biases),
            slopes=self._energies[0],
        )

    def __call__(self, indices: BatchIndices, factors: np.ndarray | None) -> None:
        """Record the frames' errors. With `Loss.factors`, also add the loss's gradient to the model's parameters."""
        places = indices.places.numpy()
        species, *sublists, vectors, steps, _ = self._store.arrays(places)
        tiling = Tiling(*arrange(species, *sublists, len(self._lone)))
        fold(tiling, self._density, *self._folded)
        self._lone[:, 1] = self._energies[2] - self._energies[1]
        outputs, gradients = np.empty((2, len(species)), vectors.dtype), np.empty_like(vectors)
        chunks = list(itertools.pairwise([*range(0, len(tiling.atoms), self._most_tiles), len(tiling.atoms)]))
        for chunk in chunks:
            self._visit(tiling, vectors, *chunk, outputs, gradients)
        pairs = tiling.atom_offsets, np.arange(len(places)).repeat(self._sizes[places]), 0, steps, vectors
        totals = np.zeros((len(species), 3)), np.zeros((len(places), 6))
        add_forces(*pairs, gradients, *totals)
        compare(
            self._labels, places, np.zeros(3) if factors is None else factors, self._energies, species, outputs, *totals
        )
        if factors is None:
            return

        changes, atom_weights = np.empty_like(vectors), outputs[0].copy()
        pair_tangents(*pairs, *totals, changes)
        for chunk in reversed(chunks):
            if chunk != chunks[-1]:
                self._visit(tiling, vectors, *chunk, outputs, gradients)
            runs = cut_into_runs(tiling.elements, *chunk)
            if len(runs) - 1 > len(self._sums):
                self._sums = _aligned((len(runs) - 1, *self._sums.shape[1:]), self._sums.dtype)
            arrays = vectors, runs, self._kept, atom_weights, changes, self._sums
            share(self._backward, len(runs) - 1, self._threads, self._weights, tiling, *arrays)
            collect(tiling, runs, self._sums.reshape(len(self._sums), -1), *self._gradients)

    def _visit(self, tiling: Tiling, vectors: np.ndarray, first: int, stop: int, *results: np.ndarray) -> None:
        n_groups = tiling.group_offsets[stop] - tiling.group_offsets[first]
        if (needed := (stop - first) * self._n_kept + n_groups * self._n_density) > len(self._kept):
            self._kept = _aligned((needed, WIDTH), self._kept.dtype)
        arguments = self._weights, tiling, vectors, first, stop, self._kept, *results
        share(self._forward, stop - first, self._threads, *arguments)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Zeros that start on a cache line, as torch's do and NumPy's do not."""
    return torch.zeros(shape, dtype=getattr(torch, dtype.name)).numpy()
