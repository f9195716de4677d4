"""Turning Python formulas into vector code for one size of model.

A `staged` function runs once, while Numba compiles its caller. Its `for` loops and its constants are Python's, so they
leave nothing behind but straight code. Arithmetic on a `Value` and indexing of a `Block` write LLVM instructions, and
`repeat` writes a loop, and `when` a branch. A float `Value` has `WIDTH` lanes, one for each atom of a tile. The
instructions are LLVM's own, so they compile for any processor. With NUMBA_BOUNDSCHECK=1, every index is checked.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.imputils import lower_constant
from numba.extending import intrinsic, models, register_model, typeof_impl

from atomnn.jit.processor import WIDTH

_builder: ContextVar[Any] = ContextVar("builder")
_on_bad_index: ContextVar[Any] = ContextVar("on_bad_index")  # The code that raises, or None if nothing is checked
_INDEX = ir.IntType(64)
_FUSING = ("contract",)  # a · b + c becomes one instruction. Nothing is reordered.

# A `Value`, or a Python number that is known while compiling.
Number = Any


class Value:
    """A vector of floats or one integer, known only when the kernel runs."""

    __array_ufunc__ = None  # Makes NumPy's numbers defer to the operators below.

    def __init__(self, code: Any) -> None:
        self.code = code

    def like(self, other: Number) -> Any:
        """The code of another value, or of a constant in this one's type."""
        if isinstance(other, Value):
            return other.code
        return _INDEX(other) if self.code.type == _INDEX else ir.Constant(self.code.type, [float(other)] * WIDTH)

    def _apply(self, name: str, left: Number, right: Number) -> Number:
        if not all(isinstance(operand, Value | Real) for operand in (left, right)):
            return NotImplemented
        operands = self.like(left), self.like(right)
        if self.code.type == _INDEX:
            return Value(getattr(_builder.get(), name)(*operands))
        return Value(getattr(_builder.get(), f"f{name}")(*operands, flags=_FUSING))

    def __add__(self, other: Number) -> Number:
        return self if other == 0 else self._apply("add", self, other)

    def __mul__(self, other: Number) -> Number:
        if other == -1 and self.code.type != _INDEX:
            return Value(_builder.get().fneg(self.code))
        return 0 if other == 0 else self if other == 1 else self._apply("mul", self, other)

    def __sub__(self, other: Number) -> Number:
        return self if other == 0 else self._apply("sub", self, other)

    def __rsub__(self, other: Number) -> Number:
        return self._apply("sub", other, self)

    def __truediv__(self, other: Number) -> Number:
        return self._apply("div", self, other)

    def __rtruediv__(self, other: Number) -> Number:
        return self._apply("div", other, self)

    def __floordiv__(self, other: Number) -> Number:
        """Of integers that are not negative."""
        return self._apply("udiv", self, other)

    __radd__, __rmul__ = __add__, __mul__


def _choose(comparison: str, a: Value, b: Number) -> Value:
    builder, other = _builder.get(), a.like(b)
    compare = builder.icmp_signed if a.code.type == _INDEX else builder.fcmp_ordered
    return Value(builder.select(compare(comparison, a.code, other), other, a.code))


def maximum(a: Value, b: Number) -> Value:
    """The larger of the two."""
    return _choose("<", a, b)


def minimum(a: Value, b: Number) -> Value:
    """The smaller of the two."""
    return _choose(">", a, b)


def _bits(vector: Any) -> int:
    return 32 if vector.element == ir.FloatType() else 64


def _call(name: str, *values: Value) -> Value:
    builder, vector = _builder.get(), values[0].code.type
    kind, name = ir.FunctionType(vector, [vector] * len(values)), f"llvm.{name}.v{WIDTH}f{_bits(vector)}"
    return Value(builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [v.code for v in values]))


def sqrt(a: Value) -> Value:
    """The square root."""
    return _call("sqrt", a)


def power(a: Value, b: Value) -> Value:
    """aᵇ. The C library takes one lane at a time."""
    return _call("pow", a, b)


def multiply_add(a: Number, b: Number, c: Number) -> Number:
    """a · b + c in one instruction, which LLVM would not choose for a product that it meets twice."""
    return _call("fmuladd", a, b, c) if all(isinstance(own, Value) for own in (a, b, c)) else a * b + c


def transpose(vectors: Sequence[Number]) -> list[Value]:
    """Lane j of vector i becomes lane i of vector j. Missing vectors count as zeros."""
    builder, first = _builder.get(), vectors[0]
    rows = [first.like(vector) for vector in [*vectors, *[0] * (WIDTH - len(vectors))]]
    # Swap the off-diagonal blocks of each size in turn.
    for size in (1 << bit for bit in range(WIDTH.bit_length() - 1)):
        low = [WIDTH + lane - size if lane & size else lane for lane in range(WIDTH)]
        masks = [ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), [lane + up for lane in low]) for up in (0, size)]
        rows = [builder.shuffle_vector(rows[i & ~size], rows[i | size], masks[bool(i & size)]) for i in range(WIDTH)]
    return list(map(Value, rows))


def fence() -> None:
    """No load or store moves across this. Left free, LLVM starts loads so early that it runs out of registers."""
    _builder.get().asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)


def exp(a: Value) -> Value:
    """e^a to rounding, with `a` held within ±80. It is 2ⁿ times a Taylor series in a − n ln 2."""
    builder, bits = _builder.get(), _bits(a.code.type)
    mantissa, bias, order = (23, 127, 7) if bits == 32 else (52, 1023, 13)
    a = minimum(maximum(a, -80), 80)
    # Adding this rounds to a whole number, and leaves the exponent of 2ⁿ in the lowest bits.
    rounder = 1.5 * 2**mantissa + bias
    rounded = a * (1 / math.log(2)) + rounder
    n, short = rounded - rounder, 355 / 512  # n times so short a part of ln 2 is exact.
    rest = a - n * short - n * (math.log(2) - short)
    series: Number = 0
    for k in range(order, -1, -1):
        series = series * rest + 1 / math.factorial(k)
    integers = ir.VectorType(ir.IntType(bits), WIDTH)
    exponent = builder.shl(builder.bitcast(rounded.code, integers), ir.Constant(integers, [mantissa] * WIDTH))
    return series * Value(builder.bitcast(exponent, a.code.type))


def repeat(stop: Number, step: int = 1) -> Iterator[Number]:
    """`range(0, stop, step)` as a loop in the compiled code. The Python body runs once, or not at all."""
    if not isinstance(stop, Value) and stop <= step:
        yield from range(0, stop, step)
        return
    with cgutils.for_range_slice(_builder.get(), _INDEX(0), _index(stop), _INDEX(step)) as (index, _):
        yield Value(index)
        fence()


@contextmanager
def when(condition: Value) -> Iterator[None]:
    """The body runs only if this integer is not zero. It can pass values on only through a `Block`."""
    with _builder.get().if_then(_builder.get().icmp_signed("!=", condition.code, _INDEX(0))):
        yield


def _index(number: Number) -> Any:
    return number.code if isinstance(number, Value) else _INDEX(number)


def _broadcast(number: Any) -> Value:
    builder = _builder.get()
    first = builder.insert_element(ir.Constant(ir.VectorType(number.type, WIDTH), ir.Undefined), number, _INDEX(0))
    return Value(builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None)))


def _check(index: Number, length: Number) -> None:
    """That 0 ≤ index < length, where a length of −1 allows any index."""
    if not isinstance(index, Value) and not isinstance(length, Value):
        if not (index >= 0 and (index < length or length == -1)):
            raise IndexError(f"index {index} is out of bounds for a length of {length}")
    elif raising := _on_bad_index.get():
        builder = _builder.get()
        onward = builder.append_basic_block()
        builder.cbranch(builder.icmp_unsigned("<", _index(index), _index(length)), onward, raising)
        builder.position_at_end(onward)


@dataclass(frozen=True)
class Block:
    """A strided array. Indexing works as in NumPy, but an index may not be negative.

    With `lanes`, an entry is `WIDTH` floats. Otherwise it is an int64, or one float that loads into every lane.
    `size` counts the plain numbers in the whole of the `memory`.
    """

    memory: Any
    size: Number
    shape: tuple[Number, ...]
    strides: tuple[Number, ...]
    lanes: bool
    offset: Number = 0

    def view(self, *shape: Number) -> Self:
        """The memory from here on, in another shape. The first length may be −1, if it is never asked for."""
        return replace(self, shape=shape, strides=tuple(math.prod(shape[k + 1 :]) for k in range(len(shape))))

    def carve(self, *shapes: tuple[Number, ...]) -> list[Self]:
        """Consecutive views."""
        starts = [sum(math.prod(shape) for shape in shapes[:k]) for k in range(len(shapes))]
        return [replace(self, offset=self.offset + at).view(*shape) for at, shape in zip(starts, shapes, strict=True)]

    def span(self, start: Number, length: Number) -> Self:
        """`[start : start + length]`, where either may be a `Value`."""
        _check(start + length, self.shape[0] if self.shape[0] == -1 else self.shape[0] + 1)
        return replace(self, shape=(length, *self.shape[1:]), offset=self.offset + start * self.strides[0])

    def transposed(self) -> Self:
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    def by_lane(self) -> Self:
        """With the lanes as a last axis of plain floats."""
        strides = *(WIDTH * stride for stride in self.strides), 1
        return replace(self, shape=(*self.shape, WIDTH), strides=strides, lanes=False, offset=self.offset * WIDTH)

    @property
    def bits(self) -> int:
        """Of one float."""
        return _bits(self._vector)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def _part(self, index: Any) -> Self:
        index = index if isinstance(index, tuple) else (index,)
        offset, shape, strides = self.offset, [], []
        for axis, (length, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            entry = index[axis] if axis < len(index) else slice(None)
            if not isinstance(entry, slice):
                _check(entry, length)
            else:
                entry, stop = (0, length) if entry == slice(None) else entry.indices(length)[:2]
                shape.append(stop - entry)
                strides.append(stride)
            offset = offset + entry * stride
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    @property
    def _vector(self) -> Any:
        return ir.VectorType(self.memory.type.pointee, WIDTH)

    def address(self) -> Any:
        builder, offset = _builder.get(), self.offset * (WIDTH if self.lanes else 1)
        if _on_bad_index.get():
            _check(offset + (WIDTH - 1 if self.lanes else 0), self.size)
        address = builder.gep(self.memory, [_index(offset)])
        return builder.bitcast(address, self._vector.as_pointer()) if self.lanes else address

    def __getitem__(self, index: Any) -> Any:
        part, builder = self._part(index), _builder.get()
        if part.shape:
            return part
        loaded = builder.load(part.address(), align=4)
        if self.lanes or loaded.type == _INDEX:
            return Value(loaded)
        return _broadcast(loaded)

    def __setitem__(self, index: Any, value: Any) -> None:
        part = self._part(index)
        if part.shape:
            for i, entry in zip(range(len(part)), value, strict=True):
                part[i] = entry
        else:
            _builder.get().store(Value(self._vector(None)).like(value), part.address(), align=4)

    def clear(self) -> None:
        """Set every entry to zero."""
        for i in repeat(self.shape[0]):
            self[i] = 0 if len(self.shape) == 1 else [0] * self.shape[1]

    def registers(self, *shape: int) -> Self:
        """Variables of this precision that outlive a turn of a loop. Index them with Python's numbers only."""
        builder, count = _builder.get(), math.prod(shape)
        memory = builder.bitcast(cgutils.alloca_once(builder, ir.ArrayType(self._vector, count)), self.memory.type)
        return replace(self, memory=memory, size=count * WIDTH, lanes=True, offset=0).view(*shape)


@dataclass(frozen=True)
class Static:
    """Carries a hashable Python object through a kernel to its staged functions."""

    value: Any


class _StaticType(types.Dummy):
    def __init__(self, value: Any) -> None:
        self.value = value
        super().__init__(f"Static({value!r})")


register_model(_StaticType)(models.OpaqueModel)
typeof_impl.register(Static)(lambda static, _: _StaticType(static.value))
lower_constant(_StaticType)(lambda context, *_: context.get_dummy_value())


def _argument(context: Any, builder: Any, kind: Any, code: Any) -> Any:
    if isinstance(kind, _StaticType):
        return kind.value
    if isinstance(kind, types.Integer | types.Boolean):
        return Value(context.cast(builder, code, kind, types.int64))
    if isinstance(kind, types.Float):
        return _broadcast(code)
    if isinstance(kind, types.BaseTuple):
        parts = zip(kind, cgutils.unpack_tuple(builder, code), strict=True)
        entries = [_argument(context, builder, *part) for part in parts]
        return kind.instance_class(*entries) if isinstance(kind, types.BaseNamedTuple) else entries
    assert kind.layout == "C"
    array = context.make_array(kind)(context, builder, code)
    lanes = kind.ndim > 1 and isinstance(kind.dtype, types.Float)
    return Block(array.data, Value(array.nitems), (-1,), (1,), lanes)


def staged(function: Callable[..., None]) -> Any:
    """Let a kernel call a function with `Static` objects, numbers, contiguous arrays and tuples of those.

    An array arrives as a flat `Block`. One of floats with several axes has lanes, which are its last axis.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        raising = builder.append_basic_block() if config.BOUNDSCHECK else None
        if raising:
            with builder.goto_block(raising):
                context.call_conv.return_user_exc(builder, IndexError, (f"out of bounds in {function.__name__}",))
        tokens = _builder.set(builder), _on_bad_index.set(raising)
        try:
            function(*_argument(context, builder, signature.args[0], args[0]))
        finally:
            for token in tokens:
                token.var.reset(token)
        return context.get_dummy_value()

    def typing(context: Any, *args: Any) -> Any:
        return types.none(types.StarArgTuple.from_types(args)), generate

    typing.__name__ = function.__name__
    return intrinsic(typing)
