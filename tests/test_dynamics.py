import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc100, molecule
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms, FixBondLength, FixCartesian, FixedLine, FixedPlane, FixScaled

from atomnn.dynamics import Dynamics
from atomnn.errors import InputError

KELVIN = 300


class Springs:
    """A stiff spring between each two atoms, at rest in the first structure. `bent` adds a chain's bending energy."""

    def __init__(self, atoms, bent=False):
        self.lengths, self.bent = atoms.get_all_distances() + np.eye(len(atoms)), bent

    def get_forces(self, atoms):
        vectors = atoms.positions[None] - atoms.positions[:, None]
        distances = np.sqrt((vectors**2).sum(2)) + np.eye(len(atoms))
        self.energy = 10 * ((distances - self.lengths) ** 2).sum() / 4
        forces = 10 * ((1 - self.lengths / distances)[..., None] * vectors).sum(1)
        if self.bent:
            kink = np.array([1, -2, 1]) @ atoms.positions
            self.energy += 5 * kink @ kink / 2
            forces -= 5 * np.outer([1, -2, 1], kink)
        return forces


class Elastic:
    """Springs of no length between each two atoms' displacements, so that only translations cost nothing."""

    def __init__(self, atoms):
        self.sites = atoms.get_positions()
        self.stiffness = np.random.default_rng(0).uniform(1, 5, 3)

    def get_forces(self, atoms):
        moves = atoms.positions - self.sites
        moves -= moves.sum(0) / len(atoms)
        self.energy = (self.stiffness * moves**2).sum() / 2
        return -self.stiffness * moves


def thermal_means(atoms, calculator, step, strides=1200):
    """Twice the potential energy over kT, which counts the vibrations, and the kinetic temperature."""
    atoms.calc = calculator
    dynamics, rows = Dynamics(atoms, KELVIN, None, step, np.random.default_rng(0)), []
    for _ in range(strides):
        dynamics.advance()
        rows.append((2 * calculator.energy / (units.kB * KELVIN), dynamics.kinetic_temperature()))
    return np.mean(rows[20:], 0)


def triangle(**cell):
    return Atoms("CuAgAl", [[0, 0, 0], [2.5, 0, 0], [1.2, 2.1, 0.3]], **cell)


@pytest.mark.parametrize("pbc", [(1, 1, 1), (1, 1, 0), (1, 0, 0)])
def test_three_atoms_in_a_cell_have_half_kt_in_each_vibration(pbc):
    atoms = triangle(cell=[4] * 3, pbc=pbc)
    assert thermal_means(atoms, Elastic(atoms), 20) == pytest.approx([6, KELVIN], rel=0.06)
    assert np.abs(atoms.get_momenta().sum(0)).max() < 1e-12


@pytest.mark.parametrize(
    ("atoms", "bent", "vibrations"),
    [
        (triangle(), False, 3),
        (triangle(cell=[20] * 3, pbc=True), False, 3),
        (Atoms("Cu2", [[0, 0, 0], [2.5, 0, 0]]), False, 1),
        (Atoms("Cu3", [[0, 0, 0], [2.5, 0, 0], [5, 0, 0]]), True, 4),
    ],
    ids=["bent", "boxed", "dimer", "linear"],
)
def test_a_molecule_has_half_kt_in_each_vibration(atoms, bent, vibrations):
    found = thermal_means(atoms, Springs(atoms, bent), 12, 2500)
    assert found == pytest.approx([vibrations, KELVIN], rel=0.08)


@pytest.mark.parametrize(
    ("constraints", "vibrations"),
    [
        ([FixAtoms([0])], 6),
        ([FixAtoms([0, 1]), FixCartesian([1], [1, 0, 0])], 3),
        ([FixCartesian([0, 1], [0, 0, 1])], 5),
        ([FixedPlane([0], [1, 1, 0]), FixedLine([1], [1, 2, 3])], 6),
        ([FixedLine([0, 1], [1, 2, 3])], 4),
        ([FixedPlane([0], [1, 1, 0]), FixedPlane([0], [1, 0, 1])], 6),
    ],
)
def test_free_atoms_beside_held_ones_are_at_the_temperature(constraints, vibrations):
    atoms = triangle(cell=[4] * 3, pbc=True, constraint=constraints)
    assert thermal_means(atoms, Elastic(atoms), 20) == pytest.approx([vibrations, KELVIN], rel=0.07)


def test_constraints_hold_also_where_they_overlap_and_under_pressure():
    atoms = bulk("Cu") * 2
    atoms.constraints = [
        FixAtoms([0]),
        FixCartesian([1], [1, 0, 1]),
        FixedLine([2], [1, 2, 3]),
        FixedPlane([3, 4], [1, 1, 0]),
        FixedPlane([4], [1, 0, 1]),
        FixScaled([5], [1, 1, 0]),
    ]
    start, atoms.calc = atoms.copy(), EMT()
    dynamics = Dynamics(atoms, 1000, 1.0, 4.0, np.random.default_rng(0))
    for _ in range(3):
        dynamics.advance()
    moves = atoms.positions - start.positions
    assert dynamics.degrees_of_freedom == 24 - 3 - 2 - 2 - 1 - 2 - 2
    assert (atoms.cell == start.cell).all()
    assert not np.any([*moves[0], *moves[1, ::2]])
    held = [*np.cross(moves[2], [1, 2, 3]), *moves[3:5] @ [1, 1, 0], moves[4] @ [1, 0, 1]]
    assert np.abs([*held, *np.cross(moves[5], atoms.cell[2])]).max() < 1e-12
    assert np.linalg.norm(moves[1:], axis=1).min() > 1e-3


@pytest.mark.parametrize("atoms", [bulk("Cu"), fcc100("Cu", (1, 1, 2), vacuum=6)])
def test_atoms_that_cannot_move_stay_at_rest(atoms):
    atoms.calc, atoms.constraints, start = EMT(), [FixAtoms([0, 1])] * (len(atoms) > 1), atoms.get_positions()
    dynamics = Dynamics(atoms, KELVIN, None, 2.0, np.random.default_rng(0))
    dynamics.advance()
    assert dynamics.kinetic_temperature() == pytest.approx(0, abs=1e-12)
    assert atoms.positions == pytest.approx(start, abs=1e-12)


def test_a_constraint_that_would_not_hold_is_refused():
    atoms = molecule("H2O")
    atoms.set_constraint(FixBondLength(0, 1))
    with pytest.raises(InputError, match="FixBondLength"):
        Dynamics(atoms, KELVIN, None, 1.0, np.random.default_rng(0))
