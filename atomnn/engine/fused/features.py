"""The stages between the density and the features of `shapes.Channels`, in both directions.

`mixing` is the [neighbouring element, l, k, channel] weights of the tile's element.
"""

import itertools
from collections.abc import Iterator

from atomnn.engine.fused.plan import Plan
from atomnn.engine.fused.sphere import square
from atomnn.jit.products import dot, outer_sum
from atomnn.jit.staging import Block, Value, fence, repeat, staged
from atomnn.kernels.shapes import Channels, degree_block


def _degrees(shape: Channels) -> Iterator[tuple[int, slice, slice]]:
    """Each l with its harmonics, and the channels that have them."""
    for l in range(shape.degree + 1):
        yield l, *degree_block(shape, l)


def _weights(plan: Plan, mixing: Block) -> Block:
    return mixing.view(-1, plan.channels.degree + 1, plan.n_radial, plan.channels.n_channels)


@staged
def mix(plan: Plan, memory: Block, mixing: Block, groups: Block, n_groups: Value, bias: Block) -> None:
    """B = bias + Σ_groups A W. `groups` has the element of each."""
    work, weights = plan.work(memory), _weights(plan, mixing)
    for l, lm, c in _degrees(plan.channels):

        def terms(l: int = l, lm: slice = lm, c: slice = c) -> Iterator[tuple[Block, Block]]:
            for group in repeat(n_groups):
                for k in repeat(plan.n_radial):
                    yield weights[groups[group], l, k, c], work.densities[group, lm, k]

        outer_sum(work.channels[c, lm], terms, plan.n_sums, None if l else bias.view(-1, 1))


@staged
def mix_gradient(plan: Plan, memory: Block, mixing: Block, element: Value) -> None:
    """∂E/∂A = ∂E/∂B Wᵀ for the neighbours of one element, put in the place of the first group's density."""
    work, weights = plan.work(memory), _weights(plan, mixing)
    for l, lm, c in _degrees(plan.channels):

        def terms(
            left: Block = work.channels[c, lm], right: Block = weights[element, l, :, c]
        ) -> Iterator[tuple[Block, Block]]:
            return ((left[n], right[:, n]) for n in repeat(len(left)))

        outer_sum(work.densities[0, lm], terms, plan.n_sums)


def _spectrum(shape: Channels) -> Iterator[tuple[int, slice, int, int]]:
    """The row of each feature of the power spectrum, with its harmonics and its two channels."""
    rows = itertools.count(shape.n_channels)
    for _, lm, _ in _degrees(shape):
        for c, d in itertools.combinations_with_replacement(range(1, 1 + shape.n_power), 2):
            yield next(rows), lm, c, d


@staged
def invariants(plan: Plan, memory: Block) -> None:
    """The features. Each cubic channel is replaced by a third of its feature's gradient."""
    work, shape = plan.work(memory), plan.channels
    features, b = work.layers[0], work.channels
    for c in repeat(shape.n_channels):
        features[c] = b[c, 0]
    for row, lm, c, d in _spectrum(shape):
        features[row] = dot(b[c, lm], b[d, lm])
        if d == shape.n_power:
            fence()

    for c in repeat(shape.n_cubic):
        channel = b[1 + shape.n_power + c, : (shape.cubic_degree + 1) ** 2]
        squared = work.harmonics[2, : len(channel)]
        square(channel, shape.cubic_degree, squared, work.harmonics)
        features[shape.n_features - shape.n_cubic + c] = dot(squared, channel)
        fence()
        channel[:] = squared


@staged
def invariants_gradient(plan: Plan, memory: Block) -> None:
    """∂E/∂B from ∂E/∂(features)."""
    work, shape = plan.work(memory), plan.channels
    weights, b = work.layers[0], work.channels
    for _, lm, _ in _degrees(shape):
        factors = {(c, d): weights[row] * (2 if c == d else 1) for row, its, c, d in _spectrum(shape) if its == lm}
        power = range(1, 1 + shape.n_power)
        for m in repeat(lm.stop - lm.start):
            column = b[:, lm.start + m]
            values = {c: column[c] for c in power}
            for c in power:
                column[c] = sum(factors[min(c, d), max(c, d)] * values[d] for d in power)
    for c in repeat(shape.n_cubic):
        channel = b[1 + shape.n_power + c, : (shape.cubic_degree + 1) ** 2]
        factor = 3 * weights[shape.n_features - shape.n_cubic + c]
        channel[:] = (factor * value for value in channel)
    b[0, 0] = 0
    for c in repeat(shape.n_channels):
        b[c, 0] += weights[c]
