"""Training on the validation frames too, without letting them vouch for the model."""

import numpy as np
import pytest
from support import interrupt, make_trainer, same_weights, train

import atomnn
from atomnn.training.folder import history_of
from atomnn.training.loop import Trainer

OPTIONS = {"epochs": 20, "batch_size": 3, "stress_offset": False}


def test_it_learns_the_validation_frames_and_reports_their_errors_from_before(images, tmp_path):
    seen, held = images[:24], images[24:]
    before = train(seen, validation=held, **OPTIONS)
    after = train(seen, validation=held, last_stage=1, output=tmp_path, **OPTIONS)
    stated = after.record["errors"]["validation"]
    assert stated == before.record["errors"]["validation"]
    assert atomnn.evaluate(after, held).force_rmse < 0.8 * stated["force_rmse"]
    assert after.record["errors"]["train"]["force_rmse"] == pytest.approx(atomnn.evaluate(after, seen).force_rmse, 1e-3)
    np.testing.assert_array_equal(after.safeguards.uncertainty.size, before.safeguards.uncertainty.size)
    page = (tmp_path / "report.html").read_text()
    assert "from before it" in page
    assert f">{1e3 * stated['force_rmse']:.2f}<" in page
    assert len(history_of(tmp_path / "model.safetensors", after)) == 21
    errors = after.predict(images).energies - [atoms.get_potential_energy() for atoms in images]
    assert abs(errors.mean()) < 1e-2 * errors.std()


def test_a_run_that_is_stopped_in_it_resumes_exactly(images, tmp_path, monkeypatch):
    options = OPTIONS | {"epochs": 4, "last_stage": 0.5}
    assert interrupt(monkeypatch, Trainer, "descend", 45, lambda: train(images, output=tmp_path, **options))
    assert same_weights(train(images, output=tmp_path, resume=True, **options), train(images, **options))


def test_accurate_takes_it_but_leaves_frames_that_the_user_set_apart(images):
    def share(**options):
        return make_trainer(images, hidden=[2], group_norm=1, **options).options.last_stage

    assert share(preset="accurate", validation=0.1) > 0
    assert share(preset="accurate", validation=images[:2]) == share(validation=0.1) == 0
