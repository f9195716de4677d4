"""The vector arithmetic of the symmetry functions. `symmetry_shapes` has the formulas and their symbols.

A radial stage has one function in each lane. An angular one has a triplet in each, and all of them are of
one atom and one pair of elements.
"""

import math
from typing import Any, NamedTuple

from atomnn.jit.staging import Block, Number, Value, maximum, power, repeat, sqrt, staged, when

# Columns of the table of neighbours: r̂ in the first three, then r, f and df/dr. A tangent adds the changes in r̂ and r.
R, F, SLOPE, TURN, STRETCH, N_COLUMNS = 3, 4, 5, 6, 9, 10
# Columns of the tables of angles: p, q, ζ, the fraction in ζ and the least base; and in integers, whether there is a
# fraction, and the whole part of ζ − 1 as a number of binary digits and those digits.
N_ANGLE_COLUMNS, N_DIGIT_COLUMNS = 5, 10

# Taylor series, highest order first: cos(π √s / 2) in s, and (eˣ − 1) / x in x.
_COSINE = tuple((-(math.pi**2) / 4) ** n / math.factorial(2 * n) for n in range(10, -1, -1))
_EXPONENTIAL = tuple(1 / math.factorial(n) for n in range(7, 0, -1))


class Family(NamedTuple):
    """An `Angular` in flat arrays and numbers of the kernel's precision. `inverse` is 1/r_c²."""

    inverse: Any
    closed: Any
    shifted: Any
    shrink: Any
    angles: Any
    digits: Any
    gaussians: Any
    factors: Any


def envelope(square: Number, inverse: Number) -> tuple[Number, Number]:
    """f and df/d(r²) from r² and 1/r_c², within the cutoff. Scalar kernels call it too."""
    s, root, slope = square * inverse, 0.0, 0.0
    for coefficient in _COSINE:
        root, slope = root * s + coefficient, slope * s + root
    return root * root, 2 * root * slope * inverse


def _decay(x: Value) -> Value:
    """exp(−x) for x ≥ 0, with an absolute error of a few roundings. Its tail is exactly 0, and never subnormal."""
    small, y = maximum(x * (-1 / 2**7), -0.5), 0
    for coefficient in _EXPONENTIAL:
        y = y * small + coefficient
    y *= small
    # Squaring 1 + y without forming it keeps the digits of a small y.
    for _ in range(7):
        y = y * y + (y + y)
    return y + 1


def _radial_term(table: Block, tile: Number, r: Value, a: Value, b: Value) -> Value:
    offset = r - table[tile, 1]
    scaled = table[tile, 0] * offset
    return _decay(scaled * offset) * (a + b * scaled)


@staged
def add_radial(table: Block, n_tiles: Value, r: Value, a: Value, b: Value) -> None:
    """The [tile, 3] table has η, the shift and a sum. Add exp(−η d²) (a + b η d) to that, with d = r − shift."""
    table = table.view(n_tiles, 3)
    for tile in repeat(n_tiles):
        table[tile, 2] += _radial_term(table, tile, r, a, b)


@staged
def weigh_radial(table: Block, n_tiles: Value, r: Value, a: Value, b: Value, out: Block) -> None:
    """The transpose of `add_radial`: the same terms, weighted by the third column."""
    table, out[0] = table.view(n_tiles, 3), 0
    for tile in repeat(n_tiles):
        out[0] += table[tile, 2] * _radial_term(table, tile, r, a, b)


class _Triplets:
    """The arrays of one tile.

    sides:     [2, N_COLUMNS] the two neighbours
    variables: [2, 4] E and u: the value, then the derivatives with respect to r_j, r_k and c
    angle:     [distinct A, 2] A and dA/dc
    gaussian:  [distinct R, 2] R and dR/du
    sums:      [function] the sums so far, or a cotangent
    """

    def __init__(self, family: Family, sides: Block, memory: Block, sums: Block) -> None:
        self.n_angles, self.n_gaussians = family.angles.size // N_ANGLE_COLUMNS, family.gaussians.size // 2
        self.sides, self.sums, self._factors = sides.view(2, N_COLUMNS), sums, family.factors
        self.variables, self.angle, self.gaussian = memory.carve((2, 4), (self.n_angles, 2), (self.n_gaussians, 2))
        self.cosine = sum(self.sides[0, axis] * self.sides[1, axis] for axis in range(3))

    def functions(self) -> Any:
        """Each function's place, with its rows of `angle` and of `gaussian`."""
        for n in repeat(self._factors.size // 2):
            yield n, self.angle[self._factors[2 * n]], self.gaussian[self._factors[2 * n + 1]]


def _fill_variables(family: Family, tile: _Triplets) -> None:
    out, (r_j, r_k), (f_j, f_k) = tile.variables, tile.sides[:, R], tile.sides[:, F]
    out[0] = f_j * f_k, tile.sides[0, SLOPE] * f_k, f_j * tile.sides[1, SLOPE], 0
    out[1] = r_j * r_j + r_k * r_k, 2 * r_j, 2 * r_k, 0
    with when(family.shifted):
        out[1] = 0.5 * (r_j + r_k), 0.5, 0.5, 0
    with when(family.closed):
        # r_jk² and its derivatives, by the law of cosines
        slopes = 2 * (r_j - r_k * tile.cosine), 2 * (r_k - r_j * tile.cosine), -2 * r_j * r_k
        square = slopes[2] * tile.cosine + out[1, 0]
        f, slope = envelope(square, family.inverse)
        for n in range(3):
            out[0, 1 + n] = out[0, 1 + n] * f + out[0, 0] * slope * slopes[n]
            out[1, 1 + n] += slopes[n]
        out[0, 0] *= f
        out[1, 0] += square


def _fill_angles(family: Family, tile: _Triplets) -> None:
    (sine, lower), cosine = (tile.angle.registers(n) for n in (2, 1)), tile.cosine
    sine[:] = 1, 0
    with when(family.shifted):
        sine[0] = sqrt(1 - family.shrink * family.shrink * cosine * cosine)
        sine[1] = 0 - family.shrink * family.shrink * cosine / sine[0]
    for a in repeat(tile.n_angles):
        p, q, zeta, fraction, floor = family.angles.view(tile.n_angles, N_ANGLE_COLUMNS)[a]
        digits = family.digits.view(tile.n_angles, N_DIGIT_COLUMNS)[a]
        base, lower[0] = maximum(0.5 * (p * cosine + (q * sine[0] + 1)), floor), 1
        for k in repeat(digits[1]):
            lower[0] *= lower[0]
            with when(digits[2 + k]):
                lower[0] *= base
        with when(digits[0]):
            lower[0] *= power(base, fraction)
        tile.angle[a] = 2 * lower[0] * base, zeta * lower[0] * (q * sine[1] + p)


def _fill_gaussians(family: Family, tile: _Triplets) -> None:
    u, exponent = tile.variables[1, 0], tile.gaussian.registers(2)
    for g in repeat(tile.n_gaussians):
        eta, shift = family.gaussians.view(tile.n_gaussians, 2)[g]
        exponent[:] = eta * u, eta
        with when(family.shifted):
            exponent[:] = eta * (u - shift) * (u - shift), 2 * eta * (u - shift)
        value = _decay(exponent[0])
        tile.gaussian[g] = value, 0 - exponent[1] * value


@staged
def fill(family: Family, *arrays: Block) -> None:
    """From the sides to the three arrays that the next stages take."""
    tile = _Triplets(family, *arrays)
    for stage in (_fill_variables, _fill_angles, _fill_gaussians):
        stage(family, tile)


@staged
def add_values(*arguments: Any) -> None:
    """Add E A R to the sums."""
    tile = _Triplets(*arguments)
    factor = tile.variables[0, 0]
    for n, angle, gaussian in tile.functions():
        tile.sums[n] += factor * gaussian[0] * angle[0]


@staged
def pullback(*arguments: Any) -> None:
    """Replace each side's r̂ by the gradient of Σ cotangent · E A R with respect to its vector."""
    tile = _Triplets(*arguments)
    sides, variables, by = tile.sides, tile.variables, tile.sums.registers(3)
    by[:] = 0, 0, 0
    for n, angle, gaussian in tile.functions():
        weighted = tile.sums[n] * gaussian[0]
        by[:] = by[0] + weighted * angle[0], by[1] + tile.sums[n] * gaussian[1] * angle[0], by[2] + weighted * angle[1]
    by_e, by_u = by[0], by[1] * variables[0, 0]
    by_c = by[2] * variables[0, 0] + by_e * variables[0, 3] + by_u * variables[1, 3]
    # ∂c/∂(vector j) = (r̂_k − c r̂_j) / r_j
    across = [by_c / sides[side, R] for side in range(2)]
    along = [by_e * variables[0, 1 + s] + by_u * variables[1, 1 + s] - across[s] * tile.cosine for s in range(2)]
    for axis in range(3):
        j, k = sides[:, axis]
        sides[:, axis] = along[0] * j + across[0] * k, along[1] * k + across[1] * j


@staged
def pushforward(*arguments: Any) -> None:
    """Add the change in E A R to the sums."""
    tile = _Triplets(*arguments)
    sides, variables = tile.sides, tile.variables
    dc = sum(sides[0, TURN + axis] * sides[1, axis] + sides[0, axis] * sides[1, TURN + axis] for axis in range(3))
    de, du = (own[1] * sides[0, STRETCH] + own[2] * sides[1, STRETCH] + own[3] * dc for own in variables)
    e_du, e_dc = variables[0, 0] * du, variables[0, 0] * dc
    for g in repeat(tile.n_gaussians):
        value, slope = tile.gaussian[g]
        tile.gaussian[g] = de * value + e_du * slope, e_dc * value
    for n, angle, gaussian in tile.functions():
        tile.sums[n] = angle[0] * gaussian[0] + (angle[1] * gaussian[1] + tile.sums[n])
