"""The arrays that an engine fills."""

from typing import NamedTuple, Self

import numpy as np

from atomnn.geometry.candidates import Candidates

MOST_NOVELTY = 1e15  # Stands for any overflow


class AtomResults(NamedTuple):
    """What an engine gives.

    energies:      [atoms] eV
    virials:       [atoms, 6] ∂(the atom's energy)/∂strain in eV, in Voigt order
    nearest:       [atoms] the distance to the nearest neighbour, or infinity if none is within the cutoff
    unmet_species: [atoms] the species of a neighbour that this atom's element never met in training, or −1
    novelty:       [atoms] as in `Uncertainty`
    packing:       [atoms] the distance in `Packing`
    imbalance:     [atoms] |Σ w r̂| / Σw, from 0 in a crystal to nearly 1 at the end of a dimer
    counts:        [atoms] the smooth count of neighbours
    squeezed:      [atoms] whether the repulsion acts
    below_floor:   [atoms] whether the energy is below the floor, and so levels off
    forces:        [sites, 3] eV/Å; or, if asked for by pair, [pairs, 3] ∂E/∂(pair vector)
    """

    energies: np.ndarray
    virials: np.ndarray
    nearest: np.ndarray
    unmet_species: np.ndarray
    novelty: np.ndarray
    packing: np.ndarray
    imbalance: np.ndarray
    counts: np.ndarray
    squeezed: np.ndarray
    below_floor: np.ndarray
    forces: np.ndarray

    @classmethod
    def blank(cls, n_atoms: int, n_forces: int) -> Self:
        return cls(
            energies=np.empty(n_atoms),
            virials=np.zeros((n_atoms, 6)),
            nearest=np.full(n_atoms, np.inf),
            unmet_species=np.full(n_atoms, -1),
            novelty=np.zeros(n_atoms),
            packing=np.zeros(n_atoms),
            imbalance=np.zeros(n_atoms),
            counts=np.zeros(n_atoms),
            squeezed=np.zeros(n_atoms, bool),
            below_floor=np.zeros(n_atoms, bool),
            forces=np.zeros((n_forces, 3)),
        )

    @classmethod
    def of(cls, pairs: Candidates, by_pair: bool) -> Self:
        return cls.blank(len(pairs.offsets) - 1, len(pairs.neighbors if by_pair else pairs.species))
