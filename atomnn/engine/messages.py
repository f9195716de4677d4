"""The words for what the guard finds."""

from collections.abc import Iterator

import numpy as np

from atomnn.engine.guard import ARRANGED, BELOW_FLOOR, FEW, LONE, LOPSIDED, MANY, SQUEEZED, UNKNOWN, UNMET, Guard
from atomnn.errors import counted, listed
from atomnn.kernels.cpu.arguments import AtomResults

OUTSIDE = "outside what the model knows"
ADVICE = (
    "do not trust the result. If the structure is intended, label frames like it and train again: atomnn select picks "
    "such frames, and atomnn learn --from also labels them and trains"
)
# Each says what was measured, and not what may have brought it about. Coordination numbers may go in the braces.
CAUSES = {
    SQUEEZED: "so close to other atoms that the short-range ZBL repulsion takes over from the network",
    FEW: "with fewer or more distant neighbours than in the training data{}",
    MANY: "with more or closer neighbours than in the training data{}",
    LOPSIDED: "with neighbours more to one side than in the training data",
    BELOW_FLOOR: "with an energy so far below any in the training data that it was raised to a lower limit",
    ARRANGED: "with neighbours at distances or angles unlike those in the training data",
}
UNDETERMINED = (
    "the training data do not determine the energy of {}, since their own compositions vary too little. It has an "
    "arbitrary offset, so compare it only with energies of the same composition"
)
_NOTABLE = 1.05  # A coordination number within this factor of the training data's does not explain a warning.


def unknown_atoms(
    guard: Guard, elements: list[str], species: np.ndarray, atoms: AtomResults, flags: np.ndarray, first: int | None
) -> str:
    """A sentence that names them, worst first. `flags` starts at atom `first`; with None, only elements are named."""
    unknown = np.flatnonzero(flags & UNKNOWN) + (start := first or 0)
    own = species[unknown]
    ratios = np.maximum(atoms.novelty[unknown] / guard.novelty[own], atoms.packing[unknown] / guard.packing[own])
    worst = unknown[np.argsort(-ratios, kind="stable")]
    if first is None:
        who = f"{counted(len(unknown), 'atom')} of {listed([elements[k] for k in np.unique(own)])}"
    else:
        who = f"atom{'s' * (len(worst) > 1)} {listed([f'{i - first} ({elements[species[i]]})' for i in worst])}"
    text = _cause(guard, elements, species[unknown], atoms.counts[unknown], flags[unknown - start])
    return f"{who} {'are' if len(unknown) > 1 else 'is'} {OUTSIDE}, {text}; {ADVICE}"


def _cause(guard: Guard, elements: list[str], species: np.ndarray, counts: np.ndarray, flags: np.ndarray) -> str:
    """The most telling one among these unknown atoms."""
    for cause in (cause for cause in CAUSES if (flags & cause).any()):
        if cause not in (FEW, MANY):
            return CAUSES[cause]
        bounds = (guard.fewest if cause == FEW else guard.most)[species]
        margins = _NOTABLE * counts - bounds if cause == FEW else _NOTABLE * bounds - counts
        if margins[atom := margins.argmin()] < 0:
            numbers = (
                f" (one {elements[species[atom]]} has a distance-weighted coordination number of {counts[atom]:.3g}, "
                f"and the {'lowest' if cause == FEW else 'highest'} in training was {bounds[atom]:.3g})"
            )
            return CAUSES[cause].format(numbers if np.isfinite(bounds[atom]) else "")
    return CAUSES[ARRANGED]


def local_gaps(
    elements: list[str], species: np.ndarray, atoms: AtomResults, flags: np.ndarray
) -> Iterator[tuple[int, str]]:
    """What an atom's own neighbours show the training data to lack, each with the first atom of which it is true."""
    found = np.flatnonzero(flags & LONE)
    for atom in found[firsts(species[found])]:
        symbol = elements[species[atom]]
        text = f"training was not given the energy of a lone {symbol}, so do not trust the energy"
        yield atom, f"an atom of {symbol} has no neighbour within the cutoff, and {text}"
    found = np.flatnonzero(flags & UNMET)
    for atom in found[firsts(species[found] * len(elements) + atoms.unmet_species[found])]:
        a, b = sorted((species[atom], atoms.unmet_species[atom]))
        text = "are neighbours, which they never were in the training data; do not trust the result"
        yield atom, f"{elements[a]} and {elements[b]} {text}"


def unfixed(elements: list[str], counts: np.ndarray) -> str:
    formula = "".join(f"{symbol}{n:.0f}" for symbol, n in zip(elements, counts, strict=True) if n)
    return UNDETERMINED.format(f"the composition {formula}")


def firsts(rows: np.ndarray) -> np.ndarray | slice:
    """Where each distinct row first stands."""
    return np.unique(rows, axis=0, return_index=True)[1] if len(rows) > 1 else slice(None)
