"""From the dict form of precomputed features to frames."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from ase.data import atomic_numbers

from atomnn.base.feature_dicts import FeatureImages, stack_images
from atomnn.errors import InputError
from atomnn.geometry.frames import Frame
from atomnn.reading.values import numbers

Energies = Mapping[Any, float] | Iterable[float]


def energies_by_key(images: FeatureImages, energies: Energies | None) -> Mapping[Any, float]:
    """Energies given by key, or in the order of the images."""
    if not isinstance(energies, Iterable):
        raise InputError("precomputed features need energies=, as a dict with the same keys or a list in their order")
    if isinstance(energies, Mapping):
        return energies
    values = list(energies)
    if len(values) != len(images):
        raise InputError(f"expected one energy for each of {len(images)} images, got {len(values)}")
    return dict(zip(images, values, strict=True))


def feature_frames(images: FeatureImages, energies: Mapping[Any, float] | None = None) -> list[Frame]:
    """One frame for each key, labelled if there are energies."""
    frames = []
    no_geometry = np.empty((0, 3)), np.zeros((3, 3)), np.zeros(3, bool)
    for key, (symbols, rows) in stack_images(images).items():
        if unknown := sorted(set(symbols) - atomic_numbers.keys()):
            raise InputError(f"image {key!r}: {unknown[0]!r} is not the symbol of an element")
        energy = None
        if energies is not None:
            if key not in energies:
                raise InputError(f"image {key!r} has no entry in energies")
            energy = float(numbers(np.squeeze(energies[key]), (), f"image {key!r}: energy"))
        features = rows.detach().to("cpu", torch.promote_types(rows.dtype, torch.float32)).numpy()
        species = np.array([atomic_numbers[symbol] for symbol in symbols])
        frames.append(Frame("features", str(key), species, *no_geometry, features=features, energy=energy))
    return frames
