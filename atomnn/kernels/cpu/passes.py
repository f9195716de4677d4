"""The two generated kernels. Each takes a tile of atoms through all of its stages while it is in cache.

`forward` gives several outputs for each atom, and in the same pass the pullback of `d_outputs` to the pairs. If those
depend on the outputs of all atoms, it is called twice. Forces and virials are linear in that pullback, so a loss on
them has the gradient of Σ (weights · outputs + d_outputs · the outputs' change) for some change in the pair vectors.
`backward` gives the outputs' change, and in the same pass that gradient.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from atomnn.geometry.verlet import SkinList
from atomnn.jit.arrays import as_rows, empty_rows
from atomnn.jit.directories import unpacked
from atomnn.jit.launch import allocating_inner, allocating_kernel, inner, named_for
from atomnn.jit.processor import WIDTH
from atomnn.jit.staging import Static
from atomnn.jit.tasks import claim, finish, wait
from atomnn.kernels.cpu import sequence
from atomnn.kernels.cpu.arguments import AtomResults, Backward, Monitor, Request, Tape, Weights, tables_type
from atomnn.kernels.cpu.plan import COUNT, ENDS, IMBALANCE, NOVELTY, PACKING, PAIR_SUMS, VIRIAL, Plan
from atomnn.kernels.cpu.tiles import Neighbors, gather, gather_rows, load, room_for, scatter, store
from atomnn.kernels.stages.network import ROW, Units
from atomnn.kernels.stages.novelty import MOST_NOVELTY

N_UNIT_ARRAYS = len(Units._fields)


class Passes(NamedTuple):
    """Both are for `tasks.share`, and compile when they are first called.

    `tables` is the address of a `Directory` of `tables_type`. A thread that finds no task left never reads it.
    """

    forward: Callable[..., None]
    backward: Callable[..., None]


class _Memory(NamedTuple):
    """A thread's own, and three rows of a `Work`: the frame's first input, the first output, and that one's delta."""

    spare: Any
    scratch: Any
    neighbors: Neighbors
    inputs: Any
    outputs: Any
    d_outputs: Any


@allocating_inner
def _allocate(sizes: tuple[int, ...], weights: Weights, pairs: SkinList, n_axes: int) -> _Memory:
    (n_features, before_units, n_density, n_scratch), n_elements, like = sizes, len(weights.slopes), weights.slopes
    outputs, n_units = before_units + weights.levels[-2, ROW], weights.levels[-1, ROW]
    spare = empty_rows(before_units + N_UNIT_ARRAYS * n_units + n_elements * n_density, like)
    scratch, neighbors = empty_rows(n_scratch + 2 * n_units + n_axes, like), room_for(pairs, n_elements, like)
    return _Memory(spare, scratch, neighbors, before_units + n_features, outputs, outputs + n_units)


@inner
def _numbers(weights: Weights, element: int, n_groups: int, is_kept: bool) -> tuple[Any, ...]:
    """For the functions of `sequence`."""
    real, isolated = weights.slopes.dtype.type, weights.isolated[element] - weights.intercepts[element]
    can_be_lone = not np.isnan(isolated)
    return element, n_groups, is_kept, real(can_be_lone), real(isolated if can_be_lone else 0.0)


@inner
def _store_energies(weights: Weights, atoms: np.ndarray, element: int, work: np.ndarray, out: AtomResults) -> None:
    """The end of `Model.outputs`, in float64."""
    for lane in range(WIDTH):
        i = atoms[lane]
        if i >= 0:
            energy = out.outputs[i, 0] * weights.slopes[element] + weights.intercepts[element]
            loneliness = np.float64(work[ENDS, lane])
            if loneliness > 0:
                share = loneliness * loneliness * loneliness
                energy = (1 - share) * energy + share * weights.isolated[element]
            out.energies[i] = out.outputs[i, 0] = energy


@inner
def _store_signals(
    monitor: Monitor, atoms: np.ndarray, element: int, tile: Neighbors, work: np.ndarray, mark: bool, out: AtomResults
) -> None:
    """The pairs of an atom that is marked as squeezed are dropped from the tile."""
    n_elements = len(tile.elements)
    for lane in range(WIDTH):
        i = atoms[lane]
        if i >= 0:
            novelty, nearest = np.float64(work[NOVELTY, lane]), np.inf
            out.novelty[i], out.counts[i] = novelty if novelty < MOST_NOVELTY else MOST_NOVELTY, work[COUNT, lane]
            out.packing[i], out.imbalance[i] = work[PACKING, lane], work[IMBALANCE, lane]
            out.squeezed[i] = mark and (work[PAIR_SUMS, lane] > 0 or work[COUNT, lane] > monitor.crowding)
            for other in range(n_elements):
                if tile.counts[lane, other]:
                    nearest = np.sqrt(tile.nearest[lane])
                    if out.squeezed[i]:
                        tile.counts[lane, other] = 0
                    elif not monitor.met[element * n_elements + other]:
                        out.unmet_species[i] = other
            out.nearest[i] = nearest


@inner
def forward_tiles(
    plan: Any,
    weights: Weights,
    monitor: Monitor,
    pairs: SkinList,
    request: Request,
    tape: Tape,
    results: AtomResults,
    own: _Memory,
    tasks: np.ndarray,
    tile: int,
) -> None:
    neighbors, is_kept = own.neighbors, len(tape.starts) > 0
    while tile < len(pairs.tiles):
        atoms, work = pairs.tiles[tile], as_rows(tape.memory, (WIDTH,))[tape.starts[tile] :] if is_kept else own.spare
        element, n_groups = pairs.species[atoms[0]], gather(pairs, atoms, weights, neighbors)
        memory, numbers = (work, own.spare, own.scratch), _numbers(weights, element, n_groups, is_kept)
        load(request.inputs, atoms, work, own.inputs)
        sequence.forward(plan, monitor, weights, neighbors, memory, numbers)
        store(results.outputs, atoms, work, own.outputs)
        _store_energies(weights, atoms, element, work, results)
        if len(monitor.met):
            _store_signals(monitor, atoms, element, neighbors, work, request.mark_squeezed, results)
        if request.pullback:
            load(request.d_outputs, atoms, work, own.d_outputs)
            sequence.pullback(plan, weights, neighbors, memory, numbers)
            store(results.virials, atoms, work, np.int64(VIRIAL))
            for group in range(n_groups):
                scatter(pairs, atoms, neighbors, neighbors.elements[group], results.forces, request.by_pair)
        tile = finish(tasks)


@inner
def backward_tiles(
    plan: Any,
    weights: Weights,
    pairs: SkinList,
    tape: Tape,
    job: Backward,
    own: _Memory,
    moves: Any,
    tasks: np.ndarray,
    run: int,
) -> None:
    neighbors, changes = own.neighbors, own.spare
    for row in range(own.inputs, own.outputs):
        for lane in range(WIDTH):
            changes[row, lane] = 0  # The frame's inputs do not change.
    while run < len(job.runs) - 1:
        for tile in range(job.runs[run], job.runs[run + 1]):
            atoms, work = pairs.tiles[tile], as_rows(tape.memory, (WIDTH,))[tape.starts[tile] :]
            n_groups, memory = gather(pairs, atoms, weights, neighbors), (work, changes, own.scratch)
            numbers = _numbers(weights, pairs.species[atoms[0]], n_groups, len(tape.starts) > 0)
            for group in range(n_groups):
                gather_rows(job.pair_changes, neighbors, group, moves)
            sequence.pushforward(plan, moves, weights, neighbors, memory, numbers)
            if len(job.sums):
                load(job.by_output, atoms, changes, own.d_outputs)
                sequence.backward(plan, job.sums[run], weights, neighbors, memory, numbers)
            else:
                for lane in range(WIDTH):
                    changes[own.outputs, lane] = changes[ENDS + 1, lane]
                store(job.by_output, atoms, changes, own.outputs)
        run = finish(tasks)


@cache
def compiled(plan: Plan) -> Passes:
    """The kernels for one plan."""
    static, kind, sizes = Static(plan), Static(tables_type(plan.dtype)), (plan.channels.n_features, *plan.rows)

    def forward(
        tables: int,
        pairs: SkinList,
        request: Request,
        tape: Tape,
        results: AtomResults,
        tasks: np.ndarray,
        awaited: int,
    ) -> None:
        """A task is one tile. Threads may share the results only `by_pair`."""
        tile = claim(tasks)
        if tile < len(pairs.tiles):
            weights, monitor = unpacked(tables, kind)
            own = _allocate(sizes, weights, pairs, len(monitor.novelty) // len(weights.mean))
            forward_tiles(static, weights, monitor, pairs, request, tape, results, own, tasks, tile)
        wait(tasks, awaited)

    def backward(tables: int, pairs: SkinList, tape: Tape, job: Backward, tasks: np.ndarray, awaited: int) -> None:
        """A task is a run, with sums of its own. So it does not matter which thread has it."""
        run = claim(tasks)
        if run < len(job.runs) - 1:
            weights, _ = unpacked(tables, kind)
            own = _allocate(sizes, weights, pairs, np.int64(0))
            moves = empty_rows(len(own.neighbors.slots), weights.slopes)
            backward_tiles(static, weights, pairs, tape, job, own, moves, tasks, run)
        wait(tasks, awaited)

    return Passes(allocating_kernel(named_for(plan, forward)), allocating_kernel(named_for(plan, backward)))
