"""The dipole and the Born charges that a calculator has found along with the forces."""

import re
from typing import Any

import numpy as np
from ase import Atoms

from atomnn.calculator import Calculator
from atomnn.reading.state import state_of
from atomnn.teachers.states import charge_set_in

# ASE passes on these programs' dipoles as they print them, and an ion's need not be about the origin.
_OWN_ORIGIN = re.compile("aims|crystal|demon|dftb|gamess|mopac|nwchem|octopus|openmx|orca|siesta|turbomole")
_NO_SYMMETRY = re.compile(r"nosymm|symm\w*\W+none", re.IGNORECASE)


def dipole(calculator: Any, atoms: Atoms) -> np.ndarray | None:
    """[3] e Å about the origin. None for a periodic cell, or for an ion whose charge the structure does not state."""
    if atoms.pbc.any() or (found := _result(calculator, atoms, "dipole", (3,))) is None:
        return None
    charge, name = state_of(atoms).charge or 0.0, str(getattr(calculator, "name", "")).lower()
    if name == "gaussian" and not _NO_SYMMETRY.search(str(calculator.parameters)):
        return None  # It may be in the standard orientation.
    if charge:
        return None if _OWN_ORIGIN.match(name) else found
    charges = None if isinstance(calculator, Calculator) else _result(calculator, atoms, "charges", (len(atoms),))
    return None if charge_set_in(calculator) or (charges is not None and abs(charges.sum()) > 0.5) else found


def born_charges(calculator: Any, atoms: Atoms) -> np.ndarray | None:
    """[atoms, 3, 3] e, where [i, a, b] is ∂P_a/∂r_ib."""
    return _result(calculator, atoms, "born_effective_charges", (len(atoms), 3, 3))


def _result(calculator: Any, atoms: Atoms, name: str, shape: tuple[int, ...]) -> np.ndarray | None:
    """Only a model is asked for it. Any other calculator might run its program a second time."""
    try:
        if isinstance(calculator, Calculator):
            knows = (calculator.potential.electrostatics or {}).get("knows_field")
            value = calculator.get_property(name, atoms) if knows else None
        else:
            value = calculator.results[name]
        array = np.array(value, float).reshape(shape)
    except Exception:  # The user's code may raise anything, and that costs only this label.
        return None
    return array if np.isfinite(array).all() else None
