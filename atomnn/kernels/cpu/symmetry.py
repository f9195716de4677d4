"""The functions of `reference.symmetry`, as kernels that bring pairs and triplets to `stages.symmetry`.

Each kernel does all three operations, so that what they share is compiled once:

VALUE adds to `rows` [atoms, features].
VJP   reads a cotangent from `rows` and adds to `pairs` [pairs, 3].
JVP   reads a tangent from `pairs` and adds to `rows`.
"""

import math

import numpy as np
from torch import Tensor

from atomnn.geometry.environments import Environments
from atomnn.jit.arrays import as_rows, empty_rows
from atomnn.jit.launch import allocating_kernel, expect_shapes, inner, run
from atomnn.jit.processor import WIDTH
from atomnn.kernels.stages import symmetry as stages
from atomnn.kernels.stages.symmetry import N_COLUMNS, N_DIGIT_COLUMNS, SLOPE, STRETCH, TURN, F, Family, R
from atomnn.kernels.symmetry_shapes import Angular, Functions

VALUE, VJP, JVP = range(3)

# Atoms that make it worth waking another thread.
_GRAIN = 64
# Powers are kept above this, because arithmetic on subnormal numbers is many times slower.
_NEGLIGIBLE = 1e-16

_envelope = inner(stages.envelope)


@inner
def _lane_sum(rows: np.ndarray, row: int) -> float:
    even, odd = rows[row, 0], rows[row, 1]
    for lane in range(2, WIDTH, 2):
        even, odd = even + rows[row, lane], odd + rows[row, lane + 1]
    return even + odd


@allocating_kernel
def _radial(
    operation: int,
    vectors: np.ndarray,
    sublist_offsets: np.ndarray,
    pair_offsets: np.ndarray,
    species: np.ndarray,
    rows: np.ndarray,
    pairs: np.ndarray,
    cutoff: float,
    height: float,
    gaussians: np.ndarray,
    starts: np.ndarray,
    thread: int,
    n_threads: int,
) -> None:
    """The count of neighbours and the `Radial` functions."""
    n_functions, real = len(gaussians), rows.dtype.type
    n_tiles = -(-n_functions // WIDTH)
    table, weighed = as_rows(empty_rows(3 * n_tiles, rows), (3, WIDTH)), empty_rows(np.int64(1), rows)
    for n in range(n_tiles * WIDTH):
        for column in range(2):
            table[n // WIDTH, column, n % WIDTH] = gaussians[n, column] if n < n_functions else 0
    for atom in range(thread, len(rows), n_threads):
        count = 0.0
        for sublist in range(sublist_offsets[atom], sublist_offsets[atom + 1]):
            start = starts[species[sublist]]
            for n in range(n_tiles * WIDTH):
                table[n // WIDTH, 2, n % WIDTH] = rows[atom, start + n] if operation == VJP and n < n_functions else 0
            for pair in range(pair_offsets[sublist], pair_offsets[sublist + 1]):
                x, y, z = np.float64(vectors[pair, 0]), np.float64(vectors[pair, 1]), np.float64(vectors[pair, 2])
                square = x * x + y * y + z * z
                if square >= cutoff**2:
                    continue
                r, root = math.sqrt(square), 1 - square * (1 / cutoff**2)
                f, slope = _envelope(square, 1 / cutoff**2)
                f, slope, count_slope = height * f, height * 2 * r * slope, root * r * (-4 / cutoff**2)
                if operation == VALUE:
                    count += root * root
                    stages.add_radial(table, n_tiles, real(r), real(f), real(0))
                elif operation == JVP:
                    stretch = (x * pairs[pair, 0] + y * pairs[pair, 1] + z * pairs[pair, 2]) / r
                    count += count_slope * stretch
                    stages.add_radial(table, n_tiles, real(r), real(stretch * slope), real(-2 * stretch * f))
                else:
                    stages.weigh_radial(table, n_tiles, real(r), real(slope), real(-2 * f), weighed)
                    along = count_slope * rows[atom, 0] + _lane_sum(weighed, np.int64(0))
                    for axis in range(3):
                        pairs[pair, axis] += along / r * vectors[pair, axis]
            if operation != VJP:
                for n in range(n_functions):
                    rows[atom, start + n] += table[n // WIDTH, 2, n % WIDTH]
        if operation != VJP:
            rows[atom, 0] += count


@inner
def _tabulate(near: np.ndarray, n: int, vectors: np.ndarray, pair: int, cutoff: float) -> bool:
    """Fill row `n` of the table of neighbours, if the pair is within the cutoff."""
    square = np.float64(vectors[pair, 0]) ** 2 + np.float64(vectors[pair, 1]) ** 2 + np.float64(vectors[pair, 2]) ** 2
    if square >= cutoff**2:
        return False
    r = math.sqrt(square)
    f, slope = _envelope(square, 1 / cutoff**2)
    for axis in range(3):
        near[n, axis] = vectors[pair, axis] * (1 / r)
    near[n, R], near[n, F], near[n, SLOPE] = r, f, 2 * r * slope
    return True


@inner
def _list_triplets(out: np.ndarray, near: np.ndarray, bounds: np.ndarray, s: int, t: int, reach: float) -> int:
    """Count and list each j < k, from sublists s ≤ t, with r_jk below `reach`. Row 0 of `near` pads the last tile."""
    n = 0
    for j in range(bounds[s], bounds[s + 1]):
        x, y, z, r = near[j, 0], near[j, 1], near[j, 2], near[j, R]
        for k in range(max(j + 1, bounds[t]), bounds[t + 1]):
            out[n, 0], out[n, 1] = j, k
            cosine = x * near[k, 0] + y * near[k, 1] + z * near[k, 2]
            # Not a branch, because about half of G4's triplets fail, in no pattern.
            n += r * r + near[k, R] * (near[k, R] - (r + r) * cosine) < reach * reach
    for pad in range(n, n + WIDTH):
        out[pad, 0] = out[pad, 1] = 0
    return n


@allocating_kernel
def _angular(
    operation: int,
    vectors: np.ndarray,
    sublist_offsets: np.ndarray,
    pair_offsets: np.ndarray,
    species: np.ndarray,
    rows: np.ndarray,
    pairs: np.ndarray,
    cutoff: float,
    family: Family,
    starts: np.ndarray,
    most: int,
    thread: int,
    n_threads: int,
) -> None:
    """One `Angular` family. No atom has more than `most` pairs."""
    near, origins = np.empty((most + 1, N_COLUMNS), rows.dtype), np.empty(most + 1, np.int64)
    bounds, triplets = np.empty(most + 1, np.int64), np.empty((most * most // 2 + WIDTH, 2), np.uint32)
    n_functions, n_factors = len(family.factors), len(family.angles) + len(family.gaussians)
    sides = as_rows(empty_rows(np.int64(2 * N_COLUMNS), rows), (N_COLUMNS, WIDTH))
    work, sums = (
        empty_rows(8 + 2 * n_factors, rows),
        empty_rows(n_functions, rows),
    )
    # Row 0 is a neighbour with f = 0, for lanes that have no triplet.
    for column in range(N_COLUMNS):
        near[0, column] = cutoff / 2 if column == R else 0.0

    for atom in range(thread, len(rows), n_threads):
        first, n_sublists = sublist_offsets[atom], sublist_offsets[atom + 1] - sublist_offsets[atom]
        n = bounds[0] = int(np.int64(1))  # A literal would make Numba compile `_tabulate` twice.
        for s in range(n_sublists):
            for pair in range(pair_offsets[first + s], pair_offsets[first + s + 1]):
                if _tabulate(near, n, vectors, pair, cutoff):
                    if operation == JVP:
                        dr = near[n, 0] * pairs[pair, 0] + near[n, 1] * pairs[pair, 1] + near[n, 2] * pairs[pair, 2]
                        near[n, STRETCH] = dr
                        for axis in range(3):
                            near[n, TURN + axis] = (pairs[pair, axis] - dr * near[n, axis]) / near[n, R]
                    origins[n] = pair
                    n += 1
            bounds[s + 1] = n

        for s in range(n_sublists):
            for t in range(s, n_sublists):
                n_triplets = _list_triplets(triplets, near, bounds, s, t, cutoff if family.closed else math.inf)
                if n_triplets == 0:
                    continue
                start = starts[species[first + s], species[first + t]]
                for n in range(n_functions):
                    value = rows[atom, start + n] if operation == VJP else rows.dtype.type(0)
                    for lane in range(WIDTH):
                        sums[n, lane] = value
                for tile in range(0, n_triplets, WIDTH):
                    for lane in range(WIDTH):
                        for side in range(2):
                            row = triplets[tile + lane, side]
                            for column in range(TURN):
                                sides[side, column, lane] = near[row, column]
                            if operation == JVP:
                                for column in range(TURN, N_COLUMNS):
                                    sides[side, column, lane] = near[row, column]
                    stages.fill(family, sides, work, sums)
                    if operation == VALUE:
                        stages.add_values(family, sides, work, sums)
                    elif operation == JVP:
                        stages.pushforward(family, sides, work, sums)
                    else:
                        stages.pullback(family, sides, work, sums)
                        for lane in range(min(WIDTH, n_triplets - tile)):
                            for side in range(2):
                                pair = origins[triplets[tile + lane, side]]
                                for axis in range(3):
                                    pairs[pair, axis] += sides[side, axis, lane]
                if operation != VJP:
                    for n in range(n_functions):
                        rows[atom, start + n] += _lane_sum(sums, n)


def _tables(family: Angular, dtype: np.dtype) -> Family:
    zetas, digits = family.angles[:, 2], np.zeros((len(family.angles), N_DIGIT_COLUMNS), np.int64)
    for row, zeta in zip(digits, zetas.tolist(), strict=True):
        bits = [int(bit) for bit in f"{int(zeta) - 1:b}".lstrip("0")]
        row[: 2 + len(bits)] = zeta % 1 > 0, len(bits), *bits
    angles = np.column_stack([family.angles, zetas % 1, _NEGLIGIBLE ** (1 / zetas)])
    numbers = dtype.type(family.cutoff**-2), family.closed, family.shifted, dtype.type(family.shrink)
    return Family(
        *numbers, angles.astype(dtype).ravel(), digits, family.gaussians.astype(dtype).ravel(), family.factors
    )


def _apply(operation: int, atoms: Environments, functions: Functions, rows: Tensor, pairs: Tensor) -> None:
    expect_shapes(rows=(rows, (len(atoms), functions.n_features)), pairs=(pairs, atoms.vectors.shape))
    tensors = atoms.vectors, atoms.sublist_offsets, atoms.pair_offsets, atoms.sublist_species, rows, pairs
    arrays = [tensor.detach().contiguous().numpy() for tensor in tensors]
    most = int(np.diff(arrays[2][arrays[1]]).max(initial=0))
    run(_radial, len(atoms), _GRAIN, operation, *arrays, *functions.radial)
    for family in functions.angular:
        tables = _tables(family, arrays[0].dtype)
        run(_angular, len(atoms), _GRAIN, operation, *arrays, family.cutoff, tables, family.starts, most)


def expand(atoms: Environments, functions: Functions) -> Tensor:
    """As `reference.symmetry.expand`."""
    out = atoms.vectors.new_zeros(len(atoms), functions.n_features)
    _apply(VALUE, atoms, functions, out, atoms.vectors)
    return out


def expand_vjp(atoms: Environments, functions: Functions, cotangent: Tensor) -> Tensor:
    """As `reference.symmetry.expand_vjp`."""
    out = atoms.vectors.new_zeros(atoms.vectors.shape)
    _apply(VJP, atoms, functions, cotangent, out)
    return out


def expand_jvp(atoms: Environments, functions: Functions, tangent: Tensor) -> Tensor:
    """As `reference.symmetry.expand_jvp`."""
    out = atoms.vectors.new_zeros(len(atoms), functions.n_features)
    _apply(JVP, atoms, functions, out, tangent)
    return out
