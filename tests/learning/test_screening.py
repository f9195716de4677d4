"""Wrong labels are set aside, and true ones are not, however strange."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.cluster import Icosahedron
from support import emt, train, with_results

from atomnn.learning.screening import screen

pytestmark = pytest.mark.filterwarnings("ignore::atomnn.errors.AtomnnWarning")


def rattled(atoms, size, seed=0, strain=0.0):
    image = atoms.copy()
    image.set_cell(atoms.cell * (1 + strain), scale_atoms=bool(strain))
    image.rattle(size, seed=seed)
    return emt(image)


def copper(seed):
    random = np.random.default_rng(seed)
    return rattled(bulk("Cu", cubic=True).repeat(2), random.uniform(0.05, 0.2), seed, random.uniform(-0.03, 0.04))


BELIEVED, FRESH = [copper(seed) for seed in range(6)], [copper(seed) for seed in range(6, 10)]


@pytest.fixture(scope="module")
def student():
    return train(BELIEVED, epochs=80, validation=0)


def judged(fresh, student, given=()):
    believed = BELIEVED if student and not given else []

    def learn(more):
        return train([*given, *believed, *more], init=student, epochs=80, validation=0)

    return screen(fresh, believed, given, student, learn)


def spoilt(atoms, how):
    results, noise = dict(atoms.calc.results), np.random.default_rng(0).normal(0, 0.7, (len(atoms), 3))
    changes = {
        "too high": {"energy": results["energy"] + 100},
        "too low": {"energy": results["energy"] - 30},
        "random": {"forces": noise},
        "random with no net force": {"forces": noise - noise.mean(0)},
        "of another job": copper(99).calc.results,
        "zeros": {"forces": 0 * noise},
        "gradients": {"forces": -results["forces"]},
    }
    return with_results(atoms, **results | changes[how])


FAULTS = "too high", "too low", "random", "random with no net force", "of another job", "zeros", "gradients"


@pytest.mark.parametrize("how", FAULTS)
def test_a_wrong_label_is_found(how, student):
    assert judged([FRESH[0], spoilt(FRESH[1], how), *FRESH[2:]], student).wrong.keys() == {1}


@pytest.mark.parametrize("how", FAULTS)
def test_also_among_the_first_three(how):
    seeds = [with_results(atoms, **atoms.calc.results) for atoms in (*FRESH[:2], spoilt(FRESH[2], how))]
    for atoms in seeds:
        atoms.info["config_type"] = "seed"
    assert judged(seeds, None).wrong.keys() == {2}


def squeezed():
    atoms = FRESH[0].copy()
    atoms.positions[1] = atoms.positions[0] + [1.6, 0, 0]
    return emt(atoms)


STRANGE = {
    "dimer": emt(Atoms("Cu2", [[0, 0, 0], [2.3, 0, 0]])),
    "cluster": rattled(Icosahedron("Cu", 3), 0.05),
    "stretched": rattled(FRESH[0], 0, strain=0.35),
    "compressed": rattled(FRESH[0], 0, strain=-0.12),
    "simple cubic": emt(bulk("Cu", "sc", a=2.4).repeat(3)),
    "collision": squeezed(),
    "a new element": rattled(bulk("Au", cubic=True).repeat(2), 0.1),
}


@pytest.mark.parametrize("name", STRANGE)
def test_a_true_label_of_a_strange_frame_is_not(name, student):
    assert not judged([STRANGE[name], *FRESH], student).wrong


def test_nor_are_true_forces_where_the_student_expects_none(student):
    """As at a saddle that the student has misplaced."""
    atoms = rattled(bulk("Cu", cubic=True).repeat(2), 0.002)
    pushed = with_results(atoms, **atoms.calc.results | {"forces": 50 * atoms.get_forces()})
    assert not judged([pushed, *FRESH], student).wrong


def test_sound_labels_cost_no_training(student):
    assert screen(FRESH, BELIEVED, [], student, None) == ({}, set())


def test_a_teacher_with_a_field_or_another_zero_is_not_doubted(student):
    moved = [with_results(a, energy=a.get_potential_energy() + 3 * len(a), forces=a.get_forces() + 0.3) for a in FRESH]
    assert not judged(moved, student, BELIEVED).wrong
