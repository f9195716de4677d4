"""Per-atom features of several images, grouped by element."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from atomnn.errors import InputError

FeatureImages = Mapping[Any, Iterable[tuple[str | bytes, Any]]]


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


def as_symbol(symbol: str | bytes) -> str:
    """An element's name as plain text."""
    return symbol.decode(errors="replace") if isinstance(symbol, bytes) else str(symbol)


def stack_images(images: FeatureImages) -> dict[Hashable, tuple[list[str], Tensor]]:
    """Check the dict form of features, and give each image as its symbols and one [atoms, features] tensor."""
    if not isinstance(images, Mapping) or not images:
        raise InputError("expected a dict of key -> list of (symbol, features), with at least one image")
    stacked: dict[Hashable, tuple[list[str], Tensor]] = {}
    width = None
    for key, atoms in images.items():
        try:
            pairs = [(as_symbol(symbol), _as_tensor(row)) for symbol, row in atoms]
        except (TypeError, ValueError) as error:
            raise InputError(f"image {key!r}: expected a list of (symbol, numeric features): {error}") from error
        if not pairs:
            raise InputError(f"image {key!r} has no atoms")
        width = width or pairs[0][1].numel()
        for index, (_, row) in enumerate(pairs):
            if row.shape != (width,) or not width:
                raise InputError(
                    f"image {key!r}, atom {index}: expected a vector of {width or 'one or more'} features, "
                    f"got shape {tuple(row.shape)}"
                )
        rows = torch.stack([row for _, row in pairs])
        if not torch.isfinite(rows).all():
            raise InputError(f"image {key!r}: its features hold NaN or infinity")
        stacked[key] = [symbol for symbol, _ in pairs], rows
    return stacked


def _as_tensor(row: Any) -> Tensor:
    if isinstance(row, Tensor):
        return row
    # By way of NumPy, because torch would round a list of Python floats to float32.
    return torch.from_numpy(np.array(row))
