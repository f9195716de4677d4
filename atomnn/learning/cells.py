"""Building cells that are small enough for a teacher: supercells, alloys, boxes of molecules and conformers."""

import itertools
from collections.abc import Iterator

import numpy as np
from ase import Atoms
from ase.build import make_supercell
from ase.data import covalent_radii
from ase.geometry import minkowski_reduce
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from atomnn.inspection.topology import contacts, covalent_bonds, extended_axes, widths

# From a simple lattice to itself, and to its base-centred, face-centred and body-centred superlattices
_CENTRINGS = [np.eye(3), [[1, 1, 0], [-1, 1, 0], [0, 0, 1]], 1 - np.eye(3), 1 - 2 * np.eye(3)]
_POSES, _SWEEPS = 200, 4
_SINGLE = 0.93  # Of the summed covalent radii. A shorter bond does not turn freely.


def roundest(unit: Atoms, most: int, *bases: np.ndarray) -> Atoms:
    """The supercell of at most so many atoms, if any, that keeps an atom far from its images.

    `bases` are more cells of the same lattice to start from. Atom i is an image of atom i mod n.
    """
    axes, found = extended_axes(unit), [(0.0, np.eye(3, dtype=int))]
    starts = [unit.cell.complete().array]
    if axes.all():
        starts = [change @ base for base in (*bases, minkowski_reduce(unit.cell)[0]) for change in _CENTRINGS]
    for base in starts if axes.any() else []:
        repeats, base = np.ones(3, int), base * np.sign(np.linalg.det(base) * np.linalg.det(unit.cell.complete()))
        while True:
            matrix = (repeats[:, None] * base @ np.linalg.inv(unit.cell.complete())).round().astype(int)
            if (size := len(unit) * round(np.linalg.det(matrix))) > most:
                break
            shortest = np.linalg.norm(minkowski_reduce(matrix @ unit.cell.array, axes)[0][axes], axis=1).min()
            found.append((round(shortest * size**0.4, 6), matrix))
            repeats[np.where(axes, repeats * widths(base), np.inf).round(6).argmin()] += 1
    atoms = make_supercell(unit, max(found, key=lambda entry: entry[0])[1], wrap=False)
    atoms.info = dict(unit.info)
    return atoms


def tightness(atoms: Atoms) -> float:
    """The least distance of any pair over its summed covalent radii, and at most 1.3."""
    pairs, vectors = contacts(atoms, 1.3)
    return float((np.linalg.norm(vectors, axis=1) / covalent_radii[atoms.numbers[pairs]].sum(1)).min(initial=1.3))


def scaled(atoms: Atoms, ratio: float) -> Atoms:
    """A copy with so many times the volume."""
    image = atoms.copy()
    image.set_cell(atoms.cell.array * np.cbrt(ratio), scale_atoms=True)
    return image


def shuffled(atoms: Atoms, random: np.random.Generator) -> Atoms:
    """The same sites, with the atoms dealt out anew."""
    image = atoms[random.permutation(len(atoms))]
    image.positions = atoms.positions
    return image


def mixed(host: Atoms, guest: Atoms, share: float, random: np.random.Generator) -> Atoms:
    """On the host's sites, that share of the way to the guest's composition and volume."""
    elements = np.union1d(host.numbers, guest.numbers)
    gains = np.array([np.mean(guest.numbers == z) - np.mean(host.numbers == z) for z in elements])
    losses = dict(zip(elements, -gains / [max(np.mean(host.numbers == z), 1e-9) for z in elements], strict=True))
    chances = np.array([losses[z] for z in host.numbers]).clip(0)
    count = int(np.clip(round(share * chances.sum()), 1, np.count_nonzero(chances)))
    leaving = random.choice(len(host), count, False, chances / chances.sum())
    coming = random.choice(elements, count, p=gains.clip(0) / gains.clip(0).sum())
    chosen = np.arange(len(host))
    chosen[leaving] = [len(host) + np.argmax(guest.numbers == z) for z in coming]
    image = (host + guest)[chosen]
    image.positions = host.positions
    return scaled(image, 1 + share * (guest.get_volume() / len(guest) / host.get_volume() * len(host) - 1))


def packed(parts: list[Atoms], volume: float, random: np.random.Generator, aspect: float = 1.0) -> Atoms:
    """Molecules in a box that is `aspect` times as long as wide. Each in turn takes the best of many random poses."""
    side, places = np.cbrt(volume / aspect) * np.array([1, 1, aspect]), dict[int, np.ndarray]()
    for k, part in itertools.chain.from_iterable(enumerate(parts) for _ in range(_SWEEPS)):
        turns = Rotation.random(_POSES, random).as_matrix()
        poses = (part.positions - part.positions.mean(0)) @ turns + random.uniform(0, side, (_POSES, 1, 3))
        poses[0] = places.pop(k, poses[0])
        room = np.zeros(1)
        if places:
            room = KDTree(np.vstack(list(places.values())) % side, boxsize=side).query(poses % side)[0].min(1)
        places[k] = poses[room.argmax()]
    box = sum(parts[1:], parts[0].copy())
    box.cell, box.pbc, box.positions = side, True, np.vstack([places[k] for k in range(len(parts))])
    return box


def twisted(molecule: Atoms, random: np.random.Generator) -> Atoms:
    """Another conformer: each single bond outside a ring is turned at random, unless atoms would then touch."""
    image, n_contacts = molecule.copy(), len(contacts(molecule, 1.6)[0])
    for i, j, side in () if molecule.constraints else _rotatable(molecule):
        trial, axis = image.copy(), image.positions[j] - image.positions[i]
        turn = Rotation.from_rotvec(random.uniform(-np.pi, np.pi) * axis / np.linalg.norm(axis))
        trial.positions[side] = turn.apply(image.positions[side] - image.positions[j]) + image.positions[j]
        if len(contacts(trial, 1.6)[0]) <= n_contacts:
            image = trial
    return image


def _rotatable(molecule: Atoms) -> Iterator[tuple[int, int, np.ndarray]]:
    """With the atoms on the side of j."""
    pairs = np.sort(contacts(molecule)[0])
    for i, j in sorted(covalent_bonds(molecule) - covalent_bonds(molecule, _SINGLE)):
        rest = pairs[(pairs != (i, j)).any(1)]
        graph = coo_array((np.ones(len(rest)), tuple(rest.T)), (len(molecule),) * 2)
        parts = connected_components(graph, directed=False)[1]
        if parts[i] != parts[j] and min((parts == parts[i]).sum(), (parts == parts[j]).sum()) > 1:
            yield i, j, parts == parts[j]
