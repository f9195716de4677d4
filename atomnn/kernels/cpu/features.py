"""The density's features for a model whose networks run in torch. They are the outputs of a network with no layer."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from atomnn.geometry.environments import Environments
from atomnn.kernels.cpu.arguments import Weights
from atomnn.kernels.cpu.batches import BatchKernels
from atomnn.kernels.cpu.plan import CHANNEL_BIAS, Plan
from atomnn.kernels.cpu.whitening import Gradients, Whitened
from atomnn.kernels.stages.network import levels

_ATOMS_PER_THREAD = 128  # Fewer do not repay waking it.


class Features:
    """A `Contraction` of the pair vectors. `whitening`, `centre` and `weights` are those of a `Density`."""

    def __init__(
        self, plan: Plan, cutoff: float, whitening: Tensor, centre: Tensor, weights: Tensor, atoms: Environments
    ) -> None:
        n_elements, n_features, dtype = len(weights), plan.channels.n_features, plan.dtype
        self._atoms, self._parameter, self._is_trained = atoms, weights, torch.is_grad_enabled()
        self._density = Whitened(*(tensor.detach().contiguous().numpy() for tensor in (whitening, centre, weights)))
        self._weights = Weights(
            cutoff=np.inf,
            constants=np.array([1 / cutoff, cutoff, 1], dtype),
            mixing=np.empty(n_elements**2 * math.prod(plan.mixing), dtype),
            bias=np.empty(n_elements * plan.channels.n_channels, dtype),
            mean=np.zeros(n_elements * n_features, dtype),
            scale=np.ones(n_elements * n_features, dtype),
            levels=levels([n_features], [], CHANNEL_BIAS + plan.channels.n_channels),
            parameters=np.empty(0, dtype),
            slopes=np.ones(n_elements, dtype),
            intercepts=np.zeros(n_elements),
            isolated=np.full(n_elements, np.nan),
        )
        threads = max(1, min(torch.get_num_threads(), len(atoms) // _ATOMS_PER_THREAD))
        self._kernels = BatchKernels(plan, self._weights, self._density, len(atoms), threads)
        self._kernels.load(atoms.on_host()._replace(inputs=np.empty((len(atoms), 0))))
        self._tangent: np.ndarray | None = None

    @cached_property
    def values(self) -> Tensor:
        return self._grouped(self._kernels.outputs())

    def densities(self) -> Tensor:
        """As `reference.expand`."""
        return torch.from_numpy(self._kernels.densities())

    def vjp(self, cotangent: Tensor) -> Tensor:
        gradients = self._kernels.pullback(self._by_atom(cotangent), self._is_trained).forces
        return torch.from_numpy(gradients).to(cotangent.dtype)

    def jvp(self, tangent: Tensor) -> Tensor:
        """It follows `vjp`."""
        self._tangent = tangent.detach().numpy()
        return self._grouped(self._kernels.pushforward(self._tangent))

    def backward(self, weight: Tensor, cotangent: Tensor | None) -> None:
        """A `cotangent` must be that of the last `vjp`."""
        if not self._parameter.requires_grad:
            return
        if cotangent is None or self._tangent is None:
            self._tangent = torch.zeros_like(self.vjp(torch.zeros_like(weight))).numpy()
        if self._parameter.grad is None:
            self._parameter.grad = torch.zeros_like(self._parameter)
        unused = (np.zeros_like(array) for array in self._weights[-4:-1])
        out = Gradients(self._density._replace(weights=self._parameter.grad.numpy()), *unused)
        self._kernels.backward(self._by_atom(weight), self._tangent, out)

    def _grouped(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(rows).to(self._parameter.dtype).index_select(0, self._atoms.order)

    def _by_atom(self, rows: Tensor) -> np.ndarray:
        return torch.empty_like(rows).index_copy_(0, self._atoms.order, rows.detach()).numpy()
