"""Weights of single labels, and forces that are not known."""

import numpy as np
import pytest
from support import alloys, same_weights, train, with_results

import atomnn

pytestmark = pytest.mark.filterwarnings("ignore::atomnn.errors.AtomnnWarning")
PLAIN = {"dtype": "float64", "optimizer": "adam", "validation": 0}


def masked(images):
    """The first three atoms of each frame have no force."""
    rows = np.arange(len(images[0]))[:, None] < 3
    return [with_results(a, **a.calc.results | {"forces": np.where(rows, np.nan, a.get_forces())}) for a in images]


def test_unknown_forces_count_in_no_error_and_spoil_no_result(images, tmp_path):
    potential = train(masked(images[:20]), validation=masked(images[20:]), epochs=20, batch_size=3, output=tmp_path)
    predicted, true = potential.predict(images[20:]), np.array([atoms.get_forces() for atoms in images[20:]])
    errors = np.array(predicted.forces) - true
    expected = np.sqrt(np.mean(errors[:, 3:] ** 2))
    assert atomnn.evaluate(potential, masked(images[20:])).force_rmse == pytest.approx(expected, rel=1e-6)
    assert potential.record["errors"]["validation"]["force_rmse"] == pytest.approx(expected, rel=1e-3)
    assert errors[:, :3].std() < 1.3 * errors[:, 3:].std()  # Taken for zeros, they would pull the forces down.
    assert 0.3 < np.mean(predicted.force_uncertainties) / expected < 3
    assert ">nan" not in (tmp_path / "report.html").read_text()


def test_a_labels_weight_is_the_same_on_its_frames_on_their_group_and_on_its_term():
    images, options = alloys(6), PLAIN | {"force_weight": 1.0, "energy_weight": 10.0, "stress_weight": 1.0}
    on_terms = train(images, **options | {"force_weight": 4.0, "energy_weight": 20.0, "stress_weight": 0.5})
    for atoms in images:
        atoms.info["config_type"] = "all"
    on_group = train(images, group_weights={"all": {"energy": 2, "forces": 4, "stress": 0.5}}, **options)
    plain = train(images, **options)
    for atoms in images:
        atoms.info |= {"config_energy_weight": 2, "config_forces_weight": 4, "config_stress_weight": 0.5}
    assert same_weights(on_group, train(images, **options))
    forces = [np.array(own.predict(images).forces) for own in (on_terms, on_group, plain)]
    np.testing.assert_allclose(forces[1], forces[0], atol=1e-8)
    assert np.abs(forces[2] - forces[0]).max() > 1e-5


def test_a_label_with_no_weight_trains_as_if_it_were_not_there():
    good, bare = alloys(4), alloys(2, 4, ["energy"])
    filled = [with_results(atoms, **atoms.calc.results, forces=np.zeros((len(atoms), 3))) for atoms in bare]
    for atoms in bare + filled:
        atoms.info["config_type"] = "other"
    expected = train(good + bare, **PLAIN)
    assert same_weights(train(good + filled, group_weights={"other": {"forces": 0}}, **PLAIN), expected)
    with pytest.raises(atomnn.InputError, match="one of energy, forces, stress"):
        train(good + filled, group_weights={"other": {"force": 0}})
