"""The heat flux, against the time derivative of Σ r E."""

import numpy as np
import pytest
from support import moving_cluster, rate_of_the_energy_moment, train, unguarded

import atomnn

pytestmark = unguarded


@pytest.mark.parametrize("kind", ["fused", "squeezed", "torch", "committee"])
def test_in_a_cluster_it_is_the_rate_of_the_energy_moment(precise, images, kind):
    atoms, other = moving_cluster(), train(images, activation="tanh", dtype="float64")
    if kind == "squeezed":
        atoms.positions[1] = atoms.positions[0] + 0.8
    atoms.calc = atomnn.Calculator({"torch": other, "committee": [precise, other]}.get(kind, precise))
    expected = rate_of_the_energy_moment(atoms)
    np.testing.assert_allclose(atoms.calc.get_property("heat_flux", atoms), expected, atol=1e-5 * abs(expected).max())


def test_it_is_extensive_in_a_crystal(precise, images):
    """In so small a cell, an atom is its own neighbour."""
    atoms, calculator = images[0][:], atomnn.Calculator(precise)
    atoms.set_velocities(np.random.default_rng(0).normal(0, 0.1, (len(atoms), 3)))
    one, twelve = (calculator.get_property("heat_flux", own) for own in (atoms, atoms * (2, 3, 2)))
    np.testing.assert_allclose(twelve, 12 * one, rtol=1e-9)
    assert abs(one).min() > 1e-3


def test_it_follows_the_velocities_though_the_positions_stay(precise):
    atoms, calculator = moving_cluster(), atomnn.Calculator(precise)
    forward = calculator.get_property("heat_flux", atoms)
    atoms.set_velocities(-atoms.get_velocities())
    np.testing.assert_allclose(calculator.get_property("heat_flux", atoms), -forward)
    with pytest.raises(atomnn.InputError, match="current velocities"):
        calculator.get_property("heat_flux")
