"""The stages that tell how far a tile's atoms are from the training data."""

from collections.abc import Iterator

from atomnn.engine.fused.plan import COUNT, NOVELTY, SLOT_WIDTH, SQUEEZE, Plan
from atomnn.jit.products import outer_sum
from atomnn.jit.staging import Block, Number, Value, maximum, repeat, sqrt, staged


@staged
def novelty(plan: Plan, memory: Block, weights: Block) -> None:
    """The novelty of `Uncertainty`, and the count of neighbours. `weights` holds the centre, scale and scaled axes."""
    work = plan.work(memory)
    features, projections = work.layers[0], work.projections
    centre, scale, axes = weights.carve(features.shape, features.shape, (len(features), len(projections)))

    def terms() -> Iterator[tuple[list[Number], Block]]:
        return (([features[k] - centre[k]], axes[k]) for k in repeat(len(features)))

    outer_sum(projections.view(1, len(projections)), terms, plan.n_sums)
    total = memory.registers(1)
    total[0] = 0 - sum(value * value for value in projections)
    for k in repeat(len(features)):
        value = (features[k] - centre[k]) * scale[k]
        total[0] += value * value
    work.results[NOVELTY], work.results[COUNT] = sqrt(maximum(total[0], 0)), features[0]


@staged
def squeeze(plan: Plan, memory: Block, slots: Block, depth: Value, onset: Block) -> None:
    """Note by how much a group's shortest pair is below `onset`[0], in units of the cutoff. It follows `expand`."""
    results, slots, most = plan.work(memory).results, slots.view(-1, SLOT_WIDTH), memory.registers(1)
    most[0] = results[SQUEEZE]
    for n in repeat(depth):
        most[0] = maximum(most[0], onset[0] - slots[n, 3])
    results[SQUEEZE] = most[0]
