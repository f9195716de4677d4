"""What the kernels of `passes` take and fill."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types
from numba.extending import register_jitable

from atomnn.geometry.verlet import SkinList


class Weights(NamedTuple):
    """A model's numbers. Those with several axes are flat, and all but the float64 ones have the plan's precision.

    cutoff:     float64, so that the kernel and the neighbour list agree on which pairs are within it.
                If it is infinite, the list holds the pairs' vectors, and all are taken.
    constants:  [3] 1/r_c, r_c and `Architecture.lone_count`
    mixing:     [element, neighbouring element, l, k, channel] and
    bias:       [element, channel] as in `Mixing`
    mean:       [element, feature] and
    scale:      [element, feature] which standardise the features
    levels:     and
    parameters: as in `stages.network`
    slopes:     [element]
    intercepts: [element] float64
    isolated:   [element] float64 energies of lone atoms, or NaN
    """

    cutoff: Any
    constants: Any
    mixing: Any
    bias: Any
    mean: Any
    scale: Any
    levels: Any
    parameters: Any
    slopes: Any
    intercepts: Any
    isolated: Any


class Monitor(NamedTuple):
    """The flat tables from which the guard's signals follow. If they are empty, no signal is computed.

    crowding: that of `Repulsion`
    met:      [element, neighbouring element] as in `Coverage`
    pairs:    [element, neighbouring element, 2] `Repulsion.onset` over r_c, and `Packing.sizes`
    novelty:  [element, ...] as `novelty.novelty` takes them
    packing:  [element, ...] as `novelty.packing` takes them
    """

    crowding: Any
    met: Any
    pairs: Any
    novelty: Any
    packing: Any


@cache
def tables_type(dtype: str) -> Any:
    """Numba's, of the pair of `Weights` and `Monitor` in one precision."""
    real, double = from_dtype(np.dtype(dtype))[::1], types.float64[::1]
    weights = [types.float64, *[real] * 5, types.int64[:, ::1], real, real, double, double]
    monitor = [types.float64, types.boolean[::1], real, real, real]
    return types.Tuple([types.NamedTuple(weights, Weights), types.NamedTuple(monitor, Monitor)])


class Request(NamedTuple):
    """What is asked of the networks. An array with a single row serves all atoms.

    inputs:        [atoms, inputs] float64, those of each atom's frame
    d_outputs:     [atoms, outputs] float64 weights of the outputs in the sum E that is differentiated
    pullback:      whether to differentiate at all
    by_pair:       whether to give ∂E/∂(pair vector) in place of the forces
    mark_squeezed: whether an atom on which the repulsion acts is marked, so that its pairs exert no force
    """

    inputs: np.ndarray
    d_outputs: np.ndarray
    pullback: bool
    by_pair: bool
    mark_squeezed: bool


class Tape(NamedTuple):
    """Where the forward pass leaves each tile's `Work` for the backward one: from row `starts[tile]` of the memory.

    With no starts, nothing is kept.
    """

    memory: np.ndarray
    starts: np.ndarray


class Backward(NamedTuple):
    """What is asked of the backward pass.

    runs:         the first tile of each task, and then the number of tiles. A run has one element.
    pair_changes: [pairs, 3]
    by_output:    [atoms, outputs] float64 weights. If there are no sums, it receives the outputs' changes instead.
    sums:         [run, row, lane] to which the gradients are added, as `sequence.backward` lays them out
    """

    runs: np.ndarray
    pair_changes: np.ndarray
    by_output: np.ndarray
    sums: np.ndarray


class AtomResults(NamedTuple):
    """What an engine gives.

    energies:      [atoms] eV
    outputs:       [atoms, outputs] of the networks, of which the first is their part of the energy
    virials:       [atoms, 6] ∂(the atom's energy)/∂strain in eV, in Voigt order
    nearest:       [atoms] the distance to the nearest neighbour, or infinity if none is within the cutoff
    unmet_species: [atoms] the species of a neighbour that this atom's element never met in training, or −1
    novelty:       [atoms] as in `Uncertainty`
    packing:       [atoms] the distance in `Packing`
    imbalance:     [atoms] |Σ w r̂| / Σw, from 0 in a crystal to nearly 1 at the end of a dimer
    counts:        [atoms] the smooth count of neighbours
    squeezed:      [atoms] whether the repulsion acts
    below_floor:   [atoms] whether the energy is below the floor, and so levels off
    forces:        [sites, 3] eV/Å; or, if asked for by pair, [pairs, 3] ∂E/∂(pair vector)
    """

    energies: np.ndarray
    outputs: np.ndarray
    virials: np.ndarray
    nearest: np.ndarray
    unmet_species: np.ndarray
    novelty: np.ndarray
    packing: np.ndarray
    imbalance: np.ndarray
    counts: np.ndarray
    squeezed: np.ndarray
    below_floor: np.ndarray
    forces: np.ndarray


@register_jitable
def blank_results(n_atoms: int, n_outputs: int, n_forces: int) -> AtomResults:
    numbers, flags = np.zeros((6, n_atoms)), np.zeros((2, n_atoms), np.bool_)
    unmet_species = np.empty(n_atoms, np.int64)
    numbers[1], unmet_species[:] = np.inf, -1
    return AtomResults(
        energies=numbers[0],
        outputs=np.zeros((n_atoms, n_outputs)),
        virials=np.zeros((n_atoms, 6)),
        nearest=numbers[1],
        unmet_species=unmet_species,
        novelty=numbers[2],
        packing=numbers[3],
        imbalance=numbers[4],
        counts=numbers[5],
        squeezed=flags[0],
        below_floor=flags[1],
        forces=np.zeros((n_forces, 3)),
    )


@register_jitable
def results_for(pairs: SkinList, request: Request) -> AtomResults:
    n_forces = len(pairs.neighbors) if request.by_pair else len(pairs.species)
    return blank_results(len(pairs.offsets) - 1, request.d_outputs.shape[1], n_forces * request.pullback)
