"""One calculation of the energy, the forces and the stress, and whatever dipole or Born charges come with it."""

from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError

from atomnn.base.streams import printing_to_stderr
from atomnn.teachers.dipoles import born_charges, dipole
from atomnn.teachers.states import in_state, with_every_key


class Labels(NamedTuple):
    """In eV, Å and e, under ASE's names. Each of the last three is None if the calculator has none.

    stress:                 [6] in Voigt order, of a periodic cell
    dipole:                 [3] about the origin, of a structure that is not periodic
    born_effective_charges: [atoms, 3, 3], where [i, a, b] is ∂P_a/∂r_ib
    """

    energy: float
    forces: np.ndarray
    stress: np.ndarray | None
    dipole: np.ndarray | None = None
    born_effective_charges: np.ndarray | None = None


def single_point(calculator: Any, atoms: Atoms) -> Labels:
    """In the structure's state, and with no constraint. Anything that it prints goes to standard error."""
    image, stress = with_every_key(atoms), None
    image.calc, image.constraints = calculator, []
    with printing_to_stderr(), in_state(calculator, atoms):
        # Stress first, since a calculator that finds only what it is asked for then has the rest too.
        if atoms.pbc.all():
            try:
                stress = np.array(image.get_stress(), float)
            except NotImplementedError as error:
                # It may mean more than the stress, as EMT's does of iron. A fresh start then raises it again.
                if not isinstance(error, PropertyNotImplementedError) and hasattr(calculator, "reset"):
                    calculator.reset()
        forces = np.array(image.get_forces(), float)
        energy = image.get_potential_energy()
        # With smearing, the forces belong to the free energy.
        energy = float(getattr(calculator, "results", {}).get("free_energy", energy))
        electric = dipole(calculator, image), born_charges(calculator, image)
    if forces.shape != (len(atoms), 3) or not (np.isfinite(energy) and np.isfinite(forces).all()):
        raise ValueError("the energy or the forces are not finite numbers")
    return Labels(energy, forces, stress if stress is not None and np.isfinite(stress).all() else None, *electric)
