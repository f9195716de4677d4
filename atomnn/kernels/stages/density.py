"""The stages that visit every pair: from pair vectors to the density of `shapes.Basis`, and back.

Each takes one group: the neighbours of one element around the atoms of a tile. `constants` holds 1/r_c and r_c.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from atomnn.jit.duals import Dual
from atomnn.jit.products import outer_sum, room_for_sums
from atomnn.jit.staging import Block, Number, Value, fence, maximum, minimum, repeat, sqrt
from atomnn.kernels.shapes import legendre_recurrence
from atomnn.kernels.stages.sphere import polar

# Slots whose basis functions are held at once. They should fit in the first-level cache beside the density.
SLOTS = 16
# A slot is one neighbour of every atom of a tile: r̂, r/r_c and 1/r. It starts as the pair vector, and ends as ∂E/∂r.
SLOT_WIDTH = 5
VOIGT = (0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1)


class Functions(NamedTuple):
    """Scratch memory for the basis functions: [SLOTS, lm] and [SLOTS, k]."""

    harmonics: Block
    radial: Block

    @property
    def degree(self) -> int:
        return math.isqrt(self.harmonics.shape[1]) - 1


def _chebyshev(t: Number, count: int, first: Number, second: Number) -> list[Number]:
    """The recurrence of the Chebyshev polynomials: T_k from (1, t), and U_k from (1, 2t)."""
    values, double = [first, second], 2 * t
    while len(values) < count:
        values.append(double * values[-1] - values[-2])
    return values[:count]


def _azimuthal(x: Number, y: Number, degree: int) -> list[tuple[Number, Number]]:
    """The real and imaginary parts of (x + iy)^m."""
    powers: list[tuple[Number, Number]] = [(1, 0)]
    for _ in range(degree):
        real, imaginary = powers[-1]
        powers.append((real * x - imaginary * y, real * y + imaginary * x))
    return powers


def _polar(z: Number, m: int, degree: int) -> Iterator[tuple[int, Number]]:
    """l² + l, which is the index of Y_l0, with Q_l^m, for each l from m."""
    table = legendre_recurrence(degree).tolist()
    q, last = table[m][m][0], 0
    for l in range(m, degree + 1):
        if l > m:
            a, b = table[l][m]
            q, last = z * (a * q) - b * last, q
        yield l * l + l, q


def _rows(m: int, degree: int) -> list[int]:
    """The harmonics of this signed order."""
    return [l * l + l + m for l in range(abs(m), degree + 1)]


def _evaluate(slot: Block | Dual, degree: int, harmonics: Block | Dual, radial: Block | Dual) -> None:
    """Y_lm and f_k of one slot, in which r/r_c is at most one."""
    x, y, z, scaled = slot[:4]
    root, t = 1 - scaled * scaled, 2 * scaled - 1
    envelope = root * root
    for k, value in enumerate(_chebyshev(t, len(radial), envelope, envelope * t)):
        radial[k] = value
    for m, (real, imaginary) in enumerate(_azimuthal(x, y, degree)):
        for middle, q in _polar(z, m, degree):
            harmonics[middle + m] = q * real
            if m:
                harmonics[middle - m] = q * imaginary


def _direction(slot: Block, constants: Block) -> list[Value]:
    """What a slot holds, from its pair vector."""
    x, y, z = slot[:3]
    distance = sqrt(x * x + y * y + z * z)
    inverse = 1 / distance
    return [x * inverse, y * inverse, z * inverse, minimum(distance * constants[0], 1), inverse]


def _add_products(density: Block, functions: Functions, count: Value) -> None:
    def terms() -> Iterator[tuple[Block, Block]]:
        return ((functions.harmonics[n], functions.radial[n]) for n in repeat(count))

    outer_sum(density, terms, start=density)


def expand(density: Block, slots: Block, depth: Value, constants: Block, functions: Functions) -> None:
    """The group's [lm, k] density, from the pair vectors in `depth` slots."""
    density.clear()
    for first in repeat(depth, SLOTS):
        count = minimum(depth - first, SLOTS)
        # A loop of its own, since the root and the division take long, and the slots can overlap here.
        for n in repeat(count):
            slots[first + n, :SLOT_WIDTH] = _direction(slots[first + n], constants)
        for n in repeat(count):
            _evaluate(slots[first + n], functions.degree, functions.harmonics[n], functions.radial[n])
        _add_products(density, functions, count)


def expand_change(
    change: Block, moves: Block, slots: Block, depth: Value, constants: Block, functions: Functions
) -> None:
    """The change in the density. `moves` are laid out like the slots, and start as the changes in the pair vectors."""
    change.clear()
    harmonics, radial = functions
    for first in repeat(depth, SLOTS // 2):
        count = minimum(depth - first, SLOTS // 2)
        for n in repeat(count):
            (*unit, scaled, inverse), move = _direction(slots[first + n], constants), list(moves[first + n, :3])
            along = sum(u * d for u, d in zip(unit, move, strict=True))
            turn = [(d - along * u) * inverse for u, d in zip(unit, move, strict=True)]
            slots[first + n, :4], moves[first + n, :4] = (*unit, scaled), (*turn, along * constants[0])
        for n in repeat(count):
            # Crosswise, so that the rows' products are Y df and f dY.
            rows = Dual(harmonics[2 * n], harmonics[2 * n + 1]), Dual(radial[2 * n + 1], radial[2 * n])
            _evaluate(Dual(slots[first + n], moves[first + n]), functions.degree, *rows)
        _add_products(change, functions, 2 * count)


def expand_gradient(
    weights: Block, virial: Block, slots: Block, depth: Value, constants: Block, functions: Functions
) -> None:
    """∂E/∂(pair vector) in the slots that `expand` has left, from the `weights` ∂E/∂(density). Adds to the `virial`.

    A pair adds envelope(r) · P(t, r̂) to the energy, with P = Σ weight[lm, k] T_k(t) Y_lm(r̂). The weights are first
    turned from Q_l^m(z) to powers of z, for Horner's rule.
    """
    (n_harmonics, n_radial), degree = weights.shape, functions.degree
    orders = range(-degree, degree + 1)
    for k in repeat(n_radial):
        for m in orders:
            rows = _rows(m, degree)
            old = [(weights[row, k], polar(l, abs(m)).coef) for l, row in enumerate(rows, abs(m))]
            for power, row in enumerate(rows):
                weights[row, k] = sum(weight * q[power] for weight, q in old[power::2])

    # Two rows for each slot: the T_k and their slopes, and the sums over k with each.
    radial, summed = functions.radial[:2], functions.harmonics[:2]
    for n in repeat(depth):
        t = 2 * slots[n, 3] - 1
        slopes = [0, *(k * u for k, u in enumerate(_chebyshev(t, n_radial - 1, 1, 2 * t), 1))]
        radial[:] = _chebyshev(t, n_radial, 1, t), slopes
        height = max(1, room_for_sums(weights) // 2 - 1)
        for first in range(0, n_harmonics, height):
            sums = dict.fromkeys(range(first, min(first + height, n_harmonics)), (0, 0))
            for k in range(n_radial):
                fence()
                value, slope = radial[0, k] if k else 1, radial[1, k] if k > 1 else k
                for row, (plain, sloped) in sums.items():
                    weight = weights[row, k]
                    sums[row] = plain + weight * value, sloped + weight * slope
            for row, both in sums.items():
                summed[:, row] = both
        fence()

        x, y, z = slots[n, :3]
        powers = _azimuthal(x, y, degree)
        p = p_t = p_x = p_y = p_z = 0
        for m in range(degree + 1):
            real, imaginary = (m * part for part in powers[max(m - 1, 0)])
            # The signed m, its factor in x and y, and that factor's derivatives.
            halves = (m, powers[m][0], real, 0 - imaginary), (-m, powers[m][1], imaginary, real)
            for signed, factor, factor_x, factor_y in halves[: 2 if m else 1]:
                s = s_t = s_z = 0
                for row in reversed(_rows(signed, degree)):
                    s, s_t, s_z = s * z + summed[0, row], s_t * z + summed[1, row], s_z * z + s
                p, p_t, p_z = p + factor * s, p_t + factor * s_t, p_z + factor * s_z
                p_x, p_y = p_x + factor_x * s, p_y + factor_y * s

        x, y, z, scaled, inverse = slots[n, :SLOT_WIDTH]
        root = maximum(1 - scaled * scaled, 0)
        # ∂r̂/∂r = (1 − r̂ r̂ᵀ) / r
        across = root * root * inverse
        along = (root * p_t - 2 * scaled * p) * root * (2 * constants[0]) - across * (x * p_x + y * p_y + z * p_z)
        unit, turning = (x, y, z), (p_x, p_y, p_z)
        gradient = [along * u + across * g for u, g in zip(unit, turning, strict=True)]
        slots[n, :3] = gradient
        distance = scaled * constants[1]
        vector = [distance * u for u in unit]
        # An atom's own outputs do not change under rotation, so its virial is symmetric once summed.
        for row, (a, b) in enumerate(VOIGT):
            virial[row] += vector[a] * gradient[b]
