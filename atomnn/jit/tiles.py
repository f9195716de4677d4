"""Operations on tiles that the CPU kernels share."""

import numba
import numpy as np

from atomnn.jit.lanes import WIDTH, Tile, as_floats, fma

# For functions that only kernels call: they need no wrapper for Python, which shortens compilation.
inner = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
# Numba checks a signed index for a negative value at every use.
unsigned = np.uint64


@inner
def clear(tile: Tile) -> None:
    """Set every entry to zero."""
    for i in range(tile.shape[0]):
        for j in range(tile.shape[1]):
            tile[i, j] = 0


@inner
def add_product(out: Tile, left: Tile, right: Tile) -> None:
    """out += left @ right in every lane. One factor may be plain floats, the same for all lanes.

    A block of 2 × 4 sums stays in registers. At the edges a block repeats its last row or column.
    """
    rows, columns = out.shape
    for i0 in range(0, rows, 2):
        i1 = min(i0 + 1, rows - 1)
        for j0 in range(0, columns, 4):
            j1, j2, j3 = min(j0 + 1, columns - 1), min(j0 + 2, columns - 1), min(j0 + 3, columns - 1)
            s00, s01, s02, s03 = out[i0, j0], out[i0, j1], out[i0, j2], out[i0, j3]
            s10, s11, s12, s13 = out[i1, j0], out[i1, j1], out[i1, j2], out[i1, j3]
            for k in range(left.shape[1]):
                a0, a1 = left[i0, k], left[i1, k]
                b0, b1, b2, b3 = right[k, j0], right[k, j1], right[k, j2], right[k, j3]
                s00, s01, s02, s03 = fma(a0, b0, s00), fma(a0, b1, s01), fma(a0, b2, s02), fma(a0, b3, s03)
                s10, s11, s12, s13 = fma(a1, b0, s10), fma(a1, b1, s11), fma(a1, b2, s12), fma(a1, b3, s13)
            out[i0, j0], out[i0, j1], out[i0, j2], out[i0, j3] = s00, s01, s02, s03
            out[i1, j0], out[i1, j1], out[i1, j2], out[i1, j3] = s10, s11, s12, s13


@inner
def load_rows(tile: Tile, rows: np.ndarray, index: np.ndarray) -> None:
    """Put row `index[lane]` of a matrix into each lane, or zeros where the index is negative."""
    floats = as_floats(tile).reshape(-1, WIDTH)
    for lane in range(WIDTH):
        row = index[lane]
        if row < 0:
            for k in range(rows.shape[1]):
                floats[k, lane] = 0
        else:
            for k in range(rows.shape[1]):
                floats[k, lane] = rows[row, k]


@inner
def store_rows(tile: Tile, rows: np.ndarray, index: np.ndarray) -> None:
    """Put each lane into row `index[lane]` of a matrix, unless the index is negative."""
    floats = as_floats(tile).reshape(-1, WIDTH)
    for lane in range(WIDTH):
        row = index[lane]
        if row >= 0:
            for k in range(rows.shape[1]):
                rows[row, k] = floats[k, lane]
