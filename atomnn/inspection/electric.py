"""Dipoles and Born charges that cannot be right."""

from collections.abc import Iterator, Sequence

import numpy as np

from atomnn.geometry.frames import Frame
from atomnn.reading.dipole_checks import doubt_about_dipoles
from atomnn.reading.notes import frame_names

_UNBALANCED, _NOISE = 0.3, 0.05  # Of a Born charge's size, and e
_ANIONS = 8, 9  # Even in O₃ or OF₂, their mean Born charge is not positive.


def wrong_dipoles(frames: Sequence[Frame]) -> Iterator[str]:
    """Reading has left out those of a file, unless it was told their unit."""
    if text := doubt_about_dipoles(frames):
        yield f"the dipoles look wrong, and would spoil the model: {text}"


def wrong_born_charges(frames: Sequence[Frame]) -> Iterator[str]:
    """Moving all atoms together moves the total charge, and O and F are negative."""
    unbalanced, reversed_ = [], []
    for frame in frames:
        if frame.born is not None:
            tensors = frame.born.reshape(-1, 3, 3)
            missing = np.abs(tensors.sum(0) - (frame.state.charge or 0) * np.eye(3)).max() / len(frame)
            if not (frame.state.charge and frame.pbc.any()) and missing > _NOISE + _UNBALANCED * tensors.std():
                unbalanced.append(frame)
            anions = tensors[np.isin(frame.numbers, _ANIONS)]
            if not frame.state.charge and len(anions) and np.trace(anions.mean(0)) / 3 > 5 * _NOISE:
                reversed_.append(frame)
    if unbalanced:
        yield (
            f"{frame_names(unbalanced)}: the Born charges do not add up to the frame's charge. Usual causes are too "
            "few k-points, a charge that is not stated, and zeros for atoms that were not calculated"
        )
    if reversed_:
        yield f"{frame_names(reversed_)}: the Born charges of O and F are positive, so they may have the wrong sign"
