"""Training the student on all the labels so far."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms

from atomnn.errors import AtomnnWarning, ValidationWarning
from atomnn.learning.simulation import MOST_FORCE
from atomnn.learning.stopping import UNEXPLORED
from atomnn.learning.systems import System
from atomnn.options import Learning
from atomnn.potential import Potential
from atomnn.reading import keys
from atomnn.training import train

# Atoms that training sees: the least, the epochs that a larger set gets, and the most
_IN_A_ROUND, _AT_THE_END = (4e4, 10, 2e6), (2.8e5, 40, 5e6)
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 1500
_COLLISION = 1000.0  # eV/Å
_STATIC = 30.0  # The weight of the energy of a structure that a property rests on
# The values of config_type
KINDS = "solid", "liquid", "vacancy", "surface", "alloy", "molecule", "own", "job", "visited", *UNEXPLORED
_NEIGHBOURS, _HIDDEN = 60, [32, 32]


def is_wild(atoms: Atoms) -> bool:
    """Whether a label shows that its frame was absurd after all. The user's own runs may have collisions."""
    is_users = atoms.info.get("config_type") in ("own", "job", "visited")
    return bool(np.abs(atoms.get_forces()).max() > (_COLLISION if is_users else 2 * MOST_FORCE))


def first_cutoff(systems: Sequence[System]) -> float | None:
    """Charges make a compound's forces reach further than a metal's. None leaves the choice to training."""
    volumes = [
        system.atoms.get_volume() / len(system.atoms)
        for system in systems
        if system.is_plain_solid and not system.is_metal and len(set(system.atoms.numbers)) > 1
    ]
    return round(float(np.clip(np.cbrt(_NEIGHBOURS * max(volumes) * 3 / (4 * np.pi)), 5, 6.3)), 1) if volumes else None


def _settings(training: list[Atoms], roughness: float, is_last: bool) -> dict[str, Any]:
    """A few frames want small batches. What the student cannot fit acts as noise, and calls for weight decay."""
    least, epochs, most = _AT_THE_END if is_last else _IN_A_ROUND
    n_atoms = sum(map(len, training))
    size = n_atoms / len(training)
    return {
        "epochs": int(np.clip(np.clip(epochs * n_atoms, least, most) / n_atoms, _FEWEST_EPOCHS, _MOST_EPOCHS)),
        "batch_size": max(1, round(np.clip(n_atoms / 80, 130, 250) / size)),
        "weight_decay": round(float(np.clip(1.3 * roughness, 0.03, 0.25)) * min(1, 6000 / n_atoms) ** 0.75, 5),
        "energy_weight": max(30, round(size)),
    }


def next_student(
    before: Potential | None,
    given: list[Atoms],
    labelled: list[Atoms],
    options: Learning,
    roughness: float,
    is_last: bool,
) -> tuple[Potential, list[str]]:
    """With training's warnings about the labels. `roughness` is the force error over the forces."""
    frames = [_named(atoms, "labels.xyz", k) for k, atoms in enumerate(given)] + list(map(_weighted, labelled))
    settings, own = _settings(frames, roughness, is_last), options.training or {}
    settings |= {"seed": options.seed, "threads": options.threads}
    if before is None:
        settings |= {"preset": options.preset, "cutoff": options.cutoff}
        settings |= {"hidden": _HIDDEN} if options.preset == "default" else {}
    settings |= own | ({} if is_last else {"epochs": min(settings["epochs"], own.get("epochs") or _MOST_EPOCHS)})
    if weights := settings.get("group_weights"):  # Some kinds come only in later rounds.
        present = {atoms.info.get("config_type") for atoms in frames}
        settings["group_weights"] = {kind: weight for kind, weight in weights.items() if kind in present}
    with warnings.catch_warnings(record=True, action="always") as caught:
        student = train(frames, init=before, validation=0, progress=False, **settings)
    # Fresh labels say more than a validation set would.
    kinds = [
        text for text in caught if issubclass(text.category, AtomnnWarning) and text.category is not ValidationWarning
    ]
    return student, [
        str(text.message) for text in kinds if "learning_rate" in own or "learning_rate" not in str(text.message)
    ]


def _named(atoms: Atoms, name: str, index: int | None) -> Atoms:
    """So that training's warnings point to something that the user can find."""
    image = copy.copy(atoms)
    image.info = atoms.info | {keys.NAME: (name, index)}
    return image


def _weighted(atoms: Atoms) -> Atoms:
    image = _named(atoms, f"job {atoms.info.get('job', 0):04}", None)
    if (largest := np.abs(atoms.get_forces()).max()) > 2 * MOST_FORCE:
        image.info["weight"] = (MOST_FORCE / largest) ** 2  # Or one collision would outweigh all other frames
    if atoms.info.get("config_type") == "properties":
        image.info["energy_weight"] = _STATIC
    return image
