"""From frames to checked predictions, in batches or along a trajectory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from atomnn.candidates import Follower, find_candidates
from atomnn.coverage import Coverage
from atomnn.derivatives import Evaluation
from atomnn.engines import AtomResults, engine_for
from atomnn.environments import Environments
from atomnn.errors import InputError
from atomnn.frames import Frame, volumes
from atomnn.model import Model
from atomnn.neighbors import MIN_DISTANCE
from atomnn.runtime import default_max_atoms

_ATOMS_PER_BATCH = 8192


@dataclass(frozen=True)
class Prediction:
    """One entry for each frame, as float64.

    energies:      [frames] eV
    forces:        [atoms, 3] eV/Å, or None for precomputed features
    stresses:      [6] eV/Å³ in Voigt order, or None where the cell has no volume
    atom_energies: [atoms] eV
    """

    energies: np.ndarray
    forces: list[np.ndarray | None]
    stresses: list[np.ndarray | None]
    atom_energies: list[np.ndarray]


class Outcome(NamedTuple):
    """The results for some frames, whose atoms follow one another.

    starts:   [frames] the first atom of each
    energies: [frames]
    virials:  [frames, 6]
    gaps:     what the training data do not cover, with the first frame of which it is true
    """

    atoms: AtomResults
    starts: np.ndarray
    energies: np.ndarray
    virials: np.ndarray
    gaps: dict[str, Frame]


class Predictor:
    """`max_atoms` bounds the atoms that are worked on at once."""

    def __init__(self, model: Model, coverage: Coverage, max_atoms: int | None = None) -> None:
        self._model, self._coverage, self._max_atoms = model, coverage, max_atoms
        self._cutoff = model.descriptor.cutoff
        self._engine, self._follower = engine_for(model, coverage.met, max_atoms), Follower(self._cutoff or 0)

    def step(self, frame: Frame, threads: int) -> Outcome:
        """One frame of a trajectory. The neighbour list of the one before is used while it holds."""
        species = self._model.species([frame])
        return self._checked([frame], species, self._engine(self._follower(frame, species, threads), threads))

    def predict(self, frames: Iterable[Frame], threads: int) -> tuple[Prediction, dict[str, Frame]]:
        """Any number of frames, and the `Outcome.gaps` of them all."""
        gaps: dict[str, Frame] = {}
        energies, forces, stresses, atom_energies = [np.empty(0)], [], [], []
        for batch in _batches(frames, self._max_atoms or _ATOMS_PER_BATCH):
            outcome = self._batch(batch, threads)
            starts = outcome.starts.tolist()
            spans = list(map(slice, starts, [*starts[1:], None]))
            sizes = volumes(np.array([frame.cell for frame in batch])).tolist()
            energies.append(outcome.energies)
            atom_energies += [outcome.atoms.energies[own] for own in spans]
            forces += [outcome.atoms.forces[own] if self._cutoff else None for own in spans]
            stresses += [outcome.virials[k] / volume if volume else None for k, volume in enumerate(sizes)]
            for text, frame in outcome.gaps.items():
                gaps.setdefault(text, frame)
        return Prediction(np.concatenate(energies), forces, stresses, atom_energies), gaps

    def _batch(self, frames: Sequence[Frame], threads: int) -> Outcome:
        model = self._model
        if self._cutoff and frames[0].features is None:
            species = model.species(frames)
            return self._checked(
                frames, species, self._engine(find_candidates(frames, species, self._cutoff, threads), threads)
            )
        with torch.inference_mode(False):
            atoms = Environments.join([model.prepare(frame) for frame in frames], len(self._coverage.met), model.device)
            evaluation = Evaluation(model, atoms, self._max_atoms or default_max_atoms(model.device), with_forces=False)
        species = model.species(frames)
        results = AtomResults.blank(len(species), len(species))
        return self._checked(frames, species, results._replace(energies=evaluation.atom_energies.cpu().numpy()))

    def _checked(self, frames: Sequence[Frame], species: np.ndarray, atoms: AtomResults) -> Outcome:
        sizes = np.array([len(frame.numbers) for frame in frames])
        starts = sizes.cumsum() - sizes
        if atoms.nearest.min() < MIN_DISTANCE or not (
            np.isfinite(atoms.energies).all() and np.isfinite(atoms.forces).all()
        ):
            faults = (atoms.nearest < MIN_DISTANCE) | ~np.isfinite(atoms.forces).all(1) | ~np.isfinite(atoms.energies)
            frame = frames[np.searchsorted(starts, faults.argmax(), "right") - 1]
            self._model.prepare(frame)  # Names two atoms that are in one place.
            raise InputError(f"{frame.name}: the prediction is not finite; it is too far from the training data")
        image, lone = np.repeat(np.arange(len(frames)), sizes), np.isinf(atoms.nearest) & bool(self._cutoff)
        gaps: dict[str, Frame] = {}
        for k, text in sorted(self._coverage.gaps(self._model.architecture, species, lone, atoms.strangers, image)):
            gaps.setdefault(text, frames[k])
        energies, virials = np.add.reduceat(atoms.energies, starts), np.add.reduceat(atoms.virials, starts)
        return Outcome(atoms, starts, energies, virials, gaps)


def _batches(frames: Iterable[Frame], max_atoms: int) -> Iterator[list[Frame]]:
    batch: list[Frame] = []
    n_atoms = 0
    for frame in frames:
        if batch and n_atoms + len(frame.numbers) > max_atoms:
            yield batch
            batch, n_atoms = [], 0
        batch.append(frame)
        n_atoms += len(frame.numbers)
    if batch:
        yield batch
