"""Small structures with EMT labels, and other things that several test modules use."""

import os
from pathlib import Path

import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator

import atomnn
from atomnn.base.process_group import SINGLE_PROCESS
from atomnn.base.runtime import resolve_device
from atomnn.descriptors.density import Density
from atomnn.options import Options
from atomnn.storage import FORMAT_VERSION
from atomnn.training import defaults
from atomnn.training.data import gather
from atomnn.training.dataset import Dataset
from atomnn.training.defaults import with_defaults
from atomnn.training.fused.passes import fits
from atomnn.training.loop import Trainer
from atomnn.training.start import calibrate, new_model

ROOT = Path(__file__).parent.parent
LAMMPS = Path(os.environ.get("ATOMNN_LAMMPS", ROOT / ".lammps"))
VERSIONS = [ROOT / "tests" / "stored" / str(version) for version in range(1, FORMAT_VERSION + 1)]

# For tests whose structures are meant to be unlike the training data.
unguarded = pytest.mark.filterwarnings("ignore:.*outside what the model knows:atomnn.ExtrapolationWarning")


def with_results(atoms, **results):
    copy = atoms.copy()
    copy.calc = SinglePointCalculator(copy, **results)
    return copy


def emt(atoms, labels=("energy", "forces", "stress")):
    calculator = EMT()
    labels = [name for name in labels if name != "stress" or atoms.cell.rank == 3]
    return with_results(atoms, **{name: calculator.get_property(name, atoms) for name in labels})


def alloy(seed, repeat=(2, 1, 1), metals=("Cu", "Ag", "Au"), rattle=0.1):
    """A strained and rattled fcc cell of random composition, with 4 atoms for each repeat."""
    random = np.random.default_rng(seed)
    atoms = bulk("Cu", a=3.95, cubic=True) * repeat
    atoms.symbols[:] = random.choice(metals, len(atoms))
    atoms.set_cell(atoms.cell @ (np.eye(3) + random.normal(0, 0.02, (3, 3))), scale_atoms=True)
    atoms.positions += random.normal(0, rattle, (len(atoms), 3))
    return atoms


def alloys(count, start=0, labels=("energy", "forces", "stress"), **options):
    return [emt(alloy(seed, **options), labels) for seed in range(start, start + count)]


def moving_cluster():
    atoms = alloy(3, (2, 2, 1))
    atoms.pbc, atoms.cell = False, None
    atoms.set_velocities(np.random.default_rng(0).normal(0, 0.05, (len(atoms), 3)))
    return atoms


def rate_of_the_energy_moment(atoms, step=1e-4):
    """d/dt Σ r (E + m v²/2), from a short step of Newton's equations each way."""
    masses, moments = atoms.get_masses()[:, None], []
    for time in (step, -step):
        later, change = atoms.copy(), time * atoms.get_forces() / masses
        later.positions += time * (atoms.get_velocities() + change / 2)
        kinetic = (masses * (atoms.get_velocities() + change) ** 2).sum(1) / 2
        moments.append((atoms.calc.get_potential_energies(later) + kinetic) @ later.positions)
    return (moments[0] - moments[1]) / (2 * step)


def train(images, *args, **options):
    return atomnn.train(images, *args, **{"epochs": 2, "progress": False, "threads": 1} | options)


def make_trainer(images, energies=None, encoder=None, world=SINGLE_PROCESS, **options):
    """A float64 trainer before its first step, with every frame in the training set."""
    options = Options.checked({"validation": 0, "dtype": "float64", "epochs": 2} | options)
    data, device = gather(images, energies, options), resolve_device(options.device)
    options = with_defaults(options, data, device)
    model = new_model(options, data, encoder).to(device)
    dataset = Dataset(data.training, len(data.training), model, options.memory * 2**30, world=world, fused=fits(model))
    return Trainer(model, dataset, options, calibrate(model, dataset, options))


def feature_images(count, seed=0, width=6):
    """Precomputed features, and energies that are a smooth function of each atom's."""
    random = np.random.default_rng(seed)
    images, energies = {}, {}
    for k in range(count):
        symbols = random.choice(["H", "O"], random.integers(2, 7))
        rows = random.normal(size=(len(symbols), width))
        images[f"{seed}-{k}"] = list(zip(symbols, rows, strict=True))
        energies[f"{seed}-{k}"] = float(np.where(symbols == "H", -13 + np.tanh(rows[:, 0]), -2000 + rows[:, 1]).sum())
    return images, energies


def same_weights(first, second):
    a, b = first.model.state_dict(), second.model.state_dict()
    return a.keys() == b.keys() and all(a[name].equal(b[name]) for name in a)


def interrupt(monkeypatch, owner, name, calls, start):
    """Run `start`, with Ctrl-C in place of the call after so many. Returns whether it came to that."""
    original, left = getattr(owner, name), iter(range(calls))

    def replacement(*args):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return original(*args)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, replacement)
        try:
            start()
        except KeyboardInterrupt:
            return True
    return False


def assert_same(found, expected, atol=1e-7):
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a.positions, b.positions, atol=atol)
        np.testing.assert_allclose(a.cell, b.cell, atol=atol)
        assert (a.symbols == b.symbols).all()
        assert (a.pbc == b.pbc).all()
        assert a.calc.results.keys() == b.calc.results.keys()
        for name, value in b.calc.results.items():
            np.testing.assert_allclose(a.calc.results[name], value, atol=atol)


def change_the_defaults(monkeypatch):
    """As a later release might."""
    other = defaults.Preset({"n_radial": 3}, (3,), 1e3, 0.9)
    monkeypatch.setattr(defaults, "PRESETS", dict.fromkeys(defaults.PRESETS, (other, other)))
    monkeypatch.setattr(defaults, "_LEARNING_RATES", {"soap": 0.1, "adam": 0.1})
    monkeypatch.setattr(defaults, "_ATOMS_PER_BATCH", 30)
    monkeypatch.setattr("atomnn.training.data.default_cutoff", lambda _: 4.0)
    monkeypatch.setitem(Density.defaults, "cubic_degree", (1, Density.defaults["cubic_degree"][1]))
    for name, value in {"validation": 0.3, "seed": 9, "force_weight": 3.0, "huber": 0.01}.items():
        monkeypatch.setattr(Options.__dataclass_fields__[name], "default", value)


def need_lammps():
    if not (LAMMPS / "bin/lmp").exists():
        (pytest.fail if os.environ.get("ATOMNN_NEED_LAMMPS") else pytest.skip)("LAMMPS is absent; run `make lammps`")
