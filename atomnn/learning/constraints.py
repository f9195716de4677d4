"""The constraints that hold atoms in place while a structure is explored. The teacher never sees them."""

from typing import Any

import numpy as np
from ase import Atoms

from atomnn.dynamics import CONSTRAINTS
from atomnn.errors import InputError, listed, warn

_KINDS = {kind.__name__: kind for kind in CONSTRAINTS}


def keep(image: Atoms, given: Atoms) -> None:
    """Give a bare copy the constraints of its original, and move it back if it was only centred."""
    kept = [own.copy() for own in given.constraints if type(own).__name__ in _KINDS and len(own.index)]
    if kept and np.ptp(image.positions - given.positions, axis=0).max() < 1e-8:
        image.positions = given.positions
    image.constraints = kept


def take_over(image: Atoms, given: Atoms) -> None:
    """`keep`, for a structure that is to be explored."""
    if others := sorted({type(own).__name__ for own in given.constraints} - _KINDS.keys()):
        warn(f"learn keeps only constraints that hold atoms in place, so it explores without {listed(others)}")
    keep(image, given)
    trial = image.copy()
    trial.set_positions(image.positions + np.random.default_rng(0).normal(size=(len(image), 3)))
    if np.allclose(trial.positions, image.positions):
        raise InputError(f"every atom of {image.get_chemical_formula()} is fixed, so there is nothing to explore")


def repeated(unit: Atoms, copies: int) -> list[Any]:
    """For a supercell whose atom i is an image of atom i mod n."""
    found = [own.copy() for own in unit.constraints]
    for own in found:
        own.index = (own.index % len(unit) + len(unit) * np.arange(copies)[:, None]).ravel()
    return found


def as_plain(atoms: Atoms) -> list[dict[str, Any]]:
    return [own.todict() for own in atoms.constraints]


def from_plain(entries: list[dict[str, Any]]) -> list[Any]:
    return [_KINDS[entry["name"]](**entry["kwargs"]) for entry in entries]
