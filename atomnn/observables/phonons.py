"""Phonon bands and their density of states, by phonopy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms
from phonopy import Phonopy
from phonopy.structure.atoms import PhonopyAtoms

from atomnn.observables.crystal import Crystal
from atomnn.observables.probe import Measurement
from atomnn.observables.symmetry import has_vector_moments, kinds_of
from atomnn.teachers import Labels

_DISPLACEMENT = 0.01  # Å
_IMAGINARY = -0.1  # THz. Interpolation leaves less than this near Γ.
_POINTS = 150
_MESH = 60.0  # Å, as phonopy takes it


def phonons(crystal: Crystal, least_atoms: int) -> Measurement:
    """Frequencies are in THz, and imaginary ones are negative."""
    atoms = crystal.primitive
    # phonopy would exchange atoms of opposite moments or unlike charges, but not those with different numbered symbols.
    symbols = [f"{symbol}{kind + 1}" for symbol, kind in zip(atoms.symbols, kinds_of(atoms), strict=True)]
    cell = PhonopyAtoms(symbols=symbols, cell=atoms.cell.array, positions=atoms.positions, masses=atoms.get_masses())
    matrix = crystal.supercell_matrix(least_atoms).T
    symmetric = not has_vector_moments(atoms)
    lattice = Phonopy(cell, matrix, primitive_matrix="P", is_symmetry=symmetric, distinguish_symbol_index=True)
    lattice.generate_displacements(distance=_DISPLACEMENT, is_plusminus=True)
    supercell: Any = lattice.supercell

    def as_atoms(displaced: Any) -> Atoms:
        image = atoms[[supercell.u2u_map[i] for i in supercell.s2u_map]]
        image.cell, image.positions = displaced.cell, displaced.positions
        return image

    def values(labels: Sequence[Labels]) -> dict[str, Any]:
        lattice.forces = np.array([own.forces for own in labels])
        lattice.produce_force_constants(calculate_full_force_constants=False)
        lattice.symmetrize_force_constants(show_drift=False)
        path = atoms.cell.bandpath(npoints=_POINTS if len(atoms) < 40 else _POINTS // 5)
        distances, places, names = path.get_linear_kpoint_axis()
        bands = lattice.run_qpoints(path.kpts).frequencies
        points = {name.replace("G", "Γ"): path.special_points[name] for name in names}
        at_points = dict(zip(points, lattice.run_qpoints(list(points.values())).frequencies, strict=True))
        mesh = lattice.run_mesh(_MESH, is_gamma_center=True)
        states: Any = lattice.run_total_dos(sigma=np.ptp(mesh.frequencies) / 80)
        qpoints, lowest = np.vstack([path.kpts, mesh.qpoints]), np.concatenate([bands[:, 0], mesh.frequencies[:, 0]])
        imaginary = [f"{-own[0]:.2f}i THz at {name}" for name, own in at_points.items() if own[0] < _IMAGINARY]
        if lowest.min() < min(0, *(own[0] for own in at_points.values())) + _IMAGINARY:
            place = ", ".join(f"{x:.3f}" for x in qpoints[lowest.argmin()])
            imaginary.append(f"{-lowest.min():.2f}i THz at q = ({place})")
        found = {
            "highest": max(bands.max(), mesh.frequencies.max()),
            "lowest": lowest.min(),
            "imaginary": imaginary,
            "points": at_points,
            "path": {"distances": distances, "places": places, "names": [name.replace("G", "Γ") for name in names]},
            "bands": bands,
            "dos": {"frequencies": states.frequency_points, "states": states.dos / len(atoms)},
        }
        return {"phonons": found}

    return Measurement(list(map(as_atoms, lattice.supercells_with_displacements or [])), values)
