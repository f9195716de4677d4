"""From the gradient with respect to the pair vectors to forces and virials, and back."""

import torch
from torch import Tensor

from atomnn.geometry.environments import Environments


def add_forces(atoms: Environments, gradients: Tensor, forces: Tensor, virials: Tensor) -> None:
    """Add the forces [atoms, 3] and ∂E/∂strain [images, 6] that follow from ∂E/∂(pair vector)."""
    centres = atoms.pair_atoms
    gradients = gradients.to(forces.dtype)
    forces.index_add_(0, atoms.first + centres, gradients)
    forces.index_add_(0, atoms.first + centres + atoms.steps, gradients, alpha=-1)
    outer = gradients[:, :, None] * atoms.vectors[:, None, :]
    xx, xy, xz, _, yy, yz, _, _, zz = ((outer + outer.mT) / 2).flatten(1).unbind(1)
    virials.index_add_(0, atoms.image[centres], torch.stack([xx, yy, zz, yz, xz, xy], 1))


def pair_tangents(atoms: Environments, force_weights: Tensor, virial_weights: Tensor) -> Tensor:
    """[pairs, 3] the transpose of `add_forces`."""
    centres = atoms.pair_atoms
    xx, yy, zz, yz, xz, xy = virial_weights.unbind(1)
    strain = torch.stack([xx, xy / 2, xz / 2, xy / 2, yy, yz / 2, xz / 2, yz / 2, zz], 1).view(-1, 3, 3)
    moved = force_weights[atoms.first + centres] - force_weights[atoms.first + centres + atoms.steps]
    return (moved + (strain[atoms.image[centres]] * atoms.vectors[:, None, :]).sum(2)).to(atoms.vectors.dtype)
