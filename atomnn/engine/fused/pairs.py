"""The stages that visit every pair: from pair vectors to the density of `shapes.Basis`, and back.

Each takes one group: the neighbours of one element around the atoms of a tile. `constants` holds 1/r_c and r_c.
"""

from collections.abc import Iterator

from atomnn.engine.fused.plan import SLOT_WIDTH, SLOTS, VIRIAL, Plan
from atomnn.engine.fused.sphere import polar
from atomnn.jit.products import outer_sum
from atomnn.jit.staging import Block, Number, Value, fence, maximum, minimum, repeat, sqrt, staged
from atomnn.kernels.shapes import legendre_recurrence

VOIGT = (0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1)


def _chebyshev(t: Value, count: int, first: Number, second: Number) -> list[Number]:
    """The recurrence of the Chebyshev polynomials: T_k from (1, t), and U_k from (1, 2t)."""
    values, double = [first, second], 2 * t
    while len(values) < count:
        values.append(double * values[-1] - values[-2])
    return values[:count]


def _azimuthal(x: Value, y: Value, degree: int) -> list[tuple[Number, Number]]:
    """The real and imaginary parts of (x + iy)^m."""
    powers: list[tuple[Number, Number]] = [(1, 0)]
    for _ in range(degree):
        real, imaginary = powers[-1]
        powers.append((real * x - imaginary * y, real * y + imaginary * x))
    return powers


def _polar(z: Value, m: int, degree: int) -> Iterator[tuple[int, Number]]:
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


@staged
def expand(plan: Plan, memory: Block, group: Value, slots: Block, depth: Value, constants: Block) -> None:
    """The group's density, from the pair vectors in `depth` slots."""
    work, degree, slots = plan.work(memory), plan.channels.degree, slots.view(-1, SLOT_WIDTH)
    density = work.densities[group]
    for lm in repeat(plan.n_harmonics):
        density[lm] = [0] * plan.n_radial
    for first in repeat(depth, SLOTS):
        count = minimum(depth - first, SLOTS)
        # A loop of its own, since the root and the division take long, and the slots can overlap here.
        for n in repeat(count):
            x, y, z = slots[first + n, :3]
            distance = sqrt(x * x + y * y + z * z)
            inverse = 1 / distance
            slots[first + n] = x * inverse, y * inverse, z * inverse, minimum(distance * constants[0], 1), inverse
        for n in repeat(count):
            x, y, z, scaled = slots[first + n, :4]
            root, t = maximum(1 - scaled * scaled, 0), 2 * scaled - 1
            envelope = root * root
            work.radial[n] = _chebyshev(t, plan.n_radial, envelope, envelope * t)
            for m, (real, imaginary) in enumerate(_azimuthal(x, y, degree)):
                for middle, q in _polar(z, m, degree):
                    work.harmonics[n, middle + m] = q * real
                    if m:
                        work.harmonics[n, middle - m] = q * imaginary

        def terms(count: Value = count) -> Iterator[tuple[Block, Block]]:
            return ((work.harmonics[n], work.radial[n]) for n in repeat(count))

        outer_sum(density, terms, plan.n_sums, start=density)


@staged
def expand_gradient(plan: Plan, memory: Block, slots: Block, depth: Value, constants: Block) -> None:
    """∂E/∂(pair vector) in each slot, and the virial, from ∂E/∂(density) in the place of the first group's.

    A pair adds envelope(r) · P(t, r̂) to the energy, with P = Σ weight[lm, k] T_k(t) Y_lm(r̂). The weights are first
    turned from Q_l^m(z) to powers of z, for Horner's rule.
    """
    work, degree, slots = plan.work(memory), plan.channels.degree, slots.view(-1, SLOT_WIDTH)
    weights, orders = work.densities[0], range(-degree, degree + 1)
    for k in repeat(plan.n_radial):
        for m in orders:
            rows = _rows(m, degree)
            old = [(weights[row, k], polar(l, abs(m)).coef) for l, row in enumerate(rows, abs(m))]
            for power, row in enumerate(rows):
                weights[row, k] = sum(weight * q[power] for weight, q in old[power::2])

    # Two rows for each slot: the T_k and their slopes, and the sums over k with each.
    radial, summed = work.radial[:2], work.harmonics[:2]
    for n in repeat(depth):
        t = 2 * slots[n, 3] - 1
        slopes = [0, *(k * u for k, u in enumerate(_chebyshev(t, plan.n_radial - 1, 1, 2 * t), 1))]
        radial[:] = _chebyshev(t, plan.n_radial, 1, t), slopes
        height = max(1, plan.n_sums // 2 - 1)
        for first in range(0, plan.n_harmonics, height):
            sums = dict.fromkeys(range(first, min(first + height, plan.n_harmonics)), (0, 0))
            for k in range(plan.n_radial):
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

        x, y, z, scaled, inverse = slots[n]
        root = maximum(1 - scaled * scaled, 0)
        # ∂r̂/∂r = (1 − r̂ r̂ᵀ) / r
        across = root * root * inverse
        along = (root * p_t - 2 * scaled * p) * root * (2 * constants[0]) - across * (x * p_x + y * p_y + z * p_z)
        unit, turning = (x, y, z), (p_x, p_y, p_z)
        gradient = [along * u + across * g for u, g in zip(unit, turning, strict=True)]
        slots[n, :3] = gradient
        distance = scaled * constants[1]
        vector = [distance * u for u in unit]
        # An atom's own energy does not change under rotation, so its virial is symmetric once summed.
        for row, (a, b) in enumerate(VOIGT, VIRIAL):
            work.results[row] += vector[a] * gradient[b]
