"""The stage that takes a tile's features through its element's network, and their gradient back."""

import itertools

from atomnn.engine.fused.plan import ENERGY, SHARE, Plan
from atomnn.jit.products import multiply
from atomnn.jit.staging import Block, repeat, staged
from atomnn.kernels.stages.network import loneliness_of, silu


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

    loneliness = loneliness_of(features[0], plan.lone_count) * lone[0]
    share = work.results[SHARE] = loneliness * loneliness * loneliness
    for k in repeat(len(features)):
        features[k] -= mean[k]
    for n, (matrix, bias) in enumerate(zip(matrices, biases, strict=True)):
        multiply(layers[n + 1], layers[n], matrix, bias)
        for k in repeat(len(bias) if n < len(plan.hidden) else 0):
            layers[n + 1][k], work.slopes[n][k], _ = silu(layers[n + 1][k])

    for k in repeat(plan.widths[-1]):
        work.layers[-1][k] = (1 - share) * matrices[-1][k, 0]
    for n in reversed(range(len(plan.hidden))):
        for k in repeat(plan.hidden[n]):
            layers[n + 1][k] *= work.slopes[n][k]
        multiply(layers[n], layers[n + 1], matrices[n].transposed())
    features[0] += (work.results[ENERGY] - lone[1]) * loneliness * loneliness * (3 / plan.lone_count)
