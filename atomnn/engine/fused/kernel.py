"""The fused kernel. A tile of atoms of one element goes from its pair vectors to its forces while it is in cache."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from atomnn.engine.fused.descriptor import expand, expand_gradient, invariants, invariants_gradient, mix, mix_gradient
from atomnn.engine.fused.network import network
from atomnn.engine.fused.novelty import measured, novelty, packing
from atomnn.engine.fused.plan import (
    COUNT,
    ENERGY,
    IMBALANCE,
    N_RESULTS,
    NOVELTY,
    PACKING,
    SHARE,
    SQUEEZE,
    VIRIAL,
    Plan,
)
from atomnn.engine.results import MOST_NOVELTY, AtomResults
from atomnn.geometry.verlet import SkinList
from atomnn.jit.lanes import WIDTH, as_floats, as_rows, empty
from atomnn.jit.launch import kernel, named_for
from atomnn.jit.staging import Static
from atomnn.jit.tiles import inner, unsigned
from atomnn.kernels.stages.density import SLOT_WIDTH

_RUNS_PER_THREAD = 4


class Weights(NamedTuple):
    """A model's numbers, with the whitening, the features' scale and the slope folded in.

    cutoff:    in float64, so that the kernel and the neighbour list agree on which pairs are within it
    constants: [3] 1/r_c, r_c and `Repulsion.crowding`
    mixing:    [element, neighbouring element · l · k · channel]
    bias:      [element, channel]
    networks:  [element, ...] as `network.network` takes them
    offsets:   [element, 3] float64: the intercept, the isolated energy and the floor
    met:       [element, neighbouring element] as in `Coverage`
    surveyed:  [element, neighbouring element, 2] `Repulsion.onset` over r_c, and `Packing.sizes`
    novelty:   [element, ...] as `novelty.novelty` takes them
    packing:   [element, ...] as `novelty.packing` takes them
    """

    cutoff: float
    constants: np.ndarray
    mixing: np.ndarray
    bias: np.ndarray
    networks: np.ndarray
    offsets: np.ndarray
    met: np.ndarray
    surveyed: np.ndarray
    novelty: np.ndarray
    packing: np.ndarray


@inner
def gather(
    pairs: SkinList,
    atoms: np.ndarray,
    cutoff: float,
    slots: np.ndarray,
    sources: np.ndarray,
    counts: np.ndarray,
    nearest: np.ndarray,
) -> None:
    """Put the vectors within the cutoff into slots[element, slot, axis, lane], and their pairs into `sources`."""
    positions, shifts, room = as_rows(pairs.positions, (3,)), as_rows(pairs.shifts, (3,)), slots.shape[1]
    vectors, origins = as_rows(slots, (SLOT_WIDTH, WIDTH)), as_rows(sources, (WIDTH,))
    for lane in range(unsigned(WIDTH)):
        i, cursors, shortest, kind, slot = atoms[lane], counts[lane], np.inf, unsigned(0), unsigned(0)
        for element in range(len(cursors)):
            cursors[element] = element * room
        if i >= 0:
            x0, y0, z0 = positions[i, 0], positions[i, 1], positions[i, 2]
            for pair in range(unsigned(pairs.offsets[i]), unsigned(pairs.offsets[i + 1])):
                j = pairs.neighbors[pair]
                x, y, z = positions[j, 0] - x0, positions[j, 1] - y0, positions[j, 2] - z0
                if len(pairs.shift_index):  # `pair_vector`, with less to load
                    shift = pairs.shift_index[pair]
                    x, y, z = x + shifts[shift, 0], y + shifts[shift, 1], z + shifts[shift, 2]
                square = x * x + y * y + z * z
                shortest = square if square < shortest else shortest
                if len(cursors) > 1:  # The only element's cursor stays in a register.
                    kind = unsigned(pairs.species[j])
                    slot = cursors[kind]
                # A pair beyond the cutoff is written too, and then overwritten: a branch would be mispredicted.
                vectors[slot, 0, lane], vectors[slot, 1, lane], vectors[slot, 2, lane] = x, y, z
                origins[slot, lane] = pair
                slot = cursors[kind] = slot + unsigned(square < cutoff * cutoff)
            nearest[i] = np.sqrt(shortest) if shortest < cutoff * cutoff else np.inf
        for element in range(len(cursors)):
            cursors[element] -= unsigned(element * room)


@inner
def pad(slots: np.ndarray, counts: np.ndarray, cutoff: float) -> int:
    """Fill up a group with pairs beyond the cutoff, which add nothing. Returns its number of slots."""
    depth = 0
    for lane in range(WIDTH):
        depth = max(depth, int(np.int64(counts[lane])))
    for lane in range(WIDTH):
        for slot in range(counts[lane], unsigned(depth)):
            slots[slot, 0, lane], slots[slot, 1, lane], slots[slot, 2, lane] = 2 * cutoff, 0, 0
    return depth


@inner
def scatter(
    pairs: SkinList,
    atoms: np.ndarray,
    slots: np.ndarray,
    sources: np.ndarray,
    counts: np.ndarray,
    out: np.ndarray,
    by_pair: bool,
) -> None:
    """Add a group's forces to those of the atoms, or write ∂E/∂r of each pair."""
    gradients, origins, rows = as_rows(slots, (SLOT_WIDTH, WIDTH)), as_rows(sources, (WIDTH,)), as_rows(out, (3,))
    for lane in range(unsigned(WIDTH)):
        fx = fy = fz = 0.0
        for slot in range(counts[lane]):
            x, y, z = gradients[slot, 0, lane], gradients[slot, 1, lane], gradients[slot, 2, lane]
            pair = origins[slot, lane]
            if by_pair:
                rows[pair, 0], rows[pair, 1], rows[pair, 2] = x, y, z
            else:
                j = pairs.neighbors[pair]
                rows[j, 0], rows[j, 1], rows[j, 2] = rows[j, 0] - x, rows[j, 1] - y, rows[j, 2] - z
                fx, fy, fz = fx + x, fy + y, fz + z
        if counts[lane] and not by_pair:
            i = atoms[lane]
            rows[i, 0], rows[i, 1], rows[i, 2] = rows[i, 0] + fx, rows[i, 1] + fy, rows[i, 2] + fz


@cache
def compiled(plan: Plan) -> Callable[..., Any]:
    """The kernel for one size of model."""
    sizes, fixed_work, density_size = Static(plan), plan.fixed_work, plan.n_harmonics * plan.n_radial

    def evaluate(
        weights: Weights,
        pairs: SkinList,
        by_pair: bool,
        mark_squeezed: bool,
        results: AtomResults,
        thread: int,
        n_threads: int,
    ) -> bool:
        """Fill this thread's share of the results, and tell whether `repelling.atoms_in_repulsion` would pass them all.

        Their forces are this thread's own, unless `by_pair`.
        """
        constants, n_elements, room = weights.constants, len(weights.met), pairs.longest + 1
        work = as_floats(empty(fixed_work + n_elements * density_size, 1, constants))
        slots = as_rows(as_floats(empty(n_elements * room, SLOT_WIDTH, constants)), (room, SLOT_WIDTH, WIDTH))
        sources, counts = np.empty((n_elements, room, WIDTH), np.uint64), np.empty((WIDTH, n_elements), np.uint64)
        groups, depths = np.empty(n_elements, np.int64), np.empty(n_elements, np.int64)

        # Runs of tiles keep threads off each other's cache lines, and several runs each share out unlike elements.
        n_runs, is_final = _RUNS_PER_THREAD * n_threads, True
        for tile in range(len(pairs.tiles)):
            if tile * n_runs // len(pairs.tiles) % n_threads != thread:
                continue
            atoms = pairs.tiles[tile]
            element, n_groups = pairs.species[atoms[0]], 0
            gather(pairs, atoms, weights.cutoff, slots, sources, counts, results.nearest)
            for row in range(SQUEEZE, N_RESULTS):
                for lane in range(WIDTH):
                    work[row, 0, lane] = 0
            for other in range(n_elements):
                depth = pad(slots[other], counts[:, other], weights.cutoff)
                if depth:
                    expand(sizes, work, n_groups, slots[other], depth, constants)
                    measured(sizes, work, slots[other], depth, weights.surveyed[element, other])
                    groups[n_groups], depths[n_groups] = other, depth
                    n_groups += 1
            mix(sizes, work, weights.mixing[element], groups, n_groups, weights.bias[element])
            invariants(sizes, work)
            novelty(sizes, work, weights.novelty[element])
            packing(sizes, work, weights.packing[element])
            network(sizes, work, weights.networks[element])
            invariants_gradient(sizes, work)
            for lane in range(WIDTH):
                if mark_squeezed and (work[SQUEEZE, 0, lane] > 0 or work[COUNT, 0, lane] > constants[2]):
                    results.squeezed[atoms[lane]] = True
                    for other in range(n_elements):
                        counts[lane, other] = 0
            for group in range(n_groups):
                other = groups[group]
                mix_gradient(sizes, work, weights.mixing[element], other)
                expand_gradient(sizes, work, slots[other], depths[group], constants)
                scatter(pairs, atoms, slots[other], sources[other], counts[:, other], results.forces, by_pair)
                if not weights.met[element, other]:
                    for lane in range(WIDTH):
                        if counts[lane, other]:
                            results.unmet_species[atoms[lane]] = other

            intercept, isolated, floor = (
                weights.offsets[element, 0],
                weights.offsets[element, 1],
                weights.offsets[element, 2],
            )
            for lane in range(WIDTH):
                i = atoms[lane]
                if i >= 0:
                    share = np.float64(work[SHARE, 0, lane])
                    results.energies[i] = (1 - share) * (work[ENERGY, 0, lane] + intercept) + share * isolated
                    distance = np.float64(work[NOVELTY, 0, lane])
                    results.novelty[i] = distance if distance < MOST_NOVELTY else MOST_NOVELTY
                    results.packing[i], results.imbalance[i] = work[PACKING, 0, lane], work[IMBALANCE, 0, lane]
                    results.counts[i] = work[COUNT, 0, lane]
                    for component in range(6):
                        results.virials[i, component] = work[VIRIAL + component, 0, lane]
                    is_final &= results.energies[i] >= floor and results.nearest[i] < np.inf and not results.squeezed[i]
        return is_final

    return kernel(named_for(plan, evaluate))
