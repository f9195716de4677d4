"""The file model.atomnn: a model's numbers, laid out so that compiled code can use them where they lie.

It is little-endian. After the header, which atomnn.c reads, comes a directory with an entry for each field of `Tables`
in turn: a float, or an array's offset from the directory and its shape. The arrays follow. Then come a second
directory and its arrays, for the same model in float64.
"""

import hashlib
import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from ase.data import atomic_masses, atomic_numbers
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from atomnn.engine.fused.folding import fold
from atomnn.engine.fused.kernel import Weights
from atomnn.engine.fused.plan import Plan
from atomnn.engine.guard import Guard
from atomnn.engine.repelling import ShortRange
from atomnn.jit.lanes import array_at
from atomnn.jit.launch import VERSION
from atomnn.potential import Potential

_MAGIC, _ALIGNMENT = b"ATOMNN\r\n", 64
_HEADER = 72  # Bytes before the elements


class Tables(NamedTuple):
    weights: Weights
    short_range: ShortRange
    guard: Guard
    error_laws: np.ndarray

    @classmethod
    def of(cls, potential: Potential) -> Self:
        parts = potential.model, potential.safeguards
        return cls(fold(*parts), ShortRange.of(*parts), Guard.of(*parts), potential.safeguards.error_laws())


def key(plan: Plan) -> str:
    """A library runs the models that have its key: those of one size, from one version of this source."""
    return hashlib.sha256(f"{VERSION}{plan}".encode()).hexdigest()[:16]


def _fields(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for part in value:
            yield from _fields(part)
    else:
        yield value


def _laid_out(tables: Tables) -> bytes:
    """A directory and its arrays, padded so that whatever follows is aligned too."""
    fields = list(_fields(tables))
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


@intrinsic
def unpacked(context: Any, address: Any, like: Any) -> Any:
    """The `Tables` whose directory is at this address. `like` is a `Static` of their Numba type."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, place = ir.IntType(64), iter(range(1 << 20))
        directory = builder.inttoptr(args[0], word.as_pointer())

        def entry() -> Any:
            return builder.load(builder.gep(directory, [word(next(place))]))

        def read(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [read(part) for part in kind])
            if isinstance(kind, types.Array):
                return array_at(
                    context, builder, kind, builder.add(args[0], entry()), [entry() for _ in range(kind.ndim)]
                )
            return builder.bitcast(entry(), ir.DoubleType())

        return read(like.value)

    return like.value(address, like), generate
