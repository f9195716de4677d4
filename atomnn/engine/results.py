"""The arrays that an engine fills."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from atomnn.geometry.verlet import SkinList
from atomnn.jit.launch import kernel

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


@kernel
def blank_results(n_atoms: int, n_forces: int) -> AtomResults:
    numbers, flags = np.zeros((5, n_atoms)), np.zeros((2, n_atoms), np.bool_)
    return AtomResults(
        energies=numbers[0],
        virials=np.zeros((n_atoms, 6)),
        nearest=np.full(n_atoms, np.inf),
        unmet_species=np.full(n_atoms, -1),
        novelty=numbers[1],
        packing=numbers[2],
        imbalance=numbers[3],
        counts=numbers[4],
        squeezed=flags[0],
        below_floor=flags[1],
        forces=np.zeros((n_forces, 3)),
    )


@register_jitable
def results_for(pairs: SkinList, by_pair: bool) -> AtomResults:
    return blank_results(len(pairs.offsets) - 1, len(pairs.neighbors) if by_pair else len(pairs.species))
