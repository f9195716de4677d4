"""Per-atom features of several images, grouped by element."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from atomnn.base.feature_dicts import FeatureImages, stack_images


@dataclass(frozen=True)
class FeatureBatch:
    """The input of an `EnergyNetwork`.

    features: element symbol -> [atoms of that element, features]
    image:    [atoms] the image of each atom, in the order of `features`
    n_images: the number of images
    """

    features: dict[str, Tensor]
    image: Tensor
    n_images: int

    @classmethod
    def from_images(cls, images: FeatureImages, dtype: torch.dtype = torch.float32) -> Self:
        """Group a dict of key -> [(symbol, features), ...]. Images keep the order of the dict."""
        stacked = stack_images(images)
        symbols = np.array([symbol for names, _ in stacked.values() for symbol in names])
        rows = torch.cat([features for _, features in stacked.values()]).to(dtype)
        image = np.repeat(np.arange(len(stacked)), [len(names) for names, _ in stacked.values()])
        groups = {str(symbol): np.flatnonzero(symbols == symbol) for symbol in np.unique(symbols)}
        return cls(
            features={symbol: rows[atoms] for symbol, atoms in groups.items()},
            image=torch.from_numpy(image[np.concatenate(list(groups.values()))]).to(rows.device),
            n_images=len(stacked),
        )

    def to(self, device: torch.device | str | torch.dtype, dtype: torch.dtype | None = None) -> Self:
        """A copy on another device, or in another precision."""
        features = {symbol: rows.to(device).to(dtype=dtype) for symbol, rows in self.features.items()}
        return replace(self, features=features, image=self.image.to(next(iter(features.values())).device))
