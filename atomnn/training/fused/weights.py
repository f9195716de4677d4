"""The model's weights as the kernels take them, and the way back from the kernels' sums to the gradients."""

from typing import Any, NamedTuple

import numpy as np

from atomnn.jit.lanes import WIDTH
from atomnn.jit.launch import kernel
from atomnn.training.fused.sizes import BIAS, INTERCEPT, SLOPE
from atomnn.training.fused.tiling import Tiling


class Weights(NamedTuple):
    """Flat arrays, with one element after another. Those from `mean` on are the model's own memory.

    constants: [2] 1/r_c and r_c
    mixing:    and
    bias:      as in `Mixing`
    lone:      [element, 2] 1 if it has an isolated energy, and that energy less the intercept
    """

    constants: Any
    mixing: Any
    bias: Any
    lone: Any
    mean: Any
    scale: Any
    matrices: Any
    biases: Any
    slopes: Any


class Whitened(NamedTuple):
    """The buffers of a `Density`, and its weights or their gradient."""

    whitening: np.ndarray
    centre: np.ndarray
    weights: np.ndarray


@kernel
def fold(tiling: Tiling, density: Whitened, mixing: np.ndarray, bias: np.ndarray) -> None:
    """`Density.folded`, for the pairs of elements that the tiles hold. It leaves channel 0 as it is."""
    whitening, centre, weights = density
    n_elements, _, n_degrees, n_radial, n_trained = weights.shape
    done = np.full(n_elements, -1)
    for tile, element in enumerate(tiling.elements):
        if tile == 0 or element != tiling.elements[tile - 1]:
            own = bias[element, 1:]
            for c in range(n_trained):
                own[c] = 0
            for other in range(n_elements):
                for k in range(n_radial):
                    factor, row = centre[element, other, k], weights[element, other, 0, k]
                    for c in range(n_trained):
                        own[c] -= factor * row[c]
        for other in tiling.neighbors[tiling.group_offsets[tile] : tiling.group_offsets[tile + 1]]:
            if done[other] == element:
                continue
            done[other] = element
            for l in range(n_degrees):
                for k in range(n_radial):
                    own = mixing[element, other, l, k, 1:]
                    for c in range(n_trained):
                        own[c] = 0
                    for j in range(n_radial):
                        factor, row = whitening[element, other, l, k, j], weights[element, other, l, j]
                        for c in range(n_trained):
                            own[c] += factor * row[c]


@kernel
def collect(
    tiling: Tiling,
    runs: np.ndarray,
    sums: np.ndarray,
    gradient: Whitened,
    matrices: tuple[np.ndarray, ...],
    biases: tuple[np.ndarray, ...],
    slopes: np.ndarray,
    intercepts: np.ndarray,
) -> None:
    """Add each run's flat `Sums` to the gradients, in a fixed order, and leave zeros. `runs` has their first tiles."""
    whitening, centre, weights = gradient
    n_elements, _, n_degrees, n_radial, n_trained = weights.shape
    width = (n_trained + WIDTH - 1) // WIDTH * WIDTH
    block = n_degrees * n_radial * width
    fixed, used, first = sums.shape[1] - n_elements * block, np.zeros(n_elements, np.bool_), 0
    for run in range(len(runs) - 1):
        element, total = tiling.elements[runs[run]], sums[first]
        for other in tiling.neighbors[tiling.group_offsets[runs[run]] : tiling.group_offsets[runs[run + 1]]]:
            used[other] = True
        for part in range(n_elements + 1 if run > first else 0):
            if part == 0 or used[part - 1]:
                start = fixed + (part - 1) * block if part else 0
                stop = fixed + part * block
                target, source = total[start:stop], sums[run, start:stop]
                for k in range(stop - start):
                    target[k] += source[k]
                    source[k] = 0
        if run + 2 < len(runs) and tiling.elements[runs[run + 1]] == element:
            continue

        for row in range(BIAS + 1 + n_trained):
            for lane in range(1, WIDTH):
                total[row * WIDTH] += total[row * WIDTH + lane]
        slopes[element] += total[SLOPE * WIDTH]
        intercepts[element] += total[INTERCEPT * WIDTH]
        at = (BIAS + 1 + n_trained) * WIDTH
        for n in range(len(matrices)):
            _, n_outputs, n_inputs = matrices[n].shape
            for row in range(n_outputs):
                target, source = matrices[n][element, row], total[at:]
                for k in range(n_inputs):
                    target[k] += source[k]
                biases[n][element, row] += source[n_inputs]
                at += (n_inputs + WIDTH) // WIDTH * WIDTH
        for other in range(n_elements):
            for k in range(n_radial):
                for c in range(n_trained):
                    weights[element, other, 0, k, c] -= centre[element, other, k] * total[(BIAS + 1 + c) * WIDTH]
            for l in range(n_degrees if used[other] else 0):
                for k in range(n_radial):
                    source = total[fixed + other * block + (l * n_radial + k) * width :]
                    for j in range(n_radial):
                        factor, target = whitening[element, other, l, k, j], weights[element, other, l, j]
                        for c in range(n_trained):
                            target[c] += factor * source[c]
                    for c in range(width):
                        source[c] = 0
            used[other] = False
        for k in range(fixed):
            total[k] = 0
        first = run + 1
