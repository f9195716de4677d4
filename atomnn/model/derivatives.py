"""Energy, forces and virial from the model, and the gradient of a loss on them, one chunk of atoms at a time.

The energy is a sum over atoms, and forces and virial are linear in ∂E/∂(pair vector). So once the derivatives of a
loss with respect to the three are known, its gradient is a sum over chunks, and no chunk needs another's graph.
"""

import torch
from torch import Tensor

from atomnn.base.runtime import keeping_random_state
from atomnn.base.scatter import scatter_sum
from atomnn.geometry.environments import Environments
from atomnn.kernels.back_ends import backend
from atomnn.model.energy import Model

# By the names of `LABELS`, as float64 rows: the [images, 1] energies, the [atoms, 3] forces, and the [images, 6]
# virials ∂E/∂strain, which are stress times volume. A loss's derivatives with respect to them have the same form.
Totals = dict[str, Tensor]


class Chunk:
    """The torch version of `kernels.cpu.passes`: the outputs of some atoms, and their pullback to the pairs.

    Rows for atoms are grouped by element. `with_forces` allows `pullback`, and `trainable` the methods after it.
    """

    def __init__(self, model: Model, atoms: Environments, with_forces: bool, trainable: bool) -> None:
        self.atoms, self._trainable = atoms, trainable
        with torch.set_grad_enabled(trainable):
            self._contraction = model.descriptor.from_pairs(atoms)
        with torch.set_grad_enabled(trainable or with_forces):
            self._features = self._contraction.values.detach().requires_grad_()
            self._outputs = model.outputs(self._features, atoms)
        self.features, self.outputs = self._features.detach(), self._outputs.detach()

    def pullback(self, d_outputs: Tensor | None = None) -> Tensor:
        """[pairs, 3] the gradient of Σ d_outputs · outputs, or of the energy, with respect to the pair vectors."""
        if d_outputs is None:
            self._d_outputs = torch.zeros_like(self.outputs)
            self._d_outputs[:, 0].fill_(1)
        else:
            self._d_outputs = d_outputs.detach().requires_grad_()
        outputs, features = self._outputs, self._features
        (self._slopes,) = torch.autograd.grad(outputs, features, self._d_outputs, create_graph=self._trainable)
        return self._contraction.vjp(self._slopes.detach())

    def pushforward(self, pair_changes: Tensor) -> Tensor:
        """The outputs' change. It is the transpose of `pullback`, which must have been given `d_outputs`."""
        changes = self._contraction.jvp(pair_changes)
        return torch.autograd.grad(self._slopes, self._d_outputs, changes, retain_graph=True)[0]

    def backward(self, weights: Tensor, pair_changes: Tensor | None) -> None:
        """Add the gradient of Σ weights · outputs + Σ pair_changes · (what `pullback` gave) to the parameters."""
        if pair_changes is None:
            self._outputs.backward(weights)
        else:
            torch.autograd.backward([self._outputs, self._slopes], [weights, self._contraction.jvp(pair_changes)])
        assert self._features.grad is not None
        self._contraction.backward(self._features.grad, None if pair_changes is None else self._slopes.detach())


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
            self.atom_energies[part.first : part.first + len(part)].index_copy_(0, part.order, chunk.outputs[:, 0])
            if with_forces:
                backend(part).add_forces(part, chunk.pullback(), forces, virials)
            return chunk if keep_graph else None

        if len(atoms) <= max_atoms:
            self._kept = visit(atoms, trainable)
        else:
            # The second pass must draw the same random numbers, in case the encoder has dropout.
            with keeping_random_state(model.device):
                for part in atoms.chunks(max_atoms):
                    visit(part, False)
        energies = scatter_sum(self.atom_energies[:, None], atoms.image, atoms.n_images)
        self.totals: Totals = {"energy": energies, "force": forces, "stress": virials}

    def backward(self, weights: Totals) -> None:
        """Add the gradient of Σ weights · totals to the model's parameters."""
        kept, self._kept = self._kept, None
        for part in [kept.atoms] if kept else self._atoms.chunks(self._max_atoms):
            self._backward(kept or self._again(part), weights)

    def _again(self, atoms: Environments) -> Chunk:
        chunk = Chunk(self._model, atoms, self._with_forces, True)
        if self._with_forces:
            chunk.pullback()
        return chunk

    def _backward(self, chunk: Chunk, weights: Totals) -> None:
        atoms, changes = chunk.atoms, None
        if self._with_forces:
            # Σ weights · (forces, virials) is the change in the energy for these changes in the pair vectors.
            changes = backend(atoms).pair_tangents(atoms, weights["force"], weights["stress"])
        by_energy = weights["energy"][atoms.image[atoms.order]]
        chunk.backward(torch.nn.functional.pad(by_energy, (0, chunk.outputs.shape[1] - 1)), changes)
