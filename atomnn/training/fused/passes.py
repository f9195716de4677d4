"""From a batch of frames to their errors and the loss's gradient, with no torch on the way."""

from typing import cast

import numpy as np

from atomnn.descriptors.density import Density
from atomnn.engine.folding import weights_of, why_not_fused
from atomnn.geometry.frames import LABELS
from atomnn.kernels import cpu
from atomnn.kernels.back_ends import backend_on
from atomnn.kernels.cpu.batches import BatchKernels
from atomnn.kernels.cpu.pairs import add_listed_forces, listed_pair_tangents
from atomnn.kernels.cpu.whitening import Gradients, Whitened
from atomnn.model.energy import Model
from atomnn.training.dataset import BatchIndices, Dataset
from atomnn.training.fused.loss import compare
from atomnn.training.loss import Loss, RunningErrors
from atomnn.training.stacks import Stacks


def fits(model: Model) -> bool:
    """Whether the kernels can train this model."""
    return backend_on(model.device) is cpu and not why_not_fused(model)


def kernels_for(model: Model, stacks: Stacks, max_atoms: int, threads: int) -> tuple[BatchKernels, Gradients]:
    """On the memory of the model's weights, and of their gradients."""
    descriptor, whole, energies = cast(Density, model.descriptor), stacks.wholes[0], (stacks.slopes, stacks.intercepts)
    places = [
        (int(matrix.values.storage_offset()), int(bias.values.storage_offset())) for matrix, bias in stacks.layers
    ]
    weights = weights_of(model, whole, places, *(stack.values for stack in energies))
    buffers = descriptor.whitening.numpy(), descriptor.centre.numpy()
    density, gradient = (Whitened(*buffers, tensor[0].numpy()) for tensor in stacks.pairs[0])
    assert whole.grad is not None
    gradients = Gradients(gradient, whole.grad.numpy(), *(stack.gradient.numpy() for stack in energies))
    return BatchKernels(descriptor.plan, weights, density, max_atoms, threads), gradients


class FusedPass:
    """`NetworkPass` and `Loss.compare` in kernels. It sees the weights and the labels as they are."""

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
        self._kernels, self._gradients = kernels_for(model, stacks, max_atoms, threads)
        self._store, self._sizes, self._limits = dataset.store, dataset.sizes[dataset.own], loss.limits()
        self._labels = {
            name: (table.numpy(), ranges.starts, ranges.lengths) for name, (table, ranges) in dataset.labels.items()
        }
        self._weights, self._sums = dataset.own_weights.numpy(), metrics.sums.numpy()

    def __call__(self, indices: BatchIndices, factors: np.ndarray | None) -> None:
        """Record the frames' errors. With `Loss.factors`, also add the loss's gradient to the model's parameters."""
        places, kernels = indices.places.numpy(), self._kernels
        kernels.load(atoms := self._store.arrays(places))
        results, image = kernels.pullback(keep=factors is not None), np.arange(len(places)).repeat(self._sizes[places])
        totals = {
            "energy": np.bincount(image, results.energies).reshape(-1, 1),
            "force": np.zeros((len(image), 3)),
            "stress": np.zeros((len(places), 6)),
        }
        pairs = kernels.pairs.offsets, image, 0, atoms.steps, atoms.vectors
        add_listed_forces(*pairs, results.forces, totals["force"], totals["stress"])
        for kind, (name, label) in enumerate(LABELS.items()):
            numbers = kind, label.n_signed, self._limits[kind], 0.0 if factors is None else float(factors[kind])
            compare(totals[name], self._labels[name], places, self._weights, numbers, self._sums)
        if factors is not None:
            weights, changes = np.zeros(results.outputs.shape), np.empty_like(atoms.vectors)
            weights[:, 0] = totals["energy"][image, 0]
            listed_pair_tangents(*pairs, totals["force"], totals["stress"], changes)
            kernels.backward(weights, changes, self._gradients)
