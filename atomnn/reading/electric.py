"""The labels that only a model with electrostatics can learn: the dipole, Born charges and atomic charges.

Files carry them along unasked. So one in doubt is left out with a note, and stops a run only if an option names it.
"""

import re
from functools import lru_cache
from typing import Any

import numpy as np
from ase import Atoms

from atomnn.base.units import factor
from atomnn.errors import InputError, listed
from atomnn.geometry.frames import Frame
from atomnn.options import Reading
from atomnn.reading import keys
from atomnn.reading.notes import Notes
from atomnn.reading.scales import Scales
from atomnn.reading.values import numbers

# By their fields in a `Frame`
_WORDS = {"dipole": "dipoles?(_?moment)?", "born": "becs?|born(_effective)?_charges?", "charges": "charges"}
_NAMES = {"dipole": "the dipole", "born": "the Born charges", "charges": "the atomic charges"}
_ROUNDING = 1e-4  # Two keys that agree this well hold the same label.
_HIGHEST_CHARGE = 4  # A larger sum of "charges" is of nuclei or of electrons.


def chosen_keys(options: Reading) -> dict[str, str | None]:
    """label -> the key that the user has named"""
    return {label: getattr(options, f"{label}_key") for label in _WORDS}


@lru_cache(1024)
def _usual_label(key: str) -> str | None:
    return next((label for label, word in _WORDS.items() if keys.is_spelling(key, word)), None)


def _label(key: str, chosen: dict[str, str | None]) -> str | None:
    if named := [label for label, wanted in chosen.items() if wanted and wanted.lower() == key.lower()]:
        return named[0]
    return label if (label := _usual_label(key)) and not chosen[label] else None


def is_about_one(key: str, options: Reading) -> bool:
    """Whether a key holds such a label, or states its unit."""
    name = keys.unit_of(key) or key
    return bool(_usual_label(name) or _label(name, chosen_keys(options)))


def electric_labels(
    frame: Frame, entries: dict[str, list[Any]], options: Reading, scales: Scales, notes: Notes
) -> dict[str, Any]:
    """As fields of the frame."""
    chosen, found = chosen_keys(options), dict[str, list[tuple[str, np.ndarray]]]()

    def leave_out(label: str, cause: str) -> None:
        if chosen[label]:
            raise InputError(f"{frame.name}: {cause}")
        if label == "charges":  # Few runs want them.
            notes.fact(f"Atomic charges are left out: {cause}")
        else:
            notes.warn(frame.source, frame.index, f"{_NAMES[label]} cannot be used: {cause}")

    for key, values in entries.items():
        if not (label := _label(key, chosen)):
            if not chosen["dipole"] and _resembles_dipole(key) and not frame.pbc.any():
                notes.fact(f"{key!r} is not read as a label; --dipole-key would read it")
            continue
        for value in values:
            try:
                if (array := _converted(frame, label, key, value, entries, notes)) is not None:
                    scale = _dipole_scale(key, entries, options, scales) if label == "dipole" else 1.0
                    found.setdefault(label, []).append((key, scale * array))
            except InputError as error:
                leave_out(label, str(error))
    labels = {}
    for label, ((key, array), *others) in found.items():
        if all(np.allclose(other, array, 0, _ROUNDING) for _, other in others):
            labels[label] = array
            notes.used(frame, label, key)
        else:
            names = [repr(key) for key, _ in found[label]]
            remedy = f"choose with --{label}-key" if len(set(names)) > 1 else "delete one of the two values"
            leave_out(label, f"{listed(names)} give different values; {remedy}")
    if "dipole" in labels and "charges" in labels:
        total, stated = round(labels["charges"].sum()), frame.state.charge or 0
        if abs(total - stated) > 0.5 and abs(total) <= _HIGHEST_CHARGE:
            del labels["dipole"]
            leave_out("dipole", f"the atomic charges add up to {total}, but the frame's charge is {stated:g}; state it")
    return labels


@lru_cache(1024)
def _resembles_dipole(key: str) -> bool:
    return "dipole" in re.split(r"[\W_]", key.lower()) and not re.search("unit|weight", key.lower())


def _converted(
    frame: Frame, label: str, key: str, value: Any, entries: dict[str, list[Any]], notes: Notes
) -> np.ndarray | None:
    """None for a label that is missing, or that no model learns."""
    if label == "dipole" and frame.pbc.any():
        notes.fact(
            "Dipoles of periodic frames are left out, since they depend on the cell in which each atom is counted. "
            "Born charges are the label for a crystal, and a whole molecule in a box needs only pbc=False"
        )
        return None
    array, shape = numbers(value, None, repr(key), or_nan=True), {"dipole": (3,), "born": (len(frame), 9)}.get(label)
    weights = (own[0] for name, own in entries.items() if _weighed(name) == label)
    if not array.any() or np.isnan(array).any() or any(np.array_equal(weight, 0) for weight in weights):
        if label != "charges":
            notes.fact("Dipoles and Born charges that are all zero, hold a NaN or have a weight of 0 are left out")
        return None
    shape = shape or (len(frame), 1)
    if array.size != np.prod(shape) or (label != "dipole" and array.ndim > 1 and len(array) != len(frame)):
        wanted = "3 numbers" if label == "dipole" else f"{shape[1]} for each atom"
        raise InputError(f"{key!r} does not have {wanted}")
    if np.abs(array).max() > 1e9:
        raise InputError(f"{key!r} has numbers beyond 1e9")
    return array.reshape(shape)


@lru_cache(1024)
def _weighed(key: str) -> str | None:
    """The label whose weight a key such as config_dipole_weight gives."""
    match = re.fullmatch(r"(?:config_)?(.+)_weight", key, re.IGNORECASE)
    return match and _usual_label(match[1])


def _dipole_scale(key: str, entries: dict[str, list[Any]], options: Reading, scales: Scales) -> float:
    """By the unit that the frame states, or that of the option, or else e times the unit of length."""
    units = [str(values[0]) for name, values in entries.items() if keys.unit_of(name) in (key.lower(), "dipole")]
    if not units:
        if not options.dipole_unit and scales.length == 1 != scales.energy:
            raise InputError("the energies are not in eV, so it may not be in e Å either; give --dipole-unit")
        return scales.dipole
    try:
        stated = factor("dipole_unit", units[0])
    except InputError as error:
        if options.dipole_unit:
            return scales.dipole
        raise InputError(f"its unit {units[0][:40]!r} is not known; give it as --dipole-unit") from error
    if options.dipole_unit and not np.isclose(abs(scales.dipole), stated):
        raise InputError(f"it states the unit {units[0]!r}, but --dipole-unit gives another")
    return scales.dipole if options.dipole_unit else stated


def moved_dipole(dipole: np.ndarray, rotation: np.ndarray, before: Atoms, after: Atoms, charge: float) -> np.ndarray:
    """That of a molecule which has been turned by `positions @ rotation`, and shifted. An ion's moves with it."""
    return dipole @ rotation + charge * (after.positions.mean(0) - before.positions.mean(0) @ rotation)


def as_results(frame: Frame) -> dict[str, Any]:
    """The reverse of `electric_labels`, under ASE's names."""
    labels = {"dipole": (frame.dipole, (3,)), "born_effective_charges": (frame.born, (-1, 3, 3))}
    labels["charges"] = frame.charges, (-1,)
    return {key: array.reshape(shape) for key, (array, shape) in labels.items() if array is not None}
