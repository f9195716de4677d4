"""The density of each sublist, and its products with the Jacobian. A tile holds one sublist in each lane.

`tiles` is [tiles, WIDTH] sublist indices, longest first, with −1 for an unused lane. A slot is the n-th pair of every
sublist in a tile. Sublists that have run out get a pair beyond the cutoff, which adds nothing.
"""

import numpy as np

from atomnn.jit.lanes import WIDTH, Tile, as_floats, empty, fma, maximum, sqrt
from atomnn.jit.launch import kernel
from atomnn.jit.tiles import add_product, clear, inner, load_rows, store_rows

# Slots whose basis functions are held at once. They should fit in the first-level cache beside the density.
SLOTS = 4


@inner
def _load_slots(
    out: Tile, pairs: np.ndarray, offsets: np.ndarray, sublists: np.ndarray, first: int, pad: float
) -> None:
    """out[slot, axis] from the [pairs, 3] array, starting at slot `first`."""
    floats = as_floats(out)
    for slot in range(SLOTS):
        out[slot, 0], out[slot, 1], out[slot, 2] = pad, 0, 0
    for lane in range(WIDTH):
        if sublists[lane] >= 0:
            start = offsets[sublists[lane]] + first
            for slot in range(min(SLOTS, offsets[sublists[lane] + 1] - start)):
                for axis in range(3):
                    floats[slot, axis, lane] = pairs[start + slot, axis]


@inner
def _store_slots(values: Tile, pairs: np.ndarray, offsets: np.ndarray, sublists: np.ndarray, first: int) -> None:
    """The reverse of `_load_slots`."""
    floats = as_floats(values)
    for lane in range(WIDTH):
        if sublists[lane] >= 0:
            start = offsets[sublists[lane]] + first
            for slot in range(min(SLOTS, offsets[sublists[lane] + 1] - start)):
                for axis in range(3):
                    pairs[start + slot, axis] = floats[slot, axis, lane]


@inner
def _radial(geometry: Tile, cutoff: float, radial: Tile) -> None:
    """radial[slot, k] = f_k and radial[SLOTS + slot, k] = df_k/dr. Each vector in `geometry` becomes (r̂, 1/r)."""
    for slot in range(SLOTS):
        x, y, z = geometry[slot, 0], geometry[slot, 1], geometry[slot, 2]
        r = sqrt(fma(x, x, fma(y, y, z * z)))
        inverse = 1 / r
        geometry[slot, 0], geometry[slot, 1], geometry[slot, 2] = x * inverse, y * inverse, z * inverse
        geometry[slot, 3] = inverse

        scaled = r * (1 / cutoff)
        root = maximum(1 - scaled * scaled, 0)
        t, t_slope = 2 * scaled - 1, 2 / cutoff
        # The envelope times T_k obeys the recurrence of T_k itself, which starts from T_0 = 1 and T_−1 = t.
        value, slope = root * root, root * scaled * (-4 / cutoff)
        last, last_slope = value * t, fma(slope, t, value * t_slope)
        for k in range(radial.shape[1]):
            radial[slot, k], radial[SLOTS + slot, k] = value, slope
            slope, last_slope = fma(2 * t, slope, fma(2 * t_slope, value, 0 - last_slope)), slope
            value, last = fma(2 * t, value, 0 - last), value


@inner
def _angular(geometry: Tile, table: np.ndarray, harmonics: Tile, gradients: Tile | None) -> None:
    """harmonics[slot, lm] = Y_lm, and gradients[3 · slot + axis, lm] its gradient as a polynomial in r̂."""
    for slot in range(SLOTS):
        x, y, z = geometry[slot, 0], geometry[slot, 1], geometry[slot, 2]
        zero = 0 * z
        real, imaginary, d_real, d_imaginary = zero + 1, zero, zero, zero  # (x + iy)^m and its derivative
        for m in range(len(table)):
            q, last, dq, d_last = zero + table[m, m, 0], zero, zero, zero
            for l in range(m, len(table)):
                if l > m:
                    a, b = table[l, m, 0], -table[l, m, 1]
                    dq, d_last = fma(a, fma(z, dq, q), b * d_last), dq
                    q, last = fma(a * z, q, b * last), q
                minus, plus = l * l + l - m, l * l + l + m
                harmonics[slot, minus] = q * imaginary
                harmonics[slot, plus] = q * real
                if gradients is not None:
                    gradients[3 * slot, minus] = q * d_imaginary
                    gradients[3 * slot + 1, minus] = q * d_real
                    gradients[3 * slot + 2, minus] = dq * imaginary
                    gradients[3 * slot, plus] = q * d_real
                    gradients[3 * slot + 1, plus] = zero - q * d_imaginary
                    gradients[3 * slot + 2, plus] = dq * real
            d_real, d_imaginary = (m + 1) * real, (m + 1) * imaginary
            real, imaginary = real * x - imaginary * y, fma(real, y, imaginary * x)


@inner
def _depth(offsets: np.ndarray, sublists: np.ndarray) -> int:
    return offsets[sublists[0] + 1] - offsets[sublists[0]]


@kernel
def expand(
    vectors: np.ndarray,
    offsets: np.ndarray,
    tiles: np.ndarray,
    cutoff: float,
    table: np.ndarray,
    out: np.ndarray,
    thread: int,
    n_threads: int,
) -> None:
    """out[sublist] = Σ_pairs Y ⊗ f."""
    n_lm = len(table) ** 2
    n_radial = out.shape[1] // n_lm
    geometry, density = empty(SLOTS, 4, out), empty(n_lm, n_radial, out)
    radial, harmonics = empty(2 * SLOTS, n_radial, out), empty(SLOTS, n_lm, out)
    for tile in range(thread, len(tiles), n_threads):
        sublists = tiles[tile]
        clear(density)
        for first in range(0, _depth(offsets, sublists), SLOTS):
            _load_slots(geometry, vectors, offsets, sublists, first, 1.01 * cutoff)
            _radial(geometry, cutoff, radial)
            _angular(geometry, table, harmonics, None)
            add_product(density, harmonics.T, radial)
        store_rows(density, out, sublists)


@kernel
def expand_vjp(
    vectors: np.ndarray,
    offsets: np.ndarray,
    tiles: np.ndarray,
    cutoff: float,
    table: np.ndarray,
    cotangent: np.ndarray,
    out: np.ndarray,
    thread: int,
    n_threads: int,
) -> None:
    """out[pair] = ∇ Σ cotangent[sublist] · (Y ⊗ f)."""
    n_lm = len(table) ** 2
    n_radial = cotangent.shape[1] // n_lm
    geometry, weights = empty(SLOTS, 4, out), empty(n_lm, n_radial, out)
    radial, harmonics = empty(2 * SLOTS, n_radial, out), empty(SLOTS, n_lm, out)
    gradients, summed = empty(3 * SLOTS, n_lm, out), empty(2 * SLOTS, n_lm, out)
    for tile in range(thread, len(tiles), n_threads):
        sublists = tiles[tile]
        load_rows(weights, cotangent, sublists)
        for first in range(0, _depth(offsets, sublists), SLOTS):
            _load_slots(geometry, vectors, offsets, sublists, first, 1.01 * cutoff)
            _radial(geometry, cutoff, radial)
            _angular(geometry, table, harmonics, gradients)
            clear(summed)
            add_product(summed, radial, weights.T)
            for slot in range(SLOTS):
                x, y, z, inverse = geometry[slot, 0], geometry[slot, 1], geometry[slot, 2], geometry[slot, 3]
                along = gx = gy = gz = 0 * x
                for lm in range(n_lm):
                    along = fma(summed[SLOTS + slot, lm], harmonics[slot, lm], along)
                    gx = fma(summed[slot, lm], gradients[3 * slot, lm], gx)
                    gy = fma(summed[slot, lm], gradients[3 * slot + 1, lm], gy)
                    gz = fma(summed[slot, lm], gradients[3 * slot + 2, lm], gz)
                # ∂r̂/∂r = (1 − r̂ r̂ᵀ) / r
                along -= fma(gx, x, fma(gy, y, gz * z)) * inverse
                geometry[slot, 0] = fma(along, x, gx * inverse)
                geometry[slot, 1] = fma(along, y, gy * inverse)
                geometry[slot, 2] = fma(along, z, gz * inverse)
            _store_slots(geometry, out, offsets, sublists, first)


@kernel
def expand_jvp(
    vectors: np.ndarray,
    offsets: np.ndarray,
    tiles: np.ndarray,
    cutoff: float,
    table: np.ndarray,
    tangent: np.ndarray,
    out: np.ndarray,
    thread: int,
    n_threads: int,
) -> None:
    """out[sublist] = Σ_pairs (tangent[pair] · ∇) (Y ⊗ f)."""
    n_lm = len(table) ** 2
    n_radial = out.shape[1] // n_lm
    geometry, moves, change = empty(SLOTS, 4, out), empty(SLOTS, 3, out), empty(n_lm, n_radial, out)
    radial, harmonics = empty(2 * SLOTS, n_radial, out), empty(2 * SLOTS, n_lm, out)
    gradients = empty(3 * SLOTS, n_lm, out)
    for tile in range(thread, len(tiles), n_threads):
        sublists = tiles[tile]
        clear(change)
        for first in range(0, _depth(offsets, sublists), SLOTS):
            _load_slots(geometry, vectors, offsets, sublists, first, 1.01 * cutoff)
            _load_slots(moves, tangent, offsets, sublists, first, 0.0)
            _radial(geometry, cutoff, radial)
            _angular(geometry, table, harmonics, gradients)
            for slot in range(SLOTS):
                x, y, z, inverse = geometry[slot, 0], geometry[slot, 1], geometry[slot, 2], geometry[slot, 3]
                along = fma(moves[slot, 0], x, fma(moves[slot, 1], y, moves[slot, 2] * z))
                dx = (moves[slot, 0] - along * x) * inverse
                dy = (moves[slot, 1] - along * y) * inverse
                dz = (moves[slot, 2] - along * z) * inverse
                # Rows of `harmonics` become dY and Y dr, to meet the rows f and df/dr of `radial`.
                for lm in range(n_lm):
                    harmonics[SLOTS + slot, lm] = harmonics[slot, lm] * along
                    turned = fma(gradients[3 * slot + 1, lm], dy, gradients[3 * slot + 2, lm] * dz)
                    harmonics[slot, lm] = fma(gradients[3 * slot, lm], dx, turned)
            add_product(change, harmonics.T, radial)
        store_rows(change, out, sublists)
