"""Fitting a trained model's safeguards: the range of its features and energies, and the errors to expect."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import torch

from atomnn.base.process_group import ProcessGroup
from atomnn.geometry.environments import Environments
from atomnn.model.energy import Model
from atomnn.safeguards import Safeguards
from atomnn.safeguards.coverage import Coverage
from atomnn.safeguards.limits import Limits
from atomnn.safeguards.uncertainty import Uncertainty
from atomnn.training.dataset import Dataset
from atomnn.training.feature_ranges import FeatureRanges
from atomnn.training.passes import totals_of

_MOST_FEATURES = 1024  # Of more, an even sample is used.
_MOST_TRAINING_ATOMS = 30_000  # Whose force errors are computed
_LEAST_VARIANCE = 1e-3  # Of standardised features, for data in which nothing moves
_POWERS = 0.0, 0.1, 0.2, 0.3, 0.4, 0.5


class Sample(NamedTuple):
    """Atoms with labelled forces: [atoms] species and novelty, and [atoms, 3] predicted forces and their errors."""

    species: np.ndarray
    novelty: np.ndarray
    forces: np.ndarray
    errors: np.ndarray

    @classmethod
    def of(cls, model: Model, dataset: Dataset, spread: Uncertainty, frames: np.ndarray, max_atoms: int) -> Self:
        parts = [(np.empty(0, np.int64), np.empty(0), np.empty((0, 3)), np.empty((0, 3)))]
        for batch in dataset.batches(frames[dataset.counts[frames, 1] > 0], max_atoms):
            forces = totals_of(model, dataset, batch, max_atoms)["force"]
            chunks = batch.atoms.chunks(max_atoms)
            novelty = torch.cat([spread.novelty(model.descriptor.from_pairs(atoms).values, atoms) for atoms in chunks])
            tensors = batch.atoms.species, novelty, forces, forces - batch.labels["force"].values
            known = batch.labels["force"].scales[:, 0].cpu().numpy() > 0
            parts.append(cls(*(tensor.cpu().numpy()[known] for tensor in tensors)))
        return cls(*dataset.world.gather(*map(np.concatenate, zip(*parts, strict=True))))


@torch.no_grad()
def fit_safeguards(
    model: Model, dataset: Dataset, coverage: Coverage, fitted: np.ndarray, max_atoms: int, scale: float
) -> tuple[Safeguards, int]:
    """From the `fitted` frames of both sets. Also returns the number of validation atoms that calibrate the errors.

    With no labelled force at all, the size of an error is guessed to be `scale`, that of an atom's energy, over 1 Å.
    """
    model.eval()
    training, validation = np.intersect1d(fitted, dataset.training), np.intersect1d(fitted, dataset.validation)
    spread = _spread(model, dataset.chunks(training, max_atoms), dataset.world)
    rows = np.ones(len(spread.size))
    ranges = FeatureRanges(model, dataset, fitted, max_atoms)
    packing, reach = ranges.packing(spread)

    training = np.random.default_rng(0).permutation(training[dataset.counts[training, 1] > 0])
    training = next(dataset.pack(training, _MOST_TRAINING_ATOMS), training)
    seen, unseen = (Sample.of(model, dataset, spread, frames, max_atoms) for frames in (training, validation))
    uncertainty = replace(spread, size=scale * rows, force_scale=scale * rows)
    if len(seen.forces) or len(unseen.forces):
        uncertainty = fit_errors(spread, seen, unseen)
    parts = {"floor": ranges.floor(), "uncertainty": uncertainty, "packing": packing}
    parts["limits"] = Limits.around(coverage.fewest, reach)
    return replace(Safeguards.unfitted(model, coverage), **parts), len(unseen.errors)  # type: ignore[arg-type]


def fit_errors(spread: Uncertainty, seen: Sample, unseen: Sample) -> Uncertainty:
    """With the size, the power and the scale of the forces filled in.

    Training atoms are many, so they help to say how the error varies with the element and the force. But theirs are
    too small, so the validation atoms alone set the scale, if there are any.
    """
    species, novelty, forces, errors = map(np.concatenate, zip(seen, unseen, strict=True))
    ones = np.ones(len(spread.size))
    law = replace(spread, size=ones, force_scale=max(float(np.sqrt(np.mean(forces**2))), 1e-3) * ones)
    held = (np.arange(len(species)) >= len(seen.species)).astype(int)
    weights = np.where(held, 1, min(1, max(held.sum(), 300) / max(len(seen.species), 1)))
    # Without the floor, atoms whose force is zero by symmetry would decide the fit. Each element has its own, from its
    # other atoms and one average atom, since a common floor would hide how much smaller one element's errors are.
    squares = np.mean(errors**2, 1)
    average = np.average(squares, weights=weights)
    totals, numbers = (np.bincount(species, weights * w, len(ones)) for w in (squares, squares > 1e-6 * average))
    lengths = np.sqrt(squares + 0.01 * ((totals + average) / (numbers + 1))[species] + 1e-12)

    def fit(power: float) -> tuple[float, float, np.ndarray]:
        """The negative log-likelihood of exponentially distributed lengths, and the elements' relative sizes."""
        expected = replace(law, power=power * ones).errors(novelty, forces, species)
        expected *= (np.bincount(held, weights * lengths / expected) / np.bincount(held, weights).clip(1e-9))[held]
        # The added 1 keeps an element with few atoms near the others.
        sums, counts = (np.bincount(species, w, len(ones)) + 1 for w in (weights * lengths / expected, weights))
        return float(weights @ np.log(expected * (sums / counts)[species])), power, sums / counts

    _, power, sizes = min(map(fit, _POWERS), key=lambda found: found[0])
    law = replace(law, size=sizes, power=power * ones)
    last = held == held.max()
    return law.scaled_to(errors[last], law.errors(novelty, forces, species)[last], least=1e-6)


def _spread(model: Model, chunks: Iterator[Environments], world: ProcessGroup) -> Uncertainty:
    """The centre, scale and axes of each element's features."""
    descriptor = model.descriptor
    used = slice(None, None, -(-descriptor.n_features // _MOST_FEATURES))
    shift, units = descriptor.mean[:, used].double(), descriptor.scale[:, used].double()
    # A feature that is hidden from the network was constant in training, so any change in it is news.
    units, width = units.masked_fill(units == 0, 1), units.shape[1]
    moments = units.new_zeros(len(units), width + 1, width + 1)
    for atoms in chunks:
        groups = descriptor.from_pairs(atoms).values[:, used].split(list(atoms.element_counts))
        for element in np.flatnonzero(atoms.element_counts):
            rows = torch.nn.functional.pad((groups[element] - shift[element]) * units[element], (0, 1), value=1)
            moments[element] += rows.T @ rows
    moments = world.total(moments.cpu())
    moments /= moments[:, -1:, -1:].clamp(min=1)
    mean, shift, units = moments[:, -1, :-1], shift.cpu(), units.cpu()
    variances, directions = torch.linalg.eigh(moments[:, :-1, :-1] - mean[:, :, None] * mean[:, None])

    spread = Uncertainty.unknown(model)
    kept, variances = spread.axes.shape[2], variances.clamp(min=0) + _LEAST_VARIANCE
    rest = variances[:, : max(width - kept, 1)].mean(1, keepdim=True)
    spread.centre[:, used], spread.scale[:, used] = (
        (shift + mean / units).numpy(),
        (units / (width * rest).sqrt()).numpy(),
    )
    spread.axes[:, used] = (
        directions[..., -kept:] * (1 - rest / variances[:, -kept:]).clamp(min=0).sqrt()[:, None]
    ).numpy()
    return spread
