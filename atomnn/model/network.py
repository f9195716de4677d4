"""One small network per element, summed to each image's energy."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from atomnn.base.feature_dicts import as_symbol
from atomnn.base.scatter import scatter_sum
from atomnn.errors import InputError
from atomnn.model.batch import FeatureBatch

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "celu": nn.CELU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "relu": partial(nn.ReLU, inplace=True),
    "sigmoid": nn.Sigmoid,
    "silu": nn.SiLU,
    "softplus": nn.Softplus,
    "tanh": nn.Tanh,
}


class EnergyNetwork(nn.Module):
    """E = Σ_i slope_Z · linears[Z](x_i) + intercept_Z, where Z is the element of atom i.

    `activation` is a name or a function that returns a module. `group_norm` is the number of groups in each hidden
    layer, or 0 for none. Intercepts and energies are float64, so that totals of 10⁵ eV keep their meV.
    A network may have more than one output for each atom. Then the first is the one that makes the energy.
    """

    def __init__(
        self,
        elements: Iterable[str | bytes],
        n_features: int,
        hidden: Sequence[int] = (32, 32),
        activation: str | Callable[[], nn.Module] = "silu",
        group_norm: int | None = 0,
        n_outputs: int = 1,
    ) -> None:
        super().__init__()
        self.elements = tuple(dict.fromkeys(as_symbol(symbol) for symbol in elements))
        self.n_features, self.n_outputs = n_features, n_outputs
        self.linears = nn.ModuleDict(
            {symbol: _layers(n_features, hidden, activation, group_norm or 0, n_outputs) for symbol in self.elements}
        )
        for symbol in self.elements:
            self.register_parameter(f"slope_{symbol}", nn.Parameter(torch.ones(())))
            self.register_parameter(f"intercept_{symbol}", nn.Parameter(torch.zeros((), dtype=torch.float64)))
        self._built = _structure(self)

    def is_as_built(self) -> bool:
        """Whether only the values of its weights have changed: no layer was swapped, pruned, hooked or the like."""
        return _structure(self) == self._built

    def forward(self, batch: FeatureBatch) -> Tensor:
        """The energy of each image."""
        return scatter_sum(self.atom_energies(batch), batch.image, batch.n_images)

    def atom_energies(self, batch: FeatureBatch) -> Tensor:
        """The energy of each atom, in the order of `batch.features`."""
        return self.atom_outputs(batch)[:, 0]

    def atom_outputs(self, batch: FeatureBatch) -> Tensor:
        """[atoms, outputs] the energy, and then the other outputs as they are."""
        rows = []
        for symbol, features in batch.features.items():
            self._check(symbol, features)
            outputs = self.linears[symbol](features).double()
            energies = getattr(self, f"slope_{symbol}") * outputs + getattr(self, f"intercept_{symbol}")
            rows.append(with_first(energies, outputs))
        return torch.cat(rows)

    def _check(self, symbol: str, features: Tensor) -> None:
        if symbol not in self.linears:
            raise InputError(f"the network does not know {symbol}; its elements are {', '.join(self.elements)}")
        if features.shape[1] != self.n_features:
            raise InputError(f"the network takes {self.n_features} features per atom, got {features.shape[1]}")


def with_first(energies: Tensor, outputs: Tensor) -> Tensor:
    """[atoms, outputs] the first column of one, and the rest of the other."""
    return energies if outputs.shape[1] == 1 else torch.cat([energies[:, :1], outputs[:, 1:]], 1)


def _structure(network: nn.Module) -> list[tuple[Any, ...]]:
    return [
        (
            name,
            type(module),
            {key: parameter.shape for key, parameter in module.named_parameters(recurse=False)},
            bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)),  # noqa: SLF001
        )
        for name, module in network.named_modules(remove_duplicate=False)
    ]


def _layers(
    n_features: int, hidden: Sequence[int], activation: str | Callable[[], nn.Module], groups: int, n_outputs: int
) -> nn.Sequential:
    if isinstance(activation, str):
        if activation.lower() not in ACTIVATIONS:
            raise InputError(f"unknown activation {activation!r}; expected one of {', '.join(ACTIVATIONS)}")
        activation = ACTIVATIONS[activation.lower()]
    if min([n_features, *hidden]) < 1:
        raise InputError(f"layer widths must be positive, got {[n_features, *hidden]}")
    layers: list[nn.Module] = []
    for width in hidden:
        layers.append(nn.Linear(n_features, width))
        if groups:
            # A group of one channel would normalise to a constant.
            if not 0 < groups < width or width % groups:
                raise InputError(f"group_norm={groups} must divide the hidden width {width} into groups of 2 or more")
            # Each row is one atom, so the statistics never reach across atoms.
            layers.append(nn.GroupNorm(groups, width))
        layers.append(activation())
        n_features = width
    return nn.Sequential(*layers, nn.Linear(n_features, n_outputs))
