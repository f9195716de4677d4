"""From Atoms to a checked `Frame`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import compare_atoms
from ase.constraints import FixAtoms
from ase.data import chemical_symbols
from ase.stress import full_3x3_to_voigt_6_stress

from atomnn.checks import number
from atomnn.errors import InputError
from atomnn.frames import Frame

MAX_COORDINATE = 1e8  # Å. Beyond it, float64 no longer holds a distance as well as float32 features need.
_LOOKS_LIKE = {"energy": r"(^|_)energy$", "forces": r"(^|_)forces?$", "stress": r"(^|_)(stress|virials?)$"}


def structure(atoms: Atoms, source: str, index: int | None) -> Frame:
    """The geometry alone."""
    positions, cell = np.array(atoms.positions, order="C"), np.array(atoms.cell.array, order="C")
    frame = Frame(source, index, atoms.numbers.copy(), positions, cell, atoms.pbc.copy())
    if not len(frame):
        raise InputError(f"{frame.name}: it has no atoms")
    if frame.numbers.min() < 0 or frame.numbers.max() >= len(chemical_symbols):
        raise InputError(f"{frame.name}: its atomic numbers are not all those of elements")
    for name, values in (("positions", positions), ("cell", cell)):
        if not np.abs(values).max() <= MAX_COORDINATE:
            numbers(values, values.shape, f"{frame.name}: {name}")
            raise InputError(f"{frame.name}: {name} reach beyond {MAX_COORDINATE:g} Å")
    return frame


def with_labels(frame: Frame, atoms: Atoms) -> Frame:
    """Add what the calculator has stored. Nothing is calculated, and no constraint is applied."""
    results = getattr(atoms.calc, "results", {})
    # With smearing, the forces are the gradient of the free energy.
    energy = results.get("energy") if results.get("free_energy") is None else results["free_energy"]
    forces, stress = results.get("forces"), results.get("stress")
    if energy is not None:
        energy = float(numbers(np.squeeze(energy), (), f"{frame.name}: energy"))
    if forces is not None:
        forces = numbers(forces, (len(frame), 3), f"{frame.name}: forces")
    if stress is not None:
        shape = (3, 3) if np.ndim(stress) == 2 else (6,)
        stress = numbers(stress, shape, f"{frame.name}: stress")
        stress = full_3x3_to_voigt_6_stress(stress) if stress.ndim == 2 else stress
    return replace(
        frame,
        energy=energy,
        forces=forces,
        stress=stress if frame.volume else None,
        weight=number(0)(f"{frame.name}: weight", atoms.info.get("weight", 1.0)),
        group=str(atoms.info.get("config_type", "")),
    )


def numbers(values: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    """A finite float64 array of that shape."""
    try:
        # As a string, a bare key that ASE has read as True is refused and not taken for 1.
        array = np.array(str(values) if np.asarray(values).dtype == bool else values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: expected numbers, got {str(values)[:60]!r}") from error
    if array.shape != shape:
        raise InputError(f"{name}: expected the shape {shape}, got {array.shape}")
    if not np.isfinite(array).all():
        place = f" in row {np.argwhere(~np.isfinite(array))[0, 0]}" if array.ndim == 2 else ""
        raise InputError(f"{name}: NaN or infinity{place}")
    return array


def check_current(frame: Frame, atoms: Atoms) -> None:
    """Refuse labels that a calculator holds for another structure, as when several Atoms share one."""
    calculated = getattr(atoms.calc, "atoms", None)
    if frame.labelled and calculated is not None:
        changes = compare_atoms(calculated, atoms, 1e-10, {"initial_charges", "initial_magmoms"})
        if changes:
            raise InputError(
                f"{frame.name}: its calculator's results are for other {' and '.join(sorted(changes))}; "
                "give each structure its own SinglePointCalculator"
            )


def doubts(frame: Frame, atoms: Atoms) -> Iterator[str]:
    """What a user should know about a frame's labels."""
    for label, pattern in _LOOKS_LIKE.items():
        if getattr(frame, label) is None:
            for key in (*atoms.info, *atoms.arrays):
                if re.search(pattern, str(key).lower()):
                    yield f"{key!r} is not read as a label; only a calculator's energy, forces and stress are"
    if frame.stress is None and np.any(getattr(atoms.calc, "results", {}).get("stress", 0)):
        yield "stress is left out, because the cell has no volume"
    fixed = [i for constraint in atoms.constraints if isinstance(constraint, FixAtoms) for i in constraint.index]
    if fixed and frame.forces is not None and frame.forces.any() and not frame.forces[fixed].any():
        yield "the forces on fixed atoms are exactly zero; if a constraint zeroed them, they are wrong labels"
