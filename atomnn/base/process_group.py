"""The processes that share a dataset and train one model."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from atomnn.base.runtime import resolve_device

Parcel = tuple[dict[str, Any], dict[str, Tensor]]


class ProcessGroup:
    """A group of one, in which nothing needs sending. `training.ranks.Ranks` is a group of several.

    Every rank must make the same calls in the same order.
    """

    rank, size = 0, 1

    def using(self, device: Any) -> AbstractContextManager[torch.device]:
        """This rank's device, from the option of that name."""
        return nullcontext(resolve_device(device))

    def deal(self, sizes: np.ndarray) -> np.ndarray:
        """Which items are this rank's. All get about as many, and as large."""
        return np.sort(np.argsort(sizes, kind="stable")[self.rank :: self.size])

    def gather(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        """Each array with the rows of every rank, one rank after another."""
        return arrays

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over the ranks."""
        return tensor

    def from_first(self, parcel: Parcel) -> Parcel:
        """Rank 0's JSON and tensors."""
        return parcel

    def align(self, module: nn.Module) -> None:
        """Give a module the state that it has on rank 0."""

    def pool_gradients(self, parameters: Sequence[Tensor]) -> None:
        """Sum the gradients over the ranks, without the host waiting for the device."""


SINGLE_PROCESS = ProcessGroup()
