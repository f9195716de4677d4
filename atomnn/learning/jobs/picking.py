"""Which of the structures that a job met are worth a label."""

import warnings
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from ase import Atoms

from atomnn.errors import InputError
from atomnn.inspection.topology import extended_axes, spacing
from atomnn.learning import cells, constraints
from atomnn.learning.jobs import results
from atomnn.learning.jobs.recording import Run, Visit
from atomnn.learning.simulation import MOST_FORCE
from atomnn.learning.systems import rattled
from atomnn.potential import Potential
from atomnn.reading import Reader
from atomnn.reading.state import state_of
from atomnn.selection import most_novel
from atomnn.teachers import bare

USED, VISITED = "job", "visited"  # The kinds of frame: those that the result is read from, and those on the way
_SAME = 0.004  # Å. The smallest usual step of finite differences is larger.
_CLOSEST, _COLLISION = 0.6, 0.35  # Of the summed covalent radii
_PROJECTILE = 5.0  # eV of kinetic energy, from which an atom can come closer than heat would bring it
_RATTLE, _STRAIN = 0.1, 0.03


def as_atoms(visit: Visit, kind: str) -> Atoms:
    image = bare(given := visit.snapshot.atoms().copy())
    constraints.keep(image, given)
    image.info["config_type"] = kind
    return image


def is_same(first: Atoms, second: Atoms, within: float = _SAME) -> bool:
    return is_alike(first, second) and separation(first, second) < within


def is_alike(first: Atoms, second: Atoms) -> bool:
    """Whether they have the same atoms in the same order, and the same state."""
    return np.array_equal(first.numbers, second.numbers) and kind_of(first) == kind_of(second)


def kind_of(atoms: Atoms) -> tuple[bytes, float, float]:
    """Its composition, charge and multiplicity."""
    counts, (charge, multiplicity, _) = np.bincount(atoms.numbers), state_of(atoms)
    return counts.tobytes(), charge or 0, multiplicity or 1 + (atoms.numbers.sum() - (charge or 0)) % 2


def separation(first: Atoms, second: Atoms) -> float:
    """The largest difference in a position or the cell, in Å, but for a shift of the whole."""
    moves = first.positions - second.positions
    return float(max(np.abs(moves - moves.mean(0)).max(), np.abs(first.cell.array - second.cell.array).max()))


def sane(run: Run, visits: Iterable[Visit], kind: str) -> list[Atoms]:
    """Without those in which a student's error has let atoms run into each other."""
    is_cascade, found = run.fastest > _PROJECTILE, []
    for visit in visits:
        try:
            if is_cascade or not visit.force > MOST_FORCE:
                atoms = as_atoms(visit, kind)
                found += [atoms] * (cells.tightness(atoms) > (_COLLISION if is_cascade else _CLOSEST))
        except InputError:  # Positions or a cell that nothing can calculate
            continue
    return found


def differences(run: Run, tolerance: float) -> dict[int, tuple[Visit, Visit]]:
    """The entries of the result that are the difference of two of the energies that it ended with, within a share."""
    energies, found = np.array([visit.energy for visit in run.ends]), {}
    gaps = energies[:, None] - energies + np.diag(np.full(len(energies), np.inf))
    for k, value in enumerate(results.flat(run.result)[:1000] if len(energies) else ()):
        first, second = np.unravel_index(np.abs(gaps - value).argmin(), gaps.shape)
        if abs(gaps[first, second] - value) <= tolerance * abs(value):
            found[k] = run.ends[first], run.ends[second]
    return found


def decisive(run: Run) -> list[Visit]:
    """Those that the result most likely rests on: any that it is the difference of, or else the extremes."""
    if pairs := differences(run, 1e-7):
        found = [visit for pair in pairs.values() for visit in pair]
        if len(pairs) == len(results.flat(run.result)):
            return list({visit.call: visit for visit in found}.values())
    else:
        found = []
    groups: dict[Hashable, list[Visit]] = {}
    for visit in run.ends:
        groups.setdefault(kind_of(visit.snapshot.atoms()), []).append(visit)
    for rank in range(3):
        for own in groups.values():
            by_energy = sorted(own, key=lambda visit: visit.energy)
            found.append(
                (own[-1], own[0], own[-1])[rank] if run.is_long else (by_energy[0], by_energy[-1], own[0])[rank]
            )
    return list({visit.call: visit for visit in found}.values())


def pick(
    student: Potential, run: Run, count: int, labelled: Sequence[Atoms], is_young: bool, random: np.random.Generator
) -> list[Atoms]:
    """The decisive frames first. A long run then gets a fair sample, and the rest go to the most novel."""
    picked: list[Atoms] = []

    def new(images: Iterable[Atoms]) -> list[Atoms]:
        return [atoms for atoms in images if not any(is_same(atoms, other) for other in (*labelled, *picked))]

    def take(images: Iterable[Atoms], most: int) -> None:
        for atoms in images:
            picked.extend(new([atoms]) if len(picked) < min(most, count) else [])

    def novel(images: list[Atoms], most: int) -> None:
        if (images := new(images)) and (n := min(most, count) - len(picked)) > 0:
            with warnings.catch_warnings(action="ignore"):  # Of frames that are left out
                picked.extend(
                    images[atoms.info["selected_index"]] for atoms in most_novel(student, images, n, Reader())
                )

    sample = sane(run, run.sample, VISITED)
    if run.is_long:
        take(sane(run, decisive(run), USED) if not run.problem else [], count // 4)
        take((sample[k] for k in random.permutation(len(sample))), (len(picked) + count + 1) // 2)
    else:
        first = sane(run, decisive(run), USED)
        most = count // 2 if is_young and run.early else count
        novel(first, most) if len(first) > most else take(first, most)
        if is_young and run.early:  # Where its optimisers end says little. They must first set out the right way.
            novel(sane(run, run.early, VISITED), count)
        novel(sane(run, run.ends, USED), (len(picked) + count + 1) // 2)
    novel(sample, count)
    return picked


def seeds(
    run: Run, starts: Sequence[Atoms], count: int, random: np.random.Generator, kind: str = "seed"
) -> list[Atoms]:
    """Rattled copies, evenly from first to last and of each `kind_of`. Strained too, if the job's cell varies."""
    groups: dict[Hashable, list[Atoms]] = {}
    for atoms in starts:
        groups.setdefault(kind_of(atoms), []).append(atoms)
    found = []
    for own, share in zip(groups.values(), np.array_split(range(count), len(groups)), strict=True):
        is_strained = run.asks_for_stress or len(own[0]) == 1 or not np.allclose(own[0].cell, own[-1].cell)
        sizes, strains = (random.permutation(np.linspace(low, 1, len(share))) for low in (0.3, -1))
        for place, size, strain in zip(np.linspace(0, len(own) - 1, len(share)).round(), sizes, strains, strict=True):
            atoms = own[int(place)]
            if is_strained and extended_axes(atoms).all():
                atoms = cells.scaled(atoms, (1 + _STRAIN * strain) ** 3)
            scale = min(spacing(atoms) / 2.5, 1) * (1.5 if run.is_long else 1)
            found.append(rattled(atoms, _RATTLE * size * scale, random))
            found[-1].info["config_type"] = kind
    return found
