"""Which frames are held out for validation."""

import numpy as np
from ase.data import chemical_symbols

from atomnn.geometry.compositions import unfixed_compositions
from atomnn.geometry.frames import Frame


def in_blocks(frames: list[Frame], fraction: float, seed: int) -> np.ndarray:
    """Hold out short blocks, spread over the data. Single frames of MD would have near copies in the training set."""
    n_held = min(round(fraction * len(frames)), len(frames) - 1)
    if not n_held:
        return np.empty(0, np.int64)
    n_blocks = max(min(n_held, 8), round(n_held / 8))
    random = np.random.default_rng(seed)
    held = np.zeros(len(frames), bool)
    stretches = np.array_split(np.arange(len(frames)), n_blocks)
    for stretch, block in zip(stretches, np.array_split(np.arange(n_held), n_blocks), strict=True):
        held[stretch[random.integers(len(stretch) - len(block) + 1) :][: len(block)]] = True

    # A frame goes back if only it can teach an element, or fix the energy of a composition.
    counts = np.array([np.bincount(frame.numbers, minlength=len(chemical_symbols)) for frame in frames])
    counts = counts[:, counts.any(0)]
    has_energy = np.array([frame.energy is not None for frame in frames])
    while True:
        unfixed = np.abs(counts @ unfixed_compositions(counts[has_energy & ~held])).max(1) > 1e-4
        needed = held & ((unfixed & has_energy) | counts[:, ~counts[~held].any(0)].any(1))
        if not needed.any():
            return np.flatnonzero(held)
        held[needed.argmax()] = False
