"""The state that training starts from."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from atomnn.base.runtime import default_max_atoms, seeded
from atomnn.errors import InputError
from atomnn.geometry.compositions import fit_intercepts
from atomnn.model.energy import Architecture, Model
from atomnn.options import Options
from atomnn.training.charges import settings_for, start_charges
from atomnn.training.data import TrainingData
from atomnn.training.dataset import Dataset

_FIRST_OUTPUT = 0.1


def new_model(options: Options, data: TrainingData, encoder: nn.Module | None) -> Model:
    """With random weights."""
    architecture = Architecture(
        elements=data.elements,
        descriptor=options.descriptor,
        descriptor_settings=options.descriptor_settings or {},
        hidden=list(options.hidden or ()),
        activation=options.activation,
        group_norm=options.group_norm,
        isolated_energies=data.isolated_energies,
        dtype=options.dtype,
        inputs=data.inputs,
    )
    if options.electrostatics:
        if not data.cutoff:
            raise InputError("electrostatics need structures, and not precomputed features")
        architecture = replace(architecture, **settings_for(data.cutoff))
    return random_model(architecture, options.seed, encoder)


def random_model(architecture: Architecture, seed: int, encoder: nn.Module | None = None) -> Model:
    """Its weights are the same for any device."""
    with seeded(torch.device("cpu"), seed):
        return Model(architecture, encoder)


@torch.no_grad()
def calibrate(model: Model, dataset: Dataset, options: Options) -> float:
    """Fit the descriptor's statistics, the intercepts and the slopes. Returns the scale of an atom's energy."""
    frames = dataset.weighted
    term_weights = np.array([options.energy_weight, options.force_weight, options.stress_weight])
    if not (dataset.counts[frames, :3] @ term_weights).any():
        raise InputError("there is nothing to train on: every label has a weight of zero")
    if model.descriptor.cutoff is not None and not dataset.coverage(frames).met.any():
        raise InputError(f"no atom has a neighbour within {model.descriptor.cutoff} Å; are the positions in Å?")
    # A module of the user's own gets the user's own features as they are.
    if model.encoder is None or model.descriptor.cutoff is not None:
        model.descriptor.calibrate(lambda: dataset.chunks(frames, default_max_atoms(model.device)), dataset.world)

    with_energy = dataset.with_energy
    compositions, lone = dataset.compositions[with_energy], model.lone_energies.cpu().numpy()
    binding = np.array([dataset.frames[k].energy for k in with_energy], float) - compositions @ lone
    intercepts, residuals = fit_intercepts(compositions, binding)

    # An atom's energy varies by about its force times 1 Å. Without forces, a frame's energy is a sum of such terms.
    spreads = [np.sqrt(dataset.frames[k].mean_square_force) for k in frames if dataset.counts[k, 1]]
    if not np.any(spreads):
        spreads = list(np.abs(residuals) * np.sqrt(compositions.sum(1)))
    scale = max(float(np.quantile(spreads, 0.7)) if spreads else 1.0, 0.01)
    for symbol, intercept in zip(model.network.elements, lone + intercepts, strict=True):
        getattr(model.network, f"intercept_{symbol}").fill_(intercept)
        getattr(model.network, f"slope_{symbol}").fill_(scale)
        # Near zero, or the first steps would go into unlearning the forces of random weights.
        for parameter in list(model.network.linears[symbol].children())[-1].parameters():
            parameter.mul_(_FIRST_OUTPUT)
    if model.electrostatics:
        start_charges(model, [dataset.frames[k] for k in frames], options)
    dataset.world.align(model)  # The user may have made another encoder on each rank.
    return scale
