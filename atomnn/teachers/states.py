"""Handing a structure's charge and spin to a calculator, which may look in the arrays, in `info` or in itself."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from numbers import Real
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import FileIOCalculator
from ase.calculators.genericfileio import GenericFileIOCalculator
from ase.io.espresso import Namelist

from atomnn.calculator import Calculator
from atomnn.errors import InputError
from atomnn.geometry.frames import UNSTATED, Frame
from atomnn.reading.labels import with_state
from atomnn.reading.state import CHARGE_KEYS, MULTIPLICITY_KEYS, state_of
from atomnn.teachers.parts import parts

# By a calculator's name: its keyword for the charge, and its keywords for a multiplicity. Those with none for the spin
# go by the initial moments. Any other calculator is asked whether it has a parameter by one of the usual names.
_KEYWORDS: dict[str, tuple[str, Callable[[int], dict[str, Any]]]] = {
    "aims": ("charge", lambda m: {"fixed_spin_moment": m - 1, "spin": "collinear"} if m > 1 else {}),
    "cp2k": ("charge", lambda m: {"multiplicity": m, "uks": True} if m > 1 else {}),
    "espresso": ("tot_charge", lambda m: {"tot_magnetization": m - 1} if m > 1 else {}),
    "gaussian": ("charge", lambda m: {"mult": m}),
    "gpaw": ("charge", lambda _: {}),
    "mopac": ("charge", lambda _: {}),
    "nwchem": ("charge", lambda _: {}),
    "orca": ("charge", lambda m: {"mult": m}),
    "psi4": ("charge", lambda m: {"multiplicity": m}),
    "qchem": ("charge", lambda m: {"multiplicity": m}),
    "vasp": ("charge", lambda m: {"nupdown": m - 1} if m > 1 else {}),
}
_USUAL_MULTIPLICITIES = "multiplicity", "spin_multiplicity", "mult"  # As a parameter, `spin` means many things.
# Programs that need to be told, and whose calculators have no plain keyword or are not of ASE's classes for programs
_CANNOT_BE_TOLD = "castep", "socketiocalculator", "turbomole"
_NEEDS_NO_STATE = "dftd3", "puredftd3", "gulp"
_STEP = 2.0**-8  # Sums of its multiples are exact, also after a file has rounded them to eight decimals.


def spread_state(atoms: Atoms) -> None:
    """Give initial charges and moments that add up to the stated ones, in place. Some calculators round a sum down."""
    charge, multiplicity, _ = state_of(atoms)
    for name, total in (("initial_charges", charge), ("initial_magmoms", multiplicity and multiplicity - 1)):
        values = atoms.arrays.get(name, np.zeros(len(atoms)))
        if (
            total is None
            or values.ndim > 1
            or not (missing := np.copysign(total, values.sum() or total) - values.sum())
        ):
            continue
        values = values + missing / len(atoms)
        if not atoms.pbc.any():  # In a crystal, equivalent atoms must stay alike.
            values = np.diff((values.cumsum() / _STEP).round() * _STEP, prepend=0)
        atoms.arrays[name] = values


def with_every_key(atoms: Atoms) -> Atoms:
    """A copy that has its state under each name that calculators look for in `info`."""
    image = atoms.copy()
    if frame := _frame_with_a_state(atoms):
        charge, multiplicity = _values(frame)
        image.info |= dict.fromkeys(CHARGE_KEYS, charge)
        # Moments that no state can have, as a radical's on its anion, must not meet a key that contradicts them.
        if multiplicity and (
            multiplicity in (frame.state.multiplicity, frame.state.of_moments)
            or not atoms.get_initial_magnetic_moments().any()
        ):
            image.info |= dict.fromkeys(MULTIPLICITY_KEYS, multiplicity)
    return image


@contextmanager
def in_state(calculator: Any, atoms: Atoms) -> Iterator[None]:
    """Set the calculator's own parameters to the structure's state for a block, or say why that cannot be done."""
    with ExitStack() as held:
        if frame := _frame_with_a_state(atoms):
            for part in parts(calculator):
                if not isinstance(part, Calculator) and (changes := _changes(part, frame)):
                    held.enter_context(_with_parameters(part, changes))
        yield


def charge_set_in(calculator: Any) -> bool:
    """Whether its own parameters, or those of one inside it, give the structure a charge."""
    tables = [getattr(part, "parameters", None) for part in parts(calculator)]
    return any(isinstance(own := _parameter(table, key), Real) and own != 0 for table in tables for key in CHARGE_KEYS)


def _frame_with_a_state(atoms: Atoms) -> Frame | None:
    return None if state_of(atoms) == UNSTATED else with_state(atoms, "the structure", None)


def _values(frame: Frame) -> tuple[float, int | None]:
    """A periodic cell that states no multiplicity is left to find its own."""
    is_known = frame.state.multiplicity or not frame.pbc.any()
    return frame.state.stated().get("charge", 0), round(frame.multiplicity) if is_known else None


def _changes(calculator: Any, frame: Frame) -> dict[str, Any]:
    """What the structure states overrides a default. What merely follows from it only fills a gap."""
    name, own = str(getattr(calculator, "name", "")).lower(), getattr(calculator, "parameters", None)
    charge, multiplicity = _values(frame)
    if name not in _KEYWORDS or not isinstance(own, dict):
        known = [*getattr(calculator, "default_parameters", ()), *(own if isinstance(own, dict) else ())]
        of_charge = {key: charge for key in CHARGE_KEYS if key in known}
        of_spin = {key: multiplicity for key in _USUAL_MULTIPLICITIES if key in known and multiplicity}
        is_program = isinstance(calculator, FileIOCalculator | GenericFileIOCalculator) and name not in _NEEDS_NO_STATE
        is_ases = type(calculator).__module__.startswith("ase.")
        if charge and not of_charge and ((is_program and is_ases) or name in (*_CANNOT_BE_TOLD, *_KEYWORDS)):
            raise InputError(
                f"the structure states a charge of {charge:g}, which atomnn cannot hand to "
                f"{type(calculator).__name__}; set the charge in that calculator, and take it out of the structure"
            )
    else:
        of_charge, of_spin = {_KEYWORDS[name][0]: charge}, _KEYWORDS[name][1](multiplicity) if multiplicity else {}
    changes: dict[str, Any] = {}
    for wanted, stated, neutral in ((of_charge, frame.state.charge, 0), (of_spin, frame.state.multiplicity, 1)):
        for key, value in wanted.items():
            if (now := _parameter(own, key)) is None:
                changes |= {key: value} if wanted is of_spin or value else {}
            elif stated is not None and now != value:
                if key not in ("uks", "spin") and now != neutral - (key in ("nupdown", "tot_magnetization")):
                    raise InputError(
                        f"{type(calculator).__name__} is set to {key}={now}, but the structure's state means {value}; "
                        "take that setting out, since the structure hands its own over"
                    )
                changes[key] = value
    return changes


def _parameter(parameters: Any, key: str) -> Any:
    """Also from a table inside them, where Quantum ESPRESSO's calculator has it."""
    if not isinstance(parameters, dict):
        return None
    inner = (_parameter(dict(table), key) for table in parameters.values() if hasattr(table, "items"))
    return next((value for value in (parameters.get(key), *inner) if value is not None), None)


@contextmanager
def _with_parameters(calculator: Any, changes: dict[str, Any]) -> Iterator[None]:
    before = dict(calculator.parameters)
    if getattr(calculator, "name", "") == "espresso":
        (tables := Namelist(deepcopy(before.get("input_data")))).to_nested("pw")
        tables["system"].update(changes)
        changes = {"input_data": tables}
    _set(calculator, changes)
    try:
        yield
    finally:
        _set(calculator, {key: before.get(key) for key in changes})
        for key in changes.keys() - before.keys():
            calculator.parameters.pop(key, None)


def _set(calculator: Any, values: dict[str, Any]) -> None:
    if hasattr(calculator, "set") and not isinstance(calculator, GenericFileIOCalculator):  # Whose `set` only raises
        calculator.set(**values)
    else:
        calculator.parameters.update(values)
    calculator.results = {}
