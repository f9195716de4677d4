"""Energy, forces and virial from the model, and the gradient of a loss on them, one chunk of atoms at a time.

The energy is a sum over atoms, and forces and virial are linear in ∂E/∂(pair vector). So once the derivatives of a
loss with respect to the three are known, its gradient is a sum over chunks, and no chunk needs another's graph.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from atomnn.base.runtime import keeping_random_state
from atomnn.base.scatter import scatter_sum
from atomnn.geometry.environments import Environments
from atomnn.kernels import backend
from atomnn.model.energy import Model


@dataclass(frozen=True)
class EnergiesForcesVirials:
    """What the model predicts, or the labels, or a loss's derivatives with respect to them. All float64.

    energies: [images] eV
    forces:   [atoms, 3] eV/Å
    virials:  [images, 6] ∂E/∂strain in eV, which is stress times volume
    """

    energies: Tensor
    forces: Tensor
    virials: Tensor


class Chunk:
    """The model applied to some atoms. With `trainable` it keeps what `backward` needs."""

    def __init__(self, model: Model, atoms: Environments, with_forces: bool, trainable: bool) -> None:
        self.atoms, self._descriptor = atoms, model.descriptor
        with torch.set_grad_enabled(trainable):
            self._contraction = model.descriptor.contract(atoms)
        with torch.set_grad_enabled(trainable or with_forces):
            self._features = self._contraction.values.detach().requires_grad_()
            self.energies = model(self._features, atoms)
            self._slopes = None
            if with_forces:
                ones = torch.ones_like(self.energies)
                (self._slopes,) = torch.autograd.grad(self.energies, self._features, ones, create_graph=trainable)

    @property
    def features(self) -> Tensor:
        """[atoms, features] grouped by element, before standardisation."""
        return self._features.detach()

    def pair_gradients(self) -> Tensor:
        """[pairs, 3] ∂E/∂(pair vector)"""
        assert self._slopes is not None
        return self._descriptor.expand_vjp(self.atoms, self._contraction.vjp(self._slopes.detach()))

    def backward(self, weights: EnergiesForcesVirials) -> None:
        atoms = self.atoms
        outputs, cotangents = [self.energies], [weights.energies[atoms.image[atoms.order]]]
        if self._slopes is not None:
            # Σ weights · (forces, virials) is the change in energy along these tangents: Σ slopes · d(features).
            tangents = backend(atoms).pair_tangents(atoms, weights.forces, weights.virials)
            outputs.append(self._slopes)
            cotangents.append(self._contraction.jvp(self._descriptor.expand_jvp(atoms, tangents)))
        torch.autograd.backward(outputs, cotangents)
        assert self._features.grad is not None
        self._contraction.backward(self._features.grad, None if self._slopes is None else self._slopes.detach())


class NetworkPass:
    """The networks' `totals` and `atom_energies` for some frames, with at most `max_atoms` atoms' graph alive at once.

    This is the energy that training fits. A potential's energy is that of `engine.engines.Engine`, which adds the
    repulsion and the floor. Both are placed beyond the frames that were fitted, so on those the two energies are equal.
    Take any other frame's from the engine.

    Without `with_forces`, forces and virials are left at zero. With `trainable`, `backward` may be called once.
    """

    def __init__(
        self, model: Model, atoms: Environments, max_atoms: int, with_forces: bool = True, trainable: bool = False
    ) -> None:
        self._model, self._atoms, self._max_atoms, self._with_forces = model, atoms, max_atoms, with_forces
        self._kept: Chunk | None = None
        self.atom_energies = atoms.vectors.new_empty(len(atoms), dtype=torch.float64)
        forces, virials = self.atom_energies.new_zeros(len(atoms), 3), self.atom_energies.new_zeros(atoms.n_images, 6)

        def visit(part: Environments, keep_graph: bool) -> Chunk | None:
            chunk = Chunk(model, part, with_forces, keep_graph)
            self.atom_energies[part.first : part.first + len(part)].index_copy_(0, part.order, chunk.energies.detach())
            if with_forces:
                backend(part).add_forces(part, chunk.pair_gradients(), forces, virials)
            return chunk if keep_graph else None

        if len(atoms) <= max_atoms:
            self._kept = visit(atoms, trainable)
        else:
            # The second pass must draw the same random numbers, in case the encoder has dropout.
            with keeping_random_state(model.device):
                for part in atoms.chunks(max_atoms):
                    visit(part, False)
        self.totals = EnergiesForcesVirials(
            scatter_sum(self.atom_energies, atoms.image, atoms.n_images), forces, virials
        )

    def backward(self, weights: EnergiesForcesVirials) -> None:
        """Add the gradient of Σ weights · totals to the model's parameters."""
        if self._kept is not None:
            self._kept.backward(weights)
            self._kept = None
            return
        for part in self._atoms.chunks(self._max_atoms):
            Chunk(self._model, part, self._with_forces, True).backward(weights)
