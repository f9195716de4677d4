"""The stage that takes a tile's features through its element's network, and their gradient back."""

import itertools
from collections.abc import Iterator

from atomnn.engine.fused.plan import ENERGY, SHARE, Plan
from atomnn.jit.products import outer_sum
from atomnn.jit.staging import Block, exp, maximum, repeat, staged


def _multiply(plan: Plan, out: Block, vector: Block, matrix: Block, bias: Block | None = None) -> None:
    """out = bias + vector @ matrix"""

    def terms() -> Iterator[tuple[list[Block], Block]]:
        return (([vector[k]], matrix[k]) for k in repeat(len(vector)))

    outer_sum(out.view(1, len(out)), terms, plan.n_sums, None if bias is None else bias.view(1, len(bias)))


@staged
def network(plan: Plan, memory: Block, weights: Block) -> None:
    """The energy less the intercept, as `Model.forward` gives it. The features are replaced by its gradient.

    `weights` holds in turn: 1 if the element has an isolated energy, and that energy less the intercept; the features'
    means; and each layer's [inputs, outputs] matrix and its bias.
    """
    work = plan.work(memory)
    sizes = list(itertools.pairwise((*plan.widths, 1)))
    lone, mean, *parts = weights.carve((2,), plan.widths[:1], *(shape for size in sizes for shape in (size, size[1:])))
    matrices, biases = parts[::2], parts[1::2]
    features, layers = work.layers[0], [*work.layers, work.results[ENERGY : ENERGY + 1]]

    loneliness = maximum(1 - features[0] * (1 / plan.lone_count), 0) * lone[0]
    share = work.results[SHARE] = loneliness * loneliness * loneliness
    for k in repeat(len(features)):
        features[k] -= mean[k]
    for n, (matrix, bias) in enumerate(zip(matrices, biases, strict=True)):
        _multiply(plan, layers[n + 1], layers[n], matrix, bias)
        for k in repeat(len(bias) if n < len(plan.hidden) else 0):
            total = layers[n + 1][k]
            sigmoid = 1 / (1 + exp(0 - total))
            silu = layers[n + 1][k] = total * sigmoid
            work.slopes[n][k] = sigmoid + silu * (1 - sigmoid)

    for k in repeat(plan.widths[-1]):
        work.layers[-1][k] = (1 - share) * matrices[-1][k, 0]
    for n in reversed(range(len(plan.hidden))):
        for k in repeat(plan.hidden[n]):
            layers[n + 1][k] *= work.slopes[n][k]
        _multiply(plan, layers[n], layers[n + 1], matrices[n].transposed())
    features[0] += (work.results[ENERGY] - lone[1]) * loneliness * loneliness * (3 / plan.lone_count)
