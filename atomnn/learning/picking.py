"""Sharing a round's labels out among the kinds of frame, and picking within each."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from ase import Atoms

from atomnn.potential import Potential
from atomnn.reading import Reader
from atomnn.selection import most_novel

# How much there is to learn of each kind, beside the others
_WEIGHTS = {"solid": 2.0, "liquid": 4.0, "vacancy": 1.0, "surface": 1.5, "alloy": 1.5, "molecule": 4.0, "own": 9.0}


def pick(
    student: Potential,
    frames: Sequence[Atoms],
    count: int,
    errors: Mapping[str, float],
    factors: Mapping[str, float],
    random: np.random.Generator | None = None,
) -> list[Atoms]:
    """At most `count`. A kind gets more where the last round's force `errors` were larger, and by its `factors`.

    The hottest frames are always the most novel, so without shares no label would go to the cold crystal. With
    `random`, frames are drawn by lot. The user's own still go by novelty, which finds the worst that is left.
    """
    kinds: dict[str, list[Atoms]] = {}
    for atoms in frames:
        kinds.setdefault(atoms.info["config_type"], []).append(atoms)
    usual = max(errors.values(), default=1.0)
    weights = {kind: _WEIGHTS[kind] * factors.get(kind, 1) * errors.get(kind, usual) ** 0.5 for kind in kinds}
    shares = dict.fromkeys(kinds, 0)
    for _ in range(min(count, len(frames))):
        open_kinds = [kind for kind in kinds if shares[kind] < len(kinds[kind])]
        shares[max(open_kinds, key=lambda kind: (not shares[kind], weights[kind] / (shares[kind] + 0.5)))] += 1
    picked: list[Atoms] = []
    for kind, n in shares.items():
        if random and kind != "own":
            picked += [kinds[kind][k] for k in random.choice(len(kinds[kind]), n, replace=False)]
        elif n:
            with warnings.catch_warnings(action="ignore"):  # Of frames that are left out
                picked += [
                    kinds[kind][own.info["selected_index"]].copy()
                    for own in most_novel(student, kinds[kind], n, Reader())
                ]
    return picked
