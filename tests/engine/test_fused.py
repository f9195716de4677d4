"""The fused kernel against the torch reference, on models with random weights."""

import copy
import pickle

import numpy as np
import pytest
import torch
import torch.nn.utils.prune
from ase import Atoms
from ase.build import molecule
from support import alloy, alloys, train

from atomnn.engine.networks import FusedNetworks, TorchNetworks
from atomnn.errors import AtomnnWarning
from atomnn.reading.labels import structure

pytestmark = pytest.mark.filterwarnings("ignore::atomnn.ExtrapolationWarning")


def sizes(*numbers):
    return dict(zip(("n_radial", "degree", "n_power", "n_cubic", "cubic_degree"), numbers, strict=True))


MODELS = {
    "default": {},
    "smallest": {"descriptor_settings": sizes(1, 0, 1, 0, 0), "hidden": []},
    "uneven": {"descriptor_settings": sizes(11, 5, 13, 5, 2), "hidden": [29, 1, 7], "cutoff": 6.3},
    "odd cubic": {"descriptor_settings": sizes(2, 7, 1, 1, 7), "hidden": [3]},
}


def awkward():
    gas = Atoms("Cu20Au20Ag20", np.random.default_rng(0).uniform(0, 25, (60, 3)))
    cluster = molecule("C6H6")
    cluster.symbols[:], cluster.positions = "Cu6Ag6", 2 * cluster.positions
    crowded, hot = Atoms("Au", cell=[1.9, 2.1, 2.3], pbc=True), alloy(2, (2, 2, 2), rattle=0.4)
    return [alloy(1, (3, 2, 2)), Atoms("Au", cell=[2.3, 2.6, 2.9], pbc=True), gas, Atoms("Ag"), cluster, crowded, hot]


def step(potential, atoms, threads=1):
    return potential.predictor().on_frames([structure(atoms, "test", 0)], threads).atoms


@pytest.mark.parametrize("options", MODELS.values(), ids=MODELS)
def test_it_equals_the_torch_reference(options, monkeypatch):
    potential = train(alloys(4), epochs=1, dtype="float64", isolated_energies={"Cu": 3.5, "Ag": -1e4}, **options)
    generator = torch.Generator().manual_seed(0)
    for parameter in potential.model.parameters():
        parameter.data += 0.05 * torch.randn(parameter.shape, generator=generator)
    assert isinstance(potential.predictor()._engine.networks, FusedNetworks)
    fused = [step(potential, atoms) for atoms in awkward()]
    monkeypatch.setenv("ATOMNN_BACKEND", "reference")
    assert isinstance(potential.predictor()._engine.networks, TorchNetworks)
    for found, atoms in zip(fused, awkward(), strict=True):
        for name, expected in step(potential, atoms)._asdict().items():
            scale = np.abs(expected[np.isfinite(expected)], dtype=float).max(initial=1)
            scale *= 1e6 if name == "novelty" else 1  # Its axes are stored in float32.
            np.testing.assert_allclose(getattr(found, name), expected, rtol=0, atol=1e-11 * scale, err_msg=name)


def test_threads_share_the_tiles_and_give_the_same_bits_each_time(potential):
    atoms = alloy(0, (6, 6, 6))
    one, three, again = (step(potential, atoms, threads) for threads in (1, 3, 3))
    np.testing.assert_array_equal(one.energies, three.energies)
    np.testing.assert_allclose(one.forces, three.forces, rtol=0, atol=1e-12)
    np.testing.assert_array_equal(three.forces, again.forces)


def test_a_network_that_the_user_changed_is_obeyed(potential):
    changed, atoms = potential.to(), alloy(0)
    before = changed.predict(atoms).energies[0]
    changed.network.intercept_Cu.data += 1
    assert changed.predict(atoms).energies[0] == pytest.approx(before + atoms.symbols.count("Cu"))
    changed.network.linears["Cu"][1] = torch.nn.Tanh()
    assert isinstance(changed.predictor()._engine.networks, TorchNetworks)


def test_a_copy_of_a_predictor_has_weights_of_its_own(potential):
    """The kernel reads them through an address, which a copy must not keep."""
    frames, first = [structure(alloy(0), "test", 0)], potential.predictor()
    expected, copies = (
        first.on_frames(frames, 1).atoms.forces,
        [copy.deepcopy(first), pickle.loads(pickle.dumps(first))],
    )
    first._engine.networks._tables._contents[0][0].parameters[:] = np.nan
    for own in copies:
        np.testing.assert_array_equal(own.on_frames(frames, 1).atoms.forces, expected)


def reorder(network):
    layer = network.linears["Au"][2]
    torch.nn.utils.prune.identity(layer, "weight")
    torch.nn.utils.prune.remove(layer, "weight")


CHANGES = {
    "pruned": lambda network: torch.nn.utils.prune.identity(network.linears["Au"][0], "weight"),
    "bias before weight": reorder,
    "weight norm": lambda network: torch.nn.utils.parametrizations.weight_norm(network.linears["Au"][2]),
    "no bias": lambda network: setattr(network.linears["Au"][2], "bias", None),
    "hook": lambda network: network.linears["Au"].register_forward_hook(lambda _, __, output: 2 * output),
    "tied": lambda network: setattr(network.linears["Au"][0], "weight", network.linears["Cu"][0].weight),
    "shared": lambda network: network.linears.update({"Au": network.linears["Cu"]}),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_whatever_is_done_to_the_modules_the_energy_is_that_of_torch(potential, change, monkeypatch):
    changed, atoms = potential.to(), alloy(0)
    change(changed.network)
    found = changed.predict(atoms)
    monkeypatch.setenv("ATOMNN_BACKEND", "reference")
    np.testing.assert_allclose(found.atom_energies, changed.predict(atoms).atom_energies, atol=1e-5)
    np.testing.assert_allclose(found.forces, changed.predict(atoms).forces, atol=1e-4)


def test_saving_says_that_a_swapped_layer_is_lost(potential, tmp_path):
    changed = potential.to()
    changed.network.linears["Cu"][1] = torch.nn.Tanh()
    with pytest.warns(AtomnnWarning, match="will not give this potential back"):
        changed.save(tmp_path / "model.safetensors")
