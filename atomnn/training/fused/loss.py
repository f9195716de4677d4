"""The end of `Model.forward` and `Loss.compare`, as one kernel."""

from typing import NamedTuple

import numpy as np

from atomnn.jit.launch import kernel
from atomnn.jit.tiles import inner
from atomnn.training.dataset import ENERGY, PRESENT, SIZE, VIRIAL, WEIGHTS


class Labels(NamedTuple):
    """Those of a `Dataset`, with the first atom of each frame, the sums of errors, and each term's largest slope."""

    table: np.ndarray
    forces: np.ndarray
    starts: np.ndarray
    metrics: np.ndarray
    limits: np.ndarray


@inner
def _count(error: float, limit: float, sums: np.ndarray) -> float:
    """Add one error to a row of the running errors, and return half the derivative of its penalty."""
    clipped = min(max(error, -limit), limit)
    sums[0] += clipped * (2 * error - clipped)
    sums[1] += error * error
    sums[2] += abs(error)
    return clipped


@kernel
def compare(
    labels: Labels,
    places: np.ndarray,
    factors: np.ndarray,
    energies: tuple[np.ndarray, np.ndarray, np.ndarray],
    species: np.ndarray,
    outputs: np.ndarray,
    forces: np.ndarray,
    virials: np.ndarray,
) -> None:
    """Set the frames' rows of the running errors. The outputs, forces and virials become the loss's derivatives."""
    (slopes, intercepts, isolated), limits, first = energies, labels.limits, 0
    for image, place in enumerate(places):
        row, sums, energy = labels.table[place], labels.metrics[place], 0.0
        size = int(row[SIZE])
        for term in range(3):
            sums[term, 0] = sums[term, 1] = sums[term, 2] = 0
        for i in range(first, first + size):
            own = np.float64(slopes[species[i]]) * outputs[0, i] + intercepts[species[i]]
            energy += own + np.float64(outputs[1, i]) ** 3 * (isolated[species[i]] - own)
            label = labels.forces[labels.starts[place] + i - first]
            for axis in range(3):
                slope = _count((forces[i, axis] - label[axis]) * label[3], limits[1], sums[1])
                forces[i, axis] = 2 * factors[1] * row[WEIGHTS + 1] * slope
        slope = _count((energy - row[ENERGY]) * row[PRESENT] / size, limits[0], sums[0])
        for i in range(first, first + size):
            outputs[0, i] = 2 * factors[0] * row[WEIGHTS] * slope / size
        for k in range(6):
            error = (virials[image, k] - row[VIRIAL + k]) * row[PRESENT + 2] / size
            virials[image, k] = 2 * factors[2] * row[WEIGHTS + 2] * _count(error, limits[2], sums[2]) / size
            if k < 3:
                sums[3, k] = error
        first += size
