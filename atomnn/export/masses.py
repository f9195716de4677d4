"""Elements in the wrong order, as the masses of LAMMPS's types show them. pair_atomnn_checks.cpp has the same rule."""

import numpy as np
from ase.data import atomic_masses, atomic_numbers

from atomnn.errors import InputError


def check_masses(elements: list[str], symbols: dict[int, str], masses: np.ndarray) -> None:
    """`symbols` gives the element of some types, which index `masses`. `elements` are the model's.

    One mass for all types proves nothing, and nor does an isotope that weighs as much as another element, unless a
    second element is out of place too.
    """
    if len(masses) != 1 and len(set(masses)) <= 1:
        return
    usual, suspect = {symbol: atomic_masses[atomic_numbers[symbol]] for symbol in elements}, None
    for kind, own in symbols.items():
        mass = masses[kind]
        others = [symbol for symbol in elements if is_mass_of(mass, usual[symbol])]
        if not others or own in others:
            continue
        if not _may_be_isotope(mass, usual[own]) or suspect not in (None, own):
            raise InputError(
                f"type {kind + 1} has the mass of {others[0]}, but pair_coeff makes it {own}; list the elements in the "
                "order of the types. If you mean that mass, change it by 1%"
            )
        suspect = own


def is_mass_of(mass: float, element: float) -> bool:
    """To the digits that people type, or as a whole number. A mass of 1 is a placeholder, and not hydrogen's."""
    return abs(mass / element - 1) < 0.003 or 1 < mass == round(element)


def _may_be_isotope(mass: float, element: float) -> bool:
    """A nuclide's mass is within 0.11 of a whole number. The range takes in hydrogen-3 and calcium-48."""
    return abs(mass - round(mass)) < 0.11 and abs(mass - element) < 2.1 + 0.15 * element
