import warnings

import numpy as np
import pytest
from ase import Atoms, units
from ase.io import read
from ase.md.verlet import VelocityVerlet
from scipy.stats import spearmanr
from support import alloy, alloys, emt, train, unguarded

import atomnn
from atomnn import ExtrapolationWarning
from atomnn.errors import AtomnnWarning
from atomnn.training.calibration import Sample, fit_errors


def rms(frames):
    return np.array([np.sqrt(np.mean(values**2)) for values in frames])


def with_close_pair(seed=0):
    atoms = alloy(seed, (3, 3, 3))
    atoms.positions[40] = atoms.positions[17] + 0.8
    return atoms


@unguarded
def test_the_stated_error_follows_the_true_one():
    def mixed(seeds):
        return [emt(alloy(seed, rattle=0.03 + 0.03 * (seed % 6))) for seed in seeds]

    potential = train(mixed(range(36)), validation=mixed(range(100, 130)), epochs=40, batch_size=3)
    test = mixed(range(200, 290))
    result = potential.predict(test)
    errors = [forces - atoms.get_forces() for forces, atoms in zip(result.forces, test, strict=True)]
    inside = np.abs(np.concatenate(errors)) < 1.645 * np.concatenate(result.force_uncertainties)[:, None]
    assert 0.85 < inside.mean() < 0.95
    assert spearmanr(rms(result.force_uncertainties), rms(errors))[0] > 0.7


def made_up_errors(random, sizes, count=20_000):
    """Errors that are linear in novelty and force, which the law is not, and their true standard deviations."""
    species, novelty = random.integers(len(sizes), size=count), random.lognormal(0, 0.5, count)
    forces = random.normal(size=(count, 3)) * random.lognormal(0, 1, (count, 1))
    true = np.array(sizes)[species] * novelty * (1 + 0.2 * np.linalg.norm(forces, axis=1))
    return Sample(species, novelty, forces, true[:, None] * random.normal(size=(count, 3))), true


@pytest.mark.parametrize("ratio", [1, 3, 10])
def test_calibration_holds_for_each_element_and_takes_its_scale_from_validation(potential, ratio):
    random, sizes = np.random.default_rng(0), np.array([0.01, 0.01 * ratio])
    (seen, _), (unseen, _), (fresh, true) = (made_up_errors(random, factor * sizes) for factor in (1, 2, 2))
    stated = fit_errors(potential.safeguards.uncertainty, seen, unseen).errors(
        fresh.novelty, fresh.forces, fresh.species
    )
    inside = np.abs(fresh.errors) < 1.645 * stated[:, None]
    assert [inside[fresh.species == element].mean() for element in range(2)] == pytest.approx([0.9, 0.9], abs=0.01)
    assert np.median(np.abs(np.log(stated / true))) < 0.08


def test_an_element_that_symmetry_held_still_keeps_an_error(potential):
    sample, _ = made_up_errors(np.random.default_rng(0), [0.01, 0])
    sample.forces[sample.species == 1] = 0
    sizes = fit_errors(potential.safeguards.uncertainty, sample, sample).size
    assert sizes[1] > 0.1 * sizes[0]


def test_it_is_stored_and_is_the_same_for_a_turned_and_shuffled_structure(potential, model_file):
    atoms, order = alloy(60), np.random.default_rng(0).permutation(8)
    other = atoms[order]
    other.rotate(50, (1, 2, 3), rotate_cell=True)
    found = atomnn.Calculator(model_file).get_property("force_uncertainty", other)
    np.testing.assert_allclose(found, potential.predict(atoms).force_uncertainties[0][order], rtol=1e-3)


def test_a_model_without_validation_says_that_it_is_uncalibrated(images):
    calculator = atomnn.Calculator(train(images, validation=0))
    calculator.get_forces(images[0])
    with pytest.warns(AtomnnWarning, match="uncalibrated"):
        assert (calculator.get_property("force_uncertainty", images[0]) > 0).all()


def test_the_guard_is_quiet_in_dynamics_like_the_training_data(potential):
    atoms = alloy(70)
    atoms.calc = atomnn.Calculator(potential, on_extrapolation="stop")
    assert VelocityVerlet(atoms, 3 * units.fs).run(500)


def test_the_guard_warns_once_and_names_the_atoms(potential):
    calculator = atomnn.Calculator(potential)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for seed in range(3):
            calculator.get_forces(with_close_pair(seed))
    (warning,), symbols = caught, with_close_pair().symbols
    assert warning.category is ExtrapolationWarning
    assert all(f"{k} ({symbols[k]})" in str(warning.message) for k in (17, 40))


@pytest.mark.parametrize("atoms", [Atoms("Cu2", [[0, 0, 0], [0, 0, r]]) for r in (0.5, 1.5, 2, 2.4)] + [None])
def test_the_guard_can_stop_a_run_and_then_gives_no_result(potential, atoms):
    atoms = atoms or alloy(3, rattle=0.45)
    calculator = atomnn.Calculator(potential, on_extrapolation="stop")
    for _ in range(2):
        with pytest.raises(ExtrapolationWarning, match="outside what the model knows"):
            calculator.get_forces(atoms)
    assert not calculator.results


def test_the_guard_saves_the_unknown_frames_without_labels(potential, tmp_path):
    calculator = atomnn.Calculator(potential, on_extrapolation="ignore", save_extrapolations=tmp_path / "new/far.xyz")
    frames = [with_close_pair(0), alloy(0), emt(with_close_pair(1))]
    for atoms in frames:
        calculator.get_forces(atoms)
    for saved, atoms in zip(read(tmp_path / "new/far.xyz", ":"), frames[::2], strict=True):
        np.testing.assert_allclose(saved.positions, atoms.positions, atol=1e-7)
        assert saved.calc is None
        assert saved.arrays["force_uncertainty"].argmax() in (17, 40)


def test_set_changes_the_guard_and_refuses_the_rest(potential):
    calculator = atomnn.Calculator(potential, on_extrapolation="ignore")
    calculator.get_forces(with_close_pair())
    calculator.set(on_extrapolation="stop")
    with pytest.raises(ExtrapolationWarning):
        calculator.get_forces(with_close_pair())
    with pytest.raises(atomnn.InputError, match="dtype"):
        calculator.set(dtype="float64")


def test_predict_names_the_first_unknown_frame_and_counts_the_rest(potential):
    with pytest.warns(ExtrapolationWarning, match="frame 2: atoms .* in 1 more frame"):
        potential.predict([*alloys(2), with_close_pair(0), alloy(3), with_close_pair(1)])


@pytest.mark.parametrize(
    "options", [{"on_extrapolation": "raise"}, {"save_extrapolations": "far.traj"}, {"save_extrapolations": True}]
)
def test_bad_options_of_the_guard_are_refused(potential, options):
    with pytest.raises(atomnn.InputError, match=next(iter(options))):
        atomnn.Calculator(potential, **options)
