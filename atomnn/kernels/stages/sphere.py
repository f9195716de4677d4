"""Functions on the sphere, given by their coefficients of the harmonics in `shapes.Basis`."""

import itertools
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import Legendre, Polynomial

from atomnn.jit.duals import Dual
from atomnn.jit.products import dot
from atomnn.jit.staging import Block, Number, fence
from atomnn.kernels.shapes import legendre_recurrence


@cache
def polar(l: int, m: int) -> Polynomial:
    """Q_l^m, for m ≥ 0."""
    a, b = legendre_recurrence(l)[l, m]
    if l == m:
        return Polynomial([a])
    return Polynomial([0, a]) * polar(l - 1, m) - (b * polar(l - 2, m) if l > m + 1 else 0)


def _latitudes(degree: int) -> list[tuple[float, float]]:
    """The z ≥ 0 of Lobatto's rule for polynomials of this degree, with the weight in the mean of z and of −z.

    It has the poles, where only m = 0 is left. An even number of points keeps it off the equator.
    """
    n = 2 * (degree // 4 + 1) if degree % 4 < 2 else 2 * (degree // 4 + 2)
    last = Legendre.basis(n - 1)
    return [(z, 1 / (n * (n - 1) * last(z) ** 2)) for z in [*np.sort(last.deriv().roots().real)[n // 2 - 1 :], 1.0]]


@cache
def _products(degree: int, m: int) -> list[tuple[float, int, int]]:
    """(factor, a, b) for twice the mean of a squared Fourier series times wave m: cos mφ, or for −m, sin mφ."""
    angles, orders = (
        np.linspace(0, 2 * np.pi, 3 * degree + 1, endpoint=False),
        sorted(range(-degree, degree + 1), key=abs),
    )
    waves = {k: np.cos(k * angles) if k >= 0 else np.sin(-k * angles) for k in orders}
    pairs = itertools.combinations_with_replacement(orders, 2)
    terms = [(round(np.mean(waves[a] * waves[b] * waves[m]) * (2 if a == b else 4), 6), a, b) for a, b in pairs]
    return sorted((term for term in terms if term[0]), key=lambda term: term[0] < 0)


def _ring_squared(ring: dict[int, Number]) -> Iterator[tuple[int, Number]]:
    for m in ring:
        terms = _products(max(ring), m)
        yield m, dot([factor * ring[a] for factor, a, _ in terms], [ring[b] for *_, b in terms])


def square(function: Block | Dual, degree: int, out: Block | Dual, rings: Any) -> None:
    """The coefficients of its square, up to its own degree. `rings` is two rows of scratch memory.

    It is squared on circles of latitude, where it is a short Fourier series. That takes far fewer operations than
    Gaunt's coefficients or a grid of points. The circles at z and −z share their sums, since Q_l^m is even or odd.
    """
    for k, (z, weight) in enumerate(_latitudes(3 * degree)):
        orders, north = range(-degree, degree + 1) if z < 1 else range(1), {}
        heights = {
            m: [(l * l + l + m, polar(l, abs(m))(z) * (1 - z * z) ** (abs(m) / 2)) for l in range(abs(m), degree + 1)]
            for m in orders
        }
        for m in orders:
            even, odd = (sum(function[lm] * q for lm, q in heights[m][parity::2]) for parity in range(2))
            north[m], rings[0][degree + m] = even + odd, even - odd
        fence()
        for m, value in _ring_squared(north):
            rings[1][degree + m] = value
        fence()
        for m, south in _ring_squared({m: rings[0][degree + m] for m in orders}):
            parts = rings[1][degree + m] + south, rings[1][degree + m] - south
            for l, (lm, q) in enumerate(heights[m]):
                out[lm] = (out[lm] if k else 0) + parts[l % 2] * (weight * q / 2)
        fence()
