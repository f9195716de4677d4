"""The stages that tell how far a tile's atoms are from the training data. `safeguards` has their definitions."""

from collections.abc import Iterable

from atomnn.jit.products import multiply
from atomnn.jit.staging import Block, Number, Value, maximum, minimum, repeat, sqrt

# These define what the stored arrays of `Packing` mean, so a change to one needs a migration.
N_GAUSSIANS, N_NUMBERS = 12, 6
TINY = 1e-3  # Added to Σw under the last three numbers, which then fade with the last neighbour

MOST_NOVELTY = 1e15  # Stands for any overflow
N_PAIR_SUMS = 11


def _square(vector: Iterable[Number]) -> Number:
    return sum(value * value for value in vector)


def novelty(features: Block, weights: Block, n_axes: Value, scratch: Block) -> Value:
    """That of `Uncertainty`. `weights` holds the centre, the scale and the scaled axes."""
    centre, scale, axes = weights.carve(features.shape, features.shape, (len(features), n_axes))
    (centred, projections), total = scratch.carve(features.shape, (n_axes,)), scratch.registers(1)
    total[0] = 0
    for k in repeat(len(features)):
        centred[k] = value = features[k] - centre[k]
        total[0] += _square([value * scale[k]])
    multiply(projections, centred, axes)
    for k in repeat(n_axes):
        total[0] -= _square([projections[k]])
    return sqrt(maximum(total[0], 0))


def add_pair_sums(out: Block, slots: Block, depth: Value, pair: Block) -> None:
    """By how much the shortest pair is below the repulsion's onset, and then the sums of `packing_numbers`.

    It takes one group, after `density.expand`. `pair` holds the onset in units of the cutoff, and the neighbours' size.
    """
    sums = out.registers(N_PAIR_SUMS)
    sums[:] = out
    for n in repeat(depth):
        x, y, z, scaled = slots[n, :4]
        sums[0] = maximum(sums[0], pair[0] - scaled)
        root = 1 - scaled * scaled
        second = root * root
        fourth = second * second
        moments = [weight * u for weight in (second, fourth) for u in (x, y, z)]
        for k, term in enumerate([second, fourth, fourth * fourth, *moments, fourth * pair[1]]):
            sums[1 + k] += term
    out[:] = sums


def packing(pair_sums: Block, weights: Block) -> tuple[Value, Value]:
    """`Packing.distances`, and the first imbalance. `weights` holds the centres and the whitening."""
    sums, first_moments, sized = pair_sums[1:].carve((3,), (2, 3), (1,))
    centres, whitening = weights.carve((N_GAUSSIANS, N_NUMBERS), (N_GAUSSIANS, N_NUMBERS, N_NUMBERS))
    imbalances = [sqrt(_square(first_moments[k])) / (sums[k] + TINY) for k in range(2)]
    numbers = [*(8 * sqrt(sqrt(sqrt(total))) for total in sums), *imbalances, sized[0] / (sums[1] + TINY)]
    least = pair_sums.registers(1)
    least[0] = MOST_NOVELTY**2
    for k in repeat(N_GAUSSIANS):
        offsets = [number - centre for number, centre in zip(numbers, centres[k], strict=True)]
        whitened = (sum(offsets[i] * whitening[k, i, j] for i in range(j, N_NUMBERS)) for j in range(N_NUMBERS))
        least[0] = minimum(least[0], _square(whitened))
    return sqrt(least[0]), imbalances[0]
