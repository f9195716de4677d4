"""The exceptions and warnings that atomnn raises, and the wording that messages share."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_RECORD: ContextVar[list[str] | None] = ContextVar("record", default=None)


class InputError(ValueError):
    """A fault in a file, a structure or an option. The message names the cause."""

    def __str__(self) -> str:
        return printable(super().__str__())


class TrainingError(RuntimeError):
    """Training cannot go on, as when the loss turns NaN. The files written so far are intact."""


class AtomnnWarning(UserWarning):
    """The base of every warning about the data or a prediction."""


class ExtrapolationWarning(AtomnnWarning):
    """A prediction rests on something that the training data did not cover."""


class LossWarning(AtomnnWarning):
    """Training ended with a higher loss than it began with."""


class ValidationWarning(AtomnnWarning):
    """A validation error, or the uncertainty that rests on it, promises more than the model can keep."""


def warn(message: str, category: type[AtomnnWarning] = AtomnnWarning) -> None:
    """Warn at the line of the user's code that called the package."""
    message = printable(message)
    if (record := _RECORD.get()) is not None:
        record.append(message)
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("atomnn", "torch", "contextlib"):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def recording_warnings() -> Iterator[list[str]]:
    """The messages of `warn` within the block, also those that a filter hides."""
    record: list[str] = []
    token = _RECORD.set(record)
    try:
        yield record
    finally:
        _RECORD.reset(token)


def printable(text: str) -> str:
    """One line, in which control characters and the bytes of a name that is not UTF-8 are spelt out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def listed(items: Sequence[str], most: int = 5) -> str:
    """For a message: "a, b and c", or "a, b and 7 more"."""
    *first, last = [*items[:most], f"{len(items) - most} more"] if len(items) > most else items
    return f"{', '.join(first)} and {last}" if first else last


def counted(count: int, noun: str) -> str:
    """For a message: "1 frame", "2 frames"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"
