"""From a batch of frames to their errors and the loss's gradient, with no torch on the way."""

from functools import partial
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
from atomnn.training.charged import ChargedPass, field_axes
from atomnn.training.dataset import BatchIndices, Dataset
from atomnn.training.fused.loss import compare
from atomnn.training.loss import Loss, RunningErrors
from atomnn.training.stacks import Stacks

_KINDS = {name: kind for kind, name in enumerate(LABELS)}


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


class _Networks:
    """For a `ChargedPass`."""

    def __init__(self, kernels: BatchKernels, gradients: Gradients) -> None:
        self._kernels, self._gradients = kernels, gradients
        self.outputs, self.pushforward = kernels.outputs, kernels.pushforward

    def pullback(self, d_outputs: np.ndarray, keep: bool) -> tuple[np.ndarray, np.ndarray]:
        results = self._kernels.pullback(d_outputs, keep)
        return results.outputs, results.forces

    def backward(self, weights: np.ndarray, pair_changes: np.ndarray) -> None:
        self._kernels.backward(weights, pair_changes, self._gradients)


class FusedPass:
    """`TorchPass` in kernels. It sees the weights and the labels as they are."""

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
        self._electrostatics, self._frames = model.electrostatics, dataset.frames

    def _compare(
        self, places: np.ndarray, factors: np.ndarray | None, totals: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """The totals that have labels become the loss's derivatives."""
        derivatives = {name: rows for name, rows in totals.items() if name in self._labels}
        for name, rows in derivatives.items():
            kind = _KINDS[name]
            numbers = kind, LABELS[name].n_signed, self._limits[kind], 0.0 if factors is None else float(factors[kind])
            compare(rows, self._labels[name], places, self._weights, numbers, self._sums)
        return derivatives

    def __call__(self, indices: BatchIndices, factors: np.ndarray | None, step: int) -> None:
        """Record the frames' errors. With `Loss.factors`, also add the loss's gradient to the model's parameters."""
        places, kernels = indices.places.numpy(), self._kernels
        kernels.load(atoms := self._store.arrays(places))
        if self._electrostatics:
            frames, networks = [self._frames[k] for k in indices.frames.tolist()], _Networks(kernels, self._gradients)
            axes = None if factors is None else field_axes(indices.frames, step)
            charged = ChargedPass(self._electrostatics, networks, frames, atoms)
            return charged.visit(partial(self._compare, places, factors), axes)
        results, image = kernels.pullback(keep=factors is not None), np.arange(len(places)).repeat(self._sizes[places])
        totals = {
            "energy": np.bincount(image, results.energies).reshape(-1, 1),
            "force": np.zeros((len(image), 3)),
            "stress": np.zeros((len(places), 6)),
        }
        pairs = kernels.pairs.offsets, image, 0, atoms.steps, atoms.vectors
        add_listed_forces(*pairs, results.forces, totals["force"], totals["stress"])
        self._compare(places, factors, totals)
        if factors is not None:
            weights, changes = np.zeros(results.outputs.shape), np.empty_like(atoms.vectors)
            weights[:, 0] = totals["energy"][image, 0]
            listed_pair_tangents(*pairs, totals["force"], totals["stress"], changes)
            kernels.backward(weights, changes, self._gradients)
