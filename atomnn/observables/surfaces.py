"""The surfaces whose Miller indices, in the conventional cell, are 0 and ±1."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.build import surface
from ase.geometry import minkowski_reduce

from atomnn.observables.crystal import Crystal
from atomnn.observables.probe import Measurement, Plans, Probe, Skipped
from atomnn.observables.symmetry import rotate_moments, symmetry
from atomnn.teachers import Labels

_THICKNESS, _VACUUM = 18.0, 12.0  # Å
_SAME_PLANE = 0.05  # Å
_MOST_CUTS, _FMAX = 3, 2e-3

Miller = tuple[int, ...]


def distinct_planes(crystal: Crystal) -> dict[str, Miller]:
    """Name -> indices. Of equivalent planes it is the one that tables would give, such as 100 and not 0-10."""
    reciprocal, found, normals = crystal.conventional.cell.reciprocal(), {}, np.empty((0, 3))
    planes = [plane for plane in itertools.product((1, 0, -1), repeat=3) if any(plane)]
    for plane in sorted(planes, key=lambda plane: (np.abs(plane).sum(), plane.count(-1))):
        normal = np.array(plane) @ reciprocal
        if not np.isclose(normals, normal, atol=1e-6).all(1).any():
            normals = np.vstack([normals, crystal.rotations @ normal, crystal.rotations @ -normal])
            found["".join(map(str, plane))] = plane
    return found


def slabs(crystal: Crystal, plane: Miller, thickness: float = _THICKNESS) -> Iterator[Atoms]:
    """A stoichiometric slab for each gap between planes of atoms, from the widest. Its normal is along z."""
    primitive = crystal.primitive
    # Centring divides by 2 or 3.
    indices = (
        (6 * primitive.cell.array @ (np.array(plane) @ crystal.conventional.cell.reciprocal())).round().astype(int)
    )
    indices //= np.gcd.reduce(indices)
    spacing = 1 / np.linalg.norm(indices @ primitive.cell.reciprocal())
    layers = max(2, round(thickness / spacing))
    block = surface(primitive, indices.tolist(), layers + 1, periodic=True)
    rotate_moments(block, _rotation_of_surface(primitive, indices.tolist()))
    block.cell[:2] = minkowski_reduce(block.cell, (True, True, False))[0][:2]
    if np.linalg.det(block.cell) < 0:
        block.cell[:2] = block.cell[[1, 0]]
    heights = block.positions[:, 2] - block.positions[:, 2].min()
    planes = np.sort(heights)[: len(primitive) + 1]
    gaps = np.diff(planes)
    for k in np.argsort(-gaps.round(6), kind="stable")[: max(1, (gaps > _SAME_PLANE).sum())]:
        cut = planes[k] + gaps[k] / 2
        slab = block[(cut < heights) & (heights < cut + layers * spacing)]
        slab.center(_VACUUM / 2, axis=2)
        slab.wrap()
        yield slab


def _rotation_of_surface(primitive: Atoms, indices: list[int]) -> np.ndarray:
    """[3, 3] by which ASE turns a crystal as it cuts it, from a small tripod that no face of the new cell parts."""
    corner, leg = (np.sqrt([2, 3, 5]) % 1) @ primitive.cell.array, 1e-6
    tripod = Atoms("X4", corner + leg * np.eye(4, 3), cell=primitive.cell, pbc=True)
    *ends, corner = surface(tripod, indices, 1).positions
    return (np.array(ends) - corner).T / leg


def surfaces(probe: Probe, crystal: Crystal) -> Plans:
    """Relaxed but not reconstructed, at the best of the cuts."""
    for name, plane in distinct_planes(crystal).items():
        yield f"surfaces/{name}", partial(_surface, probe, crystal, name, plane)


def has_like_faces(slab: Atoms) -> bool:
    """Whether a symmetry turns it upside down, so that it has no dipole."""
    return bool((symmetry(slab).rotations[:, 2, 2] == -1).any())


def _surface(probe: Probe, crystal: Crystal, name: str, plane: Miller) -> Measurement:
    cuts = [slab for slab in slabs(crystal, plane) if not crystal.is_compound or has_like_faces(slab)]
    if not cuts:
        raise Skipped(
            "every stoichiometric slab has two different faces, which makes an ionic one polar; one with like faces "
            "is off stoichiometry, and its energy depends on chemical potentials"
        )
    by_energy = {round(probe.labels(slab).energy, 4): slab for slab in cuts}
    relaxed = [probe.relaxed(by_energy[energy], _FMAX) for energy in sorted(by_energy)[:_MOST_CUTS]]
    best = min(relaxed, key=lambda slab: probe.labels(slab).energy)

    def values(labels: Sequence[Labels]) -> dict[str, Any]:
        excess = labels[1].energy - labels[0].energy * len(best) / len(crystal.primitive)
        return {"surfaces": {name: excess / (2 * best.cell.area(2)) / (units.J / units.m**2)}}

    return Measurement([crystal.primitive, best], values)
