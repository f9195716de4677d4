"""What a run's validation error does not show: kinds of frame that it lacks, and those that were only memorised."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from atomnn.errors import ValidationWarning, counted, listed, warn
from atomnn.evaluation import ErrorSums
from atomnn.geometry.frames import Frame
from atomnn.inspection.kinds import NOTABLE, importance, kinds
from atomnn.inspection.labels import force_size

_MEMORISED = 5.0  # The validation error over the training error
_GOOD_ANYWAY = 0.03  # A validation error over the size of the forces
_FEWEST_COMPONENTS, _FEWEST_FRAMES = 20, 3


def warn_of_unvalidated(training: Sequence[Frame], validation: Sequence[Frame], say: Callable[[str], None]) -> None:
    """Warn of every config_type, and any other kind that matters, of which no frame validates.

    One or two frames can never stand for all kinds, so then it is enough to `say` so, unless they miss most atoms.
    """
    if not validation:
        return
    frames = [*training, *validation]
    if not any(frame.group for frame in validation):  # A file without config_types may hold all of them.
        frames = [replace(frame, group="") for frame in frames]
    found, validated = kinds(frames), {frame.group for frame in frames[len(training) :]}
    shares, atoms = importance(frames, list(found.values())), sum(map(len, training))
    missing = [
        (share, name, part)
        for share, (name, part) in zip(shares, found.items(), strict=True)
        if part.max() < len(training) and (share >= 2 * NOTABLE or frames[part[0]].group not in validated)
    ]
    if missing:
        missing.sort(key=lambda entry: -entry[0])
        names = [f"{name!r} ({counted(len(part), 'frame')})" for _, name, part in missing]
        share = sum(len(frames[k]) for _, _, part in missing for k in part) / atoms
        text = (
            f"validation has no frame like {listed(names)}. Such frames hold {share:.0%} of the training atoms, and "
            "the validation errors and force_uncertainty may be wrong for them; validate on more frames, or add more "
            "of that kind"
        )
        if len(validation) >= _FEWEST_FRAMES or share > 2 / 3:
            warn(text, ValidationWarning)
        else:
            say(text)


def warn_of_overfitting(sums: ErrorSums, n_training: int, fitted: np.ndarray, say: Callable[[str], None]) -> None:
    """Warn of kinds whose forces are far better in training than in validation. The training frames come first.

    For a small set of one kind it is enough to `say` so, since its two errors show it.
    """
    found, counts = [], np.isin(range(len(sums.frames)), fitted) & [f.forces is not None for f in sums.frames]
    for name, part in (every := kinds(sums.frames)).items():
        seen, unseen = (part[counts[part] & side] for side in (part < n_training, part >= n_training))
        if len(seen) and 3 * sum(len(sums.frames[k]) for k in unseen) >= _FEWEST_COMPONENTS:
            small, large = (sums.errors(own).force_rmse or 0.0 for own in (seen, unseen))
            size = np.sqrt(np.mean([force_size(sums.frames[k]) ** 2 for k in part]))
            if large > max(_MEMORISED * small, _GOOD_ANYWAY * size, 0.02):
                found.append(f"{name!r} ({1e3 * small:.0f} meV/Å in training, {1e3 * large:.0f} in validation)")
    if found:
        text = (
            "the model is overfitted: its force RMSE is far lower in training than in validation for "
            f"{listed(found, 3)}. Expect the larger error on new frames; more training frames of that kind would "
            "lower it"
        )
        if len(every) > 1 or len(sums.frames) - n_training >= _FEWEST_FRAMES:
            warn(text, ValidationWarning)
        else:
            say(text)
