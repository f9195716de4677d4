"""More epochs on all frames, those that validated too, once the errors have been measured."""

import math
from collections.abc import Callable

import numpy as np
import torch

from atomnn.base.runtime import seeded
from atomnn.errors import TrainingError
from atomnn.geometry.compositions import fit_intercepts
from atomnn.training.loop import Trainer
from atomnn.training.schedule import Schedule

_RATE = 0.4  # Of the run's largest: enough to learn the new frames as well as the old


class LastStage:
    """It follows from the state after the last epoch alone, so a resumed run simply takes it again."""

    def __init__(self, trainer: Trainer, frames: np.ndarray) -> None:
        self._trainer, self._frames = trainer, frames
        self.n_epochs = math.ceil((trainer.options.last_stage or 0) * trainer.epoch)
        self.n_steps = self.n_epochs * len(trainer.sampler.steps(frames, 0))

    def train(self, on_step: Callable[[], None]) -> None:
        """Go on from the weights that the model has. The rate falls to zero, so the last weights need no averaging."""
        trainer, model, team = self._trainer, self._trainer.model, self._trainer.dataset.team
        assert trainer.options.learning_rate
        schedule, first = Schedule(self.n_epochs, self.n_steps), trainer.step
        model.train()
        for epoch in range(trainer.epoch + 1, trainer.epoch + 1 + self.n_epochs):
            with seeded(model.device, trainer.options.seed, epoch, team.rank), torch.enable_grad():
                for step in trainer.plan(trainer.sampler.steps(self._frames, epoch)):
                    trainer.descend(step, _RATE * trainer.options.learning_rate * schedule.rate(trainer.step - first))
                    on_step()
        team.align(model)
        trainer.measure(np.arange(len(trainer.dataset.frames)))
        if not math.isfinite(trainer.tally.loss(self._frames)):
            raise TrainingError("the loss turned NaN or infinite in the last stage; lower learning_rate")

    @torch.no_grad()
    def level(self, predict: Callable[[np.ndarray], np.ndarray]) -> None:
        """Fit the intercepts to the energies that are predicted. Weight decay leaves them lagging."""
        dataset, network = self._trainer.dataset, self._trainer.model.network
        frames = self._frames[dataset.counts[self._frames, 0] > 0]
        if len(frames) and self._trainer.options.energy_weight:
            errors = np.array([dataset.frames[k].energy for k in frames]) - predict(frames)
            weights = dataset.label_weights[frames, 0]
            shifts, _ = fit_intercepts(dataset.compositions[frames], errors, weights=weights)
            for symbol, shift in zip(network.elements, shifts, strict=True):
                getattr(network, f"intercept_{symbol}").add_(shift)
            self._trainer.measure(np.arange(len(dataset.frames)))
