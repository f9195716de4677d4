"""The stages of `kernels.stages` on a tile's `Work`. Each gradient takes the place of what it belongs to."""

from atomnn.engine.fused.plan import VIRIAL, Plan
from atomnn.jit.staging import Block, Value, staged
from atomnn.kernels.stages import density, features
from atomnn.kernels.stages.density import SLOT_WIDTH


def _weights(plan: Plan, mixing: Block) -> Block:
    return mixing.view(-1, plan.channels.degree + 1, plan.n_radial, plan.channels.n_channels)


@staged
def expand(plan: Plan, memory: Block, group: Value, slots: Block, depth: Value, constants: Block) -> None:
    work = plan.work(memory)
    density.expand(work.densities[group], slots.view(-1, SLOT_WIDTH), depth, constants, work.functions)


@staged
def mix(plan: Plan, memory: Block, mixing: Block, groups: Block, n_groups: Value, bias: Block) -> None:
    work = plan.work(memory)
    features.mix(plan.channels, work.channels, work.densities, _weights(plan, mixing), groups, n_groups, bias)


@staged
def invariants(plan: Plan, memory: Block) -> None:
    work = plan.work(memory)
    squares = features.cubic_part(plan.channels, work.channels)
    features.invariants(plan.channels, work.layers[0], work.channels, squares, work.functions.harmonics)


@staged
def invariants_gradient(plan: Plan, memory: Block) -> None:
    work = plan.work(memory)
    squares = features.cubic_part(plan.channels, work.channels)
    features.invariants_gradient(plan.channels, work.channels, work.layers[0], work.channels, squares.__getitem__)


@staged
def mix_gradient(plan: Plan, memory: Block, mixing: Block, element: Value) -> None:
    """For the neighbours of one element, in the place of the first group's density."""
    work = plan.work(memory)
    features.mix_gradient(plan.channels, work.densities[0], work.channels, _weights(plan, mixing)[element])


@staged
def expand_gradient(plan: Plan, memory: Block, slots: Block, depth: Value, constants: Block) -> None:
    work, slots = plan.work(memory), slots.view(-1, SLOT_WIDTH)
    density.expand_gradient(work.densities[0], slots, depth, constants, work.functions, work.results[VIRIAL:])
