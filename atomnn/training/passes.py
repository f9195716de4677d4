"""From a batch of frames to their errors and the loss's gradient, in torch. `fused.passes` does it in kernels."""

import numpy as np
import torch

from atomnn.geometry.frames import LABELS
from atomnn.model.derivatives import NetworkPass, Totals
from atomnn.model.energy import Model
from atomnn.training.charged import ChargedPass, field_axes
from atomnn.training.dataset import Batch, BatchIndices, Dataset
from atomnn.training.loss import Loss, RunningErrors
from atomnn.training.networks import TorchBatch


class TorchPass:
    """For any model and device."""

    def __init__(self, model: Model, dataset: Dataset, loss: Loss, metrics: RunningErrors, max_atoms: int) -> None:
        self._model, self._dataset, self._loss, self._sums = model, dataset, loss, metrics.sums
        self._max_atoms = max_atoms

    def __call__(self, indices: BatchIndices, factors: np.ndarray | None, step: int) -> None:
        """Record the frames' errors. With `Loss.factors`, also add the loss's gradient to the model's parameters."""
        batch, trainable = self._dataset.batch(indices), factors is not None
        arguments = batch, np.zeros(len(LABELS)) if factors is None else factors, self._sums

        def compare(totals: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            derivatives = self._loss.compare(_on_device(totals, self._model), *arguments)
            return {name: rows.cpu().numpy() for name, rows in derivatives.items()}

        if self._model.electrostatics:
            axes = field_axes(indices.frames, step) if trainable else None
            return _charged(self._model, self._dataset, batch, self._max_atoms).visit(compare, axes)
        network_pass = NetworkPass(self._model, batch.atoms, self._max_atoms, batch.with_forces, trainable)
        derivatives = self._loss.compare(network_pass.totals, *arguments)
        if trainable:
            network_pass.backward(derivatives)


def totals_of(model: Model, dataset: Dataset, batch: Batch, max_atoms: int, with_forces: bool = True) -> Totals:
    """What training would compare with a batch's labels."""
    if model.electrostatics:
        return _on_device(_charged(model, dataset, batch, max_atoms).totals(), model)
    return NetworkPass(model, batch.atoms, max_atoms, with_forces).totals


def _charged(model: Model, dataset: Dataset, batch: Batch, max_atoms: int) -> ChargedPass:
    assert model.electrostatics
    frames = [dataset.frames[k] for k in dataset.own[batch.places.cpu().numpy()]]
    return ChargedPass(model.electrostatics, TorchBatch(model, batch.atoms, max_atoms), frames, batch.atoms.on_host())


def _on_device(totals: dict[str, np.ndarray], model: Model) -> Totals:
    return {name: torch.from_numpy(rows).to(model.device) for name, rows in totals.items()}
