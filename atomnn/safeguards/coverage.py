"""What the training data held, so that a prediction that rests on something else can say so."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from atomnn.geometry.environments import FrameArrays


@dataclass(frozen=True)
class Coverage:
    """All arrays follow the order of the model's elements.

    unfixed:  [elements, elements] the projector on compositions whose energy the training energies leave open
    met:      [elements, elements] whether the two were ever within the cutoff of each other
    alone:    [elements] whether an atom was ever without a neighbour
    shortest: [elements, elements] the shortest distance in Å, or infinity; validation frames count too
    crowding: [] the largest smooth count of neighbours, Σ (1 − r²/r_c²)², likewise
    fewest:   [elements] the smallest such count of an atom that has a neighbour, likewise
    """

    unfixed: np.ndarray
    met: np.ndarray
    alone: np.ndarray
    shortest: np.ndarray
    crowding: np.ndarray
    fewest: np.ndarray

    @classmethod
    def none(cls, n_elements: int) -> Self:
        """That of no data."""
        met, fewest = np.zeros((n_elements, n_elements), bool), np.full(n_elements, np.inf)
        return cls(np.eye(n_elements), met, met[0].copy(), np.full(met.shape, np.inf), np.array(0.0), fewest)


class Extremes(NamedTuple):
    """What frames add to `Coverage`. Those of several frames are the concatenation of theirs.

    pairs:    [pairs, 3] a frame, and two elements that are neighbours in it
    shortest: [pairs] their shortest distance
    elements: [present, 3] a frame, an element in it, and whether one of its atoms has no neighbour
    counts:   [present, 2] the smallest smooth count of those that have neighbours, and the largest
    """

    pairs: np.ndarray
    shortest: np.ndarray
    elements: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, indices: np.ndarray, frames: Sequence[FrameArrays], cutoff: float) -> Self:
        """Of the frames with these indices."""
        joined, owners = FrameArrays.join(frames), indices.repeat([len(frame.species) for frame in frames])
        atoms, species = np.arange(len(owners)).repeat(joined.sublist_counts), joined.species
        counts: np.ndarray = np.zeros(len(owners))
        nearest = np.empty(0, joined.vectors.dtype)
        if len(atoms):
            squares = np.einsum("px,px->p", joined.vectors, joined.vectors)
            starts = joined.pair_counts.cumsum() - joined.pair_counts
            counts = np.bincount(atoms, np.add.reduceat((1 - squares / cutoff**2) ** 2, starts), len(owners))
            nearest = np.sqrt(np.minimum.reduceat(squares, starts))
        keys = owners * 256 + species
        pairs, shortest = _minima(keys[atoms] * 256 + joined.sublist_species, nearest)
        elements, fewest = _minima(keys, np.where(joined.sublist_counts > 0, counts, np.inf))
        alone = np.isin(elements, keys[joined.sublist_counts == 0])
        return cls(
            np.column_stack([*np.divmod(pairs // 256, 256), pairs % 256]),
            shortest,
            np.column_stack([*np.divmod(elements, 256), alone]),
            np.column_stack([fewest, -_minima(keys, -counts)[1]]),
        )

    def coverage(self, unfixed: np.ndarray, trained: np.ndarray, fitted: np.ndarray) -> Coverage:
        """`met` and `alone` are of the `trained` frames, and the distances and counts of the `fitted` ones."""
        met, alone = np.zeros(unfixed.shape, bool), np.zeros(len(unfixed), bool)
        frames, first, second = self.pairs.T
        met[tuple(self.pairs[np.isin(frames, trained), 1:].T)] = True
        shortest, rows = np.full(met.shape, np.inf), np.isin(frames, fitted)
        np.minimum.at(shortest, (first[rows], second[rows]), self.shortest[rows])
        frames, elements, lone = self.elements.T
        alone[elements[np.isin(frames, trained) & (lone > 0)]] = True
        fewest, rows = np.full(len(met), np.inf), np.isin(frames, fitted)
        np.minimum.at(fewest, elements[rows], self.counts[rows, 0])
        crowding = np.array(self.counts[rows, 1].max(initial=0.0))
        return Coverage(unfixed, met, alone, np.minimum(shortest, shortest.T), crowding, fewest)


def _minima(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, and the least value of each."""
    order = np.argsort(values)
    distinct, firsts = np.unique(keys[order], return_index=True)
    return distinct, values[order[firsts]]
