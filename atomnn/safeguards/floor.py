"""A network can have a hole where no distance is short. So its energy levels off, a little below any in the data."""

from dataclasses import dataclass
from typing import Self

import numpy as np

_DEPTH, _LEAST_DEPTH = 0.25, 0.2  # From the lowest energy of an atom to the floor: a share of their range, and eV


@dataclass(frozen=True)
class Floor:
    """start: [elements] eV from the intercept, below which an atom's energy starts to level off
    width: [elements] eV further down, by which it has stopped
    """

    start: np.ndarray
    width: np.ndarray

    @classmethod
    def none(cls, n_elements: int) -> Self:
        return cls(np.full(n_elements, -np.inf), np.ones(n_elements))

    @classmethod
    def below(cls, lowest: np.ndarray, highest: np.ndarray, lone: np.ndarray) -> Self:
        """From each element's energies less its intercept: the extremes in the data, and a lone atom's or infinity."""
        depth = np.maximum(_LEAST_DEPTH, _DEPTH * (highest - lowest))
        return cls(np.where(np.isfinite(lowest), np.minimum(lowest, lone) - depth, -np.inf), 2 * depth)
