"""The order of the stages for one tile, in each half of the two passes."""

from typing import Any

from atomnn.jit.duals import Dual
from atomnn.jit.staging import Block, Value, repeat, staged, when
from atomnn.kernels.cpu.arguments import Monitor, Weights
from atomnn.kernels.cpu.plan import CHANNEL_BIAS, COUNT, ENDS, IMBALANCE, NOVELTY, PACKING, PAIR_SUMS, VIRIAL, Plan
from atomnn.kernels.cpu.tiles import Neighbors
from atomnn.kernels.stages import density, features, network, novelty
from atomnn.kernels.stages.density import SLOT_WIDTH
from atomnn.kernels.stages.network import N_COLUMNS, ROW, SUMS, Network


class _Tile:
    """What the stages work on.

    `work` is on the tape if the tile `is_kept`. Otherwise it is the same memory as `spare`, and each gradient takes the
    place of what it belongs to, so that the tile stays in the first-level cache.
    """

    def __init__(self, plan: Plan, weights: Weights, neighbors: Neighbors, memory: list[Block], numbers: Any) -> None:
        self.element, self.n_groups, is_kept, can_be_lone, isolated = numbers
        self.shape, self.n_elements, self.neighbors = plan.channels, weights.slopes.size, neighbors
        self.groups, self._constants = (neighbors.elements, self.n_groups), weights.constants
        n_layers, n_features = weights.levels.size // N_COLUMNS - 2, self.shape.n_features
        self.network = Network(
            weights.levels.view(n_layers + 2, N_COLUMNS),
            n_layers,
            weights.parameters,
            self.element,
            self.own(weights.mean, n_features),
            self.own(weights.scale, n_features),
            weights.slopes[self.element],
            weights.constants[2],
            can_be_lone,
            isolated,
        )
        self.work, self.spare = (plan.work(own, self.network.levels[n_layers + 1, ROW]) for own in memory[:2])
        self.scratch, self.ends = plan.scratch(memory[2]), self.work.results[ENDS:NOVELTY]
        self.mixing = self.own(weights.mixing, self.n_elements, *plan.mixing)
        self.bias = self.own(weights.bias, self.shape.n_channels)
        self.features = self.work.units.values.span(0, n_features)
        first = 1 + self.shape.n_power + is_kept * self.shape.n_cubic
        self.squares = self.work.channels.span(first, self.shape.n_cubic)[:, : (self.shape.cubic_degree + 1) ** 2]

    def own(self, array: Block, *shape: Any) -> Block:
        """This element's part."""
        return array.view(self.n_elements, *shape)[self.element]

    def slots(self, memory: Block, group: Value) -> Block:
        room = self.neighbors.room
        return memory.view(self.n_elements, room, SLOT_WIDTH)[self.neighbors.elements[group]]

    def pairs(self, group: Value) -> tuple[Block, Value, Block, density.Functions]:
        """The last arguments of a stage of `density`."""
        slots = self.slots(self.neighbors.slots, group)
        return slots, self.neighbors.depths[group], self._constants, self.scratch.functions


@staged
def forward(plan: Plan, monitor: Monitor, *arguments: Any) -> None:
    """From the pair vectors in the slots to the outputs and the guard's signals."""
    tile = _Tile(plan, *arguments)
    shape, work, results = tile.shape, tile.work, tile.work.results
    results[PAIR_SUMS:].clear()
    for group in repeat(tile.n_groups):
        density.expand(work.densities[group], *tile.pairs(group))
        with when(monitor.met.size):
            pair = tile.own(monitor.pairs, tile.n_elements, 2)[tile.neighbors.elements[group]]
            novelty.add_pair_sums(results[PAIR_SUMS:VIRIAL], *tile.pairs(group)[:2], pair)
    features.mix(shape, work.channels, work.densities, tile.mixing, *tile.groups, tile.bias)
    features.invariants(shape, tile.features, work.channels, tile.squares, tile.scratch.functions.harmonics)
    results[COUNT] = tile.features[0]
    with when(monitor.met.size):
        axes, gaussians = (tile.own(own, own.size // tile.n_elements) for own in (monitor.novelty, monitor.packing))
        results[NOVELTY] = novelty.novelty(
            tile.features, axes, axes.shape[0] // shape.n_features - 2, tile.scratch.rest
        )
        results[PACKING], results[IMBALANCE] = novelty.packing(results[PAIR_SUMS:VIRIAL], gaussians)
    network.forward(tile.network, work.units, tile.ends)


@staged
def pullback(plan: Plan, *arguments: Any) -> None:
    """From d_outputs to the virial, and to the gradient with respect to the pair vectors, in the slots."""
    tile = _Tile(plan, *arguments)
    shape, work, spare = tile.shape, tile.work, tile.spare
    network.pullback(tile.network, work.units, tile.ends)
    features.invariants_gradient(
        shape, spare.channels, work.units.deltas, work.channels, tile.squares.__getitem__, tile.scratch.matrices[0]
    )
    for group in repeat(tile.n_groups):
        features.mix_gradient(shape, spare.densities[0], spare.channels, tile.mixing[tile.neighbors.elements[group]])
        density.expand_gradient(spare.densities[0], work.results[VIRIAL:], *tile.pairs(group))


@staged
def pushforward(plan: Plan, moves: Block, *arguments: Any) -> None:
    """From the changes in the pair vectors to those in the outputs."""
    tile = _Tile(plan, *arguments)
    shape, work, changes = tile.shape, tile.work, tile.spare
    for group in repeat(tile.n_groups):
        density.expand_change(changes.densities[group], tile.slots(moves, group), *tile.pairs(group))
    features.mix(shape, changes.channels, changes.densities, tile.mixing, *tile.groups, None)
    features.invariants_change(shape, changes.units.values, Dual(work.channels, changes.channels), tile.squares)
    network.pushforward(tile.network, work.units, tile.ends, changes.units, changes.results)


@staged
def backward(plan: Plan, sums: Block, *arguments: Any) -> None:
    """From the outputs' weights to the sums of the gradients: those by lane, the layers', and the mixing weights'."""
    tile = _Tile(plan, *arguments)
    shape, work, changes, scratch = tile.shape, tile.work, tile.spare, tile.scratch
    channels, densities = Dual(work.channels, changes.channels), Dual(work.densities, changes.densities)
    network.backward(tile.network, work.units, tile.ends, changes.units, changes.results, sums, scratch.rest)
    gradient = Dual(work.units.deltas, changes.units.deltas)
    features.invariants_gradient_change(
        shape, gradient, channels, tile.squares, scratch.functions.harmonics, scratch.matrices
    )
    for c in repeat(shape.n_channels):
        sums[CHANNEL_BIAS + c] += changes.channels[c, 0]
    mixing = sums.span(tile.network.levels[tile.network.n_layers, SUMS], 0).view(tile.n_elements, *plan.mixing_sums)
    features.add_weight_gradient(shape, mixing, densities, channels, *tile.groups, scratch.rest.view(*plan.across))
