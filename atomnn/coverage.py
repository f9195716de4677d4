"""What the training data held, so that a prediction that rests on something else can say so."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from atomnn.environments import FrameArrays
from atomnn.model import Architecture

# Singular values of the compositions below this share of the largest are rounding.
RANK_TOLERANCE = 1e-10


@dataclass(frozen=True)
class Coverage:
    """All arrays follow the order of the model's elements.

    unfixed: [elements, elements] the projector on compositions whose energy the training energies leave open
    met:     [elements, elements] whether the two were ever within the cutoff of each other
    alone:   [elements] whether an atom was ever without a neighbour
    """

    unfixed: np.ndarray
    met: np.ndarray
    alone: np.ndarray

    def gaps(self, frame: FrameArrays, architecture: Architecture) -> Iterator[str]:
        """A sentence for each way in which the training data do not cover a frame."""
        elements = np.array(architecture.elements)
        counts = np.bincount(frame.species, minlength=len(elements))
        if "cutoff" in architecture.descriptor_settings:
            lone = np.bincount(frame.species[frame.shell_counts == 0], minlength=len(elements))
            if lone.any():
                exact = np.isin(elements, list(architecture.isolated_energies))
                counts -= lone * exact
                for symbol in elements[(lone > 0) & ~exact & ~self.alone]:
                    yield (
                        f"an atom of {symbol} has no neighbour within the cutoff, and the model was not given the "
                        f"energy of a lone {symbol}, so the energy means nothing"
                    )
            if not self.met.all():
                for a, b in zip(*np.nonzero(np.triu(meetings(frame, len(elements)) & ~self.met)), strict=True):
                    yield f"{elements[a]} and {elements[b]} are neighbours, which they never were in training"
        if np.abs(self.unfixed @ counts).max() > 1e-4:
            formula = "".join(f"{symbol}{count}" for symbol, count in zip(elements, counts, strict=True) if count)
            yield (
                f"the training energies do not fix the energy of the composition {formula}: it has an arbitrary "
                "offset, so compare it only with energies of the same composition"
            )


def meetings(frame: FrameArrays, n_elements: int) -> np.ndarray:
    """[elements, elements] which pairs of elements are neighbours in a frame."""
    met = np.zeros((n_elements, n_elements), bool)
    met[np.repeat(frame.species, frame.shell_counts), frame.shell_species] = True
    return met


def unfixed_compositions(compositions: np.ndarray) -> np.ndarray:
    """The projector on what is left open by the energies of frames with these [frames, elements] counts."""
    # Distinct ratios only, so that a million frames of one do not drown a single frame of another.
    distinct = np.unique(compositions / compositions.sum(1, keepdims=True), axis=0)
    return np.eye(compositions.shape[1]) - np.linalg.pinv(distinct, rcond=RANK_TOLERANCE) @ distinct
