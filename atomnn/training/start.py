"""The state that training starts from, and the defaults that come from the data."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from atomnn.coverage import RANK_TOLERANCE, Coverage, unfixed_compositions
from atomnn.dataset import Dataset
from atomnn.errors import InputError
from atomnn.model import Architecture, Model
from atomnn.options import Options
from atomnn.runtime import default_max_atoms, seeded
from atomnn.training.data import TrainingData

_ATOMS_PER_BATCH = 200
_STEPS = 8000
_FIRST_OUTPUT = 0.1
_WILD = 1.0  # eV/atom from the fit, beyond the spread of the other frames
_FEWEST_EPOCHS, _MOST_EPOCHS = 10, 1000
_WORK_PER_THREAD = 4_000_000  # atoms × parameters


def with_defaults(options: Options, data: TrainingData, device: torch.device) -> Options:
    """Fill in the options that were left to the data."""
    n_frames, n_atoms = len(data.training), sum(map(len, data.training))
    batch_size = options.batch_size or max(1, round(_ATOMS_PER_BATCH * n_frames / n_atoms))
    epochs = min(max(_STEPS // math.ceil(n_frames / batch_size), _FEWEST_EPOCHS), _MOST_EPOCHS)
    max_atoms = options.max_atoms or default_max_atoms(device)
    return replace(options, batch_size=batch_size, epochs=options.epochs or epochs, max_atoms=max_atoms)


def new_model(options: Options, data: TrainingData, encoder: nn.Module | None) -> Model:
    """A model with random weights, the same for any device."""
    name, settings = options.descriptor, dict(options.descriptor_settings or {})
    if options.cutoff is not None and settings.setdefault("cutoff", options.cutoff) != options.cutoff:
        raise InputError(f"cutoff is {options.cutoff}, but descriptor_settings has {settings['cutoff']}")
    if (features := data.training[0].features) is not None:
        if settings or name != Options.descriptor:
            raise InputError("precomputed features take no descriptor, descriptor_settings or cutoff")
        name, settings = "given", {"n_features": features.shape[1]}
    architecture = Architecture(
        elements=data.elements,
        descriptor=name,
        descriptor_settings=settings,
        hidden=list(options.hidden),
        activation=options.activation,
        group_norm=options.group_norm,
        isolated_energies=data.isolated_energies,
        dtype=options.dtype,
    )
    with seeded(torch.device("cpu"), options.seed):
        return Model(architecture, encoder)


def default_threads(options: Options, data: TrainingData, model: Model) -> int:
    """As many threads as a batch can occupy. More would slow it down, and manyfold so on a busy machine."""
    assert options.batch_size and options.max_atoms
    atoms = min(options.batch_size * np.mean([len(frame) for frame in data.training]), options.max_atoms)
    modules = [next(iter(model.network.linears.values())), *([model.encoder] if model.encoder else [])]
    parameters = sum(parameter.numel() for module in modules for parameter in module.parameters())
    return max(1, min(int(atoms * parameters / _WORK_PER_THREAD), torch.get_num_threads()))


@torch.no_grad()
def calibrate(model: Model, dataset: Dataset, options: Options) -> tuple[Coverage, float]:
    """Fit the descriptor's statistics, the intercepts and the slopes. Also returns the scale of an atom's energy."""
    frames = dataset.training[dataset.weights[dataset.training] > 0]
    term_weights = np.array([options.energy_weight, options.force_weight, options.stress_weight])
    if not (dataset.counts[frames] @ term_weights).any():
        raise InputError("there is nothing to train on: every label has a weight of zero")
    if model.descriptor.cutoff is not None and not dataset.met.any():
        raise InputError(f"no atom has a neighbour within {model.descriptor.cutoff} Å; are the positions in Å?")
    # A module of the user's own gets the user's own features as they are.
    if model.encoder is None or model.descriptor.cutoff is not None:
        model.descriptor.calibrate(lambda: dataset.chunks(frames, default_max_atoms(model.device)))

    with_energy = frames[dataset.counts[frames, 0] > 0]
    compositions, lone = dataset.compositions[with_energy], model.lone_energies.cpu().numpy()
    binding = np.array([dataset.frames[k].energy for k in with_energy], float) - compositions @ lone
    intercepts, residuals = fit_intercepts(compositions, binding)

    # An atom's energy varies by about its force times 1 Å. Without forces, a frame's energy is a sum of such terms.
    spreads = [np.sqrt(np.mean(f**2)) for k in frames if (f := dataset.frames[k].forces) is not None]
    if not np.any(spreads):
        spreads = list(np.abs(residuals) * np.sqrt(compositions.sum(1)))
    scale = max(float(np.quantile(spreads, 0.7)) if spreads else 1.0, 0.01)
    for symbol, intercept in zip(model.network.elements, lone + intercepts, strict=True):
        getattr(model.network, f"intercept_{symbol}").fill_(intercept)
        getattr(model.network, f"slope_{symbol}").fill_(scale)
        # Near zero, or the first steps would go into unlearning the forces of random weights.
        for parameter in list(model.network.linears[symbol].children())[-1].parameters():
            parameter.mul_(_FIRST_OUTPUT)
    return Coverage(unfixed_compositions(compositions), dataset.met, dataset.alone), scale


def fit_intercepts(compositions: np.ndarray, energies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The minimum-norm least-squares fit of energy per atom to composition, and its residuals.

    A wild energy is weighted down, because training would take too long to undo what it does to the fit.
    """
    sizes = compositions.sum(1)
    fractions, per_atom = compositions / sizes[:, None], energies / sizes
    roots = np.ones(len(sizes))
    for _ in range(30):
        intercepts = np.linalg.lstsq(fractions * roots[:, None], per_atom * roots, rcond=RANK_TOLERANCE)[0]
        residuals = per_atom - fractions @ intercepts
        limit = _WILD + 3 * np.median(np.abs(residuals)) if len(sizes) else _WILD
        before, roots = roots, limit / np.maximum(np.abs(residuals), limit)
        if np.array_equal(roots, before):
            break
    return intercepts, residuals
