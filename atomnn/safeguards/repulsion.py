"""The energy of atoms that are squeezed beyond the training data.

The networks never see such an atom's real neighbours. They see them moved outwards, to about where the data ends, and
the ZBL repulsion pays for the rest of the way:

    E_i = network(moved vectors) + ½ Σ_j [ZBL(r_ij) − ZBL(moved r_ij)]

First all of an atom's neighbours move by one factor, if they are too many. Then each pair that is still too short moves
by itself. Both shifts are exactly zero within the data, so training never meets them.
`engine.repulsion` computes it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from ase.data import atomic_numbers, covalent_radii

from atomnn.safeguards.coverage import Coverage

# The universal screening function of Ziegler, Biersack and Littmark: amplitudes and rates, and its length in Å.
_SCREENING = (0.18175, 3.19980), (0.50986, 0.94229), (0.28022, 0.40290), (0.02817, 0.20162)
_SCREENING_LENGTH = 0.46850
_FROZEN_SCALE = 0.9


@dataclass(frozen=True)
class Repulsion:
    """Where the repulsion takes over. Pairs are indexed [element, neighbouring element].

    numbers:          [elements] atomic numbers
    cutoff:           [] Å
    onset:            Å below which a pair starts to be moved
    frozen:           Å below which the networks see it at a fixed distance
    crowding:         [] the smooth count of neighbours, Σ (1 − r²/r_c²)², above which they all start to be moved
    frozen_scale:     [] compressed by this factor past that count, an environment no longer changes
    screening:        [4, 2] the amplitudes and rates of the screening function
    screening_length: [] Å
    """

    numbers: np.ndarray
    cutoff: np.ndarray
    onset: np.ndarray
    frozen: np.ndarray
    crowding: np.ndarray
    frozen_scale: np.ndarray
    screening: np.ndarray
    screening_length: np.ndarray

    @classmethod
    def of(cls, elements: list[str], cutoff: float, coverage: Coverage) -> Self:
        """The margins leave room for a long simulation, which reaches further than its training frames did."""
        numbers = np.array([atomic_numbers[symbol] for symbol in elements])
        shortest, radii = np.minimum(coverage.shortest, cutoff), covalent_radii[numbers]
        frozen = np.clip(0.7 * (radii[:, None] + radii), 0.75 * shortest, 0.9 * shortest)
        onset = np.maximum(0.9 * shortest, frozen + 0.04 * shortest)
        return cls(
            numbers=numbers,
            cutoff=np.array(float(cutoff)),
            onset=onset,
            frozen=frozen,
            crowding=np.array(1.2 * coverage.crowding + 1),
            frozen_scale=np.array(_FROZEN_SCALE),
            screening=np.array(_SCREENING),
            screening_length=np.array(_SCREENING_LENGTH),
        )
