"""The dict in which a user gives precomputed features: key -> [(symbol, features), ...]."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from atomnn.errors import InputError

FeatureImages = Mapping[Any, Iterable[tuple[str | bytes, Any]]]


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
