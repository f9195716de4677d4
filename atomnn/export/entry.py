"""The one function that the C library calls. It strings together the kernels that the calculator runs."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from atomnn.electrostatics import flow
from atomnn.engine.guard import COMPOSITION, add_to_totals, judge
from atomnn.engine.heat import add_to_sites
from atomnn.engine.repulsion import apply_repulsion, atoms_in_repulsion, in_parts, moved
from atomnn.export.tables import Tables
from atomnn.geometry.sorting import into_tiles
from atomnn.geometry.verlet import SkinList
from atomnn.jit.arrays import at
from atomnn.jit.directories import unpacked
from atomnn.jit.launch import allocating_inner, kernel, named_for
from atomnn.jit.staging import Static
from atomnn.kernels.cpu.arguments import AtomResults, Request, Tape, results_for
from atomnn.kernels.cpu.passes import compiled
from atomnn.kernels.cpu.plan import Plan
from atomnn.safeguards.uncertainty import expected_error

# The words of a call, which are counts and addresses, and its tasks. atomnn.c gets both lists in a generated header.
WORDS = (
    *("tables", "n_atoms", "n_sites", "longest", "species", "offsets", "neighbors", "positions"),
    *("energies", "forces", "virials", "flux_virials", "signals", "totals", "doubts", "uncertainties"),
    *("n_inputs", "n_outputs", "inputs", "outputs", "d_outputs", "flows", "dipoles", "potentials", "field"),
    *("bond_offsets", "bond_others", "bond_sources", "bond_vectors"),
)
# With electrostatics, a step is find_outputs, find_flows and compute. Between them the caller fills in the ghosts.
TASKS = "compute", "compute_with_flux", "check", "uncertainties", "find_outputs", "find_flows"
_CALL = np.dtype([(name, np.int64) for name in WORDS])
_WITH_FLUX, _CHECK, _UNCERTAINTIES, _OUTPUTS, _FLOWS = range(1, 6)


@allocating_inner
def _results(call: Any, forces: np.ndarray) -> AtomResults:
    """The fields that C does not show lie in `signals`, eight words for each atom."""
    n, row = call.n_atoms, 8 * call.n_atoms
    return AtomResults(
        energies=at(call.energies, (n,), np.float64),
        outputs=at(call.outputs, (n, call.n_outputs), np.float64),
        virials=at(call.virials, (n, 6), np.float64),
        unmet_species=at(call.signals, (n,), np.int64),
        nearest=at(call.signals + row, (n,), np.float64),
        novelty=at(call.signals + 2 * row, (n,), np.float64),
        packing=at(call.signals + 3 * row, (n,), np.float64),
        imbalance=at(call.signals + 4 * row, (n,), np.float64),
        counts=at(call.signals + 5 * row, (n,), np.float64),
        squeezed=at(call.signals + 6 * row, (n,), np.bool_),
        below_floor=at(call.signals + 7 * row, (n,), np.bool_),
        forces=forces,
    )


@allocating_inner
def _pairs(call: Any, species: np.ndarray) -> SkinList:
    offsets = at(call.offsets, (call.n_atoms + 1,), np.int64)
    return SkinList(
        positions=at(call.positions, (call.n_sites, 3), np.float64),
        species=species,
        shifts=at(0, (0, 3), np.float64),
        offsets=offsets,
        neighbors=at(call.neighbors, (offsets[-1],), np.uint32),
        shift_index=at(0, (0,), np.uint32),
        tiles=into_tiles(species[: call.n_atoms]),
        longest=call.longest,
    )


@allocating_inner
def _bonds(call: Any, inverses: np.ndarray) -> flow.Bonds:
    """They last from task to task, in room for one more than all pairs."""
    room = at(call.offsets, (call.n_atoms + 1,), np.int64)[-1] + 1
    return flow.Bonds(
        inverses=inverses,
        offsets=at(call.bond_offsets, (call.n_atoms + 1,), np.int64),
        others=at(call.bond_others, (room,), np.uint32),
        sources=at(call.bond_sources, (room,), np.int64),
        vectors=at(call.bond_vectors, (room, 4), np.float64),
    )


def _networks(*_: Any) -> None:
    """`passes.forward` on one thread. Numba cannot cache a function that holds a kernel in its closure."""


@overload(_networks, strict=False)
def _(plan: Any, tables: Any, pairs: Any, request: Any, results: Any) -> Callable[..., None]:
    forward, real = compiled(plan.value).forward, np.dtype(plan.value.dtype).type

    def call(plan: Any, tables: int, pairs: SkinList, request: Request, results: AtomResults) -> None:
        no_tape, tasks = Tape(at(0, (0,), real), pairs.offsets[:0]), np.zeros(2, np.int64)
        forward(tables, pairs, request, no_tape, results, tasks, np.int64(0))

    return call


@allocating_inner
def _request(call: Any, d_outputs: np.ndarray, pullback: bool, by_pair: bool, mark_squeezed: bool) -> Request:
    inputs = at(call.inputs, (1, call.n_inputs), np.float64)
    return Request(inputs, d_outputs, bool(pullback), bool(by_pair), bool(mark_squeezed))


@allocating_inner
def _rows(d_outputs: np.ndarray, atoms: np.ndarray, first: int) -> np.ndarray:
    """Those of some atoms, with zeros before the column `first`."""
    rows = np.zeros((len(atoms), d_outputs.shape[1]))
    for n in range(len(atoms)):
        for k in range(first, d_outputs.shape[1]):
            rows[n, k] = d_outputs[min(atoms[n], len(d_outputs) - 1), k]
    return rows


def entry(plan: Plan, like: Tables) -> Callable[..., Any]:
    """For the models that have this plan. The arrays that it adds to come as zeros."""
    sizes, kind = Static(plan), Static(numba.typeof(like))

    def run(task: int, address: int) -> int:
        call = at(address, (1,), _CALL)[0]
        tables, n_atoms, species = (
            unpacked(call.tables, kind),
            call.n_atoms,
            at(call.species, (call.n_sites,), np.int64),
        )
        forces, short_range = at(call.forces, (call.n_sites, 3), np.float64), tables.short_range
        totals = at(call.totals, (COMPOSITION + len(tables.error_laws),), np.float64)
        results, zero = _results(call, forces), np.int64(0)
        if task == _CHECK:
            return judge(tables.guard, species, results, zero, n_atoms, totals, at(call.doubts, (n_atoms,), np.int32))
        if task == _UNCERTAINTIES:
            errors = at(call.uncertainties, (n_atoms,), np.float64)
            for i in range(n_atoms):
                if species[i] >= 0:
                    law = tables.error_laws[species[i]]
                    errors[i] = expected_error(law, results.novelty[i], results.packing[i], forces[i])
            return 0

        bonds, has_charges = _bonds(call, tables.inverse_squares), call.n_outputs > 1
        outputs = at(call.outputs, (call.n_sites, call.n_outputs), np.float64)
        if task == _FLOWS:
            flows, dipoles = at(call.flows, (n_atoms,), np.float64), at(call.dipoles, (n_atoms, 3), np.float64)
            flow.add_flows(bonds, outputs, flows, dipoles)
            return 0

        pairs, by_pair, is_last = _pairs(call, species), task == _WITH_FLUX, task != _OUTPUTS
        potentials, field = at(call.potentials, (call.n_sites,), np.float64), at(call.field, (1, 3), np.float64)
        d_outputs = at(call.d_outputs, (n_atoms if has_charges else 1, call.n_outputs), np.float64)
        for i in range(len(d_outputs)):
            d_outputs[i, 0] = 1
        if not is_last:
            flow.choose_bonds(pairs, tables.inverse_squares[-1] ** -0.5, bonds.offsets, bonds.sources)
            flow.measure_bonds(pairs, bonds)
        elif has_charges:
            flow.add_output_gradient(bonds, potentials, field, d_outputs)
        if by_pair:
            results = _results(call, np.zeros((len(pairs.neighbors), 3)))
        for i in range(n_atoms):
            results.unmet_species[i] = -1
        _networks(sizes, call.tables, pairs, _request(call, d_outputs, is_last, by_pair, True), results)
        for atoms in in_parts(atoms_in_repulsion(short_range, species, results), pairs.longest):
            seen, others = moved(short_range, pairs, atoms), forces[:0]
            for first in range(int(has_charges), -1, -1):  # The gradient of the other outputs alone, and then of all
                again = _request(call, _rows(d_outputs, atoms, first), True, True, False)
                found = results_for(seen, again)
                _networks(sizes, call.tables, seen, again, found)
                others = found.forces if first else others
            apply_repulsion(short_range, pairs, atoms, (found, others, again.d_outputs), by_pair, results)
        if not is_last:
            return 0
        if has_charges:
            flow.add_flow_forces(bonds, outputs, potentials, field, (forces, results.virials))
        if by_pair:
            add_to_sites(pairs, results.forces, forces, at(call.flux_virials, (call.n_sites, 3, 3), np.float64))
        add_to_totals(tables.guard, species, results, zero, n_atoms, totals)
        return 0

    return kernel(named_for(plan, run), allocates=True)
