"""Matrix products in every lane, with a block of sums kept in registers."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from atomnn.jit.processor import N_REGISTERS, WIDTH
from atomnn.jit.staging import Block, Number, Value, minimum, multiply_add, repeat, transpose

# Yields the two factors of each term: a number or a vector for the rows, and a vector for the columns.
Terms = Callable[[], Iterable[tuple[Block | list[Number], Block]]]


def room_for_sums(like: Block) -> int:
    """How many can stay in registers, beside their factors."""
    return 3 * N_REGISTERS // 4 * 32 // like.bits


def dot(left: Any, right: Any) -> Number:
    """A long sum is split, so that its multiply-adds need not wait for each other."""
    n_sums = 1 + len(left) // 10
    sums: list[Number] = [0] * n_sums
    for k, (a, b) in enumerate(zip(left, right, strict=True)):
        sums[k % n_sums] = multiply_add(a, b, sums[k % n_sums])
    return sum(sums)


def outer_sum(out: Block, terms: Terms, start: Block | None = None) -> None:
    """out[i, j] = start[i, j] + Σ a[i] b[j], over the (a, b) of `terms`, which may come from a `repeat`."""
    n_rows, n_columns = out.shape
    height, width = _block_shape(n_rows, n_columns, out)
    for rows in _spans(n_rows, height):
        for columns in _spans(n_columns, width):
            sums = out.registers(len(rows), len(columns))
            sums[:] = [[0 if start is None else start[i, j] for j in columns] for i in rows]
            for left, right in terms():
                # The factors of the shorter side stay in registers, and those of the longer pass through one.
                if len(rows) <= len(columns):
                    _add_outer(sums, [left[i] for i in rows], (right[j] for j in columns))
                else:
                    _add_outer(sums.transposed(), [right[j] for j in columns], (left[i] for i in rows))
            for p, i in enumerate(rows):
                for q, j in enumerate(columns):
                    out[i, j] = sums[p, q]


def _add_outer(sums: Block, held: list[Number], passing: Iterator[Number]) -> None:
    for q, factor in enumerate(passing):
        for p, other in enumerate(held):
            sums[p, q] += other * factor


def multiply(out: Block, vector: Block, matrix: Block, bias: Block | None = None) -> None:
    """out = bias + vector @ matrix"""

    def terms() -> Iterator[tuple[list[Block], Block]]:
        return (([vector[k]], matrix[k]) for k in repeat(vector.shape[0]))

    outer_sum(out.view(1, *out.shape), terms, None if bias is None else bias.view(1, *bias.shape))


def n_vectors(length: Number) -> Number:
    """That hold so many floats."""
    return (length + WIDTH - 1) // WIDTH


def lay_across(out: Block, entries: Block) -> None:
    """out[lane] = that lane's entries, packed into vectors. A sum over the lanes is then an `outer_sum`.

    If their number is a `Value`, it must be a multiple of `WIDTH`.
    """
    (length,) = entries.shape
    for k in repeat(length // WIDTH):
        out[:, k] = transpose([entries[k * WIDTH + lane] for lane in range(WIDTH)])
    if not isinstance(length, Value) and (rest := length % WIDTH):
        out[:, length // WIDTH] = transpose(list(entries[-rest:]))


def _block_shape(n_rows: Number, n_columns: Number, like: Block) -> tuple[int, int]:
    """The block that needs the fewest loads. Among equals it takes the most even one."""
    n_sums = room_for_sums(like)
    if isinstance(n_columns, Value):
        # Each row and column then takes an address register, and eight sums are enough to hide their latency.
        return (min(4, n_sums // 3), 3) if isinstance(n_rows, Value) else (1, 8 if n_sums > 8 else 4)

    def loads(shape: tuple[int, int]) -> tuple[int, int]:
        return -(-n_rows // shape[0]) * n_columns + -(-n_columns // shape[1]) * n_rows, shape[0] * shape[1]

    if n_rows * n_columns <= n_sums:
        return n_rows, n_columns
    heights = range(1, min(n_rows, n_sums // 4) + 1)
    return min(((h, w) for h in heights for w in range(1, min(n_columns, n_sums // h) + 1)), key=loads)


def _spans(length: Number, size: int) -> Iterator[list[Number]]:
    """The indices of each block: a loop over the whole ones, then what is left.

    If the length is a `Value`, the last block is filled up by repeating the last index.
    """
    if isinstance(length, Value):
        yield from ([minimum(first + k, length - 1) for k in range(size)] for first in repeat(length, size))
        return
    whole = length - length % size
    for first in repeat(whole, size):
        yield [first + k for k in range(size)]
    if whole < length:
        yield list(range(whole, length))
