"""A job's result as a flat list of numbers, and back in its own shape."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from atomnn.errors import InputError

MOST_NUMBERS = 100_000


def plain(result: Any) -> Any:
    """None, a float, nested lists of floats, or a dict of those: what JSON holds."""
    if isinstance(result, Mapping):
        return {str(key): plain(value) for key, value in result.items()}
    if result is None:
        return None
    try:
        values = np.asarray(result)
    except ValueError:  # Rows of several lengths
        values = np.array(None)
    if values.dtype.kind not in "biufc" or values.size > MOST_NUMBERS:
        raise InputError(
            f"a job must return a number, an array of at most {MOST_NUMBERS}, a dict of those, or None; "
            f"got {result!r:.80}"
        )
    # ASE gives the frequencies of unstable modes as imaginary numbers, and atomnn as negative ones.
    return (values.real - values.imag if values.dtype.kind == "c" else values).astype(float).tolist()


def leaves(result: Any, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Each number or array, with the keys that lead to it."""
    if isinstance(result, dict):
        for key, value in result.items():
            yield from leaves(value, f"{name} {key}".strip())
    elif result is not None:
        yield name, np.array(result, float)


def layout(result: Any) -> list[tuple[str, tuple[int, ...]]]:
    return [(name, values.shape) for name, values in leaves(result)]


def flat(result: Any) -> np.ndarray:
    return np.concatenate([np.empty(0), *(values.ravel() for _, values in leaves(result))])


def names(result: Any) -> list[str]:
    """For each entry of `flat`."""
    return [
        f"{name or 'result'}{list(index) if index else ''}"
        for name, values in leaves(result)
        for index in np.ndindex(values.shape)
    ]


def arrays(result: Any) -> np.ndarray:
    """For each entry of `flat`, which array it is from."""
    sizes = [values.size for _, values in leaves(result)]
    return np.repeat(np.arange(len(sizes)), sizes)


def shaped(values: np.ndarray, like: Any) -> Any:
    """The reverse of `flat`."""
    left = iter(values.tolist())

    def fill(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: fill(value) for key, value in part.items()}
        return [fill(value) for value in part] if isinstance(part, list) else None if part is None else next(left)

    return fill(like)


def _rounded(value: float, digits: int) -> str:
    """As 260, and not 2.6e+02."""
    return f"{float(f'{value:.{digits}g}'):.12g}"


def as_text(result: Any, errors: np.ndarray, most: int, between: str) -> str:
    """Each of the first numbers with its error, to the digits that this leaves."""
    lines = []
    for name, value, error in list(zip(names(result), flat(result), errors, strict=True))[:most]:
        digits = (
            int(np.clip(np.floor(np.log10(abs(value))) - np.floor(np.log10(error)) + 2, 2, 12))
            if value and 0 < error < np.inf
            else 6
        )
        lines.append(
            f"{name} = {_rounded(value, digits)}"
            + (f" ± {_rounded(error, 2)}" if error < np.inf else ", of unknown error")
        )
    return between.join(lines + [f"and {len(errors) - most} more"] * (len(errors) > most))
