"""The kernels of `passes` on a batch whose pairs are listed, with weights that are being trained."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from atomnn.geometry.environments import FrameArrays
from atomnn.geometry.sorting import into_tiles
from atomnn.geometry.verlet import SkinList
from atomnn.jit.arrays import CACHE_LINE
from atomnn.jit.directories import Directory
from atomnn.jit.launch import expect_shapes
from atomnn.jit.processor import WIDTH
from atomnn.jit.tasks import share
from atomnn.kernels.cpu.arguments import (
    AtomResults,
    Backward,
    Monitor,
    Request,
    Tape,
    Weights,
    blank_results,
    tables_type,
)
from atomnn.kernels.cpu.lists import Lists, cut_into_runs, fill
from atomnn.kernels.cpu.passes import N_UNIT_ARRAYS, compiled
from atomnn.kernels.cpu.plan import Plan
from atomnn.kernels.cpu.whitening import Gradients, Whitened, collect, fold
from atomnn.kernels.stages.network import ROW, SUMS, UNITS


class BatchKernels:
    """It sees the weights as they are at each `load`, since it shares their memory.

    The tape holds at most `max_atoms` atoms. What the backward pass needs of a larger batch is computed again.
    The results have the same bits on any number of threads.
    """

    def __init__(self, plan: Plan, weights: Weights, density: Whitened, max_atoms: int, threads: int) -> None:
        self._plan, self._weights, self._density, self._threads = plan, weights, density, threads
        self._n_elements, self._n_outputs = len(weights.slopes), int(weights.levels[-2, UNITS])
        self._n_inputs = int(weights.levels[0, UNITS]) - plan.channels.n_features
        self._passes, self._most_tiles = compiled(plan), max_atoms // WIDTH + self._n_elements
        self._tape_rows = plan.rows[0] + N_UNIT_ARRAYS * int(weights.levels[-1, ROW]), plan.rows[1]
        self._memory = none = np.empty(0, plan.dtype)
        tables = weights._replace(cutoff=np.inf), Monitor(0.0, np.empty(0, bool), none, none, none)
        self._tables, self._no_results = Directory(tables, tables_type(plan.dtype)), blank_results(0, 0, 0)
        self._room: tuple[int, ...] = 0, 0, 0
        n_sums = weights.levels[-1, SUMS] + self._n_elements * math.prod(plan.mixing_sums)
        self._sums, self._energy_alone = np.empty((0, n_sums, WIDTH), plan.dtype), np.eye(1, self._n_outputs)

    def load(self, atoms: FrameArrays) -> None:
        """Turn to these atoms. The arrays of `pairs` may be longer than they need."""
        self._sizes, self._inputs = atoms.sizes, atoms.inputs.astype(np.float64)
        expect_shapes(inputs=(self._inputs, (self._sizes[0], self._n_inputs)))
        if (room := tuple(map(max, self._room, self._sizes))) != self._room:
            self._room, self._lists = room, Lists.empty(self._n_elements, *room)
        tiles, lists, empty = into_tiles(atoms.species), self._lists, self._no_results.forces
        longest = fill(atoms[:5], tiles, self._tape_rows, lists)
        self.pairs = SkinList(empty, *lists[:4], lists.neighbors[:0], tiles, longest)
        self._chunks = list(itertools.pairwise([*range(0, len(tiles), self._most_tiles), len(tiles)]))
        self._on_tape: tuple[int, int] | None = None
        fold(lists.present, self._density, self._weights.mixing, self._weights.bias)

    def outputs(self) -> np.ndarray:
        """[atoms, outputs]"""
        return self._forward(Request(self._inputs, self._energy_alone, False, True, False), False).outputs

    def pullback(self, d_outputs: np.ndarray | None = None, keep: bool = False) -> AtomResults:
        """With the gradient of Σ d_outputs · outputs, or of the energy, by pair. The next two methods need `keep`."""
        rows = self._energy_alone if d_outputs is None else self._by_output(d_outputs)
        return self._forward(Request(self._inputs, rows, True, True, False), keep)

    def pushforward(self, pair_changes: np.ndarray) -> np.ndarray:
        """[atoms, outputs] the change in the outputs for these [pairs, 3] changes in the pair vectors."""
        self._backward(pair_changes, out := np.empty((len(self._inputs), self._n_outputs)), None)
        return out

    def backward(self, weights: np.ndarray, pair_changes: np.ndarray, out: Gradients) -> None:
        """Add the gradient of Σ weights · outputs + Σ pair_changes · (what the last `pullback` gave)."""
        self._backward(pair_changes, self._by_output(weights), out)

    def densities(self) -> np.ndarray:
        """[sublists, lm · k] for a batch of at most `max_atoms` atoms."""
        assert len(self._chunks) == 1
        self._forward(Request(self._inputs, self._energy_alone, False, True, False), True)
        windows = np.lib.stride_tricks.sliding_window_view(self._memory, (self._tape_rows[1] - 1) * WIDTH + 1)
        return windows[self._lists.groups[: self._sizes[1]], ::WIDTH]

    def _by_output(self, rows: np.ndarray) -> np.ndarray:
        expect_shapes(by_output=(rows, (len(self._inputs), self._n_outputs)))
        return np.ascontiguousarray(rows, np.float64)

    def _new_results(self) -> AtomResults:
        """Only the fields that the kernel fills when it has no `Monitor`."""
        n_atoms, _, n_pairs = self._sizes
        atoms = np.empty(n_atoms), np.empty((n_atoms, self._n_outputs)), np.empty((n_atoms, 6))
        return AtomResults._make((*atoms, *self._no_results[3:-1], np.empty((n_pairs, 3))))

    def _forward(self, request: Request, keep: bool) -> AtomResults:
        results = self._new_results()
        if keep:
            self._request = request
            for chunk in self._chunks:
                self._record(chunk, results)
        else:
            arguments = self._tables.address, self.pairs, request, Tape(self._memory, self._lists.starts[:0]), results
            share(self._passes.forward, len(self.pairs.tiles), self._threads, *arguments)
        return results

    def _record(self, chunk: tuple[int, int], results: AtomResults) -> None:
        (first, stop), pairs, starts, self._on_tape = chunk, self.pairs, self._lists.starts, chunk
        if len(self._chunks) > 1:
            pairs, starts = pairs._replace(tiles=pairs.tiles[first:stop]), starts[first : stop + 1] - starts[first]
        if (size := starts.item(stop - first) * WIDTH) > len(self._memory):
            self._memory = _aligned(np.empty, size, self._plan.dtype)
        self._recorded = pairs, Tape(self._memory, starts)
        arguments = self._tables.address, pairs, self._request, self._recorded[1], results
        share(self._passes.forward, stop - first, self._threads, *arguments)

    def _backward(self, pair_changes: np.ndarray, by_output: np.ndarray, out: Gradients | None) -> None:
        assert self._on_tape
        assert self._request.pullback
        expect_shapes(pair_changes=(pair_changes, (self._sizes[2], 3)))
        pair_changes = np.ascontiguousarray(pair_changes, self._memory.dtype)
        for chunk in reversed(self._chunks):
            if chunk != self._on_tape:
                self._record(chunk, self._new_results())
            pairs, tape = self._recorded
            runs = np.empty((2, len(pairs.tiles) + 1), np.int64)
            n_runs = cut_into_runs(pairs.species, pairs.tiles, runs)
            if out is not None and n_runs > len(self._sums):
                shape = n_runs, *self._sums.shape[1:]
                self._sums = _aligned(np.zeros, math.prod(shape), self._plan.dtype).reshape(shape)
            job = Backward(
                runs[0, : n_runs + 1], pair_changes, by_output, self._sums[:0] if out is None else self._sums
            )
            share(self._passes.backward, n_runs, self._threads, self._tables.address, pairs, tape, job)
            if out is not None:
                self._on_tape = 0, 0  # The gradients have taken the place of what it held.
                collect(self._lists.present, runs[1, :n_runs], self._weights.levels, self._sums, out)


def _aligned(allocate: Callable[..., np.ndarray], size: int, dtype: str) -> np.ndarray:
    """Floats that start on a cache line."""
    memory = allocate(size + CACHE_LINE, dtype)
    return memory[-memory.ctypes.data % CACHE_LINE // memory.itemsize :][:size]
