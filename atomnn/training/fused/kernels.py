"""The two passes over a batch's tiles. Each takes a tile through all of its stages while it is in cache."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from atomnn.jit.duals import Dual
from atomnn.jit.lanes import WIDTH, as_floats, empty
from atomnn.jit.launch import kernel, named_for
from atomnn.jit.staging import Block, Static, Value, repeat, staged
from atomnn.jit.tasks import claim, finish, wait
from atomnn.kernels.stages import density, features
from atomnn.training.fused import network
from atomnn.training.fused.network import Network
from atomnn.training.fused.sizes import BIAS, LONELINESS, OUTPUT, SLOT_WIDTH, Sizes
from atomnn.training.fused.tiling import Tiling, gather, scatter
from atomnn.training.fused.weights import Weights


class _Tile:
    """What both passes work on."""

    def __init__(
        self, sizes: Sizes, weights: Weights, n_elements: Value, element: Value, groups: list[Any], memory: list[Block]
    ) -> None:
        shape = sizes.channels
        self.neighbors, self._slot_offsets, self.n_groups = groups
        self.kept, self.scratch, self._slots = sizes.kept(memory[0]), sizes.scratch(memory[1]), memory[2]
        blocks = weights.mixing.view(-1, shape.degree + 1, sizes.n_radial, shape.n_channels)
        self.mixing = blocks[element * n_elements].view(*blocks.shape)
        self.bias = weights.bias.view(-1, shape.n_channels)[element]
        self.network, self._constants = Network.of(sizes, weights, element), weights.constants

    def pairs(self, group: Value) -> tuple[Block, Value, Block, density.Functions]:
        """The arguments for a stage of `density`."""
        start = self._slot_offsets[group]
        slots = self._slots.view(-1, SLOT_WIDTH)[start - self._slot_offsets[0]].view(-1, SLOT_WIDTH)
        return slots, self._slot_offsets[group + 1] - start, self._constants, self.scratch.functions


@staged
def _forward(sizes: Sizes, *arguments: Any) -> None:
    """From the pair vectors in the slots to the energy's gradient with respect to them."""
    shape, tile = sizes.channels, _Tile(sizes, *arguments)
    kept, scratch = tile.kept, tile.scratch
    for group in repeat(tile.n_groups):
        density.expand(kept.densities[group], *tile.pairs(group))
    features.mix(shape, kept.channels, kept.densities, tile.mixing, tile.neighbors, tile.n_groups, tile.bias)
    features.invariants(shape, kept.inputs[0], kept.channels, kept.squares, scratch.functions.harmonics)
    network.forward(sizes, kept, tile.network)
    features.invariants_gradient(shape, scratch.channels, kept.gradient, kept.channels, kept.squares.__getitem__)
    for group in repeat(tile.n_groups):
        features.mix_gradient(shape, scratch.densities[0], scratch.channels, tile.mixing[tile.neighbors[group]])
        density.expand_gradient(scratch.densities[0], *tile.pairs(group))


@staged
def _backward(sizes: Sizes, memory: Block, *arguments: Any) -> None:
    """From the pair vectors' changes and the atoms' weights to the sums."""
    shape, tile, sums = sizes.channels, _Tile(sizes, *arguments), sizes.sums(memory)
    kept, scratch, groups = tile.kept, tile.scratch, (tile.neighbors, tile.n_groups)
    channels, densities = Dual(kept.channels, scratch.channels), Dual(kept.densities, scratch.densities)
    for group in repeat(tile.n_groups):
        density.expand_change(scratch.densities[group], *tile.pairs(group))
    features.mix(shape, scratch.channels, scratch.densities, tile.mixing, *groups, None)
    features.invariants_change(shape, scratch.inputs[0], channels, kept.squares)
    network.backward(sizes, kept, scratch, sums, tile.network)
    gradient = Dual(kept.gradient, scratch.deltas[0])
    features.invariants_gradient_change(shape, gradient, channels, kept.squares, scratch.functions.harmonics)
    for c in repeat(shape.n_channels):
        sums.by_lane[BIAS + c] += scratch.channels[c, 0]
    features.add_weight_gradient(shape, sums.mixing, densities, channels, *groups, scratch.across.view(*sizes.across))


@cache
def compiled(sizes: Sizes) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The forward and the backward kernel, for `tasks.share`. `kept` holds the tiles from `first` on."""
    static, (n_kept, n_scratch, _), n_density = Static(sizes), sizes.fixed, math.prod(sizes.density)

    def forward(
        weights: Weights,
        tiling: Tiling,
        vectors: np.ndarray,
        first: int,
        stop: int,
        kept: np.ndarray,
        outputs: np.ndarray,
        gradients: np.ndarray,
        counts: np.ndarray,
        awaited: int,
    ) -> None:
        """A task is one tile. Fills in the [2, atoms] outputs and lonelinesses, and ∂E/∂(pair vector)."""
        scratch = as_floats(empty(n_scratch + n_density, 1, vectors))
        slots, offsets = as_floats(empty(tiling.most_slots, SLOT_WIDTH, vectors)), tiling.group_offsets
        tile = first + claim(counts)
        while tile < stop:
            start = offsets[tile]
            own = kept[(tile - first) * n_kept + (start - offsets[first]) * n_density :]
            groups = tiling.neighbors[start:], tiling.slot_offsets[start:], offsets[tile + 1] - start
            gather(tiling, tile, vectors, slots, 0, 2 * weights.constants[1])
            _forward(static, weights, len(weights.slopes), tiling.elements[tile], groups, (own, scratch, slots))
            scatter(tiling, tile, gradients, slots)
            for lane in range(WIDTH):
                i = tiling.atoms[tile, lane]
                if i >= 0:
                    outputs[0, i], outputs[1, i] = own[OUTPUT, lane], own[LONELINESS, lane]
            tile = first + finish(counts)
        wait(counts, awaited)

    def backward(
        weights: Weights,
        tiling: Tiling,
        vectors: np.ndarray,
        runs: np.ndarray,
        kept: np.ndarray,
        atom_weights: np.ndarray,
        changes: np.ndarray,
        sums: np.ndarray,
        counts: np.ndarray,
        awaited: int,
    ) -> None:
        """A task is a run of tiles of one element, with sums of its own. So it does not matter which thread has it."""
        n_elements, first = len(weights.slopes), runs[0]
        scratch = as_floats(empty(n_scratch + n_elements * n_density, 1, vectors))
        slots, offsets = as_floats(empty(tiling.most_slots, SLOT_WIDTH, vectors)), tiling.group_offsets
        run = claim(counts)
        while run < len(runs) - 1:
            for tile in range(runs[run], runs[run + 1]):
                start = offsets[tile]
                own = kept[(tile - first) * n_kept + (start - offsets[first]) * n_density :]
                groups = tiling.neighbors[start:], tiling.slot_offsets[start:], offsets[tile + 1] - start
                gather(tiling, tile, vectors, slots, 0, 2 * weights.constants[1])
                gather(tiling, tile, changes, slots, 4, 0 * weights.constants[1])
                for lane in range(WIDTH):
                    i = tiling.atoms[tile, lane]
                    scratch[0, 0, lane] = atom_weights[i] if i >= 0 else 0
                _backward(static, sums[run], weights, n_elements, tiling.elements[tile], groups, (own, scratch, slots))
            run = finish(counts)
        wait(counts, awaited)

    return kernel(named_for(sizes, forward)), kernel(named_for(sizes, backward))
