"""A frame's units: those that it states, and for the rest those of the options."""

import re
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms

from atomnn.base.units import factor
from atomnn.errors import InputError
from atomnn.options import Reading
from atomnn.reading import keys

_OPTIONS = {"length": "length_unit", "energy": "energy_unit", "forces": "force_unit", "stress": "stress_unit"}
_ATOMIC = {"length": "Bohr", "energy": "Ha", "forces": "Ha/Bohr", "stress": "Ha/Bohr^3"}
_FOREIGN = re.compile(r"\b(ha|hartree|ry|rydberg|mev|kcal|kj|bohr|nm|gpa|kbar|a\.?u|atomic|real)\b", re.IGNORECASE)
_WITH_UNIT = re.compile(r"\s*([-+.\d][-+.\dEeDd]*) +\(?([A-Za-z][^()]{0,40}?)\)?\s*")


class Scales(NamedTuple):
    """Factors to eV and Å. `assumed` are the quantities whose unit follows from another's stated one."""

    length: float = 1.0
    energy: float = 1.0
    forces: float = 1.0
    stress: float = 1.0
    virial: float = 1.0
    dipole: float = 1.0
    assumed: tuple[str, ...] = ()

    @classmethod
    def of(cls, options: Reading, stated: dict[str, tuple[str, str]] | None = None) -> "Scales":
        """Forces and stress follow the energy and the length, unless they have units of their own."""
        given = {name: factor(option, unit) for name, option in _OPTIONS.items() if (unit := getattr(options, option))}
        own = {name: _stated_factor(name, *entry, given) for name, entry in (stated or {}).items()}
        known = given | own
        length, energy = known.get("length", 1.0), known.get("energy", 1.0)
        forces, stress = known.get("forces", energy / length), known.get("stress", energy / length**3)
        is_foreign = any(own.get(name, 1) != 1 and name not in given for name in ("length", "energy"))
        assumed = tuple(name for name in ("forces", "stress", "virial") if is_foreign and name not in known)
        dipole = factor("dipole_unit", options.dipole_unit) if options.dipole_unit else length
        # A virial is an energy, so of a unit of stress it takes only the sign.
        return cls(length, energy, forces, stress, np.sign(stress) * known.get("virial", energy), dipole, assumed)


def _stated_factor(name: str, key: str, unit: str, given: dict[str, float]) -> float:
    """An option may still reverse the sign, or name a unit that is spelt in an unknown way."""
    quantity = name.replace("virial", "energy")
    if "atom" in unit.lower().replace("atomic", ""):
        raise InputError(
            f"{key} states the unit {unit[:40]!r}, but a label must be that of the whole frame, not per atom"
        )
    try:
        found = factor(_OPTIONS[quantity], _ATOMIC[quantity] if unit.lower() in ("au", "a.u", "a.u.") else spelt(unit))
    except InputError as error:
        if quantity in given:
            return given[quantity]
        flag = _OPTIONS[quantity].replace("_", "-")
        raise InputError(f"{key} states the unit {unit[:40]!r}, which is not known; give it as --{flag}") from error
    if name in given and not np.isclose(abs(given[name]), found):
        raise InputError(f"{key} states the unit {unit!r}, but --{_OPTIONS[name].replace('_', '-')} gives another")
    return given.get(name, found)


def spelt(unit: str) -> str:
    """Such as "kcal mol-1" or "Hartrees", as the options have them."""
    return re.sub(r"(?i)(?<=hartree)s|(?<=rydberg)s", "", re.sub(r"(?i)[ _]mol(\^?-1|⁻¹)?", "/mol", unit))


def stated_units(atoms: Atoms, options: Reading) -> dict[str, tuple[str, str]]:
    """quantity -> the key that states its unit, as energy-unit=Ha or as energy="-1.5 Ha" does, and that unit."""
    found: dict[str, tuple[str, str]] = {}
    for key, value in (atoms.info | getattr(atoms.calc, "results", {})).items():
        if isinstance(value, str):
            unit = split_unit(value)[1]
            name, unit = (subject, value) if (subject := keys.unit_of(str(key))) else (str(key).lower(), unit)
            quantity = _quantity(name, options)
            if unit and quantity and found.setdefault(quantity, (str(key), unit))[1].lower() != unit.lower():
                raise InputError(f"{found[quantity][0]} and {key} state different units")
    return found


def vague_units(atoms: Atoms) -> str | None:
    """The value of a key `units`, if it names any but eV and Å."""
    text = str(atoms.info.get("units", atoms.info.get("unit", "")))
    return text if _FOREIGN.search(text) else None


def _quantity(name: str, options: Reading) -> str | None:
    chosen = {key.lower(): label for label, key in keys.chosen_keys(options).items() if key}
    if name == "length" or name in chosen:
        return chosen.get(name, name)
    # A unit for REF_energy says nothing of another key that the user has chosen.
    label = keys.usual_label(name)
    return label if label and (label not in chosen.values() or name.rstrip("s") == label.rstrip("s")) else None


def split_unit(value: Any) -> tuple[Any, str | None]:
    """A number and its unit, from text such as "-1.5 Ha". Any other value stays whole."""
    match = _WITH_UNIT.fullmatch(value) if isinstance(value, str) else None
    return (match[1], match[2]) if match else (value, None)
