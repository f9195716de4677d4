"""The file model.atomnn: a model's numbers, laid out so that compiled code can use them where they lie.

It is little-endian. After the header, which atomnn.c reads, comes the directory of `Tables`, as
`jit.directories` lays it out. The arrays follow. Then come a second
directory and its arrays, for the same model in float64.
"""

import hashlib
import struct
import zlib
from typing import NamedTuple, Self

import numpy as np
from ase.data import atomic_masses, atomic_numbers

from atomnn.engine.folding import copy_weights, monitor_of
from atomnn.engine.guard import Guard
from atomnn.engine.repulsion import ShortRange
from atomnn.errors import InputError
from atomnn.jit.cache import source_hash
from atomnn.jit.directories import leaves
from atomnn.kernels.cpu.arguments import Monitor, Weights
from atomnn.kernels.cpu.plan import Plan
from atomnn.potential import Potential

_MAGIC, _ALIGNMENT = b"ATOMNN\r\n", 64
_HEADER = 72  # Bytes before the elements


class Tables(NamedTuple):
    """It starts with the tables of `passes.forward`, so its directory serves that kernel too."""

    weights: Weights
    monitor: Monitor
    short_range: ShortRange
    guard: Guard
    error_laws: np.ndarray

    @classmethod
    def of(cls, potential: Potential) -> Self:
        parts = potential.model, potential.safeguards
        if potential.electrostatics:
            raise InputError("the native library cannot compute electrostatics; train with --no-electrostatics")
        if potential.model.architecture.inputs or potential.model.architecture.outputs:
            raise InputError("the native library takes no inputs from the frame, and gives only the energy")
        weights = copy_weights(potential.model)
        return cls(
            weights, monitor_of(*parts), ShortRange.of(*parts), Guard.of(*parts), potential.safeguards.error_laws()
        )


def key(plan: Plan) -> str:
    """A library runs the models that have its key: those of one size, from one version of this source."""
    return hashlib.sha256(f"{source_hash('atomnn.export.entry')}{plan}".encode()).hexdigest()[:16]


def _laid_out(tables: Tables) -> bytes:
    """A directory and its arrays, padded so that whatever follows is aligned too."""
    fields = list(leaves(tables))
    directory, arrays, start = b"", bytearray(), 8 * sum(1 + np.ndim(field) for field in fields)
    for field in fields:
        if isinstance(field, np.ndarray):
            arrays += bytes(-(start + len(arrays)) % _ALIGNMENT)
            directory += struct.pack(f"<{1 + field.ndim}q", start + len(arrays), *field.shape)
            arrays += field.tobytes()
        else:
            directory += struct.pack("<d", field)
    return directory + arrays + bytes(-(start + len(arrays)) % _ALIGNMENT)


def packed(potential: Potential, plan: Plan) -> bytes:
    own, precise = _laid_out(Tables.of(potential)), _laid_out(Tables.of(potential.to(dtype="float64")))
    elements = b"".join(symbol.encode().ljust(8, b"\0") for symbol in potential.elements)
    elements += np.array([atomic_masses[atomic_numbers[symbol]] for symbol in potential.elements], "<f8").tobytes()
    elements += bytes(-(_HEADER + len(elements)) % _ALIGNMENT)
    start = _HEADER + len(elements)
    numbers = struct.pack("<qdqq", len(potential.elements), potential.cutoff, start, start + len(own))
    body = key(plan).encode() + numbers + elements + own + precise
    return _MAGIC + struct.pack("<qq", 24 + len(body), zlib.crc32(body)) + body
