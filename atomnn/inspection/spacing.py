"""The cutoff that suits the spacing of the atoms, and with it which single atoms are alone."""

import math
from collections.abc import Sequence

import numpy as np

from atomnn.geometry.frames import Frame
from atomnn.geometry.neighbors import find_neighbors
from atomnn.inspection.geometry import is_isolated

_SHORTEST, _LONGEST = 5.0, 9.0  # Å
_FRAMES_SAMPLED = 25


def default_cutoff(frames: Sequence[Frame]) -> float:
    """5 Å for atoms up to 2.5 Å apart. Wider spacings need more, and far neighbours are cheap there."""
    crowd = [frame for frame in frames if not is_isolated(frame)]
    sample = crowd[:: math.ceil(len(crowd) / _FRAMES_SAMPLED) or 1]
    spacings = [spacing for frame in sample if (spacing := _spacing(frame, 5.5) or _spacing(frame, 6.5))]
    spacing = float(np.median(spacings)) if spacings else 0.0
    return round(min(max(_SHORTEST + 4 * (spacing - 2.5), _SHORTEST), _LONGEST), 1)


def _spacing(frame: Frame, reach: float) -> float:
    """The upper quartile of the distances to the nearest neighbour, or the side of an atom's volume if that is less."""
    arrays = find_neighbors(frame, np.zeros(len(frame), np.int64), reach, np.dtype(np.float32))
    if not len(arrays.vectors):
        return 0.0
    squares = np.einsum("px,px->p", arrays.vectors, arrays.vectors)
    nearest = np.sqrt(np.minimum.reduceat(squares, np.cumsum(arrays.pair_counts) - arrays.pair_counts))
    return min(float(np.quantile(nearest, 0.75)), np.cbrt(frame.volume / len(frame)) if frame.pbc.all() else math.inf)
