"""The words for what the guard finds."""

from collections.abc import Iterator

import numpy as np

from atomnn.engine.guard import ARRANGED, BELOW_FLOOR, FEW, LONE, LOPSIDED, MANY, SQUEEZED, UNKNOWN, UNMET, Guard
from atomnn.engine.results import AtomResults
from atomnn.errors import counted, listed

OUTSIDE = "outside what the model knows"
ADVICE = (
    "do not trust the result, but label frames like this one and train again with them (atomnn learn --from does "
    "both, and atomnn select picks)"
)
# A count of neighbours may go in the braces.
CAUSES = {
    SQUEEZED: "so close to others that the ZBL repulsion takes over",
    FEW: "with too few neighbours{}, as in a cluster or a stretched cell, or at a surface",
    MANY: "with too many neighbours{}, as under pressure",
    LOPSIDED: "with neighbours more to one side than in training, as at a surface or a broken bond",
    BELOW_FLOOR: "with an energy so far below any in training that the floor holds it up",
    ARRANGED: (
        "with neighbours arranged as they never were in training, as in another phase, under strain or when hotter"
    ),
}
OFFSET = "it has an arbitrary offset, so compare it only with energies of the same composition"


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
    cause = next(cause for cause in CAUSES if (flags & cause).any())
    atom = worst[(flags[worst - start] & cause).argmax()]
    bound = f"least {guard.fewest[species[atom]]:.2g}" if cause == FEW else f"most {guard.most[species[atom]]:.2g}"
    text = CAUSES[cause].format(f" (a weighted count of {atoms.counts[atom]:.2g}, where training had at {bound})")
    return f"{who} {'are' if len(unknown) > 1 else 'is'} {OUTSIDE}, {text}; {ADVICE}"


def local_gaps(
    elements: list[str], species: np.ndarray, atoms: AtomResults, flags: np.ndarray
) -> Iterator[tuple[int, str]]:
    """What an atom's own neighbours show the training data to lack, each with the first atom of which it is true."""
    found = np.flatnonzero(flags & LONE)
    for atom in found[firsts(species[found])]:
        symbol = elements[species[atom]]
        text = f"the model was not given the energy of a lone {symbol}, so the energy means nothing"
        yield atom, f"an atom of {symbol} has no neighbour within the cutoff, and {text}"
    found = np.flatnonzero(flags & UNMET)
    for atom in found[firsts(species[found] * len(elements) + atoms.unmet_species[found])]:
        a, b = sorted((species[atom], atoms.unmet_species[atom]))
        yield atom, f"{elements[a]} and {elements[b]} are neighbours, which they never were in training"


def unfixed(elements: list[str], counts: np.ndarray) -> str:
    formula = "".join(f"{symbol}{n:.0f}" for symbol, n in zip(elements, counts, strict=True) if n)
    return f"the training energies do not fix the energy of the composition {formula}: {OFFSET}"


def firsts(rows: np.ndarray) -> np.ndarray | slice:
    """Where each distinct row first stands."""
    return np.unique(rows, axis=0, return_index=True)[1] if len(rows) > 1 else slice(None)
