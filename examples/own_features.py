"""Use the element networks on features of your own: by themselves, and through atomnn.train."""

from pathlib import Path

import numpy as np
from ase.neighborlist import neighbor_list

import atomnn

DATA = Path(__file__).parent.parent / "data"
ELEMENTS = ["Cu", "Ag", "Au"]


def featurise(atoms):
    """Gaussians of the distances to the neighbours of each element."""
    i, j, distances = neighbor_list("ijd", atoms, 4.5)
    gaussians = np.exp(-4 * (distances[:, None] - np.linspace(2, 4, 8)) ** 2)
    features = np.zeros((len(atoms), len(ELEMENTS), 8))
    np.add.at(features, (i, np.array([ELEMENTS.index(symbol) for symbol in atoms.symbols])[j]), gaussians)
    return list(zip(atoms.symbols, features.reshape(len(atoms), -1), strict=True))


def load(name):
    frames = dict(enumerate(atomnn.read(DATA / name)))
    return {key: featurise(atoms) for key, atoms in frames.items()}, [a.get_potential_energy() for a in frames.values()]


images, energies = load("alloy_train.traj")

# A plain torch module, for a training loop of your own.
network = atomnn.EnergyNetwork(ELEMENTS, n_features=24, hidden=(32, 32), activation="silu")
print("One energy for each image:", network(atomnn.FeatureBatch.from_images(images)).shape)

# Or leave standardising, the intercepts and the loop to atomnn.
potential = atomnn.train(images, energies, epochs=60)
test_images, test_energies = load("alloy_test.traj")
print(atomnn.evaluate(potential, test_images, energies=test_energies))
