"""The density of `shapes.Basis` and its two derivatives, as Triton kernels.

A program owns some sublists, keeps their [SUBLISTS, LM, K] block in registers, and walks along their pairs. Every
tensor has those three axes, with a length of one where it does not vary. No entry has two writers, so there are no
atomics.

offsets: [sublists + 1] where each sublist's pairs start
table:   [3 + 2 · degree, LM] for each harmonic 1 / r_c, m, Q_m^m, and then the (a, b) of `legendre_recurrence` that
         lead from there to its l, followed by zeros
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def _own(
    n_sublists: tensor, offsets: tensor, DEGREE: constexpr, N_RADIAL: constexpr, SUBLISTS: constexpr, LM: constexpr,
    K: constexpr,
) -> tuple:  # fmt: skip
    """The first pair of each sublist and the one after its last; the places of their density, and which are real."""
    sublists = tl.program_id(0).to(tl.int64) * SUBLISTS + tl.arange(0, SUBLISTS)[:, None, None]
    lm, k = tl.arange(0, LM)[None, :, None], tl.arange(0, K)[None, None, :]
    n_harmonics, there = (DEGREE + 1) * (DEGREE + 1), sublists < n_sublists
    first, stop = tl.load(offsets + sublists, there, 0), tl.load(offsets + sublists + 1, there, 0)
    return first, stop, (sublists * n_harmonics + lm) * N_RADIAL + k, there & (lm < n_harmonics) & (k < N_RADIAL)


@triton.jit
def _row(rows: tensor, pairs: tensor, live: tensor) -> tuple:
    """Rows of a [pairs, 3] array. A sublist that has run out of pairs gets ones, which are safe to divide by."""
    place = rows + 3 * pairs
    return tl.load(place, live, 1), tl.load(place + 1, live, 1), tl.load(place + 2, live, 1)


@triton.jit
def _direction(vectors: tensor, pairs: tensor, live: tensor) -> tuple:
    """The unit vector, and the distance."""
    x, y, z = _row(vectors, pairs, live)
    r = tl.sqrt(x * x + y * y + z * z)
    return x / r, y / r, z / r, r


@triton.jit
def _harmonics(x: tensor, y: tensor, z: tensor, table: tensor, DEGREE: constexpr, LM: constexpr) -> tuple:
    """Y_lm, and the gradient of its polynomial. Each runs its own recurrence, and idles once that has ended."""
    column = table + tl.arange(0, LM)[None, :, None]
    m, zero = tl.load(column + LM), tl.zeros_like(x) + tl.zeros_like(tl.load(column))
    # The imaginary part of (x + iy)^m is the real part of −i times it.
    real, imaginary = tl.where(m < 0, zero, zero + 1), tl.where(m < 0, zero - 1, zero)
    m, last_real, last_imaginary = tl.abs(m), zero, zero
    q, last_q, dq, last_dq = zero + tl.load(column + 2 * LM), zero, zero, zero
    for step in tl.static_range(DEGREE):
        turns = step < m
        last_real, last_imaginary = tl.where(turns, real, last_real), tl.where(turns, imaginary, last_imaginary)
        real = tl.where(turns, last_real * x - last_imaginary * y, real)
        imaginary = tl.where(turns, last_real * y + last_imaginary * x, imaginary)
        a, b = tl.load(column + (3 + 2 * step) * LM), tl.load(column + (4 + 2 * step) * LM)
        dq, last_dq = tl.where(a != 0, a * (q + z * dq) - b * last_dq, dq), dq
        q, last_q = tl.where(a != 0, a * z * q - b * last_q, q), q
    return q * real, m * q * last_real, -m * q * last_imaginary, dq * real


@triton.jit
def _radial(r: tensor, live: tensor, table: tensor, N_RADIAL: constexpr, K: constexpr) -> tuple:
    """f_k and its slope, which are zero where there is no pair."""
    k, inverse_cutoff = tl.arange(0, K)[None, None, :], tl.load(table)
    scaled = r * inverse_cutoff
    t, zero = 2 * scaled - 1, tl.zeros_like(r)
    current, last, slope, last_slope = zero + 1, t, zero, zero + 1  # T_−1 = T_1
    values, slopes = tl.where(k == 0, current, zero), tl.where(k == 0, slope, zero)
    for n in tl.static_range(1, N_RADIAL):
        slope, last_slope = 2 * (current + t * slope) - last_slope, slope
        current, last = 2 * t * current - last, current
        values, slopes = tl.where(k == n, current, values), tl.where(k == n, slope, slopes)
    root = tl.where(live & (scaled < 1), 1 - scaled * scaled, zero)
    return values * (root * root), (slopes * root - 2 * values * scaled) * (2 * root * inverse_cutoff)


@triton.jit
def expand(
    n_sublists: tensor, vectors: tensor, offsets: tensor, table: tensor, out: tensor,
    DEGREE: constexpr, N_RADIAL: constexpr, SUBLISTS: constexpr, LM: constexpr, K: constexpr,
) -> None:  # fmt: skip
    first, stop, places, real = _own(n_sublists, offsets, DEGREE, N_RADIAL, SUBLISTS, LM, K)
    total, left = tl.zeros((SUBLISTS, LM, K), out.dtype.element_ty), tl.max(stop - first)
    while left > 0:
        left -= 1
        pairs, live = first + left, first + left < stop
        x, y, z, r = _direction(vectors, pairs, live)
        total += _harmonics(x, y, z, table, DEGREE, LM)[0] * _radial(r, live, table, N_RADIAL, K)[0]
    tl.store(out + places, total, real)


@triton.jit
def expand_jvp(
    n_sublists: tensor, vectors: tensor, offsets: tensor, table: tensor, tangent: tensor, out: tensor,
    DEGREE: constexpr, N_RADIAL: constexpr, SUBLISTS: constexpr, LM: constexpr, K: constexpr,
) -> None:  # fmt: skip
    first, stop, places, real = _own(n_sublists, offsets, DEGREE, N_RADIAL, SUBLISTS, LM, K)
    total, left = tl.zeros((SUBLISTS, LM, K), out.dtype.element_ty), tl.max(stop - first)
    while left > 0:
        left -= 1
        pairs, live = first + left, first + left < stop
        x, y, z, r = _direction(vectors, pairs, live)
        dx, dy, dz = _row(tangent, pairs, live)
        dr = x * dx + y * dy + z * dz
        angular, by_x, by_y, by_z = _harmonics(x, y, z, table, DEGREE, LM)
        radial, slopes = _radial(r, live, table, N_RADIAL, K)
        turn = by_x * ((dx - x * dr) / r) + by_y * ((dy - y * dr) / r) + by_z * ((dz - z * dr) / r)
        total += turn * radial + angular * dr * slopes
    tl.store(out + places, total, real)


@triton.jit
def expand_vjp(
    n_sublists: tensor, vectors: tensor, offsets: tensor, table: tensor, cotangent: tensor, out: tensor,
    DEGREE: constexpr, N_RADIAL: constexpr, SUBLISTS: constexpr, LM: constexpr, K: constexpr,
) -> None:  # fmt: skip
    first, stop, places, real = _own(n_sublists, offsets, DEGREE, N_RADIAL, SUBLISTS, LM, K)
    weights, left = tl.load(cotangent + places, real, 0), tl.max(stop - first)
    while left > 0:
        left -= 1
        pairs, live = first + left, first + left < stop
        x, y, z, r = _direction(vectors, pairs, live)
        angular, by_x, by_y, by_z = _harmonics(x, y, z, table, DEGREE, LM)
        radial, slopes = _radial(r, live, table, N_RADIAL, K)
        across = tl.sum(weights * radial, 2, keep_dims=True) / r
        along = tl.sum(weights * slopes, 2, keep_dims=True) * angular - across * (x * by_x + y * by_y + z * by_z)
        tl.store(out + 3 * pairs, tl.sum(across * by_x + along * x, 1, keep_dims=True), live)
        tl.store(out + 3 * pairs + 1, tl.sum(across * by_y + along * y, 1, keep_dims=True), live)
        tl.store(out + 3 * pairs + 2, tl.sum(across * by_z + along * z, 1, keep_dims=True), live)
