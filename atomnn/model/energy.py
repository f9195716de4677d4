"""The energy of each atom: descriptor, an optional module of the user's, and the element networks."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from ase.data import atomic_numbers, chemical_symbols
from torch import Tensor, nn

from atomnn.base.runtime import numpy_dtype
from atomnn.base.validators import choice, integer, list_of, within_limit
from atomnn.descriptors import make_descriptor
from atomnn.electrostatics.charges import Electrostatics
from atomnn.errors import InputError
from atomnn.geometry.environments import Environments, FrameArrays
from atomnn.geometry.frames import FRAME_INPUTS, INPUT_SCALE, Frame
from atomnn.geometry.neighbors import find_neighbors
from atomnn.model.batch import FeatureBatch
from atomnn.model.network import EnergyNetwork, with_first


@dataclass(frozen=True)
class Architecture:
    """All that is needed to build a `Model` before its weights are loaded. It is stored as JSON.

    `lone_count` is the smooth count of neighbours below which an atom starts to turn into a lone one. The default is
    that of one neighbour at 0.54 r_c. `outputs` names what each atom's network gives after its energy, and `inputs`
    those of `FRAME_INPUTS` that it takes after its features. `electrostatics` has the settings of `Electrostatics`,
    whose electronegativities are then the outputs.
    """

    elements: list[str]
    descriptor: str
    descriptor_settings: dict[str, Any]
    hidden: list[int]
    activation: str
    group_norm: int
    isolated_energies: dict[str, float]
    dtype: str
    lone_count: float = 0.5
    outputs: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    electrostatics: dict[str, Any] | None = None

    def as_plain(self) -> dict[str, Any]:
        """For JSON. The last three are left out if they are empty."""
        optional = "outputs", "inputs", "electrostatics"
        return {name: value for name, value in asdict(self).items() if value or name not in optional}


class Model(nn.Module):
    """`encoder` maps [atoms, features] to [atoms, any width], each row by itself."""

    lone_energies: Tensor
    has_lone_energy: Tensor

    def __init__(self, architecture: Architecture, encoder: nn.Module | None = None) -> None:
        super().__init__()
        elements, isolated = architecture.elements, architecture.isolated_energies
        within_limit("elements", len(elements), len(chemical_symbols))
        within_limit("hidden layers", len(architecture.hidden), 32)
        dtype = getattr(torch, architecture.dtype)
        self.descriptor = make_descriptor(architecture.descriptor, elements, architecture.descriptor_settings)
        self.architecture = replace(architecture, descriptor_settings=self.descriptor.settings)
        self.encoder = encoder
        width = self.descriptor.n_features
        if encoder is not None:
            width = _encoded_width(encoder.to("cpu", dtype), torch.zeros(2, width, dtype=dtype))
        width += len(list_of(choice(*FRAME_INPUTS))("inputs", architecture.inputs))
        widths = [width, *list_of(integer(1))("hidden", architecture.hidden), 1 + len(architecture.outputs)]
        within_limit("weights", len(elements) * sum(a * b for a, b in itertools.pairwise(widths)))
        self.network = EnergyNetwork(
            elements, width, architecture.hidden, architecture.activation, architecture.group_norm, widths[-1]
        )
        self.electrostatics: Electrostatics | None = None
        if architecture.electrostatics:
            self.electrostatics = Electrostatics(
                len(elements), self.descriptor.cutoff or 0, architecture.electrostatics
            )
            if len(self.electrostatics.radii) != len(architecture.outputs):
                raise InputError("electrostatics need one output of the networks for each radius")
        lone_energies = torch.tensor([isolated.get(symbol, 0.0) for symbol in elements], dtype=torch.float64)
        self.register_buffer("lone_energies", lone_energies, persistent=False)
        self.register_buffer("has_lone_energy", torch.tensor([e in isolated for e in elements]), persistent=False)
        self._species = np.full(len(chemical_symbols), -1)
        self._species[[atomic_numbers[symbol] for symbol in elements]] = range(len(elements))
        self.set_precision(dtype)

    @property
    def dtype(self) -> torch.dtype:
        return self.descriptor.mean.dtype

    @property
    def device(self) -> torch.device:
        return self.descriptor.mean.device

    def intercepts(self) -> np.ndarray:
        """[elements] eV"""
        return np.array([getattr(self.network, f"intercept_{symbol}").item() for symbol in self.network.elements])

    def set_precision(self, dtype: torch.dtype) -> Self:
        """Convert all but the energies that are float64 in either case."""
        for part in (self.descriptor, self.encoder, self.network.linears):
            if part is not None:
                part.to(dtype)
        for symbol in self.network.elements:
            slope = getattr(self.network, f"slope_{symbol}")
            slope.data = slope.data.to(dtype)
        self.architecture = replace(self.architecture, dtype=numpy_dtype(dtype).name)
        return self

    def species(self, frames: Sequence[Frame]) -> np.ndarray:
        """[atoms] each atom's index among the model's elements, one frame after another."""
        species = self._species[np.concatenate([frame.numbers for frame in frames])]
        if species.min() < 0:
            frame = next(frame for frame in frames if self._species[frame.numbers].min() < 0)
            unknown = ", ".join(chemical_symbols[z] for z in np.unique(frame.numbers) if self._species[z] < 0)
            known = ", ".join(self.network.elements)
            raise InputError(f"{frame.name}: the model does not know {unknown}; its elements are {known}")
        return species

    def inputs(self, frames: Sequence[Frame]) -> np.ndarray:
        """[atoms, inputs] what the networks take from each atom's frame."""
        rows = [[FRAME_INPUTS[name](frame) for name in self.architecture.inputs] for frame in frames]
        return INPUT_SCALE * np.array(rows, np.float64).repeat([len(frame) for frame in frames], 0)

    def prepare(self, frame: Frame) -> FrameArrays:
        """A frame as the descriptor and the networks need it."""
        arrays = self._for_descriptor(frame)
        if not self.architecture.inputs:
            return arrays
        return arrays._replace(inputs=self.inputs([frame]).astype(arrays.vectors.dtype))

    def _for_descriptor(self, frame: Frame) -> FrameArrays:
        cutoff, dtype = self.descriptor.cutoff, numpy_dtype(self.dtype)
        if (cutoff is None) != (frame.features is not None):
            wanted = "a dict of precomputed features" if cutoff is None else "structures"
            raise InputError(f"{frame.name}: this model takes {wanted}")
        if frame.features is None:
            assert cutoff is not None
            return find_neighbors(frame, self.species([frame]), cutoff, dtype)
        if frame.features.shape[1] != self.descriptor.n_features:
            raise InputError(
                f"{frame.name}: the model takes {self.descriptor.n_features} features per atom, "
                f"got {frame.features.shape[1]}"
            )
        return FrameArrays.of_features(self.species([frame]), frame.features.astype(dtype, copy=False))

    def forward(self, features: Tensor, atoms: Environments) -> Tensor:
        """[atoms] float64 energies from the descriptor's features. Both are grouped by element."""
        return self.outputs(features, atoms)[:, 0]

    def outputs(self, features: Tensor, atoms: Environments) -> Tensor:
        """[atoms, outputs] those energies, and then the networks' other outputs."""
        species = atoms.species[atoms.order]
        inputs = self.descriptor.standardise(features, species)
        if self.encoder is not None:
            inputs = self.encoder(inputs)
        if atoms.inputs is not None:
            inputs = torch.cat([inputs, atoms.inputs[atoms.order]], 1)
        counts = {e: n for e, n in zip(self.network.elements, atoms.element_counts, strict=True) if n}
        groups = inputs.split(list(counts.values())) if len(counts) > 1 else [inputs]
        batch = FeatureBatch(dict(zip(counts, groups, strict=True)), atoms.image[atoms.order], atoms.n_images)
        outputs = self.network.atom_outputs(batch)
        if not self.architecture.isolated_energies:
            return outputs
        # The share is exactly 1 with no neighbour, and reaches 0 with two continuous derivatives.
        loneliness = (1 - features[:, :1].double() / self.architecture.lone_count).clamp(min=0)
        share = loneliness**3 * self.has_lone_energy[species, None]
        return with_first((1 - share) * outputs + share * self.lone_energies[species, None], outputs)


def _encoded_width(encoder: nn.Module, probe: Tensor) -> int:
    if any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in encoder.modules()):
        raise InputError("the encoder has BatchNorm, so an atom's energy would depend on its batch; use GroupNorm")
    try:
        with torch.no_grad():
            output = encoder(probe)
    except RuntimeError as error:
        raise InputError(f"the encoder must take [atoms, {probe.shape[1]}] features: {error}") from error
    if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != len(probe):
        raise InputError("the encoder must return one tensor of shape [atoms, features]")
    return output.shape[1]
