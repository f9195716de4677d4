"""Structures unlike the training data, for guard.py: of metals for EMT, and of molecules for xTB."""

import numpy as np
from ase import Atoms
from ase.build import add_adsorbate, bulk, fcc100, fcc110, fcc111, molecule
from ase.cluster import Icosahedron, Octahedron
from ase.data import atomic_numbers, covalent_radii, reference_states

OTHER_MOLECULES = ["C2H2", "C2H4", "C6H6", "CO", "CO2", "N2", "O2", "H2", "HCN", "H2CO", "H2O2", "N2H4", "SO2", "CS2"]
OTHER_MOLECULES += ["C2H6", "C3H8", "CH3OCH3", "CH3COOH", "CH3CN", "C3H6_D3h", "CH3", "OH", "NH2", "P2", "CH3SCH3"]


def of_a_metal(symbol):
    """(kind, atoms), each perfect and rattled."""
    for kind, atoms in _of_a_metal(symbol):
        yield kind, atoms
        rattled = atoms.copy()
        rattled.rattle(0.06, seed=len(atoms))
        yield kind, rattled


def _of_a_metal(symbol):
    a = reference_states[atomic_numbers[symbol]]["a"]
    bond = a / 2**0.5
    for ratio in (0.65, 0.75, 0.82, 1.2, 1.3, 1.45, 1.6, 1.8, 2.2):
        yield "squeezed" if ratio < 1 else "expanded", bulk(symbol, a=a * np.cbrt(ratio), cubic=True) * 2
    for lattice, side in (("bcc", 1.13), ("sc", 0.94), ("sc", 1), ("diamond", 2.1), ("hcp", 1)):
        yield "other lattices", bulk(symbol, lattice, a=side * bond) * 2
    clusters = [Icosahedron(symbol, n, latticeconstant=0.96 * a) for n in (2, 3, 4)]
    for atoms in clusters + [Octahedron(symbol, *n, latticeconstant=a) for n in ((2,), (3,), (4, 1))]:
        yield "clusters", atoms
    yield "clusters", Atoms([symbol] * 2, [[0, 0, 0], [0, 0, 0.9 * bond]])
    for build in (fcc111, fcc100):
        for layers in (1, 2):
            yield "sheets", build(symbol, (3, 3, layers), a=a, vacuum=8, periodic=True)
    for across in (0, 0.6):
        along = 0.93 * bond * (1 - across**2) ** 0.5
        places = [[0, 0, 0], [0.93 * bond * across, 0, along]]
        yield "chains", Atoms([symbol] * 2, places, cell=[15, 15, 2 * along], pbc=True) * (1, 1, 3)
    for build in (fcc111, fcc100, fcc110):
        yield "surfaces", (slab := build(symbol, (2, 3, 5), a=a, vacuum=8, periodic=True)).copy()
        add_adsorbate(slab, symbol, 0.95 * bond, "ontop")
        yield "adatoms", slab
    for gap in (0.8, 1.5, 2.5):
        crystal = bulk(symbol, a=a, cubic=True) * 2
        crystal.cell[2, 2] += gap
        yield "broken bonds", crystal


def of_molecules(known):
    """(kind, atoms) from one geometry of each known molecule."""
    elements = {symbol for atoms in known for symbol in atoms.symbols}
    for atoms in map(molecule, OTHER_MOLECULES):
        if set(atoms.symbols) <= elements:
            yield "other molecules", atoms
    for start in known:
        start = Atoms(start.numbers, start.positions)
        for factor in (0.8, 0.88, 1.15, 1.3):
            yield "squeezed" if factor < 1 else "expanded", Atoms(start.numbers, factor * start.positions)
        distances, radii = start.get_all_distances(), covalent_radii[start.numbers]
        bonds = np.argwhere(np.triu(distances < 1.3 * (radii[:, None] + radii), 1))
        for i, j in bonds[[0, -1]]:
            for factor in (1.3, 1.6, 2, 3):
                atoms = start.copy()
                atoms.set_distance(i, j, factor * distances[i, j], fix=0, mask=list(distances[j] < distances[i]))
                yield "broken bonds", atoms
        yield "radicals", start[np.arange(len(start)) != start.numbers.argmin()]
