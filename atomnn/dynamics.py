"""Molecular dynamics at a temperature and a pressure, for any cell and any calculator."""

import numpy as np
from ase import Atoms, units
from ase.md.bussi import Bussi

STRIDE = 10  # Steps between moves of the cell
_GAIN = 0.15  # The share of a pressure difference that one move removes
_MOST_SHEAR = 0.07  # Nothing else would keep a liquid's cell in shape.


class Dynamics:
    """ASE's Bussi thermostat, which hardly disturbs diffusion, with stochastic cell rescaling.

    That barostat (Bernetti and Bussi, J. Chem. Phys. 153, 114107) is of first order, so it does not ring when a run
    starts far from its volume. `pressure` is in GPa, and None keeps the cell. `step` is in fs.
    """

    def __init__(
        self, atoms: Atoms, temperature: float, pressure: float | None, step: float, random: np.random.Generator
    ) -> None:
        self.atoms, self._pressure, self._step, self._random = atoms, pressure, step, random
        self._cell, self._strain = atoms.cell.array.copy(), np.zeros((3, 3))
        self._gain = 0.0 if pressure is None else _GAIN / _stiffness(atoms)
        self.heat(temperature)

    def heat(self, temperature: float) -> None:
        """Go on at this temperature, with new velocities."""
        atoms, self.temperature = self.atoms, temperature
        masses = atoms.get_masses()[:, None]
        momenta = self._random.normal(size=(len(atoms), 3)) * np.sqrt(masses * units.kB * temperature)
        atoms.set_momenta(momenta - masses * momenta.sum(0) / masses.sum())
        self._integrator = Bussi(atoms, self._step * units.fs, temperature, 100 * units.fs, rng=self._random)

    def advance(self) -> None:
        """Move the cell, and then take `STRIDE` steps."""
        if self._pressure is not None:
            self._move_cell(self._pressure * units.GPa)
        forces = self.atoms.get_forces()
        for _ in range(STRIDE):
            forces = self._integrator.step(forces)

    def _move_cell(self, pressure: float) -> None:
        atoms, thermal = self.atoms, units.kB * self.temperature / self.atoms.get_volume()
        excess = (len(atoms) * thermal - pressure) * np.eye(3) - atoms.get_stress(voigt=False)
        noise = self._random.normal(size=(3, 3))
        drift = (self._gain / 3 * excess).clip(-0.01, 0.01)
        strain = self._strain + drift + np.sqrt(2 * thermal * self._gain / 3) * (noise + noise.T) / 2
        swelling = np.trace(strain) / 3 * np.eye(3)
        shear = strain - swelling
        self._strain = swelling + shear * min(1, _MOST_SHEAR / np.abs(shear).max())
        values, axes = np.linalg.eigh(self._strain)
        atoms.set_cell(self._cell @ (axes * np.exp(values)) @ axes.T, scale_atoms=True)


def _stiffness(atoms: Atoms) -> float:
    """The bulk modulus with the atoms held at their places in the cell, which is what one move meets."""
    squeezed = atoms.copy()
    squeezed.set_cell(atoms.cell.array * 0.97 ** (1 / 3), scale_atoms=True)
    squeezed.calc = atoms.calc
    return max((atoms.get_stress() - squeezed.get_stress())[:3].mean() / 0.03, 5 * units.GPa)
