"""Numbers and names of elements, as files write them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from atomnn.errors import InputError

FORTRAN_EXPONENT = re.compile(r"(?<=\d)[dD](?=[-+]\d)")


def numbers(values: Any, shape: tuple[int, ...] | None, name: str) -> np.ndarray:
    """A finite float64 array, of that shape if one is given."""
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
    if not np.isfinite(array).all():
        place = f" in row {np.argwhere(~np.isfinite(array))[0, 0]}" if array.ndim == 2 else ""
        raise InputError(f"{name}: NaN or infinity{place}")
    return array


def symbols_of_types(types: Sequence[int], names: Sequence[str], elements: Sequence[str] | None) -> list[str]:
    """Each atom's element: from the file's names of its types, such as Fe1, or failing them from the user's."""
    known = [re.split(r"[\W\d_]", name)[0] for name in names]
    if not known or not set(known) <= set(chemical_symbols[1:]):
        if elements is None:
            cause = f"its types are named {', '.join(names)}" if names else "it does not name its elements"
            raise ValueError(f"{cause}; give them in the order of its types, as in --elements O,H")
        known = list(elements)
    if outside := [kind for kind in types if not 0 <= kind < len(known)]:
        raise ValueError(f"it has type {outside[0]}, but --elements names only types 0 to {len(known) - 1}")
    return [known[kind] for kind in types]
