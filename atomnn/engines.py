"""Two ways to predict from `Candidates`: the fused kernel where it fits the model, and the torch modules otherwise."""

from typing import NamedTuple, Protocol, Self

import numpy as np
import torch

from atomnn.candidates import Candidates
from atomnn.derivatives import Chunk
from atomnn.environments import Environments, FrameArrays
from atomnn.fused.folding import fold, plan_of
from atomnn.fused.kernel import compiled
from atomnn.fused.plan import Plan
from atomnn.kernels import backend
from atomnn.kernels.cpu_pairs import within_cutoff
from atomnn.kernels.launch import run
from atomnn.model import Model
from atomnn.runtime import default_max_atoms, numpy_dtype, using_threads

_TILES_PER_THREAD = 8  # Fewer do not repay waking it.


class AtomResults(NamedTuple):
    """What an engine gives.

    energies:  [atoms] eV
    virials:   [atoms, 6] ∂(the atom's energy)/∂strain in eV, in Voigt order
    nearest:   [atoms] the distance to the nearest neighbour, or infinity if none is within the cutoff
    strangers: [atoms] the species of a neighbour that this atom's element never met in training, or −1
    forces:    [sites, 3] eV/Å; or, if asked for by pair, [pairs, 3] ∂E/∂(pair vector)
    """

    energies: np.ndarray
    virials: np.ndarray
    nearest: np.ndarray
    strangers: np.ndarray
    forces: np.ndarray

    @classmethod
    def blank(cls, n_atoms: int, n_forces: int) -> Self:
        lone, strangers = np.full(n_atoms, np.inf), np.full(n_atoms, -1)
        return cls(np.empty(n_atoms), np.zeros((n_atoms, 6)), lone, strangers, np.zeros((n_forces, 3)))

    @classmethod
    def of(cls, pairs: Candidates, by_pair: bool) -> Self:
        return cls.blank(len(pairs.offsets) - 1, len(pairs.neighbors if by_pair else pairs.species))


class Engine(Protocol):
    def __call__(self, pairs: Candidates, threads: int, by_pair: bool = False) -> AtomResults: ...


def engine_for(model: Model, met: np.ndarray, max_atoms: int | None = None) -> Engine:
    """The faster engine that fits. `met` is `Coverage.met`, and `max_atoms` bounds the torch engine's graph."""
    plan = plan_of(model)
    return FusedEngine(model, met, plan) if plan else TorchEngine(model, met, max_atoms)


class FusedEngine:
    """It holds a copy of the weights as they were when it was made."""

    def __init__(self, model: Model, met: np.ndarray, plan: Plan) -> None:
        self._plan, self._weights = plan, fold(model, met)

    def __call__(self, pairs: Candidates, threads: int, by_pair: bool = False) -> AtomResults:
        results, evaluate = AtomResults.of(pairs, by_pair), compiled(self._plan)

        def share(thread: int, n_threads: int) -> np.ndarray:
            # Each thread sums into its own array, so that the result does not depend on their timing.
            forces = results.forces if by_pair or thread == 0 else np.zeros(results.forces.shape)
            evaluate(self._weights, pairs, by_pair, *results[:-1], forces, thread, n_threads)
            return forces

        total, *others = run(share, len(pairs.tiles), _TILES_PER_THREAD, threads=threads)
        for forces in () if by_pair else others:
            total += forces
        return results


class TorchEngine:
    """For any descriptor, network and device."""

    def __init__(self, model: Model, met: np.ndarray, max_atoms: int | None = None) -> None:
        self._model, self._met, self._max_atoms = model, met, max_atoms or default_max_atoms(model.device)

    def __call__(self, pairs: Candidates, threads: int, by_pair: bool = False) -> AtomResults:
        results, device = AtomResults.of(pairs, by_pair), self._model.device
        with using_threads(threads), torch.inference_mode(False):
            energies, virials, forces = (
                torch.from_numpy(array).to(device) for array in (results.energies, results.virials, results.forces)
            )
            for first in range(0, len(energies), self._max_atoms):
                own = slice(first, min(first + self._max_atoms, len(energies)))
                atoms, sources = self._environments(pairs, own, results)
                chunk = Chunk(self._model, atoms, with_forces=True, trainable=False)
                energies[own].index_copy_(0, atoms.order, chunk.energies.detach())
                if by_pair:
                    forces[sources] = chunk.pair_gradients().double()
                else:
                    backend(atoms).add_forces(atoms, chunk.pair_gradients(), forces, virials[own])
        host = {"energies": energies, "virials": virials, "forces": forces}
        return results._replace(**{name: tensor.cpu().numpy() for name, tensor in host.items()})

    def _environments(self, pairs: Candidates, own: slice, results: AtomResults) -> tuple[Environments, np.ndarray]:
        """Some atoms, each as an image of its own, and their pairs' places. Fills their `nearest` and `strangers`."""
        model, species = self._model, pairs.species[own]
        counts, most = (
            np.zeros((len(species), len(self._met)), np.int64),
            pairs.offsets[own.stop] - pairs.offsets[own.start],
        )
        vectors, sources = np.empty((most, 3), numpy_dtype(model.dtype)), np.empty(most, np.int64)
        found = within_cutoff(*pairs[:6], own.start, model.descriptor.cutoff, counts, results.nearest, vectors, sources)
        vectors, sources = vectors[:found], sources[:found]
        steps = pairs.neighbors[sources] - np.repeat(np.arange(own.start, own.stop), counts.sum(1))
        arrays = FrameArrays.of_shells(species, np.arange(len(self._met)), counts, vectors, steps.astype(np.int32))
        centres, strangers = np.nonzero(counts * ~self._met[species])
        results.strangers[own.start + centres] = strangers
        return Environments.join([arrays], len(self._met), model.device).by_atom(own.start), sources
