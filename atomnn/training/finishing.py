"""What may follow the last epoch: learning from a committee, and a last stage that takes in the validation frames.

Both follow from the state after the last epoch alone, so a resumed run simply takes them again.
"""

import copy
import math
from dataclasses import replace

import numpy as np
import torch

from atomnn.engine.prediction import Predictor
from atomnn.errors import counted
from atomnn.geometry.compositions import fit_intercepts
from atomnn.geometry.frames import Frame
from atomnn.model.energy import Model
from atomnn.safeguards import Safeguards
from atomnn.safeguards.coverage import Coverage
from atomnn.training.augmentation import rattled, relabelled, unknown
from atomnn.training.loop import Trainer
from atomnn.training.progress import Progress
from atomnn.training.schedule import Schedule
from atomnn.training.start import calibrate, random_model
from atomnn.training.stress_offset import less_offset

# Of a member, and of the student that learns from them: the epochs and the largest learning rate, over the run's
_MEMBER, _STUDENT = (1.0, 1.0), (0.2, 0.6)
_STUDENTS_DECAY = 0.3  # Over the run's, since the copies leave less room to overfit
_LAST_RATE = 0.4  # Enough to learn the new frames as well as the old


class Finishing:
    """It moves the trainer's weights, and keeps its running errors up to date. Only `fitted` frames count."""

    def __init__(self, trainer: Trainer, fitted: np.ndarray, coverage: Coverage, progress: Progress) -> None:
        self._trainer, self._coverage, self._progress = trainer, coverage, progress
        self._training, self._validation = np.split(fitted, [fitted.searchsorted(len(trainer.dataset.training))])
        self._learner, self._lessons = trainer, fitted

    def distil_committee(self) -> None:
        """Between a few frames, each network errs in a way of its own, so the mean of several errs less.

        That mean would cost as many times more in dynamics. So it labels copies of the frames, which the model learns.
        """
        trainer, options, progress = self._trainer, self._trainer.options, self._progress
        assert options.committee and options.weight_decay is not None
        random = np.random.default_rng([options.seed, 0, 1])
        members = [self._predictor(trainer.model)]
        for count, seed in enumerate(random.integers(2**63, size=options.committee).tolist(), 1):
            model = random_model(trainer.model.architecture, seed).to(trainer.model.device)
            calibrate(model, trainer.dataset, options)
            member = Trainer(model, trainer.dataset, replace(options, seed=seed), trainer.scale, trainer.threads)
            self._teach(member, self._training, *_MEMBER, f"Training committee member {count} of {options.committee}")
            members.append(self._predictor(model))

        model, lessons = copy.deepcopy(trainer.model), self._frames(self._training) + self._copies(members, random)
        dataset = trainer.dataset.of_others(lessons + self._frames(self._validation), len(lessons), model)
        settings = replace(options, weight_decay=_STUDENTS_DECAY * options.weight_decay)
        student = Trainer(model, dataset, settings, trainer.scale, trainer.threads)
        self._teach(student, dataset.training, *_STUDENT, "Training the model on the committee's mean predictions")

        before, loss = copy.deepcopy(trainer.model.state_dict()), self._validation_loss()
        errors = trainer.metrics.errors(self._validation).force_rmse if len(self._validation) else None
        self._adopt(model, self._training)
        if errors is not None:
            now = trainer.metrics.errors(self._validation).force_rmse or 0.0
            progress.say(f"The validation RMSE of the forces went from {1e3 * errors:.1f} to {1e3 * now:.1f} meV/Å")
        if trainer.is_as_good(self._validation_loss(), loss):
            self._learner, self._lessons = student, np.arange(len(dataset.frames))
        else:
            progress.say("The validation loss rose, so the model goes on as it was before the committee")
            trainer.model.load_state_dict(before)
            trainer.measure(np.arange(len(trainer.dataset.frames)))

    def take_last_stage(self) -> None:
        """More epochs on all frames, those that validated too."""
        share = self._trainer.options.last_stage or 0
        self._teach(self._learner, self._lessons, share, _LAST_RATE, "The last stage, on all frames")
        if len(self._validation):
            self._progress.say("The validation errors are those from before the last stage")
        self._adopt(self._learner.model, np.concatenate([self._training, self._validation]))

    def _teach(self, learner: Trainer, frames: np.ndarray, share: float, rate: float, title: str) -> None:
        n_epochs = math.ceil(share * self._trainer.epoch)
        schedule = Schedule(n_epochs, n_epochs * len(learner.sampler.steps(frames, 0)))
        self._progress.announce(f"{title}: {counted(n_epochs, 'epoch')}")
        with self._progress.running(0, schedule.n_steps):
            learner.run_through(frames, schedule, rate, self._progress.step)

    def _frames(self, chosen: np.ndarray) -> list[Frame]:
        return [less_offset(self._trainer.dataset.frames[k], self._trainer.best_offset) for k in chosen]

    def _copies(self, members: list[Predictor], random: np.random.Generator) -> list[Frame]:
        """Without those that meet the repulsion, which is not the networks' to learn."""
        copies = rattled(self._frames(self._training), members[0], random)
        # Unlike processors might disagree about a copy.
        found, _ = self._trainer.dataset.world.from_first(({"places": unknown(copies, members[0])}, {}))
        return relabelled([copies[k] for k in np.setdiff1d(range(len(copies)), found["places"])], members)

    def _predictor(self, model: Model) -> Predictor:
        return Predictor(model, Safeguards.unfitted(model, self._coverage))

    def _validation_loss(self) -> float:
        return self._trainer.metrics.loss(self._validation) if len(self._validation) else 0.0

    @torch.no_grad()
    def _adopt(self, model: Model, seen: np.ndarray) -> None:
        """Take these weights, and fit the intercepts to the frames `seen`. Weight decay leaves them lagging."""
        trainer, dataset, network = self._trainer, self._trainer.dataset, self._trainer.model.network
        trainer.model.load_state_dict(model.state_dict())
        seen = seen[dataset.counts[seen, 0] > 0]
        if len(seen) and trainer.options.energy_weight:
            frames = self._frames(seen)
            predicted, _ = self._predictor(trainer.model).predict(frames, 1)
            errors = np.array([frame.energy for frame in frames]) - predicted.energies
            shifts, _ = fit_intercepts(dataset.compositions[seen], errors, weights=dataset.label_weights[seen, 0])
            for symbol, shift in zip(network.elements, shifts, strict=True):
                getattr(network, f"intercept_{symbol}").add_(shift)
        trainer.measure(np.arange(len(dataset.frames)))
