"""Telling another zero of energy in new labels from the error of the model that is fine-tuned on them."""

import math

import numpy as np

from atomnn.geometry.compositions import fit_intercepts, unfixed_compositions
from atomnn.geometry.frames import Frame
from atomnn.potential import Potential

# Errors in eV/atom that are put down to the model, and not to another zero: without new elements, and with them.
_SAME_ZERO, _SAME_ZERO_MIXED = 0.05, 0.5
_UNKNOWN_ERROR = 1.5  # eV/atom, likewise, on frames that the guard does not know
_FRAMES_SAMPLED = 200


def own_error(potential: Potential, frames: list[Frame], errors: np.ndarray) -> tuple[float, bool]:
    """By how many eV/atom a model may be wrong on frames of its elements, given their labels less its energies.

    Also whether the frames that it knows show that their zero is its own.
    """
    if potential.cutoff is None:
        return 0.0, False
    step, predictor = math.ceil(len(frames) / _FRAMES_SAMPLED), potential.predictor()
    of_known, of_forces = [], []
    for frame, error in zip(frames[::step], errors[::step], strict=True):
        outcome = predictor.on_frames([frame], 1)
        if not len(outcome.unknown):
            of_known.append(abs(error) / len(frame))
        if frame.forces is not None:
            of_forces.append(np.sqrt(np.nanmean((outcome.atoms.forces - frame.forces) ** 2)))
    if not of_known or np.quantile(of_known, 0.9) <= _SAME_ZERO:
        return _UNKNOWN_ERROR, bool(of_known)
    # An atom's energy is wrong by less than its force's error times 1 Å, unless symmetry cancels the forces.
    return float(np.median(of_forces or [0.0])), False


def size_per_atom(compositions: np.ndarray, shifts: np.ndarray) -> float:
    """The RMS over frames."""
    return float(np.sqrt(np.sum((compositions @ shifts / compositions.sum(1)) ** 2) / max(len(compositions), 1)))


def find_shifts(compositions: np.ndarray, errors: np.ndarray, is_new: np.ndarray, tolerance: float = 0) -> np.ndarray:
    """[elements] what to add to the intercepts, from frames' labels less predictions.

    Old elements move only as far as they must: first for the frames that hold nothing else, and then for what the new
    elements cannot explain. A shift that is lost in the frames' scatter, or in the `tolerance` in eV/atom,
    is none.
    """
    shifts, mixed = np.zeros(len(is_new)), compositions[:, is_new].any(1)
    sizes, free = compositions.sum(1), np.eye(len(is_new))
    if not mixed.all():
        found, residuals = fit_intercepts(compositions[~mixed], errors[~mixed])
        if size_per_atom(compositions[~mixed], found) > max(_SAME_ZERO, 2 * np.median(np.abs(residuals)), tolerance):
            shifts = found * compositions[~mixed].any(0)
        free = unfixed_compositions(compositions[~mixed])
    if mixed.any():
        rest, counts = (errors - compositions @ shifts)[mixed], compositions[mixed]
        found, residuals = fit_intercepts(counts * is_new, rest, sizes[mixed])
        wider, least = fit_intercepts(counts @ free, rest, sizes[mixed])
        needed = np.sqrt(np.mean((residuals - least) ** 2)) > _SAME_ZERO_MIXED
        shifts += wider * compositions.any(0) if needed else found * is_new
    return shifts
