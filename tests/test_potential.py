import numpy as np
import pytest
import torch
from support import alloy, feature_images, train

import atomnn


def test_features_are_what_each_atoms_network_takes(precise):
    images = [alloy(0), alloy(1, (1, 1, 1)) * (7, 7, 6), alloy(2)]  # The second spans two chunks.
    features, expected = precise.features(images), precise.predict(images).atom_energies
    assert [rows.shape for rows in features] == [(len(atoms), precise.network.n_features) for atoms in images]
    for atoms, rows, energies in zip(images, features, expected, strict=True):
        single = {k: [(atoms.symbols[k], rows[k])] for k in (0, 3, len(atoms) - 1)}
        found = precise.network(atomnn.FeatureBatch.from_images(single, torch.float64))
        np.testing.assert_allclose(found.detach(), energies[list(single)], atol=1e-9)


def test_features_come_from_files_and_precomputed_ones_are_standardised(potential, data_file, images):
    np.testing.assert_array_equal(potential.features(data_file), potential.features(images))
    given, energies = feature_images(30)
    rows = np.concatenate(train(given, energies, validation=0).features(given))
    np.testing.assert_allclose([rows.mean(0), rows.std(0)], [[0] * 6, [1] * 6], atol=1e-4)
    with pytest.raises(atomnn.InputError, match="does not know Ni"):
        potential.features(alloy(0, metals=["Ni"]))
