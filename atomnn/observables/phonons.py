"""Phonon bands and their density of states, by phonopy."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from ase import Atoms
from ase.dft.kpoints import BandPath
from phonopy import Phonopy
from phonopy.structure.atoms import PhonopyAtoms

from atomnn.electrostatics.charges import COULOMB
from atomnn.observables.crystal import Crystal
from atomnn.observables.probe import Measurement
from atomnn.observables.splitting import Screening
from atomnn.observables.symmetry import has_vector_moments, kinds_of
from atomnn.teachers import Labels

_DISPLACEMENT = 0.01  # Å
_IMAGINARY = -0.1  # THz. Interpolation leaves less than this near Γ.
_POINTS = 150
_MESH = 60.0  # Å, as phonopy takes it


class Displacements:
    """The `structures` that give a crystal's force constants: supercells, each with one atom moved."""

    def __init__(self, crystal: Crystal, least_atoms: int) -> None:
        atoms = crystal.primitive
        # phonopy would exchange atoms of opposite moments or unlike charges, but not those of unlike numbered symbols.
        symbols = [f"{symbol}{kind + 1}" for symbol, kind in zip(atoms.symbols, kinds_of(atoms), strict=True)]
        cell = PhonopyAtoms(
            symbols=symbols, cell=atoms.cell.array, positions=atoms.positions, masses=atoms.get_masses()
        )
        matrix, symmetric = crystal.supercell_matrix(least_atoms).T, not has_vector_moments(atoms)
        self._lattice = Phonopy(
            cell, matrix, primitive_matrix="P", is_symmetry=symmetric, distinguish_symbol_index=True
        )
        self._lattice.generate_displacements(distance=_DISPLACEMENT, is_plusminus=True)
        supercell: Any = self._lattice.supercell
        self.structures: list[Atoms] = []
        for displaced in self._lattice.supercells_with_displacements or []:
            image = atoms[[supercell.u2u_map[i] for i in supercell.s2u_map]]
            image.cell, image.positions = displaced.cell, displaced.positions
            self.structures.append(image)

    def solved(self, labels: Sequence[Labels]) -> Phonopy:
        """With the force constants of these labels, and no long-range term."""
        lattice = self._lattice
        lattice.nac_params, lattice.forces = None, np.array([own.forces for own in labels])
        lattice.produce_force_constants(calculate_full_force_constants=False)
        lattice.symmetrize_force_constants(show_drift=False)
        return lattice


def phonons(crystal: Crystal, least_atoms: int, own_screening: Screening) -> Measurement:
    """Frequencies are in THz, and imaginary ones are negative. Labels alone give no LO–TO splitting."""
    atoms, displacements = crystal.primitive, Displacements(crystal, least_atoms)

    def values(screening: Screening, labels: Sequence[Labels]) -> dict[str, Any]:
        lattice, splitting = displacements.solved(labels), None
        found = _dispersion(lattice, atoms)
        without = found["highest"]
        if screening.born is not None:
            # Gonze and Lee, PRB 55, 10355: the dipoles' forces are taken out of the supercell's, and added at each q.
            born, dielectric = screening.born, screening.dielectric
            lattice.nac_params = {"born": born, "dielectric": dielectric, "factor": COULOMB, "method": "gonze"}
            along = {name: _at_centre(lattice, axis) for name, axis in zip("xyz", atoms.cell.array.T, strict=True)}
            found = _dispersion(lattice, atoms)
            found["highest"] = max(found["highest"], np.max(list(along.values())))
            splitting = {"highest": found["highest"], "transverse": _at_centre(lattice, None), "longitudinal": along}
            splitting |= {"symbols": list(atoms.symbols), "born_charges": born if screening.is_true else None}
        found |= {"highest_without_splitting": without, "splitting": splitting}
        return {"phonons": found | {"dielectric_constant": screening.constant}}

    return Measurement(
        displacements.structures, partial(values, Screening()), own_values=partial(values, own_screening)
    )


def _at_centre(lattice: Phonopy, direction: np.ndarray | None) -> np.ndarray:
    """The limit at Γ along a direction in scaled coordinates, or with none the modes that have no field."""
    return lattice.run_qpoints([[0, 0, 0]], nac_q_direction=direction).frequencies[0]


def _bands(lattice: Phonopy, path: BandPath, distances: np.ndarray) -> np.ndarray:
    """At Γ they are the limit along the way on, or along the way there if the path ends or jumps."""
    bands = lattice.run_qpoints(path.kpts).frequencies.copy()
    for k in np.flatnonzero(~path.kpts.any(1)):
        goes_on = k + 1 < len(bands) and distances[k + 1] > distances[k]
        bands[k] = _at_centre(lattice, path.kpts[k + 1 if goes_on else k - 1])
    return bands


def _dispersion(lattice: Phonopy, atoms: Atoms) -> dict[str, Any]:
    path = atoms.cell.bandpath(npoints=_POINTS if len(atoms) < 40 else _POINTS // 5)
    distances, places, names = path.get_linear_kpoint_axis()
    bands = _bands(lattice, path, distances)
    points = {name.replace("G", "Γ"): path.special_points[name] for name in names}
    at_points = {name: bands[np.linalg.norm(path.kpts - point, axis=1).argmin()] for name, point in points.items()}
    mesh = lattice.run_mesh(_MESH, is_gamma_center=True)
    states: Any = lattice.run_total_dos(sigma=np.ptp(mesh.frequencies) / 80)
    # A soft mode that is polar along every way to Γ shows only in the mesh, which has the modes without a field.
    qpoints, lowest = np.vstack([path.kpts, mesh.qpoints]), np.concatenate([bands[:, 0], mesh.frequencies[:, 0]])
    imaginary = [f"{-own[0]:.2f}i THz at {name}" for name, own in at_points.items() if own[0] < _IMAGINARY]
    if lowest.min() < min(0, *(own[0] for own in at_points.values())) + _IMAGINARY:
        place = ", ".join(f"{x:.3f}" for x in qpoints[lowest.argmin()])
        imaginary.append(f"{-lowest.min():.2f}i THz at q = ({place})")
    return {
        "highest": max(bands.max(), mesh.frequencies.max()),
        "lowest": lowest.min(),
        "imaginary": imaginary,
        "points": at_points,
        "path": {"distances": distances, "places": places, "names": [name.replace("G", "Γ") for name in names]},
        "bands": bands,
        "dos": {"frequencies": states.frequency_points, "states": states.dos / len(atoms)},
    }
