"""The part of the heat flux that the forces carry."""

import numpy as np

from atomnn.geometry.verlet import SkinList, pair_vector
from atomnn.jit.launch import kernel


@kernel
def add_to_sites(pairs: SkinList, gradients: np.ndarray, forces: np.ndarray, virials: np.ndarray) -> None:
    """From ∂E/∂(pair vector): the [sites, 3] forces, and [sites, 3, 3] virials W whose heat flux is Σ W v.

    Atom i's energy does work on its neighbour j, so W_j = −Σ_i r_ij ⊗ ∂E_i/∂r_ij. These add up to the same total as
    the atoms' own virials, but they are not symmetric, and only they give the time derivative of Σ r E.
    """
    for i in range(len(pairs.offsets) - 1):
        for pair in range(pairs.offsets[i], pairs.offsets[i + 1]):
            j, vector = pairs.neighbors[pair], pair_vector(pairs, i, pair)
            for b in range(3):
                forces[i, b] += gradients[pair, b]
                forces[j, b] -= gradients[pair, b]
                for a in range(3):
                    virials[j, a, b] -= vector[a] * gradients[pair, b]
