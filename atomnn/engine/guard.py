"""Telling when atoms have left what the model knows."""

import numpy as np

from atomnn.engine.results import AtomResults
from atomnn.errors import counted, listed
from atomnn.jit.launch import expect_shapes, kernel
from atomnn.safeguards import Safeguards
from atomnn.safeguards.limits import SMALL_FRAME
from atomnn.safeguards.packing import IMBALANCE

_ADVICE = (
    "label frames like this one and train again with them (atomnn learn --from does both, and atomnn select picks)"
)


class Guard:
    """`elements` are the model's."""

    def __init__(self, elements: list[str], safeguards: Safeguards) -> None:
        self._elements, self._safeguards, columns = elements, safeguards, vars(safeguards.limits)
        self._limits = np.array(list(zip(*columns.values(), strict=True)), [(name, float) for name in columns])

    def unknown_atoms(self, atoms: AtomResults, species: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The atoms that are beyond a limit, squeezed or below the floor, in order. `sizes` are those of the frames.

        `Coverage.local_gaps` speaks for an atom that has no neighbour at all.
        """
        expect_shapes(species=(species, (sizes.sum(),)), results=(atoms.novelty, species.shape))
        unknown = atoms.squeezed | atoms.below_floor
        _mark(self._limits, species, sizes, atoms.nearest, atoms.novelty, atoms.packing, atoms.counts, unknown)
        return unknown.nonzero()[0]

    def describe(self, atoms: AtomResults, species: np.ndarray, unknown: np.ndarray, first: int | None) -> str:
        """A sentence that names unknown atoms, worst first, counting from `first`. None gives only their elements."""
        limits, own = self._safeguards.limits, species[unknown]
        ratios = np.maximum(atoms.novelty[unknown] / limits.novelty[own], atoms.packing[unknown] / limits.packing[own])
        worst = unknown[np.argsort(-ratios, kind="stable")]
        if first is None:
            who = f"{counted(len(unknown), 'atom')} of {listed([self._elements[k] for k in np.unique(own)])}"
        else:
            names = [f"{i - first} ({self._elements[species[i]]})" for i in worst]
            who = f"atom{'s' * (len(worst) > 1)} {listed(names)}"
        verb, cause = "are" if len(unknown) > 1 else "is", self._cause(atoms, species, worst)
        return f"{who} {verb} outside what the model knows, {cause}; do not trust the result, but {_ADVICE}"

    def _cause(self, atoms: AtomResults, species: np.ndarray, worst: np.ndarray) -> str:
        if atoms.squeezed[worst].any():
            return "so close to others that the ZBL repulsion takes over"
        counts, own, highest = atoms.counts[worst], species[worst], self._safeguards.packing.highest
        fewest, most = self._safeguards.coverage.fewest[own], (highest[own, 0] / 8) ** 8
        if (few := counts < fewest).any():
            text = f"a weighted count of {counts[few][0]:.2g}, where training had at least {fewest[few][0]:.2g}"
            return f"with too few neighbours ({text}), as in a cluster or a stretched cell, or at a surface"
        if (many := counts > most).any():
            text = f"a weighted count of {counts[many][0]:.2g}, where training had at most {most[many][0]:.2g}"
            return f"with too many neighbours ({text}), as under pressure"
        if (atoms.imbalance[worst] > highest[own, IMBALANCE]).any():
            return "with neighbours more to one side than in training, as at a surface or a broken bond"
        if atoms.below_floor[worst].any():
            return "with an energy so far below any in training that the floor holds it up"
        return (
            "with neighbours arranged as they never were in training, as in another phase, under strain or when hotter"
        )


@kernel
def _mark(
    limits: np.ndarray,
    species: np.ndarray,
    sizes: np.ndarray,
    nearest: np.ndarray,
    novelty: np.ndarray,
    packing: np.ndarray,
    counts: np.ndarray,
    unknown: np.ndarray,
) -> None:
    """Compiled, since a dozen NumPy calls would be a tenth of a small molecule's step.

    `limits` has a record for each element. Where a mean over a frame is beyond its limit, so are some of its atoms, and
    those are marked.
    """
    stop = 0
    for size in sizes:
        start, stop = stop, stop + size
        n_atoms, total_novelty, total_packing = 0, 0.0, 0.0
        for i in range(start, stop):
            if nearest[i] < np.inf:
                own = limits[species[i]]
                n_atoms += 1
                total_novelty += novelty[i] / own.mean_novelty
                total_packing += (packing[i] / own.mean_packing) ** 2
        growth = np.log(max(size / SMALL_FRAME, 1))
        for i in range(start, stop):
            own = limits[species[i]]
            excess = max(novelty[i] / own.novelty, packing[i] / own.packing)
            beyond = (excess > 1 and np.log(excess) > growth * own.growth) or counts[i] < own.count
            beyond |= total_novelty > n_atoms and novelty[i] > own.mean_novelty
            beyond |= total_packing > n_atoms and packing[i] > own.mean_packing
            unknown[i] |= beyond and nearest[i] < np.inf
