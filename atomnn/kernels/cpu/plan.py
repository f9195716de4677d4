"""The sizes that the kernels are compiled for, and where a tile's arrays lie. A row is `WIDTH` floats."""

import math
from typing import NamedTuple

from atomnn.jit.processor import WIDTH
from atomnn.jit.products import n_vectors
from atomnn.jit.staging import Block, Number
from atomnn.kernels.shapes import Channels
from atomnn.kernels.stages.density import SLOTS, Functions
from atomnn.kernels.stages.network import Units
from atomnn.kernels.stages.novelty import N_PAIR_SUMS

# Rows of `Work.results`: the two ends of `stages.network`, four signals for the guard, the sums of
# `novelty.add_pair_sums`, and the virial in Voigt order.
ENDS, NOVELTY, COUNT, PACKING, IMBALANCE, PAIR_SUMS = 0, *range(2, 7)
VIRIAL = PAIR_SUMS + N_PAIR_SUMS
N_RESULTS = VIRIAL + 6
# The first rows of the sums of gradients, which are not yet summed over the lanes. The last has one for each channel.
SLOPE, INTERCEPT, CHANNEL_BIAS = range(3)


class Work(NamedTuple):
    """All that the forward pass finds for a tile. The backward pass has a second one, with the changes in it.

    results:   [N_RESULTS]
    channels:  [channel, lm], and then room for `squares`
    densities: [group, lm, k]; a group is the neighbours of one element
    """

    results: Block
    channels: Block
    units: Units
    densities: Block


class Scratch(NamedTuple):
    """What no stage leaves to another. `matrices` are [2, power, power], and the `rest` is flat."""

    functions: Functions
    matrices: Block
    rest: Block


class Plan(NamedTuple):
    """Models with one plan share their kernels, whatever their elements, cutoff, networks and weights."""

    n_radial: int
    channels: Channels
    dtype: str

    @property
    def density(self) -> tuple[int, int]:
        return (self.channels.degree + 1) ** 2, self.n_radial

    @property
    def mixing(self) -> tuple[int, int, int]:
        """[l, k, channel] weights of one pair of elements."""
        return self.channels.degree + 1, self.n_radial, self.channels.n_channels

    @property
    def mixing_sums(self) -> tuple[int, int, int]:
        """Their gradient, with the channels from 1 on packed into vectors."""
        return *self.mixing[:2], n_vectors(self.channels.n_channels - 1)

    @property
    def across(self) -> tuple[int, ...]:
        """For `features.add_weight_gradient`."""
        return 2, 2 * self.channels.degree + 1, WIDTH, self.mixing_sums[2]

    def _before_units(self) -> list[tuple[int, ...]]:
        return [(N_RESULTS,), (self.channels.n_channels + self.channels.n_cubic, self.density[0])]

    def _before_rest(self) -> list[tuple[int, ...]]:
        return [*((SLOTS, length) for length in self.density), (2, self.channels.n_power, self.channels.n_power)]

    def work(self, memory: Block, n_units: Number) -> Work:
        units = [(n_units,)] * len(Units._fields)
        results, channels, *rows, densities = memory.carve(*self._before_units(), *units, (-1, *self.density))
        return Work(results, channels, Units(*rows), densities)

    def scratch(self, memory: Block) -> Scratch:
        harmonics, radial, matrices, rest = memory.carve(*self._before_rest(), (-1,))
        return Scratch(Functions(harmonics, radial), matrices, rest)

    @property
    def rows(self) -> tuple[int, ...]:
        """Before a `Work`'s units, in one density, and in the part of a `Scratch` whose size is fixed."""
        parts = self._before_units(), [self.density], [*self._before_rest(), self.across]
        return tuple(sum(map(math.prod, shapes)) for shapes in parts)
