"""The units that labels may come in, as factors to eV and Å."""

from functools import cache
from typing import Any

from atomnn.errors import InputError

# CODATA 2014, which ASE uses by default. Written out, so that `--help` need not import it.
_HARTREE, _BOHR, _KJ_PER_MOL, _GPA = 27.211386024367243, 0.5291772105638411, 0.010364269574711572, 0.006241509125883258
ENERGIES = {
    "eV": 1.0,
    "meV": 1e-3,
    "Ha": _HARTREE,
    "Hartree": _HARTREE,
    "Eh": _HARTREE,
    "Ry": _HARTREE / 2,
    "Rydberg": _HARTREE / 2,
    "kcal/mol": 4.184 * _KJ_PER_MOL,
    "kJ/mol": _KJ_PER_MOL,
}
LENGTHS = {"Å": 1.0, "A": 1.0, "Ang": 1.0, "Angstrom": 1.0, "Bohr": _BOHR, "nm": 10.0}
PRESSURES = {"GPa": _GPA, "kbar": _GPA / 10, "bar": _GPA / 1e4, "MPa": _GPA / 1e3, "Pa": _GPA / 1e9}
DIPOLES = {f"e{times}{name}": value for name, value in LENGTHS.items() for times in ("", "*", "·")}
DIPOLES |= dict.fromkeys(("Debye", "D"), 0.20819433442462576) | dict.fromkeys(("au", "a.u.", "ea0"), _BOHR)


def _ratios(power: int, suffixes: tuple[str, ...]) -> dict[str, float]:
    return {f"{e}/{l}{s}": a / b**power for e, a in ENERGIES.items() for l, b in LENGTHS.items() for s in suffixes}


_UNITS = {
    "energy_unit": (ENERGIES, ", ".join(ENERGIES)),
    "length_unit": (LENGTHS, ", ".join(LENGTHS)),
    "force_unit": (_ratios(1, ("",)), "an energy over a length, such as eV/A, Ha/Bohr or kcal/mol/A"),
    "stress_unit": (PRESSURES | _ratios(3, ("3", "^3", "**3", "³")), "GPa, kbar, bar, or a unit such as eV/A^3"),
    "dipole_unit": (DIPOLES, "eA, Debye or au"),
}


@cache
def factor(option: str, unit: str) -> float:
    """For force, stress and dipole, a leading minus also reverses the sign."""
    table, expected = _UNITS[option]
    reverse = unit.startswith("-") and option in ("force_unit", "stress_unit", "dipole_unit")
    for name, value in table.items():
        if name.lower() == unit[reverse:].lower().replace(" ", ""):
            return -value if reverse else value
    raise InputError(f"{option} must be {'one of ' * (table in (ENERGIES, LENGTHS))}{expected}, got {unit!r}")


def unit(option: str, value: Any) -> str:
    """The check of an option that names a unit."""
    factor(option, str(value))
    return str(value)
