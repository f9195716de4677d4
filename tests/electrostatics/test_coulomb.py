"""The sums against closed forms, against torch's gradients of a plain Ewald sum, and against each other."""

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk
from ase.neighborlist import neighbor_list
from ions import magnesia, reciprocal_energy, shapes
from scipy.special import erf, erfc

from atomnn.electrostatics import coulomb
from atomnn.electrostatics.coulomb import Coulomb, as_matrices
from atomnn.errors import InputError
from atomnn.reading.labels import structure

G = 0.48
SHAPES = shapes()


def sums(*images):
    return Coulomb(G, [structure(atoms, "test", 0) for atoms in images])


def energy(atoms, charges):
    return charges @ sums(atoms).potential(charges).values / 2


def of_points(atoms, charges):
    """With the short-range rest of 1/r, and without each charge's own energy."""
    i, j, r = neighbor_list("ijd", atoms, 12.0)
    return (
        energy(atoms, charges)
        + (charges[i] * charges[j] * erfc(G * r) / r).sum() / 2
        - G / np.pi**0.5 * charges @ charges
    )


def random_charges(atoms):
    return np.random.default_rng(len(atoms)).normal(0.2, 1, len(atoms))


def with_a_mesh(monkeypatch):
    monkeypatch.setattr(coulomb, "_PER_ATOM", 0)
    monkeypatch.setattr(coulomb, "_PER_POINT", 0)


def test_madelung_constants():
    salt, pair = bulk("NaCl", "rocksalt", a=5.6), np.array([1.0, -1.0])
    assert of_points(salt, pair) * 2.8 == pytest.approx(-1.7475646, abs=1e-6)
    sheet = Atoms("NaCl", [[0, 0, 0], [2.8, 0, 0]], cell=[[2.8, 2.8, 0], [2.8, -2.8, 0], [0, 0, 0]], pbc=[1, 1, 0])
    assert of_points(sheet, pair) * 2.8 == pytest.approx(-1.6155426, abs=1e-5)
    # One charge in a uniform background
    assert of_points(Atoms("Na", cell=[6] * 3, pbc=True), np.ones(1)) * 12 == pytest.approx(-2.8372975, abs=1e-6)


@pytest.mark.parametrize("name", ["crystal", "vacancy"])
def test_a_crystal_has_the_gradients_of_a_plain_sum(name):
    atoms = SHAPES[name]
    q, x = (torch.tensor(own, requires_grad=True) for own in (random_charges(atoms), atoms.positions))
    strain = torch.eye(3, dtype=torch.float64, requires_grad=True)
    by_q, by_x, by_strain = torch.autograd.grad(
        reciprocal_energy(q, x @ strain, torch.tensor(atoms.cell[:]) @ strain, G), [q, x, strain]
    )
    found = sums(atoms).potential(random_charges(atoms))
    assert found.values == pytest.approx(by_q.numpy(), abs=1e-8)
    assert found.gradients * random_charges(atoms)[:, None] == pytest.approx(by_x.numpy(), abs=1e-7)
    assert found.virials[0] == pytest.approx(by_strain.numpy().flat[[0, 4, 8, 5, 2, 1]], abs=1e-6)


def test_a_cluster_is_a_sum_over_pairs():
    atoms = SHAPES["cluster"] + Atoms("O", [[40, 0, 0]])
    q, r = random_charges(atoms), atoms.get_all_distances() + 1e-12
    assert energy(atoms, q) == pytest.approx(q @ (erf(G * r) / r) @ q / 2, rel=1e-10)


def test_a_charged_slab_is_parrys_sum():
    atoms = magnesia((1, 1, 2))[1:]
    atoms.pbc, q, area = (True, True, False), random_charges(atoms), 4.2**2
    d = atoms.positions[:, None] - atoms.positions
    z, total = d[..., 2], 0
    for n in (n for n in np.ndindex(11, 11) if n != (5, 5)):
        k = 2 * np.pi / 4.2 * (np.array(n) - 5)
        size = np.hypot(*k)
        both = sum(np.exp(sign * size * z) * erfc(size / (2 * G) + sign * G * z) for sign in (1, -1))
        total += np.cos(d[..., :2] @ k) * both / size
    kernel = np.pi / area * (total - 2 * (z * erf(G * z) + np.exp(-((G * z) ** 2)) / (G * np.pi**0.5)))
    assert energy(atoms, q) == pytest.approx(q @ kernel @ q / 2, abs=1e-5)


@pytest.mark.parametrize("mesh", [False, True])
@pytest.mark.parametrize("name", SHAPES)
def test_gradients_virials_and_changes_follow_from_the_energy(name, mesh, monkeypatch):
    if mesh:
        with_a_mesh(monkeypatch)
    atoms, random = SHAPES[name], np.random.default_rng(0)
    q, dq, moves, strain = random_charges(atoms), *(random.normal(size=n) for n in (len(atoms), (len(atoms), 3), 6))
    strain, ends = 0.1 * strain, []
    for step in (1e-4, -1e-4):
        moved, deformation = atoms.copy(), np.eye(3) + step * as_matrices(strain)
        moved.cell, moved.positions = atoms.cell @ deformation, atoms.positions @ deformation + step * moves
        ends.append((energy(moved, q), sums(moved).potential(q + step * dq).values))
    found, tolerance = sums(atoms).potential(q), 3e-4 if mesh or name == "slab" else 1e-6
    slope = (q[:, None] * found.gradients * moves).sum() + found.virials[0] @ strain
    assert slope == pytest.approx((ends[0][0] - ends[1][0]) / 2e-4, abs=tolerance)
    change = sums(atoms).change(q, dq, moves, strain[None])
    assert change == pytest.approx((ends[0][1] - ends[1][1]) / 2e-4, abs=tolerance)


def test_a_mesh_and_a_batch_give_what_each_frame_does_by_itself(monkeypatch):
    images = [*SHAPES.values(), SHAPES["crystal"].copy()]
    images[-1].cell[2] += 7 * images[-1].cell[0]
    alone = [sums(atoms).potential(random_charges(atoms)) for atoms in [*images[:-1], images[0]]]
    for tolerance in (1e-9, 3e-4):
        together = sums(*images).potential(np.concatenate(list(map(random_charges, images))))
        for found, expected in zip(together, map(np.concatenate, zip(*alone, strict=True)), strict=True):
            assert found == pytest.approx(expected, abs=tolerance)
        with_a_mesh(monkeypatch)
    assert len(sums(*images)._meshes) == len(images)


def test_a_wire_and_an_endless_vacuum_are_refused():
    with pytest.raises(InputError, match="wire"):
        sums(Atoms("Mg", cell=[3, 0, 0], pbc=[1, 0, 0]))
    with pytest.raises(InputError, match="vacuum"):
        sums(Atoms("Mg", cell=[2000] * 3, pbc=True))
