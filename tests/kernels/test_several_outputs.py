"""Networks with several outputs, and with inputs from the frame, against autograd on the definition."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from ase import Atoms
from back_ends import assert_close, density
from support import alloy, alloys, make_trainer

import atomnn
from atomnn.descriptors.density import cubic_quadrature
from atomnn.engine.networks import FusedNetworks, networks_of
from atomnn.geometry.environments import Environments, FrameArrays
from atomnn.geometry.frames import INPUT_SCALE, State
from atomnn.geometry.verlet import find_candidates
from atomnn.kernels import reference
from atomnn.kernels.cpu.arguments import Request, results_for
from atomnn.kernels.reference.invariants import invariants
from atomnn.model.derivatives import Chunk
from atomnn.potential import Potential
from atomnn.reading.labels import structure
from atomnn.safeguards import Safeguards
from atomnn.safeguards.coverage import Coverage
from atomnn.safeguards.floor import Floor
from atomnn.training.dataset import Dataset
from atomnn.training.fused.passes import fits, kernels_for
from atomnn.training.loop import Trainer
from atomnn.training.stacks import Stacks
from atomnn.training.start import random_model

pytestmark = pytest.mark.filterwarnings("ignore::atomnn.ExtrapolationWarning")
STATES = State(1, 2), State(-2, 1), State(0, 4)


def widened(model):
    """With two more outputs, and both inputs."""
    changes = {"outputs": ["charge", "softness"], "inputs": ["charge", "multiplicity"], "hidden": [11, 5]}
    wide = random_model(replace(model.architecture, **changes), 0)
    wide.descriptor.load_state_dict(model.descriptor.state_dict())
    for k, symbol in enumerate(wide.network.elements):
        getattr(wide.network, f"slope_{symbol}").data.fill_(0.5 + k)
        getattr(wide.network, f"intercept_{symbol}").data.fill_(-1.0 - k)
    return wide


@pytest.fixture
def model(precise):
    return widened(precise.model)


@pytest.fixture(scope="module")
def frames():
    """The last has two atoms that are nearly isolated, and one that is."""
    images = alloy(0, (3, 2, 2)), alloy(1), Atoms("CuAu2", [[0, 0, 0], [0, 0, 3.6], [0, 9, 0]])
    return [replace(structure(atoms, "test", 0), state=state) for atoms, state in zip(images, STATES, strict=True)]


def by_autograd(model, frames):
    """The pairs, three random directions, and the outputs, their pullback, their change and the weights' gradients."""
    atoms = Environments.join([model.prepare(frame) for frame in frames], 3, model.device)
    generator, descriptor = torch.Generator().manual_seed(0), model.descriptor
    sizes = len(atoms), len(atoms), len(atoms.steps)
    d_outputs, weights, changes = (torch.randn(n, 3, generator=generator, dtype=torch.float64) for n in sizes)
    vectors, seed = atoms.vectors.clone().requires_grad_(), d_outputs.clone().requires_grad_()
    quadrature = cubic_quadrature(4, torch.float64, model.device)
    rows = density(vectors, atoms, descriptor.basis)
    features = invariants(rows, atoms, descriptor.mixing(atoms), descriptor.channels, quadrature)
    outputs = model.outputs(features, atoms)[atoms.order.argsort()]
    (pulled,) = torch.autograd.grad(outputs, vectors, seed, create_graph=True)
    found = torch.autograd.grad((weights * outputs).sum() + (changes * pulled).sum(), [seed, *model.parameters()])
    return atoms, (d_outputs, weights, changes), [outputs.detach(), pulled.detach(), *found]


def test_an_output_is_that_of_the_elements_layers_on_the_features_and_the_frames_state(model, frames):
    atoms, _, (outputs, *_) = by_autograd(model, frames[1:2])
    features = model.descriptor.standardise(model.descriptor.from_pairs(atoms).values, atoms.species[atoms.order])
    first = model.network.elements[atoms.species[atoms.order[0]]]
    expected = model.network.linears[first](torch.cat([features[0], INPUT_SCALE * torch.tensor([-2.0, 0.0])]))
    expected[0] = expected[0] * getattr(model.network, f"slope_{first}") + getattr(model.network, f"intercept_{first}")
    torch.testing.assert_close(outputs[atoms.order[0]], expected)


@pytest.mark.parametrize("max_atoms", [1000, 1])
def test_the_generated_passes_equal_autograd_through_the_second_derivative(model, frames, max_atoms):
    _, directions, expected = by_autograd(model, frames)
    d_outputs, weights, changes = (tensor.numpy() for tensor in directions)
    kernels, gradients = kernels_for(model, Stacks(model), max_atoms, 2)
    kernels.load(FrameArrays.join([model.prepare(frame) for frame in frames]))
    found = [kernels.outputs(), kernels.pullback(d_outputs, keep=True).forces, kernels.pushforward(changes)]
    kernels.backward(weights, changes, gradients)
    assert_close(
        [*map(torch.from_numpy, found), *(parameter.grad for parameter in model.parameters())], expected, 1e-11
    )


def test_a_chunk_in_torch_does_too(model, frames, back_end):
    atoms, (d_outputs, weights, changes), expected = by_autograd(model, frames)
    chunk, back = Chunk(model, atoms, with_forces=True, trainable=True), atoms.order.argsort()
    found = [chunk.outputs[back], chunk.pullback(d_outputs[atoms.order]), chunk.pushforward(changes)[back]]
    chunk.backward(weights[atoms.order], changes)
    assert_close([*found, *(parameter.grad for parameter in model.parameters())], expected, 1e-11)


def test_prediction_gives_the_outputs_and_the_forces_of_any_sum_of_them(model, frames, back_end):
    atoms, (d_outputs, *_), (outputs, pulled, *_) = by_autograd(model, frames)
    forces, virials = torch.zeros(len(atoms), 3).double(), torch.zeros(len(atoms), 6).double()
    reference.add_forces(atoms.by_atom(0), pulled, forces, virials)
    networks = networks_of(model, Safeguards.unfitted(model, Coverage.none(3)), 20)
    assert isinstance(networks, FusedNetworks) == fits(model)
    pairs = find_candidates(frames, model.species(frames), model.descriptor.cutoff, 1)
    for pullback in (False, True):
        request = Request(model.inputs(frames), d_outputs.numpy(), pullback, False, False)
        networks(pairs, request, results := results_for(pairs, request), 1)
        np.testing.assert_allclose(results.outputs, outputs, atol=1e-11)
    np.testing.assert_allclose(results.forces, forces, atol=1e-11)
    np.testing.assert_allclose(results.virials, virials, atol=1e-10)


def test_the_state_reaches_squeezed_atoms_and_survives_saving(model, precise, tmp_path):
    Potential(model, replace(precise.safeguards, floor=Floor.none(3)), precise.record).save(
        tmp_path / "model.safetensors"
    )
    potential, images = atomnn.load(tmp_path / "model.safetensors"), [alloy(1), alloy(1), alloy(1)]
    for atoms, charge in zip(images, (0, 2, -2), strict=True):
        atoms.positions[0], atoms.info = atoms.positions[1] + 0.7, {"charge": charge}
    frames = [replace(structure(atoms, "test", 0), state=State(atoms.info["charge"])) for atoms in images]
    assert potential.predictor().on_frames(frames, 1).atoms.squeezed[::8].all()
    together = potential.predict(images)
    assert np.diff(np.sort([own[0] for own in together.atom_energies])).min() > 1e-4
    for atoms, forces in zip(images, together.forces, strict=True):
        np.testing.assert_allclose(atomnn.Calculator(potential).get_forces(atoms), forces, atol=1e-9)


@pytest.mark.parametrize("memory", [0, 2**30])
def test_training_steps_equal_those_of_plain_torch(memory, monkeypatch):
    plain, results = make_trainer(alloys(3), epochs=40), []
    frames = [replace(frame, state=state) for frame, state in zip(plain.dataset.frames, STATES, strict=True)]
    for is_fused in (True, False):
        model = widened(plain.model)
        trainer = Trainer(model, Dataset(frames, 3, model, memory, fused=is_fused), plain.options, plain.scale)
        for batch in ([2, 0], [1], [0, 1, 2]):
            trainer.take_step(*trainer.plan([np.array(batch)]))
        results.append([trainer.metrics.sums, model.state_dict()])
        trainer.dataset.close()
        monkeypatch.setenv("ATOMNN_BACKEND", "reference")
    torch.testing.assert_close(*results, rtol=1e-6, atol=1e-8)
