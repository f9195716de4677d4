"""The functions of `reference.symmetry`, as Numba kernels. `symmetry_shapes` has the formulas and their symbols.

The radial kernel has one function in each lane. The angular kernel has one triplet in each lane, all of them from one
atom and one pair of elements. Each kernel does all three operations, so that what they share is compiled once:

VALUE adds to `rows` [atoms, features].
VJP   reads a cotangent from `rows` and adds to `pairs` [pairs, 3].
JVP   reads a tangent from `pairs` and adds to `rows`.
"""

import math

import numpy as np
from torch import Tensor

from atomnn.geometry.environments import Environments
from atomnn.jit.lanes import WIDTH, Tile, Vector, as_floats, empty, fma, maximum, sqrt, total
from atomnn.jit.launch import expect_shapes, kernel, run
from atomnn.jit.tiles import clear, inner
from atomnn.kernels.symmetry_shapes import Functions

VALUE, VJP, JVP = range(3)
# Columns of the table of neighbours: r̂ in the first three, then r, f and df/dr. JVP adds the changes in r̂ and r.
R, F, SLOPE, TURN, STRETCH, N_COLUMNS = 3, 4, 5, 6, 9, 10

# Atoms that make it worth waking another thread.
_GRAIN = 64
# Powers are kept above this, because arithmetic on subnormal numbers is many times slower.
_NEGLIGIBLE = 1e-16
# Taylor series, highest order first: cos(π √s / 2) in s, and (eˣ − 1) / x in x.
_COSINE = np.array([(-(math.pi**2) / 4) ** n / math.factorial(2 * n) for n in range(10, -1, -1)])
_EXPONENTIAL = np.array([1 / math.factorial(n) for n in range(7, 0, -1)])


@inner
def _envelope(square: Vector, cutoff: float) -> tuple[Vector, Vector]:
    """f and df/d(r²) from r², within the cutoff. It takes lanes or a plain number."""
    s = square * (1 / cutoff**2)
    root = slope = 0 * s
    for n in range(len(_COSINE)):
        root, slope = root * s + _COSINE[n], slope * s + root
    return root * root, root * slope * (2 / cutoff**2)


@inner
def _decay(x: Vector) -> Vector:
    """exp(−x) for x ≥ 0, with an absolute error of a few roundings. The C library would take one lane at a time."""
    small = maximum(x * (-1 / 2**7), -0.5)
    y = 0 * small
    for n in range(len(_EXPONENTIAL)):
        y = fma(y, small, _EXPONENTIAL[n])
    y *= small
    # Squaring 1 + y without forming it keeps the digits of a small y.
    for _ in range(7):
        y = fma(y, y, y + y)
    return y + 1


@inner
def _power(base: Vector, exponent: int) -> Vector:
    result = 0 * base + 1
    while exponent > 1:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result * base if exponent else result


@kernel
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
    n_functions = len(gaussians)
    n_tiles = -(-n_functions // WIDTH)
    # The rows are η, shift, and one sublist's sums or cotangent.
    table = empty(3, n_tiles, rows)
    floats = as_floats(table)
    clear(table)
    for n in range(n_functions):
        floats[0, n // WIDTH, n % WIDTH], floats[1, n // WIDTH, n % WIDTH] = gaussians[n, 0], gaussians[n, 1]
    for atom in range(thread, len(rows), n_threads):
        count = 0.0
        for sublist in range(sublist_offsets[atom], sublist_offsets[atom + 1]):
            start = starts[species[sublist]]
            for tile in range(n_tiles):
                table[2, tile] = 0
            if operation == VJP:
                for n in range(n_functions):
                    floats[2, n // WIDTH, n % WIDTH] = rows[atom, start + n]
            for pair in range(pair_offsets[sublist], pair_offsets[sublist + 1]):
                x, y, z = np.float64(vectors[pair, 0]), np.float64(vectors[pair, 1]), np.float64(vectors[pair, 2])
                square = x * x + y * y + z * z
                if square >= cutoff**2:
                    continue
                r, root = math.sqrt(square), 1 - square * (1 / cutoff**2)
                f, slope = _envelope(square, cutoff)
                f, slope, count_slope = height * f, height * 2 * r * slope, root * r * (-4 / cutoff**2)
                along = 0.0  # ∂/∂r for VJP, and the change in r for JVP
                if operation == VALUE:
                    count += root * root
                elif operation == VJP:
                    along = count_slope * rows[atom, 0]
                else:
                    along = (x * pairs[pair, 0] + y * pairs[pair, 1] + z * pairs[pair, 2]) / r
                    count += count_slope * along
                for tile in range(n_tiles):
                    eta, offset = table[0, tile], r - table[1, tile]
                    gaussian = _decay(eta * offset * offset)
                    if operation == VALUE:
                        table[2, tile] += gaussian * f
                    elif operation == VJP:
                        along += total(table[2, tile] * gaussian * fma(eta * offset, -2 * f, slope))
                    else:
                        table[2, tile] += along * gaussian * fma(eta * offset, -2 * f, slope)
                if operation == VJP:
                    for axis in range(3):
                        pairs[pair, axis] += along / r * vectors[pair, axis]
            if operation != VJP:
                for n in range(n_functions):
                    rows[atom, start + n] += floats[2, n // WIDTH, n % WIDTH]
        if operation != VJP:
            rows[atom, 0] += count


@inner
def _tabulate(near: np.ndarray, n: int, vectors: np.ndarray, pair: int, cutoff: float) -> bool:
    """Fill row `n` of the table of neighbours, if the pair is within the cutoff."""
    square = np.float64(vectors[pair, 0]) ** 2 + np.float64(vectors[pair, 1]) ** 2 + np.float64(vectors[pair, 2]) ** 2
    if square >= cutoff**2:
        return False
    r = math.sqrt(square)
    f, slope = _envelope(square, cutoff)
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


@inner
def _fill_angles(out: Tile, cosine: Vector, shrink: float, angles: np.ndarray, floors: np.ndarray) -> None:
    """out[a] = A and dA/dc."""
    floats = as_floats(out)
    sine, sine_slope = 0 * cosine + 1, 0 * cosine
    if shrink:
        sine = sqrt(1 - shrink**2 * cosine * cosine)
        sine_slope = -(shrink**2) * cosine / sine
    for a in range(len(angles)):
        p, q, zeta = angles[a, 0], angles[a, 1], angles[a, 2]
        base = maximum(0.5 * fma(p, cosine, fma(q, sine, 1)), floors[a])
        lower = _power(base, int(zeta) - 1)
        if zeta != int(zeta):
            out[a, 0] = base
            for lane in range(WIDTH):
                floats[a, 0, lane] **= zeta - int(zeta)
            lower *= out[a, 0]
        out[a, 0], out[a, 1] = 2 * lower * base, zeta * lower * fma(q, sine_slope, p)


@inner
def _fill_gaussians(out: Tile, u: Vector, shifted: bool, gaussians: np.ndarray) -> None:
    """out[g] = R and dR/du."""
    for g in range(len(gaussians)):
        eta, offset = gaussians[g, 0], u - gaussians[g, 1]
        value = _decay(eta * offset * offset if shifted else eta * u)
        out[g, 0], out[g, 1] = value, -2 * eta * offset * value if shifted else -eta * value


@inner
def _fill_variables(out: Tile, sides: Tile, cosine: Vector, cutoff: float, closed: bool, shifted: bool) -> None:
    """out[0] is E and out[1] is u: the value, then the derivatives with respect to r_j, r_k and c."""
    r_j, r_k, f_j, f_k = sides[0, R], sides[1, R], sides[0, F], sides[1, F]
    out[0, 0], out[0, 1], out[0, 2], out[0, 3] = f_j * f_k, sides[0, SLOPE] * f_k, f_j * sides[1, SLOPE], 0
    if shifted:
        out[1, 0], out[1, 1], out[1, 2], out[1, 3] = 0.5 * (r_j + r_k), 0.5, 0.5, 0
    else:
        out[1, 0], out[1, 1], out[1, 2], out[1, 3] = r_j * r_j + r_k * r_k, 2 * r_j, 2 * r_k, 0
    if closed:
        # r_jk² and its derivatives, by the law of cosines
        slopes = 2 * (r_j - r_k * cosine), 2 * (r_k - r_j * cosine), -2 * r_j * r_k
        square = fma(slopes[2], cosine, out[1, 0])
        f, slope = _envelope(square, cutoff)
        for n in range(3):
            out[0, 1 + n] = fma(out[0, 1 + n], f, out[0, 0] * slope * slopes[n])
            out[1, 1 + n] += slopes[n]
        out[0, 0] *= f
        out[1, 0] += square


@inner
def _pull(
    sides: Tile, cosine: Vector, variables: Tile, angle: Tile, gaussian: Tile, factors: np.ndarray, weights: Tile
) -> None:
    """Replace each side's r̂ by the gradient of Σ weights · E A R with respect to its vector."""
    by_e = by_u = by_c = 0 * cosine
    for n in range(len(factors)):
        a, g = factors[n, 0], factors[n, 1]
        weighted = weights[0, n] * gaussian[g, 0]
        by_e, by_c = fma(weighted, angle[a, 0], by_e), fma(weighted, angle[a, 1], by_c)
        by_u = fma(weights[0, n] * gaussian[g, 1], angle[a, 0], by_u)
    by_u *= variables[0, 0]
    by_c = by_c * variables[0, 0] + by_e * variables[0, 3] + by_u * variables[1, 3]
    # ∂c/∂(vector j) = (r̂_k − c r̂_j) / r_j
    across_j, across_k = by_c / sides[0, R], by_c / sides[1, R]
    along_j = by_e * variables[0, 1] + by_u * variables[1, 1] - across_j * cosine
    along_k = by_e * variables[0, 2] + by_u * variables[1, 2] - across_k * cosine
    for axis in range(3):
        j, k = sides[0, axis], sides[1, axis]
        sides[0, axis], sides[1, axis] = fma(along_j, j, across_j * k), fma(along_k, k, across_k * j)


@inner
def _push(sides: Tile, variables: Tile, angle: Tile, gaussian: Tile, factors: np.ndarray, sums: Tile) -> None:
    """Add the change in E A R to `sums`."""
    dr_j, dr_k = sides[0, STRETCH], sides[1, STRETCH]
    dc = 0 * dr_j
    for axis in range(3):
        dc += sides[0, TURN + axis] * sides[1, axis] + sides[0, axis] * sides[1, TURN + axis]
    de = variables[0, 1] * dr_j + variables[0, 2] * dr_k + variables[0, 3] * dc
    e_du = variables[0, 0] * (variables[1, 1] * dr_j + variables[1, 2] * dr_k + variables[1, 3] * dc)
    e_dc = variables[0, 0] * dc
    for g in range(len(gaussian)):
        gaussian[g, 0], gaussian[g, 1] = fma(de, gaussian[g, 0], e_du * gaussian[g, 1]), e_dc * gaussian[g, 0]
    for n in range(len(factors)):
        a, g = factors[n, 0], factors[n, 1]
        sums[0, n] = fma(angle[a, 0], gaussian[g, 0], fma(angle[a, 1], gaussian[g, 1], sums[0, n]))


@kernel
def _angular(
    operation: int,
    vectors: np.ndarray,
    sublist_offsets: np.ndarray,
    pair_offsets: np.ndarray,
    species: np.ndarray,
    rows: np.ndarray,
    pairs: np.ndarray,
    cutoff: float,
    closed: bool,
    shifted: bool,
    shrink: float,
    angles: np.ndarray,
    gaussians: np.ndarray,
    factors: np.ndarray,
    starts: np.ndarray,
    floors: np.ndarray,
    most: int,
    thread: int,
    n_threads: int,
) -> None:
    """One `Angular` family. `floors` has the least base of each A, and no atom has more than `most` pairs."""
    near, origins = np.empty((most + 1, N_COLUMNS), rows.dtype), np.empty(most + 1, np.int64)
    bounds, triplets = np.empty(most + 1, np.int64), np.empty((most * most // 2 + WIDTH, 2), np.uint32)
    sides, variables, sums = empty(2, N_COLUMNS, rows), empty(2, 4, rows), empty(1, len(factors), rows)
    angle, gaussian = empty(len(angles), 2, rows), empty(len(gaussians), 2, rows)
    side_floats = as_floats(sides)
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
                n_triplets = _list_triplets(triplets, near, bounds, s, t, cutoff if closed else math.inf)
                if n_triplets == 0:
                    continue
                start = starts[species[first + s], species[first + t]]
                for n in range(len(factors)):
                    sums[0, n] = rows[atom, start + n] if operation == VJP else 0.0
                for tile in range(0, n_triplets, WIDTH):
                    for lane in range(WIDTH):
                        for side in range(2):
                            row = triplets[tile + lane, side]
                            for column in range(TURN):
                                side_floats[side, column, lane] = near[row, column]
                            if operation == JVP:
                                for column in range(TURN, N_COLUMNS):
                                    side_floats[side, column, lane] = near[row, column]
                    cosine = sides[0, 0] * sides[1, 0] + sides[0, 1] * sides[1, 1] + sides[0, 2] * sides[1, 2]
                    _fill_variables(variables, sides, cosine, cutoff, closed, shifted)
                    _fill_angles(angle, cosine, shrink, angles, floors)
                    _fill_gaussians(gaussian, variables[1, 0], shifted, gaussians)
                    if operation == VALUE:
                        envelope = variables[0, 0]
                        for n in range(len(factors)):
                            sums[0, n] = fma(envelope * gaussian[factors[n, 1], 0], angle[factors[n, 0], 0], sums[0, n])
                    elif operation == JVP:
                        _push(sides, variables, angle, gaussian, factors, sums)
                    else:
                        _pull(sides, cosine, variables, angle, gaussian, factors, sums)
                        for lane in range(min(WIDTH, n_triplets - tile)):
                            for side in range(2):
                                pair = origins[triplets[tile + lane, side]]
                                for axis in range(3):
                                    pairs[pair, axis] += side_floats[side, axis, lane]
                if operation != VJP:
                    for n in range(len(factors)):
                        rows[atom, start + n] += total(sums[0, n])


def _apply(operation: int, atoms: Environments, functions: Functions, rows: Tensor, pairs: Tensor) -> None:
    expect_shapes(rows=(rows, (len(atoms), functions.n_features)), pairs=(pairs, atoms.vectors.shape))
    tensors = atoms.vectors, atoms.sublist_offsets, atoms.pair_offsets, atoms.sublist_species, rows, pairs
    arrays = [tensor.detach().contiguous().numpy() for tensor in tensors]
    most = int(np.diff(arrays[2][arrays[1]]).max(initial=0))
    run(_radial, len(atoms), _GRAIN, operation, *arrays, *functions.radial)
    for family in functions.angular:
        floors = _NEGLIGIBLE ** (1 / family.angles[:, 2])
        run(_angular, len(atoms), _GRAIN, operation, *arrays, *family, floors, most)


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
