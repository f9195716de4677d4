"""Matrix products in every lane, with a block of sums kept in registers."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from atomnn.jit.staging import Block, Number, multiply_add, repeat

# Yields the two factors of each term: a number or a vector for the rows, and a vector for the columns.
Terms = Callable[[], Iterable[tuple[Block | list[Number], Block]]]


def dot(left: Block | Sequence[Number], right: Block | Sequence[Number]) -> Number:
    """A long sum is split, so that its multiply-adds need not wait for each other."""
    n_sums = 1 + len(left) // 10
    sums: list[Number] = [0] * n_sums
    for k, (a, b) in enumerate(zip(left, right, strict=True)):
        sums[k % n_sums] = multiply_add(a, b, sums[k % n_sums])
    return sum(sums)


def outer_sum(out: Block, terms: Terms, n_sums: int, start: Block | None = None) -> None:
    """out[i, j] = start[i, j] + Σ a[i] b[j], over the (a, b) of `terms`, which may come from a `repeat`."""
    n_rows, n_columns = out.shape
    height, width = _block_shape(n_rows, n_columns, n_sums)
    for rows in _spans(n_rows, height):
        for columns in _spans(n_columns, width):
            sums = out.registers(len(rows), len(columns))
            sums[:] = [[0 if start is None else start[i, j] for j in columns] for i in rows]
            for left, right in terms():
                factors = [left[i] for i in rows]
                for q, j in enumerate(columns):
                    factor = right[j]
                    for p, other in enumerate(factors):
                        sums[p, q] += other * factor
            for p, i in enumerate(rows):
                for q, j in enumerate(columns):
                    out[i, j] = sums[p, q]


def _block_shape(n_rows: int, n_columns: int, n_sums: int) -> tuple[int, int]:
    """The block that needs the fewest loads. Among equals it takes the most even one."""

    def loads(shape: tuple[int, int]) -> tuple[int, int]:
        return -(-n_rows // shape[0]) * n_columns + -(-n_columns // shape[1]) * n_rows, shape[0] * shape[1]

    heights = range(1, min(n_rows, n_sums // 4) + 1)
    return min(((h, w) for h in heights for w in range(1, min(n_columns, n_sums // h) + 1)), key=loads)


def _spans(length: int, size: int) -> Iterator[list[Number]]:
    """The indices of each block: a loop over the whole ones, then what is left."""
    whole = length - length % size
    for first in repeat(whole, size):
        yield [first + k for k in range(size)]
    if whole < length:
        yield list(range(whole, length))
