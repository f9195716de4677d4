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
from numba.extending import intrinsic

import atomnn
from atomnn.engine.engines import Engine
from atomnn.engine.fused import kernel
from atomnn.engine.fused.folding import plan_of
from atomnn.geometry.neighbors import find_neighbors
from atomnn.geometry.verlet import VerletList
from atomnn.jit.lanes import WIDTH
from atomnn.jit.staging import repeat, staged
from atomnn.kernels.shapes import degree_block
from atomnn.reading.labels import structure

STAGES = ["gather", "pad", "expand", "survey", "mix", "invariants", "novelty", "packing", "network"]
STAGES += ["invariants_gradient", "mix_gradient", "expand_gradient", "scatter"]
ticks = np.zeros(len(STAGES) + 1, np.int64)  # The last is the whole kernel.


@intrinsic
def add_clock(context, address, sign):
    def generate(context, builder, signature, args):
        whole = ir.IntType(64)
        clock = cgutils.get_or_insert_function(builder.module, ir.FunctionType(whole, []), "llvm.readcyclecounter")
        place = builder.inttoptr(args[0], whole.as_pointer())
        builder.store(builder.add(builder.load(place), builder.mul(builder.call(clock, []), args[1])), place)
        return context.get_dummy_value()

    return numba.none(numba.int64, numba.int64), generate


def with_clock(stage, address):
    @numba.njit
    def timed(*args):
        add_clock(address, -1)
        result = stage(*args)
        add_clock(address, 1)
        return result

    return timed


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


def work_per_atom(plan, pairs, sublists):
    """The multiply-adds in each stage's sums. Padding, basis functions and activations do not count."""
    shape, n_cubed = plan.channels, (plan.channels.cubic_degree + 1) ** 2
    blocks = [degree_block(shape, l) for l in range(shape.degree + 1)]
    mixing = sublists * plan.n_radial * sum((lm.stop - lm.start) * (c.stop - c.start) for lm, c in blocks)
    # On each circle of latitude: to its Fourier series and back, which two circles share, and the series' square
    cubic = 3 * shape.cubic_degree // 2 * (n_cubed + 3 * shape.cubic_degree**2 + 7) + n_cubed
    return {
        "expand": pairs * plan.n_harmonics * plan.n_radial,
        "mix": mixing,
        "invariants": plan.n_harmonics * shape.n_power * (shape.n_power + 1) / 2 + shape.n_cubic * cubic,
        "novelty": plan.widths[0] * (plan.n_axes + 2),
        "network": 2 * sum(a * b for a, b in itertools.pairwise((*plan.widths, 1))),
        "invariants_gradient": plan.n_harmonics * shape.n_power**2 + shape.n_cubic * n_cubed,
        "mix_gradient": mixing,
        "expand_gradient": pairs * plan.n_harmonics * 2 * plan.n_radial,
    }


potential = atomnn.load(sys.argv[1])
atoms = ase.io.read(sys.argv[2], 0) if sys.argv[2:] else silicon(8)
frame = structure(atoms * round((size(4096, 32) / len(atoms)) ** (1 / 3)), "the structure", None)
model, plan = potential.model, plan_of(potential.model, potential.safeguards)
engine, species = Engine(model, potential.safeguards), model.species([frame])
candidates = VerletList(potential.cutoff, model.species)(frame, 1)

kernel.kernel = lambda function: numba.njit(function, error_model="numpy")  # Uncached code keeps its assembly.
plain, _ = fastest(lambda: engine(candidates, 1), 30)
(assembly,) = kernel.compiled(plan).inspect_asm().values()
for k, name in enumerate(STAGES):
    setattr(kernel, name, with_clock(getattr(kernel, name), ticks[k:].ctypes.data))
kernel.kernel = lambda function: with_clock(numba.njit(function, error_model="numpy"), ticks[-1:].ctypes.data)
kernel.compiled.cache_clear()
seconds, (*counts, whole) = fastest(lambda: engine(candidates, 1), 30)

spin, memory = numba.njit(lambda memory: multiply_adds(memory, 10**6)), np.zeros((13, WIDTH), plan.dtype)
peak = 12 * WIDTH * 10**6 / fastest(lambda: spin(memory), 30)[0]
_, n_sublists, n_pairs = find_neighbors(frame, species, potential.cutoff, np.dtype(plan.dtype)).sizes
work = work_per_atom(plan, n_pairs / len(frame), n_sublists / len(frame))
print(f"{len(frame)} atoms with {n_pairs / len(frame):.1f} neighbours; the core's peak is {2e-9 * peak:.0f} GFLOP/s")
print("stage                µs per atom  multiply-adds  share of the peak")
times = {name: seconds / len(frame) * count / whole for name, count in zip(STAGES, counts, strict=True)}
for name, value in (times | {"all, with no clocks": plain / len(frame)}).items():
    done = sum(work.values()) if name not in STAGES else work.get(name, 0)
    print(f"{name:21}{1e6 * value:11.3f}{done:15.0f}{done / value / peak:19.0%}")
packed, scalar = (len(re.findall(rf"\bv?(?:fn?m(?:add|sub)\d*|mul|add|sub){kind}[sd]\b", assembly)) for kind in "ps")
print(f"The x86 assembly has {packed} packed and {scalar} scalar arithmetic instructions, for {WIDTH} lanes.")
