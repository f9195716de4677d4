"""Telling when atoms have left what the model knows."""

import numpy as np

from atomnn.engine.results import AtomResults
from atomnn.errors import counted, listed
from atomnn.safeguards import Safeguards


def unknown_atoms(safeguards: Safeguards, atoms: AtomResults, species: np.ndarray) -> np.ndarray:
    """The atoms that are too novel, have too few neighbours, or are squeezed or below the floor, in order.

    Features stay bounded as neighbours leave, so novelty alone can miss a small cluster. `Coverage.local_gaps` speaks
    for an atom that has no neighbour at all.
    """
    limits = safeguards.limits
    beyond = (atoms.novelty > limits.novelty[species]) | (atoms.counts < limits.count[species])
    return np.flatnonzero((beyond & (atoms.nearest < np.inf)) | atoms.squeezed | atoms.below_floor)


def describe(
    elements: list[str], species: np.ndarray, atoms: AtomResults, unknown: np.ndarray, first: int | None
) -> str:
    """A sentence that names unknown atoms, worst first, counting from `first`. None gives only their elements."""
    if first is None:
        who = f"{counted(len(unknown), 'atom')} of {listed([elements[k] for k in np.unique(species[unknown])])}"
    else:
        worst = unknown[np.argsort(-atoms.novelty[unknown], kind="stable")]
        who = f"atom{'s' * (len(worst) > 1)} " + listed([f"{i - first} ({elements[species[i]]})" for i in worst])
    cause = ", so close to others that the ZBL repulsion takes over" * bool(atoms.squeezed[unknown].any())
    return f"{who} {'are' if len(unknown) > 1 else 'is'} outside what the model knows{cause}; do not trust the result"
