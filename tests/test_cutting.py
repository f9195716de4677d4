"""A cut keeps the surroundings of its centre, and has nothing at its seams that a DFT code would choke on."""

import numpy as np
import pytest
from ase.build import bulk, molecule
from ase.cluster import Decahedron
from ase.neighborlist import neighbor_list

from atomnn import InputError
from atomnn.cutting import CORE, cut
from atomnn.inspection.topology import molecules
from atomnn.learning.cells import packed


def rattled(atoms, size=0.08):
    atoms.rattle(size, seed=0)
    return atoms


def water():
    return packed([molecule("H2O")] * 130, 130 * 30.0, np.random.default_rng(0))


FRAMES = {
    "metal": lambda: rattled(bulk("Cu").repeat(9)),
    "particle": lambda: rattled(Decahedron("Cu", 5, 2, 0)),
    "thin cell": lambda: rattled(bulk("Fe", cubic=True).repeat((14, 14, 2))),
    "silicon": lambda: rattled(bulk("Si", cubic=True).repeat(4)),
    "salt with a vacancy": lambda: rattled(bulk("MgF2", "fluorite", a=5.0, cubic=True).repeat(4)[1:]),
    "water": water,
}


def distances(atoms, centre, reach):
    first, found = neighbor_list("id", atoms, reach)
    return np.sort(found[first == centre])


@pytest.mark.parametrize("name", FRAMES)
def test_it_is_small_and_gentle_and_true_at_its_core(name):
    atoms, random = FRAMES[name](), np.random.default_rng(0)
    shortest = neighbor_list("d", atoms, 3.0).min()
    for centre in random.choice(len(atoms), 2):
        piece = cut(atoms, centre, 64, random)
        assert 24 <= len(piece) <= 64
        assert 1 <= piece.info[CORE] < len(piece) / 3
        assert (piece.numbers[0], piece.pbc.all()) == (atoms.numbers[centre], True)
        assert distances(piece, 0, 2.7) == pytest.approx(distances(atoms, centre, 2.7), abs=0.02)
        assert neighbor_list("d", piece, 3.0).min() > 0.85 * shortest
        if name == "water":
            assert set(np.bincount(molecules(piece)[0])) == {3}
        if name.startswith("salt"):
            assert piece.symbols.count("F") == 2 * piece.symbols.count("Mg")


def test_a_charged_frame_is_refused():
    (atoms := FRAMES["metal"]()).info["charge"] = 1
    with pytest.raises(InputError, match="no piece of it"):
        cut(atoms, 0, 64, np.random.default_rng(0))
