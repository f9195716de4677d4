"""Training the student on all the labels so far."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms

from atomnn.errors import AtomnnWarning, ValidationWarning
from atomnn.learning.simulation import MOST_FORCE
from atomnn.learning.stopping import UNEXPLORED
from atomnn.options import Learning
from atomnn.potential import Potential
from atomnn.training import train

# Atoms that training sees: the least, the epochs that a larger set gets, and the most
_IN_A_ROUND, _AT_THE_END = (1.5e5, 30, 2e6), (9e5, 120, 5e6)
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 1500
_EVERY_PICK, _EVERY_GIVEN = 12, 20


def is_wild(atoms: Atoms) -> bool:
    """Whether a label shows that its frame was absurd after all."""
    return bool(np.abs(atoms.get_forces()).max() > 2 * MOST_FORCE)


def split(given: Sequence[Atoms], labelled: Sequence[Atoms]) -> tuple[list[Atoms], list[Atoms]]:
    """For training and for validation. A frame keeps its side, so no student has ever fitted those that validate."""
    training: list[Atoms] = []
    validation: list[Atoms] = []
    for k, atoms in enumerate(given):
        is_known = set(atoms.numbers) <= {z for other in training[-_EVERY_GIVEN:] for z in other.numbers}
        (validation if k % _EVERY_GIVEN == _EVERY_GIVEN - 1 and is_known and len(atoms) > 1 else training).append(atoms)
    for atoms in labelled:
        is_held = atoms.info["job"] % _EVERY_PICK == 0 and atoms.info["config_type"] not in UNEXPLORED
        if not is_wild(atoms):
            (validation if is_held else training).append(atoms)
    return training, validation


def school(
    before: Potential | None, training: list[Atoms], validation: list[Atoms], options: Learning, is_last: bool
) -> tuple[Potential, list[str]]:
    """The next student, and training's warnings about the labels."""
    least, epochs, most = _AT_THE_END if is_last else _IN_A_ROUND
    n_atoms = sum(map(len, training))
    epochs = int(np.clip(np.clip(epochs * n_atoms, least, most) / n_atoms, _FEWEST_EPOCHS, _MOST_EPOCHS))
    settings: dict[str, Any] = {"preset": options.preset, "cutoff": options.cutoff} if before is None else {}
    settings |= {"epochs": epochs, "seed": options.seed, "threads": options.threads}
    settings |= {name: value for name, value in (options.training or {}).items() if is_last or name != "epochs"}
    with warnings.catch_warnings(record=True, action="always") as caught:
        student = train(training, init=before, validation=validation or 0, progress=False, **settings)
    # Fresh labels say more than this validation does.
    kinds = [own for own in caught if issubclass(own.category, AtomnnWarning) and own.category is not ValidationWarning]
    return student, [str(own.message) for own in kinds]
