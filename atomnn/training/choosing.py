"""Whether a model gets electrostatics, where the user has not said."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch

from atomnn.base.runtime import using_threads
from atomnn.errors import InputError
from atomnn.geometry.frames import Frame, batches
from atomnn.inspection.polarity import is_polar, longer_ones
from atomnn.options import Options
from atomnn.training.charges import sample
from atomnn.training.data import TrainingData
from atomnn.training.dataset import Dataset
from atomnn.training.defaults import with_defaults
from atomnn.training.fused.passes import fits
from atomnn.training.loop import Trainer
from atomnn.training.schedule import Schedule
from atomnn.training.start import calibrate, new_model

_ATOMS_SEEN, _MOST_ATOMS, _MOST_EPOCHS = 1.5e5, 8000, 150  # In a trial
_MOST_ELEMENTS = 20  # With more, a trial is slow, and has too few atoms of each to learn anything.
_WORTHWHILE = 0.9  # The error with charges over that without. They cost about twice the time.


def wants_electrostatics(options: Options, data: TrainingData, say: Callable[[str], None]) -> bool:
    """If there are labels that need them, or if a short trial finds a lower error on the longest frames."""
    frames = [frame for frame in data.training if frame.weight]
    if not data.cutoff or any(frame.pbc.sum() == 1 for frame in frames + data.validation):
        return False
    if options.dielectric_constant or any(frame.with_local_labels() is not frame for frame in frames):
        say("The model has electrostatics, to learn the dipoles or charges. --no-electrostatics leaves them out.")
        return True
    if len(data.elements) > _MOST_ELEMENTS:
        return False
    some = sample([frame for frame in frames if frame.n_forces and is_polar(frame.numbers)])
    if 2 * len(some) < len(sample(frames)) or len(longer := longer_ones(some, data.cutoff)) < 2:
        return False
    random = np.random.default_rng(options.seed)
    held, seen = np.split(random.permutation(longer), [math.ceil(len(longer) / 4)])
    others = random.permutation(np.setdiff1d(range(len(some)), longer))
    training = [*_limited([some[k] for k in seen]), *_limited([some[k] for k in others])]
    trial = replace(data, training=training, validation=_limited([some[k] for k in held]))
    try:
        local, charged = (_trial_error(options, trial, choice) for choice in (False, True))
    except InputError:  # Such as a box of vacuum too large for a mesh. The real run reports any other.
        return False
    is_better = charged < _WORTHWHILE * local
    say(
        f"In a short trial, the force RMSE on the longest frames was {1e3 * charged:.1f} meV/Å with electrostatics and "
        f"{1e3 * local:.1f} without, so the model has {'them' if is_better else 'none'}."
    )
    return is_better


def _limited(frames: Sequence[Frame]) -> list[Frame]:
    return next(batches(frames, _MOST_ATOMS // 2, len), [])


def _trial_error(given: Options, data: TrainingData, electrostatics: bool) -> float:
    """The default model's, whatever the user's is."""
    epochs = min(math.ceil(_ATOMS_SEEN / sum(map(len, data.training))), given.epochs or _MOST_EPOCHS, _MOST_EPOCHS)
    options = Options(cutoff=data.cutoff, epochs=epochs, seed=given.seed, electrostatics=electrostatics, huber=1.0)
    options = with_defaults(replace(options, hidden=[32, 32], weight_decay=0.1), data, torch.device("cpu"))
    model, frames = new_model(options, data, None), data.training + data.validation
    with using_threads(1), closing(Dataset(frames, len(data.training), model, 2**30, fused=fits(model))) as dataset:
        trainer = Trainer(model, dataset, options, calibrate(model, dataset, options))
        trainer.run_through(dataset.training, Schedule(epochs, trainer.sampler.n_steps), 1, lambda: None)
        trainer.measure(dataset.validation)
        return trainer.metrics.errors(dataset.validation).force_rmse or 0.0
