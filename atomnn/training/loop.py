"""The one training loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from atomnn import storage
from atomnn.dataset import Dataset
from atomnn.derivatives import Evaluation
from atomnn.errors import TrainingError
from atomnn.frames import TERMS
from atomnn.model import Model
from atomnn.options import Options
from atomnn.runtime import seeded
from atomnn.training.loss import Loss, Tally
from atomnn.training.sampling import Sampler

Row = dict[str, Any]

_WARM_UP, _DECAY = 0.02, 0.7  # Shares of the steps over which the learning rate rises, and falls to zero
_FIRST_ENERGY_SHARE = 0.01  # The energy's weight rises from this share, since forces teach the most at first
_NUMBERS = ("epoch", "step", "best_epoch", "best_loss", "best_errors")
_CLIP = 1.0  # Of the gradient's norm, in units of the squared energy scale


class Trainer:
    """Adam on a model and a dataset. All that changes during a run is in `state`."""

    def __init__(self, model: Model, dataset: Dataset, options: Options, scale: float) -> None:
        assert options.max_atoms
        self.model, self.dataset, self.options, self._max_atoms = model, dataset, options, options.max_atoms
        self.loss = Loss.of(options)
        self.tally = Tally(dataset, self.loss)
        self.sampler = Sampler(dataset, options, scale)
        self._scale = scale
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer = _adam(model, options, scale)
        self.epoch = self.step = self.best_epoch = 0
        self.best_loss = math.inf
        self.best: dict[str, Tensor] = {}
        self.best_errors: dict[str, Any] = {}
        # How often each frame was dropped in the second half of the run.
        self.times_dropped = np.zeros(len(dataset.frames), np.int64)

    def add_gradient(self, batches: Sequence[np.ndarray], ramp: float = 1.0) -> None:
        """Add the gradient of the loss of these batches taken as one. `ramp` multiplies the energy's weight."""
        factors = self.loss.factors(self.dataset.counts[np.concatenate(batches)].sum(0)) * (ramp, 1, 1)
        for frames in batches:
            batch = self.dataset.batch(frames)
            with_forces = self.dataset.has_gradients(frames)
            evaluation = Evaluation(self.model, batch.atoms, self._max_atoms, with_forces, trainable=True)
            self.tally.sums[batch.frames], derivatives = self.loss.compare(evaluation.response, batch, factors)
            evaluation.backward(derivatives)

    def measure(self, frames: np.ndarray) -> None:
        """Bring these frames' errors in the tally up to date. There is no backward pass."""
        self.model.eval()
        for group in self.dataset.pack(frames, self._max_atoms):
            batch = self.dataset.batch(group)
            evaluation = Evaluation(self.model, batch.atoms, self._max_atoms, self.dataset.has_gradients(group))
            self.tally.sums[batch.frames], _ = self.loss.compare(evaluation.response, batch, np.zeros(3))

    def take_step(self, batches: Sequence[np.ndarray]) -> None:
        """One step of Adam, and with it of the schedule."""
        done = (self.step + 0.5) / self.sampler.n_steps
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * min(done / _WARM_UP, 1, (1 - done) / _DECAY)
        self.add_gradient(batches, _FIRST_ENERGY_SHARE ** (1 - done))
        torch.nn.utils.clip_grad_norm_(self._parameters, _CLIP * self._scale**2, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.step += 1

    def first_row(self) -> Row:
        """Epoch 0: the whole of both sets, before any step."""
        self.measure(self.dataset.training)
        return self._row(self.dataset.training, self.dataset.training[:0])

    def run_epoch(self, on_step: Callable[[], None] = lambda: None) -> Row:
        """Train for one epoch, validate, and remember the best weights."""
        self.epoch += 1
        kept, dropped = self.sampler.partition(self.dataset.training, self.tally, self.epoch)
        steps = self.sampler.steps(kept, self.epoch)
        self.model.train()
        with seeded(self.model.device, self.options.seed, self.epoch), torch.enable_grad():
            for index, batches in enumerate(steps):
                # Halfway, so that the dropped frames' losses are on average as old as those of the kept ones.
                if index == len(steps) // 2 and len(dropped):
                    self.measure(dropped)
                    self.model.train()
                self.take_step(batches)
                on_step()
        row = self._row(np.concatenate([frames for batches in steps for frames in batches]), dropped)
        if row["validation_loss"] is None or row["validation_loss"] < self.best_loss:
            self.best_loss, self.best_epoch = row["validation_loss"] or 0.0, self.epoch
            self.best_errors = self.errors()
            self.best = {name: tensor.clone() for name, tensor in self.model.state_dict().items()}
        return row

    def errors(self) -> dict[str, Any]:
        """The tally's errors on every frame of each set."""
        parts = {"train": self.dataset.training, "validation": self.dataset.validation}
        return {name: asdict(self.tally.errors(frames)) for name, frames in parts.items() if len(frames)}

    def _row(self, trained: np.ndarray, dropped: np.ndarray) -> Row:
        """Close an epoch: validate, count the frames dropped, and give its line of the history."""
        self.measure(self.dataset.validation)
        # Validation labels are as likely to be spoilt as the others.
        validated, doubted = self.sampler.partition(self.dataset.validation, self.tally)
        if 2 * self.epoch > (self.options.epochs or 0):
            self.times_dropped[np.concatenate([dropped, doubted])] += 1
        row: Row = {"epoch": self.epoch, "step": self.step, "learning_rate": self.optimizer.param_groups[0]["lr"]}
        for name, frames in (("train", trained), ("validation", validated)):
            errors = self.tally.errors(frames)
            row[f"{name}_loss"] = self.tally.loss(frames) if len(frames) else None
            row |= {f"{name}_{term}_rmse": getattr(errors, f"{term}_rmse") for term in TERMS}
        finite = math.isfinite(row["train_loss"] + (row["validation_loss"] or 0))
        if not (finite and torch.stack([parameter.isfinite().all() for parameter in self._parameters]).all()):
            raise TrainingError(
                f"the loss turned NaN or infinite in epoch {self.epoch}; lower learning_rate, or look for wild labels"
            )
        return row

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Numbers and tensors from which `restore` goes on exactly."""
        numbers = {name: getattr(self, name) for name in _NUMBERS}
        tensors = storage.prefixed("model", self.model.state_dict()) | storage.prefixed("best", self.best)
        for index, moments in self.optimizer.state_dict()["state"].items():
            tensors |= storage.prefixed(f"adam.{index}", moments)
        return numbers, tensors | {"tally": self.tally.sums, "times_dropped": torch.from_numpy(self.times_dropped)}

    def restore(self, numbers: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        """The reverse of `state`."""
        vars(self).update({name: numbers[name] for name in _NUMBERS})
        self.model.load_state_dict(storage.section("model", tensors))
        self.best = storage.section("best", tensors)
        moments: dict[int, dict[str, Tensor]] = {}
        for key, tensor in storage.section("adam", tensors).items():
            index, name = key.split(".")
            moments.setdefault(int(index), {})[name] = tensor
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        self.tally.sums.copy_(tensors["tally"])
        self.times_dropped = tensors["times_dropped"].numpy()


def _adam(model: Model, options: Options, scale: float) -> torch.optim.AdamW:
    """Only matrices decay. Slopes and intercepts are energies, so their steps go with the energy scale."""
    energies = set(model.network.parameters(recurse=False))
    rest = [p for p in model.parameters() if p.requires_grad and p not in energies]
    rate = options.learning_rate
    groups = [
        {"params": [p for p in rest if p.ndim > 1], "peak_lr": rate, "weight_decay": options.weight_decay},
        {"params": [p for p in rest if p.ndim <= 1], "peak_lr": rate},
        {"params": list(model.network.parameters(recurse=False)), "peak_lr": 0.1 * scale * rate},
    ]
    return torch.optim.AdamW(groups, lr=0.0, weight_decay=0.0, eps=1e-8 * scale**2, fused=True)
