"""Sorting frames into kinds whose errors may differ, for the split and for the tables of errors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
from ase.data import chemical_symbols

from atomnn.geometry.frames import Frame
from atomnn.inspection.labels import force_size

_SIZE_RATIO, _FORCE_RATIO = 8.0, 6.0  # Within one kind. The middle kind is centred on the median atom's frame.
_AT_REST = 0.1  # eV/Å, below which forces count as equal
_NEAR_COPY = 1.3  # A frame whose forces are within this factor of the one before may be the next step of a run.
FEWEST = 3  # Of fewer frames of a kind, training cannot spare one.
NOTABLE = 0.1  # The `importance` from which frames are a kind of their own
_MOST_GROUPS = 1000  # Where config_type has more values, it names frames and not groups.
_Item = TypeVar("_Item")


class _Key(NamedTuple):
    group: str
    size: int
    force: int
    elements: tuple[int, ...]

    def distance(self, other: "_Key") -> tuple[int, int, int]:
        return abs(self.size - other.size), abs(self.force - other.force), len({*self.elements} ^ {*other.elements})


def importance(frames: Sequence[Frame], parts: Sequence[Sequence[int] | np.ndarray]) -> np.ndarray:
    """[parts] the largest of each one's shares of the frames, of the atoms and of the squared forces."""
    amounts = np.array([(1, len(frame), len(frame) * force_size(frame) ** 2) for frame in frames])
    amounts /= amounts.sum(0).clip(1e-300)
    return np.array([amounts[np.asarray(part)].sum(0).max() for part in parts])


def kinds(frames: Sequence[Frame], by_elements: bool = True) -> dict[str, np.ndarray]:
    """Name -> indices, by config_type and within that by size, size of forces and elements.

    Frames that are too few to matter join the nearest kind of their config_type.
    """
    found = _indices(_keys(frames, by_elements))
    shares = dict(zip(found, importance(frames, list(found.values())), strict=True))
    homes: dict[str, list[_Key]] = {}
    merged: dict[_Key, list[int]] = {}
    for key in sorted(found, key=lambda key: (len(found[key]) < FEWEST, -shares[key])):
        others = homes.setdefault(key.group, [])
        home = min(others, key=key.distance, default=key)
        by_size, by_force, by_composition = key.distance(home)
        # A frame or two with somewhat larger forces are the tail of their neighbours, however much they weigh.
        is_tail = len(found[key]) < FEWEST and (by_size, by_force, by_composition) == (0, 1, 0)
        # Small frames must not swell a kind of few large ones, or validation would draw them in their place.
        swells = by_size and shares[home] >= NOTABLE and 4 * len(found[key]) > len(found[home])
        if home == key or swells or (shares[key] >= NOTABLE and not is_tail):
            others.append(home := key)
        merged.setdefault(home, []).extend(found[key])
    named: dict[str, list[int]] = {}
    for key, members in merged.items():
        name = key.group
        if len(homes[key.group]) > 1 or not name:
            text = _described([frames[k] for k in members], by_elements)
            name = f"{name} ({text})" if name else text
        named.setdefault(name, []).extend(members)
    return {name: np.sort(members) for name, members in named.items()}


def groups(frames: Sequence[Frame]) -> dict[str, np.ndarray]:
    """Name -> indices, by config_type, or by size and size of forces where that does not tell frames apart."""
    found = _indices([frame.group or "(none)" for frame in frames])
    if len(found) > _MOST_GROUPS:
        return kinds([replace(frame, group="") for frame in frames], by_elements=False)
    return {name: np.array(k) for name, k in found.items()} if len(found) > 1 else kinds(frames, by_elements=False)


def _indices(keys: Sequence[_Item]) -> dict[_Item, list[int]]:
    found: dict[_Item, list[int]] = {}
    for index, key in enumerate(keys):
        found.setdefault(key, []).append(index)
    return found


def _keys(frames: Sequence[Frame], by_elements: bool) -> list[_Key]:
    sizes, known = np.array([len(frame) for frame in frames]), np.array([frame.forces is not None for frame in frames])
    forces = np.maximum([force_size(frame) for frame in frames], _AT_REST)

    def classes(values: np.ndarray, weights: np.ndarray, ratio: float) -> list[int]:
        middle = np.quantile(values, 0.5, weights=weights + 1e-9, method="inverted_cdf")
        return (np.round(np.log(values / middle) / np.log(ratio)) * (weights > 0)).astype(int).tolist()

    by_size, by_force = classes(sizes, sizes, _SIZE_RATIO), classes(forces, sizes * known, _FORCE_RATIO)
    # A border between two classes must not run through a trajectory, or both would hold near copies.
    for k in np.flatnonzero(np.abs(np.diff(np.log(forces))) < np.log(_NEAR_COPY)).tolist():
        if by_force[k] != by_force[k + 1] and _has_hardly_moved(frames[k], frames[k + 1]):
            by_force[k + 1] = by_force[k]
    elements = [tuple(sorted(set(frame.numbers.tolist()))) * by_elements for frame in frames]
    return list(map(_Key, (frame.group for frame in frames), by_size, by_force, elements))


def _has_hardly_moved(first: Frame, second: Frame) -> bool:
    """Going by the forces, which do not jump when an atom is wrapped into the cell."""
    if first.forces is None or second.forces is None or not np.array_equal(first.numbers, second.numbers):
        return False
    known = first.with_force & second.with_force
    return bool(np.abs(first.forces - second.forces)[known].sum() < np.abs(first.forces[known]).sum())


def _described(frames: list[Frame], by_elements: bool) -> str:
    """Such as "54 to 128 atoms of Al-Ti, forces of 3.3 to 5.5 eV/Å"."""

    def span(values: list[float], form: str) -> str:
        return " to ".join(dict.fromkeys(format(value, form) for value in (min(values), max(values))))

    text = f"{span([len(frame) for frame in frames], 'd')} atoms"
    if by_elements and len(numbers := np.unique(np.concatenate([frame.numbers for frame in frames]))) < 8:
        text += " of " + "-".join(chemical_symbols[z] for z in numbers)
    forces = [force_size(frame) for frame in frames if frame.forces is not None]
    return f"{text}, forces of {span(forces, '.2f')} eV/Å" if forces else text
