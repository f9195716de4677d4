"""The sizes that the training kernels are compiled for, and where their arrays lie."""

import itertools
import math
from typing import NamedTuple

from atomnn.jit.lanes import WIDTH
from atomnn.jit.products import n_vectors
from atomnn.jit.staging import Block
from atomnn.kernels.shapes import Channels
from atomnn.kernels.stages.density import SLOTS, Functions

SLOT_WIDTH = 8  # As `density.expand_change` needs
OUTPUT, LONELINESS = range(2)  # The first entries of `Kept`
SLOPE, INTERCEPT, BIAS = range(3)  # The first entries of `Sums`

Shapes = list[tuple[int, ...]]


class Kept(NamedTuple):
    """What the forward pass over a tile leaves for the backward one. A layer's total is its value before activation.

    results:    [2] the network's output, and the atom's loneliness
    channels:   [channel, lm]
    squares:    [cubic channel, lm]
    gradient:   [feature] of the energy
    inputs:     [width + 1] of each layer, where the last is the 1 that multiplies the bias
    deltas:     [width] the energy's gradient with respect to each layer's totals
    slopes:     [width] the derivative of each hidden layer's activation
    curvatures: [width] the derivative of the deltas with respect to the totals, through the slopes alone
    densities:  [group, lm, k]
    """

    results: Block
    channels: Block
    squares: Block
    gradient: Block
    inputs: list[Block]
    deltas: list[Block]
    slopes: list[Block]
    curvatures: list[Block]
    densities: Block


class Scratch(NamedTuple):
    """A thread's own memory. In the backward pass it holds the changes in what is kept, for the pairs' changes.

    weights:  [1] the loss's derivative with respect to each atom's energy
    across:   for `products.lay_across`
    totals:   [width] of each layer
    deltas:   [width] the loss's gradient with respect to the features, and then to each layer's totals
    """

    weights: Block
    functions: Functions
    channels: Block
    across: Block
    inputs: list[Block]
    totals: list[Block]
    deltas: list[Block]
    densities: Block


class Sums(NamedTuple):
    """The loss's gradient with respect to one element's weights, from some of its tiles.

    by_lane: [2 + channel] for the slope, the intercept and `Mixing.bias`, not yet summed over the lanes
    layers:  [outputs, inputs + 1], with the last axis packed into vectors
    mixing:  [neighbouring element, l, k, channel − 1], likewise
    """

    by_lane: Block
    layers: list[Block]
    mixing: Block


class Sizes(NamedTuple):
    """Models of one size share their kernels, whatever their elements and cutoff."""

    n_radial: int
    channels: Channels
    hidden: tuple[int, ...]
    dtype: str
    lone_count: float

    @property
    def layers(self) -> list[tuple[int, int]]:
        """The inputs and outputs of each."""
        return list(itertools.pairwise((self.channels.n_features, *self.hidden, 1)))

    @property
    def density(self) -> tuple[int, int]:
        return (self.channels.degree + 1) ** 2, self.n_radial

    @property
    def mixing(self) -> tuple[int, int, int]:
        """Of one neighbouring element in `Sums`."""
        return self.channels.degree + 1, self.n_radial, n_vectors(self.channels.n_channels - 1)

    @property
    def across(self) -> tuple[int, ...]:
        """For `features.add_weight_gradient`."""
        return 2, 2 * self.channels.degree + 1, WIDTH, self.mixing[2]

    def _kept(self) -> Shapes:
        shape, hidden = self.channels, [(width,) for width in self.hidden]
        channels = (shape.n_channels, self.density[0]), (shape.n_cubic, (shape.cubic_degree + 1) ** 2)
        inputs = [(width + 1,) for width, _ in self.layers]
        return [(2,), *channels, (shape.n_features,), *inputs, *hidden, (1,), *hidden, *hidden]

    def _scratch(self) -> Shapes:
        inputs, outputs = [(width + 1,) for width, _ in self.layers], [(width,) for _, width in self.layers]
        across = max(math.prod(self.across), 2 * WIDTH * n_vectors(max(inputs)[0]))
        functions = [(SLOTS, length) for length in self.density]
        channels, features = (self.channels.n_channels, self.density[0]), (self.channels.n_features,)
        return [(1,), *functions, channels, (across,), *inputs, *outputs, features, *outputs]

    def _sums(self) -> Shapes:
        return [(BIAS + self.channels.n_channels,), *((out, n_vectors(width + 1)) for width, out in self.layers)]

    @property
    def fixed(self) -> tuple[int, ...]:
        """The entries of `Kept`, `Scratch` and `Sums` before their last array, whose length depends on the data."""
        return tuple(sum(map(math.prod, shapes)) for shapes in (self._kept(), self._scratch(), self._sums()))

    def kept(self, memory: Block) -> Kept:
        results, channels, squares, gradient, *rest, densities = memory.carve(*self._kept(), (-1, *self.density))
        n = len(self.layers)
        parts = rest[:n], rest[n : 2 * n], rest[2 * n : 3 * n - 1], rest[3 * n - 1 :]
        return Kept(results, channels, squares, gradient, *parts, densities)

    def scratch(self, memory: Block) -> Scratch:
        weights, harmonics, radial, b, across, *rest, densities = memory.carve(*self._scratch(), (-1, *self.density))
        n = len(self.layers)
        return Scratch(
            weights, Functions(harmonics, radial), b, across, rest[:n], rest[n : 2 * n], rest[2 * n :], densities
        )

    def sums(self, memory: Block) -> Sums:
        by_lane, *layers, mixing = memory.carve(*self._sums(), (-1, *self.mixing))
        return Sums(by_lane, layers, mixing)
