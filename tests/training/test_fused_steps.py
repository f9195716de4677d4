"""The generated kernels against plain torch, which `test_gradient` holds to the documented loss."""

import numpy as np
import pytest
import torch
from ase import Atoms
from support import alloy, alloys, emt, make_trainer, same_weights, train

from atomnn.training.fused.passes import FusedPass

ODD_SIZES = [
    {"hidden": [], "descriptor_settings": {"n_radial": 1, "degree": 0, "n_power": 1, "n_cubic": 0}},
    {
        "hidden": [9, 1, 17],
        "descriptor_settings": {"n_radial": 11, "degree": 5, "n_power": 13, "n_cubic": 5, "cubic_degree": 2},
    },
]


@pytest.fixture(scope="module")
def frames():
    """Silver is in one frame alone. Two atoms are nearly isolated, one has no neighbour, and one force is unknown."""
    found = [*alloys(5, metals=("Cu", "Au")), emt(alloy(9, (3, 3, 2))), emt(alloy(7, metals=["Cu"]), ["energy"])]
    found.append(emt(Atoms("CuAu2", [[0, 0, 0], [0, 0, 3.6], [0, 9, 0]])))
    found[0].calc.results["forces"][3] = np.nan
    found[1].info |= {"config_energy_weight": 3.0, "config_force_weight": 0.5, "config_stress_weight": 7.0}
    return found


def after_steps(frames, n_steps, **options):
    trainer = make_trainer(frames, epochs=40, isolated_energies={"Cu": 3.5, "Au": 3.8}, huber=0.3, **options)
    for step in range(n_steps):
        trainer.take_step(*trainer.plan([np.random.default_rng(step).permutation(len(frames))[:4]]))
    gradients = [parameter.grad for parameter in trainer.model.parameters()]
    return trainer, [trainer.model.state_dict(), trainer.metrics.sums, gradients]


@pytest.mark.parametrize("options", [{}, *ODD_SIZES])
def test_steps_equal_those_of_plain_torch(frames, options, monkeypatch):
    """Past a renewal of the axes, and with gradients large enough to be clipped."""
    fused, found = after_steps(frames, 23, **options)
    monkeypatch.setenv("ATOMNN_BACKEND", "reference")
    plain, expected = after_steps(frames, 23, **options)
    assert isinstance(fused._visit, FusedPass)
    assert not isinstance(plain._visit, FusedPass)
    torch.testing.assert_close(found[:2], expected[:2], rtol=1e-6, atol=1e-7)
    first, second = (trainer.optimizer.tensors() for trainer in (fused, plain))
    names = [name for name in second if not name.startswith("soap")]  # An axis may have either sign.
    torch.testing.assert_close([first[name] for name in names], [second[name] for name in names], rtol=1e-6, atol=1e-7)
    assert len({second[name].item() for name in names if name.endswith("step")}) > 1


@pytest.mark.filterwarnings("ignore::atomnn.errors.AtomnnWarning")
@pytest.mark.parametrize("options", [{}, {"max_atoms": 40, "memory": 0}])
def test_any_number_of_threads_gives_the_same_bits(frames, options):
    one, *others = (train(frames, epochs=12, batch_size=4, threads=n, validation=0, **options) for n in (1, 2, 5))
    assert all(same_weights(one, other) for other in others)


def test_a_trained_model_shares_no_memory_and_has_no_gradients(potential):
    parameters = list(potential.model.parameters())
    assert all(parameter.untyped_storage().nbytes() == parameter.nbytes for parameter in parameters)
    assert all(parameter.grad is None for parameter in parameters)
