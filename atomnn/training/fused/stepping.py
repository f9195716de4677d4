"""`Optimizer.step` with SOAP, as kernels on the same state. Each matrix is a task, which any thread may take."""

from typing import NamedTuple

import numpy as np

from atomnn.jit.arrays import shaped
from atomnn.jit.launch import allocating_inner, allocating_kernel, inner, kernel
from atomnn.jit.matrices import add_product, set_transpose
from atomnn.jit.tasks import claim, finish, wait
from atomnn.training.optimizer import ADAMS_DECAYS
from atomnn.training.rotation import FIRST_DECAY, FLOOR, SECOND_DECAY

_SUMS = 32


class Matrices(NamedTuple):
    """The padded memory of a `RotatedMoments`. A side that is not rotated has empty covariances and axes.

    places:    [matrix, row, 2] where a row starts among the weights, and where its last entry is
    n_decayed: the columns that are no bias
    """

    first: np.ndarray
    second: np.ndarray
    covariances: tuple[np.ndarray, ...]
    axes: tuple[np.ndarray, ...]
    places: np.ndarray
    n_columns: int
    n_decayed: int


@allocating_inner
def _total(values: np.ndarray, squared: bool) -> float:
    """In several sums, which the compiler may then keep in one vector."""
    sums, whole = np.zeros(_SUMS), len(values) // _SUMS * _SUMS
    for start in range(0, whole, _SUMS):
        part = values[start:]
        for k in range(_SUMS):
            sums[k] += np.float64(part[k]) * (part[k] if squared else 1)
    total = 0.0
    for value in values[whole:]:
        total += np.float64(value) * (value if squared else 1)
    for value in sums:
        total += value
    return total


@allocating_kernel
def sum_of_squares(values: np.ndarray) -> float:
    """In float64."""
    return _total(values, True)


@kernel
def step_energies(
    arrays: tuple[np.ndarray, ...], steps: np.ndarray, present: np.ndarray, numbers: tuple[float, ...]
) -> None:
    """Adam for the [elements] slopes, intercepts or charges."""
    (values, gradients, averages, first, second), (clip, rate, averaging, floor) = arrays, numbers
    for k in range(len(values)):
        if present[k]:
            steps[k] += 1
            first[k] += (1 - ADAMS_DECAYS[0]) * (clip * gradients[k] - first[k])
            second[k] += (1 - ADAMS_DECAYS[1]) * ((clip * gradients[k]) ** 2 - second[k])
            size = np.sqrt(second[k] / (1 - ADAMS_DECAYS[1] ** np.float64(steps[k]))) + floor
            values[k] -= rate * first[k] / (1 - ADAMS_DECAYS[0] ** np.float64(steps[k])) / size
        averages[k] += averaging * (values[k] - averages[k])


@inner
def _scale(matrix: np.ndarray, factor: float) -> None:
    flat, own = shaped(matrix, (matrix.size,)), matrix.dtype.type(factor)
    for k in range(len(flat)):
        flat[k] = flat[k] * own if own else 0


@allocating_inner
def _direction(stack: Matrices, m: int, memory: np.ndarray, correction: float) -> np.ndarray:
    """`RotatedMoments.direction`, for the gradient in the first of three rows of scratch memory."""
    (height, width), n_rows, n_columns = stack.first.shape[1:], stack.places.shape[1], stack.n_columns
    own, other = shaped(memory[0], (height, width)), shaped(memory[1], (height, width))
    flipped = shaped(memory[2], (width, height))
    left, right, real = stack.axes[0][m], stack.axes[1][m], memory.dtype.type
    if len(right):
        _scale(stack.covariances[1][m], SECOND_DECAY)
        add_product(stack.covariances[1][m], own, own, n_columns, n_rows, True)
    if len(left):
        set_transpose(flipped, own)
        _scale(stack.covariances[0][m], SECOND_DECAY)
        add_product(stack.covariances[0][m], own, flipped, n_rows, n_columns, False)
        _scale(other, 0.0)
        add_product(other, left, own, n_rows, n_rows, True)
        own, other = other, own
    if len(right):
        _scale(other, 0.0)
        add_product(other, own, right, n_rows, n_columns, False)
        own, other = other, own

    size = n_rows * width
    first, second = shaped(stack.first[m], (size,)), shaped(stack.second[m], (size,))
    rotated, sizes = shaped(own, (size,)), shaped(other, (size,))
    for k in range(size):
        first[k] += real(1 - FIRST_DECAY) * (rotated[k] - first[k])
        second[k] += real(1 - SECOND_DECAY) * (rotated[k] * rotated[k] - second[k])
        sizes[k] = np.sqrt(second[k])
    floor, factor = real(FLOOR * _total(sizes, False) / (n_rows * n_columns) + 1e-30), real(correction)
    for k in range(size):
        rotated[k] = min(max(first[k] / (sizes[k] + floor) * factor, real(-1)), real(1))

    if len(right):
        set_transpose(flipped, own)
        spare = shaped(other, (width, height))
        _scale(spare, 0.0)
        add_product(spare, right, flipped, n_columns, n_columns, False)
        set_transpose(own, spare)
    if len(left):
        _scale(other, 0.0)
        add_product(other, left, own, n_rows, n_rows, False)
        own = other
    return own


@allocating_kernel
def step_matrices(
    stacks: tuple[Matrices, ...],
    arrays: tuple[np.ndarray, ...],
    numbers: tuple[float, ...],
    counts: np.ndarray,
    awaited: int,
) -> None:
    """For `tasks.share`. The arrays are the flat weights, their gradient and their averages."""
    (weights, gradient, averages), real = arrays, arrays[0].dtype.type
    clip, rate, averaging, kept = real(numbers[0]), real(numbers[1]), real(numbers[2]), real(numbers[3])
    task, passed = claim(counts), 0
    for stack in stacks:
        (n_matrices, height, width), last = stack.first.shape, stack.n_columns - 1
        memory = np.empty((3, height * width), weights.dtype)
        while task < passed + n_matrices:
            places, matrix = stack.places[task - passed], shaped(memory[0], (height, width))
            _scale(matrix, 0.0)
            for row in range(len(places)):
                source, target = gradient[places[row, 0] :], matrix[row]
                for k in range(last):
                    target[k] = clip * source[k]
                target[last] = clip * gradient[places[row, 1]]
            direction = _direction(stack, task - passed, memory, numbers[4])
            for row in range(len(places)):
                source, target, mean, end = (
                    direction[row],
                    weights[places[row, 0] :],
                    averages[places[row, 0] :],
                    places[row, 1],
                )
                for k in range(last):
                    target[k] = kept * target[k] - rate * source[k]
                    mean[k] += averaging * (target[k] - mean[k])
                weights[end] = (kept if last < stack.n_decayed else real(1)) * weights[end] - rate * source[last]
                averages[end] += averaging * (weights[end] - averages[end])
            task = finish(counts)
        passed += n_matrices
    wait(counts, awaited)
