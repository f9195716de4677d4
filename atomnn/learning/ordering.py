"""Exchanging the atoms of an alloy, and the energies of ordering and of mixing. They are in meV for each atom."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms, units

from atomnn.learning import cells
from atomnn.observables.probe import Measurement, Probe
from atomnn.teachers import Labels

_SWEEPS, _FMAX = 15, 0.01


def swap(atoms: Atoms, temperature: float, trials: int, random: np.random.Generator) -> None:
    """Metropolis steps with its calculator. Each exchanges the places of two unlike atoms."""
    energy = atoms.get_potential_energy()
    for first in random.integers(len(atoms), size=trials):
        pair = [first, random.choice(np.flatnonzero(atoms.numbers != atoms.numbers[first]))]
        atoms.positions[pair] = atoms.positions[pair[::-1]]
        if (trial := atoms.get_potential_energy()) - energy < units.kB * temperature * random.exponential():
            energy = trial
        else:
            atoms.positions[pair] = atoms.positions[pair[::-1]]


def ordering(probe: Probe, disordered: Atoms, temperature: float, random: np.random.Generator) -> Measurement:
    """A random alloy, less the same sites after swaps at this temperature."""
    atoms = disordered.copy()
    atoms.calc = probe.calculator
    swap(atoms, temperature, _SWEEPS * len(atoms), random)
    return _difference("ordering", [disordered, atoms.copy()], [1, -1])


def against_layers(disordered: Atoms) -> Measurement:
    """Without the pure elements, the nearest thing to them is the same sites with each element in its own layer."""
    layered = disordered.copy()
    axis = int(np.linalg.norm(layered.cell.reciprocal(), axis=1).argmin())
    heights = (layered.get_scaled_positions()[:, axis] + 0.01) % 1
    layered.positions[np.argsort(layered.numbers, kind="stable")] = disordered.positions[np.argsort(heights)]
    return _difference("mixing", [disordered, layered], [1, -1])


def mixing(name: str, probe: Probe, host: Atoms, guest: Atoms, random: np.random.Generator) -> Measurement:
    """A random alloy about halfway between two ends, less its shares of those. All three are relaxed."""
    structures = [cells.mixed(host, guest, 0.5, random), host, guest]
    fractions = np.array([np.bincount(own.numbers, minlength=120) / len(own) for own in structures])
    shares = np.linalg.lstsq(fractions[1:].T, fractions[0])[0]
    return _difference(name, [probe.relaxed(own, _FMAX, cell=True) for own in structures], [1, *-shares])


def _difference(name: str, structures: list[Atoms], factors: Sequence[float]) -> Measurement:
    def values(labels: Sequence[Labels]) -> dict[str, Any]:
        energies = [own.energy / len(atoms) for own, atoms in zip(labels, structures, strict=True)]
        return {"alloy": {name: 1e3 * float(np.dot(factors, energies))}}

    return Measurement(structures, values)
