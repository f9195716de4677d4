"""From a `Model` to what the fused kernel takes."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from atomnn.descriptors.density import Density
from atomnn.engine.fused.kernel import Weights
from atomnn.engine.fused.plan import Plan
from atomnn.model.energy import Model
from atomnn.safeguards import Safeguards

# The power spectrum is written out term by term, and beyond this size it would take minutes to compile.
_MOST_POWER_CHANNELS = 12


def why_not_fused(model: Model) -> str | None:
    """What the model has that the kernel cannot compute."""
    descriptor = model.descriptor
    if type(descriptor) is not Density:
        return "another descriptor than the default" if descriptor.cutoff else "precomputed features"
    found = {
        "an encoder": model.encoder is not None,
        f"an n_power above {_MOST_POWER_CHANNELS}": descriptor.channels.n_power > _MOST_POWER_CHANNELS,
        "another activation than SiLU": model.architecture.activation.lower() != "silu",
        "GroupNorm": bool(model.architecture.group_norm),
        "networks that were changed": not model.network.is_as_built(),  # `Potential.network` lets a user do that.
    }
    return next((text for text, is_there in found.items() if is_there), None)


def plan_of(model: Model, safeguards: Safeguards) -> Plan | None:
    """The sizes of the model's kernel, or None if the kernel cannot compute this model."""
    if why_not_fused(model):
        return None
    descriptor, architecture, n_axes = (
        cast(Density, model.descriptor),
        model.architecture,
        safeguards.uncertainty.axes.shape[2],
    )
    hidden = tuple(architecture.hidden)
    return Plan(
        descriptor.basis.n_radial, descriptor.channels, hidden, architecture.dtype, n_axes, architecture.lone_count
    )


@torch.no_grad()
def fold(model: Model, safeguards: Safeguards) -> Weights:
    """Copy the numbers of a model that has a plan."""
    descriptor, n_elements = model.descriptor, len(model.network.elements)
    assert isinstance(descriptor, Density)
    repulsion, uncertainty, cutoff = safeguards.repulsion, safeguards.uncertainty, descriptor.basis.cutoff
    mixing, bias = descriptor.folded()
    intercepts = torch.from_numpy(model.intercepts())
    floor = torch.from_numpy(safeguards.floor.start + model.intercepts())
    lone = torch.stack([model.has_lone_energy, (model.lone_energies - intercepts) * model.has_lone_energy], 1)
    networks = torch.stack([_network(model, element) for element in range(n_elements)])
    axes = (uncertainty.axes * uncertainty.scale[..., None]).reshape(n_elements, -1)
    gaussians = safeguards.packing.centres, safeguards.packing.whitening
    return Weights(
        cutoff=cutoff,
        constants=bias.new_tensor([1 / cutoff, cutoff, float(repulsion.crowding)]).numpy(),
        mixing=mixing.reshape(n_elements, -1).numpy(),
        bias=bias.numpy(),
        networks=torch.cat([lone.to(model.dtype), descriptor.mean, networks], 1).numpy(),
        offsets=torch.stack([intercepts, model.lone_energies, floor], 1).numpy(),
        met=safeguards.coverage.met,
        surveyed=bias.new_tensor(np.stack([repulsion.onset / cutoff, safeguards.packing.sizes], 2)).numpy(),
        novelty=bias.new_tensor(np.hstack([uncertainty.centre, uncertainty.scale, axes])).numpy(),
        packing=bias.new_tensor(np.hstack([array.reshape(n_elements, -1) for array in gaussians])).numpy(),
    )


def _network(model: Model, element: int) -> Tensor:
    symbol = model.network.elements[element]
    linears = [layer for layer in cast(nn.Sequential, model.network.linears[symbol]) if isinstance(layer, nn.Linear)]
    matrices, biases = [layer.weight.T for layer in linears], [layer.bias for layer in linears]
    slope = getattr(model.network, f"slope_{symbol}")
    matrices[0] = matrices[0] * model.descriptor.scale[element, :, None]
    matrices[-1], biases[-1] = matrices[-1] * slope, biases[-1] * slope
    return torch.cat([part.flatten() for layer in zip(matrices, biases, strict=True) for part in layer]).to(model.dtype)
