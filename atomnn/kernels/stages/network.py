"""A tile's way through its element's network, in both directions, and the gradient with respect to its weights.

The widths are known only when the kernel runs, so one kernel serves networks of any size. Level 0 holds the features
and the frame's inputs, and level n + 1 the outputs of layer n. With no layer, the outputs are the features.

Output 0 becomes the energy of `Model.outputs`: y = S (slope · output + intercept) + (1 − S) isolated, where
S = 1 − loneliness³. The other outputs stay as they are.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from atomnn.jit.duals import Dual
from atomnn.jit.processor import WIDTH
from atomnn.jit.products import lay_across, multiply, n_vectors, outer_sum
from atomnn.jit.staging import Block, Number, Value, exp, maximum, repeat, when

# Columns of the table of levels: its width, its first row among the units, and for the layer that follows it, where
# the matrices and the biases start among the parameters, and the gradient among the sums.
UNITS, ROW, MATRIX, BIAS, SUMS, N_COLUMNS = range(6)


def levels(widths: Sequence[int], places: Sequence[tuple[int, int]], first_sum: int) -> np.ndarray:
    """The table, from each layer's places among the parameters. A last line has the totals of rows and of sums.

    A level's rows are followed by a 1, which multiplies the bias, and by zeros up to a multiple of `WIDTH`.
    """
    table, vectors = np.zeros((len(widths) + 1, N_COLUMNS), np.int64), n_vectors(np.array(widths) + 1)
    table[:-1, UNITS], table[1:, ROW] = widths, np.cumsum(WIDTH * vectors)
    table[: len(places), [MATRIX, BIAS]] = np.reshape(places, (-1, 2))
    table[:, SUMS] = list(itertools.accumulate([first_sum, *(vectors[:-1] * widths[1:]), 0]))
    return table


class Units(NamedTuple):
    """A row for each unit of every level. A unit's total is its value before the activation.

    values:     what the next layer takes
    deltas:     the gradient of Σ d_outputs · outputs with respect to the totals
    slopes:     the activation's derivative
    curvatures: the derivative of the deltas with respect to the totals, through the slopes alone

    In the backward pass a second set has the changes in the values, the loss's gradient with respect to the totals,
    and in place of the slopes, the changes in the totals.
    """

    values: Block
    deltas: Block
    slopes: Block
    curvatures: Block


class Network(NamedTuple):
    """One element's network.

    parameters:  for each layer, the [element, outputs, inputs] matrices and the [element, outputs] biases
    lone_count:  as in `Architecture`
    can_be_lone: 1 if the element has an isolated energy, and otherwise 0
    isolated:    that energy less the intercept
    """

    levels: Block
    n_layers: Value
    parameters: Block
    element: Value
    mean: Block
    scale: Block
    slope: Value
    lone_count: Value
    can_be_lone: Value
    isolated: Value

    def rows(self, units: Block, level: Number, padded: bool = False) -> Block:
        first = self.levels[level, ROW]
        return units.span(first, self.levels[level + 1, ROW] - first if padded else self.levels[level, UNITS])

    def _own(self, layer: Number, column: int, size: Value) -> Block:
        return self.parameters.span(self.levels[layer, column] + self.element * size, size)

    def matrix(self, layer: Number) -> Block:
        """[outputs, inputs]"""
        n_inputs, n_outputs = self.levels[layer, UNITS], self.levels[layer + 1, UNITS]
        return self._own(layer, MATRIX, n_outputs * n_inputs).view(n_outputs, n_inputs)

    def bias(self, layer: Number) -> Block:
        return self._own(layer, BIAS, self.levels[layer + 1, UNITS])

    def layers_backward(self) -> Iterator[Number]:
        return (self.n_layers - 1 - n for n in repeat(self.n_layers))

    def share(self, loneliness: Value) -> tuple[Value, Value]:
        """S, and its derivative with respect to the count of neighbours."""
        square = loneliness * loneliness
        return 1 - square * loneliness, 3 * square / self.lone_count


def silu(total: Value) -> tuple[Value, Value, Value]:
    """The activation and its first two derivatives."""
    sigmoid = 1 / (1 + exp(0 - total))
    value, rest = total * sigmoid, 1 - sigmoid
    return value, sigmoid + value * rest, rest * (2 * sigmoid + value * (rest - sigmoid))


def forward(network: Network, units: Units, ends: Block) -> None:
    """From level 0 to the outputs. `ends` receives the loneliness."""
    ends[0] = maximum(1 - units.values[0] / network.lone_count, 0) * network.can_be_lone
    for k in repeat(len(network.mean)):
        units.values[k] = (units.values[k] - network.mean[k]) * network.scale[k]
    for layer in repeat(network.n_layers):
        values, _, slopes, curvatures = (network.rows(own, layer + 1) for own in units)
        multiply(values, network.rows(units.values, layer), network.matrix(layer).transposed(), network.bias(layer))
        with when(network.n_layers - 1 - layer):
            for k in repeat(values.shape[0]):
                values[k], slopes[k], curvatures[k] = silu(values[k])


def pullback(network: Network, units: Units, ends: Block) -> None:
    """From d_outputs in the last level's deltas to the features' gradient in the first. `ends` keeps d_energy too."""
    outputs, top = (network.rows(own, network.n_layers) for own in units[:2])
    (share, share_slope), d_energy = network.share(ends[0]), top[0]
    ends[1], top[0] = d_energy, d_energy * share * network.slope
    for layer in network.layers_backward():
        _, deltas, slopes, curvatures = (network.rows(own, layer) for own in units)
        multiply(deltas, network.rows(units.deltas, layer + 1), network.matrix(layer))
        with when(layer):
            for k in repeat(deltas.shape[0]):
                curvatures[k], deltas[k] = curvatures[k] * deltas[k], slopes[k] * deltas[k]
    for k in repeat(len(network.scale)):
        units.deltas[k] *= network.scale[k]
    units.deltas[0] += d_energy * share_slope * (network.slope * outputs[0] - network.isolated)


def pushforward(network: Network, units: Units, ends: Block, changes: Units, end_changes: Block) -> None:
    """From the changes in level 0 to those in the outputs. `end_changes` receives those in S and in the energy."""
    share, share_slope = network.share(ends[0])
    end_changes[0] = share_slope * changes.values[0]
    for k in repeat(len(network.scale)):
        changes.values[k] *= network.scale[k]
    for layer in repeat(network.n_layers):
        values, totals, slopes = (
            network.rows(own, layer + 1) for own in (changes.values, changes.slopes, units.slopes)
        )
        multiply(values, network.rows(changes.values, layer), network.matrix(layer).transposed())
        with when(network.n_layers - 1 - layer):
            for k in repeat(values.shape[0]):
                totals[k], values[k] = values[k], values[k] * slopes[k]
    output, change = (network.rows(own.values, network.n_layers)[0] for own in (units, changes))
    end_changes[1] = share * network.slope * change + end_changes[0] * (network.slope * output - network.isolated)


def backward(
    network: Network, units: Units, ends: Block, changes: Units, end_changes: Block, sums: Block, across: Block
) -> None:
    """The gradient of Σ (weights · outputs + d_outputs · their change), after `pushforward`.

    The weights come in the last deltas of the `changes`, and the first receive the gradient for the features. That for
    the layers is added to `sums`, whose first two rows are for the slope and the intercept.
    """
    (share, _), top = network.share(ends[0]), network.rows(changes.deltas, network.n_layers)
    output, change = (network.rows(own.values, network.n_layers)[0] for own in (units, changes))
    weight = top[0] * share + ends[1] * end_changes[0]
    sums[0] += weight * output + ends[1] * share * change
    sums[1] += weight
    top[0] = weight * network.slope
    for layer in network.layers_backward():
        above = Dual(*(network.rows(own.deltas, layer + 1) for own in (units, changes)))
        inputs = Dual(*(network.rows(own.values, layer, padded=True) for own in (units, changes)))
        width = network.levels[layer, UNITS]
        for k in repeat(inputs.value.shape[0] - width):
            inputs[width + k] = 0
        inputs[width] = 1
        _add_products(sums.span(network.levels[layer, SUMS], 0), above, inputs, across)
        deltas, totals, slopes, curvatures = (network.rows(own, layer) for own in (*changes[1:3], *units[2:]))
        multiply(deltas, above.change, network.matrix(layer))
        with when(layer):
            for k in repeat(width):
                deltas[k] = deltas[k] * slopes[k] + curvatures[k] * totals[k]
    for k in repeat(len(network.scale)):
        changes.deltas[k] *= network.scale[k]


def _add_products(sums: Block, deltas: Dual, inputs: Dual, across: Block) -> None:
    """Add the change in Σ_lanes deltas ⊗ inputs to the sums, whose last axis is packed into vectors."""
    width = inputs.value.shape[0] // WIDTH
    sums, across = sums.view(deltas.value.shape[0], width), across.view(2, WIDTH, width)
    lay_across(across[0], inputs.value)
    lay_across(across[1], inputs.change)

    def terms() -> Iterator[tuple[Block, Block]]:
        for lane in repeat(WIDTH):
            yield deltas.change.by_lane()[:, lane], across[0, lane]
            yield deltas.value.by_lane()[:, lane], across[1, lane]

    outer_sum(sums, terms, sums)
