"""Checks of single settings. Each returns the value in a plain form, or says what was expected and what came."""

import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from atomnn.errors import InputError

Check = Callable[[str, Any], Any]


def _refuse(name: str, expected: str, value: Any) -> InputError:
    return InputError(f"{name} must be {expected}, got {value!r}")


def integer(low: int, high: int = 2**31 - 1) -> Check:
    """A whole number within both bounds."""

    def check(name: str, value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < low:
            raise _refuse(name, f"a whole number of at least {low}", value)
        if int(value) > high:
            raise _refuse(name, f"at most {high}", value)
        return int(value)

    return check


def number(low: float = -math.inf, high: float = math.inf, *, above: float = -math.inf) -> Check:
    """A finite number from `low`, or strictly `above`, up to `high`."""
    bounds = {"at least": low, "above": above, "at most": high}
    expected = " and ".join(f"{word} {bound:g}" for word, bound in bounds.items() if math.isfinite(bound))

    def check(name: str, value: Any) -> float:
        real = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
        if not (math.isfinite(real) and low <= real <= high and real > above):
            raise _refuse(name, f"a finite number {expected}".strip(), value)
        return real

    return check


def boolean(name: str, value: Any) -> bool:
    """True or false."""
    if not isinstance(value, bool):
        raise _refuse(name, "true or false", value)
    return value


def text(name: str, value: Any) -> str:
    """A string."""
    if not isinstance(value, str):
        raise _refuse(name, "a string", value)
    return value


def anything(name: str, value: Any) -> Any:
    """For a value that is checked where it is used."""
    return value


def choice(*choices: str) -> Check:
    """One of some words."""

    def check(name: str, value: Any) -> str:
        if value not in choices:
            raise _refuse(name, f"one of {', '.join(choices)}", value)
        return value

    return check


def list_of(item: Check) -> Check:
    """A list whose items each pass a check."""

    def check(name: str, value: Any) -> list[Any]:
        if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
            raise _refuse(name, "a list", value)
        return [item(f"each entry of {name}", entry) for entry in value]

    return check


def table_of(item: Check) -> Check:
    """A table whose values each pass a check."""

    def check(name: str, value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise _refuse(name, "a table of names and values", value)
        return {str(key): item(f"{name}[{key!r}]", entry) for key, entry in value.items()}

    return check


def within_limit(what: str, count: int, limit: int = 10**8) -> None:
    """Refuse a size before anything of it is built."""
    if count > limit:
        raise InputError(f"the model would have {count} {what}, where the limit is {limit}")
