"""The fused kernel's time by stage, the share of the core's peak that it reaches, and what its assembly holds.

Usage: stages.py MODEL [FILE]. It times about 4,096 atoms: rattled silicon, or copies of the first frame of FILE.
"""

import os
import sys
import tempfile

os.environ["OMP_NUM_THREADS"] = "1"
os.environ["NUMBA_CACHE_DIR"] = (cache := tempfile.TemporaryDirectory()).name  # The kernel is compiled with clocks.

import itertools
import re
import time

import ase.io
import numba
import numpy as np
from common import silicon, size
from llvmlite import ir
from numba.core import cgutils

import atomnn
from atomnn.engine.engines import Engine
from atomnn.engine.folding import plan_of
from atomnn.geometry.neighbors import find_neighbors
from atomnn.geometry.verlet import VerletList
from atomnn.jit import staging
from atomnn.jit.launch import inner
from atomnn.jit.processor import WIDTH
from atomnn.jit.staging import repeat, staged
from atomnn.kernels.cpu import passes
from atomnn.kernels.shapes import degree_block
from atomnn.kernels.stages import density, features, network, novelty
from atomnn.reading.labels import structure

# Name -> the module that holds it
STAGES = {"gather": passes, "expand": density, "add_pair_sums": novelty, "mix": features, "invariants": features}
STAGES |= {"novelty": novelty, "packing": novelty, "forward": network, "pullback": network}
STAGES |= {"invariants_gradient": features, "mix_gradient": features, "expand_gradient": density, "scatter": passes}
ticks = np.zeros(len(STAGES) + 1, np.int64)  # The last is the whole kernel.


def with_clock(stage, address):
    def add_clock(sign):
        builder, whole = staging._builder.get(), ir.IntType(64)  # noqa: SLF001
        clock = cgutils.get_or_insert_function(builder.module, ir.FunctionType(whole, []), "llvm.readcyclecounter")
        place = builder.inttoptr(whole(address), whole.as_pointer())
        builder.store(builder.add(builder.load(place), builder.mul(builder.call(clock, []), whole(sign))), place)

    is_compiled = hasattr(stage, "py_func")
    start, stop = (staged(own) if is_compiled else own for own in (lambda: add_clock(-1), lambda: add_clock(1)))

    def timed(*args):
        start()
        result = stage(*args)
        stop()
        return result

    return inner(timed) if is_compiled else timed


@staged
def multiply_adds(memory, turns):
    """Twelve independent chains that never touch memory."""
    factor, sums = memory[12], memory.registers(12)
    sums[:] = memory.view(12)
    for _ in repeat(turns):
        sums[:] = [value * factor + factor for value in sums]
    memory.view(12)[:] = sums


def fastest(function, rounds):
    """The seconds of the fastest call, and its ticks in each stage."""
    results = []
    for _ in range(rounds):
        ticks[:], start = 0, time.perf_counter()
        function()
        results.append((time.perf_counter() - start, ticks.tolist()))
    return min(results)


def work_per_atom(plan, widths, n_axes, pairs, sublists):
    """The multiply-adds in each stage's sums. Padding, basis functions and activations do not count."""
    shape, n_cubed = plan.channels, (plan.channels.cubic_degree + 1) ** 2
    blocks = [degree_block(shape, l) for l in range(shape.degree + 1)]
    mixing = sublists * plan.n_radial * sum((lm.stop - lm.start) * (c.stop - c.start) for lm, c in blocks)
    # On each circle of latitude: to its Fourier series and back, which two circles share, and the series' square
    cubic = 3 * shape.cubic_degree // 2 * (n_cubed + 3 * shape.cubic_degree**2 + 7) + n_cubed
    return {
        "expand": pairs * plan.density[0] * plan.n_radial,
        "mix": mixing,
        "invariants": plan.density[0] * shape.n_power * (shape.n_power + 1) / 2 + shape.n_cubic * cubic,
        "novelty": widths[0] * (n_axes + 2),
        **dict.fromkeys(("forward", "pullback"), sum(a * b for a, b in itertools.pairwise(widths))),
        "invariants_gradient": plan.density[0] * shape.n_power**2 + shape.n_cubic * n_cubed,
        "mix_gradient": mixing,
        "expand_gradient": pairs * plan.density[0] * 2 * plan.n_radial,
    }


potential = atomnn.load(sys.argv[1])
atoms = ase.io.read(sys.argv[2], 0) if sys.argv[2:] else silicon(8)
frame = structure(atoms * round((size(4096, 32) / len(atoms)) ** (1 / 3)), "the structure", None)
model, plan = potential.model, plan_of(potential.model)
engine, species = Engine(model, potential.safeguards), model.species([frame])
candidates = VerletList(potential.cutoff, model.species)(frame, 1)

plain, _ = fastest(lambda: engine(candidates, 1), 30)
(assembly,) = passes.compiled(plan).forward.inspect_asm().values()
for k, (name, module) in enumerate(STAGES.items()):
    setattr(module, name, with_clock(getattr(module, name), ticks[k:].ctypes.data))
passes.forward_tiles = with_clock(inner(passes.forward_tiles.py_func), ticks[-1:].ctypes.data)
passes.allocating_kernel = numba.njit  # Not from the cache
passes.compiled.cache_clear()
seconds, (*counts, whole) = fastest(lambda: engine(candidates, 1), 30)

spin, memory = numba.njit(lambda memory: multiply_adds(memory, 10**6)), np.zeros((13, WIDTH), plan.dtype)
peak = 12 * WIDTH * 10**6 / fastest(lambda: spin(memory), 30)[0]
_, n_sublists, n_pairs = find_neighbors(frame, species, potential.cutoff, np.dtype(plan.dtype)).sizes
widths, n_axes = (
    (model.network.n_features, *model.architecture.hidden, 1),
    potential.safeguards.uncertainty.axes.shape[2],
)
work = work_per_atom(plan, widths, n_axes, n_pairs / len(frame), n_sublists / len(frame))
print(f"{len(frame)} atoms with {n_pairs / len(frame):.1f} neighbours; the core's peak is {2e-9 * peak:.0f} GFLOP/s")
print("stage                µs per atom  multiply-adds  share of the peak")
times = {name: seconds / len(frame) * count / whole for name, count in zip(STAGES, counts, strict=True)}
for name, value in (times | {"all, with no clocks": plain / len(frame)}).items():
    done = sum(work.values()) if name not in STAGES else work.get(name, 0)
    print(f"{name:21}{1e6 * value:11.3f}{done:15.0f}{done / value / peak:19.0%}")
packed, scalar = (len(re.findall(rf"\bv?(?:fn?m(?:add|sub)\d*|mul|add|sub){kind}[sd]\b", assembly)) for kind in "ps")
print(f"The x86 assembly has {packed} packed and {scalar} scalar arithmetic instructions, for {WIDTH} lanes.")
