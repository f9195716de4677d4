"""The sizes that a fused kernel is compiled for, and where its arrays lie."""

import math
from typing import NamedTuple

from atomnn.jit.staging import Block
from atomnn.kernels.shapes import Channels
from atomnn.kernels.stages.density import SLOTS, Functions

# Rows of a tile's results: the network's energy, the share of the lone atom's energy, the five from `novelty.py`,
# its ten sums over pairs, and ∂E/∂strain in Voigt order. Those from SQUEEZE on are accumulated.
ENERGY, SHARE, NOVELTY, COUNT, PACKING, IMBALANCE, SQUEEZE, MOMENTS = range(8)
VIRIAL, N_RESULTS = MOMENTS + 10, MOMENTS + 16


class Work(NamedTuple):
    """A tile's scratch memory. Each array is later overwritten by the energy's gradient with respect to it.

    results:     [N_RESULTS]
    projections: [axis] of the features, for their novelty
    channels:    [channel, lm]
    layers:      [width] the features, then the output of each hidden layer
    slopes:      [width] the derivative of each hidden layer's activation
    densities:   [group, lm, k]; a group is the neighbours of one element
    """

    results: Block
    projections: Block
    functions: Functions
    channels: Block
    layers: list[Block]
    slopes: list[Block]
    densities: Block


class Plan(NamedTuple):
    """Models with one plan share a kernel, whatever their elements, cutoff and weights."""

    n_radial: int
    channels: Channels
    hidden: tuple[int, ...]
    dtype: str
    n_axes: int
    lone_count: float

    @property
    def n_harmonics(self) -> int:
        return (self.channels.degree + 1) ** 2

    @property
    def widths(self) -> tuple[int, ...]:
        return self.channels.n_features, *self.hidden

    def _fixed_shapes(self) -> list[tuple[int, ...]]:
        basis = (SLOTS, self.n_harmonics), (SLOTS, self.n_radial)
        layers = [(width,) for width in self.widths + self.hidden]
        results = (N_RESULTS,), (self.n_axes,)
        return [*results, *basis, (self.channels.n_channels, self.n_harmonics), *layers]

    @property
    def fixed_work(self) -> int:
        """Entries of `Work` before the densities."""
        return sum(map(math.prod, self._fixed_shapes()))

    def work(self, memory: Block) -> Work:
        results, projections, harmonics, radial, channels, *layers, densities = memory.carve(
            *self._fixed_shapes(), (-1, self.n_harmonics, self.n_radial)
        )
        functions, n_layers = Functions(harmonics, radial), len(self.widths)
        return Work(results, projections, functions, channels, layers[:n_layers], layers[n_layers:], densities)
