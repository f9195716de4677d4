"""Where the guard draws its lines."""

from dataclasses import dataclass
from typing import Self

import numpy as np

_MARGIN = 3.5  # From the largest novelty in the data to the limit
_SPARSE = 0.6  # Of the smallest count of neighbours in the data


@dataclass(frozen=True)
class Limits:
    """An atom beyond one of these is unknown to the model.

    novelty: [elements] the most, as `Uncertainty` measures it
    count:   [elements] the least smooth count of neighbours
    """

    novelty: np.ndarray
    count: np.ndarray

    @classmethod
    def around(cls, largest_novelty: np.ndarray, fewest: np.ndarray) -> Self:
        """From the extremes of each element in the data."""
        return cls(_MARGIN * largest_novelty, _SPARSE * fewest)
