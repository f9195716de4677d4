"""A new descriptor needs one subclass and one entry in the table."""

import numpy as np
import pytest
import torch
from custom import Moments
from support import alloy, alloys, interrupt, make_trainer, same_weights, train, unguarded

import atomnn
from atomnn.descriptors import DESCRIPTORS
from atomnn.descriptors.density import Density
from atomnn.training.loop import Trainer

pytestmark = unguarded
OPTIONS = {
    "descriptor": "moments",
    "cutoff": 3.6,
    "epochs": 30,
    "learning_rate": 0.03,
    "batch_size": 3,
    "dtype": "float64",
}


class BySublist(Moments):
    """With a row for each element of an atom's neighbours."""

    per_sublist = True

    def expand(self, atoms):
        rows = atoms.vectors.new_zeros(len(atoms.sublist_species), self.n_features)
        return rows.index_add(0, atoms.pair_sublists, self.terms(atoms.vectors))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(DESCRIPTORS, "moments", Moments)


@pytest.mark.parametrize("optimizer", ["soap", "adam"])
def test_it_trains_its_parameters_resumes_loads_and_selects(optimizer, tmp_path, monkeypatch):
    # Frame 17 is far more squeezed than the rest. Were the split to hold it out, its error would be most of the RMSE.
    images = alloys(20, metals=["Cu"])
    options = OPTIONS | {"optimizer": optimizer, "validation": alloys(3, start=20, metals=["Cu"])}
    potential, start = train(images, **options), make_trainer(images, **options).model.descriptor
    assert atomnn.evaluate(potential, images).force_rmse < 0.2 * np.std([atoms.get_forces() for atoms in images])
    assert not any(map(torch.equal, potential.model.descriptor.parameters(), start.parameters()))
    assert interrupt(monkeypatch, Trainer, "run_epoch", 9, lambda: train(images, output=tmp_path, **options))
    train(images, output=tmp_path, resume=True, **options)
    assert same_weights(atomnn.load(tmp_path / "model.safetensors"), potential)
    assert atomnn.select(potential, [*images, alloy(0, metals=["Cu"], rattle=0.3)], 1)[0].info["selected_index"] == 20


@pytest.mark.parametrize("metals", [["Cu"], ["Cu", "Ag"]])
@pytest.mark.filterwarnings("ignore:.*(another zero|arbitrary offset)")
def test_fine_tuning_starts_from_its_parameters(metals):
    old, atoms = train(alloys(12, metals=["Cu", "Au"]), **OPTIONS), alloy(0, metals=["Cu", "Au"])
    tuned = train(alloys(4, metals=metals), init=old, learning_rate=1e-12, seed=1)
    np.testing.assert_allclose(tuned.predict(atoms).forces, old.predict(atoms).forces, atol=1e-8)


def test_a_row_for_each_sublist():
    descriptor = BySublist(["Cu", "Ag", "Au"], {"cutoff": 3.6})
    atoms = next(make_trainer(alloys(2), **OPTIONS).dataset.chunks(np.arange(2), 99))
    sums = torch.zeros_like(atoms.atom_rows).index_add(0, atoms.sublist_atoms, descriptor.rows(atoms))
    torch.testing.assert_close(sums, atoms.atom_rows)


def test_a_subclass_of_the_default_descriptor_is_not_passed_over(images, monkeypatch):
    class Squashed(Density):
        def standardise(self, features, species):
            return super().standardise(features, species).tanh()

    monkeypatch.setitem(DESCRIPTORS, "squashed", Squashed)
    potential = train(images, descriptor="squashed", validation=0)
    fitted = potential.record["errors"]["train"]["force_rmse"]
    assert atomnn.evaluate(potential, images).force_rmse == pytest.approx(fitted, rel=1e-5)


def test_a_subclass_keeps_its_own_expansion_where_the_generated_kernels_would_run(images):
    class Doubled(Density):
        def expand(self, atoms):
            return 2 * super().expand(atoms)

    atoms = next(make_trainer(images[:2]).dataset.chunks(np.arange(2), 99))
    counts = [kind(["Cu", "Ag", "Au"], {}).double().from_pairs(atoms).values[:, 0] for kind in (Density, Doubled)]
    torch.testing.assert_close(2 * counts[0], counts[1])
