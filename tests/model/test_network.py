import numpy as np
import pytest
import torch
from support import feature_images
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from atomnn import EnergyNetwork, FeatureBatch, InputError


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("hidden", "activation", "groups"), [((8, 4), "relu", 0), ((), "tanh", 0), ((8,), nn.Mish, 2)])
def test_grouped_energies_equal_a_loop_over_atoms(hidden, activation, groups):
    images, _ = feature_images(9)
    network = EnergyNetwork(["O", "H", "C"], 6, hidden, activation, groups)
    for parameter in network.parameters():
        nn.init.normal_(parameter)
    state = network.state_dict()

    def atom_energy(symbol, row):
        output = network.linears[symbol](torch.tensor(row, dtype=torch.float32)[None])
        return (state[f"slope_{symbol}"] * output + state[f"intercept_{symbol}"]).item()

    expected = [sum(atom_energy(*atom) for atom in atoms) for atoms in images.values()]
    np.testing.assert_allclose(network(FeatureBatch.from_images(images).to("cpu")).detach(), expected, atol=2e-5)


def test_weights_load_from_a_model_with_the_same_names():
    class Other(nn.Module):
        def __init__(self):
            super().__init__()
            self.linears = nn.ModuleDict({"C": nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 1))})
            self.slope_C, self.intercept_C = nn.Parameter(torch.tensor(2.0)), nn.Parameter(torch.tensor(-7.0))

    other, network, x = Other(), EnergyNetwork(["C"], 3, (5,), "relu"), torch.randn(3)
    network.load_state_dict(other.state_dict())
    energy = network(FeatureBatch.from_images({"a": [(b"C", x)]}))
    assert energy.item() == pytest.approx(2 * other.linears["C"](x).item() - 7)


def test_group_norm_does_not_reach_across_atoms():
    images, _ = feature_images(5)
    network = EnergyNetwork(["H", "O"], 6, group_norm=4)
    alone = [network(FeatureBatch.from_images({key: atoms})) for key, atoms in images.items()]
    torch.testing.assert_close(network(FeatureBatch.from_images(images)), torch.cat(alone), atol=1e-6, rtol=0)


def test_the_forward_pass_neither_loops_over_atoms_nor_waits_for_the_host():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            calls[-1].append(str(function))
            return function(*args, **kwargs or {})

    # The meta device has no data, so any copy to the host would raise.
    network, calls = EnergyNetwork(["H", "O"], 6).to("meta"), []
    for count in (3, 300):
        batch = FeatureBatch.from_images(feature_images(count)[0]).to("meta")
        calls.append([])
        with Recorder():
            assert network(batch).shape == (count,)
    assert calls[0] == calls[1]
    assert sum("addmm" in call for call in calls[0]) == 2 * 3


def test_large_intercepts_keep_their_millielectronvolts():
    network = EnergyNetwork(["H"], 2)
    with torch.no_grad():
        network.slope_H.zero_()
        network.intercept_H.fill_(-1000.000123)
    energy = network(FeatureBatch.from_images({0: [("H", [0, 1])] * 100}))
    assert energy.item() == pytest.approx(-100000.0123, abs=1e-8)


def test_gradients_reach_features_given_as_tensors():
    x = torch.randn(4, requires_grad=True)
    EnergyNetwork(["H"], 4)(FeatureBatch.from_images({0: [("H", x)]})).backward()
    assert x.grad.abs().min() > 0


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ({}, "at least one image"),
        ({"a": []}, "no atoms"),
        ({"a": [("H", [1, 2]), ("H", [1, 2, 3])]}, "atom 1: expected a vector of 2"),
        ({"a": [("H", [1, np.nan])]}, "NaN"),
        ({"a": [("H", "text")]}, "numeric"),
        ({"a": [("N", [1, 2])]}, "does not know N"),
        ({"a": [("H", [1, 2, 3])]}, "takes 2 features"),
    ],
)
def test_bad_features_are_refused(images, message):
    with pytest.raises(InputError, match=message):
        EnergyNetwork(["H"], 2)(FeatureBatch.from_images(images))


@pytest.mark.parametrize("options", [{"activation": "step"}, {"group_norm": 5}, {"group_norm": 32}, {"hidden": (0,)}])
def test_bad_layers_are_refused(options):
    with pytest.raises(InputError):
        EnergyNetwork(["H"], 2, **options)
