"""The labels that only a model with electrostatics can learn: the dipole, Born charges and atomic charges."""

from typing import Any

import numpy as np

from atomnn.errors import InputError
from atomnn.geometry.frames import Frame
from atomnn.reading.notes import Notes
from atomnn.reading.scales import Scales
from atomnn.reading.values import numbers

# In lower case -> the field of `Frame`
KEYS = {"dipole": "dipole", "born_effective_charges": "born", "born_charges": "born", "charges": "charges"}


def electric_labels(frame: Frame, entries: dict[str, list[Any]], scales: Scales, notes: Notes) -> dict[str, np.ndarray]:
    """As fields of the frame."""
    found, shapes = {}, {"dipole": (3,), "born": (len(frame), 9), "charges": (len(frame), 1)}
    for key, (value, *_) in entries.items():
        if not (name := KEYS.get(key.lower())) or (name == "dipole" and frame.pbc.any()):
            continue
        array = numbers(value, None, f"{frame.name}: {key}")
        if array.size != np.prod(shapes[name]):
            raise InputError(f"{frame.name}: {key}: expected {np.prod(shapes[name])} numbers, got {array.size}")
        found[name] = array.reshape(shapes[name]) * (scales.length if name == "dipole" else 1)
    return found


def as_results(frame: Frame) -> dict[str, Any]:
    """The reverse of `electric_labels`, under ASE's names."""
    labels = {"dipole": (frame.dipole, (3,)), "born_effective_charges": (frame.born, (-1, 3, 3))}
    labels["charges"] = frame.charges, (-1,)
    return {key: array.reshape(shape) for key, (array, shape) in labels.items() if array is not None}
