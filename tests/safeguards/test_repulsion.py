import itertools

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.data import covalent_radii
from ase.neighborlist import neighbor_list
from support import alloy, train, unguarded

import atomnn
from atomnn.engine.repulsion import ShortRange, zbl

pytestmark = unguarded


def dimer(symbols, distance):
    return Atoms(symbols, [[0, 0, 0], [0, 0, distance]])


def published_zbl(z1, z2, r):
    """As in the LAMMPS manual's page for pair_style zbl."""
    x = r * (z1**0.23 + z2**0.23) / 0.4685
    phi = np.dot([0.18175, 0.50986, 0.28022, 0.02817], np.exp(-np.outer([3.1998, 0.94229, 0.4029, 0.20162], x)))
    return 14.399645 * z1 * z2 / r * phi


@pytest.fixture(scope="module", params=["density", "behler"])
def model(request, precise, images):
    isolated = {"Cu": 3.51, "Ag": 2.96, "Au": 3.8}
    if request.param == "density":
        return precise
    return train(images, descriptor="behler", dtype="float64", isolated_energies=isolated)


def test_a_close_dimer_has_the_published_repulsion_and_a_constant(model):
    distances = np.linspace(0.2, 1, 9)
    energies = model.predict([dimer("CuAu", r) for r in distances]).energies
    np.testing.assert_allclose(np.diff(energies), np.diff(published_zbl(29, 79, distances)), rtol=1e-4)


def test_the_repulsion_ends_at_the_cutoff(potential):
    table = ShortRange.of(potential.model, potential.safeguards)
    near, at = (zbl.py_func(table, distance, 79, 79)[0] for distance in (4.99, 5.0))
    assert 0 == at < near < 1e-6


def test_every_dimer_rises_all_the_way_in(model, images):
    for pair in itertools.combinations_with_replacement([29, 47, 79], 2):
        found = [(atoms.numbers, *neighbor_list("ijd", atoms, 5)) for atoms in images]
        trained = min(d[(z[i] == pair[0]) & (z[j] == pair[1])].min(initial=5) for z, i, j, d in found)
        distances = np.linspace(min(0.7 * covalent_radii[list(pair)].sum(), 0.9 * trained), 0.2, 150)
        assert (np.diff(model.predict([dimer(pair, r) for r in distances]).energies) > 0).all(), pair


@pytest.mark.parametrize("symbol", ["Cu", "Ag", "Au"])
def test_a_crystal_rises_from_equilibrium_to_less_than_half_its_size(precise, symbol):
    sides = np.arange(4.3, 1.6, -0.02)
    energies = precise.predict([bulk(symbol, a=a) for a in sides]).energies
    assert sides[energies.argmin()] == pytest.approx(bulk(symbol, cubic=True).cell[0, 0], rel=0.04)
    assert (np.diff(energies[energies.argmin() :]) > 0).all()


@pytest.mark.parametrize(("scale", "gap"), [(1, 1.9), (1, 1.7), (1, 0.8), (0.87, 2.2), (0.84, 1.7), (0.7, 1.2)])
def test_forces_and_stress_of_squeezed_atoms_match_finite_differences(model, scale, gap):
    atoms = alloy(7, (1, 1, 1))
    atoms.set_cell(scale * atoms.cell, scale_atoms=True)
    atoms.set_distance(0, 1, gap, fix=0)
    atoms.calc = atomnn.Calculator(model)
    np.testing.assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms, 1e-5), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(atoms.get_stress(), calculate_numerical_stress(atoms, 1e-6), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("squeezing", ["pair", "cell"])
def test_nothing_jumps_where_the_repulsion_sets_in(precise, squeezing):
    """On a fine path, each step in the energy is the work done, and no step in the force stands out."""
    start, steps, path = alloy(7, (1, 1, 1)), np.linspace(1, 0.6, 4000), []
    for step in steps:
        path.append(atoms := start.copy())
        if squeezing == "pair":
            atoms.set_distance(0, 1, 2.4 * step, fix=0)
        else:
            atoms.set_cell(step * start.cell, scale_atoms=True)
    result = precise.predict(path)
    if squeezing == "pair":
        direction = start.get_distance(0, 1, vector=True) / start.get_distance(0, 1)
        slopes = -2.4 * np.array(result.forces)[:, 1] @ direction
    else:
        slopes = np.array(result.stresses)[:, :3].sum(1) * steps**2 * start.get_volume()
    work = (slopes[1:] + slopes[:-1]) / 2 * np.diff(steps)
    np.testing.assert_allclose(np.diff(result.energies), work, rtol=1e-3, atol=1e-6)
    assert np.abs(np.diff(slopes, 2)).max() < 0.05 * np.abs(np.diff(slopes)).max()


def test_it_leaves_the_training_frames_as_they_were_fitted(images):
    potential = train(images, validation=0, dtype="float64")
    fitted = potential.record["errors"]["train"]["force_rmse"]
    assert atomnn.evaluate(potential, images).force_rmse == pytest.approx(fitted, rel=1e-9)


@pytest.mark.parametrize("depth", [0.3, 3])
def test_a_hole_in_a_network_has_a_floor_with_the_right_forces(model, images, depth):
    """Gold's network is made steeper, so that some of its energies fall far below those of training."""
    holed, atoms = model.to(), alloy(7)
    gold = np.concatenate(model.predict(images).atom_energies)[np.concatenate([a.symbols == "Au" for a in images])]
    own = model.predict(atoms).atom_energies[0][atoms.symbols == "Au"]
    margin = max(0.2, np.ptp(gold) / 4)
    with torch.no_grad():
        holed.network.linears["Au"][-1].bias -= (own.min() - gold.min() + margin + depth) / holed.network.slope_Au
    atoms.calc = atomnn.Calculator(holed)
    with pytest.warns(atomnn.ExtrapolationWarning, match="Au"):
        lowest = atoms.get_potential_energies()[atoms.symbols == "Au"].min()
    assert gold.min() - 2 * margin - 1e-5 < lowest < gold.min() - margin
    np.testing.assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms, 1e-5), atol=1e-6)
    np.testing.assert_allclose(atoms.get_stress(), calculate_numerical_stress(atoms, 1e-6), atol=1e-7)
