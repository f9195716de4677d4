"""From a `Density`'s weights to those that the kernels take, and from the kernels' sums back to the gradients.

Both visit only the pairs of elements that are `present` in a batch, so their cost does not follow the model's elements.
"""

from typing import NamedTuple

import numpy as np

from atomnn.jit.arrays import as_rows, unsigned
from atomnn.jit.launch import inner, kernel
from atomnn.jit.processor import WIDTH
from atomnn.kernels.cpu.plan import CHANNEL_BIAS, INTERCEPT, SLOPE
from atomnn.kernels.stages.network import BIAS, MATRIX, ROW, SUMS, UNITS


class Whitened(NamedTuple):
    """The buffers of a `Density`, and its weights or their gradient."""

    whitening: np.ndarray
    centre: np.ndarray
    weights: np.ndarray


class Gradients(NamedTuple):
    """Where the gradients are added. The last three are laid out like the fields of `Weights`."""

    density: Whitened
    parameters: np.ndarray
    slopes: np.ndarray
    intercepts: np.ndarray


@inner
def _add(target: np.ndarray, factor: float, source: np.ndarray, count: int) -> None:
    for k in range(unsigned(count)):
        target[k] += factor * source[k]


@inner
def _clear(target: np.ndarray, count: int) -> None:
    for k in range(unsigned(count)):
        target[k] = 0


@kernel
def fold(present: np.ndarray, density: Whitened, mixing: np.ndarray, bias: np.ndarray) -> None:
    """`Density.folded`, into flat arrays."""
    whitening, centre, weights = density
    n_elements, _, n_degrees, n_radial, n_trained = weights.shape
    for element in range(n_elements):
        if not present[element, n_elements]:
            continue
        own = bias[element * (1 + n_trained) :]
        _clear(own, 1 + n_trained)
        for other in range(n_elements):
            for k in range(n_radial):
                _add(own[1:], -centre[element, other, k], weights[element, other, 0, k], n_trained)
            for l in range(n_degrees if present[element, other] else 0):
                for k in range(n_radial):
                    row = mixing[(((element * n_elements + other) * n_degrees + l) * n_radial + k) * (1 + n_trained) :]
                    _clear(row, 1 + n_trained)
                    row[0] = k == 0
                    for j in range(n_radial):
                        _add(row[1:], whitening[element, other, l, k, j], weights[element, other, l, j], n_trained)


@kernel
def collect(present: np.ndarray, elements: np.ndarray, levels: np.ndarray, runs: np.ndarray, out: Gradients) -> None:
    """Add the sums of the `runs`, which have these `elements`, to the gradients in a fixed order, and leave zeros."""
    (whitening, centre, weights), sums = out.density, as_rows(runs, (runs.shape[1] * WIDTH,))
    n_elements, _, n_degrees, n_radial, n_trained = weights.shape
    width, one = (n_trained + WIDTH - 1) // WIDTH * WIDTH, sums.dtype.type(1)
    fixed, block, first = levels[-1, SUMS] * WIDTH, n_degrees * n_radial * width, 0
    for run in range(len(elements)):
        element, total = elements[run], sums[first]
        for other in range(-1, n_elements if run > first else -1):
            if other < 0 or present[element, other]:
                start, size = (0, fixed) if other < 0 else (fixed + other * block, block)
                _add(total[start:], one, sums[run, start:], size)
                _clear(sums[run, start:], size)
        if run + 1 < len(elements) and elements[run + 1] == element:
            continue

        for row in range(CHANNEL_BIAS + 1 + n_trained):
            lanes = total[row * WIDTH]
            for lane in range(1, WIDTH):
                lanes += total[row * WIDTH + lane]
            total[row] = lanes
        out.slopes[element] += total[SLOPE]
        out.intercepts[element] += total[INTERCEPT]
        for layer in range(len(levels) - 2):
            level, n_outputs = levels[layer], levels[layer + 1, UNITS]
            for row in range(n_outputs):
                source = total[level[SUMS] * WIDTH + row * (levels[layer + 1, ROW] - level[ROW]) :]
                unit = element * n_outputs + row
                _add(out.parameters[level[MATRIX] + unit * level[UNITS] :], one, source, level[UNITS])
                out.parameters[level[BIAS] + unit] += source[level[UNITS]]
        for other in range(n_elements):
            for k in range(n_radial):
                _add(weights[element, other, 0, k], -centre[element, other, k], total[CHANNEL_BIAS + 1 :], n_trained)
            for l in range(n_degrees if present[element, other] else 0):
                for k in range(n_radial):
                    source = total[fixed + other * block + (l * n_radial + k) * width :]
                    for j in range(n_radial):
                        _add(weights[element, other, l, j], whitening[element, other, l, k, j], source, n_trained)
                    _clear(source, width)
        _clear(total, fixed)
        first = run + 1
