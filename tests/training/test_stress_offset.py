import numpy as np
import pytest
from ase.build import bulk
from ase.units import GPa
from support import emt, interrupt, same_weights, train, unguarded

import atomnn
from atomnn.errors import AtomnnWarning
from atomnn.training import run
from atomnn.training.loop import Trainer

OPTIONS = {"epochs": 80, "batch_size": 8, "validation": 0}


def copper(offset=0.0, strain=0.02, count=80, seed=0):
    random, images = np.random.default_rng(seed), []
    for _ in range(count):
        atoms = bulk("Cu", a=3.6 * (1 + random.uniform(-strain, strain)), cubic=True) * (2, 1, 1)
        atoms.rattle(random.uniform(0.02, 0.1), rng=random)
        images.append(emt(atoms))
        images[-1].calc.results["stress"][:3] += offset * GPa
    return images


def pressure_error(potential, images):
    predicted = np.array(potential.predict(images).stresses)
    return (predicted - [atoms.get_stress() for atoms in images])[:, :3].mean() / GPa


@pytest.mark.parametrize(("offset", "word"), [(2.4, "tensile"), (-1.5, "compressive")])
@unguarded
def test_an_offset_is_found_named_and_kept_out_of_the_model(offset, word):
    with pytest.warns(AtomnnWarning, match=f"GPa more {word}"):
        potential = train(copper(offset), **OPTIONS)
    assert potential.record["training"]["stress_offset"] / GPa == pytest.approx(offset, abs=0.1)
    assert potential.record["errors"]["train"]["stress_rmse"] < 0.1 * GPa
    test = copper(count=20, seed=1)
    assert abs(pressure_error(potential, test)) < 0.1
    misled = train(copper(offset), stress_offset=False, **OPTIONS)
    assert atomnn.evaluate(potential, test).energy_rmse < 0.5 * atomnn.evaluate(misled, test).energy_rmse


@unguarded
def test_sound_labels_have_no_offset():
    assert train(copper(), **OPTIONS).record["training"]["stress_offset"] == 0


def test_at_one_volume_the_labels_are_all_that_tells_the_pressure():
    potential = train(images := copper(2.4, strain=0), **OPTIONS)
    assert potential.record["training"]["stress_offset"] == 0
    assert abs(pressure_error(potential, images)) < 0.1


@pytest.mark.filterwarnings("ignore:the stress labels")
def test_a_run_resumes_exactly_during_and_after_the_search(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_SAVING_INTERVAL", 0)

    def start(**options):
        return train(copper(10), **OPTIONS | {"epochs": 30}, **options)

    for epochs in (14, 8):
        assert interrupt(monkeypatch, Trainer, "run_epoch", epochs, lambda: start(output=tmp_path, resume=True))
    resumed = start(output=tmp_path, resume=True)
    assert resumed.record["training"]["stress_offset"] > 0
    assert same_weights(resumed, start())
