"""One run from its first epoch to its model: timing, checkpoints and the record."""

import math
import time
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from ase.symbols import Symbols
from ase.units import GPa

from atomnn.base.runtime import keeping_random_state
from atomnn.errors import LossWarning, TrainingError, counted, warn
from atomnn.evaluation import Comparison, ErrorSums
from atomnn.geometry.frames import Frame
from atomnn.inspection.labels import unfitted_energies
from atomnn.potential import Potential
from atomnn.safeguards import Safeguards
from atomnn.safeguards.states import States
from atomnn.training.calibration import fit_safeguards
from atomnn.training.charges import what_is_known
from atomnn.training.fine_tuning import BaseModel
from atomnn.training.finishing import Finishing
from atomnn.training.folder import Folder, write_table
from atomnn.training.loop import Row, Trainer
from atomnn.training.progress import Progress
from atomnn.training.sampling import FEWEST_OF_A_KIND
from atomnn.training.stress_offset import less_offset
from atomnn.training.summary import describe_charges
from atomnn.training.validation_gaps import warn_of_overfitting

# After saving, train for at least this many times as long as the saving took.
_SAVING_INTERVAL = 20
_MOST_FRAMES_SHOWN = 30


class Run:
    """A trainer with its history, and with its folder if it has one."""

    def __init__(
        self,
        trainer: Trainer,
        folder: Folder | None,
        progress: Progress,
        origin: BaseModel | None,
        states: States | None,
    ) -> None:
        """Gets ready for the next epoch, which includes compiling every kernel that a step takes."""
        self._trainer, self._folder, self._progress, self._origin = trainer, folder, progress, origin
        self._states, dataset = states, trainer.dataset
        own = dataset.share(dataset.training)
        smallest = own[np.lexsort([dataset.sizes[own], ~dataset.counts[own, 1:].any(1)])[:1]]
        with keeping_random_state(dataset.device):
            trainer.model.eval()
            trainer.compute_gradient(trainer.plan(dataset.world.gather(smallest))[0])
        header, tensors = dataset.world.from_first(folder.take_checkpoint(trainer) if folder else ({}, {}))
        if header:
            trainer.restore(header["trainer"], tensors)
        self.history: list[Row] = header.get("history") or [trainer.first_row() | {"seconds": 0.0}]

    @property
    def _n_epochs(self) -> int:
        return self._trainer.schedule.n_epochs

    def train(self) -> None:
        """Run the epochs that remain."""
        trainer, options, folder, progress = self._trainer, self._trainer.options, self._folder, self._progress
        if folder:
            folder.begin(self.history)
        if trainer.epoch:
            progress.say(f"Resuming after epoch {trainer.epoch}")
        elif options.resume:
            progress.say(f"{options.output} has no checkpoint yet, so the run starts from the beginning")
        progress.epoch(self.history[-1], self._n_epochs)
        # A model of structures shows that it is unfinished by having no uncertainty, even after the last epoch.
        next_save, goes_on = 0.0, trainer.model.descriptor.cutoff and (options.committee or options.last_stage)
        with progress.running(trainer.step, trainer.schedule.n_steps):
            while trainer.epoch < self._n_epochs:
                start = time.perf_counter()
                try:
                    row = trainer.run_epoch(progress.step)
                except TrainingError as error:
                    if not (folder and trainer.best):
                        raise
                    self._save_best(len(self.history) - 1)
                    raise TrainingError(f"{error}. {folder.model} holds epoch {trainer.best_epoch}") from None
                end = time.perf_counter()
                self.history.append(row | {"seconds": round(end - start, 4)})
                if trainer.stop_early(self.history):
                    progress.shorten(trainer.schedule.n_steps)
                    progress.say(f"The validation error has stalled, so the run ends after epoch {self._n_epochs}")
                progress.epoch(row, self._n_epochs)
                if folder and (end >= next_save or trainer.epoch == self._n_epochs):
                    # The checkpoint first, because a model without one cannot be resumed.
                    folder.save_checkpoint(trainer, self.history)
                    if trainer.epoch < self._n_epochs or goes_on:
                        self._save_best(trainer.epoch)
                    next_save = end + (1 + _SAVING_INTERVAL) * (time.perf_counter() - end)
                if folder:
                    folder.add_row(self.history[-1])

    def _save_best(self, epochs_done: int) -> None:
        """Store the best weights so far, with the errors that their epoch had."""
        assert self._folder
        trainer = self._trainer
        current = {name: tensor.clone() for name, tensor in trainer.model.state_dict().items()}
        trainer.model.load_state_dict(trainer.best)
        self._potential(epochs_done, trainer.best_errors, [], finished=False).save(self._folder.model)
        trainer.model.load_state_dict(current)

    def finish(self) -> Potential:
        """The best model, with its errors on every frame of both sets."""
        trainer, dataset = self._trainer, self._trainer.dataset
        if trainer.epoch:
            trainer.model.load_state_dict(trainer.best)
        dataset.world.align(trainer.model)
        dataset.offset_stress(trainer.best_offset)
        trainer.measure(np.arange(len(dataset.frames)))
        dropped = self._dropped()
        finishing = Finishing(trainer, self._fitted(), dataset.coverage(self._fitted()), self._progress)
        if trainer.epoch and trainer.options.committee:
            finishing.distil_committee()
        potential = self._potential(trainer.epoch, {}, dropped, finished=True)
        sums, parts = self._error_sums(potential), dataset.parts()
        potential.record["errors"] = dict(zip(parts, map(asdict, sums.by_group(*parts.values())), strict=True))
        self._validated = potential
        if trainer.epoch and trainer.options.last_stage:
            self._validated = potential.to()
            finishing.take_last_stage()
            potential = self._after_last_stage(potential)
        if self._folder:
            potential.save(self._folder.model)
            if dropped:
                write_table(self._folder.dropped, dropped)
        if potential.record["training"]["uncertainty"] == "uncalibrated":
            self._progress.say("No validation frame has forces, so the model's force_uncertainty is uncalibrated.")
        if dropped:
            self._list(dropped)
            self._warn_of_lost_kinds()
        if own := potential.electrostatics:
            self._progress.say(describe_charges(own))
        if offset := trainer.best_offset:
            message = (
                f"the stress labels are {abs(offset) / GPa:.2f} GPa more {'tensile' if offset > 0 else 'compressive'} "
                "than the energies imply, by the same amount in all frames. Pulay stress from too small a basis can "
                "do that. The model follows the energies, so its stress lacks this offset. The stress errors that "
                "training reports leave the offset out, and those of evaluate include it"
            )
            warn(message)
        if trainer.metrics.loss(dataset.training) > 2 * self.history[0]["train_loss"]:
            verdict = "fits this data worse than the one it started from" if self._origin else "is of no use"
            warn(f"the loss is higher than before training, so the model {verdict}; lower learning_rate", LossWarning)
        elif trainer.options.energy_weight and trainer.options.force_weight:
            fitted = self._fitted()
            errors = trainer.metrics.frame_errors(fitted)
            for message in unfitted_energies([dataset.frames[k] for k in fitted.tolist()], errors[:, 0], errors[:, 1]):
                warn(message)
        if trainer.epoch:
            warn_of_overfitting(sums, len(dataset.training), self._fitted(), self._progress.say)
        trainer.optimizer.stacks.release()
        return potential

    def _after_last_stage(self, before: Potential) -> Potential:
        """The validation errors, and the size of the expected error, stay those of the model `before` it."""
        trainer, dataset = self._trainer, self._trainer.dataset
        after = self._potential(trainer.epoch, {}, before.record["training"]["dropped"], finished=True)
        if len(dataset.validation):
            law = {name: getattr(before.safeguards.uncertainty, name) for name in ("size", "power", "force_scale")}
            after.safeguards = replace(after.safeguards, uncertainty=replace(after.safeguards.uncertainty, **law))
        (errors,) = self._error_sums(after).by_group(dataset.training)
        after.record["errors"] = before.record["errors"] | {"train": asdict(errors)}
        return after

    def _error_sums(self, potential: Potential) -> ErrorSums:
        """Of every frame, less the stress offset. On those not fitted the safeguards may act, which training omits."""
        trainer, frames = self._trainer, self._trainer.dataset.frames
        sums = ErrorSums(frames, *trainer.metrics.error_sums(np.arange(len(frames))))
        if len(rest := np.setdiff1d(range(len(frames)), self._fitted() if trainer.epoch else [])):
            exact = self._compare(potential, [less_offset(frames[k], trainer.best_offset) for k in rest])
            sums.squares[rest], sums.absolutes[rest] = exact.squares, exact.absolutes
        return sums

    def compare(self, potential: Potential) -> dict[str, Comparison]:
        """The labels of each set against `predict`. For validation, that of a model which has not trained on it."""
        dataset, models = self._trainer.dataset, {"train": potential, "validation": self._validated}
        return {
            name: self._compare(models[name], [dataset.frames[k] for k in s]) for name, s in dataset.parts().items()
        }

    def _compare(self, potential: Potential, frames: list[Frame]) -> Comparison:
        predicted, _ = potential.predictor(self._trainer.options.max_atoms).predict(frames, torch.get_num_threads())
        return Comparison.of(frames, predicted)

    def _potential(self, epochs_done: int, errors: dict[str, Any], dropped: list[Row], finished: bool) -> Potential:
        """Only a finished model gets its uncertainty, which takes about as long as an epoch."""
        trainer, model, fitted = self._trainer, self._trainer.model, self._fitted()
        coverage = of_data = trainer.dataset.coverage(fitted)
        if self._origin:
            coverage = self._origin.coverage(coverage, trained=epochs_done > 0)
        safeguards, state = Safeguards.unfitted(model, coverage), "none"
        if finished and model.descriptor.cutoff:
            assert trainer.options.max_atoms
            max_atoms = trainer.options.max_atoms
            safeguards, count = fit_safeguards(model, trainer.dataset, coverage, fitted, max_atoms, trainer.scale)
            state = f"calibrated on {counted(count, 'validation atom')}" if count else "uncalibrated"
            if self._origin:
                untouched = ~trainer.dataset.compositions[fitted].any(0) | (epochs_done == 0)
                safeguards, state = self._origin.safeguards(safeguards, of_data, state, untouched)
        training: dict[str, Any] = {
            "init": self._origin and self._origin.name,
            "epochs_done": epochs_done,
            "epochs_planned": self._n_epochs,
            "best_epoch": trainer.best_epoch,
            "stress_offset": trainer.best_offset,
            "dropped": dropped,
            "uncertainty": state,
        }
        if model.electrostatics:
            frames = [trainer.dataset.frames[k] for k in np.intersect1d(fitted, trainer.dataset.training)]
            known = what_is_known(frames * (epochs_done > 0), trainer.options, model.descriptor.cutoff or 0)
            training["electrostatics"] = self._origin.what_is_known(known) if self._origin else known
        record = {"settings": trainer.options.settings(), "training": training, "errors": errors}
        return Potential(model, safeguards, record, self._states)

    def _fitted(self) -> np.ndarray:
        """The frames of both sets that have a weight, and were not dropped."""
        return np.flatnonzero((self._trainer.dataset.weights > 0) & (self._shares_dropped() <= 0.5))

    def _shares_dropped(self) -> np.ndarray:
        """[frames] of the epochs of the second half."""
        return self._trainer.times_dropped / max(math.ceil(self._n_epochs / 2), 1)

    def _dropped(self) -> list[Row]:
        """The frames that were dropped in most epochs of the second half, worst first."""
        trainer, shares = self._trainer, self._shares_dropped()
        frames = np.flatnonzero(shares > 0.5)
        losses = trainer.sampler.relative_losses(frames, trainer.metrics)
        return [
            {
                "file": trainer.dataset.frames[k].source,
                "index": trainer.dataset.frames[k].index,
                "set": "train" if k < len(trainer.dataset.training) else "validation",
                "config_type": trainer.dataset.frames[k].group,
                "share_dropped": round(float(shares[k]), 3),
                "relative_loss": float(f"{loss:.4g}"),
            }
            for loss, k in sorted(zip(losses, frames.tolist(), strict=True), reverse=True)
        ]

    def _list(self, dropped: list[Row]) -> None:
        where = f" (all are in {self._folder.dropped})" if self._folder else ""
        self._progress.say(
            f"{counted(len(dropped), 'frame')} kept being dropped by the option keep, for fitting worst{where}:"
        )
        for row in dropped[:_MOST_FRAMES_SHOWN]:
            self._progress.say(f"  {row['file']}, frame {row['index']}: relative loss {row['relative_loss']:.3g}")
        rest = self._trainer.metrics.errors(np.flatnonzero(self._shares_dropped() <= 0.5))
        self._progress.say(
            "The final errors include those frames, and the errors shown for each epoch did not.\n"
            f"Errors without them: {rest}"
        )

    def _warn_of_lost_kinds(self) -> None:
        dataset = self._trainer.dataset
        kinds = self._trainer.sampler.kinds[dataset.training]
        totals, lost = np.bincount(kinds), np.bincount(kinds, self._shares_dropped()[dataset.training] > 0.5)
        for kind in np.flatnonzero((totals >= FEWEST_OF_A_KIND) & (lost > 0.8 * totals)):
            frame = dataset.frames[int(np.argmax(kinds == kind))]
            group = f" with config_type {frame.group!r}" if frame.group else ""
            message = (
                f"the option keep dropped {lost[kind]:.0f} of the {totals[kind]} frames of "
                f"{Symbols(frame.numbers).formula:hill}{group}, so the model has not learnt them. If their labels are "
                "correct, raise keep"
            )
            warn(message)
