"""What the positions alone show: repeated frames, overlapping atoms and lone atoms."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from ase.data import chemical_symbols, covalent_radii
from ase.geometry import minkowski_reduce

from atomnn.errors import counted
from atomnn.geometry.frames import Frame, batches
from atomnn.geometry.neighbors import search, search_cell
from atomnn.reading.notes import frame_names

ISOLATION = 6.0  # Å from a lone atom to its periodic images
_ATOMS_AT_ONCE = 1024
_OVERLAP = 0.4  # Of the summed covalent radii
_SAME_PLACE = 1e-3  # Å


def is_isolated(frame: Frame, distance: float = ISOLATION) -> bool:
    """Whether it is one atom with no periodic image nearer than that."""
    if len(frame) > 1 or frame.features is not None:
        return False
    shortest = minkowski_reduce(frame.cell, frame.pbc)[0][frame.pbc]
    return bool((np.linalg.norm(shortest, axis=1) >= distance).all())


def pairs_within(frame: Frame, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Each pair once: [pairs, 2] its atoms, and [pairs, 3] the vector from the first to the second."""
    cell = search_cell(frame)
    with search(frame, frame.positions, cell, reach, 1) as (pairs, shifts):
        pairs = pairs.astype(np.intp)
        if not len(pairs):
            return pairs, np.empty((0, 3))
        return pairs, frame.positions[pairs[:, 1]] - frame.positions[pairs[:, 0]] + shifts @ cell


def shortest_distances(frames: Sequence[Frame], reach: float = ISOLATION) -> dict[tuple[str, str], float]:
    """For each pair of elements that comes within reach, in the order of the periodic table."""
    shortest = np.full((len(chemical_symbols),) * 2, np.inf)
    for batch in batches(frames, _ATOMS_AT_ONCE, len):
        lists = [pairs_within(frame, reach) for frame in batch]
        numbers = np.concatenate([frame.numbers[pairs] for frame, (pairs, _) in zip(batch, lists, strict=True)])
        distances = np.linalg.norm(np.concatenate([vectors for _, vectors in lists]), axis=1)
        np.minimum.at(shortest, tuple(np.sort(numbers).T), distances)
    found = np.argwhere(np.isfinite(shortest))
    return {(chemical_symbols[a], chemical_symbols[b]): float(shortest[a, b]) for a, b in found}


def close_pairs(frame: Frame, ratio: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At least those within this ratio of their summed covalent radii: the pairs, their distances and their ratios."""
    radii = covalent_radii[frame.numbers]
    pairs, vectors = pairs_within(frame, 2 * ratio * radii.max())
    if not len(pairs):
        return pairs, np.empty(0), np.empty(0)
    distances = np.linalg.norm(vectors, axis=1)
    return pairs, distances, distances / radii[pairs].sum(1)


def overlaps(frames: Sequence[Frame]) -> list[str]:
    """Atoms much closer than any bond."""
    found = []
    for frame in frames:
        pairs, distances, ratios = close_pairs(frame, _OVERLAP)
        if len(ratios) and ratios.min() < _OVERLAP:
            found.append((ratios.min(), frame, sorted(pairs[ratios.argmin()]), distances[ratios.argmin()]))
    if not found:
        return []
    found.sort(key=lambda entry: entry[0])
    _, _, (i, j), distance = found[0]
    return [
        f"{frame_names([entry[1] for entry in found])}: atoms overlap, closer than {_OVERLAP} times the sum of their "
        f"covalent radii. In the first of these, atoms {i} and {j} are {distance:.2f} Å apart"
    ]


def repeats(parts: Mapping[str, Sequence[Frame]]) -> Iterator[str]:
    """Frames with the same atoms in the same places and the same state as an earlier one."""
    first: dict[bytes, tuple[str, Frame]] = {}
    found: dict[tuple[str, str], list[tuple[Frame, Frame]]] = {}
    for name, frames in parts.items():
        for frame in frames:
            if is_isolated(frame):
                continue
            if (key := _fingerprint(frame)) in first:
                found.setdefault((name, first[key][0]), []).append((frame, first[key][1]))
            else:
                first[key] = name, frame
    within = [pair for (name, other), pairs in found.items() if name == other for pair in pairs]
    across = [pair for (name, other), pairs in found.items() if name != other for pair in pairs]
    if within:
        yield _repeat_message(within, f"{counted(len(within), 'duplicate')} of earlier frames in the same set")
    if across:
        others = list(dict.fromkeys(other for name, other in found if name != other))
        where = others[0] if len(others) == 1 else "other files"
        text = f"{counted(len(across), 'duplicate')} of frames in {where}, which makes a test on them look too good"
        yield _repeat_message(across, text)


def _repeat_message(pairs: list[tuple[Frame, Frame]], text: str) -> str:
    gaps = [abs(a.energy - b.energy) / len(a) for a, b in pairs if a.energy is not None and b.energy is not None]
    differing = f". Their energies differ by up to {1e3 * max(gaps):.0f} meV/atom" if max([0, *gaps]) > 1e-3 else ""
    return f"{frame_names([pair[0] for pair in pairs])}: {text}. The first repeats {pairs[0][1].name}{differing}"


def _fingerprint(frame: Frame) -> bytes:
    """The same for any order of the atoms, any shift of a molecule, and any wrapping into the cell."""
    # The odd offsets keep the edges of the cell and of the bins away from round numbers.
    if True in frame.pbc.tolist():
        cell = search_cell(frame)
        wraps = (np.floor(frame.positions @ np.linalg.inv(cell) + 0.00137) * frame.pbc) @ cell
        points = np.concatenate([frame.positions - wraps, frame.cell * frame.pbc[:, None]])
    else:
        points = frame.positions - frame.positions.sum(0) / len(frame)
    rows = np.floor(points / _SAME_PLACE + 0.3719).astype(np.int64)
    atoms, lattice = rows[: len(frame)], rows[len(frame) :]
    order = np.lexsort((*atoms.T, frame.numbers))
    state = np.array([frame.state.charge or 0, frame.multiplicity], float)
    parts = atoms[order], frame.numbers[order].astype(np.int64), lattice, state
    return hashlib.blake2b(b"".join(part.tobytes() for part in parts), digest_size=16).digest()
