"""Put a large torch module in front of the element networks, and train both in chunks of 64 atoms."""

from pathlib import Path

import torch
from torch import nn

import atomnn

DATA = Path(__file__).parent.parent / "data"


def make_encoder():
    """Any module that maps [atoms, features] to [atoms, any width], one atom at a time."""
    return nn.Sequential(nn.LazyLinear(512), nn.SiLU(), nn.Linear(512, 512), nn.SiLU(), nn.Linear(512, 64))


torch.manual_seed(0)
potential = atomnn.train(DATA / "alloy_train.traj", encoder=make_encoder(), max_atoms=64, epochs=8, learning_rate=1e-3)
potential.save("runs/encoder.safetensors")

# The file holds the encoder's weights, but not its code.
potential = atomnn.load("runs/encoder.safetensors", encoder=make_encoder())
print(atomnn.evaluate(potential, DATA / "alloy_test.traj"))
