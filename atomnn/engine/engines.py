"""Two ways to predict from `SkinList`: the fused kernel where it fits the model, and the torch modules otherwise."""

from typing import Protocol

import numpy as np
import torch

from atomnn.base.runtime import default_max_atoms, numpy_dtype, using_threads
from atomnn.base.scatter import scatter_sum
from atomnn.engine.fused.folding import fold, plan_of
from atomnn.engine.fused.kernel import Weights, compiled
from atomnn.engine.fused.plan import Plan
from atomnn.engine.repelling import ShortRange, apply_repulsion, atoms_in_repulsion, in_parts, moved
from atomnn.engine.results import MOST_NOVELTY, AtomResults, results_for
from atomnn.geometry.environments import Environments, FrameArrays
from atomnn.geometry.verlet import SkinList, within_cutoff
from atomnn.jit.launch import run
from atomnn.kernels import backend, backend_on, cpu
from atomnn.model.derivatives import Chunk
from atomnn.model.energy import Model
from atomnn.safeguards import Safeguards
from atomnn.safeguards.packing import IMBALANCE, packing_numbers

_TILES_PER_THREAD = 8  # Fewer do not repay waking it.


class _Networks(Protocol):
    """With `mark_squeezed`, an atom on which the repulsion acts is marked, and its pairs exert no force.

    The flag is true if the results are known to be final, which saves a small cell the call of `atoms_in_repulsion`.
    """

    def __call__(
        self, pairs: SkinList, threads: int, by_pair: bool, mark_squeezed: bool
    ) -> tuple[AtomResults, bool]: ...


class Engine:
    """The energy of a potential: the networks, by the faster way that fits, with the repulsion and the floor.

    `max_atoms` bounds the graph that torch holds.
    """

    def __init__(self, model: Model, safeguards: Safeguards, max_atoms: int | None = None) -> None:
        plan = plan_of(model, safeguards) if backend_on(model.device) is cpu else None
        self.networks: _Networks = (
            FusedEngine(fold(model, safeguards), plan) if plan else TorchEngine(model, safeguards, max_atoms)
        )
        self._short_range = ShortRange.of(model, safeguards)

    def __call__(self, pairs: SkinList, threads: int, by_pair: bool = False) -> AtomResults:
        (results, is_final), table = self.networks(pairs, threads, by_pair, True), self._short_range
        for atoms in () if is_final else in_parts(atoms_in_repulsion(table, pairs.species, results), pairs.longest):
            seen, _ = self.networks(moved(table, pairs, atoms), threads, True, False)
            apply_repulsion(table, pairs, atoms, seen, by_pair, results)
        return results


class FusedEngine:
    """It holds a copy of the weights as they were when it was made."""

    def __init__(self, weights: Weights, plan: Plan) -> None:
        self._plan, self._weights = plan, weights

    def __call__(self, pairs: SkinList, threads: int, by_pair: bool, mark_squeezed: bool) -> tuple[AtomResults, bool]:
        results, evaluate = results_for(pairs, by_pair), compiled(self._plan)
        if threads == 1 or len(pairs.tiles) < 2 * _TILES_PER_THREAD:
            return results, evaluate(self._weights, pairs, by_pair, mark_squeezed, results, 0, 1)

        def share(thread: int, n_threads: int) -> np.ndarray:
            # Each thread sums into its own array, so that the result does not depend on their timing.
            forces = results.forces if by_pair or thread == 0 else np.zeros(results.forces.shape)
            evaluate(self._weights, pairs, by_pair, mark_squeezed, results._replace(forces=forces), thread, n_threads)
            return forces

        total, *others = run(share, len(pairs.tiles), _TILES_PER_THREAD, threads=threads)
        for forces in () if by_pair else others:
            total += forces
        return results, False


class TorchEngine:
    """For any descriptor, network and device."""

    def __init__(self, model: Model, safeguards: Safeguards, max_atoms: int | None) -> None:
        self._model, self._met, self._packing = model, safeguards.coverage.met, safeguards.packing
        self._repulsion, self._uncertainty = safeguards.repulsion, safeguards.uncertainty
        self._max_atoms = max_atoms or default_max_atoms(model.device)

    def __call__(self, pairs: SkinList, threads: int, by_pair: bool, mark_squeezed: bool) -> tuple[AtomResults, bool]:
        results, device = results_for(pairs, by_pair), self._model.device
        with using_threads(threads), torch.inference_mode(False):
            energies, virials, forces = (
                torch.from_numpy(array).to(device) for array in (results.energies, results.virials, results.forces)
            )
            for first in range(0, len(energies), self._max_atoms):
                own = slice(first, min(first + self._max_atoms, len(energies)))
                atoms, sources = self._environments(pairs, own, results)
                chunk = Chunk(self._model, atoms, with_forces=True, trainable=False)
                energies[own].index_copy_(0, atoms.order, chunk.energies.detach())
                novelty = self._uncertainty.novelty(chunk.features, atoms)
                results.novelty[own] = np.fmin(novelty.cpu().numpy(), MOST_NOVELTY)
                numbers = packing_numbers(atoms, float(self._repulsion.cutoff), self._packing.sizes).cpu().numpy()
                results.packing[own] = self._packing.distances(numbers, pairs.species[own])
                results.imbalance[own] = numbers[:, IMBALANCE]
                counts = torch.empty_like(novelty).index_copy_(0, atoms.order, chunk.features[:, 0])
                results.counts[own] = counts.cpu().numpy()
                gradients = chunk.pair_gradients()
                if mark_squeezed:
                    squeezed = self._too_close(atoms) | (counts > float(self._repulsion.crowding))
                    results.squeezed[own] = squeezed.cpu().numpy()
                    gradients.masked_fill_(squeezed[atoms.pair_atoms, None], 0)
                if by_pair:
                    forces[sources] = gradients.double()
                else:
                    backend(atoms).add_forces(atoms, gradients, forces, virials[own])
        host = {"energies": energies, "virials": virials, "forces": forces}
        return results._replace(**{name: tensor.cpu().numpy() for name, tensor in host.items()}), False

    def _too_close(self, atoms: Environments) -> torch.Tensor:
        onsets = atoms.vectors.new_tensor(self._repulsion.onset)[
            atoms.species[atoms.sublist_atoms], atoms.sublist_species
        ]
        short = (atoms.vectors.norm(dim=1) < onsets[atoms.pair_sublists]).int()
        return scatter_sum(short, atoms.pair_atoms, len(atoms)) > 0

    def _environments(self, pairs: SkinList, own: slice, results: AtomResults) -> tuple[Environments, np.ndarray]:
        """Some atoms, each as its own image, and their pairs' places. Fills their `nearest` and `unmet_species`."""
        model, species = self._model, pairs.species[own]
        counts, most = (
            np.zeros((len(species), len(self._met)), np.int64),
            pairs.offsets[own.stop] - pairs.offsets[own.start],
        )
        vectors, sources = np.empty((most, 3), numpy_dtype(model.dtype)), np.empty(most, np.int64)
        found = within_cutoff(pairs, own.start, model.descriptor.cutoff, counts, results.nearest, vectors, sources)
        vectors, sources = vectors[:found], sources[:found]
        steps = pairs.neighbors[sources] - np.repeat(np.arange(own.start, own.stop), counts.sum(1))
        arrays = FrameArrays.of_sublists(species, np.arange(len(self._met)), counts, vectors, steps.astype(np.int32))
        centres, others = np.nonzero(counts * ~self._met[species])
        results.unmet_species[own.start + centres] = others
        return Environments.join([arrays], len(self._met), model.device).by_atom(own.start), sources
