import csv

import numpy as np
import pytest
from ase.io import write
from support import alloys, make_trainer, train

import atomnn
from atomnn.errors import AtomnnWarning
from atomnn.training.loop import Trainer

pytestmark = pytest.mark.filterwarnings("ignore:.*(do not sum to zero|the energy is far from)")
SPOILT = [3, 11, 20, 27, 38, 50]


@pytest.fixture(scope="module")
def clean():
    """Cold frames, and some hot ones whose errors are larger though their labels are right."""
    return alloys(48, metals=["Cu"], rattle=0.06) + alloys(12, start=48, metals=["Cu"], rattle=0.2)


@pytest.fixture(scope="module")
def spoilt(clean):
    random, images = np.random.default_rng(0), atomnn.read(clean)
    for k in SPOILT:
        images[k].calc.results["forces"] += random.normal(0, 1, (8, 3)) * (k != 3)
        images[k].calc.results["energy"] += 8 * 0.3 * random.choice([-1, 1]) * (k != 11)
        images[k].info["config_type"] = "=1+1"
    return images


def test_keep_finds_the_spoilt_frames_and_spares_the_hot_ones(spoilt, tmp_path, capsys):
    write(path := tmp_path / "spoilt.traj", spoilt)
    train(path, keep=0.9, epochs=30, batch_size=3, validation=0, output=tmp_path, progress=True)
    with (tmp_path / "dropped.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert sorted(int(row["index"]) for row in rows) == SPOILT
    assert {(row["file"], row["config_type"]) for row in rows} == {(str(path), "'=1+1")}
    assert f"{path}, frame 27" in capsys.readouterr().err


def test_each_defence_undoes_most_of_the_harm(clean, spoilt):
    def error(images, **given):
        potential = train(images, epochs=30, batch_size=3, validation=0, **given)
        return atomnn.evaluate(potential, alloys(10, start=100, metals=["Cu"], rattle=0.08)).force_rmse

    best, worst = error(clean), error(spoilt)
    assert worst > 1.5 * best
    for options in ({"keep": 0.85}, {"huber": 0.02}, {"group_weights": {"=1+1": 0}}):
        assert error(spoilt, **options) < (best + worst) / 2, options


def test_dropped_frames_never_enter_the_backward_pass(spoilt, monkeypatch):
    trainer, seen = make_trainer(spoilt, keep=0.6, batch_size=3, epochs=3), []
    compute = Trainer.compute_gradient
    monkeypatch.setattr(Trainer, "compute_gradient", lambda *args: seen.extend(args[1].batches) or compute(*args))
    trainer.first_row()
    for _ in range(3):
        seen.clear()
        kept, dropped = trainer.sampler.partition(trainer.dataset.training, trainer.metrics, trainer.epoch + 1)
        before = trainer.metrics.sums[dropped]
        trainer.run_epoch()
        assert [len(batch.frames) for batch in seen] == [3] * 12
        assert sorted(np.concatenate([batch.frames for batch in seen])) == kept.tolist()
        local = [0, 1, 2, -1]  # The labels that these frames have, and the loss
        assert (trainer.metrics.sums[dropped] != before)[:, local].all(), "a dropped frame must be able to come back"
    assert trainer.step == trainer.sampler.n_steps


@pytest.mark.parametrize(("hardness", "lost"), [(8, 2), (1000, 10)])
def test_a_hard_kind_of_frame_loses_only_its_share_unless_it_looks_spoilt(hardness, lost, monkeypatch):
    sampler = make_trainer(alloys(1, metals=["Cu"]) * 40 + alloys(1, metals=["Au"]) * 10, keep=0.8).sampler
    losses = np.concatenate([np.linspace(1, 2, 40), hardness * np.linspace(1, 2, 10)])
    monkeypatch.setattr(sampler, "relative_losses", lambda *_: losses)
    assert (sampler.partition(np.arange(50), None)[1] >= 40).sum() == pytest.approx(lost, abs=1)


@pytest.mark.filterwarnings("ignore:.*far larger than the geometry explains")
def test_a_kind_of_frame_that_is_dropped_whole_is_named(clean):
    random, gold = np.random.default_rng(0), alloys(10, metals=["Au"])
    for atoms in gold:
        atoms.calc.results["forces"] += random.normal(0, 10, (8, 3))
    with pytest.warns(AtomnnWarning, match=r"dropped (9|10) of the 10 frames of Au8"):
        train(clean + gold, keep=0.85, epochs=20, batch_size=3, validation=0)


def test_balance_draws_each_group_equally(spoilt):
    sampler = make_trainer(spoilt, balance=True).sampler
    for epoch in range(1, 4):
        drawn = np.concatenate(sampler.steps(np.arange(60), epoch))
        assert len(drawn) == 60
        assert np.bincount(drawn, minlength=60)[SPOILT].tolist() == [5] * 6
