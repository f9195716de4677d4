"""How far the fitted atoms reach in energy, novelty and packing, from which the floor and the guard's limits follow."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from atomnn.geometry.environments import Environments
from atomnn.model.energy import Model
from atomnn.safeguards.floor import Floor
from atomnn.safeguards.limits import Spread
from atomnn.safeguards.packing import N_NUMBERS, Packing, element_sizes, packing_numbers
from atomnn.safeguards.uncertainty import Uncertainty
from atomnn.training.dataset import Dataset


class FeatureRanges:
    """Every atom of some frames. Each rank works on its own, and gets the results of all."""

    def __init__(self, model: Model, dataset: Dataset, frames: np.ndarray, max_atoms: int) -> None:
        self._model, self._dataset, self._frames, self._max_atoms = model, dataset, frames, max_atoms
        own = dataset.share(frames)
        species = model.species([dataset.frames[k] for k in own]) if len(own) else own
        self._frame, self._species = dataset.world.gather(own.repeat(dataset.sizes[own]), species)

    @torch.no_grad()
    def _of_each(self, measure: Callable[[Environments], Tensor], *shape: int) -> np.ndarray:
        parts = [measure(atoms).cpu().numpy() for atoms in self._dataset.chunks(self._frames, self._max_atoms)]
        return self._dataset.world.gather(np.concatenate([np.empty((0, *shape)), *parts]))[0]

    def floor(self) -> Floor:
        """Below the model's energies of these atoms."""
        model, intercepts = self._model, self._model.intercepts()
        energies = self._of_each(
            lambda atoms: model(model.descriptor.from_pairs(atoms).values, atoms)[atoms.order.argsort()]
        )
        lowest, highest = np.outer([np.inf, -np.inf], np.ones(len(intercepts)))
        np.minimum.at(lowest, self._species, energies)
        np.maximum.at(highest, self._species, energies)
        lone = model.lone_energies.masked_fill(~model.has_lone_energy, np.inf).cpu().numpy()
        return Floor.below(lowest - intercepts, highest - intercepts, lone - intercepts)

    def packing(self, uncertainty: Uncertainty) -> tuple[Packing, Spread]:
        """Atoms with no neighbour are left out. They are so far from all others that they would open every limit."""
        descriptor, n_elements = self._model.descriptor, len(uncertainty.size)

        def numbers_for(sizes: np.ndarray) -> np.ndarray:
            return self._of_each(lambda atoms: packing_numbers(atoms, descriptor.cutoff or 0, sizes), N_NUMBERS)

        numbers = numbers_for(sizes := np.zeros((n_elements, n_elements)))
        species = self._species[kept := numbers[:, 0] > 0]
        if n_elements > 1 and kept.any():
            numbers = numbers_for(sizes := element_sizes(numbers[kept], species, n_elements))
        numbers = numbers[kept]
        novelty = self._of_each(lambda atoms: uncertainty.novelty(descriptor.from_pairs(atoms).values, atoms))[kept]
        packing = Packing.of(numbers, species, sizes)
        distances, largest = packing.distances(numbers, species), np.ones((n_elements, 2))
        np.maximum.at(largest, species, np.column_stack([novelty, distances]))
        _, frames, counts = np.unique(self._frame[kept], return_inverse=True, return_counts=True)
        return packing, Spread(
            novelty=largest[:, 0],
            packing=largest[:, 1],
            mean_novelty=float((np.bincount(frames, novelty) / counts).max(initial=1)),
            mean_packing=float((np.bincount(frames, distances**2) / counts).max(initial=1)) ** 0.5,
            overfit=np.count_nonzero(uncertainty.scale, 1) / np.bincount(species, minlength=n_elements).clip(1),
            n_frames=max(len(counts), 1),
        )
