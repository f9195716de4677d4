"""Where the guard draws its lines."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

# From the extremes in the data to the limits. A simulation has far more atoms and steps than the data, so one atom gets
# a wide margin. A mean over a frame hardly grows with those, and so can be held more tightly.
_NOVELTY, _PACKING, _SPARSE = 4.0, 2.2, 0.6
_GROWTH = 0.06  # The extreme of 100,000 atoms gets 1.6 times the room of a small cell's.
_MEAN_NOVELTY, _MEAN_PACKING = 1.4, 1.3
_FEW_FRAMES = 3  # The extremes of n frames understate those of more, by a factor of about 1 + this / n.
SMALL_FRAME = 32  # atoms. It is part of what `growth` means, so a change needs a migration.


class Spread(NamedTuple):
    """How far the data reaches.

    novelty, packing:           [elements] the largest of any atom
    mean_novelty, mean_packing: the largest mean, and the largest RMS, over a frame
    overfit:                    [elements] features for each atom, by which the novelty of fitted atoms is too small
    """

    novelty: np.ndarray
    packing: np.ndarray
    mean_novelty: float
    mean_packing: float
    overfit: np.ndarray
    n_frames: int


@dataclass(frozen=True)
class Limits:
    """Each is [elements]. `Uncertainty` measures the novelty, and `Packing` the distance in packing.

    novelty, packing:           the most for one atom of a small frame
    growth:                     in a frame of n atoms, those two are times (n / SMALL_FRAME)^growth
    count:                      its least smooth count of neighbours
    mean_novelty, mean_packing: the most for the mean, and for the RMS, over a frame
    """

    novelty: np.ndarray
    packing: np.ndarray
    growth: np.ndarray
    count: np.ndarray
    mean_novelty: np.ndarray
    mean_packing: np.ndarray

    @classmethod
    def around(cls, fewest: np.ndarray, spread: Spread | None = None) -> Self:
        """Without a `spread`, only the count is limited."""
        if spread is None:
            none = np.full(len(fewest), np.inf)
            return cls(none, none, np.zeros(len(fewest)), _SPARSE * fewest, none, none)
        room = np.full(len(fewest), 1 + _FEW_FRAMES / spread.n_frames)
        return cls(
            novelty=_NOVELTY * spread.novelty,
            packing=_PACKING * room * spread.packing,
            growth=np.full(len(fewest), _GROWTH),
            count=_SPARSE * fewest,
            mean_novelty=_MEAN_NOVELTY * room * (1 + spread.overfit) * spread.mean_novelty,
            mean_packing=_MEAN_PACKING * room * spread.mean_packing,
        )
