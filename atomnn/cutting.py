"""Small periodic cells, cut from a large frame round the atoms that a model doubts.

A cut's seams are not the user's system, but its label is true, so they do no harm. They must only be gentle enough
for DFT to converge.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from ase.geometry import find_mic, minkowski_reduce
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from atomnn.errors import InputError
from atomnn.inspection.geometry import pairs_within
from atomnn.inspection.topology import covalent_bonds, is_metal, spacing, widths
from atomnn.potential import Potential
from atomnn.reading.labels import structure
from atomnn.reading.state import state_of

CORE = "core_atoms"  # In a cut's `info`: so many of its first atoms are far from the seams.
_LARGEST = 300  # atoms
_APART = 7.0  # Å between the centres of two cuts
_LARGEST_MOLECULE, _LARGEST_FORMULA, _NEARBY = 30, 24, 12  # atoms; atoms; and times the atoms of a cut
_TRIALS, _PUSHES = 40, 30
_CLASH, _GENTLE = 0.7, 0.92  # Of the usual distance: below the first an atom is dropped, and below the second pushed
_CORE_SHARE = 0.2


def largest_whole(cell_atoms: int) -> int:
    """The most atoms that a teacher is given."""
    return max(_LARGEST, cell_atoms)


def in_small_cells(
    frames: Sequence[Atoms], count: int, most: int, model: Potential | None, random: np.random.Generator
) -> list[Atoms]:
    """With cuts in place of those that are too large for a teacher, as many as make `count` in all."""
    whole, large = ([atoms for atoms in frames if (len(atoms) > largest_whole(most)) == own] for own in (False, True))
    return whole + _cuts(large, count - len(whole), most, model, random)


def _cuts(
    frames: Sequence[Atoms], count: int, most: int, model: Potential | None, random: np.random.Generator
) -> list[Atoms]:
    """At most `count` cells of at most `most` atoms, round the most uncertain atoms. With no model, round any."""
    if model is None:
        uncertainties = [random.random(len(atoms)) for atoms in frames]
    else:
        predictor = model.predictor()
        uncertainties = [
            predictor.uncertainties(predictor.on_frames([structure(atoms, "a frame", None)], 1)) for atoms in frames
        ]
    # Like frames would each give the same place, so a cut halves the doubt there in the others.
    found: list[Atoms] = []
    while len(found) < count and (peaks := [own.max() for own in uncertainties]) and max(peaks) > 0:
        atoms, own = frames[k := int(np.argmax(peaks))], uncertainties[k]
        centre = int(own.argmax())
        is_near = find_mic(atoms.positions - atoms.positions[centre], atoms.cell, atoms.pbc)[1] < _APART
        for other in uncertainties:
            if len(other) == len(own):
                other[is_near] *= 0.5 * (other is not own)
        found.append(cut(atoms, centre, most, random))
        found[-1].info |= {
            key: atoms.info[key] for key in ("config_type", "selected_from", "selected_index") if key in atoms.info
        }
    return found


def cut(atoms: Atoms, centre: int, most: int, random: np.random.Generator) -> Atoms:
    """Of many boxes round an atom, the one whose faces fit best. Its atoms are in the order of their distance."""
    if (state := state_of(atoms)).charge or (state.multiplicity or 1) > 1:
        raise InputError(
            f"a frame of {len(atoms)} atoms states a charge or a spin, which no piece of it would have; allow it whole "
            f"with --cell-atoms {len(atoms)} if the teacher can take it"
        )
    region = _Region.around(atoms, centre, most)
    boxes = [region.box(most, random) for _ in range(_TRIALS)]
    return region.eased(max(boxes, key=lambda box: box.score))


class _Box(NamedTuple):
    cell: np.ndarray
    chosen: np.ndarray  # Of the region's atoms
    score: float


class _Region(NamedTuple):
    """The atoms near the centre, which is at the origin, nearest first.

    units:   [atoms] what must stay in one piece: a molecule, or else one atom
    usual:   [numbers, numbers] Å that atoms of different units keep apart
    axes:    [3, 3] the directions of a box's edges
    whole:   [3] the length of an axis that is periodic and no longer than a box, and otherwise 0
    formula: by the formula of each kind of ion, how many of it are in a neutral unit
    """

    atoms: Atoms
    units: np.ndarray
    usual: np.ndarray
    axes: np.ndarray
    whole: np.ndarray
    formula: dict[str, int]

    @classmethod
    def around(cls, atoms: Atoms, centre: int, most: int) -> Self:
        cell = minkowski_reduce(atoms.cell.complete(), atoms.pbc)[0] if atoms.pbc.any() else np.eye(3)
        scaled = (atoms.positions - atoms.positions[centre]) @ np.linalg.inv(cell)
        vectors = (scaled - scaled.round() * atoms.pbc) @ cell
        order = np.argsort(np.linalg.norm(vectors, axis=1), kind="stable")[: _NEARBY * most]
        near = Atoms(atoms.numbers[order], vectors[order], cell=cell * atoms.pbc[:, None], pbc=atoms.pbc)
        near.arrays |= {
            key: atoms.arrays[key][order] for key in ("masses", "initial_charges", "initial_magmoms") if atoms.has(key)
        }
        units = _units(near)
        firsts = np.unique(units, return_index=True)[1][units]
        near.positions = (
            near.positions[firsts] + find_mic(near.positions - near.positions[firsts], near.cell, near.pbc)[0]
        )
        side = 1.2 * np.cbrt(most) * spacing(near)
        lengths = np.linalg.norm(cell, axis=1)
        whole = np.where(atoms.pbc & (widths(cell) < side), lengths, 0)
        return cls(near, units, _usual(near, units), cell / lengths[:, None], whole, _formula(atoms, near))

    def box(self, most: int, random: np.random.Generator) -> _Box:
        """One of random proportions that is as large as it may be, less what clashes across its faces."""
        atoms, units = self.atoms, self.units
        sizes = np.bincount(units)
        centres = np.array([np.bincount(units, column) for column in atoms.positions.T]).T / sizes[:, None]
        proportions, shift = random.uniform(0.88, 1.12, 3) * widths(self.axes) ** -1, random.uniform(-0.6, 0.6, 3)
        reach = (np.abs(centres @ np.linalg.inv(self.axes) - shift) / proportions * (self.whole == 0)).max(1)
        order = np.argsort(reach, kind="stable")
        fitting = max(int(sizes[order].cumsum().searchsorted(most, "right")), 1)
        # A crystal's planes are then as far from their images as from each other, if the box is the right length.
        half = max(reach[order[min(fitting, len(order) - 1)]] * random.uniform(0.9, 1), 2.0)
        is_in = np.isin(range(len(sizes)), order[:fitting]) & (reach <= half)
        is_in[units[0]] = True
        cell = self.axes * np.where(self.whole, self.whole, 2 * half * proportions)[:, None]

        pairs, ratios, _ = self._seams(np.flatnonzero(is_in[units]), cell, atoms.positions)
        for first, second in np.sort(units[pairs[np.argsort(ratios)][np.sort(ratios) < _CLASH]]):
            if is_in[first] and is_in[second] and second != units[0]:
                is_in[second] = False  # Units are numbered outwards.
        self._make_neutral(is_in)
        is_kept = is_in[units[pairs]].all(1)
        strain = np.sum((_GENTLE - ratios[is_kept]).clip(0) ** 2)
        chosen = np.flatnonzero(is_in[units])
        return _Box(cell, chosen, len(chosen) - 30 * strain - 1e3 * ((ratios[is_kept] < _CLASH).any()))

    def _seams(self, chosen: np.ndarray, cell: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, ...]:
        """The close pairs that only the box makes: their atoms, their distance over the usual, and their vectors."""
        image = Atoms(self.atoms.numbers[chosen], positions[chosen], cell=cell, pbc=True)
        local, vectors = pairs_within(structure(image, "a cut", None), self.usual.max())
        pairs = chosen[local]
        crossings = (vectors - positions[pairs[:, 1]] + positions[pairs[:, 0]]) @ np.linalg.inv(cell)
        is_new = (np.abs(crossings[:, self.whole == 0]) > 0.5).any(1)
        pairs, vectors = pairs[is_new], vectors[is_new]
        return pairs, np.linalg.norm(vectors, axis=1) / self.usual[tuple(self.atoms.numbers[pairs].T)], vectors

    def _make_neutral(self, is_in: np.ndarray) -> None:
        """Drop the outermost ions of each kind that there are too many of."""
        if self.formula:
            kinds = _kinds(self.atoms, self.units)
            members = {kind: np.flatnonzero(is_in & (kinds == kind)) for kind in self.formula}
            if copies := min(len(members[kind]) // count for kind, count in self.formula.items()):
                for kind, count in self.formula.items():
                    is_in[members[kind][copies * count :]] = False

    def eased(self, box: _Box) -> Atoms:
        """With the units at the seams pushed apart as wholes, while the core is held."""
        positions, n_core = self.atoms.get_positions(), max(round(_CORE_SHARE * len(box.chosen)), 1)
        is_free = ~np.isin(range(self.units.max() + 1), self.units[box.chosen[:n_core]])
        for _ in range(_PUSHES):
            pairs, ratios, vectors = self._seams(box.chosen, box.cell, positions)
            pushes, moves = 0.2 * ((_GENTLE / ratios - 1).clip(0))[:, None] * vectors, np.zeros((len(is_free), 3))
            np.add.at(moves, self.units[pairs.T].ravel(), np.vstack([-pushes, pushes]))
            moved = positions + (moves * is_free[:, None])[self.units]
            # No further than the room that an atom has on its other side
            shifts = moved - self.atoms.positions
            room = (1 - _GENTLE) * np.median(self.usual[self.atoms.numbers, self.atoms.numbers])
            positions = (
                self.atoms.positions + shifts * np.minimum(room / np.linalg.norm(shifts, axis=1).clip(1e-9), 1)[:, None]
            )
        image = self.atoms[box.chosen]
        image.cell, image.pbc, image.info = box.cell, True, {CORE: n_core}
        image.positions = positions[box.chosen] + box.cell.sum(0) / 2
        return image


def _units(atoms: Atoms) -> np.ndarray:
    """Numbered in the order of their first atoms. A covalent network is no molecule, and may be cut."""
    bonds = np.array(sorted(covalent_bonds(atoms)), int).reshape(-1, 2)
    parts = connected_components(coo_array((np.ones(len(bonds)), tuple(bonds.T)), (len(atoms),) * 2), directed=False)[1]
    firsts = np.unique(parts, return_index=True)[1][parts]
    firsts = np.where(np.bincount(parts)[parts] <= _LARGEST_MOLECULE, firsts, np.arange(len(atoms)))
    return np.unique(firsts, return_inverse=True)[1]


def _kinds(atoms: Atoms, units: np.ndarray) -> np.ndarray:
    """[units] their formulas."""
    symbols: list[list[str]] = [[] for _ in range(units.max() + 1)]
    for unit, symbol in zip(units.tolist(), atoms.get_chemical_symbols(), strict=True):
        symbols[unit].append(symbol)
    return np.array([" ".join(sorted(own)) for own in symbols])


def _usual(atoms: Atoms, units: np.ndarray) -> np.ndarray:
    """The median distance to the nearest atom of each element in another unit, or what the radii suggest."""
    numbers, reach = atoms.numbers, 4.5
    pairs, vectors = pairs_within(structure(atoms, "a frame", None), reach)
    is_apart = units[pairs[:, 0]] != units[pairs[:, 1]]
    nearest = np.full((len(atoms), numbers.max() + 1), np.inf)
    np.minimum.at(
        nearest, (pairs[is_apart], numbers[pairs[is_apart, ::-1]]), np.linalg.norm(vectors[is_apart], axis=1)[:, None]
    )
    usual, elements = np.zeros((numbers.max() + 1,) * 2), np.unique(numbers)
    for a in elements:
        for b in elements:
            found = nearest[numbers == a, b]
            largest = covalent_radii[a] + covalent_radii[b] + 1.6
            usual[a, b] = (
                min(np.median(found[np.isfinite(found)]), largest) if np.isfinite(found).any() else largest - 1
            )
    return np.minimum(usual, usual.T)


def _formula(whole: Atoms, near: Atoms) -> dict[str, int]:
    """Empty unless there are metals and non-metals. Rare kinds, such as dopants, stay free."""
    if len(set(is_metal(near.numbers).tolist())) < 2:
        return {}
    kinds, counts = np.unique(_kinds(whole, _units(whole)), return_counts=True)
    is_ion = np.array(
        [" " not in kind or Atoms(kind.split()).numbers.sum() % 2 or "H" not in kind.split() for kind in kinds], bool
    )
    is_ion &= counts > 0.03 * counts[is_ion].max(initial=0)
    if is_ion.sum() < 2:
        return {}
    shares = counts[is_ion] / counts[is_ion].min()
    for multiple in range(1, _LARGEST_FORMULA):
        rounded = (multiple * shares).round()
        if rounded.sum() <= _LARGEST_FORMULA and np.abs(rounded / (multiple * shares) - 1).max() < 0.03:
            return dict(zip(kinds[is_ion].tolist(), rounded.astype(int).tolist(), strict=True))
    return {}
