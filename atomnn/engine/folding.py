"""From a `Model` to what the generated kernels take."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from atomnn.descriptors.density import Density
from atomnn.kernels.cpu.arguments import Monitor, Weights
from atomnn.kernels.cpu.plan import CHANNEL_BIAS, Plan
from atomnn.kernels.stages.network import levels
from atomnn.model.energy import Model
from atomnn.safeguards import Safeguards


def why_not_fused(model: Model) -> str | None:
    """What the model has that the kernel cannot compute."""
    descriptor = model.descriptor
    if type(descriptor) is not Density:
        return "another descriptor than the default" if descriptor.cutoff else "precomputed features"
    found = {
        "an encoder": model.encoder is not None,
        "another activation than SiLU": model.architecture.activation.lower() != "silu",
        "GroupNorm": bool(model.architecture.group_norm),
        "networks that were changed": not model.network.is_as_built(),  # `Potential.network` lets a user do that.
    }
    return next((text for text, is_there in found.items() if is_there), None)


def plan_of(model: Model) -> Plan | None:
    """The sizes of the model's kernels, or None if they cannot compute all of this model."""
    return None if why_not_fused(model) else cast(Density, model.descriptor).plan


@torch.no_grad()
def weights_of(model: Model, parameters: Tensor, places: list[tuple[int, int]], *energies: Tensor) -> Weights:
    """In the memory of these flat parameters, with each layer at its `places`, and of the slopes and intercepts."""
    descriptor, network = cast(Density, model.descriptor), model.network
    (mixing, bias), cutoff = descriptor.folded(), descriptor.basis.cutoff
    widths = [network.n_features, *model.architecture.hidden, network.n_outputs]
    return Weights(
        cutoff=float(cutoff),
        constants=bias.new_tensor([1 / cutoff, cutoff, model.architecture.lone_count]).numpy(),
        mixing=mixing.flatten().numpy(),
        bias=bias.flatten().numpy(),
        mean=descriptor.mean.flatten().numpy(),
        scale=descriptor.scale.flatten().numpy(),
        levels=levels(widths, places, CHANNEL_BIAS + descriptor.channels.n_channels),
        parameters=parameters.numpy(),
        slopes=energies[0].numpy(),
        intercepts=energies[1].numpy(),
        isolated=model.lone_energies.masked_fill(~model.has_lone_energy, np.nan).numpy(),
    )


@torch.no_grad()
def copy_weights(model: Model) -> Weights:
    """Those of a model that has a plan, as they are now."""
    network = model.network
    linears = [
        [layer for layer in cast(nn.Sequential, own) if isinstance(layer, nn.Linear)]
        for own in network.linears.values()
    ]
    parts = [
        torch.stack([getattr(own, name) for own in layer]).flatten()
        for layer in zip(*linears, strict=True)
        for name in ("weight", "bias")
    ]
    starts = np.cumsum([0, *map(len, parts[:-1])]).reshape(-1, 2).tolist()
    slopes = torch.stack([getattr(network, f"slope_{symbol}") for symbol in network.elements]).to(model.dtype)
    weights = weights_of(model, torch.cat(parts).to(model.dtype), starts, slopes, torch.from_numpy(model.intercepts()))
    return weights._replace(mean=weights.mean.copy(), scale=weights.scale.copy())


def monitor_of(model: Model, safeguards: Safeguards) -> Monitor:
    """The safeguards' numbers that the kernel needs for the guard's signals."""
    uncertainty, packing, repulsion = safeguards.uncertainty, safeguards.packing, safeguards.repulsion

    def flat(*arrays: np.ndarray) -> np.ndarray:
        return np.hstack([array.reshape(len(array), -1) for array in arrays]).astype(model.architecture.dtype).ravel()

    return Monitor(
        crowding=float(repulsion.crowding),
        met=safeguards.coverage.met.flatten(),
        pairs=flat(np.stack([repulsion.onset / cast(float, model.descriptor.cutoff), packing.sizes], 2)),
        novelty=flat(uncertainty.centre, uncertainty.scale, uncertainty.axes * uncertainty.scale[..., None]),
        packing=flat(packing.centres, packing.whitening),
    )
