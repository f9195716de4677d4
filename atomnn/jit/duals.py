"""Dual numbers, with which a staged formula also gives its derivative along one direction."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from atomnn.jit.staging import Block, Number


@dataclass(frozen=True)
class Dual:
    """A number with its change, or a `Block` of each. A block with the value None keeps the changes alone.

    LLVM removes whatever is computed only for a value that is not kept.
    """

    value: Any
    change: Any

    __array_ufunc__ = None

    def __add__(self, other: Number) -> "Dual":
        other = _as_dual(other)
        return Dual(self.value + other.value, self.change + other.change)

    def __sub__(self, other: Number) -> "Dual":
        other = _as_dual(other)
        return Dual(self.value - other.value, self.change - other.change)

    def __rsub__(self, other: Number) -> "Dual":
        return _as_dual(other) - self

    def __mul__(self, other: Number) -> "Dual":
        other = _as_dual(other)
        return Dual(self.value * other.value, self.value * other.change + self.change * other.value)

    __radd__, __rmul__ = __add__, __mul__

    def __len__(self) -> int:
        return len(self.change)

    def __iter__(self) -> Iterator["Dual"]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> "Dual":
        change = self.change[index]
        if self.value is None:
            return Dual(None if isinstance(change, Block) else 0, change)
        return Dual(self.value[index], change)

    def __setitem__(self, index: Any, number: Number) -> None:
        number = _as_dual(number)
        self.change[index] = number.change
        if self.value is not None:
            self.value[index] = number.value


def _as_dual(number: Number) -> Dual:
    return number if isinstance(number, Dual) else Dual(number, 0)
