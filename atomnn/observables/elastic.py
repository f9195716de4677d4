"""How a crystal resists strain: the equation of state and the elastic tensor, both with relaxed ions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.eos import EquationOfState
from ase.stress import full_3x3_to_voigt_6_stress, voigt_6_to_full_3x3_stress
from ase.units import GPa

from atomnn.observables.crystal import Crystal
from atomnn.observables.probe import Failure, Measurement, Probe, stresses
from atomnn.teachers import Labels

_VOLUMES = np.linspace(0.955, 1.045, 7)
_STRAIN, _FMAX = 0.005, 2e-4
_ENGINEERING = np.array([1, 1, 1, 2, 2, 2])  # A shear strain in Voigt form is twice the tensor's entry.


def _strained(atoms: Atoms, strain: np.ndarray) -> Atoms:
    image = atoms.copy()
    image.set_cell(atoms.cell.array @ (np.eye(3) + voigt_6_to_full_3x3_stress(strain / _ENGINEERING)), scale_atoms=True)
    return image


def equation_of_state(probe: Probe, crystal: Crystal) -> Measurement:
    """Birch and Murnaghan's, with the shape relaxed at each volume."""
    size, swelling = len(crystal.primitive), np.array([1, 1, 1, 0, 0, 0])
    scaled = [_strained(crystal.primitive, (np.cbrt(ratio) - 1) * swelling) for ratio in _VOLUMES]
    structures = [probe.relaxed(atoms, 5 * _FMAX, cell=True, constant_volume=True) for atoms in scaled]

    def values(labels: Sequence[Labels]) -> dict[str, Any]:
        volumes = np.array([atoms.get_volume() for atoms in structures]) / size
        energies = np.array([own.energy for own in labels]) / size
        if energies.argmin() in (0, len(energies) - 1):
            raise Failure(f"the energy has no minimum within {_VOLUMES[-1] - 1:.1%} of the relaxed volume")
        volume, energy, modulus = EquationOfState(volumes, energies - energies.min(), "birchmurnaghan").fit()
        curve = {"volumes": volumes, "energies": energies, "volume": volume, "energy": energy + energies.min()}
        return {"bulk_modulus": modulus / GPa, "eos": curve}

    return Measurement(structures, values)


def elastic_tensor(probe: Probe, crystal: Crystal) -> Measurement:
    """From the stress at ± each strain that symmetry does not give from the others."""
    atoms, unit = crystal.primitive, np.eye(6)
    pairs = [[probe.relaxed(_strained(atoms, sign * _STRAIN * e), _FMAX) for sign in (1, -1)] for e in unit]
    scaled = np.array([[image.get_scaled_positions(wrap=False) for image in pair] for pair in pairs])
    shifts = (scaled[:, 0] - scaled[:, 1]) @ atoms.cell.array / (2 * _STRAIN)  # [6, atoms, 3] ∂u/∂ε
    chosen: list[int] = []
    for k in range(6):
        if _rank(crystal, unit[[*chosen, k]]) > (_rank(crystal, unit[chosen]) if chosen else 0):
            chosen.append(k)

    def values(labels: Sequence[Labels]) -> dict[str, Any]:
        forces, stress = np.array([own.forces for own in labels]), stresses(labels)
        # Forces remain if another calculator has relaxed the ions. With their work, the error is of second order.
        work = np.einsum("iax,jax->ji", shifts, forces[::2] - forces[1::2]) / atoms.get_volume()
        slopes = (stress[::2] - stress[1::2] - work) / (2 * _STRAIN * GPa)
        strains = _images(crystal, unit[chosen] / _ENGINEERING) * _ENGINEERING
        tensor = np.linalg.lstsq(strains, _images(crystal, slopes))[0]
        tensor = ((tensor + tensor.T) / 2).round(8) + 0.0
        return {"elastic": tensor, "elastic_stable": np.linalg.eigvalsh(tensor).min() > 0}

    return Measurement([image for k in chosen for image in pairs[k]], values)


def _images(crystal: Crystal, tensors: np.ndarray) -> np.ndarray:
    """[n, 6] symmetric tensors under every rotation."""
    rotations = crystal.rotations[:, None]
    turned = rotations @ np.array(list(map(voigt_6_to_full_3x3_stress, tensors))) @ rotations.swapaxes(2, 3)
    return full_3x3_to_voigt_6_stress(turned.reshape(-1, 3, 3))


def _rank(crystal: Crystal, strains: np.ndarray) -> int:
    return int(np.linalg.matrix_rank(_images(crystal, strains), 1e-6))
