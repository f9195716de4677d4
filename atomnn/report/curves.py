"""The model's energy along simple paths, where a fault shows that no test error does."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from ase.data import chemical_symbols, covalent_radii
from ase.symbols import Symbols

from atomnn.errors import InputError
from atomnn.geometry.frames import Frame
from atomnn.inspection.geometry import is_isolated, shortest_distances
from atomnn.potential import Potential

_MOST_DIMERS, _MOST_CRYSTALS, _LARGEST_CRYSTAL = 12, 4, 1000


class Curve(NamedTuple):
    """`known` is the range of x that the frames cover."""

    title: str
    x: np.ndarray
    energies: np.ndarray
    known: tuple[float, float]


def dimers(potential: Potential, frames: Sequence[Frame]) -> list[Curve]:
    """From half the summed covalent radii to the cutoff."""
    assert potential.cutoff
    counts = Counter(np.concatenate([frame.numbers for frame in frames]).tolist())
    pairs = itertools.combinations_with_replacement(sorted(counts), 2)
    shortest, found = shortest_distances(frames, potential.cutoff), []
    for a, b in sorted(pairs, key=lambda pair: -counts[pair[0]] * counts[pair[1]])[:_MOST_DIMERS]:
        distances = np.linspace(0.5 * min(covalent_radii[[a, b]].sum(), potential.cutoff), potential.cutoff, 100)
        alone = np.zeros((3, 3)), np.zeros(3, bool)
        path = [Frame("dimer", None, np.array([a, b]), np.outer([0, r], [1.0, 0, 0]), *alone) for r in distances]
        energies, names = _energies(potential, path), (chemical_symbols[a], chemical_symbols[b])
        found.append(Curve("–".join(names), distances, energies - energies[-1], (shortest.get(names, np.inf), np.inf)))
    return found


def volumes(potential: Potential, frames: Sequence[Frame]) -> list[Curve]:
    """From 70% to 140% of a crystal's volume."""
    crystals: dict[str, list[Frame]] = {}
    for frame in frames:
        if frame.pbc.all() and len(frame) <= _LARGEST_CRYSTAL and not is_isolated(frame):
            formula = Symbols(np.sort(frame.numbers)).formula.reduce()[0]
            crystals.setdefault(f"{formula:metal}", []).append(frame)
    found = []
    for name, members in sorted(crystals.items(), key=lambda item: -len(item[1]))[:_MOST_CRYSTALS]:
        frame = min(members, key=lambda f: np.inf if f.energy is None else f.energy / len(f))
        ratios, seen = np.linspace(0.7, 1.4, 36), [member.volume / len(member) for member in members]
        path = [replace(frame, positions=frame.positions * s, cell=frame.cell * s) for s in np.cbrt(ratios)]
        energies = _energies(potential, path) / len(frame)
        found.append(Curve(name, ratios * frame.volume / len(frame), energies, (min(seen), max(seen))))
    return found


def _energies(potential: Potential, path: list[Frame]) -> np.ndarray:
    """These paths leave the data on purpose, so they raise no warning. One that the model refuses stays blank."""
    try:
        return potential.predictor().predict(path, 1)[0].energies
    except InputError:
        return np.full(len(path), np.nan)
