"""The energy of atoms that are squeezed beyond the training data.

The networks never see such an atom's real neighbours. They see them moved outwards, to about where the data ends, and
the ZBL repulsion pays for the rest of the way:

    E_i = network(moved vectors) + ½ Σ_j [ZBL(r_ij) − ZBL(moved r_ij)]

First all of an atom's neighbours move by one factor, if they are too many. Then each pair that is still too short moves
by itself. Both shifts are exactly zero within the data, so training never meets them.
"""

from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
import torch
from ase import units
from ase.data import atomic_numbers, covalent_radii
from torch import Tensor

from atomnn.base.scatter import scatter_sum
from atomnn.safeguards.coverage import Coverage

# The universal screening function of Ziegler, Biersack and Littmark: amplitudes and rates, and its length in Å.
_SCREENING = (0.18175, 3.19980), (0.50986, 0.94229), (0.28022, 0.40290), (0.02817, 0.20162)
_SCREENING_LENGTH = 0.46850
_FROZEN_SCALE = 0.9
_Values = TypeVar("_Values", Tensor, np.ndarray)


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

    def move(self, vectors: Tensor, centres: Tensor, own: np.ndarray, others: np.ndarray) -> tuple[Tensor, Tensor]:
        """The vectors that the networks see, and each pair's half of the repulsion. Both can be differentiated.

        `centres` is the atom of each vector, `own` the species of those atoms, and `others` that of each vector's end.
        """
        pair = own[centres.numpy()], others
        onset, frozen = (torch.from_numpy(table[pair]) for table in (self.onset, self.frozen))
        distances = vectors.norm(dim=1)
        scales = self._compression((distances / float(self.cutoff)) ** 2, centres, len(own))
        moved = _level_off(
            distances * (_level_off(scales, 1.0, float(self.frozen_scale)) / scales)[centres], onset, frozen
        )
        first, second = (torch.from_numpy(self.numbers[species]).double() for species in pair)
        real, seen = self.zbl(torch.stack([distances, moved]), first, second)
        return vectors * (moved / distances)[:, None], (real - seen) / 2

    def zbl(self, distances: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """The screened repulsion of two nuclei with these charges, in eV, brought smoothly to zero at the cutoff."""
        reduced = distances * (first**0.23 + second**0.23) / float(self.screening_length)
        screening = sum(amplitude * torch.exp(-rate * reduced) for amplitude, rate in self.screening.tolist())
        taper = (1 - (distances / float(self.cutoff)) ** 8).clamp(min=0) ** 3
        return units.Hartree * units.Bohr * first * second / distances * screening * taper

    def _compression(self, squares: Tensor, centres: Tensor, n_atoms: int) -> Tensor:
        """[atoms] the factor by which an environment has shrunk since its count was `crowding`, and at most 1."""

        def newton(stretch: Tensor, squares: Tensor) -> Tensor:
            roots = (1 - stretch[centres] * squares).clamp(min=0)
            excess = (scatter_sum(roots**2, centres, n_atoms) - float(self.crowding)).clamp(min=0)
            return stretch + excess / scatter_sum(2 * roots * squares, centres, n_atoms).detach().clamp(min=1e-100)

        # The count is convex in the squared stretch, so the steps approach the root from below.
        stretch = squares.new_ones(n_atoms)
        for _ in range(100):
            before, stretch = stretch, newton(stretch, squares.detach())
            if (stretch <= before * (1 + 1e-12)).all():
                break
        # One more step, from just below the root, carries its derivative.
        return newton((stretch * (1 - 1e-9)).clamp(min=1), squares).rsqrt()


def _level_off(x: Tensor, onset: Tensor | float, frozen: Tensor | float) -> Tensor:
    """x above `onset` and a constant below `frozen`, with two continuous derivatives."""
    u = ((onset - x) / (onset - frozen)).clamp(0, 1)
    return torch.where(x >= onset, x, onset - (onset - frozen) * fall(u))


def fall(u: _Values) -> _Values:
    """From 0 to ½ as u goes from 0 to 1, with the slope (1 − u)² (1 + 2u)."""
    return u - u**3 + u**4 / 2
