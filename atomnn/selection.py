"""Picking the frames that are most worth labelling: novel to the model, and unlike each other.

A frame stands for its most novel atoms, each a row of `Uncertainty.whitened`. Picks are greedy. Once an atom x is
picked, an atom y of the same element keeps the share |x − y|² / (|x|² + |y|²) of its novelty, and at most all of it.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from ase import Atoms
from torch import Tensor

from atomnn.base.files import PathLike
from atomnn.base.runtime import default_max_atoms
from atomnn.base.validators import integer
from atomnn.cutting import in_small_cells
from atomnn.errors import InputError, counted, warn
from atomnn.geometry.environments import Environments, FrameArrays
from atomnn.geometry.frames import Frame, batches
from atomnn.inspection.geometry import overlaps
from atomnn.options import Learning, Reading
from atomnn.potential import Potential, load
from atomnn.reading import Reader, Structures
from atomnn.safeguards.packing import packing_numbers

MOST_PICKS = 10_000
_ATOMS_KEPT = 16  # Of each frame
_FRAMES_PER_ROUND, _ATOMS_PER_ROUND = 1000, 2_000_000  # Newcomers that wait before the pool is thinned
_SPARE = 100  # Frames that outlast a round beyond those asked for, since later frames change the order
_REPEAT = 1e-4  # A frame that keeps less of its novelty repeats one that was picked.


class _Candidate(NamedTuple):
    """rows: [`_ATOMS_KEPT`, features], and species: [`_ATOMS_KEPT`]. A smaller frame repeats its atoms."""

    frame: Frame
    image: Atoms
    rows: Tensor
    species: Tensor


def select(
    potential: Potential | PathLike, images: Structures, n: int, *, cell_atoms: int | None = None, **options: Any
) -> list[Atoms]:
    """The `n` frames most worth labelling, best first and without labels. The others stream through.

    Each has `selected_from` and `selected_index` in its `info`. Frames of over 300 atoms, or `cell_atoms` if that is
    more, give periodic cuts of at most `cell_atoms`. `options` are those of `atomnn.read`.
    """
    n, reader = integer(1, MOST_PICKS)("n", n), Reader(Reading.checked(options))
    most = Learning.checked({"cell_atoms": cell_atoms}).cell_atoms
    if not isinstance(potential, Potential):
        potential = load(potential)
    if potential.cutoff is None:
        raise InputError("this model takes precomputed features, so it cannot select among structures")
    if potential.record["training"]["uncertainty"] == "none":
        raise InputError("the model is from an unfinished run, so it cannot tell what is new to it")
    picked = in_small_cells(most_novel(potential, images, n, reader), n, most, potential, np.random.default_rng(0))
    if len(picked) < n:
        warn(f"{n} frames were asked for, but the input holds only {counted(len(picked), 'distinct frame')}")
    return picked


def most_novel(potential: Potential, images: Structures, n: int, reader: Reader) -> list[Atoms]:
    """At most `n` whole frames."""
    pool: list[_Candidate] = []
    n_frames = n_atoms = 0
    for candidate in _candidates(potential, _prepared(potential, reader, images)):
        pool.append(candidate)
        n_frames, n_atoms = n_frames + 1, n_atoms + len(candidate.frame)
        if n_frames >= max(n, _FRAMES_PER_ROUND) or n_atoms >= _ATOMS_PER_ROUND:
            pool, n_frames, n_atoms = _pick(pool, n + min(n, _SPARE)), 0, 0
    if not pool:
        raise InputError("there is no frame to select from")
    picked = _pick(pool, n)
    for candidate in picked:
        candidate.image.info |= {"selected_from": candidate.frame.source, "selected_index": candidate.frame.index}
    return [candidate.image for candidate in picked]


def _prepared(potential: Potential, reader: Reader, images: Structures) -> Iterator[tuple[Frame, Atoms, FrameArrays]]:
    """Frames with overlapping atoms are left out. They are the most novel of all, but no use as labels."""
    for frame, atoms in reader.structures(images):
        if overlaps([frame]):
            reader.notes.warn(frame.source, frame.index, "atoms overlap, as after a collapse, so it is left out")
        else:
            yield frame, reader.unlabelled(frame, atoms), potential.model.prepare(frame)


def _candidates(potential: Potential, prepared: Iterable[tuple[Frame, Atoms, FrameArrays]]) -> Iterator[_Candidate]:
    model = potential.model
    max_atoms = default_max_atoms(model.device)
    for batch in batches(prepared, max_atoms, lambda item: len(item[0])):
        atoms = Environments.join([arrays for *_, arrays in batch], len(potential.elements), model.device)
        parts = [_most_novel(potential, chunk) for chunk in atoms.chunks(max_atoms)]
        rows, species, image = (torch.cat(part).cpu() for part in zip(*parts, strict=True))
        places = _leaders(rows.norm(dim=1), image)
        for (frame, original, _), own in zip(batch, places, strict=True):
            yield _Candidate(frame, original, rows[own], species[own])


@torch.no_grad()
def _most_novel(potential: Potential, atoms: Environments) -> tuple[Tensor, Tensor, Tensor]:
    """The rows, species and images of each image's most novel atoms."""
    safeguards, limits = potential.safeguards, potential.safeguards.limits
    rows = safeguards.uncertainty.whitened(potential.model.descriptor.from_pairs(atoms).values, atoms).float()
    # The features hardly see a neighbour whose element the atom's own has never met, but that is news.
    met = torch.from_numpy(safeguards.coverage.met).to(rows.device)
    with_unmet = atoms.sublist_atoms[~met[atoms.species[atoms.sublist_atoms], atoms.sublist_species]].unique()
    least = rows.new_zeros(len(rows))
    least[with_unmet] = limits.novelty[np.isfinite(limits.novelty)].max(initial=1)
    # Nor do they see much once neighbours have left. There, an atom is as novel as its packing is strange.
    species = atoms.species.cpu().numpy()
    numbers = packing_numbers(atoms, potential.cutoff or 0, safeguards.packing.sizes).cpu().numpy()
    ratios = safeguards.packing.distances(numbers, species) / limits.mean_packing[species]
    by_packing = np.where((ratios > 1) & (numbers[:, 0] > 0), limits.mean_novelty[species], 0) * ratios
    least = least.maximum(rows.new_tensor(by_packing))
    rows *= (least / rows.norm(dim=1).clamp(min=1e-6)).clamp(min=1)[:, None]
    kept = _leaders(rows.norm(dim=1), atoms.image).unique()
    return rows[kept], atoms.species[kept], atoms.image[kept]


def _leaders(values: Tensor, image: Tensor) -> Tensor:
    """[images, `_ATOMS_KEPT`] the places of each image's largest values, going round again if it has too few."""
    order = values.argsort(descending=True, stable=True)
    order = order[image[order].argsort(stable=True)]
    sizes = image.unique(return_counts=True)[1][:, None]
    return order[sizes.cumsum(0) - sizes + torch.arange(_ATOMS_KEPT, device=sizes.device) % sizes]


def _pick(pool: list[_Candidate], n: int) -> list[_Candidate]:
    """At most `n`, each in turn the frame whose atoms have the most novelty left."""
    rows, species = torch.stack([c.rows for c in pool]), torch.stack([c.species for c in pool])
    squares = rows.square().sum(2).clamp(min=1e-12)
    shares, wholes, picked = torch.ones_like(squares), squares.sum(1), []
    for _ in range(min(n, len(pool))):
        left = (squares * shares**2).sum(1)
        left[left < _REPEAT**2 * wholes] = 0
        best = int(left.argmax())
        if not left[best]:
            break
        picked.append(pool[best])
        likeness = (rows @ (2 * rows[best].T)).div_(squares[:, :, None] + squares[best])
        likeness *= species[:, :, None] == species[best]
        shares = torch.minimum(shares, 1 - likeness.amax(2))
        shares[best] = 0
    return picked
