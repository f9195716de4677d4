"""A SIMD vector type for Numba.

A kernel works on a tile of `WIDTH` atoms or sublists, one in each lane. Arithmetic on a `Lanes` value is one LLVM
vector instruction, so the kernels read as scalar code, need no help from the auto-vectoriser, and compile for any
processor. No fast-math flag is set: the order of operations is the one written, whatever LLVM inlines.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.core.registry import cpu_target
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable
from numba.np.arrayobj import populate_array

# Taken from the target that keys Numba's cache, so that cached kernels always have this width.
WIDTH = 16 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 8
_ALIGNMENT = 64

# For annotations: one `Lanes` value, and an array of them. Both exist only inside compiled code.
Vector = Any
Tile = Any


class Lanes(types.Type):
    """`WIDTH` floats. A plain number converts to it by filling every lane."""

    def __init__(self, scalar: Any) -> None:
        self.scalar = scalar
        super().__init__(name=f"Lanes({scalar})")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Float | types.Integer) else None

    def unify(self, context: Any, other: Any) -> Any:
        return self if self.can_convert_from(context, other) else None


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.scalar).get_value_type(), WIDTH))


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes))


@lower_cast(types.Number, Lanes)
def _broadcast(context: Any, builder: Any, source: Any, target: Lanes, value: Any) -> Any:
    vector = ir.Constant(context.get_value_type(target), ir.Undefined)
    first = builder.insert_element(vector, context.cast(builder, value, source, target.scalar), ir.IntType(32)(0))
    return _shuffle(builder, first, [0] * WIDTH)


def _signature(*operands: Any) -> Any:
    """Lanes in and Lanes out, if one operand is Lanes. Numba then broadcasts the others."""
    lanes = next((operand for operand in operands if isinstance(operand, Lanes)), None)
    return lanes(*[lanes] * len(operands)) if lanes else None


def _define_operator(functions: tuple[Callable[..., Any], ...], instruction: str) -> None:
    for function in functions:
        type_callable(function)(lambda context: lambda left, right: _signature(left, right))
        lower_builtin(function, Lanes, Lanes)(lambda context, builder, _, args: getattr(builder, instruction)(*args))


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv,), "fdiv")


def _llvm_call(name: str) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0].type
        full_name = f"llvm.{name}.v{WIDTH}f{signature.return_type.scalar.bitwidth}"
        function_type = ir.FunctionType(vector, [vector] * len(args))
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, full_name), args)

    return generate


@intrinsic
def fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c, in one instruction where the processor has it."""
    return _signature(a, b, c), _llvm_call("fmuladd")


@intrinsic
def sqrt(context: Any, a: Any) -> Any:
    """The square root of each lane."""
    return _signature(a), _llvm_call("sqrt")


@intrinsic
def maximum(context: Any, a: Any, b: Any) -> Any:
    """The larger value in each lane."""
    return _signature(a, b), lambda _, builder, __, args: builder.select(builder.fcmp_ordered("<", *args), *args[::-1])


@intrinsic
def total(context: Any, a: Any) -> Any:
    """The sum over the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        while (half := vector.type.count // 2) > 0:
            lanes = list(range(2 * half))
            vector = builder.fadd(_shuffle(builder, vector, lanes[:half]), _shuffle(builder, vector, lanes[half:]))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return a.scalar(a), generate


def _array(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any], owner: Any) -> Any:
    array = context.make_array(kind)(context, builder)
    item_size = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    strides = [item_size]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    populate_array(array, builder.bitcast(data, array.data.type), shape, strides, item_size, owner)
    return array._getvalue()


def _view(context: Any, builder: Any, target: Any, source: Any, shape: list[Any]) -> Any:
    return impl_ret_borrowed(
        context, builder, target, _array(context, builder, target, source.data, shape, source.meminfo)
    )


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


def _reinterpret(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """View a C-contiguous array with its last axis turned into lanes, or the reverse."""
    target, source = signature.return_type, context.make_array(signature.args[0])(context, builder, args[0])
    shape = [*cgutils.unpack_tuple(builder, source.shape), context.get_constant(types.intp, WIDTH)]
    return _view(context, builder, target, source, shape[: target.ndim])


@intrinsic
def as_lanes(context: Any, array: Any) -> Any:
    """View floats of shape [..., WIDTH] as a tile of shape [...]."""
    if array.layout == "C":
        return types.Array(Lanes(array.dtype), array.ndim - 1, "C", aligned=False)(array), _reinterpret
    return None


@intrinsic
def as_floats(context: Any, tile: Any) -> Any:
    """View a tile of shape [...] as floats of shape [..., WIDTH], to reach single lanes."""
    if tile.layout == "C":
        return types.Array(tile.dtype.scalar, tile.ndim + 1, "C")(tile), _reinterpret
    return None


@intrinsic
def as_rows(context: Any, array: Any, row: Any) -> Any:
    """View a C-contiguous array as rows of a shape. Where that is a constant, indexing costs fewer instructions."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = context.make_array(array)(context, builder, args[0])
        lengths = cgutils.unpack_tuple(builder, args[1])
        return _view(
            context, builder, signature.return_type, source, [reduce(builder.udiv, lengths, source.nitems), *lengths]
        )

    return (array.copy(ndim=1 + len(row))(array, row), generate) if array.layout == "C" else None


@intrinsic
def shaped(context: Any, array: Any, shape: Any) -> Any:
    """Numba's `reshape` calls into its C extension, which an exported library does not have."""
    kind = array.copy(ndim=len(shape))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = context.make_array(array)(context, builder, args[0])
        return _view(context, builder, kind, source, cgutils.unpack_tuple(builder, args[1]))

    return kind(array, types.UniTuple(types.int64, len(shape))), generate


@numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def empty(rows: int, columns: int, like: np.ndarray) -> Tile:
    """An uninitialised tile in the precision of `like`, starting on a cache line."""
    size = rows * columns * WIDTH
    memory = np.empty(size + _ALIGNMENT, like.dtype)
    skip = (-np.int64(memory.ctypes.data) % _ALIGNMENT) // memory.itemsize
    return as_lanes(shaped(memory[skip:], (rows, columns, WIDTH)))
