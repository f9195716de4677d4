"""The guard on structures that the features alone do not find strange. EMT says which are wrong."""

import warnings

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111
from ase.cluster import Icosahedron
from ase.neighborlist import neighbor_list
from scipy.optimize import brentq
from scipy.spatial.distance import mahalanobis
from support import alloy, alloys, emt, train, unguarded, with_results

import atomnn
from atomnn import ExtrapolationWarning
from atomnn.engine import guard
from atomnn.geometry.environments import Environments
from atomnn.reading.labels import structure
from atomnn.safeguards.packing import Packing, packing_numbers

STRANGERS = {
    "cluster": (Icosahedron("Cu", 2), "fewer or more distant neighbours"),
    "expanded": (bulk("Au", a=4.08 * 1.8 ** (1 / 3)), "fewer or more distant neighbours"),
    "sheet": (fcc111("Ag", (2, 2, 1), vacuum=8, periodic=True), "fewer or more distant neighbours"),
    "slab": (fcc111("Cu", (2, 2, 6), vacuum=8, periodic=True), "neighbours"),
    "squeezed": (bulk("Cu", a=3.55), "more or closer neighbours"),
}
each_stranger = pytest.mark.parametrize(("atoms", "cause"), STRANGERS.values(), ids=STRANGERS)


@each_stranger
def test_every_path_says_what_is_strange_and_what_to_do(potential, atoms, cause, back_end):
    for predict in (potential.predict, atomnn.Calculator(potential).get_forces):
        with pytest.warns(ExtrapolationWarning, match=f"outside what the model knows, with .*{cause}.*atomnn select"):
            predict(atoms)


def test_the_coordination_numbers_in_a_warning_are_true_and_differ(potential, images):
    """A novel atom that is barely beyond the data's count gets another explanation."""

    def coordination(atoms):
        i, distances = neighbor_list("id", atoms, potential.cutoff)
        return np.bincount(i, (1 - (distances / potential.cutoff) ** 2) ** 2)

    highest = max(coordination(atoms)[atoms.symbols == "Cu"].max(initial=0) for atoms in images)

    def message(excess):
        side = brentq(lambda a: coordination(bulk("Cu", "sc", a))[0] - excess * highest, 1.5, 4)
        predictor = potential.predictor()
        outcome = predictor.on_frames([structure(bulk("Cu", "sc", side), "cubic", 0)], 1)
        assert outcome.flags[0] & guard.MANY
        return predictor.name_unknown(outcome._replace(flags=outcome.flags & (guard.MANY | guard.ARRANGED)))

    assert f"coordination number of {1.2 * highest:.3g}, and the highest in training was {highest:.3g})" in message(1.2)
    assert "with neighbours at distances or angles unlike those in the training data;" in message(1.01)


@each_stranger
def test_select_puts_it_before_ordinary_frames(potential, atoms, cause):
    assert atomnn.select(potential, [*alloys(20, start=100), atoms], 1)[0].info["selected_index"] == 20


@unguarded
def test_the_stated_error_of_a_cluster_is_as_large_as_the_true_one(potential):
    atoms = emt(Icosahedron("Cu", 2))
    result = potential.predict([atoms, alloy(0)])
    true = np.sqrt(np.mean((result.forces[0] - atoms.get_forces()) ** 2))
    assert result.force_uncertainties[0].mean() > max(true / 2, 5 * result.force_uncertainties[1].mean())


def test_nearly_every_wrong_volume_gets_a_warning_and_few_ordinary_frames_do(potential):
    def warns(atoms):
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            error = abs(potential.predict(atoms).energies[0] - atoms.get_potential_energy()) / len(atoms)
        return bool(said), error

    images = [alloy(seed) for seed in range(100, 160)]
    assert sum(warns(emt(atoms))[0] for atoms in images) <= 1
    for atoms, factor in zip(images, np.linspace(0.8, 1.4, 60), strict=True):
        atoms.set_cell(factor * atoms.cell, scale_atoms=True)
    of_wrong = [warned for warned, error in map(warns, map(emt, images)) if error > 0.05]
    assert len(of_wrong) > 20
    assert np.mean(of_wrong) >= 0.9


@pytest.mark.parametrize("seed", range(4))
def test_the_verdict_on_a_frame_is_that_on_its_supercell_in_any_batch(potential, seed):
    random, frames = np.random.default_rng(seed), []
    for k in range(12):
        atoms = alloy(20 * seed + k)
        atoms.set_cell(random.uniform(1, 1.2) * atoms.cell, scale_atoms=True)
        frames += [structure(atoms, "test", 0), structure(atoms * (1, 2, 1), "test", 0)]
    predictor = potential.predictor()
    together = predictor.on_frames(frames, 1)
    counts = np.bincount(together.starts.searchsorted(together.unknown, "right") - 1, minlength=24)
    assert counts.tolist() == [len(predictor.on_frames([frame], 1).unknown) for frame in frames]
    assert (counts[1::2] == 2 * counts[::2]).all()
    assert 0 < np.count_nonzero(counts) < 24


def test_small_atoms_do_not_pass_at_the_spacing_of_large_ones():
    def sized(seed):
        random, atoms = np.random.default_rng(seed), alloy(seed, (2, 2, 1), rattle=0.05)
        atoms.symbols[:] = np.where(random.random(16) < seed % 8 / 7, "Ag", "Cu")
        side = np.where(atoms.symbols == "Ag", 4.06, 3.59).mean()
        atoms.set_cell(atoms.cell * side / 3.95, scale_atoms=True)
        return emt(atoms)

    potential = train(list(map(sized, range(48))), epochs=5)
    potential.predict([bulk("Cu", a=3.6), bulk("Ag", a=4.06)])
    with pytest.warns(ExtrapolationWarning, match="outside what the model knows"):
        potential.predict(bulk("Cu", a=4.0))


def test_the_six_numbers_are_those_of_their_formulas(precise):
    atoms = alloy(3)[1:]
    frame, (i, j, d, vectors) = structure(atoms, "test", 0), neighbor_list("ijdD", atoms, 5.0)
    sizes, species = np.arange(9.0).reshape(3, 3), precise.model.species([frame])
    found = packing_numbers(Environments.join([precise.model.prepare(frame)], 3, precise.model.device), 5.0, sizes)
    for atom, numbers in enumerate(found):
        w2, w4, w8 = ((1 - d[i == atom] ** 2 / 25) ** p for p in (2, 4, 8))
        imbalances = [np.linalg.norm(w / d[i == atom] @ vectors[i == atom]) / w.sum() for w in (w2, w4)]
        size = np.average(sizes[species[atom], species[j[i == atom]]], weights=w4)
        expected = [*(8 * w.sum() ** (1 / 8) for w in (w2, w4, w8)), *imbalances, size]
        np.testing.assert_allclose(numbers, expected, rtol=1e-3)


def test_the_gap_between_two_phases_is_strange_though_one_gaussian_would_cover_it():
    random = np.random.default_rng(0)
    rows = random.normal(0, 0.05, (2000, 6)) + np.repeat([[0], [1]], 1000, 0) * np.eye(6)[0]
    packing, middle = Packing.of(rows, np.zeros(2000, int), np.zeros((1, 1))), rows.mean(0)
    assert mahalanobis(middle, rows.mean(0), np.linalg.inv(np.cov(rows.T))) < 0.1
    inside = packing.distances(rows, np.zeros(2000, int))
    assert np.sqrt(np.mean(inside**2)) == pytest.approx(1, abs=0.25)
    assert packing.distances(middle[None], np.zeros(1, int))[0] > 1.4 * np.sqrt(np.mean(inside**2))


def test_a_lone_atom_among_the_data_opens_no_limit(images):
    held, lone = alloys(3, start=50), with_results(Atoms("Cu"), energy=3.5, forces=np.zeros((1, 3)))
    plain, with_lone = (train(images, validation=frames, epochs=1) for frames in (held, [*held, lone]))
    for name, limit in vars(plain.safeguards.limits).items():
        np.testing.assert_allclose(getattr(with_lone.safeguards.limits, name), limit, rtol=1e-5)
    with pytest.warns(ExtrapolationWarning, match="fewer or more distant neighbours"):
        with_lone.predict(Atoms("Cu2", [[0, 0, 0], [0, 0, 2.5]]))
