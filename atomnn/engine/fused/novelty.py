"""The stages that tell how far a tile's atoms are from the training data."""

from collections.abc import Iterable, Iterator

from atomnn.engine.fused.plan import COUNT, IMBALANCE, MOMENTS, NOVELTY, PACKING, SQUEEZE, VIRIAL, Plan
from atomnn.engine.results import MOST_NOVELTY
from atomnn.jit.products import outer_sum
from atomnn.jit.staging import Block, Number, Value, maximum, minimum, repeat, sqrt, staged
from atomnn.kernels.stages.density import SLOT_WIDTH
from atomnn.safeguards.packing import N_GAUSSIANS, N_NUMBERS, TINY


def _square(vector: Iterable[Number]) -> Number:
    return sum(value * value for value in vector)


@staged
def novelty(plan: Plan, memory: Block, weights: Block) -> None:
    """The novelty of `Uncertainty`, and the count of neighbours. `weights` holds the centre, scale and scaled axes."""
    work = plan.work(memory)
    features, projections = work.layers[0], work.projections
    centre, scale, axes = weights.carve(features.shape, features.shape, (len(features), len(projections)))

    def terms() -> Iterator[tuple[list[Number], Block]]:
        return (([features[k] - centre[k]], axes[k]) for k in repeat(len(features)))

    outer_sum(projections.view(1, len(projections)), terms)
    total = memory.registers(1)
    total[0] = 0 - _square(projections)
    for k in repeat(len(features)):
        value = (features[k] - centre[k]) * scale[k]
        total[0] += value * value
    work.results[NOVELTY], work.results[COUNT] = sqrt(maximum(total[0], 0)), features[0]


@staged
def measured(plan: Plan, memory: Block, slots: Block, depth: Value, pair: Block) -> None:
    """Add a group's pairs to the sums of `packing_numbers`, and note by how much its shortest is below the onset.

    It follows `expand`. `pair` holds the onset in units of the cutoff, and the neighbours' size.
    """
    results, slots = plan.work(memory).results[SQUEEZE:VIRIAL], slots.view(-1, SLOT_WIDTH)
    sums = memory.registers(len(results))
    sums[:] = results
    for n in repeat(depth):
        x, y, z, scaled = slots[n, :4]
        sums[0] = maximum(sums[0], pair[0] - scaled)
        root = 1 - scaled * scaled
        second = root * root
        fourth = second * second
        moments = [weight * u for weight in (second, fourth) for u in (x, y, z)]
        for k, term in enumerate([second, fourth, fourth * fourth, *moments, fourth * pair[1]]):
            sums[1 + k] += term
    results[:] = sums


@staged
def packing(plan: Plan, memory: Block, weights: Block) -> None:
    """`Packing.distances`, from the sums of `measured`. `weights` holds the centres and the whitening."""
    results = plan.work(memory).results
    sums, first_moments, sized = results[MOMENTS:VIRIAL].carve((3,), (2, 3), (1,))
    centres, whitening = weights.carve((N_GAUSSIANS, N_NUMBERS), (N_GAUSSIANS, N_NUMBERS, N_NUMBERS))
    imbalances = [sqrt(_square(first_moments[k])) * (1 / (sums[k] + TINY)) for k in range(2)]
    numbers = [*(8 * sqrt(sqrt(sqrt(total))) for total in sums), *imbalances, sized[0] * (1 / (sums[1] + TINY))]
    least = memory.registers(1)
    least[0] = MOST_NOVELTY**2
    for k in repeat(N_GAUSSIANS):
        offsets = [number - centre for number, centre in zip(numbers, centres[k], strict=True)]
        whitened = (sum(offsets[i] * whitening[k, i, j] for i in range(j, N_NUMBERS)) for j in range(N_NUMBERS))
        least[0] = minimum(least[0], _square(whitened))
    results[PACKING], results[IMBALANCE] = sqrt(least[0]), imbalances[0]
