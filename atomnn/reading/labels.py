"""From Atoms to a checked `Frame`."""

from dataclasses import replace
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import compare_atoms
from ase.constraints import FixAtoms, FixCartesian, FixedLine, FixedPlane, FixScaled
from ase.data import chemical_symbols
from ase.stress import full_3x3_to_voigt_6_stress

from atomnn.base.validators import number
from atomnn.errors import InputError, listed
from atomnn.geometry.frames import MAX_ATOMS, UNSTATED, Frame, State, frame_name
from atomnn.options import LABELS, Reading
from atomnn.reading import keys
from atomnn.reading.electric import electric_labels
from atomnn.reading.notes import Notes
from atomnn.reading.scales import Scales, split_unit
from atomnn.reading.state import state_of
from atomnn.reading.values import numbers

MAX_COORDINATE = 1e8  # Å. Beyond it, float64 no longer holds a distance as well as float32 features need.
_ELEMENTS = frozenset(range(len(chemical_symbols)))
_ROUNDING = {"energy": 1e-4, "forces": 1e-4, "stress": 2e-5}  # Two keys that agree this well hold the same label.


def structure(atoms: Atoms, source: str, index: int | None, length: float = 1.0, state: State = UNSTATED) -> Frame:
    """The geometry alone. `length` is its unit in Å."""
    positions, cell = np.array(atoms.positions, np.float64, order="C"), np.array(atoms.cell.array, order="C")
    if length != 1:
        positions, cell = positions * length, cell * length
    frame = Frame(source, index, atoms.numbers.copy(), positions, cell, atoms.pbc.copy(), state=state)
    if not 0 < len(frame.numbers) <= MAX_ATOMS:
        raise InputError(f"{frame.name}: it has {f'more than the limit of {MAX_ATOMS}' if len(frame) else 'no'} atoms")
    if not _ELEMENTS.issuperset(frame.numbers.tolist()):
        raise InputError(f"{frame.name}: its atomic numbers are not all those of elements")
    for name, values in (("positions", positions), ("cell", cell)):
        is_near = len(values) < 1000 and np.vdot(values, values) <= MAX_COORDINATE**2  # Quicker, in a small step of MD
        if not (is_near or np.abs(values).max() <= MAX_COORDINATE):
            numbers(values, values.shape, f"{frame.name}: {name}")
            raise InputError(f"{frame.name}: {name} reach beyond {MAX_COORDINATE:g} Å")
    return frame


def with_state(atoms: Atoms, source: str, index: int | None, length: float = 1.0) -> Frame:
    """The geometry, with the charge and the spin that it states."""
    return structure(atoms, source, index, length, state_of(atoms, frame_name(source, index)))


def with_labels(frame: Frame, atoms: Atoms, options: Reading, scales: Scales, notes: Notes) -> Frame:
    """Add the labels that are stored with the Atoms. Nothing is calculated, and no constraint is applied."""
    entries = keys.entries(atoms)
    found: dict[str, list[tuple[str, str, np.ndarray]]] = {}
    weights = _weights(frame, atoms)
    for label, key in keys.candidates(list(entries), options):
        if not weights.get(label, 1):  # A placeholder
            notes.fact("Labels with a weight of 0 are left out")
            continue
        for value in entries[key]:
            if (converted := _converted(frame, label, key, value, scales, notes)) is not None:
                found.setdefault(label.replace("virial", "stress"), []).append((label, key, converted))
    _refuse_rivals(frame, found)
    for label, key, _ in (rivals[0] for rivals in found.values()):
        notes.used(frame, label, key)
    chosen = keys.chosen_keys(options)
    for key in entries:
        like = keys.resembles(key)
        if like and not keys.usual_label(key) and not chosen[like]:
            notes.passed_over(frame, like, key)
    labels = {name: rivals[0][2] for name, rivals in found.items()}
    if "forces" in labels:
        labels["forces"] = _without_placeholders(frame, atoms, labels["forces"], notes)
    info = {str(key).lower(): value for key, value in atoms.info.items()}
    return replace(
        frame,
        energy=float(labels["energy"]) if "energy" in labels else None,
        forces=labels.get("forces"),
        stress=labels.get("stress"),
        **electric_labels(frame, entries, options, scales, notes),
        weight=weights.get("frame", 1.0),
        label_weights=tuple(weights.get(found[name][0][0], 1.0) if name in found else 1.0 for name in LABELS),
        group=str(info.get("config_type", "")),
    )


def _weights(frame: Frame, atoms: Atoms) -> dict[str, float]:
    """By `keys.weight_of`. Stress and the virial share a weight, unless each has its own."""
    weights: dict[str, float] = {}
    for key, value in atoms.info.items():
        if name := keys.weight_of(str(key)):
            weight = number(0)(f"{frame.name}: {key}", value.item() if isinstance(value, np.generic) else value)
            if weights.setdefault(name, weight) != weight:
                raise InputError(f"{frame.name}: {key} differs from another key for the same weight")
    for name, other in (("stress", "virial"), ("virial", "stress")):
        if other in weights:
            weights.setdefault(name, weights[other])
    return weights


def _without_placeholders(frame: Frame, atoms: Atoms, forces: np.ndarray, notes: Notes) -> np.ndarray:
    """NaN for the atoms that a constraint holds, if it has been applied to their forces."""
    if not atoms.constraints:
        return forces
    probe, constrained = np.tile([0.3, 0.5, 0.7], (len(forces), 1)), np.nan_to_num(forces)
    for constraint in atoms.constraints:
        if isinstance(constraint, FixAtoms | FixCartesian | FixScaled | FixedLine | FixedPlane):
            constraint.adjust_forces(atoms, probe)
            constraint.adjust_forces(atoms, constrained)
    held = ~np.isclose(probe, [0.3, 0.5, 0.7]).all(1) & ~np.isnan(forces[:, 0])
    if not (held.any() and constrained.any() and np.allclose(constrained[held], forces[held], 0, 1e-9)):
        return forces
    text = "the forces on fixed atoms are exactly zero, as if a constraint had zeroed them, so those are left out"
    notes.warn(frame.source, frame.index, text)
    return np.where(held[:, None], np.nan, forces)


def is_predicted(frame: Frame, atoms: Atoms) -> bool:
    """`predict` notes its energy a second time, so that the note lapses when the frame is labelled anew."""
    noted = atoms.info.get(keys.PREDICTED)
    is_noted = isinstance(noted, float) and frame.energy is not None and abs(noted - frame.energy) < 1e-7
    return is_noted or (frame.labelled and getattr(atoms.calc, "name", "") == "atomnn")


def _converted(frame: Frame, label: str, key: str, value: Any, scales: Scales, notes: Notes) -> np.ndarray | None:
    """None for a label that is missing, as one that is all NaN is. A force is known only if its whole row is."""
    name, shape = f"{frame.name}: {key}", {"energy": (), "forces": (len(frame), 3)}.get(label)
    array = numbers(np.squeeze(split_unit(value)[0]) if label == "energy" else value, shape, name, or_nan=True)
    if np.count_nonzero(missing := np.isnan(array)):
        if missing.all() or (label == "forces" and missing.any(1).all()):
            notes.fact("Labels that are NaN are left out")
            return None
        if label == "forces":
            notes.fact("Forces that hold a NaN are left out of the loss and of the errors, atom by atom")
            array[missing.any(1)] = np.nan
    if label in scales.assumed:
        text = f"it states no unit for its {label}, so that is taken to follow from its units of energy and length"
        notes.warn(frame.source, frame.index, text)
    if label == "energy":
        return array * scales.energy
    if label == "forces":
        return array * scales.forces
    tensor = numbers(array, None, name).ravel()
    if len(tensor) not in (6, 9):
        raise InputError(f"{name}: expected 6 or 9 numbers, got {len(tensor)}")
    if not frame.volume:
        if tensor.any():
            notes.warn(frame.source, frame.index, "stress is left out, because the cell has no volume")
        return None
    tensor *= scales.stress if label == "stress" else -scales.virial / frame.volume
    if len(tensor) == 6:
        return tensor
    matrix = tensor.reshape(3, 3)
    if np.abs(matrix - matrix.T).max() > 1e-4 + 0.01 * np.abs(matrix).max():
        notes.warn(frame.source, frame.index, f"{key!r} is not symmetric, so its symmetric part is used")
    return full_3x3_to_voigt_6_stress(matrix)


def _refuse_rivals(frame: Frame, found: dict[str, list[tuple[str, str, np.ndarray]]]) -> None:
    faults = []
    for name, (first, *others) in found.items():
        if others and not all(np.allclose(other[2], first[2], 0, _ROUNDING[name], equal_nan=True) for other in others):
            flags = " or ".join(dict.fromkeys(f"--{label}-key" for label, _, _ in (first, *others)))
            names = [repr(key) for _, key, _ in (first, *others)]
            remedy = f"choose with {flags}" if len(set(names)) > 1 else "delete one of the two values"
            faults.append(f"{listed(names)} give different values for the {name}; {remedy}")
    if faults:
        raise InputError(f"{frame.name}: {'. Also, '.join(faults)}")


def check_current(frame: Frame, atoms: Atoms) -> None:
    """Refuse labels that a calculator holds for another structure, as when several Atoms share one."""
    calculated = getattr(atoms.calc, "atoms", None)
    if frame.labelled and calculated is not None and getattr(atoms.calc, "results", None):
        changes = compare_atoms(calculated, atoms, 1e-10, {"initial_charges", "initial_magmoms"})
        if changes:
            raise InputError(
                f"{frame.name}: its calculator's results are for other {' and '.join(sorted(changes))}; "
                "give each structure its own SinglePointCalculator"
            )
