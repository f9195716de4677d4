"""Nested tuples of arrays and floats, which a kernel reads through one address. Numba's calls pay for each array.

A directory has eight bytes for each float, and for each array its offset from the directory and then its shape.
"""

from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from atomnn.jit.arrays import array_at


def leaves(value: Any) -> Iterator[Any]:
    """The arrays and floats, in the order of a directory."""
    if isinstance(value, tuple):
        for part in value:
            yield from leaves(part)
    else:
        yield value


class Directory:
    """Of a value that has this Numba type. Its `address` is good for as long as it lives."""

    def __init__(self, value: Any, kind: Any) -> None:
        if numba.typeof(value) != kind:
            raise TypeError(f"expected {kind}, got {numba.typeof(value)}")
        self._contents, self._words = (value, kind), np.empty(sum(1 + np.ndim(own) for own in leaves(value)), np.int64)
        self.address, words = self._words.ctypes.data, []
        for own in leaves(value):
            words += [own.ctypes.data - self.address, *own.shape] if np.ndim(own) else [np.float64(own).view(np.int64)]
        self._words[:] = words

    def __reduce__(self) -> tuple[Any, ...]:
        return Directory, self._contents  # A copy has other addresses.


@intrinsic
def unpacked(context: Any, address: Any, like: Any) -> Any:
    """The value whose directory is at this address. `like` is a `Static` of its Numba type."""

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
