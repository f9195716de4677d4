"""Products of small matrices on one thread. A BLAS would choose threads of its own, and spin on them afterwards.

The arrays are contiguous, and both of their lengths are padded with zeros to a multiple of `WIDTH`.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from atomnn.jit.launch import inner
from atomnn.jit.processor import WIDTH
from atomnn.jit.products import outer_sum
from atomnn.jit.staging import Block, Static, Value, repeat, staged, transpose

_ROWS = 4
_ONE, _TWO, _THREE = map(Static, (1, 2, 3))


@staged
def _add_columns(width: int, out: Block, left: Block, right: Block, first: Value, lengths: list[Value]) -> None:
    n_rows, n_vectors, n_terms, *strides = lengths
    left = replace(left, shape=(-1, -1), strides=tuple(strides), lanes=False)
    out, right = (replace(block, shape=(-1, width), strides=(n_vectors, 1), offset=first) for block in (out, right))
    for i in repeat(n_rows, _ROWS):

        def terms(i: Value = i) -> Iterator[tuple[Block, Block]]:
            rows = replace(left, shape=(_ROWS, -1), offset=i * strides[0])
            return ((rows[:, k], right[k]) for k in repeat(n_terms))

        sums = replace(out, shape=(_ROWS, width), offset=first + i * n_vectors)
        outer_sum(sums, terms, sums)


@inner
def add_product(out: np.ndarray, left: np.ndarray, right: np.ndarray, n_rows: int, n_terms: int, flip: bool) -> None:
    """out += left @ right, or with `flip` leftᵀ @ right. The counts may leave out the padding."""
    n_vectors, first = out.shape[1] // WIDTH, 0
    lengths = n_rows, n_vectors, n_terms, 1 if flip else left.shape[1], left.shape[1] if flip else 1
    while n_vectors - first > 2 and n_vectors - first != 4:
        _add_columns(_THREE, out, left, right, first, lengths)
        first += 3
    while n_vectors - first > 1:
        _add_columns(_TWO, out, left, right, first, lengths)
        first += 2
    if first < n_vectors:
        _add_columns(_ONE, out, left, right, first, lengths)


@staged
def _transpose(out: Block, matrix: Block, height: Value, width: Value) -> None:
    out, matrix = out.view(-1, WIDTH, height), matrix.view(-1, WIDTH, width)
    for i in repeat(height):
        for j in repeat(width):
            out[j, :, i] = transpose(list(matrix[i, :, j]))


@inner
def set_transpose(out: np.ndarray, matrix: np.ndarray) -> None:
    """out = matrixᵀ"""
    _transpose(out, matrix, len(matrix) // WIDTH, len(out) // WIDTH)
