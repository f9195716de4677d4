import numpy as np
import pytest
import torch
from ase.neighborlist import neighbor_list
from numpy.polynomial import chebyshev, legendre
from scipy.special import sph_harm_y
from support import alloy, alloys, make_trainer

from atomnn.geometry.environments import Environments
from atomnn.kernels.reference.density import harmonics
from atomnn.reading.labels import structure


def real_harmonics(vectors, degree):
    polar = np.arccos(vectors[:, 2] / np.linalg.norm(vectors, axis=1))
    azimuth = np.arctan2(vectors[:, 1], vectors[:, 0])
    columns = []
    for l in range(degree + 1):
        for m in range(-l, l + 1):
            y = sph_harm_y(l, abs(m), polar, azimuth) * (-1) ** m * np.sqrt(4 * np.pi * (2 if m else 1))
            columns.append(y.imag if m < 0 else y.real)
    return np.stack(columns, 1)


def test_harmonics_match_scipy():
    vectors = np.vstack([np.random.default_rng(0).normal(size=(20, 3)), np.eye(3), -np.eye(3)])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    np.testing.assert_allclose(harmonics(torch.tensor(vectors), 8), real_harmonics(vectors, 8), atol=1e-11)


def test_features_match_the_formulas_written_out(precise, back_end):
    """With ASE's neighbours, SciPy's harmonics, and a Gauss product rule in place of Lebedev's."""
    model, atoms = precise.model, alloy(7, (1, 1, 1))
    species = model.species([frame := structure(atoms, "test", 0)])
    environments = Environments.join([model.prepare(frame)], 3, model.device)
    weights, bias, _ = (tensor.detach().numpy() for tensor in model.descriptor.mixing(environments))
    z, gauss = legendre.leggauss(8)
    phi = np.arange(16) * np.pi / 8
    grid = np.array([[np.sqrt(1 - c * c) * np.cos(p), np.sqrt(1 - c * c) * np.sin(p), c] for c in z for p in phi])
    degrees = np.repeat(range(5), [1, 3, 5, 7, 9])

    expected = []
    i, j, vectors = neighbor_list("ijD", atoms, 5.0)
    for atom in np.argsort(species, kind="stable"):
        r = np.linalg.norm(vectors[i == atom], axis=1) / 5
        radial = chebyshev.chebvander(2 * r - 1, 7) * (1 - r[:, None] ** 2) ** 2
        mixing = weights[3 * species[atom] + species[j[i == atom]]][:, degrees]
        b = np.einsum("pk,py,pykc->yc", radial, real_harmonics(vectors[i == atom], 4), mixing)
        b[0] += bias[species[atom]]
        assert b[0, 0] == pytest.approx(((1 - r**2) ** 2).sum())
        power = [(b[degrees == l, 1:7].T @ b[degrees == l, 1:7])[np.triu_indices(6)] for l in range(5)]
        cubic = np.repeat(gauss, 16) / 32 @ (real_harmonics(grid, 4) @ b[:, 7:]) ** 3
        expected.append(np.concatenate([b[0], *power, cubic]))

    np.testing.assert_allclose(model.descriptor.from_pairs(environments).values, expected, rtol=1e-9, atol=1e-9)


def test_calibration_standardises_the_features_of_each_element():
    trainer = make_trainer(alloys(20))
    descriptor, atoms = trainer.model.descriptor, next(trainer.dataset.chunks(np.arange(20), 1000))
    features = descriptor.standardise(descriptor.from_pairs(atoms).values, atoms.species[atoms.order])
    for group in features.split(atoms.element_counts):
        assert group.mean(0).abs().max() < 1e-9
        assert 0.9 < group.std(0, correction=0).median() <= group.std(0, correction=0).max() <= 1
