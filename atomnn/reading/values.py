"""Numbers and names of elements, as files write them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from atomnn.errors import InputError

FORTRAN_EXPONENT = re.compile(r"(?<=\d)[dD](?=[-+]\d)")


@dataclass
class Results:
    """In the place of a SinglePointCalculator, which would copy the Atoms. For those that no user gets to see."""

    results: dict[str, Any]


def numbers(values: Any, shape: tuple[int, ...] | None, name: str, or_nan: bool = False) -> np.ndarray:
    """A finite float64 array, of that shape if one is given. With `or_nan`, NaN may stand for what is missing."""
    try:
        given = np.asarray(values)
        if given.dtype.kind == "U" and not given.ndim:
            given = np.squeeze(str(given).lower().replace("d", "e").replace(",", " ").split())
        # As a string, a bare key that ASE has read as True is refused and not taken for 1.
        array = np.array(str(values) if given.dtype == bool else given, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: expected numbers, got {str(values)[:60]!r}") from error
    if shape is not None and array.shape != shape:
        raise InputError(f"{name}: expected the shape {shape}, got {array.shape}")
    if np.count_nonzero(faults := np.isinf(array) if or_nan else ~np.isfinite(array)):
        place = f" in row {np.argwhere(faults)[0, 0]}" if array.ndim == 2 else ""
        raise InputError(f"{name}: NaN or infinity{place}")
    return array


def symbol_in(name: str) -> str:
    """What a type's name, such as Fe1 or O_a, starts with."""
    return re.split(r"[\W\d_]", name)[0]


def symbols_of_types(
    types: Sequence[int], names: Sequence[str], elements: Sequence[str] | None, first: int = 0
) -> list[str]:
    """Each atom's element: from the file's names of its types, such as Fe1, or failing them from the user's."""
    known = list(map(symbol_in, names))
    if not known or not set(known) <= set(chemical_symbols[1:]):
        if elements is None:
            cause = f"its types are named {', '.join(names)}" if names else "it does not name its elements"
            raise InputError(f"{cause}; give them in the order of its types, as in --elements O,H")
        known = list(elements)
    if outside := [kind for kind in types if not 0 <= kind - first < len(known)]:
        raise InputError(
            f"it has type {outside[0]}, but --elements names only types {first} to {first + len(known) - 1}"
        )
    return [known[kind - first] for kind in types]


def ends_inside_a_row(rows: list[str]) -> bool:
    """A last row with no line end is whole unless it has fewer columns, or fewer decimals, than all the others."""
    if len(rows) < 2 or rows[-1].endswith("\n"):
        return False
    *others, last = ((len(words), len("".join(words[-1:]).partition(".")[2])) for words in map(str.split, rows))
    return last[0] < others[0][0] or (len(set(others)) == 1 and last < others[0])
