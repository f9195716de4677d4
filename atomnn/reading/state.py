"""The charge and the spin multiplicity that a structure states. Every command reads them here."""

import math
from numbers import Real
from typing import Any

import numpy as np
from ase import Atoms

from atomnn.errors import InputError
from atomnn.geometry.frames import UNSTATED, State

CHARGE_KEYS = "charge", "total_charge", "tot_charge"
MULTIPLICITY_KEYS = "multiplicity", "spin_multiplicity", "mult", "spin", "total_spin"
_QUANTITIES = dict.fromkeys(CHARGE_KEYS, "charge") | dict.fromkeys(MULTIPLICITY_KEYS, "multiplicity")
_ROUNDING = 0.05  # In a sum of initial charges or moments


def state_of(atoms: Atoms, name: str = "the structure") -> State:
    """From `info`. Without a cell to repeat, initial charges that add up to a whole number state the charge too.

    In a crystal they do not: there they are formal charges, whose sum changes with every defect.
    """
    if not (atoms.info or "initial_charges" in atoms.arrays or "initial_magmoms" in atoms.arrays):
        return UNSTATED
    stated, is_finite = _stated(atoms.info, name), not atoms.pbc.any()
    charge, multiplicity, of_moments = stated.get("charge"), stated.get("multiplicity"), None
    if (total := _total(atoms, "initial_charges")) is not None:
        if charge is not None and not abs(total - charge) <= _ROUNDING:
            raise InputError(
                f"{name} states a charge of {charge:g}, but its initial charges add up to {total:.3g}; "
                "correct one of the two, or delete it"
            )
        if charge is None and is_finite:
            charge = _whole(total) or None
    if (total := _total(atoms, "initial_magmoms")) is not None:
        if multiplicity is not None and not abs(abs(total) + 1 - multiplicity) < 0.5:
            raise InputError(
                f"{name} states a multiplicity of {multiplicity:g}, but its initial magnetic moments add up to "
                f"{total:.3g}, which means a multiplicity of {abs(total) + 1:.3g}; correct one of the two, or delete it"
            )
        if is_finite:
            of_moments = _whole(abs(total) + 1)
    return State(charge, multiplicity, of_moments)


def _stated(info: dict[Any, Any], name: str) -> dict[str, float]:
    found: dict[str, tuple[str, float]] = {}
    for key, entry in info.items():
        if (quantity := _QUANTITIES.get(str(key).lower())) is None or (value := _number(entry)) is None:
            continue
        if quantity == "multiplicity" and value == 0:  # Data sets of materials write spin=0 for "not set".
            continue
        first, known = found.setdefault(quantity, (key, value))
        if known != value:
            raise InputError(f"{name} has {first}={known:g} and {key}={value:g}, which both give its {quantity}")
    return {quantity: value for quantity, (_, value) in found.items()}


def _number(entry: Any) -> float | None:
    """None for what is no single number, such as a charge for each atom or `spin=True`."""
    if isinstance(entry, np.ndarray) and entry.size == 1:
        entry = entry.item()
    try:
        value = float(entry) if isinstance(entry, str | Real) and not isinstance(entry, bool) else math.nan
    except ValueError:
        return None
    return round(value, 2) + 0.0 if math.isfinite(value) else None


def _total(atoms: Atoms, name: str) -> float | None:
    """None if all are zero, which is ASE's way to say that there are none. Moments may be vectors."""
    if (values := atoms.arrays.get(name)) is None or not values.any():
        return None
    return float(values.sum() if values.ndim == 1 else np.linalg.norm(values.sum(0)))


def _whole(total: float) -> float | None:
    return float(round(total)) if math.isfinite(total) and abs(total - round(total)) <= _ROUNDING else None
