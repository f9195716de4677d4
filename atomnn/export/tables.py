"""The file model.atomnn: a model's numbers, laid out so that compiled code can use them where they lie.

It is little-endian. atomnn.c reads the header, the elements, and the `atomnn_electric` of atomnn_electric.h. Then comes
the directory of `Tables`, as `jit.directories` lays it out, and its arrays. A second directory and its arrays follow,
for the same model in float64.
"""

import hashlib
import struct
import zlib
from typing import NamedTuple, Self

import numpy as np
from ase.data import atomic_masses, atomic_numbers
from ase.formula import Formula

from atomnn.electrostatics.charges import COULOMB
from atomnn.engine.folding import copy_weights, monitor_of
from atomnn.engine.guard import Guard
from atomnn.engine.repulsion import ShortRange
from atomnn.errors import InputError
from atomnn.geometry.frames import INPUT_SCALE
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
    inverse_squares: np.ndarray  # Of the radii within which charge flows

    @classmethod
    def of(cls, potential: Potential) -> Self:
        parts = potential.model, potential.safeguards
        electrostatics = potential.model.electrostatics
        if potential.model.architecture.outputs and not electrostatics:
            raise InputError("the native library has no use for the networks' further outputs")
        return cls(
            weights=copy_weights(potential.model),
            monitor=monitor_of(*parts),
            short_range=ShortRange.of(*parts),
            guard=Guard.of(*parts),
            error_laws=potential.safeguards.error_laws(),
            inverse_squares=1 / electrostatics.radii**2 if electrostatics else np.empty(0),
        )


def _electric(potential: Potential) -> bytes:
    """An `atomnn_electric` and its rows."""
    inputs, electrostatics, elements = potential.model.architecture.inputs, potential.electrostatics, potential.elements
    states = [
        [charge, multiplicity, *(counts.get(symbol, 0) for symbol in elements)]
        for name, own in (potential.states.by_formula if potential.states else {}).items()
        for counts in [Formula(name).count()]
        for charge, multiplicity in sorted(own)
    ]
    coulomb, charges = [0.0, 0.0], [0.0] * len(elements)
    if part := potential.model.electrostatics:
        numbers = part.numbers()
        coulomb, charges = [numbers.gewald, COULOMB / numbers.dielectric_constant], numbers.charges.tolist()
    places = [inputs.index(name) if name in inputs else -1 for name in ("charge", "multiplicity")]
    counts = potential.network.n_outputs, len(inputs), *places, bool(electrostatics and electrostatics["knows_field"])
    rows = [INPUT_SCALE, *coulomb, *(atomic_numbers[symbol] for symbol in elements), *charges, *np.ravel(states)]
    return struct.pack("<6q", *counts, len(states)) + np.array(rows, "<f8").tobytes()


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
    elements += _electric(potential)
    elements += bytes(-(_HEADER + len(elements)) % _ALIGNMENT)
    start = _HEADER + len(elements)
    numbers = struct.pack("<qdqq", len(potential.elements), potential.cutoff, start, start + len(own))
    body = key(plan).encode() + numbers + elements + own + precise
    return _MAGIC + struct.pack("<qq", 24 + len(body), zlib.crc32(body)) + body
