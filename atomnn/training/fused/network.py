"""A tile's way through its element's network, and the loss's gradient with respect to the network's weights.

Forces and virials are linear in ∂E/∂(pair vector). So the loss has the gradient of Σ_atoms (weight · E + dE), where dE
is the change in the energy for the pairs' changes that `pair_tangents` gives.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

from atomnn.jit.duals import Dual
from atomnn.jit.lanes import WIDTH
from atomnn.jit.products import lay_across, multiply, outer_sum
from atomnn.jit.staging import Block, Value, repeat
from atomnn.kernels.stages.network import loneliness_of, silu
from atomnn.training.fused.sizes import INTERCEPT, LONELINESS, OUTPUT, SLOPE, Kept, Scratch, Sizes, Sums
from atomnn.training.fused.weights import Weights


class Network(NamedTuple):
    """One element's share of `Weights`. The matrices are [outputs, inputs]."""

    mean: Block
    scale: Block
    matrices: list[Block]
    biases: list[Block]
    slope: Value
    lone: Block

    @classmethod
    def of(cls, sizes: Sizes, weights: Weights, element: Value) -> Self:
        def own(array: Block, *shape: int) -> Block:
            return array.view(-1, *shape)[element]

        layers, n_features = sizes.layers, sizes.channels.n_features
        return cls(
            own(weights.mean, n_features),
            own(weights.scale, n_features),
            [own(matrix, out, width) for matrix, (width, out) in zip(weights.matrices, layers, strict=True)],
            [own(bias, out) for bias, (_, out) in zip(weights.biases, layers, strict=True)],
            weights.slopes[element],
            own(weights.lone, 2),
        )


def forward(sizes: Sizes, kept: Kept, network: Network) -> None:
    """From the features in the first of the inputs to the output and the energy's gradient."""
    features, outputs = kept.inputs[0][:-1], [*(layer[:-1] for layer in kept.inputs[1:]), kept.results[:1]]
    loneliness = kept.results[LONELINESS] = loneliness_of(features[0], sizes.lone_count) * network.lone[0]
    for k in repeat(len(features)):
        features[k] = (features[k] - network.mean[k]) * network.scale[k]
    for n, (inputs, out) in enumerate(zip(kept.inputs, outputs, strict=True)):
        inputs[len(inputs) - 1] = 1
        multiply(out, inputs[:-1], network.matrices[n].transposed(), network.biases[n])
        for k in repeat(len(out) if n < len(sizes.hidden) else 0):
            out[k], kept.slopes[n][k], kept.curvatures[n][k] = silu(out[k])

    kept.deltas[-1][0] = (1 - loneliness * loneliness * loneliness) * network.slope
    for n in reversed(range(len(sizes.hidden))):
        multiply(kept.deltas[n], kept.deltas[n + 1], network.matrices[n + 1])
        for k in repeat(sizes.hidden[n]):
            kept.curvatures[n][k] *= kept.deltas[n][k]
            kept.deltas[n][k] *= kept.slopes[n][k]
    multiply(kept.gradient, kept.deltas[0], network.matrices[0])
    for k in repeat(len(features)):
        kept.gradient[k] *= network.scale[k]
    above_lone = network.slope * kept.results[OUTPUT] - network.lone[1]
    kept.gradient[0] += above_lone * loneliness * loneliness * (3 / sizes.lone_count)


def backward(sizes: Sizes, kept: Kept, scratch: Scratch, sums: Sums, network: Network) -> None:
    """From the features' changes in the first of the scratch inputs to the loss's gradient in the first delta."""
    changes, totals, deltas = scratch.inputs, scratch.totals, scratch.deltas
    loneliness = kept.results[LONELINESS]
    share = 1 - loneliness * loneliness * loneliness  # Of the network in the energy
    weight = scratch.weights[0] * share + loneliness * loneliness * changes[0][0] * (3 / sizes.lone_count)
    for k in repeat(len(network.scale)):
        changes[0][k] *= network.scale[k]
    for n, matrix in enumerate(network.matrices):
        changes[n][len(changes[n]) - 1] = 0
        multiply(totals[n], changes[n][:-1], matrix.transposed())
        for k in repeat(len(matrix) if n < len(sizes.hidden) else 0):
            changes[n + 1][k] = totals[n][k] * kept.slopes[n][k]
    sums.by_lane[SLOPE] += weight * kept.results[OUTPUT] + share * totals[-1][0]
    sums.by_lane[INTERCEPT] += weight

    deltas[-1][0] = weight * network.slope
    for n, matrix in reversed(list(enumerate(network.matrices))):
        _add_products(sums.layers[n], Dual(kept.deltas[n], deltas[n + 1]), Dual(kept.inputs[n], changes[n]), scratch)
        multiply(deltas[n], deltas[n + 1], matrix)
        for k in repeat(len(deltas[n])):
            if n:
                deltas[n][k] = deltas[n][k] * kept.slopes[n - 1][k] + kept.curvatures[n - 1][k] * totals[n - 1][k]
            else:
                deltas[n][k] *= network.scale[k]


def _add_products(sums: Block, deltas: Dual, inputs: Dual, scratch: Scratch) -> None:
    """Add the change in Σ_lanes deltas ⊗ inputs."""
    across = scratch.across.view(2, WIDTH, sums.shape[1])
    lay_across(across[0], inputs.value)
    lay_across(across[1], inputs.change)

    def terms() -> Iterator[tuple[Block, Block]]:
        for lane in repeat(WIDTH):
            yield deltas.change.by_lane()[:, lane], across[0, lane]
            yield deltas.value.by_lane()[:, lane], across[1, lane]

    outer_sum(sums, terms, sums)
