"""Whether a structure's atoms may carry charges, and over what distances some frames show those at work."""

from collections.abc import Sequence

import numpy as np
from ase.geometry import complete_cell, minkowski_reduce

from atomnn.geometry.frames import Frame
from atomnn.inspection.topology import is_metal, widths

# Pauling's, by atomic number. The noble gases that have none, and the heaviest elements, get a middling one.
_PERIODS = """
    2.0 2.20 2.0
    0.98 1.57 2.04 2.55 3.04 3.44 3.98 2.0
    0.93 1.31 1.61 1.90 2.19 2.58 3.16 2.0
    0.82 1.00 1.36 1.54 1.63 1.66 1.55 1.83 1.88 1.91 1.90 1.65 1.81 2.01 2.18 2.55 2.96 3.00
    0.82 0.95 1.22 1.33 1.60 2.16 1.90 2.20 2.28 2.20 1.93 1.69 1.78 1.96 2.05 2.10 2.66 2.60
    0.79 0.89 1.10 1.12 1.13 1.14 1.13 1.17 1.20 1.20 1.10 1.22 1.23 1.24 1.25 1.10 1.27
    1.30 1.50 2.36 1.90 2.20 2.20 2.28 2.54 2.00 1.62 1.87 2.02 2.00 2.20 2.20
    0.70 0.90 1.10 1.30 1.50 1.38 1.36 1.28
"""
ELECTRONEGATIVITIES = np.array([*map(float, _PERIODS.split()), *[1.3] * 24])
_LEAST_NONMETALS = 0.2  # Of the atoms. With fewer, as in a steel or under an adsorbate, the metal screens them.
_LEAST_SPREAD = 0.1  # The standard deviation of the atoms' electronegativities
_OTHER_SHAPE = 1.4  # The ratio of two spans


def is_polar(numbers: np.ndarray) -> bool:
    """Whether these atoms may make an insulator of unlike elements."""
    return bool(np.mean(~is_metal(numbers)) >= _LEAST_NONMETALS and ELECTRONEGATIVITIES[numbers].std() >= _LEAST_SPREAD)


def span(frame: Frame) -> float:
    """Å: the longest wave that fits into a periodic frame, or the size of a molecule."""
    if not frame.pbc.any():
        return 2 * float(np.linalg.norm(frame.positions - frame.positions.mean(0), axis=1).max())
    reduced = complete_cell(minkowski_reduce(frame.cell * frame.pbc[:, None], frame.pbc)[0])
    return float(widths(np.array(reduced))[frame.pbc].max())


def longer_ones(frames: Sequence[Frame], cutoff: float) -> np.ndarray:
    """The places of those that stand out from the shortest by their span, and whose atoms do not all see each other.

    There are none if the frames have one shape. A local model can then absorb the Coulomb sum of that shape.
    """
    spans = np.array(list(map(span, frames)))
    reaches = np.array([cutoff * (2.5 if frame.pbc.any() else 1.5) for frame in frames])
    return np.flatnonzero((spans > _OTHER_SHAPE * spans.min(initial=np.inf)) & (spans > reaches))
