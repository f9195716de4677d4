"""Views of memory for kernels. Numba's `reshape` calls into its C extension, which an exported library lacks."""

from functools import reduce
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from atomnn.jit.launch import allocating_inner
from atomnn.jit.processor import WIDTH

CACHE_LINE = 64
# Numba checks a signed index for a negative value at every use.
unsigned = np.uint64


def _array(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any], owner: Any) -> Any:
    array = context.make_array(kind)(context, builder)
    item_size = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    strides = [item_size]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    populate_array(array, builder.bitcast(data, array.data.type), shape, strides, item_size, owner)
    return array._getvalue()


def _view(context: Any, builder: Any, kind: Any, source: Any, shape: list[Any]) -> Any:
    return impl_ret_borrowed(context, builder, kind, _array(context, builder, kind, source.data, shape, source.meminfo))


def array_at(context: Any, builder: Any, kind: Any, address: Any, shape: list[Any]) -> Any:
    """The code of a C-contiguous array in someone else's memory."""
    return _array(context, builder, kind, builder.inttoptr(address, cgutils.voidptr_t), shape, None)


@intrinsic
def at(context: Any, address: Any, shape: Any, dtype: Any) -> Any:
    """`array_at`, for a kernel."""
    kind = types.Array(dtype.dtype, len(shape), "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return array_at(context, builder, kind, args[0], cgutils.unpack_tuple(builder, args[1]))

    return kind(types.int64, shape, dtype), generate


@intrinsic
def as_rows(context: Any, array: Any, row: Any) -> Any:
    """View a C-contiguous array as rows of a shape. Where that is a constant, indexing costs fewer instructions."""
    kind = array.copy(ndim=1 + len(row))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, lengths = context.make_array(array)(context, builder, args[0]), cgutils.unpack_tuple(builder, args[1])
        shape = [reduce(builder.udiv, lengths, source.nitems), *lengths]
        return _view(context, builder, kind, source, shape)

    return (kind(array, types.UniTuple(types.int64, len(row))), generate) if array.layout == "C" else None


@intrinsic
def shaped(context: Any, array: Any, shape: Any) -> Any:
    """View the start of a C-contiguous array in another shape."""
    kind = array.copy(ndim=len(shape))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, lengths = context.make_array(array)(context, builder, args[0]), cgutils.unpack_tuple(builder, args[1])
        return _view(context, builder, kind, source, lengths)

    return kind(array, types.UniTuple(types.int64, len(shape))), generate


@intrinsic
def copy_rows(context: Any, source: Any, start: Any, target: Any, first: Any, count: Any) -> Any:
    """target[first : first + count] = source[start : start + count], for contiguous arrays with like rows."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        arrays = [context.make_array(source)(context, builder, args[k]) for k in (2, 0)]
        width = reduce(builder.mul, cgutils.unpack_tuple(builder, arrays[0].shape)[1:], cgutils.intp_t(1))
        places = [builder.gep(own.data, [builder.mul(args[k], width)]) for own, k in zip(arrays, (3, 1), strict=True)]
        cgutils.raw_memcpy(builder, *places, builder.mul(args[4], width), arrays[0].itemsize)
        return context.get_dummy_value()

    is_sound = source == target and source.layout == "C"
    return (types.none(source, types.int64, target, types.int64, types.int64), generate) if is_sound else None


@allocating_inner
def empty_rows(n_rows: int, like: np.ndarray) -> np.ndarray:
    """[rows, WIDTH] in the precision of `like`, starting on a cache line."""
    memory = np.empty(n_rows * WIDTH + CACHE_LINE, like.dtype)
    skip = (-np.int64(memory.ctypes.data) % CACHE_LINE) // memory.itemsize
    return shaped(memory[skip:], (n_rows, WIDTH))
