"""The stages between the density and the features of `shapes.Channels`, in both directions.

`densities` are [group, lm, k], `weights` the [neighbouring element, l, k, channel] of the tile's element, and `b` the
[channel, lm] that they mix to. `groups` has the element of each group. `squares` are [cubic channel, lm]: a third of
the gradient of each one's feature.
"""

from collections.abc import Callable, Iterator
from typing import Any

from atomnn.jit.duals import Dual
from atomnn.jit.processor import WIDTH
from atomnn.jit.products import dot, lay_across, n_vectors, outer_sum
from atomnn.jit.staging import Block, Number, Value, fence, repeat
from atomnn.kernels.shapes import Channels, degree_block
from atomnn.kernels.stages.sphere import square


def _degrees(shape: Channels) -> Iterator[tuple[int, slice, slice]]:
    """Each l with its harmonics, and the channels that have them."""
    for l in range(shape.degree + 1):
        yield l, *degree_block(shape, l)


def cubic_part(shape: Channels, b: Any) -> Any:
    """[cubic channel, lm]"""
    return b[1 + shape.n_power :, : (shape.cubic_degree + 1) ** 2]


def mix(
    shape: Channels, b: Block, densities: Block, weights: Block, groups: Block, n_groups: Value, bias: Block | None
) -> None:
    """B = bias + Σ_groups A W"""
    for l, lm, c in _degrees(shape):

        def terms(l: int = l, lm: slice = lm, c: slice = c) -> Iterator[tuple[Block, Block]]:
            for group in repeat(n_groups):
                for k in repeat(densities.shape[2]):
                    yield weights[groups[group], l, k, c], densities[group, lm, k]

        outer_sum(b[c, lm], terms, None if l or bias is None else bias.view(-1, 1))


def mix_gradient(shape: Channels, out: Block, gradient: Block, weights: Block) -> None:
    """∂E/∂A = ∂E/∂B Wᵀ, with the [l, k, channel] weights of one group."""
    for l, lm, c in _degrees(shape):

        def terms(left: Block = gradient[c, lm], right: Block = weights[l, :, c]) -> Iterator[tuple[Block, Block]]:
            return ((left[n], right[:, n]) for n in repeat(len(left)))

        outer_sum(out[lm], terms)


def add_weight_gradient(
    shape: Channels, out: Block, densities: Dual, gradient: Dual, groups: Block, n_groups: Value, across: Block
) -> None:
    """Add the change in Σ_lanes Aᵀ ∂E/∂B to `out`, whose last axis has the channels from 1 on, packed into vectors.

    `across` is [2, m, lane, vector] of scratch memory.
    """
    for l, lm, c in _degrees(shape):
        width = n_vectors(c.stop - 1)
        for m in repeat(2 * l + 1):
            lay_across(across[0, m], gradient.change[1 : c.stop, lm.start + m])
            lay_across(across[1, m], gradient.value[1 : c.stop, lm.start + m])
        for group in repeat(n_groups):

            def terms(both: Dual = densities[group, lm]) -> Iterator[tuple[Block, Block]]:
                for m in repeat(len(both)):
                    for lane in repeat(WIDTH):
                        yield both.value[m].by_lane()[:, lane], across[0, m, lane]
                        yield both.change[m].by_lane()[:, lane], across[1, m, lane]

            sums = out[groups[group], l, :, :width]
            outer_sum(sums, terms, sums)


def _diagonal(shape: Channels, l: Number, c: Number) -> Number:
    """The feature that pairs power channel c with itself. Those with the later channels follow."""
    n = shape.n_power
    return shape.n_channels + l * (n * (n + 1) // 2) + c * (2 * n + 1 - c) // 2


def _linear_and_quadratic(shape: Channels, features: Block | Dual, b: Block | Dual) -> None:
    for c in repeat(shape.n_channels):
        features[c] = b[c, 0]
    for l, lm, _ in _degrees(shape):
        for c in repeat(shape.n_power):
            own, first = list(b[1 + c, lm]), _diagonal(shape, l, c)
            for step in repeat(shape.n_power - c):
                features[first + step] = dot(own, b[1 + c + step, lm])


def invariants(shape: Channels, features: Block, b: Block, squares: Block, scratch: Block) -> None:
    """The features and the squares, which may take the place of the cubic channels. `scratch` is [3, lm]."""
    _linear_and_quadratic(shape, features, b)
    for c in repeat(shape.n_cubic):
        channel = cubic_part(shape, b)[c]
        squared = scratch[2, : len(channel)]
        square(channel, shape.cubic_degree, squared, scratch)
        features[shape.n_features - shape.n_cubic + c] = dot(squared, channel)
        fence()
        squares[c] = squared


def invariants_change(shape: Channels, change: Block, b: Dual, squares: Block) -> None:
    """The change in the features."""
    _linear_and_quadratic(shape, Dual(None, change), b)
    for c in repeat(shape.n_cubic):
        change[shape.n_features - shape.n_cubic + c] = 3 * dot(squares[c], cubic_part(shape, b.change)[c])


def invariants_gradient(
    shape: Channels,
    out: Block | Dual,
    weights: Block | Dual,
    b: Block | Dual,
    square_of: Callable[[Number], Any],
    matrix: Block | Dual,
) -> None:
    """∂E/∂B from the `weights` ∂E/∂(features). It may take the place of B. `matrix` is [power, power] of scratch."""
    for l in repeat(shape.degree + 1):
        for c in repeat(shape.n_power):
            first = _diagonal(shape, l, c)
            for step in repeat(shape.n_power - c):
                matrix[c, c + step] = matrix[c + step, c] = weights[first + step]
            matrix[c, c] = 2 * weights[first]
        for m in repeat(2 * l + 1):
            values = list(b[1 : 1 + shape.n_power, l * l + m])
            for c in repeat(shape.n_power):
                out[1 + c, l * l + m] = dot(matrix[c], values)
    for c in repeat(shape.n_cubic):
        squared, factor = square_of(c), 3 * weights[shape.n_features - shape.n_cubic + c]
        for harmonic, value in enumerate(squared):
            out[1 + shape.n_power + c, harmonic] = factor * value
    out[0, 0] = 0
    for c in repeat(shape.n_channels):
        out[c, 0] += weights[c]


def invariants_gradient_change(
    shape: Channels, weights: Dual, b: Dual, squares: Block, scratch: Block, matrices: Block
) -> None:
    """Replace B and its change by ∂E/∂B and its change. `scratch` is [4, lm], and `matrices` [2, power, power]."""

    def square_of(c: Number) -> Dual:
        change, rings = scratch[3, : squares.shape[1]], [Dual(scratch[0], scratch[1]), Dual(None, scratch[2])]
        square(cubic_part(shape, b)[c], shape.cubic_degree, Dual(None, change), rings)
        return Dual(squares[c], change)

    invariants_gradient(shape, b, weights, b, square_of, Dual(*matrices))
