"""The user's structures, with only what a calculation on them needs."""

import numpy as np
from ase import Atoms

from atomnn.errors import InputError
from atomnn.inspection.topology import in_one_piece
from atomnn.options import Reading
from atomnn.reading import Reader, Structures
from atomnn.reading.labels import with_state
from atomnn.teachers.states import spread_state


def read_structures(source: Structures, options: Reading) -> list[Atoms]:
    """Structures to calculate on, as `bare` leaves them."""
    reader = Reader(options)
    return [bare(reader.unlabelled(frame, atoms)) for frame, atoms in reader.structures(source)]


def bare(atoms: Atoms) -> Atoms:
    """With its masses, moments, charges and state, and with no labels, constraints or velocities."""
    if any(len(site) > 1 or min(site.values()) < 0.999 for site in atoms.info.get("occupancy", {}).values()):
        raise InputError("the structure has partly occupied sites; give a cell with one element on every site")
    frame = with_state(atoms, "the structure", None)
    if atoms.pbc.any() and not atoms.cell.lengths()[atoms.pbc].all():
        raise InputError("the structure is periodic along an axis that has no cell vector")
    if (multiplicity := frame.state.multiplicity) is not None:
        lowest = frame.lowest_multiplicity
        if multiplicity < 1 or multiplicity % 1 or ((multiplicity - lowest) % 2 and not frame.pbc.any()):
            raise InputError(
                f"{atoms.get_chemical_formula()} with a charge of {frame.state.charge or 0:g} cannot have a "
                f"multiplicity of {multiplicity:g}; expected 2S + 1, such as {lowest} or {lowest + 2}. That is also "
                "what the keys spin and total_spin mean"
            )
    image = Atoms(frame.numbers, frame.positions, cell=frame.cell, pbc=frame.pbc, info=frame.state.stated())
    for name in {"masses", "initial_magmoms", "initial_charges"} & atoms.arrays.keys():
        image.new_array(name, np.array(atoms.arrays[name], float))
    spread_state(image)
    return in_one_piece(image)
