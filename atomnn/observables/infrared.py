"""Harmonic infrared spectra: each mode's intensity is the square of the change in the dipole along it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import units
from scipy.linalg import null_space

from atomnn.observables.crystal import Crystal
from atomnn.observables.molecule import Vibrations, normal_modes
from atomnn.observables.phonons import Displacements
from atomnn.observables.probe import BORN, Measurement, Probe, Skipped
from atomnn.teachers import Labels

# N_A / (12 ε₀ c²), in km/mol for e²/amu
_KM_PER_MOL = units._Nav * units._e**2 / (12 * units._eps0 * units._c**2 * units._amu) / 1e3  # noqa: SLF001
_LACKS = "the calculator gives no dipoles or Born charges", "the calculator gives no Born charges"


def why_none(probe: Probe, is_crystal: bool) -> str | None:
    """As far as that is known before any calculation."""
    if model := probe.model:
        if (model.electrostatics or {}).get("knows_field"):
            return None
        labels = "Born charges" if is_crystal else "dipoles or Born charges"
        return f"the model has learnt no {labels}; train it on frames, or from a teacher, that has them"
    needed = {BORN} if is_crystal else {BORN, "dipole"}
    return _LACKS[is_crystal] if needed.isdisjoint(getattr(probe.calculator, "implemented_properties", ())) else None


def of_molecule(vibrations: Vibrations) -> Measurement:
    """From the dipoles of the displaced structures, which more programs give than Born charges."""

    def values(labels: Sequence[Labels]) -> dict[str, Any]:
        dipoles, born = [own.dipole for own in labels[1:]], labels[0].born_effective_charges
        if all(dipole is not None for dipole in dipoles):
            born = vibrations.derivatives(np.array(dipoles)).reshape(-1, 3, 3).swapaxes(1, 2)
        elif born is None:
            raise Skipped(_LACKS[False])
        return _spectrum(*vibrations.modes(labels[1:]), born)

    return Measurement([vibrations.atoms, *vibrations.structures], values, electric="dipole")


def of_crystal(crystal: Crystal) -> Measurement:
    """The transverse modes at Γ, for a mole of primitive cells."""
    atoms, displacements = crystal.primitive, Displacements(crystal, 1)
    roots = np.sqrt(atoms.get_masses()).repeat(3)
    optical = null_space(np.tile(np.eye(3), len(atoms)) * roots)

    def values(labels: Sequence[Labels]) -> dict[str, Any]:
        if (born := labels[0].born_effective_charges) is None:
            raise Skipped(_LACKS[True])
        at_centre: Any = displacements.solved(labels[1:]).run_qpoints([[0, 0, 0]], with_dynamical_matrices=True)
        return _spectrum(*normal_modes(at_centre.dynamical_matrices[0].real, optical, roots), born)

    return Measurement([atoms, *displacements.structures], values, electric=BORN)


def _spectrum(frequencies: np.ndarray, modes: np.ndarray, born: np.ndarray) -> dict[str, Any]:
    changes = np.einsum("iab,kib->ka", born, modes)
    return {"infrared": {"frequencies": frequencies, "intensities": _KM_PER_MOL * (changes**2).sum(1)}}
